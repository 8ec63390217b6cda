import os
import zlib

import numpy as np
import pytest

from fastknn._kernel import available_levels, use_level

os.environ["MPLBACKEND"] = "agg"  # before any test imports matplotlib, which may open windows
pytest.register_assert_rewrite("harness", "oracle", "stress")


def pytest_addoption(parser):
    add = parser.getgroup("fastknn").addoption
    add("--cases", type=int, default=2000, help="how many cases the stress test draws")
    add("--seed", type=int, default=0, help="the first of them; it also reseeds the other tests")
    add("--variants", action="store_true", help="run every test on the levels' variants too")


def pytest_generate_tests(metafunc):
    """A variant, such as avx2_vnni, differs from its level in a few primitives. So unless it is the
    CPU's best, it runs only the tests that are marked for it."""
    if "level" in metafunc.fixturenames:
        best, *others = available_levels()
        marked = metafunc.definition.get_closest_marker("variants")
        if not (marked or metafunc.config.option.variants):
            others = [level for level in others if "_" not in level]
        metafunc.parametrize("level", [best, *others], indirect=True)


@pytest.fixture
def level(request):
    """Run the test once on each instruction set that this CPU has."""
    with use_level(request.param):
        yield request.param


@pytest.fixture
def rng(request):
    """A generator seeded by the test's name, so that no test depends on which others ran."""
    return np.random.default_rng(
        [request.config.option.seed, zlib.crc32(request.node.name.encode())]
    )
