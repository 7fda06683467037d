"""A compiled program gives what the eager one does. TENSORKIT_PROGRAMS sets how many are tried."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from programs import inputs_for, loss_of, program

import tensorkit as tk
from tensorkit.graph import groups

COUNT = int(os.environ.get("TENSORKIT_PROGRAMS", "60"))
# Short and long rows, tails of every kind, and sums that are cut into parts.
SHAPES = [(2, 5, 6, 3), (1, 9, 13, 17), (7, 130), (3, 700), (37, 41, 3), (2, 9000), (33,), (1, 1), (5, 5, 5)]


def seeds(backend, share=1):
    """A device builds a kernel for each chain, so it takes fewer."""
    return range(max(COUNT // share // (15 if backend == "opencl" else 1), 1))


def assert_close(got, wanted, seed):
    for a, b in zip(got, wanted, strict=True):
        assert (a.shape, a.dtype, a.device) == (b.shape, b.dtype, b.device), seed
        scale = max(float(np.abs(b.numpy()).max()), 1)
        np.testing.assert_allclose(a.numpy(), b.numpy(), 1e-4, 3e-5 * scale, err_msg=f"program {seed}")


@pytest.mark.slow_on_opencl
def test_values_across_changes_of_shape(backend):
    names = set()
    for seed in seeds(backend):
        f = program(seed)
        fast = tk.compile(f)
        first, second = SHAPES[seed % len(SHAPES)], SHAPES[(seed // 2 + 3) % len(SHAPES)]
        for turn, shape in enumerate([first, second, first]):
            inputs = inputs_for(shape, turn)
            assert_close(fast(*inputs), f(*inputs), seed)
        with tk.profile() as profile:
            assert_close(fast(*inputs), f(*inputs), seed)
        names |= {(kernel.name.partition("(")[0], kernel.backend) for kernel in profile.kernels}
    assert ("Fused", backend) in names


@pytest.mark.slow_on_opencl
def test_gradients_taken_inside_and_outside(backend):
    for seed in seeds(backend, 2):
        loss = loss_of(program(1000 + seed))
        *floats, image = inputs_for(SHAPES[seed % len(SHAPES)])

        def gradients(f, image, *floats):
            value, found = tk.value_and_grads(lambda *floats: f(*floats, image))(floats)
            return [value / 100, *found]

        wanted = gradients(loss, image, *floats)
        assert_close(tk.compile(gradients)(loss, image, *floats), wanted, 1000 + seed)
        assert_close(gradients(tk.compile(loss), image, *floats), wanted, 1000 + seed)


@pytest.mark.slow_on_opencl
def test_eight_threads_share_one_function(backend):
    for seed in seeds(backend, 15):
        f = program(2000 + seed)
        fast = tk.compile(f)
        jobs = [inputs_for(SHAPES[(seed + job) % 2], job) for job in range(32)]

        def run(inputs, fast=fast):
            with tk.use_backend(backend):
                return fast(*inputs)

        with ThreadPoolExecutor(8) as pool:
            for got, inputs in zip(list(pool.map(run, jobs)), jobs, strict=True):
                assert_close(got, f(*inputs), 2000 + seed)


@pytest.mark.parametrize("seed", range(4))
def test_long_programs_are_cut_into_several_kernels(seed):
    f, inputs = program(3000 + seed, 300), inputs_for(SHAPES[seed])
    assert_close(tk.compile(f)(*inputs), f(*inputs), 3000 + seed)


def test_small_operands_computed_once(monkeypatch):
    monkeypatch.setattr(groups, "_HOISTED_FROM", 1)
    with tk.use_backend("cpu"):
        for seed in seeds("cpu"):
            f, inputs = program(seed), inputs_for(SHAPES[seed % len(SHAPES)], 0)
            assert_close(tk.compile(f)(*inputs), f(*inputs), seed)
