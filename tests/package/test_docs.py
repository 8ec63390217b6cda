"""Every Python example of the manual runs, and every link within it leads somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
CHECKED_APART = {"umap", "scanpy", "openTSNE", "onnxruntime", "skl2onnx"}  # by `.ci/recipes`


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))],
    ids=lambda p: p.name,
)
def test_examples_run(page, tmp_path, monkeypatch):
    """The blocks of a page share a namespace and a working folder."""
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in EXAMPLE.finditer(text):
        blank_lines = "\n" * text.count("\n", 0, block.start(1))  # for true line numbers
        try:
            exec(compile(blank_lines + block[1], page, "exec"), namespace)
        except ModuleNotFoundError as error:
            if error.name not in CHECKED_APART:
                raise


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    links = re.findall(r"\]\((?!\w+://)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
