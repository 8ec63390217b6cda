"""The options of a benchmark run, its worker processes, and the tables that end it."""

import pickle
import time
from functools import cache

import pytest

from . import results, tables
from .datasets import MissingDataError
from .judge import Judge
from .suites import SUITES
from .worker import Worker


def pytest_addoption(parser):
    add = parser.getgroup("fastknn benchmarks").addoption
    add("--suite", default="targets", help=f"'all', or some of {','.join(SUITES)}")
    add("--case", help="only these cases, by name, with commas between")
    add("--library", help="time only these; the others keep their stored times")
    add("--resume", action="store_true", help="skip what has a stored time")
    add("--stop-after", type=float, metavar="SECONDS", help="start nothing new after this long")
    add("--publish", action="store_true", help="write the stored times to docs/")


def chosen_tables(config):
    names, suites = config.option.case, config.option.suite
    suites = SUITES if names or suites == "all" else suites.split(",")
    chosen = {
        title: [case for case in cases if not names or case.name in names.split(",")]
        for suite in suites
        for title, cases in SUITES[suite].items()
    }
    if not any(chosen.values()):
        raise pytest.UsageError(f"no case is named {names}")
    return chosen


def pytest_generate_tests(metafunc):
    option = metafunc.config.option
    done = results.load() if option.resume else {}
    runs = [
        pytest.param(case, library, id=f"{case.name}/{library}")
        for cases in chosen_tables(metafunc.config).values()
        for case in cases
        for library in case.libraries
        if (case.name, library) not in done
        and (not option.library or library in option.library.split(","))
    ]
    metafunc.parametrize(("case", "library"), runs)


@pytest.fixture(scope="session")
def started():
    return time.monotonic()


@pytest.fixture(autouse=True)
def stop_in_time(request, started):
    limit = request.config.option.stop_after
    if limit and time.monotonic() - started > limit:
        request.session.shouldstop = "out of time: go on with --resume"
        pytest.skip()


@pytest.fixture(scope="session")
def workers():
    """Start a library's process on first use, and keep it for the later cases."""
    return cache(Worker)


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    """Make a case's data once for all its libraries: a file for them, and a judge for us."""
    path, latest = tmp_path_factory.mktemp("bench") / "sample.pickle", {}

    def prepare(case):
        if case.name not in latest:
            latest.clear()
            try:
                sample = case.sample()
            except MissingDataError as error:
                pytest.skip(str(error))
            with path.open("wb") as file:
                pickle.dump(sample, file, protocol=5)
            latest[case.name] = Judge(sample, case.work)
        return path, latest[case.name]

    yield prepare
    path.unlink(missing_ok=True)


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.section("ratios against the fastest peer")
    terminalreporter.write_line(tables.report(chosen_tables(config), results.load()))
    if config.option.publish:
        from .publish import publish

        publish(results.load())
