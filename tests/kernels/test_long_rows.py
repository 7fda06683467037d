"""Long float32 sums stay accurate on every target, against float64.

Each case adds one value many times over. Its rounding errors then all lean one way, so a plain running sum
drifts, where with random values they would mostly cancel.
"""

import numpy as np
import pytest
from support import ALL_TARGETS, results_on

import tensorkit as tk

pytestmark = pytest.mark.parametrize("target", ALL_TARGETS)

TENTH = np.float32(0.1)
LONG = 2**20
TOLERANCE = 2e-6  # a running sum of LONG tenths is off by 1e-2, and one in 1024 lanes by 1e-5
PRODUCT_TOLERANCE = 2e-4  # products add blocks of some thousand terms in registers
# (shape, axis): one row, rows with a tail, and columns that are narrow, in whole vectors, and wide.
LINES = [
    ((LONG,), 0),
    ((2, LONG // 2 + 3), 1),
    ((LONG // 4, 3), 0),
    ((LONG // 8, 8), 0),
    ((LONG // 32, 67), 0),
]
every_line = pytest.mark.parametrize(("shape", "axis"), LINES, ids=str)


def tenths(*shape):
    return np.full(shape, TENTH)


def assert_accurate(target, f, want, kernel, tolerance=TOLERANCE):
    (got,) = results_on(target, f, [kernel])
    assert got.dtype == np.float32
    assert np.abs(got / want - 1).max() <= tolerance


@every_line
def test_sums_and_means(target, shape, axis):
    x = tenths(*shape)
    assert_accurate(target, lambda: tk.sum(x, axis), shape[axis] * float(TENTH), "Sum")
    assert_accurate(target, lambda: tk.mean(x, axis), np.float64(TENTH), "Mean")


def softmax_case(shape, axis):
    """One logit is 0, and the others have a tenth of its weight."""
    logits = np.full(shape[axis], np.log(TENTH))
    logits[5] = 0
    powers = np.exp(logits, dtype=np.float64)
    along = [n if at == axis else 1 for at, n in enumerate(shape)]
    return logits.reshape(along), (powers / powers.sum()).reshape(along)


@every_line
def test_softmax(target, shape, axis):
    logits, want = softmax_case(shape, axis)
    x = np.broadcast_to(logits, shape).copy()
    assert_accurate(target, lambda: tk.softmax(x, axis), want, "Softmax")
    assert_accurate(target, lambda: tk.log_softmax(x, axis), np.log(want), "LogSoftmax", TOLERANCE / 8)


@pytest.mark.parametrize("shape", [(LONG // 8,), (LONG // 32, 19)], ids=str)
@pytest.mark.parametrize("reverse", [False, True])
def test_running_sums(target, shape, reverse):
    x = tenths(*shape)
    want = np.cumsum(x, 0, np.float64)[:: -1 if reverse else 1]
    assert_accurate(target, lambda: tk.cumsum(x, reverse=reverse), want, "Cumsum")


@pytest.mark.parametrize("sizes", [(1, 2**15), (2**15, 1), (200, 300)], ids=str)
def test_average_pools(target, sizes):
    x = tenths(*sizes, 3)
    assert_accurate(target, lambda: tk.avg_pool(x, sizes, 1, "valid"), np.float64(TENTH), "AvgPool")


@pytest.mark.parametrize("sizes", [(2, 9000), (9000, 2)], ids=str)
def test_shrinking_to_one_pixel(target, sizes):
    x = tenths(*sizes, 3)
    assert_accurate(target, lambda: tk.image.resize(x, (1, 1), "area"), np.float64(TENTH), "Resample")


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (1, 9), (9, 1), (24, 24)])
@pytest.mark.parametrize("transposed", [False, True])
def test_matrix_products(target, rows, columns, transposed):
    depth = 2 * LONG // max(rows, columns)
    a, b = tenths(*((depth, rows) if transposed else (rows, depth))), np.ones((depth, columns), np.float32)
    want = depth * np.float64(TENTH)
    assert_accurate(target, lambda: tk.matmul(a, b, transposed), want, "BatchMatMul", PRODUCT_TOLERANCE)


@pytest.mark.parametrize(
    ("op", "kernel"),
    [(tk.conv2d, "Conv2DBackpropFilter"), (tk.depthwise_conv2d, "DepthwiseConv2dNativeBackpropFilter")],
    ids=["conv2d", "depthwise"],
)
def test_filter_gradients(target, op, kernel):
    x, filter = tenths(513, 513, 3), np.ones((2, 2, 3, 1), np.float32)
    gradient = tk.grad(lambda filter: tk.sum(op(x, filter, 1, "valid")))
    assert_accurate(target, lambda: gradient(filter), 512**2 * np.float64(TENTH), kernel, PRODUCT_TOLERANCE)
