"""These tests run on a card if there is one, and else under Triton's interpreter."""

import os
from importlib.util import find_spec

import pytest

from fastknn._kernel import kernel
from fastknn._search.offload import Offload

if not (find_spec("torch") and find_spec("triton")):
    collect_ignore_glob = ["*.py"]
elif not __import__("torch").cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def every_job_on_the_card(monkeypatch):
    monkeypatch.setattr(Offload, "takes_every_job", True)


@pytest.fixture
def short_stages(monkeypatch):
    """A thousand rows take several stages, as a million otherwise would."""
    monkeypatch.setattr("fastknn._gpu.stages.SAMPLE_ROWS", 32)


@pytest.fixture
def no_fallback(monkeypatch):
    """A query that the card cannot resolve gets no answer, where the CPU would hide the failure."""
    plan_for = Offload.plan_for

    def plan_without(*arguments):
        plan = plan_for(*arguments)
        for searcher in plan.searchers:
            searcher.fallback = kernel.Searcher()
        return plan

    monkeypatch.setattr(Offload, "plan_for", plan_without)
