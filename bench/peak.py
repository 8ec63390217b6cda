"""The share of the CPU's limit that the stored dense cases reach: python -m bench.peak

It needs AVX-512 with VNNI, and a run of `pytest bench` before it.
"""

import subprocess
import tempfile
from pathlib import Path

from . import results, tables, targets
from .case import CORES


def multiply_adds_per_second():
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_name("peak.c"), Path(folder, "peak")
        subprocess.run(["cc", "-O2", "-march=native", source, "-o", program], check=True)
        return max(float(subprocess.check_output([program])) for _ in range(3))


if __name__ == "__main__":
    peak = multiply_adds_per_second()
    print(f"One core does at most {peak / 1e9:.0f} G 8-bit multiply-adds a second.")
    for row in tables.rows_of(targets.DENSE[:4], results.load()):
        n, m, d = row.case.shape
        print(f"{row.case.name}: {n * m * d / row.ours.query / CORES / peak:.0%}")
