"""Writing a group's nodes as the values of one fused kernel."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tensorkit.core.dtypes import BOOL, FLOAT32
from tensorkit.core.plan import Shape
from tensorkit.geometry import fused
from tensorkit.geometry.fused import Apply, Constant, Fused, Load, Reduce, Store, Window, whole_window
from tensorkit.geometry.layout import Source, strides_of
from tensorkit.graph import nodes as kinds
from tensorkit.graph.fusible import REDUCTIONS, Domain, call_of, scalar_of, squeezed, view_of
from tensorkit.graph.nodes import Node

# Rows that equal another on floats, or on bools that are 0 and 1.
_RENAMED = {"LeakyRelu": "Prelu", "LogicalAnd": "Multiply", "BitwiseAnd": "Multiply"}
_RENAMED |= {"LogicalOr": "Maximum", "LogicalXor": "NotEqual"}
_FIXED = Source(None, 0, 0)


class _Index(NamedTuple):
    """Which element of a node each element of the domain takes, and where in the domain there is one."""

    axes: tuple[Source, ...]  # for the node's axes that are longer than 1
    window: Window


class Formulas:
    """`members` are in the graph's order, and `cheap` has the cost of other nodes that may be taken in."""

    def __init__(self, domain: Domain, members: Sequence[Node], cheap: Mapping[Node, int]) -> None:
        self.inputs: dict[Node, int] = {}
        self.taken: dict[Node, None] = {}  # every node that the kernel computes
        self._domain, self._cheap = domain, cheap
        self._whole, self._size = whole_window(domain.shape), math.prod(domain.shape)
        self._values: list[fused.Value] = []
        self._numbers: dict[object, int] = {}
        self._known: dict[tuple[Node, _Index], int] = {}
        self._own = [
            _Index(tuple(Source(axis, 0, 1) for axis in range(rank)), self._whole)
            for rank in range(len(domain.shape) + 1)
        ]
        self._members = {node: self._member(node) for node in members}

    @property
    def loads(self) -> int:
        return sum(isinstance(value, Load) for value in self._values)

    def kernel(self, outputs: Sequence[Node]) -> Fused:
        _, shape, kept = self._domain
        stores = tuple(
            Store(self._members[x], x.spec, x.kind is kinds.PARTS or x.spec.size < self._size)
            for x in outputs
        )
        row_axes = 0 if kept is None else len(shape) - kept
        return fused.merged(Fused(shape, row_axes, self._domain.parts, tuple(self._values), stores))

    def _member(self, node: Node) -> int:
        name, index = (
            call_of(node).kernel.name,
            self._own[min(len(squeezed(node.spec.shape)), len(self._whole))],
        )
        if name not in REDUCTIONS:
            value = self._formula(node, index)
        else:
            self.taken[node] = None
            x = self._value(node.inputs[0], node.seen[0].shape, self._own[-1])
            value = self._add(Reduce(REDUCTIONS[name], (x,)))
            if name == "Mean" and node.kind is not kinds.PARTS:
                value = self._apply("RealDiv", value, self._constant(call_of(node).plan.geometry.size))
        self._known[node, index] = value
        return value

    def _value(self, node: Node, shape: Shape, index: _Index) -> int:
        """An input, as a node that sees it under `shape` reads it."""
        shape = squeezed(shape)
        if shape != squeezed(node.spec.shape):
            return self._load(node, shape, index)
        if (found := self._known.get((node, index))) is not None:
            return found
        cost = self._cheap.get(node)
        if (number := scalar_of(node)) is not None:
            found = self._constant(number)
        elif cost is not None and view_of(node):
            found = self._through_view(node, index)
        elif cost is not None and (cost <= 1 or 2 * node.spec.size > self._size):
            found = self._formula(node, index)
        else:
            found = self._load(node, shape, index)
        self._known[node, index] = found
        return found

    def _formula(self, node: Node, index: _Index) -> int:
        self.taken[node] = None
        call, shape, args = call_of(node), node.spec.shape, []
        for source, seen in zip(node.inputs, node.seen, strict=True):
            own = index
            if seen.size != node.spec.size:
                padded = (1,) * (len(shape) - seen.ndim) + seen.shape
                axes = zip(_for_each_axis(index, shape), padded, strict=True)
                own = _Index(tuple(axis for axis, size in axes if size != 1), index.window)
            args.append(self._value(source, seen.shape, own))
        name, x = call.kernel.name, args[0]
        if name == "Cast":
            return self._cast(x, call.plan.geometry.dtype, node.spec.dtype)
        if name == "Pow" and scalar_of(node.inputs[1]) in (1, 2):  # a square, and its derivative
            return x if scalar_of(node.inputs[1]) == 1 else self._apply("Square", x)
        if name == "LogicalNot":
            return self._apply("Equal", x, self._constant(0))
        if name == "IsNan":
            return self._apply("NotEqual", x, x)
        if name in ("IsInf", "IsFinite"):
            return self._apply(
                "Equal" if name == "IsInf" else "Less", self._apply("Abs", x), self._constant(np.inf)
            )
        constants = (self._constant(value.item()) for value in call.plan.geometry.constants)
        return self._apply(_RENAMED.get(name, name), *args, *constants)

    def _cast(self, x: int, source: np.dtype, result: np.dtype) -> int:
        if result is BOOL:
            return self._apply("NotEqual", x, self._constant(0))
        if result is FLOAT32 or source is not FLOAT32:
            return x
        return self._apply(
            "Truncate", x, self._constant(np.iinfo(result).min), self._constant(np.iinfo(result).max)
        )

    def _through_view(self, node: Node, index: _Index) -> int:
        self.taken[node] = None
        geometry = call_of(node).plan.geometry
        view, axes = geometry.view, _for_each_axis(index, node.spec.shape)
        window = _narrowed(index.window, axes, view.window) if view.window else index.window
        if window is None or not node.inputs:
            return self._constant(geometry.constant.item())
        inner = []
        for (axis, start, step), size in zip(view.sources, node.seen[0].shape, strict=True):
            if size != 1:
                outer = _FIXED if axis is None else axes[axis]
                inner.append(Source(outer.axis, start + step * outer.start, step * outer.step))
        x = self._value(node.inputs[0], node.seen[0].shape, _Index(tuple(inner), window))
        if window == index.window:
            return x
        fill, value = geometry.constant.item(), self._values[x]
        if isinstance(value, Load) and value.window == window and fill == 0 and math.copysign(1, fill) > 0:
            return x
        inside = self._add(Load(None, 0, (0,) * len(window), window))
        return self._apply("Select", inside, x, self._constant(fill))

    def _load(self, node: Node, shape: Shape, index: _Index) -> int:
        offset, strides = 0, [0] * len(self._whole)
        for (axis, start, step), stride in zip(index.axes, strides_of(shape), strict=True):
            offset += start * stride
            if axis is not None:
                strides[axis] += step * stride
        return self._add(
            Load(self.inputs.setdefault(node, len(self.inputs)), offset, tuple(strides), index.window)
        )

    def _constant(self, number: float) -> int:
        return self._add(Constant(float(number)), float(number).hex())  # which tells 0 from -0

    def _apply(self, op: str, *args: int) -> int:
        return self._add(Apply(op, args))

    def _add(self, value: fused.Value, key: object = None) -> int:
        number = self._numbers.setdefault(key or value, len(self._values))
        if number == len(self._values):
            self._values.append(value)
        return number


def _for_each_axis(index: _Index, shape: Shape) -> list[Source]:
    axes = iter(index.axes)
    return [_FIXED if size == 1 else next(axes) for size in shape]


def _narrowed(window: Window, axes: Sequence[Source], bounds: Window) -> Window | None:
    """The part of a window in which a node's index lies within `bounds`, or None if there is none."""
    spans = list(window)
    for (axis, start, step), (low, high) in zip(axes, bounds, strict=True):
        if axis is None:
            if not low <= start < high:
                return None
            continue
        # The whole numbers i with low <= start + step * i < high.
        near, far = (low - start, high - 1 - start) if step > 0 else (start - high + 1, start - low)
        spans[axis] = max(spans[axis][0], -(-near // abs(step))), min(spans[axis][1], far // abs(step) + 1)
    return tuple(spans) if all(begin < end for begin, end in spans) else None
