"""Losses. Each finds a loss per element, which is weighted and reduced as in `compute_weighted_loss`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Literal, TypeAlias, get_args

import numpy as np

from tensorkit.core import checks
from tensorkit.core.dtypes import FLOAT16, FLOAT64, INT32, INT64, DType, floating, promote, working
from tensorkit.core.rehearsal import surely
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.ops.arguments import composed, floats, like_widened, operand, same_shape, widened
from tensorkit.ops.elementwise.activation import relu, softplus
from tensorkit.ops.elementwise.arithmetic import div_no_nan, mul_no_nan
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.logic import isinf, not_equal, where
from tensorkit.ops.elementwise.one_pass import Formula, huber_factors, takes_one_pass
from tensorkit.ops.elementwise.unary import log, square
from tensorkit.ops.layout.fill import ones_like
from tensorkit.ops.reduce import reductions
from tensorkit.ops.reduce.reductions import mean
from tensorkit.ops.reduce.scaling import largest_magnitude, power_of_two_near
from tensorkit.ops.reduce.softmax import log_softmax

Reduction: TypeAlias = Literal["none", "mean", "sum", "sum_by_nonzero_weights"]

_ERROR_UNIT = 2.0**24  # its square is above any count of errors


@composed
def compute_weighted_loss(
    losses: TensorLike, weights: TensorLike | None = None, reduction: Reduction = "sum_by_nonzero_weights"
) -> Tensor:
    """Multiply losses by weights, and reduce them.

    A loss whose weight is 0 has no effect, even if it is NaN or infinite. Weights that are all 0 give 0.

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
    losses = floats(losses, "losses")
    return _reduced(losses, losses.dtype, weights, reduction)


def _reduced(
    losses: Tensor | Formula, dtype: DType, weights: TensorLike | None, reduction: Reduction
) -> Tensor:
    """`compute_weighted_loss` of losses that stand for ones of `dtype`, but may be in a wider one."""
    checks.choice(reduction, "reduction", get_args(Reduction))
    is_mean = reduction not in ("none", "sum")
    if weights is not None:
        losses = losses.values() if isinstance(losses, Formula) else losses
        if not isinstance(weights, int | float):
            weights = operand(weights, "weights")
            dtype = promote(dtype, floating(weights.dtype))
        weights = like_widened(weights, "weights", losses)
        if reduction == "mean" and weights.size:  # their scale cancels, and so must not overflow a product
            weights = widened(weights)
            weights = weights / power_of_two_near(largest_magnitude(weights, None))
        losses = Formula("weighted", losses, weights)
    if reduction == "none":
        loss = losses.values() if isinstance(losses, Formula) else losses._keep()
    elif not (is_mean and (size := losses.size)):
        loss = _total(losses, "Sum")
    elif weights is None:
        loss = _total(losses, "Mean")
    else:
        loss, counts = _total(losses, "Sum"), weights if reduction == "mean" else not_equal(weights, 0)
        repeats = size // weights.size  # how often broadcasting uses each weight
        loss = div_no_nan(loss, reductions.sum(converted(counts, loss.dtype)) * repeats)
    return converted(loss, dtype)


def _total(losses: Tensor | Formula, kernel: Literal["Sum", "Mean"]) -> Tensor:
    if isinstance(losses, Formula):
        return losses.reduced(kernel)
    return (reductions.sum if kernel == "Sum" else mean)(widened(losses))


def _reduced_squares(
    losses: Callable[[Tensor | None], Tensor | Formula],
    dtype: DType,
    weights: TensorLike | None,
    reduction: Reduction,
) -> Tensor:
    """`_reduced` for losses of which one may overflow where their mean does not.

    `losses(unit)` gives them divided by `unit ** 2`. The unit is a power of two, and so changes no digit.
    """
    loss = _reduced(losses(None), dtype, weights, reduction)
    if reduction == "none" or dtype is FLOAT16 or surely(lambda value: not math.isinf(value), loss):
        return loss
    unit = where(isinf(loss), _ERROR_UNIT, ones_like(loss))
    return _reduced(losses(unit), dtype, weights, reduction) * unit * unit


def _pair(**given: TensorLike) -> tuple[Tensor, Tensor, DType]:
    """The labels and the predictions, of one shape and in the dtype to compute in, and the loss's dtype."""
    labels, predictions, dtype = _narrow_pair(**given)
    return widened(labels), widened(predictions), dtype


def _narrow_pair(**given: TensorLike) -> tuple[Tensor, Tensor, DType]:
    """`_pair` for a `Formula`, which widens float16 as it goes."""
    tensors = {name: operand(x, name) for name, x in given.items()}
    for name, x in tensors.items():
        checks.real(x._spec, name)
    same_shape(**tensors)
    labels, predictions = tensors.values()
    dtype = promote(floating(labels.dtype), floating(predictions.dtype))
    # float32 would lose the difference of two large integers.
    wide = FLOAT64 if promote(labels.dtype, predictions.dtype) in (INT32, INT64) else working(dtype)
    labels, predictions = (x if working(x.dtype) is wide else converted(x, wide) for x in tensors.values())
    return labels, predictions, dtype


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
    labels, predictions, dtype = _narrow_pair(labels=labels, predictions=predictions)
    return _reduced(Formula("absolute_error", labels, predictions), dtype, weights, reduction)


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
    labels, predictions, dtype = _narrow_pair(labels=labels, predictions=predictions)

    def squares(unit: Tensor | None) -> Tensor | Formula:
        if unit is None:
            return Formula("squared_error", labels, predictions)
        return square((widened(labels) - predictions) / unit)

    return _reduced_squares(squares, dtype, weights, reduction)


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
    labels, predictions, dtype = _narrow_pair(labels=labels, predictions=predictions)
    if not (limit := checks.number(delta, "delta")) >= 0:
        raise ValueError(f"delta must not be negative, got {delta!r}")
    factors = functools.cache(lambda: huber_factors(widened(predictions), widened(labels), limit))

    def losses(unit: Tensor | None) -> Tensor | Formula:
        if unit is None and takes_one_pass(labels, predictions):
            return Formula("huber", predictions, labels, numbers=(limit,))
        slope, rest = factors()
        return slope * rest if unit is None else slope / unit * (rest / unit)

    return _reduced_squares(losses, dtype, weights, reduction)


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
    labels, predictions, dtype = _pair(labels=labels, predictions=predictions)
    return _reduced(relu(1 - (2 * labels - 1) * predictions), dtype, weights, reduction)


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
    labels, predictions, dtype = _narrow_pair(labels=labels, predictions=predictions)
    cosines = reductions.sum(Formula("product", labels, predictions).values(), axis, keepdims=True)
    return _reduced(1 - cosines, dtype, weights, reduction)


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
    labels, predictions, dtype = _pair(labels=labels, predictions=predictions)
    epsilon = checks.number(epsilon, "epsilon")
    losses = mul_no_nan(labels - 1, log(1 - predictions + epsilon)) - mul_no_nan(
        labels, log(predictions + epsilon)
    )
    return _reduced(losses, dtype, weights, reduction)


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
    labels, logits, dtype = _pair(multi_class_labels=multi_class_labels, logits=logits)
    labels = _smoothed(labels, label_smoothing, 2)
    losses = mul_no_nan(labels, softplus(-logits)) + mul_no_nan(1 - labels, softplus(logits))
    return _reduced(losses, dtype, weights, reduction)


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
    given = operand(logits, "logits", least_rank=1)
    labels, logits, dtype = _pair(onehot_labels=onehot_labels, logits=given)
    labels = _smoothed(labels, label_smoothing, logits.shape[-1])
    logs = log_softmax(logits)
    logs = where(logs == -math.inf, float(np.finfo(floating(given.dtype)).min), logs)
    return _reduced(-reductions.sum(mul_no_nan(labels, logs), -1), dtype, weights, reduction)
