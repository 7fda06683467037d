"""Losses, and the other parts of a training step that must stay on the device."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose
from support import BACKENDS, check_kernel

import tensorkit as tk
from tensorkit import losses

FORMULAS = {
    losses.absolute_difference: lambda y, p: abs(y - p),
    losses.mean_squared_error: lambda y, p: (y - p) ** 2,
    losses.huber_loss: lambda y, p: scipy.special.huber(1, y - p),
    losses.hinge_loss: lambda y, p: np.maximum(0, 1 - np.where(y, p, -p)),
    losses.sigmoid_cross_entropy: lambda y, p: -scipy.special.log_expit(np.where(y, p, -p)),
    losses.softmax_cross_entropy: lambda y, p: -(y * scipy.special.log_softmax(p, -1)).sum(-1),
}
LABELS = np.uint8([[0, 1, 0], [1, 0, 0]])
LOGITS = np.float32([[-2, 30, 0.5], [-90, 0, 3]])


@pytest.mark.parametrize("loss", FORMULAS, ids=lambda loss: loss.__name__)
def test_values(loss):
    want = FORMULAS[loss](LABELS, LOGITS.astype(float))
    assert_allclose(loss(LABELS, LOGITS, reduction="none"), want, rtol=1e-5, atol=1e-12)
    assert_allclose(loss(LABELS, LOGITS), want.mean(), rtol=1e-5)


def test_log_loss_and_cosine_distance():
    assert_allclose(losses.log_loss([1, 0], [0.25, 1.0], reduction="none"), -np.log([0.25, 1e-7]), rtol=1e-5)
    assert_allclose(
        losses.cosine_distance([[1, 0], [0, 1]], [[0.6, 0.8]] * 2, -1, [[1], [3]], "sum"), 1, rtol=1e-6
    )


def test_unsigned_inputs_do_not_wrap():
    assert losses.absolute_difference(np.uint8([1]), np.uint8([3])).item() == 2


def test_reductions_count_broadcast_weights():
    values, weights = np.ones((2, 3)), [3, 0, 1]
    got = [losses.compute_weighted_loss(values, weights, how).item() for how in ("sum", "mean")]
    assert [*got, losses.compute_weighted_loss(values, weights).item()] == [8, 1, 2]


def test_nothing_to_weigh_gives_zero():
    for how in ("sum", "mean", "sum_by_nonzero_weights"):
        value, slope = tk.value_and_grad(lambda x, how=how: losses.compute_weighted_loss(x, 0, how))([1.0])
        assert (value.item(), slope.item(), losses.compute_weighted_loss([], None, how).item()) == (0, 0, 0)


def test_many_float16_weights_do_not_overflow():
    ones = np.ones(70000, np.float16)
    assert repr(losses.compute_weighted_loss(ones, ones)) == "Tensor(1., dtype=float16)"


def test_a_masked_class_costs_nothing():
    value, slope = tk.value_and_grad(lambda x: losses.softmax_cross_entropy([1, 0, 0], x))([0, 0, -np.inf])
    assert_allclose([value, *slope], [np.log(2), -0.5, 0.5, 0], rtol=1e-6)


@pytest.mark.skipif("opencl" not in BACKENDS, reason="needs a device")
def test_a_training_step_runs_on_the_device(rng):
    labels, weights = tk.tensor(LABELS, device="opencl"), [[0.5], [2.0]]

    def cost(x):
        x = tk.random.dropout(tk.batch_norm(x, *tk.moments(x, 0), x[0], x[1]), 0.3, seed=1)
        parts = [loss(labels, x, weights) for loss in FORMULAS]
        parts += [
            losses.log_loss(labels, tk.sigmoid(x), 2),
            losses.cosine_distance(labels, x, 1, weights, "mean"),
        ]
        return tk.add_n(parts)

    x = rng.standard_normal((2, 3), np.float32)
    check_kernel("opencl", lambda: tk.value_and_grad(cost)(tk.tensor(x)), rtol=1e-4, atol=1e-4)
    with tk.use_backend("auto"), tk.profile() as p:
        tk.value_and_grad(cost)(tk.tensor(x, device="opencl"))
    assert [record.name for record in p.kernels if record.backend != "opencl"] == []
