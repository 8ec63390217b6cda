import zlib

import numpy as np
import pytest

from fastknn._kernel import available_levels, use_level

pytest.register_assert_rewrite("harness", "oracle", "stress")


def pytest_addoption(parser):
    add = parser.getgroup("fastknn").addoption
    add("--cases", type=int, default=2000, help="how many cases the stress test draws")
    add("--seed", type=int, default=0, help="the first of them; it also reseeds the other tests")


@pytest.fixture(params=available_levels())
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
