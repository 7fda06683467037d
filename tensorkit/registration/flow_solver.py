"""The smooth field that best meets a loss's terms.

A field is a list of planes, one for each of x, y and perhaps z. Its roughness is the sum of the squared
differences between neighbours, or of their sizes where they are large, so that it may break at an object's
edge.
"""

from __future__ import annotations

import itertools

from tensorkit.core.tensor import Tensor
from tensorkit.ops.elementwise.arithmetic import maximum, minimum
from tensorkit.ops.elementwise.logic import where
from tensorkit.ops.elementwise.unary import rsqrt
from tensorkit.ops.layout.rearrange import pad
from tensorkit.ops.reduce import reductions
from tensorkit.registration.flow_terms import Terms
from tensorkit.registration.planes import Planes, compile_if_large, total

_BREAK = 0.2  # a stretch beyond which roughness costs its size, and no longer its square
_STEPS = 8
_DAMPING = 0.01  # holds still what neither the images nor the neighbours move
_LONGEST_STEP = 0.75  # nodes, along each axis


def _ends(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    before, after = (x[(slice(None),) * axis + (part,)] for part in (slice(-1), slice(1, None)))
    return before, after


def _at_nodes(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """From a value for each link along an axis, that of the link before each node and of the one after."""
    before, after = (
        pad(x, [ends if at == axis else (0, 0) for at in range(x.ndim)]) for ends in ((1, 0), (0, 1))
    )
    return before, after


def _differences(x: Tensor, axis: int) -> Tensor:
    before, after = _ends(x, axis)
    return after - before


def _tension(x: Tensor, links: Planes) -> Tensor:
    """The roughness's gradient."""
    pairs = (_at_nodes(_differences(x, axis) * link, axis) for axis, link in enumerate(links))
    return total([before - after for before, after in pairs])


def _times(triangle: Planes, vector: Planes) -> Planes:
    axes = range(len(vector))
    entries = dict(zip(itertools.combinations_with_replacement(axes, 2), triangle, strict=True))
    return [total([entries[min(i, j), max(i, j)] * vector[j] for j in axes]) for i in axes]


def _inverse(triangle: Planes) -> Planes:
    if len(triangle) == 3:
        a, b, c = triangle
        cofactors = [c, -b, a]
    else:
        a, b, c, d, e, f = triangle
        cofactors = [d * f - e * e, c * e - b * f, b * e - c * d, a * f - c * c, b * c - a * e, a * d - b * b]
    rank = 2 if len(triangle) == 3 else 3
    scale = 1 / total([x * y for x, y in zip(triangle[:rank], cofactors, strict=False)])
    return [x * scale for x in cofactors]


def _dot(a: Planes, b: Planes) -> Tensor:
    return reductions.sum(total([x * y for x, y in zip(a, b, strict=True)]))


def _plus_on_diagonal(triangle: Planes, x: Tensor | float, rank: int) -> Planes:
    places = itertools.combinations_with_replacement(range(rank), 2)
    return [entry + x if i == j else entry for entry, (i, j) in zip(triangle, places, strict=True)]


@compile_if_large
def _begin(
    field: Planes, pull: Planes, stiffness: Planes, weights: Planes, sizes: Planes
) -> tuple[Planes, ...]:
    links = []
    for axis, weight in enumerate(weights):
        stretch = total([(_differences(x, axis) * size) ** 2 for x, size in zip(field, sizes, strict=True)])
        links.append(weight * rsqrt(1 + stretch / (_BREAK * sizes[-1 - axis]) ** 2))
    stiffness = _plus_on_diagonal(stiffness, _DAMPING, len(field))
    ties = total([total(_at_nodes(link, axis)) for axis, link in enumerate(links)])
    inverse = _inverse(_plus_on_diagonal(stiffness, ties, len(field)))
    residual = [-force - _tension(x, links) for force, x in zip(pull, field, strict=True)]
    direction = _times(inverse, residual)
    return stiffness, links, inverse, [x * 0 for x in field], residual, direction, [_dot(residual, direction)]


@compile_if_large
def _step(
    stiffness: Planes,
    links: Planes,
    inverse: Planes,
    change: Planes,
    residual: Planes,
    direction: Planes,
    size: Planes,
) -> tuple[Planes, ...]:
    """One of preconditioned conjugate gradients."""
    response = [x + _tension(d, links) for x, d in zip(_times(stiffness, direction), direction, strict=True)]
    length = size[0] / (_dot(direction, response) + 1e-30)
    change = [x + d * length for x, d in zip(change, direction, strict=True)]
    residual = [r - x * length for r, x in zip(residual, response, strict=True)]
    ahead = _times(inverse, residual)
    new_size = _dot(residual, ahead)
    direction = [x + d * (new_size / (size[0] + 1e-30)) for x, d in zip(ahead, direction, strict=True)]
    return change, residual, direction, [new_size]


@compile_if_large
def caution_after(caution: Tensor, change: Planes, last: Planes) -> Tensor:
    """A factor for the stiffness, which grows wherever a step undoes the one before."""
    undoes = total([a * b for a, b in zip(change, last, strict=True)]) < 0
    return where(undoes, caution * 2, maximum(caution * 0.8, 1))


def change_of(field: Planes, terms: Terms, weights: Planes, sizes: Planes) -> Planes:
    """What to add to a field. `weights` tie the neighbours along each axis, and `sizes` are a node's."""
    stiffness, links, inverse, *state = _begin(field, terms.pull, terms.stiffness, weights, sizes)
    for _ in range(_STEPS):
        state = list(_step(stiffness, links, inverse, *state))
    return [minimum(maximum(x, -_LONGEST_STEP), _LONGEST_STEP) for x in state[0]]
