"""Parts of networks that are short formulas over other ops."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from tensorkit.core import checks
from tensorkit.core.dispatch import freeze, run_kernel
from tensorkit.core.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, DType, promote, working
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tensor import Tensor, TensorLike, wrap
from tensorkit.core.tracing import reads_values
from tensorkit.geometry import window
from tensorkit.ops.arguments import (
    as_indices,
    composed,
    floats,
    index_dtype,
    like,
    operand,
    same_shape,
    stays_on_host,
    widened,
)
from tensorkit.ops.elementwise import arithmetic
from tensorkit.ops.elementwise.activation import sigmoid
from tensorkit.ops.elementwise.arithmetic import add
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.one_pass import Formula
from tensorkit.ops.elementwise.unary import tanh
from tensorkit.ops.gather import gather
from tensorkit.ops.layout.rearrange import concat
from tensorkit.ops.layout.slicing import split
from tensorkit.ops.matmul import matmul
from tensorkit.ops.pool import max_pool
from tensorkit.ops.shape import reshape
from tensorkit.ops.windows import Padding, Rounding, Sizes


class Maxima(NamedTuple):
    result: Tensor
    indexes: Tensor


class LSTMState(NamedTuple):
    c: Tensor
    h: Tensor


@composed
def pool(
    input: TensorLike,
    window_shape: Sizes,
    pooling_type: Literal["avg", "max"],
    pad: Padding,
    dilations: Sizes = 1,
    strides: Sizes = 1,
    dim_rounding_mode: Rounding | None = None,
) -> Tensor:
    """Average or max pooling with a window that may be dilated.

    Padding, NaN and ties are as in `avg_pool` and `max_pool`.

    Args:
        input: `[height, width, channels]` or `[batch, height, width, channels]`.
        window_shape: The window's taps: one integer, or (height, width).
        pooling_type: "avg" or "max".
        pad: "valid" (none), "same" (each output side is `ceil(side / stride)`), an integer for every edge,
            or a [before, after] pair for each of the four axes, with [0, 0] for the batch and the channels.
        dilations: The spacing of the taps: one integer, or (height, width).
        strides: The step between windows: one integer, or (height, width).
        dim_rounding_mode: How a fractional output size is rounded: "floor" (as with None), "round" or
            "ceil". It needs a numeric `pad`.

    Returns:
        `[out_height, out_width, channels]`, after any batch axis. The dtype stays, except that the average
        of integers is float32.

    Raises:
        ValueError: If both a stride and a dilation are above 1.

    >>> tk.pool([[[1], [9], [2], [0]]], (1, 2), "max", "valid", dilations=(1, 2)).tolist()
    [[[2], [9]]]
    """
    kernel = "AvgPool" if checks.choice(pooling_type, "pooling_type", ("avg", "max")) == "avg" else "MaxPool"
    if (
        max(checks.integers(strides, "strides", 2)) > 1
        and max(checks.integers(dilations, "dilations", 2)) > 1
    ):
        raise ValueError(f"either strides or dilations must be 1, got {strides!r} and {dilations!r}")
    attrs = {
        "filter_size": checks.integers(window_shape, "window_shape", 2, least=1),
        "strides": strides,
        "pad": pad,
        "dim_rounding_mode": dim_rounding_mode,
        "dilations": dilations,
    }
    return run_kernel(kernel, {"x": operand(input, "input", 3, 4)}, attrs)


@with_shortcuts
@reads_values
@composed
def max_pool_with_argmax(
    x: TensorLike, filter_size: Sizes, strides: Sizes, pad: Padding, include_batch_in_index: bool = False
) -> Maxima:
    """`max_pool`, with the position of each maximum.

    At a tie the position is the first one's. A window that holds only padding has the index -1.

    Args:
        x: `[batch, height, width, channels]`.
        filter_size: The window's size: one integer, or (height, width).
        strides: The step between windows: one integer, or (height, width).
        pad: "valid" (none), "same" (each output side is `ceil(side / stride)`), an integer for every edge,
            or a [before, after] pair for each of the four axes, with [0, 0] for the batch and the channels.
        include_batch_in_index: Whether an index is into the flattened batch, and not the flattened image.

    Returns:
        The named tuple `(result, indexes)`, both `[batch, out_height, out_width, channels]`. `result` has
        the dtype of `x`. `indexes` is int32, or int64 if `x` has 2**31 elements or more.

    >>> [part.item() for part in tk.max_pool_with_argmax([[[[1], [7]], [[4], [3]]]], 2, 2, "valid")]
    [7, 1]
    """
    x = operand(x, "x", 4)
    checks.flag(include_batch_in_index, "include_batch_in_index")
    result = max_pool(x, filter_size, strides, pad)
    attrs = {"rank": 2, "filter_size": freeze(filter_size), "strides": freeze(strides), "pad": freeze(pad)}
    geometry = window.resolve(x.shape, **attrs)
    exact = converted(x, FLOAT32) if x.dtype in (BOOL, FLOAT16) else x  # these have no kernels of their own
    winners = run_kernel("MaxPoolWinners", {"x": exact}, attrs)
    has_winners = x.size and result.size and all(axis.valid_taps()[1].all() for axis in geometry.axes)
    if has_winners and geometry.taps <= x.size and stays_on_host(x):
        corners, offsets = _corners_and_offsets(geometry, include_batch_in_index, index_dtype(x.size))
        return Maxima(
            result, gather(offsets, reshape(winners, result.shape)) + reshape(corners, result.shape)
        )
    indexes = geometry.input_indices(winners.numpy())
    if not include_batch_in_index and x.size:
        indexes = np.where(indexes < 0, indexes, indexes % (x.size // geometry.batch))
    return Maxima(result, as_indices(indexes.reshape(result.shape), x.size))


def _corners_and_offsets(geometry: window.Window, with_batch: bool, dtype: DType) -> tuple[Tensor, Tensor]:
    """Where each window starts in the flat input, and each tap in a window. Their sum fits, if they wrap."""
    corners, offsets, step = np.arange(geometry.channels, dtype=dtype), np.zeros((), dtype), geometry.channels
    for axis in reversed(geometry.axes):
        corners = np.add.outer(
            ((np.arange(axis.out) * axis.stride - axis.before) * step).astype(dtype), corners
        )
        offsets = np.add.outer((np.arange(axis.taps) * axis.dilation * step).astype(dtype), offsets)
        step *= axis.size
    corners = np.add.outer(np.arange(geometry.batch, dtype=dtype) * (step if with_batch else 0), corners)
    return wrap(corners), wrap(offsets.reshape(-1))


@composed
def basic_lstm_cell(
    forget_bias: TensorLike,
    lstm_kernel: TensorLike,
    lstm_bias: TensorLike,
    data: TensorLike,
    c: TensorLike,
    h: TensorLike,
) -> LSTMState:
    """One step of an LSTM.

    Args:
        forget_bias: A number added to the forget gate before its sigmoid.
        lstm_kernel: `[inputs + units, 4 * units]`. Its columns are the input gate, the candidate, the
            forget gate and the output gate, in that order.
        lstm_bias: `[4 * units]`, in the same order.
        data: The step's input, `[batch, inputs]`.
        c: The previous cell state, `[batch, units]`.
        h: The previous output, `[batch, units]`.

    Returns:
        The named tuple `(c, h)` of the new cell state and output, each `[batch, units]` and of a float
        dtype.

    >>> c, h = tk.basic_lstm_cell(0.0, np.zeros((2, 4)), np.zeros(4), [[1.0]], [[2.0]], [[0.0]])
    >>> c.tolist()
    [[1.0]]
    """
    data, c, h = floats(data, "data", 2), floats(c, "c", 2), floats(h, "h", 2)
    kernel, bias = floats(lstm_kernel, "lstm_kernel"), floats(lstm_bias, "lstm_bias")
    (batch, inputs), units = data.shape, h.shape[1]
    checks.shape_is(h._spec, "h", (batch, units))
    checks.shape_is(c._spec, "c", (batch, units))
    checks.shape_is(kernel._spec, "lstm_kernel", (inputs + units, 4 * units))
    checks.shape_is(bias._spec, "lstm_bias", (4 * units,))
    input_gate, candidate, forget_gate, output_gate = split(matmul(concat([data, h], 1), kernel) + bias, 4, 1)
    new_c = sigmoid(input_gate) * tanh(candidate) + c * sigmoid(add(forget_gate, forget_bias))
    return LSTMState(new_c, tanh(new_c) * sigmoid(output_gate))


@composed
def moving_average(
    v: TensorLike, x: TensorLike, decay: TensorLike, step: TensorLike | None = None, zero_debias: bool = True
) -> Tensor:
    """One update of an exponential moving average: `v + (1 - decay) * (x - v)`.

    Args:
        v: The average so far.
        x: The new value, shaped as `v`.
        decay: The weight of the old average, usually just below 1.
        step: The number of this update, from 1. Only `zero_debias` needs it.
        zero_debias: Whether to divide the change by `1 - decay ** step`, which corrects the bias of an
            average that started at 0.

    Returns:
        The new average, shaped as `v`. Floats keep their dtype, and integers give float32.

    Raises:
        ValueError: If `zero_debias` is set and there is no `step`.

    >>> tk.moving_average([0.0], [8.0], 0.75, zero_debias=False).tolist()
    [2.0]
    """
    v, x = floats(v, "v"), floats(x, "x")
    same_shape(v=v, x=x)
    # Python numbers are combined as they are: 1 - 0.9999 has only four digits left in float32.
    base = wrap(np.array(decay, FLOAT64)) if isinstance(decay, int | float) else floats(decay, "decay")
    dtype = promote(v.dtype, x.dtype, *([] if isinstance(decay, int | float) else [base.dtype]))
    base = widened(base)
    share = 1 - base
    if checks.flag(zero_debias, "zero_debias"):
        if step is None:
            raise ValueError("zero_debias needs a step")
        share = share / (1 - arithmetic.pow(base, like(step, "step", base)))
    share = converted(share, working(dtype)) if isinstance(decay, int | float) else share
    return Formula("lerp", v, x, share).values(
        promote(dtype, share.dtype) if share.dtype is FLOAT64 else dtype
    )
