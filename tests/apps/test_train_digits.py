import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from support import BACKENDS

import tensorkit as tk


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / "train_digits.py"))


@pytest.mark.parametrize(
    "name", [pytest.param(b, marks=[pytest.mark.slow] * (b == "opencl")) for b in BACKENDS[1:]]
)
def test_it_reaches_97_percent_on_held_out_digits(example, name):
    with tk.use_backend(name):
        assert example["train"](epochs=8)[1] >= 0.97


@pytest.mark.parametrize("name", BACKENDS[1:])
def test_no_kernel_of_a_step_falls_back(example, rng, name):
    images, one_hot = (
        rng.random((32, 8, 8, 1), "float32"),
        np.eye(10, dtype="float32")[rng.integers(0, 10, 32)],
    )
    with tk.use_backend(name):
        weights = example["initial_weights"](rng)
        with tk.profile() as p:
            example["train_step"](tk.train.Adam(weights), weights, images, one_hot)
    assert {"Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter", "BatchMatMul", "Sqrt"} <= {
        name for k in p.kernels for name in re.findall(r"\w+", k.name)
    }
    assert {k.name for k in p.kernels if k.backend != name} == set()
    assert {w.device for w in weights.values()} == {name}
