"""Each of the GPU's bounds by itself, as in a whole search one slack would cover for another."""

import awkward
import numpy as np
import pytest
import torch
from harness import method_named

from fastknn._gpu import kernels
from fastknn._gpu.card import Card
from fastknn._gpu.points import CardPoints, quantize, upload_points
from fastknn._kernel import kernel
from fastknn._util.threads import parallel_for


@pytest.fixture
def card():
    return Card("cuda")


def on(card, array, dtype=None):
    return torch.tensor(np.asarray(array, dtype), device=card.device)


def exact_points(card, cells):
    return CardPoints(on(card, cells, np.float32), card.empty(len(cells), 2).zero_())


def doubles(tensor):
    return tensor.cpu().double().numpy()


def test_a_points_error_covers_its_rounding_to_float32(card, rng):
    rows, ids = awkward.normal(rng, 60, 3), np.arange(60)
    matrix = kernel.Matrix(rows)
    problem = kernel.Problem(kernel.Euclidean(3), matrix, ids.astype("i4"), 1, 1, parallel_for)
    searcher = method_named("cuda_scan").build(problem, problem.row_ids)
    cells, notes = map(doubles, upload_points(card, searcher, matrix, ids, None))
    gain = np.round(searcher.cutoffs_for(np.ones(1))[0], 6)
    found, true = (np.linalg.norm(each[:, None] - each, axis=2) for each in (cells, gain * rows))
    assert (np.abs(found - true) <= notes[:, 1, None] + notes[:, 1]).all()
    assert np.array_equal(notes[:, 0], np.abs(cells).max(axis=1))


@pytest.mark.parametrize("scale", [1, 1e-30])
@pytest.mark.parametrize("kind", ["normal", "exact_codes"])
def test_a_codes_error_covers_its_distance_from_the_true_point(card, rng, kind, scale):
    points = exact_points(card, scale * rng.random((64, 1)) * awkward.KINDS[kind](rng, 64, 150))
    points.notes[::2, 1] = 0.5
    order = torch.arange(64, device=card.device)
    codes, scales, squares, errors = map(
        doubles, quantize(card, points, order, points.cells.abs().amax(1))
    )
    rounded, cells = scales[:, None] * codes[:, :150], doubles(points.cells)
    assert (
        np.linalg.norm(rounded - cells, axis=1) + doubles(points.notes[:, 1])
        <= errors * (1 + 2.0**-23)
    ).all()
    assert (errors[1::2] <= 0.05 * np.abs(cells[1::2]).max(axis=1) + 1e-9).all()
    np.testing.assert_allclose(squares, (rounded**2).sum(axis=1), rtol=2.0**-22)
    assert not codes[:, 150:].any()


@pytest.mark.parametrize("is_product", [False, True])
@pytest.mark.parametrize("error", [0, 0.25])
def test_the_scan_passes_a_row_that_may_lie_on_the_cutoff(card, rng, is_product, error):
    """That is row 0. With so many axes, a float32 rounding exceeds a step of the product."""
    d, scales = 2048, rng.uniform(0.5, 1, 128).astype("f4").astype(float)
    rows, queries = rng.integers(120, 128, (2, 128, d))
    rows[1:] = -rows[0]
    tile_scale, rounded = 0.75, queries * scales[:, None]
    row, lengths = tile_scale * rows[0], np.linalg.norm(rounded, axis=1)
    if is_product:
        term = np.linalg.norm(row)
        keys = -rounded @ row - error * (lengths + term + error)
    else:
        term, keys = row @ row, np.linalg.norm(rounded - row, axis=1) - 2 * error
    cutoffs = np.nextafter(keys.astype("f4"), np.float32(np.inf))
    hits, counts = card.empty(128, 4, 1, dtype=torch.int64), card.empty(128, 4, dtype=torch.int32)
    kernels.scan[1, 1](
        on(card, queries, "i1"),
        *(on(card, each, "f4") for each in (scales, lengths**2, np.full(128, error), cutoffs)),
        on(card, rows, "i1"),
        on(card, [term, error, 1 / tile_scale], "f4"),
        on(card, [-1] * 4, "i4"),
        *(hits, counts, 0, 1, 1, is_product, d, 128, 128),
    )
    assert counts.tolist() == [[1, 0, 0, 0]] * 128
    assert hits[:, 0, 0].tolist() == [1] * 128


@pytest.mark.parametrize("is_product", [False, True])
@pytest.mark.parametrize(("scale", "error"), [(1, 0), (1e-25, 0), (1, 0.25)])
def test_the_float32_bounds_enclose_the_true_key(card, rng, is_product, scale, error):
    query, rows = (exact_points(card, scale * awkward.normal(rng, n, 200)) for n in (1, 64))
    query.notes[:, 1] = rows.notes[:, 1] = error
    ids, (lows, highs) = on(card, range(64), "i4"), card.empty(2, 64)
    kernels.bound_keys[1, 1](
        *(*query, on(card, [-1]), None, *rows, ids, ids, None, ids, lows, highs),
        *(on(card, [0], "i4"), on(card, [64], "i4"), 64, 200, is_product, 128, 8),
    )
    ours, theirs = doubles(query.cells)[0], doubles(rows.cells)
    keys = -theirs @ ours if is_product else np.linalg.norm(theirs - ours, axis=1)
    assert (doubles(lows) <= keys - 2 * error).all() and (keys + 2 * error <= doubles(highs)).all()
    assert (doubles(highs - lows) < 4 * error + 0.02).all()
