"""Seeded random calls of every kernel. fuzzing.py runs longer ones."""

import os

import numpy as np
import pytest
from fuzzing import Fuzzer, _compare
from mutations import Case
from support import TARGETS

from tensorkit.backends.cpu import instruction_set
from tensorkit.core import registry
from tensorkit.geometry import epilogue

C_TARGETS = [target for target in TARGETS if target.startswith("cpu")]
CALLS = int(os.environ.get("TENSORKIT_FUZZ_CALLS", 12))


@pytest.fixture(scope="module")
def fuzzer():
    return Fuzzer(most_elements=80_000)


def test_the_instruction_sets_are_those_expected():
    """So that an emulated run cannot pass on the wrong kernels."""
    assert instruction_set.ISAS, instruction_set.failure
    if expected := os.environ.get("TENSORKIT_TEST_ISAS"):
        assert ",".join(instruction_set.ISAS) == expected
    assert C_TARGETS or os.environ.get("TENSORKIT_TEST_TARGETS") == "opencl"


def test_each_kernel_refuses_a_call_or_agrees_with_numpy(fuzzer):
    faults = [fault for name in fuzzer.names() for fault in fuzzer.fuzz(name, C_TARGETS, CALLS)]
    assert not faults, "\n".join(faults)
    assert fuzzer.counts["refused"] > CALLS
    missed = {name for name, backend in registry.binders if backend == "cpu" and not fuzzer.valid[name]}
    # Only the compiler calls these, and test_fused.py and test_epilogue.py draw their calls.
    assert missed == {"Fused", epilogue.CONVOLUTION, epilogue.PRODUCT, epilogue.SEPARABLE}


@pytest.mark.slow
@pytest.mark.skipif("opencl" not in TARGETS, reason="TENSORKIT_TEST_TARGETS leaves OpenCL out")
def test_a_kernel_of_each_opencl_family_refuses_a_call_or_agrees_with_numpy(fuzzer):
    """Only some, since each new dtype builds a program."""
    names = ["Add", "Sum", "PadV2", "GatherV2", "BatchMatMul", "Conv2D", "AvgPool", "Dilation2D"]
    names += ["ResizeBilinear", "Resample", "Transform", "RandomMask"]
    faults = [fault for name in names for fault in fuzzer.fuzz(name, ["opencl"], CALLS, round_=1)]
    assert not faults, "\n".join(faults)
    assert [name for name in names if not fuzzer.ran[name, "opencl"]] == []


@pytest.mark.parametrize(
    ("name", "inputs", "values", "got", "want"),
    [
        ("Neg", {"x": [-3e38, -1]}, "extreme", [3e38, 2], [3e38, 1]),
        ("Sum", {"x": [1e30, 1e30]}, "extreme", [np.inf], [2e30]),
        ("Conv2D", {"x": [np.nan, 1], "filter": [1]}, "not finite", [np.nan, np.nan], [np.nan, 1]),
    ],
)
def test_odd_values_excuse_no_other_error(name, inputs, values, got, want):
    case = Case(name, {label: np.float32(a) for label, a in inputs.items()}, {}, values)
    with pytest.raises(AssertionError, match="differs from NumPy in 1 of"):
        _compare(np.float32(got), np.float32(want), case, "a target")


def test_the_fuzzer_notices_a_wrong_kernel(fuzzer, monkeypatch):
    key = "ResizeNearestNeighbor", "cpu"

    def bind(plan):
        return registry.python_program(key[0], plan, lambda _: np.zeros(plan.shape, plan.dtype))

    monkeypatch.setitem(registry.binders, key, bind)
    case = Case(key[0], {"images": np.ones((1, 2, 2, 1), "float32")}, {"size": (3, 3)}, "mild")
    with pytest.raises(AssertionError, match="differs from NumPy in 9 of 9"):
        fuzzer.check(case, ["cpu"])
