"""Singular points, NaN and infinity without weight, and the two zeros."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorkit as tk
from tensorkit.geometry.op_table import ROWS

INF, NAN = math.inf, math.nan
UNARY = [
    row.op for name, row in ROWS.items() if row.inputs == ("x",) and row.rule in ("float", "number", "part")
]
UNARY.remove("clip_by_value")
BINARY = ["add", "sub", "mul", "div", "div_no_nan", "mod", "pow", "squared_difference", "atan2", "prelu"]
EDGES = np.float32([0, 1, -1, 2, -2, 3e38, INF, -INF, NAN])
LOSSES = [name for name in tk.losses.__all__ if name not in ("compute_weighted_loss", "cosine_distance")]


def test_a_result_without_weight_sends_back_zero(backend):
    for name in UNARY:
        assert not tk.grad(getattr(tk, name))(EDGES, np.zeros_like(EDGES)).numpy().any(), name
    a, b = np.meshgrid(EDGES, EDGES)
    for name in BINARY:
        assert not np.any(tk.grads(getattr(tk, name))([a, b], np.zeros_like(a))), name


def test_where_masks_a_gradient(backend):
    gradient = tk.grad(lambda x: tk.where(x > 0, tk.sqrt(x) + tk.log(x), x))([-1.0, 0.0, 4.0])
    assert gradient.tolist() == [1, 1, 0.5]


def test_a_nan_or_a_pole_that_has_weight_shows(backend):
    assert_array_equal(tk.grad(tk.sqrt)([0.0, -1.0]), [INF, NAN])
    assert_array_equal(tk.grad(lambda x: x * [NAN, 2])([1.0, 1.0], [1, NAN]), [NAN, NAN])
    assert math.isnan(tk.losses.mean_squared_error([NAN, 1.0], [0.0, 0.0], [1, 1]).item())
    assert_array_equal(tk.norm([[NAN, 1], [INF, 1], [3, 4]], axis=1), [NAN, INF, 5])
    assert_array_equal(tk.norm([[NAN, 1], [INF, 1], [0, 4]], 3, axis=1), [NAN, INF, 4])
    assert_array_equal(tk.logsumexp([[NAN, 1], [INF, 1], [-INF, -INF]], 1), [NAN, INF, -INF])


ROW_OPS = {
    "norm": lambda x: tk.norm(x, axis=1),
    "3-norm": lambda x: tk.norm(x, 3, axis=1),
    "half-norm": lambda x: tk.norm(x, 0.5, axis=1),
    "std": lambda x: x.std(1),
    "var": lambda x: x.var(1),
    "logsumexp": lambda x: tk.logsumexp(x, 1),
    "softmax": tk.softmax,
    "log_softmax": tk.log_softmax,
    "prod": lambda x: tk.prod(x, 1),
    "cumprod": lambda x: tk.cumprod(x, 1),
    "max": lambda x: tk.max(x, 1),
}


@pytest.mark.parametrize("name", ROW_OPS)
def test_rows_without_weight_get_no_gradient_and_disturb_none(backend, name):
    f, row = ROW_OPS[name], [1.0, 2.0, 4.0]
    gradient = tk.grad(lambda x: f(x)[0] ** 2)([row, [-INF] * 3, [INF, 0, 1], [NAN, 1, 1], [0] * 3])
    assert_allclose(gradient[:1], tk.grad(lambda x: f(x) ** 2)([row]), rtol=1e-5)
    assert not gradient[1:].numpy().any()


def test_gradients_at_singular_points(backend):
    zeros = [0.0, 0.0]
    assert np.array(tk.grads(tk.atan2)([[0, INF, 1.0], [0, 1, -INF]])).tolist() == [[0, 0, 0]] * 2
    for p in (0.5, 1, 1.5, 2, 3, INF):
        assert tk.grad(lambda x, p=p: tk.norm(x, p))(zeros).tolist() == zeros
        assert_allclose(tk.grad(lambda x, p=p: tk.norm(x, p))([0.0, -2.0]), [0, -1], rtol=1e-6)
    assert tk.grad(lambda x: tk.sqrt(tk.sum(x * x)))(zeros).tolist() == zeros
    assert tk.grad(lambda x: x.std())([5.0, 5.0]).tolist() == zeros
    assert tk.grad(tk.grad(tk.norm))(zeros).tolist() == zeros
    assert tk.grad(tk.abs)([0j]).tolist() == [0]
    assert tk.grad(tk.prod)([0.0, 3.0]).tolist() == [3, 0]
    assert np.array(tk.grads(tk.pow)([zeros, [0.0, 2.0]])).tolist() == [zeros, zeros]
    logits = [[-INF, -INF], [0, -INF], [INF, 5], [INF, INF]]
    assert tk.grad(lambda x: tk.logsumexp(x, 1))(logits).tolist() == [[0, 0], [1, 0], [1, 0], [0.5, 0.5]]


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("reduction", ["sum", "mean", "sum_by_nonzero_weights"])
def test_a_loss_of_weight_zero_has_no_effect(backend, name, reduction):
    def loss(labels, weights):
        weights = weights if name == "softmax_cross_entropy" else np.c_[weights]
        return tk.value_and_grad(lambda x: getattr(tk.losses, name)(labels, x, weights, reduction=reduction))

    value, gradient = loss([[0, 1], [NAN, NAN], [1, 0]], [2.0, 0, 0])([[0.25, 0.5], [0.5, 0.5], [INF, NAN]])
    want, want_gradient = loss([[0, 1]], [2.0])([[0.25, 0.5]])
    assert_allclose(value, want, rtol=1e-6)
    assert_allclose(gradient, tk.pad(want_gradient, [(0, 2), (0, 0)]), rtol=1e-6)


def test_a_certain_and_right_prediction_costs_nothing(backend):
    for loss, predictions in [
        (tk.losses.sigmoid_cross_entropy, [INF, -INF]),
        (tk.losses.softmax_cross_entropy, [0, -INF]),
        (lambda labels, x: tk.losses.log_loss(labels, x, epsilon=0), [1.0, 0.0]),
    ]:
        value, gradient = tk.value_and_grad(lambda x, loss=loss: loss([1, 0], x))(predictions)
        assert value.item() == 0
        assert np.isfinite(gradient.numpy()).all()


def test_moving_values_spreads_no_nan(backend):
    x = tk.tensor([[1.0, NAN], [INF, 2.0]])
    assert_array_equal(tk.diag(x[1]), [[INF, 0], [0, 2]])
    assert tk.linalg.band_part(x, 0, 0).tolist() == [[1, 0], [0, 2]]
    assert tk.einsum("ii", x).item() == 3
    assert_array_equal(tk.one_hot([1], 2, 0, -INF, "float32"), [[-INF, 0]])
    assert tk.unsorted_segment_sum(x.flatten(), [0, -1, -1, 0], 1).tolist() == [3]
    assert tk.tensor_scatter_update(x, [[0, 1], [1, 0]], [0.0, 0.0]).tolist() == [[1, 0], [0, 2]]
    assert tk.bincount([0, 5], [1.0, NAN], 1).tolist() == [1]


@pytest.mark.parametrize(
    "f",
    [
        lambda zero: tk.fill(1, zero),
        lambda zero: tk.fill(1, zero, "float64"),
        lambda zero: tk.pad([1.0], [(1, 0)], zero),
        lambda zero: tk.one_hot(1, 2, 1, zero, "float32"),
        lambda zero: tk.clip_by_value([-1.0], zero, 1),
        lambda zero: tk.step([-1.0], zero),
        lambda zero: -tk.leaky_relu([-1.0], zero),
        lambda zero: tk.ones(1) * zero,
        lambda zero: tk.where([True], zero, tk.ones(1)),
        lambda zero: tk.where([True], complex(1, zero), tk.ones(1)).imag,
        lambda zero: tk.pad([1j], [(1, 0)], complex(1, zero)).imag,
    ],
)
def test_the_caches_tell_the_two_zeros_apart(backend, f):
    for zero in (0.0, -0.0, 0.0, np.float32(-0.0), np.float32(0), -0.0):
        assert math.copysign(1, f(zero)[0].item()) == math.copysign(1, zero)


def test_the_cache_tells_equal_numbers_of_different_types_apart():
    x = tk.tensor([True])
    assert [(x * one).dtype for one in (True, 1, 1.0, 1 + 0j)] == ["bool", "int32", "float32", "complex64"]


def test_float16_is_ordered_among_many_equal_negative_values(backend, rng):
    """NumPy's own sort gets these wrong on AVX-512."""
    for _ in range(20):
        x = rng.choice(np.float16([-INF, -1, 0, 1]), 1000, p=[0.4, 0.3, 0.1, 0.2])
        x[:2] = rng.normal(size=2)
        ordered, edges = np.sort(x.astype("float64")), [-INF, -2, -0.5, 0.5, INF]
        assert_array_equal(tk.sort(x), ordered)
        assert_array_equal(tk.topk(x, 240).values, ordered[:-241:-1])
        assert_array_equal(tk.histogram(x, edges), np.histogram(ordered, edges)[0])
