"""The API reference is current."""

import runpy
from pathlib import Path

import pytest

import tensorkit as tk
from tensorkit.core import registry

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def tool():
    return runpy.run_path(str(ROOT / "tools" / "api_reference.py"))


def test_the_reference_is_current(tool):
    """It also fails for an op whose docstring has no example that calls it."""
    current = tool["page"]() == tool["PAGE"].read_text(encoding="utf-8")
    assert current, "run python tools/api_reference.py"


def test_backends_come_from_the_registry(tool):
    describe = tool["backends_of"]
    for name in tool["BACKENDS"]:
        registry.backend(name)
    assert describe(tk, "conv2d") == describe(tk, "all") == "Backends: cpu, opencl, numpy."
    assert describe(tk.spectral, "fft") == "Backends: cpu, numpy."
    assert describe(tk, "reshape") == "Backends: any (no kernel)."
    assert describe(tk, "unique").endswith("Reads values on the host.")


def test_the_stub_of_the_tensors_members_is_current():
    tool = runpy.run_path(str(ROOT / "tools" / "tensor_stub.py"))
    assert "def __rmatmul__(self, other: Like[Tensor], /) -> Tensor" in tool["stub"]()
    assert tool["stub"]() == tool["STUB"].read_text(encoding="utf-8"), "run python tools/tensor_stub.py"
