"""What the C kernels need besides their output, and that threads never change a bit."""

import subprocess
import sys

import numpy as np
import pytest
from support import random_array, results_on

import tensorkit as tk
from tensorkit.core import registry

MATRIX = [0.9, 0.3, -20, -0.3, 0.9, 40, 1e-4, 0]

PEAK = """
import numpy as np, tensorkit as tk
tk.set_backend("cpu"); tk.set_num_threads(2)
def kilobytes(field):
    return int(next(line for line in open("/proc/self/status") if line.startswith(field)).split()[1])
x = np.full((1, 3000, 2000, 3), 7, "uint8")
for name, op in {
    "resize": lambda x: tk.image.resize_bilinear(x, (x.shape[1] // 2, 1500), dtype="uint8"),
    "transform": lambda x: tk.image.transform(x, [1, 0.1, 0, -0.1, 1, 0, 0, 0], "bilinear", dtype="uint8"),
    "dilation": lambda x: tk.dilation2d(x, np.arange(27, dtype="uint8").reshape(3, 3, 3), 1, "same"),
    "flat": lambda x: tk.dilation2d(x, np.zeros((21, 21, 3), "uint8"), 1, "same"),
    "pool": lambda x: tk.avg_pool3d(x.reshape(-1, 100, 2000, 3), 3, 2, "same"),
}.items():
    op(x[:, :100]); tk.empty_cache()
    open("/proc/self/clear_refs", "w").write("5")  # forgets the peak so far
    before = kilobytes("VmRSS")
    size = op(x).numpy().nbytes
    print(name, kilobytes("VmHWM") - before - size // 1024)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_forward_op_needs_its_output_and_a_few_rows():
    lines = subprocess.run([sys.executable, "-c", PEAK], capture_output=True, text=True, check=True).stdout
    extra = {name: int(kilobytes) for name, kilobytes in map(str.split, lines.splitlines())}
    assert len(extra) == 5
    assert max(extra.values()) < 3000, extra  # a huge page is 2048; the input is 17,600, and 70,300 as floats


def test_a_flat_filter_takes_the_separable_path():
    x, flat = np.ones((50, 51, 1), "float32"), np.zeros((21, 21, 1), "float32")
    with tk.use_backend("cpu"):
        tk.empty_cache()
        tk.dilation2d(x, flat, 1, "same")
    (call,) = registry.calls.values()
    (branch,) = call.program.steps
    for filter, kernel in (
        (flat, "flat_morphology"),
        (np.cumsum(flat + 1).reshape(flat.shape), "window_max"),
    ):
        assert [step.launch.name for step in branch.launch.choose(x, filter).steps] == [kernel]


@pytest.mark.parametrize(
    "op",
    [
        lambda x, _: tk.image.resize_bilinear(x, (401, 333)),
        lambda x, _: tk.image.resize_bilinear(x, (201, 233)),
        lambda x, m: tk.image.transform(x, m[0], "bilinear"),
        lambda x, m: tk.image.transform(x, m[0], "bilinear", "reflect"),
        lambda x, m: tk.image.transform(x, m[0], "nearest", "wrap"),
        lambda x, k: tk.dilation2d(x, tk.reshape(tk.sin(tk.tile(k, (3, 1))), (2, 4, 3)), 1, "same"),
        lambda x, _: tk.dilation2d(x, np.zeros((9, 9, 3)), 1, "same"),
        lambda x, _: tk.avg_pool3d(tk.reshape(x, (30, 10, 310, 3)), 3, 1, "same"),
        lambda x, _: tk.max_pool(x, 3, 2, "same"),
    ],
)
def test_the_thread_count_changes_no_bit(rng, op):
    xs = [tk.tensor(random_array(rng, (300, 310, 3))), tk.tensor([MATRIX])]
    dy = random_array(rng, op(*xs).shape)

    def everything():
        y, gradients = tk.value_and_grads(op)(xs, dy)
        return [y, *gradients]

    before, results = tk.get_num_threads(), []
    try:
        for threads in (1, 2, 7):
            tk.set_num_threads(threads)
            results.append([a.tobytes() for a in results_on("cpu", everything)])
    finally:
        tk.set_num_threads(before)
    assert results[0] == results[1] == results[2]


def test_a_large_copy_starts_on_a_cache_line():
    for size in range(20_000, 20_008):
        values = np.arange(size, dtype="float32")
        array = tk.tensor(values, device="cpu").numpy()
        assert array.ctypes.data % 64 == 0
        assert np.array_equal(array, values)
        assert not np.shares_memory(array, values)
