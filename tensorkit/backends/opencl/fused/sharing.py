"""How the elements of a fused kernel are shared among work-items."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tensorkit.backends.opencl.shared.lanes import specialising
from tensorkit.core.plan import Spec, ceil_div, round_up
from tensorkit.geometry.fused import Fused, Load

_MOST_QUADS = 4
_BYTES_IN_FLIGHT = 32  # from each item, which keeps a GPU's memory busy
_MOST_UNROLLED = 256  # values times quads. Longer code builds slowly and runs out of registers
_PART_STEP = 128  # parts start on whole cache lines


class Sharing(NamedTuple):
    """opencl/fused/fused.cl explains the words."""

    adjacent: bool
    quads: int
    one_turn: bool  # whether an item takes all its quads at once, and so keeps them between reductions
    items: int
    lines: int = 0
    lanes: int = 1
    chunk: int = 0


def sharing_of(g: Fused, inputs: Sequence[Spec], most_lanes: int) -> Sharing:
    count, length, quads = math.prod(g.shape), g.row_length, _quads_to_stream(g, inputs)
    if not g.row_axes:
        return Sharing(True, quads, True, ceil_div(count, 4 * quads))
    adjacent, lines = length % 4 == 0 or length == count, count // length * (g.parts or 1)
    chunk = round_up(ceil_div(length, g.parts), _PART_STEP) if g.parts else length
    lanes = min(1 << (ceil_div(chunk, 4 * _MOST_QUADS) - 1).bit_length(), most_lanes)
    kept = 1 if length <= 4 else _MOST_QUADS
    one_turn = not g.parts and length <= 4 * kept * lanes and kept <= _most_quads(g)
    return Sharing(adjacent, kept if one_turn else quads, one_turn, lines * lanes, lines, lanes, chunk)


def _most_quads(g: Fused) -> int:
    return max(min(_MOST_UNROLLED // len(g.values), _MOST_QUADS), 1) if specialising() else 1


def _quads_to_stream(g: Fused, inputs: Sequence[Spec]) -> int:
    """Enough that the loads which are not broadcast, and so come from memory, fill the wait for it."""
    streams = {
        value.source
        for value in g.values
        if isinstance(value, Load)
        and all(step or size == 1 for step, size in zip(value.strides, g.shape, strict=True))
    }
    per_quad = sum(4 * inputs[source].dtype.itemsize for source in streams if source is not None)
    return max(min(_BYTES_IN_FLIGHT // max(per_quad, 1), _most_quads(g)), 1)
