"""Parts of networks that are short formulas over other ops."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorkit.core import checks
from tensorkit.core.dispatch import freeze, run_kernel
from tensorkit.core.dtypes import FLOAT32, FLOAT64, Array
from tensorkit.core.tensor import Tensor, TensorLike, wrap
from tensorkit.geometry import window
from tensorkit.ops.arguments import as_indices, composed, floats, like, operand, same_shape
from tensorkit.ops.elementwise import arithmetic
from tensorkit.ops.elementwise.activation import sigmoid
from tensorkit.ops.elementwise.arithmetic import add
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.unary import tanh
from tensorkit.ops.layout.rearrange import concat
from tensorkit.ops.layout.slicing import split
from tensorkit.ops.matmul import matmul
from tensorkit.ops.pool import max_pool
from tensorkit.ops.windows import Padding, Sizes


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
    pooling_type: str,
    pad: Padding,
    dilations: Sizes = 1,
    strides: Sizes = 1,
    dim_rounding_mode: str | None = None,
) -> Tensor:
    """`avg_pool` ("avg") or `max_pool` ("max"), with a window whose taps may be `dilations` apart.

    Either the strides or the dilations must all be 1.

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


@composed
def max_pool_with_argmax(
    x: TensorLike, filter_size: Sizes, strides: Sizes, pad: Padding, include_batch_in_index: bool = False
) -> Maxima:
    """`max_pool` of NHWC images as `result`, with the `indexes` of the elements that won.

    An index is a place in the flattened image, or in the flattened batch with
    `include_batch_in_index`. A window that holds only padding has the index -1.

    >>> [part.item() for part in tk.max_pool_with_argmax([[[[1], [7]], [[4], [3]]]], 2, 2, "valid")]
    [7, 1]
    """
    x = operand(x, "x", 4)
    checks.flag(include_batch_in_index, "include_batch_in_index")
    result = max_pool(x, filter_size, strides, pad)
    attrs = {"rank": 2, "filter_size": freeze(filter_size), "strides": freeze(strides), "pad": freeze(pad)}
    geometry = window.resolve(x.shape, **attrs)
    exact = x if x.dtype.kind == "f" else converted(x, FLOAT32 if x.dtype.itemsize < 4 else FLOAT64)
    taps = run_kernel("MaxPoolWinners", {"x": exact}, attrs).numpy().astype(np.int64)
    indexes = _places(geometry, taps, include_batch_in_index)
    return Maxima(result, as_indices(indexes, x.size))


def _places(geometry: window.Window, taps: Array, count_batch: bool) -> Array:
    rows, columns = geometry.height, geometry.width
    (first_row, row_count), (first_column, column_count) = rows.valid_taps(), columns.valid_taps()
    # A window of -inf has no winning tap, so its first element stands in.
    first = (first_row[:, None] * columns.taps + first_column)[..., None]
    row, column = np.divmod(np.where((taps >= 0) & (taps < geometry.taps), taps, first), columns.taps)
    row += (np.arange(rows.out) * rows.stride - rows.before)[:, None, None]
    column += (np.arange(columns.out) * columns.stride - columns.before)[:, None]
    if count_batch:
        row += np.arange(geometry.batch)[:, None, None, None] * rows.size
    places = (row * columns.size + column) * geometry.channels + np.arange(geometry.channels)
    return np.where(np.outer(row_count, column_count)[..., None] > 0, places, -1)


@composed
def basic_lstm_cell(
    forget_bias: TensorLike,
    lstm_kernel: TensorLike,
    lstm_bias: TensorLike,
    data: TensorLike,
    c: TensorLike,
    h: TensorLike,
) -> LSTMState:
    """One step of an LSTM: the new cell state `c` and output `h`, each `[batch, units]`.

    `lstm_kernel` is `[inputs + units, 4 * units]`. Its columns are the input gate, the candidate,
    the forget gate and the output gate, in that order.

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
    enter, candidate, forget, leave = split(matmul(concat([data, h], 1), kernel) + bias, 4, 1)
    new_c = sigmoid(enter) * tanh(candidate) + c * sigmoid(add(forget, forget_bias))
    return LSTMState(new_c, tanh(new_c) * sigmoid(leave))


@composed
def moving_average(
    v: TensorLike, x: TensorLike, decay: TensorLike, step: TensorLike | None = None, zero_debias: bool = True
) -> Tensor:
    """The average `v` moved towards `x`: `v + (1 - decay) * (x - v)`.

    `zero_debias` divides the move by `1 - decay ** step`, which makes up for an average that
    started at 0. `step` counts from 1.

    >>> tk.moving_average([0.0], [8.0], 0.75, zero_debias=False).tolist()
    [2.0]
    """
    v, x = floats(v, "v"), floats(x, "x")
    same_shape(v=v, x=x)
    # Python numbers are combined as they are: 1 - 0.9999 has only four digits left in float32.
    base = wrap(np.array(decay, FLOAT64)) if isinstance(decay, int | float) else floats(decay, "decay")
    share = 1 - base
    if checks.flag(zero_debias, "zero_debias"):
        if step is None:
            raise ValueError("zero_debias needs a step")
        share = share / (1 - arithmetic.pow(base, like(step, "step", base)))
    move = x - v
    return v + move * (converted(share, move.dtype) if isinstance(decay, int | float) else share)
