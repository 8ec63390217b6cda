"""Each of the GPU's bounds by itself, as in a whole search one slack would cover for another."""

import awkward
import numpy as np
import pytest
import torch
from harness import method_named

from fastknn._gpu import bounds, kernels
from fastknn._gpu.card import Card
from fastknn._gpu.points import quantize, upload_points
from fastknn._kernel import kernel
from fastknn._util.threads import parallel_for


@pytest.fixture
def card():
    return Card("cuda")


def on(card, array, dtype="f4"):
    return card.upload(np.asarray(array, dtype))


def points_of(card, cells, errors=0):
    widest, errors = np.abs(cells).max(axis=1), np.broadcast_to(errors, len(cells))
    return quantize(*(on(card, each) for each in (cells, widest, errors)))


def doubles(tensor):
    return tensor.cpu().double().numpy()


def lengths(rows):
    return np.linalg.norm(rows, axis=-1)


def test_a_points_error_covers_its_rounding_to_float32(card, rng):
    rows, ids = awkward.normal(rng, 60, 3), np.arange(60)
    matrix = kernel.Matrix(rows)
    problem = kernel.Problem(kernel.Euclidean(3), matrix, ids.astype("i4"), 1, 1, parallel_for)
    searcher = method_named("cuda_scan").build(problem, problem.row_ids)
    points = upload_points(card, searcher, matrix, ids, None)
    cells, errors = doubles(points.cells), doubles(points.errors[:60])
    gain = np.round(searcher.cutoffs_for(np.ones(1))[0], 6)
    found, true = (lengths(each[:, None] - each) for each in (cells, gain * rows))
    assert (np.abs(found - true) <= errors[:, None] + errors).all()


@pytest.mark.parametrize("scale", [1, 1e-30])
@pytest.mark.parametrize("kind", ["normal", "exact_codes"])
def test_a_codes_error_covers_its_distance_from_the_true_point(card, rng, kind, scale):
    cells = scale * rng.random((64, 1)) * awkward.KINDS[kind](rng, 64, 150)
    cells, codes, scales, _, errors, rounded_lengths, rounded_errors = map(
        doubles, points_of(card, cells, [0.5, 0] * 32)
    )
    rounded = scales[:, None] * codes[:, :150]
    assert (lengths(rounded - cells) + errors <= rounded_errors * (1 + 2.0**-40)).all()
    assert (rounded_errors[1::2] <= 0.05 * np.abs(cells[1::2]).max(axis=1) + 1e-9).all()
    np.testing.assert_allclose(rounded_lengths, lengths(rounded), rtol=2.0**-40)
    assert codes.shape[1] == 256 and not codes[:, 150:].any()


@pytest.mark.parametrize("is_product", [False, True])
@pytest.mark.parametrize(("query_error", "row_error"), [(0, 0), (0.25, 0), (0, 0.25)])
def test_the_screen_passes_a_row_that_may_lie_on_the_cutoff(
    card, rng, is_product, query_error, row_error
):
    """That is row 0, and the others are its opposite. The cells are exact multiples of codes."""
    codes = rng.integers(120, 128, (2, 128, 256))
    codes[:, :, 0], codes[0, 1:] = 127, -codes[0, 0]
    rows, queries = codes[0] * 0.7578125, codes[1] * rng.integers(2**15, 2**16, (128, 1)) / 2**16
    if is_product:
        keys = -queries @ rows[0] - row_error * lengths(queries) - query_error * lengths(rows[0])
    else:
        keys = lengths(queries - rows[0]) - query_error - row_error
    rows, queries = points_of(card, rows, row_error), points_of(card, queries, query_error)
    words, tiles, counts = (card.empty(128, n, dtype=torch.int32) for n in (4, 1, 1))
    kernels.screen[1, 1](
        *(queries.codes, *bounds.query_terms(queries, on(card, keys, "f8"), is_product)),
        *(rows.codes, *bounds.row_terms(rows, is_product)),
        *(words, tiles, counts, 0, 1, 1, 256),
        **kernels.SCREEN_OPTIONS,
    )
    assert counts.tolist() == [[1]] * 128
    assert words.tolist() == [[1, 0, 0, 0]] * 128


@pytest.mark.parametrize(
    ("is_product", "scale", "error"),
    [(False, 1, 0), (False, 1e-25, 0), (False, 1, 0.25), (True, 1, 0), (True, 1e-25, 0)],
)
def test_the_float32_bounds_enclose_the_true_key(card, rng, is_product, scale, error):
    query, rows = (points_of(card, scale * awkward.normal(rng, n, 200), error) for n in (1, 32))
    listed, keys = (on(card, each, "i4") for each in (range(32), [0], [32])), card.empty(1, 32)
    kernels.estimate[1, 1](
        query.cells, rows.cells, *listed, keys, 200, 32, is_product, **kernels.ESTIMATE_OPTIONS
    )
    slack = bounds.slack(keys, query, bounds.margins(rows, is_product), is_product)
    ours, theirs = doubles(query.cells)[0], doubles(rows.cells)
    true = -theirs @ ours if is_product else lengths(theirs - ours)
    assert (doubles(keys - slack) <= true - 2 * error).all()
    assert (true + 2 * error <= doubles(keys + slack)).all()
    assert (doubles(slack) < 2 * error + 0.01).all()
