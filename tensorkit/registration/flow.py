"""The search for a field of displacements on one level.

The field is held at nodes that are two of the level's pixels apart, in units of that distance. It is added to
a start, so only the departure from the start has to be smooth.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorkit.core.dtypes import FLOAT32, Array
from tensorkit.core.tensor import Tensor, wrap
from tensorkit.ops.elementwise.arithmetic import maximum, minimum
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.logic import where
from tensorkit.ops.layout.fill import ones, zeros
from tensorkit.ops.layout.rearrange import broadcast_to, stack
from tensorkit.ops.reduce import reductions
from tensorkit.ops.warp.sampling import sample
from tensorkit.registration import flow_solver, flow_terms, planes
from tensorkit.registration.flow_terms import FindTerms, Terms
from tensorkit.registration.losses import Loss
from tensorkit.registration.planes import Planes, compile_if_large, total
from tensorkit.registration.pyramid import Level, resampling

_TIE = 4.0  # between neighbouring nodes at a smoothness of 1, beside an image's stiffness of about 1
_SETTLED = 0.03  # the mean step at which a level is done, in its pixels
_JUMPS = (4, 2)  # nodes
_LEAST_STRETCH, _MOST_STRETCH = 0.4, 1.7  # of a length, by a field that is not torn
_MOST_MEASURED = {2: 80, 3: 24}  # nodes along each axis, at which the stretch is measured
_CLEARLY = 0.8  # of a node's misfit: a neighbour's displacement must leave less


def _numbers(values: Sequence[float] | Array) -> Planes:
    """As tensors, so that new values need no new trace."""
    return [wrap(np.array(x, FLOAT32)) for x in values]


class Start(NamedTuple):
    """Where each place in the fixed world lies in the moving one, before the search."""

    matrix: Array
    rest: Planes | None = None  # what a field adds to the matrix, at the fixed image's own pixels

    @staticmethod
    def of_field(positions: Tensor, moving_spacing: Array, fixed_to_world: Array) -> Start:
        *sides, rank = positions.shape
        some = tuple(slice(None, None, 1 + n // 32) for n in sides)
        places = np.indices(positions[some].shape[:-1]).reshape(rank, -1).T * [part.step for part in some]
        sources = np.c_[planes.moved(fixed_to_world, places[:, ::-1]), np.ones(len(places))]
        matrix = np.eye(rank + 1)
        matrix[:-1] = np.linalg.lstsq(
            sources, positions[some].numpy().reshape(-1, rank) * moving_spacing, None
        )[0].T
        fitted = Start(matrix).positions(np.eye(rank + 1), fixed_to_world, sides)
        return Start(matrix, [positions[..., k] * float(moving_spacing[k]) - fitted[k] for k in range(rank)])

    def positions(self, moving_to_world: Array, fixed_to_world: Array, sides: Sequence[int]) -> Planes:
        """For each pixel of one grid, its position among those of the other."""
        places = list(map(wrap, planes.coordinates(sides)))
        matrix = np.linalg.solve(moving_to_world, self.matrix @ fixed_to_world)
        *found, divisor = (
            total([u * a for u, a in zip(places, row, strict=False)]) + row[-1] for row in matrix.tolist()
        )
        if matrix[-1, :-1].any():
            found = [x / divisor for x in found]
        if self.rest is not None:
            sizes = np.diag(moving_to_world).tolist()
            found = [
                x + planes.resized(d, sides) / size
                for x, d, size in zip(found, self.rest, sizes, strict=False)
            ]
        return [broadcast_to(x, sides) for x in found]

    def linear(self, place: Array) -> Array:
        """How a small step in the fixed world moves a position in the moving one, near `place`."""
        sent, last = planes.moved(self.matrix, place), self.matrix[-1]
        slopes: Array = (self.matrix[:-1, :-1] - np.outer(sent, last[:-1])) / (last[:-1] @ place + last[-1])
        return slopes


class Comparison(NamedTuple):
    """What a field is judged by."""

    warped: Array
    fixed: Array
    weights: Array
    torn: float


def _displaced(start: Planes, field: Planes, factors: list[Planes]) -> Planes:
    steps = [planes.resized(d, start[0].shape) for d in field]
    return [
        x + total([d * a for d, a in zip(steps, row, strict=True)])
        for x, row in zip(start, factors, strict=True)
    ]


class _View(NamedTuple):
    """What `_read` needs of a level."""

    start: Planes
    factors: list[Planes]  # from the field's units to the moving picture's pixels
    moving_usable: Tensor | None
    fixed_usable: Tensor | None


@compile_if_large
def _read(plane: Tensor, view: _View, field: Planes) -> tuple[Tensor, Tensor]:
    """The moving plane under a field, and 1 where both images have a value to compare."""
    positions = _displaced(view.start, field, view.factors)
    sides = plane.shape[: len(field)][::-1]
    margins = [minimum(x, (n - 1) - x) for x, n in zip(positions, sides, strict=True)]
    weights = minimum(maximum(minimum(minimum(margins[0], margins[1]), margins[-1]), 0), 1)
    places = stack(positions, -1)
    if view.moving_usable is not None:
        weights = weights * converted(sample(view.moving_usable, places) > 0.5, FLOAT32)
    if view.fixed_usable is not None:
        weights = weights * view.fixed_usable
    return sample(plane, places, fill_mode="nearest"), weights


def _at_nodes(find: FindTerms, compared: Planes, nodes: tuple[int, ...], spans: Planes) -> Terms:
    terms, pairs = find(*compared), itertools.combinations_with_replacement(spans, 2)
    return Terms(
        [planes.resized(x, nodes) * span for x, span in zip(terms.pull, spans, strict=True)],
        [planes.resized(x, nodes) * (a * b) for x, (a, b) in zip(terms.stiffness, pairs, strict=True)],
    )


_compiled_at_nodes = compile_if_large(_at_nodes)


@compile_if_large
def _better(
    level: Planes, view: _View, field: Planes, misfit: Tensor | None, other: Planes
) -> tuple[Planes, Tensor]:
    """At each node `other`, if it fits clearly better than `field`, whose misfit is known."""
    warped, weights = _read(level[0], view, other)
    errors = flow_terms.mismatch(warped, level[1], weights)
    theirs = planes.blurred(planes.resized(errors, field[0].shape), [1.5] * len(field))
    if misfit is None:
        return other, theirs
    is_better = theirs < misfit * _CLEARLY
    return [where(is_better, a, b) for a, b in zip(other, field, strict=True)], where(
        is_better, theirs, misfit
    )


class Stage:
    """The field on one level, which begins as the coarser stage's. `is_coarse` says that two finer follow."""

    def __init__(self, level: Level, start: Start, coarser: Stage | None, is_coarse: bool) -> None:
        self.level, self._start, self._is_coarse = level, start, is_coarse
        fixed = level.fixed
        self._nodes = tuple(max((n + 1) // 2, min(n, 6)) for n in fixed.grey.shape)
        self._spans = np.diag(resampling(fixed.grey.shape, self._nodes))[:-1]  # of a node, in pixels
        self._sizes = self._spans * fixed.pixel  # and in the world
        view = self._grids(level.moving.to_world, fixed.to_world, fixed.grey.shape)
        self._view = _View(*view, level.moving.usable, fixed.usable)
        self._field = [zeros(self._nodes) for _ in self._nodes]
        if coarser is not None:
            pairs = zip(coarser._field, (coarser._sizes / self._sizes).tolist(), strict=True)
            self._field = [planes.resized(x, self._nodes) * ratio for x, ratio in pairs]
        self.last_step = math.inf

    def _grids(self, moving: Array, fixed: Array, sides: Sequence[int]) -> tuple[Planes, list[Planes]]:
        factors = self._start.linear(self.level.fixed.centre) * self._sizes / np.diag(moving)[:-1, None]
        return self._start.positions(moving, fixed, sides), list(map(_numbers, factors))

    def positions(self, moving_to_world: Array, fixed_to_world: Array, sides: Sequence[int]) -> Tensor:
        start, factors = self._grids(moving_to_world, fixed_to_world, sides)
        return stack(_displaced(start, self._field, factors), -1)

    def compared(self) -> Comparison:
        warped, weights = _read(self.level.moving.grey, self._view, self._field)
        return Comparison(warped.numpy(), self.level.fixed.grey.numpy(), weights.numpy(), self._torn(weights))

    def _torn(self, weights: Tensor) -> float:
        """The share of the compared nodes at which the field folds, or stretches as no smooth one does."""
        some = tuple(slice(None, None, 1 + n // _MOST_MEASURED[self.level.rank]) for n in self._nodes)
        steps = (self._sizes[::-1] * [part.step for part in some]).tolist()
        rows = [
            np.stack(np.gradient(x.numpy()[some] * size, *steps)[::-1], -1)
            for x, size in zip(self._field, self._sizes, strict=True)
        ]
        counted = planes.resized(weights, self._nodes).numpy()[some] > 0.5
        slopes = np.stack(rows, -2)[counted] + np.eye(len(rows))
        squares = np.linalg.eigvalsh(np.einsum("nki,nkj->nij", slopes, slopes))
        is_torn = (squares[:, 0] < _LEAST_STRETCH**2) | (squares[:, -1] > _MOST_STRETCH**2)
        return float((is_torn | (np.linalg.det(slopes) < 0)).sum() / max(len(slopes), 1))

    def refine(self, loss: Loss, smoothness: float, limit: int, caller: str) -> int:
        """Gives the number of steps."""
        plane, target, find = flow_terms.terms_of(loss, self.level, self._is_coarse, caller)
        at_nodes = _compiled_at_nodes if find in flow_terms.COMPILED else _at_nodes
        sizes = self._sizes / self._sizes.min()
        ties, spans = _numbers(_TIE * smoothness / sizes[::-1] ** 2), _numbers(self._spans)
        caution, change = ones(self._nodes), Planes()
        for count in range(1, limit + 1):
            warped, weights = _read(plane, self._view, self._field)
            terms = at_nodes(find, [warped, target, weights], self._nodes, spans)
            terms = terms._replace(stiffness=[x * caution for x in terms.stiffness])
            last, change = change, flow_solver.change_of(self._field, terms, ties, _numbers(sizes))
            caution = flow_solver.caution_after(caution, change, last or change)
            self._field = [x + d for x, d in zip(self._field, change, strict=True)]
            self.last_step = reductions.mean(
                total([(d * n) ** 2 for d, n in zip(change, spans, strict=True)]) ** 0.5
            ).item()
            if self.last_step < _SETTLED:
                return count
        return limit

    def spread(self) -> None:
        """Let each node take a neighbour's displacement where that fits better.

        Coarse levels blur the field across the edges of things, too far for small steps to mend.
        """
        greys = [picture.grey for picture in self.level]
        field, misfit = _better(greys, self._view, self._field, None, self._field)
        for jump, step, sign in itertools.product(_JUMPS, np.eye(len(field)), (1, -1)):
            shift = planes.scale_and_shift(1, step * jump * sign)
            other = [planes.warped(x, shift, self._nodes) for x in field]
            field, misfit = _better(greys, self._view, field, misfit, other)
        self._field = field
