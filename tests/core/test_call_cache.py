"""The cache of bound calls tells all values apart, and is bounded in bytes."""

import tracemalloc

import numpy as np
import pytest

import tensorkit as tk
from tensorkit.core import call_cache, registry


def test_a_users_kernel_gets_its_own_attr_and_not_an_equal_one(registries):
    planned = []

    def plan(x, value):
        planned.append(value)
        return tk.Plan((), x.dtype, repr(value))

    ran = []
    tk.register_kernel(
        "Echo", "numpy", lambda plan, x: ran.append(plan.geometry) or x, inputs=["x"], plan=plan
    )
    x, values = tk.tensor(1.0), [1, 1.0, True, 0, 0.0, -0.0, 0j, (1, 0.0), (1.0, 0.0), (1, -0.0)]
    for value in values * 2:
        tk.engine.run_kernel("Echo", {"x": x}, {"value": value})
    assert ran == [repr(value) for value in values * 2]
    assert len(planned) == len(values)


def long_rows(index):
    return tk.image.resize(np.zeros((1, 20_000 + index), "float32"), (1, 10_000))


def large_filters(index):
    filter = np.arange(2 * 20_000, dtype="uint8").reshape(2, 20_000, 1)
    return tk.dilation2d(np.zeros((2, 20_000 + index, 1), "uint8"), filter, 30, "valid")


def large_footprints(index):
    return tk.image.dilate(np.zeros((301, 301), "uint8"), np.eye(500 + index, dtype=bool))


def long_transforms(index):
    return tk.spectral.fft(np.zeros(17 * (530 + index), "complex64"))


@pytest.mark.parametrize("call", [long_rows, large_filters, large_footprints, long_transforms])
def test_the_cache_is_bounded_in_bytes(call, monkeypatch):
    monkeypatch.setattr(call_cache, "MAX_BYTES", 4 << 20)
    with tk.use_backend("cpu"):
        call(0)
        tk.empty_cache()
        tracemalloc.start()
        try:
            for index in range(30):
                call(index)
            held = tracemalloc.get_traced_memory()[0] - tk.memory()["pooled_bytes"]
        finally:
            tracemalloc.stop()
    assert registry.calls
    assert held < 5 << 20


def test_a_call_that_is_larger_than_the_cache_still_runs(monkeypatch):
    monkeypatch.setattr(call_cache, "MAX_BYTES", 10)
    tk.empty_cache()
    assert long_rows(0).shape == (1, 10_000)
    assert not registry.calls
