"""Turn stored times into ratios, and ratios into Markdown tables."""

from dataclasses import dataclass
from statistics import median

from .case import ONE_CALL, OURS, Case
from .results import Result

LONG_TABLE = 20  # Above this many rows a table is sorted by ratio and gets a summary.


@dataclass(frozen=True)
class Row:
    case: Case
    ours: Result
    peers: dict[str, Result]

    def seconds(self, result, phase=None):
        return getattr(result, phase or self.case.judged)

    def fastest(self, phase=None):
        return min(self.peers.values(), key=lambda peer: self.seconds(peer, phase))

    def ratio(self, phase=None):
        return self.seconds(self.fastest(phase), phase) / self.seconds(self.ours, phase)

    @property
    def has_build(self):
        against_ourselves = self.fastest().library.startswith(OURS)
        return self.case.judged == "query" and not against_ourselves

    def verdict(self):
        """A target above 1x also asks half as much, and 1x, of the build plus first query."""
        target = self.case.target
        if not self.ours.right:
            return "WRONG"
        if target is None:
            return ""
        if self.ratio() < target:
            return "missed"
        with_build = self.case.target_with_build or max(1, target / 2)
        if self.has_build and target > 1 and self.ratio("total") < with_build:
            return "missed with build"
        return "met"

    def time(self, result):
        if result is None:
            return ""
        milliseconds = 1000 * self.seconds(result)
        text = f"{milliseconds:,.0f}" if milliseconds >= 100 else f"{milliseconds:.3g}"
        return text if result.right else f"{text} †"

    def cells(self):
        case, fastest = self.case, self.fastest()
        timed = "call" if case.work.task in ONE_CALL else case.judged
        return {
            "Case": case.name,
            "Rows × columns, queries": self.ours.shape,
            "Timed": timed,
            "fastknn, ms": self.time(self.ours),
            "Fastest peer": f"{self.time(fastest)} {fastest.library}",
            "scikit-learn": self.time(self.peers.get("scikit-learn")),
            "FAISS default": self.time(self.peers.get("faiss-default")),
            "Ratio": times(self.ratio()),
            "With build": times(self.ratio("total")) if self.has_build else "",
            "Target": f"{case.target:.2g}x" if case.target else "",
            "Result": self.verdict(),
        }


def times(ratio):
    return f"{ratio:.{3 if ratio < 0.1 else 2 if ratio < 10 else 1 if ratio < 100 else 0}f}x"


def rows_of(cases, results):
    """A row for each case on which we and at least one peer were timed."""
    rows = []
    for case in cases:
        peers = {
            peer: results[case.name, peer] for peer in case.peers if (case.name, peer) in results
        }
        if peers and (case.name, OURS) in results:
            rows.append(Row(case, results[case.name, OURS], peers))
    return rows


def markdown(records):
    """A table of dicts, without its empty columns, aligned so that it reads in a terminal."""
    names = [name for name in records[0] if any(record[name] for record in records)]
    widths = [max(len(name), *(len(record[name]) for record in records)) for name in names]
    lines = [names, ["-" * width for width in widths]]
    lines += [[record[name] for name in names] for record in records]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def table(rows):
    summary = []
    if len(rows) > LONG_TABLE:
        rows = sorted(rows, key=Row.ratio)
        missed = sum(row.verdict() != "met" for row in rows)
        summary.append(
            f"{len(rows)} cases: median {times(median(map(Row.ratio, rows)))}, "
            f"worst {times(rows[0].ratio())}, {missed} below the target. The worst first:"
        )
    notes = [
        f"Accuracy on {row.case.name}: "
        + ", ".join(f"{each.library} {each.accuracy:.2%}" for each in (row.ours, row.fastest()))
        + "."
        for row in rows
        if row.ours.accuracy and row.fastest().accuracy
    ]
    return "\n\n".join([*summary, markdown([row.cells() for row in rows]), *notes])


def report(tables, results):
    sections = {title: rows_of(cases, results) for title, cases in tables.items()}
    parts = [f"### {title}\n\n{table(rows)}" for title, rows in sections.items() if rows]
    if any("†" in part for part in parts):
        parts.append("† Returned a wrong neighbour for at least one of the queries checked.")
    return "\n\n".join(parts)
