"""Imports run one way."""

import ast
import graphlib
from pathlib import Path

import pytest

import tensorkit

ROOT = Path(tensorkit.__file__).parent


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(path): path for path in ROOT.rglob("*.py")}


def imports(name):
    """The package's modules that one imports at run time, inside functions too."""
    found, pending = set(), [ast.parse(MODULES[name].read_text(encoding="utf-8"))]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            pending += node.orelse
            continue
        pending += ast.iter_child_nodes(node)
        if isinstance(node, ast.Import):
            targets = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{name} has a relative import"
            targets = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        for target in targets:
            if target.partition(".")[0] == "tensorkit":
                inner = target.partition(".")[2]
                found.add(inner if inner in MODULES else inner.rpartition(".")[0] or "__init__")
    return found - {name}


CORE = {
    "autodiff",
    "checks",
    "context",
    "dtypes",
    "engine",
    "plan",
    "registry",
    "selection",
    "tape",
    "tensor",
}
APPLICATIONS = {"io", "batch", "cli", "__main__"}
# All that a backend may know: it sees buffers and plans, never a Tensor, the tape or an op.
UNDER_BACKENDS = {
    "backends",
    "geometry",
    "registry",
    "plan",
    "dtypes",
    "limits",
    "loader",
    "threads",
    "forking",
    "version",
}


def part(name):
    return name.partition(".")[0]


def reached_from(*parts):
    """Each (module, the part of the package that it imports) for the modules of `parts`."""
    pairs = {(name, part(other)) for name in MODULES if part(name) in parts for other in imports(name)}
    assert pairs
    return pairs


def test_there_is_no_cycle():
    graphlib.TopologicalSorter({name: imports(name) for name in MODULES}).prepare()
    assert imports("ops.pool") >= {"engine", "geometry.window"}  # the walk does find imports


@pytest.mark.parametrize(
    ("parts", "allowed"),
    [({"backends"}, UNDER_BACKENDS), ({"geometry"}, {"geometry", "plan", "dtypes", "checks"})],
)
def test_the_lower_layers_know_only_what_is_under_them(parts, allowed):
    assert [pair for pair in reached_from(*parts) if pair[1] not in allowed] == []


@pytest.mark.parametrize(
    ("parts", "forbidden"),
    [
        (CORE, {"ops", "backends", "geometry", "__init__"}),
        ({"ops", "registration"}, {"backends", "__init__"}),
        ({part(name) for name in MODULES} - APPLICATIONS, APPLICATIONS),
        (APPLICATIONS, {"backends", "registry", "selection", "tape"}),
    ],
)
def test_no_layer_reaches_past_its_door(parts, forbidden):
    assert [pair for pair in reached_from(*parts) if pair[1] in forbidden] == []


def test_backends_do_not_import_each_other():
    for name in MODULES:
        if name.startswith("backends.") and name.count(".") == 2:
            others = {other.split(".")[1] for other in imports(name) if other.count(".") == 2}
            assert others <= {name.split(".")[1]}, name
