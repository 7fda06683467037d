"""Helpers that the tests share."""

import contextlib
import os

import numpy as np
import pytest

import tensorkit as tk
from tensorkit.backends.cpu import instruction_set
from tensorkit.core import registry

# TENSORKIT_TEST_TARGETS narrows a run, for example to "opencl" or to "cpu-neon".
_ALL = [
    *(f"cpu-{isa}" for isa in instruction_set.ISAS or ["missing"]),
    *({"opencl"} & set(registry.backend_names())),
]
_WANTED = tuple(os.environ.get("TENSORKIT_TEST_TARGETS", "").split(","))
TARGETS = [target for target in _ALL if target.startswith(_WANTED)]
BACKENDS = ["numpy", *dict.fromkeys(target.partition("-")[0] for target in TARGETS)]
# For checks against an oracle, which the NumPy kernels must pass like any others.
ALL_TARGETS = ["numpy", *TARGETS]


@contextlib.contextmanager
def running_on(target):
    """Use a backend, or as "cpu-avx2" one instruction set of the C backend."""
    backend, _, isa = target.partition("-")
    before = instruction_set.isa
    with tk.use_backend(backend):
        instruction_set.set_isa(isa or before)
        try:
            yield
        finally:
            instruction_set.set_isa(before)


def cases(names, first, *rest):
    """Parametrises a test of OpenCL forms. Only the first case is among the `slow` tests."""
    others = [pytest.param(*case, marks=pytest.mark.variants) for case in rest]
    return pytest.mark.parametrize(names, [pytest.param(*first, marks=pytest.mark.slow), *others])


def random_array(rng, shape, dtype="float32"):
    if np.dtype(dtype).kind in "iu":
        return rng.integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return rng.uniform(-1, 1, shape).astype(dtype)


def signed_noise(rng, shape, dtype):
    """Over the whole range of an integer dtype, its negative half included."""
    if dtype == "float32":
        return rng.standard_normal(shape, np.float32)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def results_on(target, f, kernels=None):
    """The arrays that `f()` gives on a target. Asserts that `kernels`, or else all, ran there."""
    with running_on(target), tk.profile() as p:
        out = f()
        arrays = [y.numpy() for y in (out if isinstance(out, list | tuple) else [out])]
    ran = [record for record in p.kernels if kernels is None or record.name in kernels]
    assert {record.name for record in ran} >= set(kernels or ())
    assert {record.backend for record in ran} == {target.partition("-")[0]}, p.kernels
    return arrays


def check_kernel(target, f, kernels=None, rtol=1e-5, atol=1e-5):
    """Compare `f()` on a target with the NumPy reference. Integers may differ by `int(atol)`."""
    for got, want in zip(results_on(target, f, kernels), results_on("numpy", f, kernels), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if want.dtype.kind in "fc":
            np.testing.assert_allclose(got, want, rtol=rtol, atol=atol)
        else:
            np.testing.assert_allclose(got.astype(np.int64), want.astype(np.int64), rtol=0, atol=int(atol))


def check_gradients(f, arrays, order=1, step=1e-6, tolerance=1e-6, seed=0):
    """Check each input's gradient against central differences in float64, along a random direction."""
    rng = np.random.default_rng(seed)
    arrays = [np.asarray(a, np.float64) for a in arrays]
    xs = [tk.from_numpy(a) for a in arrays]
    dy = rng.standard_normal(f(*xs).shape)
    gradients = tk.grads(f)(xs, tk.from_numpy(dy))
    for i, array in enumerate(arrays):
        direction = rng.standard_normal(array.shape)
        up, down = (
            f(*xs[:i], tk.from_numpy(np.asarray(array + sign * step * direction)), *xs[i + 1 :]).numpy()
            for sign in (1, -1)
        )
        numeric = np.sum((up - down) * dy) / (2 * step)
        exact = np.sum(gradients[i].numpy() * direction)
        assert abs(exact - numeric) <= tolerance * max(1, abs(numeric)), f"input {i}: {exact} != {numeric}"
    # `dy` is an input of the gradient too, or else a linear op would have nothing left to check.
    for i in range(len(arrays) if order > 1 else 0):
        check_gradients(
            lambda *inputs, i=i: tk.grads(f)(inputs[:-1], inputs[-1])[i],
            [*arrays, dy],
            order - 1,
            step,
            tolerance,
            seed + 1,
        )
