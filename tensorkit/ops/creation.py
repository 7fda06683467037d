"""Tensors made from a rule: ranges, identities, diagonals and grids."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from tensorkit.core import checks, limits
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import FLOAT64, INT32, INT64, Array, DType, DTypeLike, as_dtype, to_array
from tensorkit.core.plan import ceil_div, spec_of
from tensorkit.core.tensor import Tensor, TensorLike, is_followed, placed, placeholder, tensor
from tensorkit.ops.arguments import composed, like, operand, viewed
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.layout.rearrange import broadcast_to
from tensorkit.ops.shape import reshape

_ROW = 8192  # of a long range. NumPy copies shorter rows through a buffer


@composed
def scalar(value: TensorLike, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    """A tensor of shape () that holds one number.

    Args:
        value: A number, or an array or tensor of shape (). A tensor keeps its gradient.
        dtype: The result's dtype, or None to choose it as `tk.tensor` does.
        device: "cpu" or "opencl", or None for the chosen backend's.

    Returns:
        A tensor of shape ().

    >>> tk.scalar(3)
    Tensor(3, dtype=int32)
    """
    if is_followed(value) and isinstance(value, Tensor):
        x = converted(value, dtype or value.dtype).to(device or value.device)
    else:
        x = tensor(value, dtype=dtype, device=device)
    if x.ndim:
        raise ValueError(f"value must be one number, got shape {x.shape}")
    return x


@composed
def range(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
) -> Tensor:
    """Evenly stepped numbers from `start` up to, but without, `stop`.

    Args:
        start: The first number. If it is given alone it is the stop, and the first is 0.
        stop: The end, which is left out.
        step: The difference between neighbours, not 0. One that leads away from `stop` gives an empty
            tensor.
        dtype: The result's dtype. By default integers give int32 (int64 if they do not fit) and any float
            gives float32.
        device: "cpu" or "opencl", or None for the chosen backend's.

    Returns:
        A vector of `ceil((stop - start) / step)` numbers.

    >>> tk.range(4).tolist(), tk.range(1.0, 0.0, -0.5).tolist()
    ([0, 1, 2, 3], [1.0, 0.5])
    """
    if stop is None:
        start, stop = 0, start
    start, stop, step = _finite(start, "start"), _finite(stop, "stop"), _finite(step, "step")
    if step == 0:
        raise ValueError("step must not be 0")
    whole = all(isinstance(value, int) for value in (start, stop, step))
    steps = ceil_div(int(stop - start), int(step)) if whole else _steps(start, stop, step)
    count = math.ceil(min(max(steps, 0), 2**63))
    limits.check_output(spec_of((count,), INT64))
    # The ends choose the dtype, and are refused if they do not fit the one that was asked for.
    scale = 1 if whole or math.isfinite(stop - start) else 2  # halves of the ends have a finite difference
    if scale != 1:
        start, step = start / scale, step / scale
    ends = [start * scale, (start + max(count - 1, 0) * step) * scale]
    dtype = to_array(ends if whole else [float(end) for end in ends], dtype).dtype
    if whole and dtype.kind in "if" and max(map(abs, (*ends, step, ends[1] - ends[0]))) < _exact_below(dtype):
        return placed(_exact_range(int(start), count, int(step), dtype), device)
    values = start + np.arange(count, dtype=INT64 if whole else FLOAT64) * (step if count > 1 else 0)
    return placed(to_array(values if scale == 1 else values * scale, dtype), device)


def _exact_range(start: int, count: int, step: int, dtype: DType) -> Array:
    """A long one is a sum of two short ones, since NumPy adds by vectors and counts one by one."""
    if count < 2 * _ROW:
        return np.arange(start, start + count * step, step, dtype=dtype)
    heads = np.arange(start, start + count * step, _ROW * step, dtype=dtype)
    row, values = np.arange(0, _ROW * step, step, dtype=dtype), np.empty(count, dtype)
    whole, rest = divmod(count, _ROW)
    np.add(heads[:whole, None], row, out=values[: count - rest].reshape(whole, _ROW))
    values[count - rest :] = heads[-1] + row[:rest]
    return values


def _exact_below(dtype: DType) -> int:
    """Integers below this, and their sums, are exact in the dtype and in the float that NumPy counts with."""
    return 1 << min(np.finfo(dtype).nmant if dtype.kind == "f" else 8 * dtype.itemsize - 2, 50)


def _steps(start: float, stop: float, step: float) -> float:
    return (stop - start) / step if math.isfinite(stop - start) else stop / step - start / step


def _finite(value: Any, name: str) -> float:
    """A Python int or float."""
    checks.not_followed(value, name)
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, int):
        return checks.integer(value, name, -(2**63), 2**63 - 1)
    if not math.isfinite(number := checks.number(value, name)):
        raise ValueError(f"{name} must be finite, got {value}")
    return number


@composed
def linspace(
    start: float | Tensor,
    stop: float | Tensor,
    num: int,
    *,
    dtype: DTypeLike = "float32",
    device: str | None = None,
) -> Tensor:
    """Evenly spaced numbers from `start` to `stop`, both included.

    Args:
        start: The first number. A tensor of shape () has a gradient.
        stop: The last number, likewise.
        num: How many numbers, 1 or more.
        dtype: The result's dtype.
        device: "cpu" or "opencl", or None for the chosen backend's.

    Returns:
        A tensor of shape `(num,)` in `dtype`.

    >>> tk.linspace(0, 1, 5).tolist()
    [0.0, 0.25, 0.5, 0.75, 1.0]
    """
    count = checks.integer(num, "num", 1)
    limits.check_output(spec_of((count,), FLOAT64))
    if isinstance(start, Tensor) or isinstance(stop, Tensor):
        fractions = tensor(np.linspace(0, 1, count), dtype=FLOAT64, device=device)
        low, high = (like(end, "each end", fractions) for end in (start, stop))
        if low.ndim or high.ndim:
            raise ValueError(
                f"start and stop must be single numbers, got shapes {low.shape} and {high.shape}"
            )
        return converted(low * (1 - fractions) + high * fractions, dtype).to(fractions.device)
    first, last = float(_finite(start, "start")), float(_finite(stop, "stop"))
    scale = 1 if math.isfinite(last - first) else 2
    values = np.linspace(first / scale, last / scale, count)
    return placed(to_array(values if scale == 1 else values * scale, dtype), device)


@composed
def eye(
    num_rows: int,
    num_columns: int | None = None,
    batch_shape: Sequence[int] | None = None,
    dtype: DTypeLike = "float32",
    *,
    device: str | None = None,
) -> Tensor:
    """An identity matrix, or a batch of them.

    Args:
        num_rows: The height of each matrix.
        num_columns: Its width, or None for a square.
        batch_shape: Leading axes to repeat the matrix along, or None.
        dtype: The result's dtype.
        device: "cpu" or "opencl", or None for the chosen backend's.

    Returns:
        A tensor `[*batch_shape, num_rows, num_columns]` in `dtype`, with ones on each main diagonal.

    >>> tk.eye(2, 3, dtype="int32").tolist()
    [[1, 0, 0], [0, 1, 0]]
    """
    rows = checks.integer(num_rows, "num_rows", 0)
    columns = rows if num_columns is None else checks.integer(num_columns, "num_columns", 0)
    batch = () if batch_shape is None else checks.integers(batch_shape, "batch_shape", least=0)
    spec = spec_of((*batch, rows, columns), as_dtype(dtype))
    limits.check_output(spec)
    values = np.zeros(spec.shape, spec.dtype)
    diagonal = np.arange(min(rows, columns) if spec.size else 0)
    values[..., diagonal, diagonal] = 1
    return placed(values, device)


@composed
def diag(x: TensorLike) -> Tensor:
    """Put `x` on the diagonal of a tensor of zeros.

    Unlike NumPy's, it never extracts a diagonal. For that, use `einsum("ii->i", x)`.

    Args:
        x: A tensor of any shape and dtype.

    Returns:
        A tensor of shape `x.shape + x.shape`, in the dtype of `x`.

    >>> tk.diag([1, 2]).tolist()
    [[1, 0], [0, 2]]
    """
    x = operand(x, "x")
    # In the flattened matrix the diagonal is a strided slice, and this is that slice's adjoint.
    inputs = {"dy": viewed(x, (x.size,)), "x": placeholder(spec_of((x.size**2,), x.dtype))}
    attrs = {"begin": (0,), "end": (x.size**2,), "strides": (x.size + 1,)}
    return reshape(run_kernel("StridedSliceGrad", inputs, attrs), x.shape * 2)


@composed
def meshgrid(
    x: TensorLike | None = None, y: TensorLike | None = None, indexing: Literal["xy", "ij"] = "xy"
) -> list[Tensor]:
    """The grids that pair every element of `x` with every element of `y`.

    A lone `x` or `y` comes back as it is.

    Args:
        x: The first coordinates, which are flattened.
        y: The second coordinates, which are flattened.
        indexing: "xy" for grids of shape `(y.size, x.size)`, or "ij" for `(x.size, y.size)`.

    Returns:
        A list of the two grids, each in the dtype of its input.

    >>> [grid.tolist() for grid in tk.meshgrid([1, 2, 3], [4, 5])]
    [[[1, 2, 3], [1, 2, 3]], [[4, 4, 4], [5, 5, 5]]]
    """
    checks.choice(indexing, "indexing", ("xy", "ij"))
    if x is None or y is None:
        return [operand(given, "x")._keep() for given in (x, y) if given is not None]
    x, y = operand(x, "x"), operand(y, "y")
    if indexing == "xy":
        shape, lines = (y.size, x.size), [reshape(x, (1, x.size)), reshape(y, (y.size, 1))]
    else:
        shape, lines = (x.size, y.size), [reshape(x, (x.size, 1)), reshape(y, (1, y.size))]
    return [broadcast_to(line, shape) for line in lines]


@composed
def broadcast_args(s0: TensorLike, s1: TensorLike) -> Tensor:
    """The shape that tensors of the shapes `s0` and `s1` broadcast to.

    Args:
        s0: A shape, as a vector of integers.
        s1: Another shape.

    Returns:
        An int32 vector as long as the longer of the two, or int64 if a size needs it.

    Raises:
        ValueError: If the shapes do not broadcast.

    >>> tk.broadcast_args([3, 1], [4]).tolist()
    [3, 4]
    """
    a = checks.integers(operand(s0, "s0", 1), "s0", least=0)
    b = checks.integers(operand(s1, "s1", 1), "s1", least=0)
    pairs = list(zip((1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b, strict=True))
    if any(m != n and 1 not in (m, n) for m, n in pairs):
        raise ValueError(f"shapes {a} and {b} do not broadcast")
    return tensor([n if m == 1 else m for m, n in pairs], dtype=None if pairs else INT32)


@composed
def ensure_shape(x: TensorLike, shape: Sequence[int | None]) -> Tensor:
    """Check that `x` has a shape, and pass it on.

    Args:
        x: A tensor of any shape and dtype.
        shape: The size wanted for each axis. None or -1 stands for any size.

    Returns:
        `x` as a tensor.

    Raises:
        ValueError: If its rank or a size differs.

    >>> tk.ensure_shape([[1, 2]], [None, 2]).shape
    (1, 2)
    """
    x = operand(x, "x")
    if isinstance(shape, list | tuple):
        shape = [-1 if size is None else size for size in shape]
    sizes = checks.integers(shape, "shape", least=-1)
    if len(sizes) != x.ndim or any(size not in (-1, got) for size, got in zip(sizes, x.shape, strict=True)):
        raise ValueError(f"x must have shape {sizes}, got {x.shape}")
    return x._keep()
