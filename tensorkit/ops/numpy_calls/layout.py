"""NumPy's functions that move, join, cut and pick elements."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from tensorkit.core import checks, limits
from tensorkit.core.dtypes import INT64
from tensorkit.core.interop import NotServedError, stays_in_tensors
from tensorkit.core.plan import spec_of
from tensorkit.core.tensor import Tensor
from tensorkit.geometry.axes import one_axis, some_axes
from tensorkit.geometry.layout import broadcast_shape
from tensorkit.ops import arranging, creation, diagonals, sorting, taking
from tensorkit.ops.arguments import as_indices
from tensorkit.ops.arranging import flat_unless, ravel, swapaxes, with_rank
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.gather import gather
from tensorkit.ops.layout import fill, rearrange, slicing
from tensorkit.ops.layout.rearrange import broadcast_to, concat, reverse
from tensorkit.ops.numpy_calls.table import result_dtype, serves, tensor, tensors
from tensorkit.ops.shape import reshape, squeeze

# NumPy 2 gives a tuple of arrays where NumPy 1 gives a list.
_Several: Any = type(np.atleast_1d(0, 0))

# These have NumPy's parameters and meaning as they are.
for _op in (
    *(arranging.flip, arranging.moveaxis, arranging.repeat, arranging.roll, arranging.diff, ravel, swapaxes),
    *(diagonals.diagonal, diagonals.tril, diagonals.triu, taking.take, taking.take_along_axis),
):
    serves(_op.__name__)(_op)

serves("shape", has_gradient=False)(lambda a: tensor(a).shape)
serves("ndim", has_gradient=False)(lambda a: tensor(a).ndim)
serves("size", has_gradient=False)(lambda a, axis=None: np.size(np.broadcast_to(0, tensor(a).shape), axis))
serves("copy")(lambda a: tensor(a))
serves("astype")(lambda x, dtype, copy=True: tensor(x, dtype))
serves("transpose")(lambda a, axes=None: rearrange.transpose(a, axes))
serves("matrix_transpose linalg.matrix_transpose")(lambda x: swapaxes(x, -2, -1))
serves("linalg.diagonal")(lambda x, offset=0: diagonals.diagonal(x, offset, -2, -1))
serves("broadcast_to")(lambda array, shape: broadcast_to(array, shape))
serves("flipud")(lambda m: reverse(m, 0))
serves("fliplr")(lambda m: reverse(m, 1))


@serves("zeros_like", has_gradient=False)
def _zeros_like(a: Any, dtype: Any = None, shape: Any = None) -> Tensor:
    return _filled_like(tensor(a), 0, dtype, shape)


@serves("ones_like", has_gradient=False)
def _ones_like(a: Any, dtype: Any = None, shape: Any = None) -> Tensor:
    return _filled_like(tensor(a), 1, dtype, shape)


def _filled_like(x: Tensor, value: int, dtype: Any, shape: Any) -> Tensor:
    dtype = x.dtype if dtype is None else result_dtype(dtype, x)
    return fill.fill(x.shape if shape is None else shape, value, dtype, device=x.device)


@serves("full_like")
def _full_like(a: Any, fill_value: Any, dtype: Any = None, shape: Any = None) -> Tensor:
    if not (stays_in_tensors(fill_value) or stays_in_tensors(a, has_gradient=False)):
        raise NotServedError
    x, value = tensors(a, fill_value)
    dtype = result_dtype(x.dtype if dtype is None else dtype, x, value)
    return broadcast_to(converted(value, dtype), x.shape if shape is None else shape)


@serves("reshape")
def _reshape(a: Any, shape: Any = None, order: Any = "C", newshape: Any = None, copy: Any = None) -> Tensor:
    sizes = checks.integers(newshape if shape is None else shape, "shape")
    if checks.choice("C" if order is None else order, "order", ("A", "C", "F")) == "F":
        return reshape(tensor(a).T, sizes[::-1]).T
    return reshape(a, sizes)


@serves("squeeze")
def _squeeze(a: Any, axis: Any = None) -> Tensor:
    return tensor(a) if isinstance(axis, tuple) and not axis else squeeze(a, axis)


@serves("expand_dims")
def _expand_dims(a: Any, axis: Any) -> Tensor:
    x, added = tensor(a), checks.integers(axis, "axis")
    rank, sizes = x.ndim + len(added), iter(x.shape)
    places = some_axes(added, rank)
    return reshape(x, [1 if at in places else next(sizes) for at in range(rank)])


def _volume(x: Tensor) -> Tensor:
    return reshape(x, (*with_rank(x, 2).shape, 1)) if x.ndim < 3 else x


def _one_or_several(xs: list[Tensor]) -> Any:
    return xs[0] if len(xs) == 1 else _Several(xs)


serves("atleast_1d")(lambda *arys: _one_or_several([with_rank(tensor(a), 1) for a in arys]))
serves("atleast_2d")(lambda *arys: _one_or_several([with_rank(tensor(a), 2) for a in arys]))
serves("atleast_3d")(lambda *arys: _one_or_several([_volume(tensor(a)) for a in arys]))


@serves("broadcast_arrays")
def _broadcast_arrays(*args: Any) -> Any:
    xs = tensors(*args)
    shape = broadcast_shape(*(x.shape for x in xs))
    return _Several(broadcast_to(x, shape) for x in xs)


@serves("meshgrid")
def _meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> Any:
    places = list(range(len(xi)))
    if checks.choice(indexing, "indexing", ("xy", "ij")) == "xy":
        places[:2] = places[1::-1]
    lines = [
        reshape(x, [x.size if at == place else 1 for at in range(len(xi))])
        for x, place in zip(tensors(*xi), places, strict=True)
    ]
    return _Several(lines) if sparse else _broadcast_arrays(*lines)


@serves("rot90")
def _rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Tensor:
    x, turns = tensor(m), checks.integer(k, "k") % 4
    first, second = some_axes(checks.integers(axes, "axes", 2), x.ndim, "axes")
    if turns % 2:
        return swapaxes(reverse(x, second if turns == 1 else first), first, second)
    return reverse(x, (first, second)) if turns else x


@serves("tile")
def _tile(A: Any, reps: Any) -> Tensor:  # noqa: N803  (NumPy's name)
    counts = checks.integers(reps, "reps")
    x = with_rank(tensor(A), len(counts))
    return rearrange.tile(x, (1,) * (x.ndim - len(counts)) + counts)


def _parts(arrays: Any, dtype: Any = None) -> list[Tensor]:
    xs = slicing.unstack(arrays) if isinstance(arrays, Tensor) else tensors(*arrays)
    if dtype is None:
        return xs
    dtype = result_dtype(dtype, *xs)
    for x in xs:
        if not np.can_cast(x.dtype, dtype, "same_kind"):
            raise TypeError(f"{x.dtype} cannot be cast to {dtype}")
    return [converted(x, dtype) for x in xs]


@serves("concatenate", "arrays axis out")
def _concatenate(arrays: Any, axis: Any = 0, dtype: Any = None) -> Tensor:
    xs = _parts(arrays, dtype)
    return concat([ravel(x) for x in xs]) if axis is None else concat(xs, axis)


serves("append")(lambda arr, values, axis=None: _concatenate((arr, values), axis))
serves("stack")(lambda arrays, axis=0, dtype=None: rearrange.stack(_parts(arrays, dtype), axis))
serves("hstack")(lambda tup, dtype=None: arranging.hstack(_parts(tup, dtype)))
serves("vstack")(lambda tup, dtype=None: arranging.vstack(_parts(tup, dtype)))
serves("dstack")(lambda tup: concat([_volume(x) for x in _parts(tup)], 2))
serves("column_stack")(
    lambda tup: concat([x if x.ndim > 1 else reshape(x, (x.size, 1)) for x in _parts(tup)], 1)
)
serves("unstack")(lambda x, axis=0: tuple(slicing.unstack(x, axis)))


@serves("array_split")
def _array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Tensor]:
    x = tensor(ary)
    at = one_axis(axis, x.ndim)
    if not np.ndim(indices_or_sections):
        count = checks.integer(indices_or_sections, "the number of sections", 1)
        size, longer = divmod(x.shape[at], count)
        return slicing.split(x, [size + (i < longer) for i in range(count)], at)
    cuts = [0, *checks.integers(indices_or_sections, "indices"), x.shape[at]]
    spans = [range(x.shape[at])[start:stop] for start, stop in itertools.pairwise(cuts)]
    if sum(map(len, spans)) == x.shape[at]:
        return slicing.split(x, [len(span) for span in spans], at)
    return [slicing.along(x, at, span.start, len(span)) for span in spans]  # cuts that step back overlap


@serves("split")
def _split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Tensor]:
    is_count = not np.ndim(indices_or_sections)
    return (slicing.split if is_count else _array_split)(ary, indices_or_sections, axis)


serves("hsplit")(lambda ary, indices_or_sections: _split(ary, indices_or_sections, int(ary.ndim > 1)))
serves("vsplit")(lambda ary, indices_or_sections: _split(_of_rank(ary, 2), indices_or_sections, 0))
serves("dsplit")(lambda ary, indices_or_sections: _split(ary, indices_or_sections, 2))


def _of_rank(x: Tensor, least: int) -> Tensor:
    if x.ndim < least:
        raise ValueError(f"the array must have rank {least} or more, got shape {x.shape}")
    return x


@serves("pad")
def _pad(array: Any, pad_width: Any, mode: Any = "constant", constant_values: Any = None) -> Tensor:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap") or isinstance(pad_width, dict):
        raise NotServedError("with this pad_width=" if isinstance(pad_width, dict) else f"with mode={mode!r}")
    if mode != "constant" and constant_values is not None:
        raise ValueError(f"mode {mode!r} takes no constant_values")
    x, values = tensors(array, 0 if constant_values is None else constant_values)
    rows = np.broadcast_to(pad_width, (x.ndim, 2)).tolist()
    pairs = [checks.integers(row, "pad_width", least=0) for row in rows]
    if mode == "constant" and constant_values is None:
        return rearrange.pad(x, pairs)
    values = broadcast_to(converted(values, x.dtype), (x.ndim, 2))
    for axis, widths in enumerate(pairs):
        size = x.shape[axis]
        if not any(widths):
            continue
        if mode == "constant":
            shapes = [(*x.shape[:axis], width, *x.shape[axis + 1 :]) for width in widths]
            x = concat(
                [broadcast_to(values[axis, 0], shapes[0]), x, broadcast_to(values[axis, 1], shapes[1])], axis
            )
        else:
            limits.check_output(spec_of((size + sum(widths),), INT64))
            x = gather(x, as_indices(np.pad(np.arange(size), widths, mode), size), axis)
    return x


@serves("diag")
def _diag(v: Any, k: Any = 0) -> Tensor:
    x, offset = tensor(v), checks.integer(k, "k")
    checks.rank(x._spec, "v", 1, 2)
    if x.ndim == 2:
        return diagonals.diagonal(x, offset)
    above, below = max(offset, 0), max(-offset, 0)
    return rearrange.pad(creation.diag(x), [(below, above), (above, below)])


def _check_kind(kind: Any, stable: Any) -> None:
    """A stable sort is right for every kind, so NumPy need only check the spelling."""
    options: Any = {"kind": kind} if stable is None else {"kind": kind, "stable": stable}
    np.sort([], **options)


@serves("sort")
def _sort(a: Any, axis: Any = -1, kind: Any = None, stable: Any = None) -> Tensor:
    _check_kind(kind, stable)
    return sorting.sort(a, axis)


@serves("argsort", has_gradient=False)
def _argsort(a: Any, axis: Any = -1, kind: Any = None, stable: Any = None) -> Tensor:
    _check_kind(kind, stable)
    return sorting.argsort(a, axis)


@serves("unique")
def _unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    equal_nan: Any = True,
) -> Any:
    """The result's shape depends on the values, so NumPy finds the places."""
    x = tensor(ar)
    found: Any = np.unique(x.numpy(), True, return_inverse, return_counts, axis, equal_nan=equal_nan)
    values, rest = taking.take(x, found[1], axis), found[1 if return_index else 2 :]
    return (values, *rest) if rest else values


@serves("setdiff1d")
def _setdiff1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Tensor:
    x, others = tensors(ar1, ar2)
    x = ravel(x) if assume_unique else _unique(x)
    return taking.take(x, np.flatnonzero(~np.isin(x.numpy(), others.numpy())))


@serves("delete")
def _delete(arr: Any, obj: Any, axis: Any = None) -> Tensor:
    x, at = flat_unless(tensor(arr), axis)
    return taking.take(x, np.delete(np.arange(x.shape[at]), obj), at)
