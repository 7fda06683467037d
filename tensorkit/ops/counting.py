"""Counting: histograms, the bins of integers, and confusion matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkit.core import checks
from tensorkit.core.dispatch import freeze, run_kernel
from tensorkit.core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT8, DType, promote
from tensorkit.core.plan import HOST, Plan, Spec
from tensorkit.core.registry import plan
from tensorkit.core.rehearsal import surely
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tensor import Tensor, TensorLike, as_tensor, wrap
from tensorkit.core.tracing import reads_values
from tensorkit.geometry.counting import Bins, refuse_negative
from tensorkit.ops.arguments import as_indices, composed, index_dtype, operand, same_shape, viewed
from tensorkit.ops.elementwise.arithmetic import minimum
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.logic import where
from tensorkit.ops.gather import unsorted_segment_sum
from tensorkit.ops.layout import slicing
from tensorkit.ops.reduce import reductions
from tensorkit.ops.shape import reshape

MAX_BINS = 2**24  # a float32 holds the number of any bin


@composed
def histogram(
    x: TensorLike, bins: int | Sequence[float] = 10, range: Sequence[float] | None = None
) -> Tensor:
    """Count the values that fall in each bin, exactly as `np.histogram` does.

    A bin holds its lower edge, and the last one its upper edge too. NaN and values outside the range are left
    out. `np.histogram_bin_edges` gives the edges. There is no gradient.

    Args:
        x: Real values of any shape. float64 values are compared as they are.
        bins: The number of equal bins, from 1 to 2**24, or the edges of the bins in rising order.
        range: The (lower, upper) edges of all the equal bins. By default the least and greatest value of `x`,
            which must then be finite.

    Returns:
        The int64 counts `[bins]`.

    >>> tk.histogram([0.0, 0.2, 0.5, 1.0, 7.0], 2, (0, 1)).tolist()
    [2, 2]
    >>> tk.histogram(np.uint8([0, 3, 3, 255]), [0, 1, 128, 256]).tolist()
    [1, 2, 1]
    """
    x, bins = as_tensor(x, "x", keep_float64=True), freeze(bins)
    checks.real(x._spec, "x")
    x = converted(x, UINT8) if x.dtype is BOOL else x
    if range is None and x.size and not isinstance(bins, tuple):
        return _histogram_of_own_range(x, bins)
    # NumPy works out the edges in the precision of the range's numbers, which attrs do not keep.
    ends = range if isinstance(range, list | tuple | np.ndarray) and np.ndim(range) == 1 else ()
    dtypes = [end.dtype.name if isinstance(end, np.integer | np.floating) else None for end in ends]
    return run_kernel("Histogram", {"x": x}, {"bins": bins, "range": range, "range_dtypes": dtypes or None})


@reads_values
def _histogram_of_own_range(x: Tensor, bins: int) -> Tensor:
    lowest, highest = (extreme(x).numpy().flat[0] for extreme in (reductions.min, reductions.max))
    return histogram(x, bins, (lowest, highest))


@plan("Histogram", "histogram", "x")
def _plan_histogram(x: Spec, bins: Any, range: Any = None, range_dtypes: Any = None) -> Plan[Bins]:
    checks.real(x, "x")
    if isinstance(bins, tuple):
        edges = np.array([checks.number(edge, "each edge in bins") for edge in bins], FLOAT64)
        if not 2 <= len(edges) <= MAX_BINS + 1 or not (edges[:-1] <= edges[1:]).all():
            raise ValueError(f"bins must be from 2 to {MAX_BINS + 1} edges in rising order, got {bins!r:.80}")
    else:
        count = checks.integer(bins, "bins", 1, MAX_BINS)
        with np.errstate(all="ignore"):
            sample = np.empty(0, UINT8 if x.dtype is BOOL else x.dtype)
            edges = np.histogram_bin_edges(sample, count, _range(range, range_dtypes))
        if not np.isfinite(edges).all():
            raise ValueError(f"the range {range!r} is too wide for {edges.dtype}")
    return Plan((len(edges) - 1,), INT64, Bins(edges), x.size)


def _range(ends: Any, dtypes: Any) -> tuple[Any, Any] | None:
    """The two ends of a histogram, as the kind of number that they were given as."""
    if ends is None:
        return None
    if not isinstance(ends, tuple) or len(ends) != 2:
        raise ValueError(f"range must be (lower, upper), got {ends!r}")
    numbers = [checks.number(end, "range") for end in ends]
    if not -np.inf < numbers[0] <= numbers[1] < np.inf:
        raise ValueError(f"range must be finite and rising, got {ends!r}")
    lower, upper = (
        number if name is None else np.array(number).astype(name if "float" in str(name) else FLOAT64)[()]
        for number, name in zip(numbers, dtypes or (None, None), strict=True)
    )
    return lower, upper


@with_shortcuts
@reads_values
@composed
def bincount(x: TensorLike, weights: TensorLike | None, size: int) -> Tensor:
    """Count how often each integer occurs, or add up its weights.

    Args:
        x: Integers of any shape, 0 or more.
        weights: What each element adds to its bin, of the shape of `x`. None or [] counts each as 1.
        size: The number of bins. Values of `size` or more are left out.

    Returns:
        A vector `[size]`: float32 counts, or sums in the dtype that `sum(weights)` would have.

    Raises:
        ValueError: If a value of `x` is negative.

    >>> tk.bincount([1, 1, 3, 9], None, 4).tolist()
    [0.0, 2.0, 0.0, 1.0]
    """
    return _bins(operand(x, "x"), weights, size, rows=1)


@with_shortcuts
@reads_values
@composed
def dense_bincount(
    x: TensorLike, weights: TensorLike | None, size: int, binary_output: bool = False
) -> Tensor:
    """`bincount` of a vector, or of each row of a matrix.

    Args:
        x: Integers `[count]` or `[rows, count]`, 0 or more.
        weights: What each element adds to its bin, of the shape of `x`. None or [] counts each as 1.
        size: The number of bins. Values of `size` or more are left out.
        binary_output: Whether a bin is 1 if its integer occurs at all, whatever the weights.

    Returns:
        A tensor `[size]` or `[rows, size]`, in the dtype that `bincount` gives.

    Raises:
        ValueError: If a value of `x` is negative.

    >>> tk.dense_bincount([[0, 0], [1, 2]], None, 3).tolist()
    [[2.0, 0.0, 0.0], [0.0, 1.0, 1.0]]
    """
    x = operand(x, "x", 1, 2)
    rows = x.shape[0] if x.ndim == 2 else 1
    bins = _bins(x, weights, size, rows)
    if checks.flag(binary_output, "binary_output"):
        bins = converted(converted(bins if weights is None else _bins(x, None, size, rows), BOOL), bins.dtype)
    return reshape(bins, (*x.shape[:-1], size))


def _bins(x: Tensor, weights: TensorLike | None, size: int, rows: int) -> Tensor:
    """The `size` bins of each of the rows that `x` is made of, end to end."""
    size = checks.integer(size, "size", 0, 2**62 // max(rows, 1))
    if x.size and x.dtype.kind not in "iu":
        raise TypeError(f"x must have an integer dtype, got {x.dtype}")
    x = x if x.device == HOST else x.to(HOST)
    values, total = viewed(x if x.size else converted(x, INT32), (rows, x.size // max(rows, 1))), rows * size
    weights = None if weights is None else operand(weights, "weights")
    is_count = weights is None or (x.size and not weights.size)  # the TensorFlows spell "no weights" as []
    if x.size and x.dtype.kind == "i" and not (is_count and total):
        least = reductions.min(x)
        if not surely(lambda value: value.item() >= 0, least):
            refuse_negative(least.numpy())
    if weights is None or is_count:
        return viewed(converted(run_kernel("Bincount", {"x": values}, {"size": size}), FLOAT32), (total,))
    same_shape(x=x, weights=weights)
    slots = converted(values, promote(values.dtype, index_dtype(total + size)))
    if rows == 1:
        slots = minimum(slots, size)
    else:
        slots = where(slots < size, slots + as_indices(np.arange(rows)[:, None] * size, total + size), total)
    sums = unsorted_segment_sum(viewed(weights, slots.shape), slots, total + 1)
    return slicing.slice(sums, [0], [total])


@plan("Bincount", "bincount", "x")
def _plan_bincount(x: Spec, size: Any) -> Plan[None]:
    """How often each integer below `size` occurs in each row. The kernel refuses negative ones."""
    checks.rank(x, "x", 2)
    if x.dtype.kind not in "iu":
        raise TypeError(f"x must have an integer dtype, got {x.dtype}")
    return Plan((x.shape[0], checks.integer(size, "size", 0)), index_dtype(x.size), None)


@with_shortcuts
@reads_values
@composed
def confusion_matrix(labels: TensorLike, predictions: TensorLike, num_classes: int) -> Tensor:
    """Count each pair of a true class and a predicted one.

    Args:
        labels: A vector of the true classes, whole numbers from 0 to `num_classes - 1`.
        predictions: A vector of as many predicted classes.
        num_classes: The number of classes.

    Returns:
        An int32 matrix `[num_classes, num_classes]`, in which the label picks the row and the prediction
        the column.

    >>> tk.confusion_matrix([0, 1, 1], [0, 0, 1], 2).tolist()
    [[1, 0], [1, 1]]
    """
    labels, predictions = operand(labels, "labels", 1), operand(predictions, "predictions", 1)
    same_shape(labels=labels, predictions=predictions)
    classes = checks.integer(num_classes, "num_classes", 1, 2**31)
    dtype = index_dtype(classes**2)
    slots = _classes(labels, "labels", classes, dtype) * classes + _classes(
        predictions, "predictions", classes, dtype
    )
    counts = run_kernel("Bincount", {"x": viewed(slots, (1, slots.size))}, {"size": classes**2})
    return reshape(counts, (classes, classes))


def _classes(x: Tensor, name: str, classes: int, dtype: DType) -> Tensor:
    checks.real(x._spec, name)
    if (
        x.size
        and x.dtype.kind in "iu"
        and surely(lambda least: least.item() >= 0, reductions.min(x))
        and surely(lambda most: most.item() < classes, reductions.max(x))
    ):
        return converted(x, dtype)
    values = x.numpy().astype(np.float64)
    wrong = values[(values < 0) | (values >= classes) | (values != np.floor(values))]
    if wrong.size:
        raise ValueError(f"{name} must be whole numbers from 0 to {classes - 1}, got {wrong[0]:g}")
    return wrap(values.astype(dtype))
