"""What goes into a compiled function and what comes out of it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorkit as tk

BESIDE_FLOAT64 = {
    "add_n": lambda a, w: tk.add_n([w, a]),
    "stack": lambda a, w: tk.stack([a, w]),
    "outer": lambda a, w: tk.outer_product(a, w),
    "meshgrid": lambda a, w: tk.meshgrid(a, w)[0],
    "kernel": lambda a, w: tk.engine.run_kernel("Add", {"a": a, "b": w}),
    "gradient": lambda a, w: tk.grads(tk.multiply)([a, w])[0],
    "matrix": lambda a, w: tk.image.rotation_matrix(w[0], a),
    "integers": lambda a, w: tk.tensor(a, dtype="int32"),
    "copy": lambda a, w: tk.tensor(a),
    "stopped": lambda a, w: tk.stop_gradient(a) + w,
    "nested": lambda a, w: tk.compile(tk.add)(np.array([1 / 3, 0]), w),
}


@pytest.mark.parametrize("name", BESIDE_FLOAT64)
def test_ops_take_a_float64_array_as_they_do_without_compiling(name):
    f, a, w = BESIDE_FLOAT64[name], np.array([2.0**24 + 1, 1 / 3]), tk.tensor([1, 2], dtype="float64")
    assert_array_equal(tk.compile(f)(a, w).numpy(), f(a, w).numpy(), strict=True)
