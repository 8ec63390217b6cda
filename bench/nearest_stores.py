"""The command on a million customers and 5,000 stores, beside a script that does it in memory.

    python bench/nearest_stores.py FOLDER

Each side is one process, timed from its start to its end, and the best of three runs counts. The
script reads both CSV files with pandas and searches. It writes nothing. Last comes the peak memory
of a search by radius whose output is many times its `--memory`.
"""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

STORES, CUSTOMERS, TOWNS = 5_000, 1_000_000, 300
JOB = "-m fastknn search stores.csv customers.csv --metric geo --id store --query-id customer"
SCRIPT = """
import fastknn, pandas
stores, customers = pandas.read_csv("stores.csv"), pandas.read_csv("customers.csv")
index = fastknn.Index(stores[["Latitude", "Longitude"]], metric="geo")
index.query_radius(customers[["lng", "lat"]], 5, k=3)
"""
# A child starts with its parent's peak, so a small process stands between.
PEAK = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def make_data(folder: Path) -> None:
    rng = np.random.default_rng(0)
    towns = rng.uniform((30, -120), (48, -75), (TOWNS, 2))

    def places(count: int) -> np.ndarray:
        return (rng.choice(towns, count) + rng.normal(0, 0.06, (count, 2))).round(6).T

    (lat, lng), numbers = places(STORES), pd.RangeIndex(STORES).astype(str)
    stores = {"store": "S" + numbers, "name": "Shop " + numbers, "Latitude": lat, "Longitude": lng}
    pd.DataFrame(stores).to_csv(folder / "stores.csv", index=False)
    lat, lng = places(CUSTOMERS)
    customers = {"customer": "C" + pd.RangeIndex(CUSTOMERS).astype(str), "lng": lng, "lat": lat}
    pd.DataFrame(customers).to_csv(folder / "customers.csv", index=False)


def job(options: str) -> list[str]:
    return f"{JOB} --keep name --overwrite --quiet {options}".split()


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "customers.csv").exists():
        make_data(folder)

    def seconds(arguments: list[str]) -> float:
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], cwd=folder, check=True)
        return time.perf_counter() - start

    sides = {name: job(f"--radius 5 -k 3 -o {name}") for name in ("out.csv", "out.parquet")}
    sides["in memory"] = ["-c", SCRIPT]
    best = np.min([list(map(seconds, sides.values())) for _ in range(3)], axis=0)
    for side, each in zip(sides, best, strict=True):
        print(f"{side:12} {each:5.2f} s, {each / best[-1]:.2f} times the script's")

    command = [sys.executable, "-c", PEAK, *job("--radius 50 --memory 50MB -o wide.csv")]
    peak, size = int(subprocess.check_output(command, cwd=folder)), (folder / "wide.csv").stat()
    print(f"--memory 50MB: {size.st_size / 1e6:.0f} MB of output, {peak / 1e6:.0f} MB at the peak")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
