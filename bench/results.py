"""The times measured so far, kept on disk so that a run can be resumed or partly repeated."""

import json
import os
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

DEFAULT_PATH = Path(__file__).parents[1] / ".benchmarks/results.jsonl"
PATH = Path(os.environ.get("FASTKNN_BENCH_RESULTS", DEFAULT_PATH))


@dataclass(frozen=True)
class Result:
    """The best of several rounds, in seconds. `total` is a build plus its first query."""

    case: str
    library: str
    build: float
    query: float
    total: float
    right: bool
    shape: str
    accuracy: float | None = None


@cache
def load():
    """Map (case, library) to its latest result."""
    lines = PATH.read_text().splitlines() if PATH.exists() else []
    results = (Result(**json.loads(line)) for line in lines)
    return {(result.case, result.library): result for result in results}


def store(result):
    load()[result.case, result.library] = result
    PATH.parent.mkdir(exist_ok=True)
    with PATH.open("a") as file:
        print(json.dumps(asdict(result)), file=file)
