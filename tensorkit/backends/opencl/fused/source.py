"""Writing a fused kernel's values as the defines that opencl/fused/fused.cl takes.

Each reduction that needs another's result takes a further pass over the row. What is the same all along a
row is `v<number>`, and is computed between the passes. Any other value is `v<number>[k]`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from tensorkit.backends.opencl.fused.loads import Loads, Read
from tensorkit.backends.opencl.fused.sharing import Sharing
from tensorkit.backends.opencl.fused.words import Numbers
from tensorkit.backends.opencl.runtime.arguments import macro
from tensorkit.backends.opencl.shared.elements import TYPE_DEFINES
from tensorkit.core.plan import Spec
from tensorkit.geometry.fused import Apply, Constant, Fused, Load, Reduce
from tensorkit.geometry.op_table import ROWS

_EXPRESSIONS = {
    name: f"({row.floats}) ? (T)1 : (T)0" if row.rule == "test" else row.floats for name, row in ROWS.items()
}
_EXPRESSIONS |= {
    "Add": "plus(a, b)",
    "Sub": "plus(a, -b)",
    "Pow": f"all(b == 2) ? a * a : ({ROWS['Pow'].floats})",  # a choice between vectors computes both
    # NaN and fractions give +0. Mesa would drop an addition of 0, which elsewhere turns -0 into 0.
    "Truncate": "fabs(a) >= 1 ? trunc(a < b ? b : a > c ? c : a) : (T)0",
}


def defines_of(g: Fused, inputs: Sequence[Spec], sharing: Sharing, numbers: Numbers) -> dict[str, Any]:
    """They depend only on the kernel's structure. Everything else goes into `numbers`."""
    body = _Body(g, inputs, sharing, numbers).lines()
    first, *others = (f"global {macro(s.spec.dtype)} *restrict out{n}" for n, s in enumerate(g.stores))
    read = [f"global const {macro(spec.dtype)} *restrict in{n}" for n, spec in enumerate(inputs)]
    table = ["global const uint *restrict table"] * bool(numbers.table)
    operands = {
        v.op: ", ".join(("T a", "T b", "T c")[: len(v.args)]) for v in g.values if isinstance(v, Apply)
    }
    ops = [f"INLINE T op_{op}({names}) {{ return {_EXPRESSIONS[op]}; }}" for op, names in operands.items()]
    return {
        **TYPE_DEFINES,
        "PARAMETERS": ", ".join([first, *read, *others, *table, "Numbers numbers"]),
        "OPS": " \\\n".join(ops),
        "BODY": " \\\n".join(body),
        "WORDS": len(numbers.passed) // 4,
        "ADJACENT": sharing.adjacent,
        "QUADS": sharing.quads,
    }


class _Body:
    def __init__(self, g: Fused, inputs: Sequence[Spec], sharing: Sharing, numbers: Numbers) -> None:
        self._g, self._sharing, self._numbers = g, sharing, numbers
        self._loads = Loads(g.shape, inputs, sharing.adjacent, numbers)
        self._rowwise = g.rowwise() if g.row_axes else self._same_everywhere()
        self._levels: list[int] = []  # how many passes come before each value
        for value in g.values:
            before = max(self._levels[arg] for arg in value.args) if isinstance(value, Apply | Reduce) else 0
            self._levels.append(before + isinstance(value, Reduce))
        self._reads: dict[int, Read] = {}
        self._kept: set[int] = set()
        self._exchanges = 0

    def lines(self) -> list[str]:
        lines = self._share()
        lines += [f"T v{at}{'' if same else '[QUADS]'};" for at, same in enumerate(self._rowwise)]
        for level in range(max(self._levels) + 1):
            ready = [at for at, same in enumerate(self._rowwise) if same and self._levels[at] == level]
            lines += ["{", *self._loaded(ready, of_row=True), "}", *self._computed(ready), *self._pass(level)]
        for number, (at, spec, per_row) in enumerate(self._g.stores):
            if per_row:
                target, value = f"out{number}[segment.line]", f"to_{spec.dtype.name}(v{at}).x"
                lines.append(f"if (!segment.lane && segment.line < lines) {target} = {value};")
        return lines

    def _same_everywhere(self) -> list[bool]:
        found: list[bool] = []
        for value in self._g.values:
            if isinstance(value, Load):
                found.append(self._loads.is_one_value(value))
            else:
                found.append(isinstance(value, Constant) or all(found[arg] for arg in value.args))
        return found

    def _share(self) -> list[str]:
        g, sharing, index = self._g, self._sharing, self._numbers.index
        if not g.row_axes:
            return [f"const Share share = share_of_map({index(math.prod(g.shape))});"]
        lines = ["const Segment segment = segment_of_one();"]
        if sharing.lanes > 1:
            shift = index(sharing.lanes.bit_length() - 1)
            lines = ["local float shared0[GROUP], shared1[GROUP];"]
            lines.append(f"const Segment segment = segment_of({shift}, true);")
        sizes = f"{self._numbers.divisor(g.parts or 1)}, {index(sharing.chunk)}, {index(g.row_length)}"
        lines.append(f"const index_t lines = {index(sharing.lines)};")
        return [*lines, f"const Share share = share_of_line(&segment, lines, {sizes});"]

    def _pass(self, level: int) -> list[str]:
        """Store the values of this level, and reduce those that the next one needs."""
        g, one_turn = self._g, self._sharing.one_turn
        stores = {n: s for n, s in enumerate(g.stores) if not s.per_row and self._levels[s.value] == level}
        reductions = {
            at: v for at, v in enumerate(g.values) if isinstance(v, Reduce) and self._levels[at] == level + 1
        }
        if not stores and not reductions:
            return []
        needed = self._needed(
            [*(s.value for s in stores.values()), *(v.args[0] for v in reductions.values())]
        )
        self._kept.update(needed if one_turn else ())
        lines = [f"T total{at} = (T)identity_of({v.op}), lost{at} = (T)0;" for at, v in reductions.items()]
        lines += ["{ ONE_TURN" if one_turn else "EACH_TURN {"]
        lines += ["EACH_QUAD {", *self._loaded(needed, of_row=False), "}"]
        lines += ["EACH_QUAD if (START < share.end) {", *self._computed(needed)]
        for number, (at, spec, _) in stores.items():
            lines.append(f"PUT({macro(spec.dtype)}, out{number}, to_{spec.dtype.name}({self._name(at)}));")
        for at, (op, (arg,)) in reductions.items():
            state, quad = f"&total{at}, &lost{at}", self._name(arg)
            lines.append(f"accumulate({op}, {state}, {quad}, PLACES, share.end, {int(not one_turn)});")
        return [*lines, "}", "}", *(self._finished(at, value.op) for at, value in reductions.items())]

    def _finished(self, at: int, op: str) -> str:
        exchange = ""
        if self._sharing.lanes > 1:
            # They take turns with two arrays, so that the barriers of one keep the next off the last one's.
            exchange = f"ROW_REDUCE(segment, shared{self._exchanges % 2}, total, combine, {op});"
            self._exchanges += 1
        return f"{{ float total = fold({op}, total{at}); {exchange} v{at} = (T)total; }}"

    def _needed(self, results: Iterable[int]) -> list[int]:
        """The values that a pass has to load or compute, in order."""
        wanted, found = set(results), []
        for at in reversed(range(len(self._g.values))):
            if at in wanted and not self._rowwise[at] and at not in self._kept:
                found.append(at)
                if isinstance(value := self._g.values[at], Apply):
                    wanted.update(value.args)
        return found[::-1]

    def _loaded(self, values: list[int], of_row: bool) -> list[str]:
        reads = {}
        for at in values:
            if isinstance(load := self._g.values[at], Load):
                if at not in self._reads:
                    self._reads[at] = self._loads.of_row(load) if of_row else self._loads.of_quad(load)
                reads[at] = self._reads[at]
        lines = [f"{{ {read.setup} {self._name(at)} = {read.quad}; }}" for at, read in reads.items()]
        return self._loads.coordinates(reads.values(), of_row) + lines

    def _computed(self, values: list[int]) -> list[str]:
        lines = []
        for at in values:
            value = self._g.values[at]
            if isinstance(value, Constant):
                lines.append(f"v{at} = (T){self._numbers.real(value.value)};")
            elif isinstance(value, Apply):
                lines.append(f"{self._name(at)} = op_{value.op}({', '.join(map(self._name, value.args))});")
        return lines

    def _name(self, at: int) -> str:
        return f"v{at}" if self._rowwise[at] else f"v{at}[k]"
