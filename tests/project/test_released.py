"""What users stored with a release opens whole. released/write.py made the files, with that release."""

import dataclasses
import pickle
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from processes import run_python

import tensorkit as tk

FOLDER = Path(__file__).with_name("released")
RELEASES = sorted(path.parent for path in FOLDER.glob("*/references.pickle"))
today = runpy.run_path(str(FOLDER / "write.py"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def contents(value):
    """All that a value holds, in plain types that `==` compares."""
    if isinstance(value, tk.Tensor | np.ndarray):
        return type(value), str(value.dtype), value.shape, value.tolist()
    if isinstance(value, tk.train.Optimizer):
        rebuild, _, state = value.__reduce__()
        return type(value), rebuild.keywords, contents(state)
    if isinstance(value, dict):
        return {key: contents(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [contents(item) for item in value]
    if dataclasses.is_dataclass(value):
        return type(value), {f.name: contents(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if type(value).__module__.startswith("tensorkit"):
        names = [name for name in dir(value) if name[0] != "_" and not callable(getattr(value, name))]
        return type(value), {name: contents(getattr(value, name)) for name in names}
    return value


@pytest.mark.parametrize("protocol", today["PROTOCOLS"])
def test_pickled_instances_equal_new_ones(release, protocol, registries):
    stored = pickle.loads((release / f"instances-{protocol}.pickle").read_bytes())
    expected = today["instances"]()
    for name, value in stored.items():
        assert contents(value) == contents(expected[name]), name

    classes = pickle.loads((release / "references.pickle").read_bytes()).values()
    covered = {*map(type, stored.values()), tk.train.Optimizer}  # which is abstract
    assert {cls for cls in classes if isinstance(cls, type)} <= covered


def test_pickled_functions_and_classes_are_the_public_ones(release):
    stored, expected = pickle.loads((release / "references.pickle").read_bytes()), today["references"]()
    assert len(stored) > 200
    assert [name for name, value in stored.items() if value is not expected[name]] == []


def test_pickles_open_in_a_process_that_has_imported_nothing(release):
    script = f"""
        import pathlib, pickle
        for path in sorted(pathlib.Path({str(release)!r}).glob("*.pickle")):
            pickle.loads(path.read_bytes())
        import tensorkit as tk
        print(tk.tensor([1]).tolist())  # a released module had this function's name
    """
    assert run_python(script) == "[1]"


def test_saved_tensors_keep_their_dtypes_and_values(release):
    assert contents(tk.load_tensors(release / "tensors.safetensors")) == contents(today["tensors"]())


@pytest.mark.parametrize("name", today["OPTIMIZERS"])
def test_a_stored_optimizer_goes_on_as_an_unbroken_one(release, name):
    trained, new = today["trained"], today["new_optimizer"]
    resumed = new(name)
    resumed.set_state(tk.load_tensors(release / f"{name}.safetensors"))
    unpickled = pickle.loads((release / "instances-5.pickle").read_bytes())[name]
    for optimizer in (resumed, unpickled):
        state, expected = trained(optimizer, 3).get_state(), trained(new(name), 5).get_state()
        assert state.keys() == expected.keys()
        for key, values in state.items():
            np.testing.assert_allclose(values, expected[key], rtol=1e-6)


def accepts_every_call(new, old):
    """Whether a line of the surface is an old one with at most more optional arguments, at its end."""
    if new == old:
        return True
    start = old.removesuffix(")")
    added = new.removeprefix(start)
    if not old.endswith(")") or added == new or not (start.endswith("(") or added.startswith(", ")):
        return False
    names = re.sub(r"=(\([^)]*\)|'[^']*'|[^,]*)", "=", added[:-1]).removeprefix(", ").split(", ")
    return all(name.endswith("=") or name.startswith("*") for name in names)


def test_the_surface_has_lost_nothing(release):
    assert accepts_every_call("f(a, b=(1, 2), *, c=None)", "f(a)")
    assert not any(accepts_every_call(line, "f(a=1)") for line in ("f(a=12)", "f(a=1, *, b)", "f(b=0, a=1)"))
    old, new = (
        (folder / "public_surface.txt").read_text(encoding="utf-8").splitlines()
        for folder in (release, FOLDER.parent)
    )
    assert [line for line in old if not any(accepts_every_call(other, line) for other in new)] == []
