"""Sums of products: dot, the outer product and einsum."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from tensorkit.core.dtypes import FLOAT16, promote, summed, working
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.ops.arguments import composed, operand
from tensorkit.ops.elementwise.arithmetic import mul
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.layout.rearrange import transpose
from tensorkit.ops.matmul import has_row_dots, matmul, row_dots
from tensorkit.ops.reduce import reductions
from tensorkit.ops.shape import expand_dims, reshape

_ELLIPSIS = "..."


@composed
def dot(t1: TensorLike, t2: TensorLike) -> Tensor:
    """The product of two vectors or matrices, or of one of each.

    Args:
        t1: A vector `[depth]` or a matrix `[rows, depth]`.
        t2: A vector `[depth]` or a matrix `[depth, columns]`.

    Returns:
        A tensor of shape `t1.shape[:-1] + t2.shape[1:]`, in the dtype that `matmul` gives.

    >>> tk.dot([1.0, 2.0], [3.0, 4.0]).item()
    11.0
    """
    a, b = operand(t1, "t1", 1, 2), operand(t2, "t2", 1, 2)
    if a.shape[-1] != b.shape[0]:
        raise ValueError(
            f"the last axis of t1 must match the first of t2, got shapes {a.shape} and {b.shape}"
        )
    return matmul(a, b)


@composed
def outer_product(v1: TensorLike, v2: TensorLike) -> Tensor:
    """Multiply every element of one vector by every element of another.

    Args:
        v1: A vector `[rows]`.
        v2: A vector `[columns]`.

    Returns:
        A matrix `[rows, columns]` in the promoted dtype.

    >>> tk.outer_product([1, 2], [3, 4]).tolist()
    [[3, 4], [6, 8]]
    """
    return mul(expand_dims(operand(v1, "v1", 1), 1), operand(v2, "v2", 1))


class _Term(NamedTuple):
    """A tensor with a label for each axis. The axes under an ellipsis get negative numbers."""

    x: Tensor
    labels: list[str]

    def arranged(self, *groups: Sequence[str]) -> Tensor:
        """The tensor with one axis for each group of labels."""
        axes = [[self.labels.index(label) for label in group] for group in groups]
        order = [axis for group in axes for axis in group]
        x = self.x if order == sorted(order) else transpose(self.x, order)
        return reshape(x, [math.prod(self.x.shape[axis] for axis in group) for group in axes])


@composed
def einsum(equation: str, *tensors: TensorLike) -> Tensor:
    """Multiply tensors and sum over the axes whose letters are not in the result, as NumPy does.

    Three or more tensors are multiplied in a cheap order.

    Args:
        equation: A letter for each axis, such as "ij,jk->ik". It may leave out "->", repeat a letter to
            take a diagonal, and use "..." for axes that broadcast.
        *tensors: One tensor for each term on the left.

    Returns:
        A tensor with an axis for each letter on the right, in the promoted dtype. Sums and products of
        small integers widen as in `sum`.

    >>> tk.einsum("ij,j->i", [[1, 2], [3, 4]], [10, 1]).tolist()
    [12, 34]
    """
    xs = [operand(x, "each tensor") for x in tensors]
    inputs, output = _parse(equation, xs)
    dtype = promote(*(x.dtype for x in xs))
    dtype = summed(dtype, 0) if len(xs) > 1 else dtype  # products of small integers must not wrap
    # A pair's dot products widen as they go, unless they are of float16. Any other product widens first.
    is_dots = len(xs) == 2 and inputs[0] == inputs[1] and xs[0].shape == xs[1].shape and has_row_dots(*xs)
    if not is_dots or dtype is FLOAT16 or set(inputs[0]) <= set(output):
        xs = [converted(x, working(dtype)) for x in xs]
    terms = [_diagonals(_Term(x, labels)) for x, labels in zip(xs, inputs, strict=True)]
    sizes = _sizes(terms)
    terms = [_without_broadcast_axes(term, sizes) for term in terms]
    while len(terms) > 1:
        first, second = _cheapest_pair(terms, output, sizes)
        b, a = terms.pop(second), terms.pop(first)
        terms.append(_product(a, b, _needed(terms, output), sizes))
    y = _summed(terms[0], set(output)).arranged(*([label] for label in output))
    return converted(y, dtype) if dtype is FLOAT16 else y


def _parse(equation: str, xs: list[Tensor]) -> tuple[list[list[str]], list[str]]:
    if not isinstance(equation, str):
        raise TypeError(f"equation must be a string, got {type(equation).__name__}")
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(xs):
        raise ValueError(f"{equation!r} is for {len(texts)} tensors, got {len(xs)}")
    hidden = [x.ndim - len(text.replace(_ELLIPSIS, "")) for text, x in zip(texts, xs, strict=True)]
    inputs = [_labels(text, count) for text, count in zip(texts, hidden, strict=True)]
    for text, labels, x in zip(texts, inputs, xs, strict=True):
        if len(labels) != x.ndim:
            raise ValueError(f"{text!r} does not fit a tensor of shape {x.shape}")
    if not arrow:
        right = _ELLIPSIS + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    if max(hidden) and _ELLIPSIS not in right:
        raise ValueError(f"the result of {equation!r} needs a '...' for the axes that broadcast")
    output = _labels(right, max(hidden))
    if len(set(output)) < len(output) or not set(output) <= set().union(*inputs):
        raise ValueError(f"each letter of the result must occur once, and in an input, got {equation!r}")
    return inputs, output


def _labels(text: str, hidden: int) -> list[str]:
    before, ellipsis, after = text.partition(_ELLIPSIS)
    if not all(c.isascii() and c.isalpha() for c in before + after):
        raise ValueError(f"each term must be letters and at most one '...', got {text!r}")
    return [*before, *map(str, range(-hidden, 0) if ellipsis else ()), *after]


def _diagonals(term: _Term) -> _Term:
    """Keep the elements whose axes of one label have one index."""
    for label in dict.fromkeys(term.labels):
        axes = [axis for axis, other in enumerate(term.labels) if other == label]
        if len(axes) == 1:
            continue
        if len({term.x.shape[axis] for axis in axes}) > 1:
            raise ValueError(f"the axes named {label!r} must have one size, got shape {term.x.shape}")
        size, rest = term.x.shape[axes[0]], [axis for axis in range(term.x.ndim) if axis not in axes]
        moved = transpose(term.x, axes + rest)
        merged = reshape(moved, (size ** len(axes), *moved.shape[len(axes) :]))
        diagonal = merged[:: sum(size**power for power in range(len(axes)))]
        term = _Term(diagonal, [label, *(term.labels[axis] for axis in rest)])
    return term


def _sizes(terms: list[_Term]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for term in terms:
        for label, size in zip(term.labels, term.x.shape, strict=True):
            if sizes.setdefault(label, size) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                name = label if label.isalpha() else _ELLIPSIS
                raise ValueError(f"the axes named {name!r} must have one size, got {sizes[label]} and {size}")
    return sizes


def _without_broadcast_axes(term: _Term, sizes: dict[str, int]) -> _Term:
    labels = [label for label, size in zip(term.labels, term.x.shape, strict=True) if size == sizes[label]]
    return term if labels == term.labels else _Term(reshape(term.x, [sizes[c] for c in labels]), labels)


def _needed(terms: list[_Term], output: list[str]) -> set[str]:
    return set(output).union(*(term.labels for term in terms))


def _cheapest_pair(terms: list[_Term], output: list[str], sizes: dict[str, int]) -> tuple[int, int]:
    """The two terms whose product frees the most memory."""

    def growth(pair: tuple[int, int]) -> int:
        a, b = (terms[i] for i in pair)
        kept = _needed([term for i, term in enumerate(terms) if i not in pair], output)
        return math.prod(sizes[label] for label in kept & {*a.labels, *b.labels}) - a.x.size - b.x.size

    return min(itertools.combinations(range(len(terms)), 2), key=growth)


def _summed(term: _Term, kept: set[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    return (
        _Term(reductions.sum(term.x, axes), [label for label in term.labels if label in kept])
        if axes
        else term
    )


def _product(a: _Term, b: _Term, kept: set[str], sizes: dict[str, int]) -> _Term:
    a, b = _summed(a, kept.union(b.labels)), _summed(b, kept.union(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    left, right = a.arranged(batch, rows, inner), b.arranged(batch, inner, columns)
    if inner and not rows and not columns and has_row_dots(left, right):
        product = row_dots(left, reshape(right, left.shape))
    elif not inner:
        product = mul(left, right)
    elif rows or columns:
        product = matmul(left, right)
    else:  # a batch of dot products, which would be a batch of 1 x 1 results for matmul
        product = reductions.sum(mul(left, reshape(right, left.shape)), -1)
    labels = batch + rows + columns
    return _Term(reshape(product, [sizes[label] for label in labels]), labels)
