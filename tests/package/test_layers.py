"""The package's layers, checked by reading its source. Nothing of fastknn is imported."""

import ast
import re
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "fastknn"

# Highest first. Names on one line share a layer, and do not import each other.
LAYERS = [
    *(["__main__"], ["cli"], ["demo"], ["__init__"], ["batch", "impute", "neighbors", "plot"]),
    *(["classify"], ["index"], ["_vote"], ["_search"], ["_gpu"], ["_metrics"], ["_data"]),
    *(["_config"], ["_util"], ["_kernel"]),
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
CLASS = re.compile(r"^(?:cdef )?(?:class|struct) (\w+)", re.M)


def code_of(path):
    """The source, without its comments and strings."""
    return re.sub(r'""".*?"""|"[^"\n]*"|#[^\n]*', "", path.read_text("utf-8"), flags=re.S)


def top_level_names(code):
    names = set(re.findall(r"^(?:cdef |ctypedef )?(?:class|struct|enum|fused) (\w+)", code, re.M))
    names |= set(re.findall(r"^(?:cp?def|def) [^=\n]*?(\w+)\((?!.*\) \w+\()", code, re.M))
    for line in re.findall(r"^(?:cdef [^(=\n]*|\w+ )=.*", code, re.M):
        names |= set(re.findall(r"(\w+) =(?!=)", line))
    for body in re.findall(r"^cdef enum.*\n((?: .*\n)+)", code, re.M):
        names |= set(re.findall(r"^ +(\w+)", body, re.M))
    return names


def free_names(code):
    """The names that a file uses, less attributes and those that it declares for itself."""
    used = set(re.findall(r"(?<![\w.])[A-Za-z_]\w*", code))
    own = r"(?:\bdef|\bcp?def\b[^=\n(]*|\b(?:double|float|int|bint|\w+_t|[A-Z]\w+)\**) (\w+)"
    return used - set(re.findall(own + r"(?=[,)(\n]| =)", code))


def kernel_breaches(package):
    kernel = package / "_kernel"
    includes = re.findall(r'^include "(.*)"', (kernel / "kernel.pxi").read_text("utf-8"), re.M)
    folders = list(dict.fromkeys(file.split("/")[0] for file in includes))
    files = [path.relative_to(kernel).as_posix() for path in kernel.glob("*/**/*.pxi")]
    files = [file for file in files if not file.startswith("tally/")]  # an extension of its own
    breaches = [f"kernel.pxi omits {file}" for file in files if file not in includes]
    code = {file: code_of(kernel / file) for file in includes}
    defined = {file: top_level_names(code[file]) for file in includes}
    for user in includes:
        used, (folder, part, *_) = free_names(code[user]), user.split("/")
        for owner in includes:
            its_folder, its_part, *_ = owner.split("/")
            is_sibling = folder == its_folder == "methods" and part != its_part
            if is_sibling or folders.index(its_folder) > folders.index(folder):
                breaches += [f"{user} uses {name} of {owner}" for name in used & defined[owner]]
    return breaches


def import_graph(package):
    """For each module, such as `batch.api` or `batch.__init__`, those that it imports."""
    paths = {
        ".".join(p.relative_to(package).with_suffix("").parts): p for p in package.rglob("*.py")
    }

    def module_of(parts):
        names = (".".join(parts), ".".join([*parts, "__init__"]))
        return next((name for name in names if name in paths), None) or module_of(parts[:-1])

    graph = {}
    for name, path in paths.items():
        targets = []
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                targets += [alias.name.split(".") for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = ["fastknn", *name.split(".")][: -node.level] if node.level else []
                base += node.module.split(".") if node.module else []
                targets += [[*base, alias.name] for alias in node.names]
        graph[name] = {module_of(parts[1:]) for parts in targets if parts[0] == "fastknn"} - {name}
    return graph


def import_cycles(package):
    try:
        TopologicalSorter(import_graph(package)).prepare()
    except CycleError as error:
        return [" <- ".join(error.args[1])]
    return []


def upward_imports(package):
    breaches = []
    for name, targets in import_graph(package).items():
        if (top := name.split(".")[0]) not in DEPTH:
            breaches.append(f"{name} is in no layer")
            continue
        for target in targets:
            other = target.split(".")[0]
            if other != top and other in DEPTH and DEPTH[other] <= DEPTH[top]:
                breaches.append(f"{name} imports {target}")
    return breaches


def repeated_classes(package):
    paths = [path for path in package.rglob("*") if path.suffix in (".py", ".pyx", ".pxi")]
    counts = Counter(name for path in paths for name in CLASS.findall(code_of(path)))
    return [f"{name} is defined {count} times" for name, count in counts.items() if count > 1]


@pytest.mark.parametrize(
    "check", [kernel_breaches, import_cycles, upward_imports, repeated_classes]
)
def test_the_package_keeps_its_layers(check):
    assert check(PACKAGE) == []


INCLUDES = ["core/a.pxi", "methods/one.pxi", "methods/two/b.pxi"]
SOUND = {
    "__init__.py": "from .index import Index",
    "index.py": "from ._util import a\nclass Index: ...",
    "plot.py": "import fastknn.index",
    "batch/__init__.py": "",
    "_util/__init__.py": "",
    "_util/a.py": "from . import b",
    "_util/b.py": "",
    "_kernel/kernel.pxi": "\n".join(f'include "{file}"' for file in INCLUDES),
    "_kernel/core/a.pxi": "cdef int low():\n    return 0  # not high()\n",
    "_kernel/methods/one.pxi": "cdef enum:\n    SIZE = 1\n\ncdef int high():\n    return low()\n",
    "_kernel/methods/two/b.pxi": "",
}


@pytest.mark.parametrize(
    ("check", "file", "source", "message"),
    [
        (kernel_breaches, "_kernel/core/a.pxi", "x = high()", "core/a.pxi uses high"),
        (kernel_breaches, "_kernel/methods/two/b.pxi", "x = SIZE", "b.pxi uses SIZE"),
        (kernel_breaches, "_kernel/core/new.pxi", "", "omits core/new.pxi"),
        (import_cycles, "_util/b.py", "def f():\n    from .a import x", "_util.a <- _util.b"),
        (
            import_cycles,
            "_util/b.py",
            "if TYPE_CHECKING:\n    from . import a",
            "_util.a <- _util.b",
        ),
        (upward_imports, "_util/b.py", "from ..index import Index", "_util.b imports index"),
        (upward_imports, "index.py", "from fastknn import knn", "index imports __init__"),
        (upward_imports, "plot.py", "from . import batch", "plot imports batch"),
        (upward_imports, "stray.py", "", "stray is in no layer"),
        (repeated_classes, "_kernel/core/a.pxi", "cdef struct Index:", "Index is defined 2"),
    ],
)
def test_a_planted_breach_is_found(tmp_path, check, file, source, message):
    for name, text in SOUND.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert check(tmp_path) == []
    (tmp_path / file).write_text(source)
    [breach] = check(tmp_path)
    assert message in breach
