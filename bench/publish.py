"""Write the stored times that a reader decides by into docs/performance.md, with its chart."""

import platform
import re
from importlib.metadata import distributions
from pathlib import Path
from statistics import median

from matplotlib.figure import Figure

from . import sweeps, tables
from .case import CORES
from .suites import SUITES
from .tables import times
from .worker import cpu_info

DOCS = Path(__file__).parents[1] / "docs"
PACKAGES = [
    *("numpy", "scikit-learn", "scikit-learn-intelex", "faiss-cpu", "scipy"),
    *("pykdtree", "pynanoflann", "napf", "flannrust", "rapidfuzz"),
]
CASES = {case.name: case for suite in SUITES.values() for each in suite.values() for case in each}
HEADLINES = {
    "pruned-fashion": "Images",
    "pruned-descriptors": "Image descriptors",
    "pruned-minilm": "Sentence embeddings, cosine",
    "cosine": "Word vectors, cosine",
    "normal-128": "Random vectors",
    "normal-768": "Wide random vectors",
    "normal-3": "Points in 3-D",
    "cities": "Cities",
    "movies": "An unscaled table",
    "manhattan": "Manhattan distance",
    "hamming": "256-bit hashes",
    "words": "Words, edit distance",
}
LEVELS = ["", "avx2_vnni", "avx2", "portable"]  # The first is the machine's own.
LEVEL_JOBS = ["normal-128", "normal-768", "hamming"]
SHORT_JOB = 1e-3  # seconds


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


def rows_named(names, results):
    return tables.rows_of([CASES[name] for name in names if name in CASES], results)


def headlines(results):
    return tables.markdown(
        [
            {
                "Data": HEADLINES[row.case.name],
                "Rows × columns, queries": row.ours.shape,
                "fastknn, ms": row.time(row.ours),
                "Fastest other, ms": row.cells()["Fastest peer"],
                "Times faster": times(row.ratio()),
                "With the build": times(row.ratio("total")),
            }
            for row in rows_named(HEADLINES, results)
        ]
    )


def levels(results):
    """Our time at each level, and its ratio where FAISS was held to AVX2 beside it."""
    from fastknn._kernel import current_level

    def cell(name):
        if not (rows := rows_named([name], results)):
            return ""
        has_peer = not rows[0].fastest().library.startswith("fastknn")
        return f"{rows[0].time(rows[0].ours)} ms" + has_peer * f", {times(rows[0].ratio())}"

    return tables.markdown(
        [
            {"Level": f"`{level or current_level()}`"}
            | {HEADLINES[job]: cell(f"{level}-{job}" if level else job) for job in LEVEL_JOBS}
            for level in LEVELS
        ]
    )


def sweep(results):
    rows = tables.rows_of(sweeps.WIDE, results)
    is_short = {row.case.name: row.seconds(row.ours) < SHORT_JOB for row in rows}
    records = []
    for title, wanted in {"Over a millisecond": False, "Under one": True}.items():
        if ratios := [row.ratio() for row in rows if is_short[row.case.name] == wanted]:
            counts = {"Jobs": str(len(ratios)), "Lost": str(sum(each < 1 for each in ratios))}
            spread = {"Median": times(median(ratios)), "Worst": times(min(ratios))}
            records.append({"Our time": title} | counts | spread)
    overall = f"Over all {len(rows)}, the median is {times(median(row.ratio() for row in rows))}."
    return f"{tables.markdown(records)}\n\n{overall}"


def draw_chart(results):
    rows = rows_named(HEADLINES, results)
    figure = Figure(figsize=(8, 0.8 + 0.27 * len(rows)), layout="constrained")
    axes = figure.subplots()
    ratios = [row.ratio() for row in rows]
    bars = axes.barh([HEADLINES[row.case.name] for row in rows], ratios, 0.65, color="#2b6cb0")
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
    if len(rows_named(HEADLINES, results)) < len(HEADLINES):
        raise SystemExit("not enough to publish: time `--suite all` first, with all its data")
    parts = {part.__name__: part(results) for part in (headlines, levels, sweep)}
    page = DOCS / "performance.md"
    text = page.read_text("utf-8")
    for name, part in (parts | {"machine": machine()}).items():
        before, start, rest = text.partition(f"<!-- {name} -->")
        text = f"{before}{start}\n\n{part}\n\n{rest[rest.index('<!-- end -->') :]}"
    page.write_text(text, "utf-8")
    draw_chart(results)
