"""A search of a 4 GB file within 1 GB, beside the same search in memory and FAISS's streaming one.

    python bench/larger_than_memory.py FOLDER                 # every side, in turn
    python bench/larger_than_memory.py FOLDER batch faiss     # some of them

Each side is one process, timed from its start to its result file. The input stays in the page
cache throughout. The report also checks the answers of the sides that have run.
"""

import argparse
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

COLUMNS, QUERIES, K = 128, 20_000, 10
BLOCK = 250_000  # rows generated, or given to FAISS, at once
SIDES = ("batch", "in-memory", "faiss")


def make_data(folder: Path, gigabytes: float) -> None:
    rng = np.random.default_rng(0)
    rows = int(gigabytes * 1e9 / (4 * COLUMNS))
    header = {"descr": "<f4", "fortran_order": False, "shape": (rows, COLUMNS)}
    with (folder / "reference.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, rows, BLOCK):
            rng.standard_normal((min(BLOCK, rows - start), COLUMNS), np.float32).tofile(file)
        file.flush()
        os.fsync(file.fileno())  # or the first side would compete with the write-back
    np.save(folder / "queries.npy", rng.standard_normal((QUERIES, COLUMNS), np.float32))


def search_in_memory(folder: Path) -> None:
    import fastknn

    data, queries = np.load(folder / "reference.npy"), np.load(folder / "queries.npy")
    start = time.perf_counter()
    distances, rows = fastknn.search(data, queries, K)
    seconds = time.perf_counter() - start
    np.savez(folder / "in-memory.npz", distances=distances, rows=rows, seconds=seconds)


def search_with_faiss(folder: Path) -> None:
    """FAISS at its fastest: always through BLAS, with the queries split over Python threads."""
    import faiss
    from faiss.contrib.exhaustive_search import knn_ground_truth

    faiss.cvar.distance_compute_blas_threshold = 0
    data = np.load(folder / "reference.npy", mmap_mode="r")

    def search(queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        blocks = (data[start : start + BLOCK] for start in range(0, len(data), BLOCK))
        squares, rows = knn_ground_truth(queries, blocks, K)
        return np.sqrt(squares), rows

    threads = len(os.sched_getaffinity(0))
    with ThreadPoolExecutor(threads) as pool:
        parts = pool.map(search, np.array_split(np.load(folder / "queries.npy"), threads))
        distances, rows = map(np.concatenate, zip(*parts, strict=True))
    np.savez(folder / "faiss.npz", distances=distances, rows=rows)


def measure(folder: Path, side: str) -> None:
    environment = dict(os.environ)
    if side == "batch":
        command = ["-m", "fastknn", "search", folder / "reference.npy", folder / "queries.npy"]
        command += ["-k", K, "--memory", "1GB", "-o", folder / "batch.parquet", "--overwrite"]
    else:
        command = [__file__, folder, side, "--child"]
    if side == "faiss":
        environment["OMP_NUM_THREADS"] = "1"
        # Its OpenBLAS does not recognise recent CPUs.
        environment.pop("OPENBLAS_L2_SIZE", None)
        has_avx512 = "avx512f" in Path("/proc/cpuinfo").read_text()
        environment["OPENBLAS_CORETYPE"] = "SkylakeX" if has_avx512 else "Haswell"
    start = time.perf_counter()
    child = os.posix_spawn(sys.executable, [sys.executable, *map(str, command)], environment)
    _, status, usage = os.wait4(child, 0)
    if status:
        sys.exit(f"{side} failed")
    figures = {"seconds": time.perf_counter() - start, "peak": usage.ru_maxrss * 1024}
    (folder / f"{side}.json").write_text(json.dumps(figures))


def report(folder: Path) -> None:
    import pyarrow.parquet as pq

    sides = {path.stem: json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))}
    for side, figures in sides.items():
        print(f"{side:10} {figures['seconds']:7.1f} s {figures['peak'] / 1e9:6.2f} GB at the peak")
    if "batch" not in sides:
        return
    seconds, ours = sides["batch"]["seconds"], pq.read_table(folder / "batch.parquet")
    distances, rows = (ours[name].to_numpy().reshape(-1, K) for name in ("distance", "neighbor"))
    if "in-memory" in sides:
        other = np.load(folder / "in-memory.npz")
        np.testing.assert_array_equal(rows, other["rows"])
        np.testing.assert_array_equal(distances, other["distances"])
        alone = other["seconds"]
        print(
            f"{alone / seconds:.0%} of in-memory throughput ({alone:.1f} s once loaded), same bits"
        )
    if "faiss" in sides:
        np.testing.assert_allclose(distances, np.load(folder / "faiss.npz")["distances"], rtol=1e-4)
        print(f"{sides['faiss']['seconds'] / seconds:.1f}x FAISS's knn_ground_truth")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="for the data, which is made once, and results")
    parser.add_argument("sides", nargs="*", metavar="SIDE", help=", ".join(SIDES))
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    folder, sides = arguments.folder, arguments.sides or SIDES
    if not set(sides) <= set(SIDES):
        parser.error(f"the sides are {', '.join(SIDES)}")
    if arguments.child:
        {"in-memory": search_in_memory, "faiss": search_with_faiss}[sides[0]](folder)
        return
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "queries.npy").exists():
        make_data(folder, arguments.gigabytes)
    for side in sides:
        measure(folder, side)
    report(folder)


if __name__ == "__main__":
    main()
