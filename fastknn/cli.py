"""The `fastknn` command. Anything heavy is imported only after the arguments are parsed."""

import argparse
import atexit
import gc
import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

import fastknn
from fastknn._metrics.registry import METRICS
from fastknn._util import system
from fastknn._util.extras import require

if TYPE_CHECKING:
    from fastknn.batch import Fit, Summary

_EXAMPLES = """\
examples:
  fastknn search items.parquet wanted.parquet -k 10 --id sku -o nearest.parquet
  fastknn search stores.csv customers.csv --metric geo --id store --query-id customer \\
      --keep name --radius 5 -k 3
  fastknn search vectors.npy -k 5 --metric cosine --memory 1GB -o graph.csv
  fastknn classify train.csv test.csv --label species -k 3
  fastknn regress sold.csv for_sale.csv --target price -k 5

A job with -o that is interrupted continues when the same command is run again.
"""
_FILES = ".npy, sparse .npz, .parquet or a folder, .arrow, .feather, .jsonl, .csv, .tsv, ..."
_SIGNALLED = 128  # a shell reports death by a signal as this plus the signal's number

log = logging.getLogger("fastknn")


class _Once(argparse.Action):
    """Store an option's value, and refuse another: argparse would silently keep the last."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        if self.dest in namespace and getattr(namespace, self.dest) != values:
            parser.error(f"{option_string} is given twice, but takes one value")
        setattr(namespace, self.dest, values)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"fastknn: {_printable(record.getMessage())}"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(
            epilog=_EXAMPLES,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            argument_default=argparse.SUPPRESS,  # the defaults are those of fastknn.batch
            allow_abbrev=False,
            **settings,
        )
        self.register("action", None, _Once)  # the default action

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fastknn: error: {message} (see {self.prog} --help)\n")


class _WithoutPandas:
    """Arrow imports pandas if it can, only to recognise its types. That doubles a short job."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("the fastknn command does without pandas", name=name)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. Without `argv`, the process is the command's."""
    arguments = vars(_parser().parse_args(argv))
    if argv is None and "scheduler" not in arguments:  # Dask compares its machines' libraries
        sys.meta_path.insert(0, _WithoutPandas())
        if "device" not in arguments:  # Triton would report its frozen objects as leaks
            atexit.register(gc.freeze)  # spares the exit a collection of every module's objects
    try:
        with _messages_on_stderr(quiet := arguments.pop("quiet", False)), _stopping_on_sigterm():
            _run(arguments, progress=not quiet)
            with system.piping():
                print(end="", flush=True)  # a broken pipe shows here; stdout may be None
    except BrokenPipeError:
        # Python flushes stdout again as it exits, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        print("fastknn: interrupted", file=sys.stderr)
        return _SIGNALLED + signal.SIGINT
    except Exception as error:
        print(f"fastknn: error: {_one_line(error)}", file=sys.stderr)
        return 1
    return 0


def _run(arguments: dict[str, Any], progress: bool) -> None:
    command = arguments.pop("command")
    if command == "demo":
        from fastknn import demo

        demo.run()
        return
    from fastknn import batch

    if "p" in arguments:
        arguments["metric_params"] = {"p": arguments.pop("p")}
    function = getattr(batch, f"{command}_files")
    with _cluster(arguments.pop("scheduler", None)) as executor:
        summary = function(**arguments, executor=executor, progress=progress)
    if summary is None:
        log.info("shard done; when all are, run the command without --shard to join them")
    elif summary.known or summary.doubtful:
        log.info(_fit(summary) if command == "regress" else _score(summary))


def _score(summary: "Summary") -> str:
    shares = [
        ("accuracy", summary.correct, summary.known),
        ("doubt", summary.doubtful, summary.queries),
    ]
    return ", ".join(f"{name} {n / of:.2%} ({n} of {of})" for name, n, of in shares if of)


def _fit(fit: "Fit") -> str:
    parts = []
    if fit.known:
        parts.append(f"R² {fit.r2:.4f}, RMSE {fit.rmse:.6g} (on {fit.known} rows)")
    if fit.doubtful:
        parts.append(f"no value for {fit.doubtful} of {fit.queries}")
    return ", ".join(parts)


def _one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return _printable(f"{error.filename}: {error.strerror}")
    return _printable(str(error) or type(error).__name__)


def _printable(text: str) -> str:
    # A message may quote a file, whose control characters must not reach the terminal.
    return "".join(letter if letter.isprintable() else " " for letter in text)


@contextmanager
def _messages_on_stderr(quiet: bool) -> Iterator[None]:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter())
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    log.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: log.warning("warning: %s", message)
            yield
    finally:
        log.removeHandler(handler)


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """Unwind on `kill`, so that temporary files go and a cluster's tasks are cancelled."""
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(_SIGNALLED + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextmanager
def _cluster(address: str | None) -> Iterator[Executor | None]:
    if address is None:
        yield None
        return
    distributed = require("distributed", "dask")
    # These log tracebacks of faults that are also raised.
    for name in ("distributed", "distributed.client", "tornado.application", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with distributed.Client(address, set_as_default=False) as client:
        if not client.nthreads():
            log.info("waiting for a worker to join %s", address)
        try:
            yield client
        except CancelledError:
            raise ConnectionError(
                f"lost the scheduler at {address}; run the job again to continue"
            ) from None


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="fastknn", description="Exact k-nearest-neighbour jobs on files.")
    parser.add_argument("--version", action="version", version=f"fastknn {fastknn.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    search = command("search", "write each query's nearest rows: query, rank, neighbor, distance")
    search.add_argument("reference", metavar="REFERENCE", help=_FILES)
    search.add_argument("queries", metavar="QUERIES", nargs="?", help="default: each row in turn")
    search.add_argument(
        "--radius",
        metavar="R",
        type=float,
        help="every row within R, or with -k the nearest k of them",
    )
    _add_shared_options(search)

    classify = command(
        "classify", "label each test row by a vote of its nearest: query, label, prob"
    )
    add = classify.add_argument
    add("train", metavar="TRAIN", help=_FILES)
    add("test", metavar="TEST", nargs="?", help="default: each row in turn")
    add("--label", metavar="COLUMN", required=True, help="the column of labels")
    add("--min-votes", metavar="L", type=int, help="with fewer votes the label is empty (doubt)")
    add("--exactly-k", action="store_true", help="sample among rows tied with the k-th nearest")
    add("--seed", type=int, help="breaks ties in a vote (default 0)")
    _add_shared_options(classify)

    regress = command("regress", "give each test row the mean target of its nearest: query, value")
    add = regress.add_argument
    add("train", metavar="TRAIN", help=_FILES)
    add("test", metavar="TEST", nargs="?", help="default: each row in turn")
    add("--target", metavar="COLUMN", required=True, help="the column of numbers to predict")
    _add_shared_options(regress)

    command("demo", "show the library at work on built-in data")
    return parser


def _add_shared_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-k", type=int, help="number of neighbours (default 1)")
    add(
        "--metric", metavar="M", help=f"{', '.join(METRICS)}, or one of SciPy's (default euclidean)"
    )
    add("-p", type=float, help="the power of --metric minkowski")
    add("--by", metavar="COLUMN", help="search only the rows with the query's value in this column")

    inputs = parser.add_argument_group("input")
    add = inputs.add_argument
    add("--id", metavar="COLUMN", help="names the rows in the output (default: numbers from 0)")
    add("--query-id", metavar="COLUMN", help="the id column of the second file (default: --id)")
    add("--columns", metavar="A,B", type=_names, help="the features (default: the other columns)")
    either = inputs.add_mutually_exclusive_group().add_argument
    either("--header", action="store_true", help="a CSV's first row names its columns")
    either("--no-header", action="store_false", dest="header", help="a CSV's first row is data")
    add("--encoding", metavar="NAME", help="of a CSV (default utf-8)")
    add("--decimal", metavar="MARK", help="a CSV's decimal mark, where its numbers leave doubt")

    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", metavar="OUT", help=".parquet or .csv (default: CSV on stdout)")
    add("--keep", metavar="A,B", type=_names, help="add these columns, as neighbor_A and query_A")
    add("--overwrite", action="store_true", help="replace OUT if it exists")
    add("--verbatim", action="store_true", help="do not guard CSV text that looks like a formula")
    add("--quiet", action="store_true", help="print only errors and warnings on stderr")

    add = parser.add_argument_group("resources").add_argument
    add("--memory", metavar="SIZE", help="for the data, in each worker (default 4GB)")
    add("--workers", metavar="N", type=int, help="threads, in each worker (default: all CPUs)")
    add("--device", metavar="NAME", help="cuda, or one such as cuda:1, uses a GPU in each worker")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, over shared storage")
    add("--shard", metavar="I/N", type=_shard, help="do part I (from 0) of N, for array jobs")


def _names(text: str) -> list[str]:
    return text.split(",")


def _shard(text: str) -> tuple[int, int]:
    number, _, shards = text.partition("/")
    if not (number.isdecimal() and shards.isdecimal()):
        raise argparse.ArgumentTypeError(f"expected I/N, such as 0/8, not {text!r}")
    return int(number), int(shards)
