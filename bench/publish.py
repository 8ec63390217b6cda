"""Write the stored times into docs/performance.md, and draw docs/speed.png."""

import platform
import re
import subprocess
import tempfile
from importlib.metadata import distributions
from pathlib import Path

from matplotlib.figure import Figure

from . import scaling, tables, targets
from .case import CORES
from .suites import SUITES
from .worker import cpu_info

DOCS = Path(__file__).parents[1] / "docs"
PACKAGES = [
    *("numpy", "scikit-learn", "scikit-learn-intelex", "faiss-cpu", "scipy"),
    *("pykdtree", "pynanoflann", "napf", "flannrust", "rapidfuzz"),
]
WORST_SHOWN = 10
CHART = {
    "normal-128": "100,000 × 128 normal",
    "normal-768": "50,000 × 768 normal",
    "cosine": "300,000 word vectors, cosine",
    "fashion": "60,000 Fashion-MNIST images",
    "normal-3": "1,000,000 points in 3-D",
    "cities": "185,000 cities",
    "movies": "49,000 × 21 unscaled table",
    "manhattan": "50,000 × 64, Manhattan",
    "hamming": "320,000 × 256 bits, Hamming",
    "words": "348,000 words, edit distance",
}


def machine():
    from fastknn._kernel import current_level

    info = dict(re.findall(r"^(model name|cpu family)\s*: (.*)$", cpu_info(), re.MULTILINE))
    cpu = info.get("model name", platform.machine())
    family = f" (family {info['cpu family']})" if "cpu family" in info else ""
    installed = {each.name.lower().replace("_", "-"): each.version for each in distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    return (
        f"Measured on {CORES} cores of an {cpu}{family} at level `{current_level()}`, under "
        f"{platform.system()} and Python {platform.python_version()}, with {versions}."
    )


def hardware_limit(results):
    if "avx512_vnni" not in cpu_info():
        return "The limit is measured only on CPUs with AVX-512 VNNI."
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_name("peak.c"), Path(folder, "peak")
        subprocess.run(["cc", "-O2", "-march=native", source, "-o", program], check=True)
        peak = max(float(subprocess.check_output([program])) for _ in range(3))
    records = []
    for row in tables.rows_of(targets.DENSE[:4], results):
        n, m, d = row.case.shape
        rate = n * m * d / row.ours.query / CORES
        cells = [row.case.name, f"{rate / 1e9:.0f}", f"{rate / peak:.0%}"]
        records.append(dict(zip(["Case", "G multiply-adds/s a core", "Share"], cells, strict=True)))
    limit = f"One core does at most {peak / 1e9:.0f} G 8-bit multiply-adds a second."
    return f"{limit} Whole queries reach:\n\n{tables.markdown(records)}"


def shortfalls(results):
    cases = [case for suite in ("targets", "levels") for t in SUITES[suite].values() for case in t]
    rows = tables.rows_of(cases, results)
    short = [row for row in rows if row.verdict() not in ("met", "") or loses(row)]
    if not short:
        return "No case of the two tables of targets loses, ties or misses its target."
    columns = ["Case", "Fastest peer", "Ratio", "With build", "Target"]
    return tables.markdown([{name: row.cells()[name] for name in columns} for row in short])


def loses(row):
    return not row.fastest().library.startswith("fastknn") and row.ratio() < 1.1


def draw_chart(results):
    cases = {case.name: case for cases in targets.TARGETS.values() for case in cases}
    rows = tables.rows_of([cases[name] for name in CHART], results)
    figure = Figure(figsize=(8, 0.8 + 0.34 * len(rows)), layout="constrained")
    axes = figure.subplots()
    ratios = [row.ratio() for row in rows]
    bars = axes.barh([CHART[row.case.name] for row in rows], ratios, 0.65, color="#2b6cb0")
    labels = [f"{row.ratio():.1f}x {row.fastest().library}" for row in rows]
    axes.bar_label(bars, labels, padding=4)
    axes.axvline(1, color="#c05621", linewidth=1)
    axes.set(xlim=(0, 1.25 * max(ratios)), xlabel="times faster (the line is 1x)")
    axes.set_title(f"Exact queries against the fastest other library, {CORES} cores", loc="left")
    axes.invert_yaxis()
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(DOCS / "speed.png", dpi=130)


def publish(results):
    """Fill each part of the page between <!-- NAME --> and <!-- end -->."""
    if not tables.rows_of(targets.DENSE[:4], results):
        raise SystemExit("nothing to publish: time the targets first")
    parts = {name: tables.report(suite, results, WORST_SHOWN) for name, suite in SUITES.items()}
    parts |= {
        "machine": machine(),
        "limit": hardware_limit(results),
        "serial": scaling.table(),
        "shortfalls": shortfalls(results),
    }
    page = DOCS / "performance.md"
    text = page.read_text("utf-8")
    for name, part in parts.items():
        if part:  # A suite that was not run keeps the figures it has.
            before, start, rest = text.partition(f"<!-- {name} -->")
            text = f"{before}{start}\n\n{part}\n\n{rest[rest.index('<!-- end -->') :]}"
    page.write_text(text, "utf-8")
    draw_chart(results)
