"""The folders show the design: imports run one way, and a kernel family has one name everywhere."""

import ast
import graphlib
from pathlib import Path

import pytest

import tensorkit

PACKAGE = Path(tensorkit.__file__).parent
CHECKOUT = Path(__file__).parents[2]
ON_HOST = {"linalg", "regions", "sorting", "spectral"}
FAMILIES = {"conv", "elementwise", "gather", "layout", "matmul", "morphology", "pool", "random", "reduce"}
FAMILIES |= {"median", *ON_HOST}
FAMILIES |= {"resample", "resize", "warp"}
FAMILIES |= {"box_blur", "color", "counting", "fused"}

# What each folder may import besides itself. "faces" stands for the modules at the top of the package.
MAY_IMPORT = {
    "system": set(),
    "core": {"system"},
    "geometry": {"core"},
    "backends": {"core", "geometry", "system"},
    "ops": {"core", "geometry"},
    "registration": {"core", "graph", "ops"},
    "graph": {"core", "geometry", "system"},
    "faces": {"core", "ops", "registration", "system"},
    "models": {"core", "faces", "geometry", "graph", "ops"},
    "io": {"core", "system"},
    "batch": {"core", "faces", "geometry", "io", "ops", "registration", "system"},
    "cli": {"batch", "core", "faces", "io", "models", "system"},
}
# A backend sees plans and buffers, never a Tensor, the tape or the dispatcher.
CORE_FOR_BACKENDS = {"accelerator", "context", "dtypes", "limits", "plan", "registry", "steps", "threads"}
ENTRY_POINTS = {"__init__", "__main__", "_native", "_pyinstaller"}


def module_name(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(path): path for path in [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.pyi")]}


def imports(name):
    """The package's modules that one imports: inside functions and for type checkers too."""
    found = set()
    for node in ast.walk(ast.parse(MODULES[name].read_text(encoding="utf-8"))):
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


IMPORTS = {name: imports(name) for name in MODULES}


def folder(name):
    first = name.partition(".")[0]
    return first if (PACKAGE / first).is_dir() or first in ENTRY_POINTS else "faces"


def test_there_is_no_import_circle():
    graphlib.TopologicalSorter(IMPORTS).prepare()
    assert IMPORTS["ops.pool"] >= {"core.dispatch", "geometry.window"}  # the walk does find imports
    assert "core.members" in IMPORTS["core.tensor"]  # and those for type checkers


def test_every_folder_has_its_rule():
    assert set(map(folder, MODULES)) - ENTRY_POINTS == set(MAY_IMPORT)
    graphlib.TopologicalSorter(MAY_IMPORT).prepare()


@pytest.mark.parametrize("importer", MAY_IMPORT)
def test_a_folder_imports_only_those_under_it(importer):
    allowed = {importer, *MAY_IMPORT[importer]}
    pairs = [(name, other) for name in MODULES if folder(name) == importer for other in IMPORTS[name]]
    assert [pair for pair in pairs if folder(pair[1]) not in allowed] == []


@pytest.mark.parametrize(
    ("importer", "allowed"), [("backends", CORE_FOR_BACKENDS), ("geometry", {"checks", "dtypes", "plan"})]
)
def test_the_kernels_side_knows_no_tensor(importer, allowed):
    used = {other for name in MODULES if folder(name) == importer for other in IMPORTS[name]}
    assert {name.removeprefix("core.") for name in used if folder(name) == "core"} <= allowed


def test_the_applications_use_ops_and_not_the_engines_insides():
    used = {
        other
        for name in MODULES
        if folder(name) in ("io", "batch", "cli", "models")
        for other in IMPORTS[name]
    }
    assert used.isdisjoint({"core.registry", "core.selection", "core.tape"})


def test_backends_do_not_import_each_other():
    for name in MODULES:
        if name.startswith("backends."):
            others = {other.split(".")[1] for other in IMPORTS[name] if other.startswith("backends.")}
            assert others <= {name.split(".")[1]}, name


def test_few_modules_lie_loose():
    assert len([*PACKAGE.glob("*.py"), *PACKAGE.glob("*.pyi")]) <= 15


def names_in(path):
    return {entry.stem for entry in path.iterdir() if entry.name[0] not in "_."}


@pytest.mark.skipif(not (CHECKOUT / "src_c").is_dir(), reason="needs the sources")
def test_a_family_has_one_name_everywhere():
    backends = PACKAGE / "backends"
    assert names_in(PACKAGE / "ops") >= FAMILIES - {"fused"}  # which graph/ makes
    assert names_in(backends / "numpy") >= FAMILIES
    assert names_in(backends / "cpu") == FAMILIES | {
        "backend",
        "boundary",
        "caches",
        "direct",
        "doubts",
        "epilogue",
        "instruction_set",
        "separable",
        "warp_doubles",
        "widening",
        "windows",
    }
    assert names_in(CHECKOUT / "src_c" / "kernels") == FAMILIES | {"shared"}
    assert names_in(backends / "opencl") >= names_in(CHECKOUT / "opencl") == FAMILIES - ON_HOST | {"shared"}
    assert {name.removeprefix("test_") for name in names_in(CHECKOUT / "tests" / "kernels")} >= FAMILIES
