"""Ops that reorder, repeat, join or pad. Each plan is a list of strided copies."""

from __future__ import annotations

import builtins
import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

from tensorkit.core import checks
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import COMPLEX64, constant, promote
from tensorkit.core.plan import Plan, Shape, Spec
from tensorkit.core.registry import ANY_INPUT, composition, gradient, plan
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike, as_tensor, has_float64, is_followed
from tensorkit.geometry.axes import one_axis, some_axes
from tensorkit.geometry.layout import (
    FILL,
    Copies,
    Source,
    View,
    Walk,
    broadcast_strides,
    copy,
    shifted,
    strides_of,
)
from tensorkit.ops.arguments import tensor_list, widened
from tensorkit.ops.elementwise.arithmetic import add_n
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.unary import conj
from tensorkit.ops.layout.slicing import GROUP, along, parts, slice
from tensorkit.ops.reduce.reductions import sum, sum_to
from tensorkit.ops.shape import expand_dims, reshape

_MIRRORED_AXES = 3  # in one kernel, whose copies triple with each


@with_shortcuts
def transpose(x: TensorLike, perm: Sequence[int] | None = None, conjugate: bool = False) -> Tensor:
    """Reorder the axes.

    Args:
        x: A tensor of any shape and dtype.
        perm: For each axis of the result, the axis of `x` that it is. None reverses the axes.
        conjugate: Whether to take the complex conjugate as well.

    Returns:
        A copy in the dtype of `x`, whose axis `i` has size `x.shape[perm[i]]`.

    >>> tk.transpose([[1, 2, 3], [4, 5, 6]]).tolist()
    [[1, 4], [2, 5], [3, 6]]
    """
    out = run_kernel("Transpose", {"x": x}, {"perm": perm})
    return conj(out) if conjugate and out.dtype is COMPLEX64 else out


def _permutation(perm: Any, rank: int) -> tuple[int, ...]:
    order = tuple(range(rank))[::-1] if perm is None else some_axes(perm, rank, "perm")
    if len(order) != rank:
        raise ValueError(f"perm must have {rank} entries, got {perm}")
    return order


@plan("Transpose", "transpose", "x")
def _plan_transpose(x: Spec, perm: Any = None) -> Plan[Copies]:
    order, strides = _permutation(perm, x.ndim), strides_of(x.shape)
    shape = tuple(x.shape[axis] for axis in order)
    copies = copy(0, shape, Walk(0, tuple(strides[axis] for axis in order)))
    # Reading across rows is slow without the copy's own blocking.
    keeps_rows = all(moved.read.strides[-1] == 1 for moved in copies)
    view = View(tuple(Source(order.index(axis), 0, 1) for axis in range(x.ndim)))
    return Plan(shape, x.dtype, Copies(copies, view=view if keeps_rows else None))


@gradient("Transpose", "x")
def _transpose_gradient(dy: Tensor, call: Saved) -> Tensor:
    order = _permutation(call.attrs.get("perm"), dy.ndim)
    return transpose(dy, tuple(order.index(axis) for axis in range(dy.ndim)))


@with_shortcuts
def reverse(x: TensorLike, axis: int | Sequence[int] | None = None) -> Tensor:
    """Reverse the order of the elements along some axes.

    Args:
        x: A tensor of any shape and dtype.
        axis: The axis or axes to flip, or None for all.

    Returns:
        A tensor of the shape and dtype of `x`.

    >>> tk.reverse([[1, 2], [3, 4]], 1).tolist()
    [[2, 1], [4, 3]]
    """
    return run_kernel("Reverse", {"x": x}, {"axis": axis})


@plan("Reverse", "reverse", "x")
def _plan_reverse(x: Spec, axis: Any = None) -> Plan[Copies]:
    offset, strides, sources = 0, list(strides_of(x.shape)), list(shifted([0] * x.ndim))
    for at in some_axes(axis, x.ndim):
        offset += (x.shape[at] - 1) * strides[at]
        strides[at] *= -1
        sources[at] = Source(at, x.shape[at] - 1, -1)
    copies = copy(0, x.shape, Walk(offset, tuple(strides)))
    return Plan(x.shape, x.dtype, Copies(copies, view=View(tuple(sources))))


gradient("Reverse", "x")(lambda dy, call: reverse(dy, **call.attrs))


@with_shortcuts
def broadcast_to(x: TensorLike, shape: int | Sequence[int]) -> Tensor:
    """Repeat `x` along new leading axes and along those of size 1.

    Args:
        x: A tensor of any shape and dtype.
        shape: The result's shape. The axes of `x` line up with its last ones.

    Returns:
        A tensor of `shape`, in the dtype of `x`. It is a copy, not a view.

    >>> tk.broadcast_to([1, 2], (2, 2)).tolist()
    [[1, 2], [1, 2]]
    """
    return run_kernel("BroadcastTo", {"x": x}, {"shape": shape})


@plan("BroadcastTo", "broadcast_to", "x")
def _plan_broadcast(x: Spec, shape: Any) -> Plan[Copies]:
    sizes = checks.integers(shape, "shape", least=0)
    if x.ndim > len(sizes) or any(n not in (1, m) for n, m in zip(x.shape[::-1], sizes[::-1], strict=False)):
        raise ValueError(f"shape {x.shape} does not broadcast to {sizes}")
    copies = copy(0, sizes, Walk(0, broadcast_strides(x.shape, len(sizes))))
    return Plan(sizes, x.dtype, Copies(copies, view=View(shifted([0] * len(sizes))[len(sizes) - x.ndim :])))


gradient("BroadcastTo", "x")(lambda dy, call: sum_to(dy, call.x.shape))


@with_shortcuts
def tile(x: TensorLike, reps: Sequence[int]) -> Tensor:
    """Repeat the whole of `x` along each axis.

    Args:
        x: A tensor of any shape and dtype.
        reps: How many times, with one entry for each axis of `x`.

    Returns:
        A tensor in the dtype of `x`, whose axis `i` has size `reps[i] * x.shape[i]`.

    >>> tk.tile([[1, 2]], (2, 2)).tolist()
    [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    return run_kernel("Tile", {"x": x}, {"reps": reps})


def _interleave(first: Shape, second: Shape) -> Shape:
    return tuple(n for pair in zip(first, second, strict=True) for n in pair)


@plan("Tile", "tile", "x")
def _plan_tile(x: Spec, reps: Any) -> Plan[Copies]:
    counts = checks.integers(reps, "reps", x.ndim, 0)
    read = Walk(0, _interleave((0,) * x.ndim, strides_of(x.shape)))
    shape = tuple(count * n for count, n in zip(counts, x.shape, strict=True))
    return Plan(shape, x.dtype, Copies(copy(0, _interleave(counts, x.shape), read)))


@gradient("Tile", "x")
def _tile_gradient(dy: Tensor, call: Saved) -> Tensor:
    dy = widened(dy)
    for axis, count in enumerate(checks.integers(call.attrs["reps"], "reps", dy.ndim)):
        if count != 1:
            before, after = dy.shape[:axis], (call.x.shape[axis], *dy.shape[axis + 1 :])
            dy = reshape(sum(reshape(dy, (math.prod(before), count, math.prod(after))), 1), before + after)
    return dy


@with_shortcuts
def concat(tensors: Sequence[TensorLike], axis: int = 0) -> Tensor:
    """Join tensors along an axis that they have.

    Args:
        tensors: A list or tuple of one or more tensors, whose shapes match but for `axis`.
        axis: The axis to join along.

    Returns:
        A tensor in the promoted dtype, whose size along `axis` is the sum of theirs.

    >>> tk.concat([[1, 2], [3]]).tolist()
    [1, 2, 3]
    """
    xs = _joinable(tensors, "concat")
    if any(x.dtype is not xs[0].dtype for x in xs):
        dtype = promote(*(x.dtype for x in xs))
        xs = [converted(x, dtype) for x in xs]
    return run_kernel("Concat", {f"x{i}": x for i, x in enumerate(xs)}, {"axis": axis})


def _joinable(tensors: Sequence[TensorLike], op: str) -> list[Tensor]:
    """`tensor_list`, in which an entry may itself be nested lists of tensors that need their gradient."""
    if isinstance(tensors, list | tuple) and not {list, tuple}.isdisjoint(map(type, tensors)):
        with checks.named_errors(op):
            tensors = _stacked_rows(tensors, has_float64(tensors))
    return tensor_list(tensors, op)


def _stacked_rows(rows: Sequence[Any], keep_float64: bool) -> list[Tensor]:
    return [
        stack(_stacked_rows(row, keep_float64))
        if isinstance(row, list | tuple) and is_followed(row)
        else as_tensor(row, "stack", keep_float64)
        for row in rows
    ]


@plan("Concat", "concat", ANY_INPUT)
def _plan_concat(*xs: Spec, axis: Any = 0) -> Plan[Copies]:
    if not xs:
        raise ValueError("tensors must not be empty")
    first, at = xs[0], one_axis(axis, xs[0].ndim)
    before, after, total = first.shape[:at], first.shape[at + 1 :], 0
    for x in xs:
        if (x.ndim, x.shape[:at], x.shape[at + 1 :]) != (first.ndim, before, after):
            raise ValueError(f"shapes must match but for axis {axis}, got {first.shape} and {x.shape}")
        if x.dtype is not first.dtype:
            raise TypeError(f"tensors must have one dtype, got {first.dtype} and {x.dtype}")
        total += x.shape[at]
    outer, inner, start = math.prod(before), math.prod(after), 0
    copies: list[Any] = []
    for i, x in enumerate(xs):
        copies += copy(i, (outer, x.shape[at] * inner), write=Walk(start, (total * inner, 1)))
        start += x.shape[at] * inner
    return Plan((*before, total, *after), first.dtype, Copies(tuple(copies)))


@gradient("Concat", ANY_INPUT)
def _concat_gradient(dy: Tensor, call: Saved) -> Tensor:
    axis, name = one_axis(call.attrs.get("axis", 0), dy.ndim), call.wanted[0]
    if len(call.inputs) <= GROUP:
        before = itertools.takewhile(name.__ne__, call.inputs)
        start = builtins.sum(call.inputs[other].shape[axis] for other in before)
        return along(dy, axis, start, call.inputs[name].shape[axis])
    if "_parts" not in vars(call):  # cut once for all the inputs of this pass
        sizes = [x.shape[axis] for x in call.inputs.values()]
        vars(call)["_parts"] = dict(zip(call.inputs, parts(dy, axis, sizes), strict=True))
    part: Tensor = vars(call)["_parts"][name]
    return part


@with_shortcuts
def stack(tensors: Sequence[TensorLike], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis.

    Args:
        tensors: A list or tuple of one or more tensors of one shape. Each may be nested lists of
            tensors and numbers, which keep their gradients.
        axis: Where the new axis is in the result.

    Returns:
        A tensor in the promoted dtype, with an axis of size `len(tensors)` at `axis`.

    >>> tk.stack([[1, 2], [3, 4]], 1).tolist()
    [[1, 3], [2, 4]]
    """
    xs = _joinable(tensors, "stack")
    with checks.named_errors("stack"):
        for x in xs:
            if x.shape != xs[0].shape:
                raise ValueError(f"tensors must have one shape, got {xs[0].shape} and {x.shape}")
        return concat([expand_dims(x, axis) for x in xs], axis)


composition("Pack")(lambda axis=0, **inputs: stack(list(inputs.values()), axis))


@with_shortcuts
def pad(x: TensorLike, paddings: Sequence[Sequence[int]], constant_value: complex = 0) -> Tensor:
    """Surround `x` with a constant.

    Args:
        x: A tensor of any shape and dtype.
        paddings: A (before, after) pair of sizes for each axis, from the first.
        constant_value: The padding value. An integer dtype must hold it exactly.

    Returns:
        A tensor in the dtype of `x`, with each axis longer by its pair.

    >>> tk.pad([1, 2], [(1, 2)]).tolist()
    [0, 1, 2, 0, 0]
    """
    return run_kernel("PadV2", {"x": x}, {"paddings": paddings, "constant_value": constant_value})


def _pairs(paddings: Any, rank: int) -> list[tuple[int, ...]]:
    rows = paddings.tolist() if hasattr(paddings, "tolist") else paddings
    sequence = (tuple, list)
    if not isinstance(rows, sequence) or len(rows) != rank or not all(isinstance(r, sequence) for r in rows):
        raise ValueError(f"paddings must be {rank} (before, after) pairs, one per axis, got {paddings!r}")
    return [checks.integers(row, "a pair of paddings", 2, 0) for row in rows]


@plan("PadV2", "pad", "x")
def _plan_pad(x: Spec, paddings: Any, constant_value: Any = 0) -> Plan[Copies]:
    pairs = _pairs(paddings, x.ndim)
    shape = tuple(before + n + after for n, (before, after) in zip(x.shape, pairs, strict=True))
    strides, offset = strides_of(shape), 0
    borders: list[Any] = []
    for axis, (before, after) in enumerate(pairs):
        for start, width in ((0, before), (before + x.shape[axis], after)):
            block = (*x.shape[:axis], width, *shape[axis + 1 :])
            borders += copy(FILL, block, write=Walk(offset + start * strides[axis], strides))
        offset += before * strides[axis]
    value = constant(constant_value, x.dtype, "constant_value")
    window = tuple((before, before + n) for n, (before, _) in zip(x.shape, pairs, strict=True))
    view = View(shifted([-before for before, _ in pairs]), window)
    return Plan(
        shape, x.dtype, Copies((*borders, *copy(0, x.shape, write=Walk(offset, strides))), value, view)
    )


@gradient("PadV2", "x")
def _pad_gradient(dy: Tensor, call: Saved) -> Tensor:
    return slice(dy, tuple(before for before, _ in call.attrs["paddings"]), call.x.shape)


@with_shortcuts
@composition("MirrorPad")
def mirror_pad(
    x: TensorLike, paddings: Sequence[Sequence[int]], mode: Literal["reflect", "symmetric"]
) -> Tensor:
    """Surround `x` with its mirror image.

    Args:
        x: A tensor of any shape and dtype.
        paddings: A (before, after) pair for each axis. Each is at most the axis's size, or one less for
            "reflect".
        mode: "symmetric", which repeats the edge, or "reflect", which does not.

    Returns:
        A tensor in the dtype of `x`, with each axis longer by its pair.

    >>> tk.mirror_pad([1, 2, 3], [(2, 1)], "reflect").tolist()
    [3, 2, 1, 2, 3, 2]
    """
    out = as_tensor(x, "mirror_pad")
    with checks.named_errors("mirror_pad"):
        pairs, _ = _mirror_widths(out.shape, paddings, mode)
        axes = [axis for axis, pair in enumerate(pairs) if any(pair)]
        for first in range(0, len(axes), _MIRRORED_AXES):
            now = axes[first : first + _MIRRORED_AXES]
            widths = tuple(pair if axis in now else (0, 0) for axis, pair in enumerate(pairs))
            out = run_kernel("MirrorBlocks", {"x": out}, {"paddings": widths, "mode": mode})
    return out._keep()


def _mirror_widths(shape: Shape, paddings: Any, mode: Any) -> tuple[list[tuple[int, ...]], int]:
    """The pairs, and how many elements at an edge are not repeated."""
    skip = int(checks.choice(mode, "mode", ("reflect", "symmetric")) == "reflect")
    pairs = _pairs(paddings, len(shape))
    for size, pair in zip(shape[::-1], pairs[::-1], strict=True):
        if max(pair) > max(size - skip, 0):
            raise ValueError(f"paddings {pair} are too wide to {mode} an axis of size {size}")
    return pairs, skip


@plan("MirrorBlocks", "mirror_pad", "x")
def _plan_mirror(x: Spec, paddings: Any, mode: Any) -> Plan[Copies]:
    pairs, skip = _mirror_widths(x.shape, paddings, mode)
    if builtins.sum(map(any, pairs)) > _MIRRORED_AXES:
        raise ValueError(f"at most {_MIRRORED_AXES} axes can have paddings, got {paddings}")
    shape = tuple(before + n + after for n, (before, after) in zip(x.shape, pairs, strict=True))
    reads, writes = strides_of(x.shape), strides_of(shape)
    stretches = []  # of each axis: a size, the offset and stride to read with, and the offset to write at
    for n, (before, after), read, write in zip(x.shape, pairs, reads, writes, strict=True):
        head = (before, (before - 1 + skip) * read, -read, 0)
        tail = (after, (n - 1 - skip) * read, -read, (before + n) * write)
        stretches.append([each for each in ((n, 0, read, before * write), head, tail) if each[0]])
    copies: list[Any] = []
    for block in itertools.product(*stretches):
        sizes, starts, strides, targets = (tuple(each[k] for each in block) for k in range(4))
        copies += copy(0, sizes, Walk(builtins.sum(starts), strides), Walk(builtins.sum(targets), writes))
    return Plan(shape, x.dtype, Copies(tuple(copies)))


@gradient("MirrorBlocks", "x")
def _mirror_gradient(dy: Tensor, call: Saved) -> Tensor:
    pairs, skip = _mirror_widths(call.x.shape, **call.attrs)
    for axis, (size, (before, after)) in enumerate(zip(call.x.shape, pairs, strict=True)):
        terms = [along(dy, axis, before, size) if before or after else dy]
        for source, width, start in ((0, before, skip), (before + size, after, size - skip - after)):
            if width:
                margins = [(start, size - start - width) if at == axis else (0, 0) for at in range(dy.ndim)]
                terms.append(pad(reverse(along(dy, axis, source, width), axis), margins))
        dy = add_n(terms) if len(terms) > 1 else dy
    return dy
