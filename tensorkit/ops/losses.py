"""Losses. Each gives a loss per element and hands it to `compute_weighted_loss`."""

from __future__ import annotations

from typing import Literal, TypeAlias, get_args

import numpy as np

from tensorkit.core import checks
from tensorkit.core.dtypes import FLOAT16, FLOAT32
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.ops.arguments import composed, floats, like, same_shape
from tensorkit.ops.elementwise import unary
from tensorkit.ops.elementwise.activation import clip_by_value, relu, softplus
from tensorkit.ops.elementwise.arithmetic import div_no_nan, mul, squared_difference
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.logic import not_equal
from tensorkit.ops.elementwise.unary import log
from tensorkit.ops.reduce import reductions
from tensorkit.ops.reduce.reductions import mean
from tensorkit.ops.reduce.softmax import log_softmax

Reduction: TypeAlias = Literal["none", "mean", "sum", "sum_by_nonzero_weights"]


@composed
def compute_weighted_loss(
    losses: TensorLike, weights: TensorLike | None = None, reduction: Reduction = "sum_by_nonzero_weights"
) -> Tensor:
    """Multiply losses by weights, and reduce them.

    Weights that are all 0 give a loss of 0.

    Args:
        losses: A real tensor of any shape.
        weights: Factors that broadcast against the losses, or None for all 1.
        reduction: "none", "sum", "mean" (the sum over the sum of the weights) or "sum_by_nonzero_weights"
            (the sum over the count of weights that are not 0).

    Returns:
        A float tensor of shape (), or for "none" the weighted loss of each element.

    >>> tk.losses.compute_weighted_loss([1.0, 2.0, 3.0], [1.0, 0.0, 2.0]).item()
    3.5
    """
    checks.choice(reduction, "reduction", get_args(Reduction))
    losses = floats(losses, "losses")
    if weights is not None:
        weights = like(weights, "weights", losses)
        losses = mul(losses, weights)
    if reduction == "none":
        return losses._keep()
    if reduction == "sum" or not losses.size:
        return reductions.sum(losses)
    if weights is None:
        return mean(losses)
    wide = FLOAT32 if losses.dtype is FLOAT16 else losses.dtype
    counted = reductions.sum(converted(weights if reduction == "mean" else not_equal(weights, 0), wide))
    repeats = losses.size // weights.size  # how often broadcasting uses each weight
    return converted(div_no_nan(reductions.sum(converted(losses, wide)), counted * repeats), losses.dtype)


def _pair(**given: TensorLike) -> tuple[Tensor, Tensor]:
    """The labels and the predictions, as floats of one shape."""
    tensors = {name: floats(x, name) for name, x in given.items()}
    same_shape(**tensors)
    labels, predictions = tensors.values()
    return labels, predictions


def _smoothed(labels: Tensor, smoothing: float, classes: int) -> Tensor:
    share = checks.number(smoothing, "label_smoothing")
    if not 0 <= share <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, got {smoothing!r}")
    return labels * (1 - share) + share / max(classes, 1) if share else labels


@composed
def absolute_difference(
    labels: TensorLike,
    predictions: TensorLike,
    weights: TensorLike | None = None,
    reduction: Reduction = "sum_by_nonzero_weights",
) -> Tensor:
    """The L1 loss: `abs(labels - predictions)`.

    Args:
        labels: The true values, of any shape.
        predictions: The predicted values, of the shape of `labels`.
        weights: Factors that broadcast against the losses, or None for all 1.
        reduction: "none", "sum", "mean" or "sum_by_nonzero_weights": see `compute_weighted_loss`.

    Returns:
        A float tensor of shape (), or for "none" the weighted loss of each element.

    >>> tk.losses.absolute_difference([1.0, 2.0], [2.0, 5.0]).item()
    2.0
    """
    labels, predictions = _pair(labels=labels, predictions=predictions)
    return compute_weighted_loss(unary.abs(labels - predictions), weights, reduction)


@composed
def mean_squared_error(
    labels: TensorLike,
    predictions: TensorLike,
    weights: TensorLike | None = None,
    reduction: Reduction = "sum_by_nonzero_weights",
) -> Tensor:
    """The L2 loss: `(labels - predictions) ** 2`.

    Args:
        labels: The true values, of any shape.
        predictions: The predicted values, of the shape of `labels`.
        weights: Factors that broadcast against the losses, or None for all 1.
        reduction: "none", "sum", "mean" or "sum_by_nonzero_weights": see `compute_weighted_loss`.

    Returns:
        A float tensor of shape (), or for "none" the weighted loss of each element.

    >>> tk.losses.mean_squared_error([1.0, 2.0], [2.0, 5.0]).item()
    5.0
    """
    labels, predictions = _pair(labels=labels, predictions=predictions)
    return compute_weighted_loss(squared_difference(labels, predictions), weights, reduction)


@composed
def huber_loss(
    labels: TensorLike,
    predictions: TensorLike,
    weights: TensorLike | None = None,
    delta: float = 1.0,
    reduction: Reduction = "sum_by_nonzero_weights",
) -> Tensor:
    """The Huber loss: half the squared error up to `delta`, and linear beyond.

    Args:
        labels: The true values, of any shape.
        predictions: The predicted values, of the shape of `labels`.
        weights: Factors that broadcast against the losses, or None for all 1.
        delta: The size of error at which the loss turns linear, 0 or more.
        reduction: "none", "sum", "mean" or "sum_by_nonzero_weights": see `compute_weighted_loss`.

    Returns:
        A float tensor of shape (), or for "none" the weighted loss of each element.

    >>> tk.losses.huber_loss([0.0, 0.0], [0.5, 3.0], reduction="none").tolist()
    [0.125, 2.5]
    """
    labels, predictions = _pair(labels=labels, predictions=predictions)
    if not (limit := checks.number(delta, "delta")) >= 0:
        raise ValueError(f"delta must not be negative, got {delta!r}")
    error = predictions - labels
    slope = clip_by_value(error, -limit, limit)
    return compute_weighted_loss(slope * (error - 0.5 * slope), weights, reduction)


@composed
def hinge_loss(
    labels: TensorLike,
    predictions: TensorLike,
    weights: TensorLike | None = None,
    reduction: Reduction = "sum_by_nonzero_weights",
) -> Tensor:
    """The hinge loss: `max(0, 1 - (2 * labels - 1) * predictions)`.

    Args:
        labels: 0 or 1 for each element, of any shape.
        predictions: Scores of the shape of `labels`, positive for the label 1.
        weights: Factors that broadcast against the losses, or None for all 1.
        reduction: "none", "sum", "mean" or "sum_by_nonzero_weights": see `compute_weighted_loss`.

    Returns:
        A float tensor of shape (), or for "none" the weighted loss of each element.

    >>> tk.losses.hinge_loss([1, 0], [2.0, 0.5], reduction="none").tolist()
    [0.0, 1.5]
    """
    labels, predictions = _pair(labels=labels, predictions=predictions)
    return compute_weighted_loss(relu(1 - (2 * labels - 1) * predictions), weights, reduction)


@composed
def cosine_distance(
    labels: TensorLike,
    predictions: TensorLike,
    axis: int,
    weights: TensorLike | None = None,
    reduction: Reduction = "sum_by_nonzero_weights",
) -> Tensor:
    """One minus the dot product of unit vectors along an axis.

    The inputs are not normalised here.

    Args:
        labels: The true unit vectors.
        predictions: The predicted unit vectors, of the shape of `labels`.
        axis: The axis along the vectors. It stays in the losses, with size 1.
        weights: Factors that broadcast against the losses, or None for all 1.
        reduction: "none", "sum", "mean" or "sum_by_nonzero_weights": see `compute_weighted_loss`.

    Returns:
        A float tensor of shape (), or for "none" the weighted loss of each vector.

    >>> tk.losses.cosine_distance([[1.0, 0.0]], [[0.0, 1.0]], axis=1).item()
    1.0
    """
    labels, predictions = _pair(labels=labels, predictions=predictions)
    return compute_weighted_loss(
        1 - reductions.sum(labels * predictions, axis, keepdims=True), weights, reduction
    )


@composed
def log_loss(
    labels: TensorLike,
    predictions: TensorLike,
    weights: TensorLike | None = None,
    epsilon: float = 1e-7,
    reduction: Reduction = "sum_by_nonzero_weights",
) -> Tensor:
    """The binary cross entropy of probabilities.

    Args:
        labels: The true probabilities, from 0 to 1, of any shape.
        predictions: The predicted probabilities, of the shape of `labels`.
        weights: Factors that broadcast against the losses, or None for all 1.
        epsilon: A small number that is added inside each logarithm.
        reduction: "none", "sum", "mean" or "sum_by_nonzero_weights": see `compute_weighted_loss`.

    Returns:
        A float tensor of shape (), or for "none" the weighted loss of each element.

    >>> round(tk.losses.log_loss([1.0], [0.5]).item(), 4)
    0.6931
    """
    labels, predictions = _pair(labels=labels, predictions=predictions)
    epsilon = checks.number(epsilon, "epsilon")
    losses = (labels - 1) * log(1 - predictions + epsilon) - labels * log(predictions + epsilon)
    return compute_weighted_loss(losses, weights, reduction)


@composed
def sigmoid_cross_entropy(
    multi_class_labels: TensorLike,
    logits: TensorLike,
    weights: TensorLike | None = None,
    label_smoothing: float = 0,
    reduction: Reduction = "sum_by_nonzero_weights",
) -> Tensor:
    """The binary cross entropy of `sigmoid(logits)`.

    Args:
        multi_class_labels: The true probabilities, from 0 to 1, of any shape.
        logits: The predicted log-odds, of the shape of the labels.
        weights: Factors that broadcast against the losses, or None for all 1.
        label_smoothing: The share of the way, from 0 to 1, that the labels move towards 0.5.
        reduction: "none", "sum", "mean" or "sum_by_nonzero_weights": see `compute_weighted_loss`.

    Returns:
        A float tensor of shape (), or for "none" the weighted loss of each element.

    >>> round(tk.losses.sigmoid_cross_entropy([1.0], [0.0]).item(), 4)
    0.6931
    """
    labels, logits = _pair(multi_class_labels=multi_class_labels, logits=logits)
    labels = _smoothed(labels, label_smoothing, 2)
    losses = labels * softplus(-logits) + (1 - labels) * softplus(logits)
    return compute_weighted_loss(losses, weights, reduction)


@composed
def softmax_cross_entropy(
    onehot_labels: TensorLike,
    logits: TensorLike,
    weights: TensorLike | None = None,
    label_smoothing: float = 0,
    reduction: Reduction = "sum_by_nonzero_weights",
) -> Tensor:
    """The cross entropy of `softmax(logits)` along the last axis.

    A class may be masked with a logit of -inf: a label on it costs the largest finite float.

    Args:
        onehot_labels: The true probabilities, `[..., classes]`.
        logits: The predicted scores, of the shape of the labels.
        weights: Factors that broadcast against `[...]`, the losses without the class axis, or None for all
            1.
        label_smoothing: The share of the way, from 0 to 1, that the labels move towards uniform.
        reduction: "none", "sum", "mean" or "sum_by_nonzero_weights": see `compute_weighted_loss`.

    Returns:
        A float tensor of shape (), or for "none" the weighted losses, `[...]`.

    >>> round(tk.losses.softmax_cross_entropy([[0, 1]], [[3.0, 3.0]]).item(), 4)
    0.6931
    """
    labels, logits = _pair(onehot_labels=onehot_labels, logits=floats(logits, "logits", least_rank=1))
    labels = _smoothed(labels, label_smoothing, logits.shape[-1])
    # The floor keeps a masked class, whose label is 0, from giving 0 * -inf.
    logs = clip_by_value(log_softmax(logits), float(np.finfo(logits.dtype).min), np.inf)
    return compute_weighted_loss(-reductions.sum(labels * logs, -1), weights, reduction)
