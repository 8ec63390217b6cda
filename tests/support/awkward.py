"""The one generator of awkward data: kinds of rows and strings, and layouts in memory."""

import numpy as np


def normal(rng, n, d):
    return rng.standard_normal((n, d))


def few_values(rng, n, d):
    return rng.integers(0, rng.integers(2, 5), (n, d)).astype(float)


def decimal_grid(rng, n, d):
    """Ties in exact arithmetic that rounding splits, and distinct squares that share a root."""
    return rng.integers(-8, 9, (n, d)) / 10


def exact_codes(rng, n, d):
    """Rows that 7 or 8 bits hold with no error, so that only a filter's slack protects a tie."""
    rows = rng.integers(-1, 2, (n, d)) * rng.choice([1.0, 63.0, 127.0, 1 / 3])
    return np.where(rng.random((n, 1)) < 0.3, 0, rows)


def duplicates(rng, n, d):
    return normal(rng, n // 8 + 1, d)[rng.integers(n // 8 + 1, size=n)]


def near_ties(rng, n, d):
    """Copies that differ in their last bits: no filter can tell them apart."""
    return duplicates(rng, n, d) * (1 + 2.0**-52 * rng.integers(-3, 4, (n, d)))


def sphere(rng, n, d):
    """Every row is about as far from the origin, where some of the rows lie."""
    rows = normal(rng, n, d)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True) * (rng.random((n, 1)) < 0.9)


def identical(rng, n, d):
    return np.tile(normal(rng, 1, d), (n, 1))


def zeros(rng, n, d):
    return np.zeros((n, d))


def large_offset(rng, n, d):
    return normal(rng, n, d) + rng.choice([1e4, 1.7e9, 1e15])


def one_column_dwarfs(rng, n, d):
    rows = normal(rng, n, d)
    rows[:, 0] = 1.7e9 + rng.uniform(0, 600, n)
    return rows


def column_scales(rng, n, d):
    return normal(rng, n, d) * 10.0 ** rng.integers(-8, 9, d)


def row_scales(rng, n, d):
    return normal(rng, n, d) * 10.0 ** rng.integers(-30, 31, (n, 1))


def outliers(rng, n, d):
    return normal(rng, n, d) * np.where(rng.random((n, 1)) < 0.03, rng.choice([1e4, 1e25]), 1)


def far_clusters(rng, n, d):
    return 1e4 * normal(rng, 5, d)[rng.integers(5, size=n)] + normal(rng, n, d)


def line(rng, n, d):
    """Collinear rows make the triangle inequality an equality."""
    return np.outer(rng.integers(-n, n + 1, n) // 2, normal(rng, 1, d))


def sorted_rows(rng, n, d):
    return np.sort(normal(rng, n, d), axis=0)[::-1]


def exponential(rng, n, d):
    return np.outer(2.0 ** rng.permutation(np.linspace(-100, 100, n)), normal(rng, 1, d))


def constant_column(rng, n, d):
    return np.where(np.arange(d) == 0, 7.0, normal(rng, n, d))


def sparse(rng, n, d):
    return normal(rng, n, d) * (rng.random((n, d)) < 0.1)


def few_directions(rng, n, d):
    """Almost all the variance lies along three axes, as a projection hopes."""
    return few_values(rng, n, 3) @ normal(rng, 3, d) + rng.choice([0, 1e-3]) * normal(rng, n, d)


KINDS = {
    kind.__name__: kind
    for kind in (
        *(normal, few_values, decimal_grid, exact_codes, duplicates, near_ties, sphere),
        *(identical, zeros, large_offset, one_column_dwarfs, column_scales, row_scales),
        *(outliers, far_clusters, line, sorted_rows, exponential, constant_column, sparse),
        few_directions,
    )
}

ALPHABETS = ["ab", "abcdefghijklmnopqrstuvwxyz", "aé\0ÿ", "λμπ日本語a", "a😀🎉é\ud800"]


def strings(rng, n, longest=12):
    """Edited copies of a few stems, the empty string among them."""
    alphabet = np.array(list(rng.choice(np.array(ALPHABETS, object))), object)
    lengths = [0, longest, *rng.integers(longest + 1, size=n // 10 + 1)]
    stems = [rng.choice(alphabet, length) for length in lengths]

    def edited(stem):
        edits = rng.random(len(stem))
        letters = np.where(edits < 0.1, rng.choice(alphabet, len(stem)), stem)
        return "".join(np.repeat(letters, 1 + (edits > 0.95) - (edits < 0.04)))

    return [edited(stems[stem]) for stem in rng.integers(len(stems), size=n)]


def on_globe(rng, rows):
    """Latitudes and longitudes from any two columns, with poles and antipodes among them."""
    places = np.fmod(rows, [np.pi / 2, 2 * np.pi])
    chance = rng.random(len(rows))
    places[chance < 0.05, 0] = np.pi / 2
    antipodes = places[::-1] * [-1, 1] - np.copysign([0, np.pi], places[::-1])
    return np.where(chance[:, None] > 0.8, antipodes, places)


def rows_for(rng, metric, kind, n, d, largest=None):
    """Rows that the metric accepts, scaled if asked so that the largest cell is `largest`."""
    if metric == "levenshtein":
        return strings(rng, n, longest=d)
    if metric == "trigram":
        return [text.replace("b", " ").replace("μ", "-Σ1") for text in strings(rng, n, longest=d)]
    rows = KINDS[kind](rng, n, 2 if metric in ("haversine", "geo") else d)
    if metric == "hamming_packed":
        return np.fmod(np.abs(rows * 37), 256).astype(np.uint8)
    if largest and rows.any():
        with np.errstate(under="ignore"):
            rows = rows / np.abs(rows).max() * largest
    if metric == "geo":
        return np.degrees(on_globe(rng, rows))
    if metric in ("nan_euclidean", "gower"):
        # One column stays whole, since to the oracle's checks infinity means "not eligible".
        is_gap = rng.random(rows.shape) < rng.choice([0, 0.1, 0.6])
        return np.where(is_gap & (np.arange(d) > 0), np.nan, rows)
    return on_globe(rng, rows) if metric == "haversine" else rows


def params_for(rng, metric, d):
    match metric:
        case "minkowski":
            p = rng.choice([0.5, 1, 1.25, 1.5, 2, 3, 7.3, 20, np.inf]).item()
            weights = rng.uniform(0.1, 4, d) * (rng.random(d) < 0.9)
            return {"p": p, "w": weights} if rng.random() < 0.5 else {"p": p}
        case "gower":  # The ranges are given, so that they do not depend on which rows come first.
            ranges = {"ranges": 10 ** rng.uniform(-2, 2, d) * (rng.random(d) < 0.7)}
            weights = rng.uniform(0.1, 4, d) * ((rng.random(d) < 0.9) | (np.arange(d) == 0))
            return ranges | {"w": weights} if rng.random() < 0.5 else ranges
        case "seuclidean":
            return {"V": rng.uniform(0.1, 10, d)}
        case "mahalanobis":
            mixing = normal(rng, d, d)
            return {"VI": mixing @ mixing.T / d + np.eye(d)}
    return {}


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


def unaligned(array):
    copy = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


LAYOUTS = {
    "plain": np.ascontiguousarray,
    "read_only": read_only,
    "fortran": np.asfortranarray,
    "strided": lambda array: array.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "reversed": lambda array: array[::-1, ::-1].copy()[::-1, ::-1],
    "byte_swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "unaligned": unaligned,
    "lists": lambda array: array.tolist(),
}
