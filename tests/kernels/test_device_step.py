"""The elementwise, reduction and layout kernels together, as a training step uses them on a device."""

import numpy as np
import pytest
from support import TARGETS, check_kernel

import tensorkit as tk
from tensorkit.backends.opencl.runtime import device, launch
from tensorkit.core import registry

pytestmark = pytest.mark.skipif("opencl" not in TARGETS, reason="needs OpenCL")


def step(words, classes, rate):
    rng = np.random.default_rng(0)
    table = tk.tensor(rng.standard_normal((words, classes)))
    tokens, labels = tk.tensor(rng.integers(0, words, (37, 2))), tk.tensor(rng.integers(0, classes, 37))

    def logits(table):
        picked = tk.transpose(tk.gather(table, tokens), (1, 0, 2))
        return tk.mean(tk.pad(tk.relu(picked), ((0, 1), (0, 0), (0, 0))), 0)

    def loss(table):
        return -tk.sum(tk.log_softmax(logits(table)) * tk.one_hot(labels, classes, dtype="float32"))

    slope = tk.grad(loss)(table)
    table = table - rate * tk.where(tk.isfinite(slope), tk.clip_by_value(slope, -1, 1), 0)
    return [table, tk.mean(tk.equal(tk.argmax(logits(table), 1), labels))]


def test_a_step_stays_on_the_device():
    check_kernel("opencl", lambda: step(11, 5, 0.1))


def test_new_shapes_and_numbers_build_nothing_and_wait_for_nothing(monkeypatch):
    with tk.use_backend("opencl"):
        step(11, 5, 0.1)
        gpu = device.current()
        programs = set(gpu.programs)
        monkeypatch.setattr(gpu.transfers, "download", lambda *_: pytest.fail("the step read the device"))
        step(40, 16, 0.0123)
        assert set(gpu.programs) == programs


@pytest.mark.slow
def test_the_programs_for_buffers_past_two_gigabytes(monkeypatch):
    monkeypatch.setattr(launch, "WIDE_BYTES", 0)
    registry.calls.clear()
    try:
        check_kernel("opencl", lambda: [*step(11, 5, 0.1), tk.cumsum(tk.transpose(step(40, 16, 1)[0]))])
    finally:
        registry.calls.clear()
