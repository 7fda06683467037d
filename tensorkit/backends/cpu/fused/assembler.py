"""From a fused kernel's values to the passes and steps of src_c/kernels/fused/."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from tensorkit.backends.cpu.boundary import Table, constant
from tensorkit.geometry.fused import Apply, Constant, Fused, Load, Reduce

# The step that does the same with its operands the other way round.
_SWAPPED = {name: name for name in ("Add", "Multiply", "MulNoNan", "SquaredDifference", "Equal", "NotEqual")}
_SWAPPED |= {"Sub": "SubFrom", "RealDiv": "RealDivInto", "Xdivy": "XdivyInto"}
_SWAPPED |= {"Less": "Greater", "Greater": "Less", "LessEqual": "GreaterEqual", "GreaterEqual": "LessEqual"}
_REDUCTIONS = {"Sum": "SUM", "Max": "MAXIMUM", "Min": "MINIMUM"}
_LOAD, _CONSTANT, _TILE, _BLOCK = range(4)  # the kinds of place, in the order of their table

Place = tuple[int, int]  # a kind, and which one of it


class _Pass(NamedTuple):
    kind: int
    op: int
    source: int
    target: int


class _Op(NamedTuple):
    """Makes a value, or with the name "Output" writes the output of that number."""

    name: str
    args: tuple[int, ...]
    result: int


class Assembler:
    """Passes are numbered: the even ones run on rows and the odd ones on elements.

    `rowwise` says which values have one number for each row, and `single` which loads have one for a tile.
    With `by_row`, passes on elements take a row at a time. The loads in `whole` are of integers.
    """

    def __init__(
        self, g: Fused, rowwise: list[bool], single: set[int], whole: set[int], by_row: bool
    ) -> None:
        self._by_row, self._whole = by_row, whole
        self.constants: list[float] = []
        self.passes: list[_Pass] = []
        self.tiles = self.blocks = 0
        self._rowwise, self._single = list(rowwise), set(single)
        self._ready = [0] * len(g.values)  # the first pass that can read each value
        self._places: dict[int, Place] = {}
        self._ops: dict[int, list[_Op]] = defaultdict(list)
        self._after: dict[int, list[tuple[str, _Op]]] = defaultdict(list)  # what follows each pass
        self._copies: dict[tuple[str, int, bool], int] = {}
        self._steps: list[tuple[int, Place, Place | int]] = []
        self._free: list[Place] = []
        self._schedule(g)
        self._lasting = self._values_between_passes()
        self._assemble()

    def steps(self) -> Table:
        ops, second, third = zip(*self._steps or [(2 * constant("OP_End"), (_LOAD, 0), 0)], strict=True)
        return {"op": ops, "b": [*map(self._number, second)], "c": [*map(self._number, third)]}

    def _schedule(self, g: Fused) -> None:
        outputs = defaultdict(list)
        for number, store in enumerate(g.stores):
            outputs[store.value].append((number, store.per_row))
        self._load_count = 0
        for at, value in enumerate(g.values):
            if isinstance(value, Load):
                self._places[at] = _LOAD, self._load_count
                self._load_count += 1
            elif isinstance(value, Constant):
                self._places[at] = _CONSTANT, len(self.constants)
                self.constants.append(value.value)
                self._single.add(at)
            elif isinstance(value, Apply):
                operand = self._in_memory if _is_call(value.op) else self._operand
                args = tuple(operand(arg, self._rowwise[at]) for arg in value.args)
                self._ready[at] = self._add(_Op(self._step_name(g, value), args, at), self._rowwise[at])
            elif g.parts:
                for number, _ in outputs.pop(at):
                    self._reduce("ACCUMULATE", value, number)
            else:
                self._ready[at] = self._reduce("REDUCE_ROWS", value, at) + 1
            for number, per_row in outputs.get(at, ()):
                self._add(_Op("Output", (self._operand(at, per_row),), number), per_row)

    def _step_name(self, g: Fused, value: Apply) -> str:
        """Scaling pixels, as by 255, needs no divider: see `divide_whole` in steps.h."""
        if value.op == "RealDiv" and value.args[0] in self._whole:
            divisor = g.values[value.args[1]]
            number = divisor.value if isinstance(divisor, Constant) else 0
            if 2**-32 <= number <= 2**32 and (math.frexp(number)[0] * 2**16).is_integer():
                return "DivWhole"
        return value.op

    def _add(self, op: _Op, on_rows: bool) -> int:
        number = max(self._ready[arg] for arg in op.args)
        number += number % 2 == on_rows
        self._ops[number].append(op)
        return number

    def _reduce(self, kind: str, value: Reduce, result: int) -> int:
        source = self._in_memory(value.args[0], False)
        number = self._ready[source] | 1
        self._after[number].append((kind, _Op(_REDUCTIONS[value.op], (source,), result)))
        return number

    def _operand(self, value: int, on_rows: bool) -> int:
        """The value in a form that a pass on rows, or one on elements, can read."""
        if on_rows or not self._rowwise[value] or value in self._single:
            return value
        return self._copy("SPREAD_ROWS", value, False)

    def _in_memory(self, value: int, on_rows: bool) -> int:
        """The same, for a function that takes arrays."""
        value = self._operand(value, on_rows)
        return self._copy("Load", value, on_rows) if value in self._single else value

    def _copy(self, how: str, value: int, on_rows: bool) -> int:
        if (key := (how, value, on_rows)) not in self._copies:
            self._copies[key] = copy = len(self._ready)
            self._rowwise.append(on_rows)
            if how == "Load":
                self._ready.append(self._add(_Op(how, (value,), copy), on_rows))
            else:
                self._after[self._ready[value]].append((how, _Op("SUM", (value,), copy)))
                self._ready.append(self._ready[value] + 1)
                if self._by_row:
                    self._single.add(copy)
        return self._copies[key]

    def _values_between_passes(self) -> set[int]:
        """Those that need a buffer for the whole tile."""
        lasting = {op.args[0] for ops in self._after.values() for _, op in ops}
        for number, ops in self._ops.items():
            lasting.update(arg for op in ops for arg in op.args if self._ready[arg] != number)
        return lasting

    def _assemble(self) -> None:
        passes: list[tuple[str, int, Place | int, Place | int]] = []
        for number in sorted({*self._ops, *self._after}):
            if ops := self._ops.get(number):
                passes.append(("ON_ELEMENTS" if number % 2 else "ON_ROWS", 0, len(self._steps), 0))
                self._assemble_pass(ops)
            for kind, op in self._after.get(number, ()):
                target = op.result if kind == "ACCUMULATE" else self._new_place(op.result, lasting=True)
                passes.append((kind, constant(op.name), self._places[op.args[0]], target))
        self.passes = [_Pass(constant(kind), op, *map(self._number, ends)) for kind, op, *ends in passes]

    def _assemble_pass(self, ops: list[_Op]) -> None:
        uses, held = Counter(arg for op in ops for arg in op.args), -1
        for name, args, result in ops:
            if name == "Multiply" and args[0] == args[1]:
                uses[args[0]] -= 1
                name, args = "Square", args[:1]
            elif name in _SWAPPED and args[1] == held:
                name, args = _SWAPPED[name], args[::-1]
            is_call = _is_call(name)
            from_registers = args[0] == held and not is_call
            if not (from_registers and name == "Output"):
                self._keep(held, uses[held] - from_registers)
            if not from_registers and not is_call:
                self._step("Load", args[0])
            if name == "Output":
                self._steps.append((2 * constant("OP_Output"), (_LOAD, 0), result))
            elif name != "Load":
                self._step(name, *((args[0], args[-1]) if is_call else args[1:]))
            held = args[0] if name == "Output" else result
            for arg in args:
                uses[arg] -= 1
                if not uses[arg] and (place := self._places.get(arg)) and place[0] == _BLOCK:
                    self._free.append(place)
        self._keep(held, 0)
        self._step("End")

    def _keep(self, value: int, uses: int) -> None:
        """Store the value in the registers, if it is still needed."""
        if value not in self._places and (uses > 0 or value in self._lasting):
            self._steps.append((2 * constant("OP_Keep"), self._new_place(value, value in self._lasting), 0))

    def _step(self, name: str, *operands: int) -> None:
        second, third = [*(self._places[value] for value in operands), (_LOAD, 0), (_LOAD, 0)][:2]
        is_single = bool(operands) and operands[0] in self._single
        self._steps.append((2 * constant(f"OP_{name}") + is_single, second, third))

    def _new_place(self, value: int, lasting: bool) -> Place:
        if lasting:
            place, self.tiles = (_TILE, self.tiles), self.tiles + 1
        elif self._free:
            place = self._free.pop()
        else:
            place, self.blocks = (_BLOCK, self.blocks), self.blocks + 1
        self._places[value] = place
        return place

    def _number(self, place: Place | int) -> int:
        if isinstance(place, int):
            return place
        return sum((self._load_count, len(self.constants), self.tiles)[: place[0]]) + place[1]


def _is_call(name: str) -> bool:
    return constant(f"OP_{name}") >= constant("OP_Pow")
