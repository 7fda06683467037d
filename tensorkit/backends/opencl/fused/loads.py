"""The source of a fused kernel's loads, each in the cheapest form that its strides and window allow."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tensorkit.backends.opencl.fused.words import Numbers
from tensorkit.backends.opencl.runtime.arguments import macro
from tensorkit.core.plan import Shape, Spec
from tensorkit.geometry.fused import Load
from tensorkit.geometry.layout import strides_of


class Read(NamedTuple):
    quad: str  # an expression
    setup: str = ""  # statements that come before it
    needs_coordinates: bool = False


class Loads:
    """The coordinate along an axis is `x<axis>`: of a quad's first element, or a vector of all four."""

    def __init__(self, shape: Shape, inputs: Sequence[Spec], adjacent: bool, numbers: Numbers) -> None:
        self._shape, self._inputs, self._adjacent, self._numbers = shape, inputs, adjacent, numbers
        self._axes = [axis for axis, size in enumerate(shape) if size != 1]
        self._is_in_line = adjacent and shape[-1] % 4 == 0  # whether a quad lies along the last axis
        self._divisors: dict[int, str] = {}

    def is_one_value(self, load: Load) -> bool:
        return not any(load.strides[axis] for axis in self._axes) and not self._cut_axes(load)

    def of_row(self, load: Load) -> Read:
        """A load that is the same all along a row, or everywhere."""
        return self._whole_quad(load, is_vector=False)._replace(needs_coordinates=not self.is_one_value(load))

    def of_quad(self, load: Load) -> Read:
        dense = strides_of(self._shape)
        if not self._cut_axes(load) and all(load.strides[axis] == dense[axis] for axis in self._axes):
            offset = self._numbers.index(load.offset)
            if self._adjacent and load.offset % 4 == 0:
                return Read(self._converted(load, "QUAD_AT({type}, {x}, " + offset + " + SAFE_START)"))
            setup = f"const index4 at = {offset} + SAFE_PLACES;"
            return Read(self._converted(load, "GATHER({type}, {x}, at)"), setup)
        *outer, step = load.strides
        is_vector = step == 1 and not any(each % 4 for each in (load.offset, *outer))
        if self._is_in_line and (is_vector or step == 0) and not any(edge % 4 for edge in load.window[-1]):
            return self._whole_quad(load, is_vector)
        return self._gathered(load)

    def coordinates(self, reads: Iterable[Read], of_row: bool) -> list[str]:
        """The statements that give these reads their coordinates."""
        if not any(read.needs_coordinates for read in reads):
            return []
        kind, divmod, flat = "index4", "divmod_each", "SAFE_PLACES"
        if of_row or self._is_in_line:
            kind, divmod, flat = "index_t", "divmod", "share.row" if of_row else "SAFE_START"
        first, *rest = self._axes
        self._divisors = self._divisors or {axis: self._numbers.divisor(self._shape[axis]) for axis in rest}
        steps = [
            f"const {kind} x{axis} = {divmod}(&x{first}, {self._divisors[axis]});" for axis in rest[::-1]
        ]
        return [f"{kind} x{first} = {flat};", *steps]

    def _whole_quad(self, load: Load, is_vector: bool) -> Read:
        """One aligned vector, or one element four times, that is all inside the window or all outside."""
        names = {axis: f"x{axis}" for axis in self._axes}
        quad = "(T)1"
        if load.source is not None:
            at = self._position(load, names)
            text = "QUAD_AT({type}, {x}, " + at + ")" if is_vector else "({type}4)({x}[" + at + "])"
            quad = self._converted(load, text)
        inside = self._inside(load, names)
        return Read(f"{inside} ? {quad} : (T)0" if inside else quad, "", True)

    def _gathered(self, load: Load) -> Read:
        names = {axis: f"(index4)(x{axis})" for axis in self._axes}
        if self._is_in_line:
            names[self._axes[-1]] = f"(x{self._axes[-1]} + NEIGHBOURS)"
        inside = self._inside(load, names)
        setup = f"const index4 inside = {inside};" if inside else ""
        if load.source is None:
            return Read("convert_int4(inside) ? (T)1 : (T)0", setup, True)
        setup += f" const index4 at = (index4)({self._position(load, names)});"
        text = "GATHER_INSIDE({type}, {x}, at, inside)" if inside else "GATHER({type}, {x}, at)"
        return Read(self._converted(load, text), setup, True)

    def _position(self, load: Load, names: dict[int, str]) -> str:
        terms = [self._numbers.index(load.offset)]
        for axis, name in names.items():
            if step := load.strides[axis]:
                is_unit = step == 1 and axis == self._axes[-1]
                terms.append(name if is_unit else f"{name} * {self._numbers.index(step)}")
        return " + ".join(terms)

    def _inside(self, load: Load, names: dict[int, str]) -> str:
        tests = []
        for axis in self._cut_axes(load):
            begin, end = map(self._numbers.index, load.window[axis])
            tests.append(f"({names[axis]} >= {begin}) & ({names[axis]} < {end})")
        return " & ".join(tests)

    def _cut_axes(self, load: Load) -> list[int]:
        return [axis for axis in self._axes if load.window[axis] != (0, self._shape[axis])]

    def _converted(self, load: Load, text: str) -> str:
        assert load.source is not None
        dtype = self._inputs[load.source].dtype
        return f"from_{dtype.name}({text.format(type=macro(dtype), x=f'in{load.source}')})"
