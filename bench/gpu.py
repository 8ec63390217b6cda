"""Check and time the GPU against PyTorch and our own CPU search: python -m bench.gpu

Every time is from NumPy queries to NumPy results, on rows that are already on the card. It fails
if any answer differs from the CPU's by a bit. It runs the GPU's tests first, stress test included.
"""

import argparse
import subprocess
import sys
from functools import partial
from time import perf_counter

import numpy as np
import torch

import fastknn
from fastknn._gpu.card import Card

PRODUCT_BYTES = 2**32  # of one of PyTorch's blocks of distances
N_CHECKED = 2048  # queries that the CPU answers too


def normal(rng, n, d):
    return rng.standard_normal((n, d), dtype=np.float32)


def embeddings(rng, n, d):
    """Clusters of unequal size and length, whose variance falls from axis to axis."""
    centres = normal(rng, 2000, d)[(2000 * rng.random(n) ** 2).astype(int)]
    spectrum = np.arange(1, d + 1, dtype=np.float32) ** -0.4
    return (centres + normal(rng, n, d)) * spectrum * np.exp(0.3 * normal(rng, n, 1))


def far_clusters(rng, n, d):
    return normal(rng, n, d) + 1000 * normal(rng, 20, d)[rng.integers(20, size=n)]


LARGE_K = [(1000, 1), (1000, 10), (1000, 100), (1000, 1000), (10_000, 1000)]
# The data, its rows and columns, the metric, and the searches as (queries, k).
CASES = [
    (normal, 1_000_000, 128, "euclidean", [(100_000, 10), (30_000, 10), *LARGE_K, (100, 10)]),
    (normal, 1_000_000, 768, "euclidean", [(30_000, 10), *LARGE_K]),
    (normal, 10_000_000, 128, "euclidean", [(30_000, 10)]),
    (normal, 100_000, 100, "euclidean", [(30_000, 10), (1000, 10), (1000, 1000)]),
    (embeddings, 1_000_000, 384, "cosine", [(30_000, 10)]),
    (embeddings, 1_000_000, 384, "inner_product", [(30_000, 10)]),
    (far_clusters, 1_000_000, 64, "euclidean", [(10_000, 10)]),
]


def best_time(function, repeats):
    function()
    times = []
    for _ in range(repeats):
        start = perf_counter()
        function()
        times.append(perf_counter() - start)
    return min(times)


def with_pytorch(data, metric, device):
    """A float32 matrix product and `topk`, in blocks of queries."""
    rows = torch.from_numpy(data).to(device)
    rows = torch.nn.functional.normalize(rows) if metric == "cosine" else rows
    offsets = rows.square().sum(1) * (-0.5 if metric == "euclidean" else 0)

    def search(queries, k):
        blocks = torch.from_numpy(queries).to(device).split(PRODUCT_BYTES // (4 * len(rows)))
        found = [torch.addmm(offsets, block, rows.T).topk(k) for block in blocks]
        return [torch.cat(each).cpu().numpy() for each in zip(*found, strict=True)]

    return search


def run_case(device, source, n, d, metric, searches):
    rows = source(np.random.default_rng(0), n + max(m for m, _ in searches), d)
    data, pool = rows[:n], rows[n:]
    build = partial(fastknn.Index, data, metric, copy=False)
    build_time = best_time(partial(build, device="cuda"), 1)
    on_card, on_cpu, peer = build(device="cuda"), build(), with_pytorch(data, metric, device)
    for m, k in searches:
        queries = pool[:m]
        for ours, theirs in zip(
            on_card.query(queries, k), on_cpu.query(queries[-N_CHECKED:], k), strict=True
        ):
            np.testing.assert_array_equal(ours[-N_CHECKED:], theirs)
        seconds = best_time(partial(on_card.query, queries, k), 5)
        others = [best_time(partial(each, queries, k), 1) for each in (peer, on_cpu.query)]
        print(
            f"| {source.__name__}, {metric} | {n:,} × {d} | {build_time:.2f} s | {m:,} | {k:,} | "
            f"{seconds * 1e3:.1f} ms | {others[0] / seconds:.1f}x | {others[1] / seconds:.1f}x |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="only see that it runs, with no tests")
    is_tiny, card = parser.parse_args().tiny, Card("cuda")
    if card.is_interpreted and not is_tiny:
        parser.error("under Triton's interpreter, only --tiny would ever finish")
    if not is_tiny:
        subprocess.run([sys.executable, "-m", "pytest", "-q", "tests/gpu"], check=True)
    fastknn.show_config()
    name = "Triton's interpreter" if card.is_interpreted else torch.cuda.get_device_name()
    print(f"{name}, PyTorch {torch.__version__}\n")
    print(
        "| Data | Rows × columns | Build | Queries | k | Time | Against PyTorch | Against the CPU |"
    )
    print("|---" * 8 + "|")
    for source, n, d, metric, searches in CASES:
        n, searches = (100, [(2, 10)]) if is_tiny else (n, searches)
        run_case(card.device, source, n, d, metric, searches)


if __name__ == "__main__":
    main()
