"""Finding the ops after a convolution or a product that an epilogue can hold."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorkit.core.dtypes import FLOAT32
from tensorkit.core.plan import Spec
from tensorkit.geometry.epilogue import Activation, Epilogue
from tensorkit.graph import nodes as kinds
from tensorkit.graph.fusible import call_of, domain_of, is_built_in, scalar_of
from tensorkit.graph.nodes import Node

_BOUNDS = {"Relu": (0.0, math.inf), "Relu6": (0.0, 6.0)}

Readers = dict[Node, list[Node | None]]  # one for each use, and None for a use as an output


def float_kernel(node: Node | None) -> str | None:
    """The name of a built-in kernel that takes and gives only float32."""
    if node is None or node.kind is not kinds.KERNEL or not is_built_in(node):
        return None
    is_float = all(spec.dtype is FLOAT32 for spec in (node.spec, *node.seen))
    return call_of(node).kernel.name if is_float else None


class Chain:
    """The ops after `head` that an epilogue holds. It takes no residual until `stored` is known."""

    def __init__(self, head: Node, readers: Readers, taken: set[Node], stored: set[Node] | None) -> None:
        self.head = self.end = head
        self.nodes = [head]
        self.epilogue = Epilogue()
        self.inputs: dict[str, tuple[Node, Spec]] = {}
        self._readers, self._taken, self._stored = readers, taken, stored
        self._columns = head.spec.shape[-1]
        self._take_bias()
        self._take_residual()
        self._take_activation()
        self._take_residual()

    def _fits(self, node: Node | None) -> bool:
        """Whether a node is free to take, and has one element for each of the head's."""
        if node is None or node in self._taken or not float_kernel(node):
            return False
        return node.spec.size == self.head.spec.size and call_of(node).backend is call_of(self.head).backend

    def _next(self, node: Node, *names: str) -> Node | None:
        """The only reader of a node, if it is one of these kernels."""
        reader, *others = self._readers[node]
        return reader if not others and self._fits(reader) and float_kernel(reader) in names else None

    def _take(self, *nodes: Node, **changes: Any) -> None:
        self.nodes += nodes
        self.end = nodes[-1]
        self.epilogue = self.epilogue._replace(**changes)

    def _is_per_column(self, reader: Node, spec: Spec) -> bool:
        if self._columns == 1:
            return spec.size == 1
        return spec.size == self._columns and spec.shape[-1] == self._columns == reader.spec.shape[-1]

    def _take_bias(self) -> None:
        if add := self._next(self.end, "Add"):
            other = _other(add, self.end)
            if self._is_per_column(add, other[1]):
                self.inputs["bias"] = other
                self._take(add, has_bias=True)

    def _take_residual(self) -> None:
        if self._stored is None or "residual" in self.inputs or not (add := self._next(self.end, "Add")):
            return
        source, seen = _other(add, self.end)
        if seen.size != add.spec.size:
            return
        nodes, columns = [add], self._columns
        margins = zero_margins(source)
        if margins and source.spec.shape[-1] == columns and sum(map(sum, margins)) == margins[-1][1]:
            nodes.insert(0, source)
            source, seen = source.inputs[0], source.seen[0]
            columns = seen.shape[-1]
        elif source not in self._stored and self._readers[source] == [add] and domain_of(source):
            return  # its formula needs a pass anyway, which can do all the rest and never store it
        self.inputs["residual"] = source, seen
        self._take(*nodes, residual_columns=columns, residual_is_last=self.epilogue.activation is not None)

    def _take_activation(self) -> None:
        if clamp := self._next(self.end, *_BOUNDS, "ClipByValue"):
            self._take(clamp, activation=Activation("clamp", *_bounds(clamp)))
        elif leaky := self._next(self.end, "LeakyRelu"):
            self._take(leaky, activation=Activation("leaky", scale=_constants(leaky)[0]))
        elif (prelu := self._next(self.end, "Prelu")) and prelu.inputs[0] is self.end:
            if (slope := scalar_of(prelu.inputs[1])) is not None:
                self._take(prelu, activation=Activation("leaky", scale=slope))
            elif self._is_per_column(prelu, prelu.seen[1]):
                self.inputs["slopes"] = prelu.inputs[1], prelu.seen[1]
                self._take(prelu, activation=Activation("prelu"))
        elif len(readers := self._readers[self.end]) == 2 and all(map(self._fits, readers)):
            add, other = sorted(filter(None, readers), key=lambda node: float_kernel(node) != "Add")
            self._take_hard_swish(add, other)

    def _take_hard_swish(self, add: Node, other: Node) -> None:
        """The product of y, clamp(y + shift) and at most one scale, in any order."""
        y = self.end
        if float_kernel(add) != "Add" or (shift := scalar_of(_other(add, y)[0])) is None:
            return
        if not (gate := self._next(add, *_BOUNDS, "ClipByValue")):
            return
        nodes, factors = [add, gate], {y, gate}
        scale = _scale(other, y)
        if scale is not None:
            nodes.append(other)
            factors = {other, gate}
        elif (scaled := self._next(gate, "Multiply", "RealDiv")) and (scale := _scale(scaled, gate)):
            nodes.append(scaled)
            factors = {y, scaled}
        products = {self._next(x, "Multiply") if x is not y else other for x in factors}
        if len(products) > 1 or not (product := products.pop()) or set(product.inputs) != factors:
            return
        nodes.append(product)
        last = self._next(product, "Multiply", "RealDiv")
        if scale is None and last and (scale := _scale(last, product)):
            nodes.append(last)
        self._take(*nodes, activation=Activation("hard_swish", *_bounds(gate), shift, scale or 1.0))


def _other(reader: Node, node: Node) -> tuple[Node, Spec]:
    at = 1 if reader.inputs[0] is node else 0
    return reader.inputs[at], reader.seen[at]


def _constants(node: Node) -> list[float]:
    return [float(value.item()) for value in call_of(node).plan.geometry.constants]


def _bounds(clamp: Node) -> tuple[float, float]:
    low, high = _BOUNDS.get(call_of(clamp).kernel.name) or _constants(clamp)
    return low, high


def _scale(reader: Node, node: Node) -> float | None:
    """What a reader multiplies a node by, if that is a constant near enough to 1 to apply at any point."""
    name = float_kernel(reader)
    if name != "Multiply" and (name != "RealDiv" or reader.inputs[0] is not node):
        return None
    value = scalar_of(_other(reader, node)[0])
    if value is None or not 1 / 16 <= value <= 16:
        return None
    return value if name == "Multiply" else 1 / value


def zero_margins(node: Node) -> list[tuple[int, int]] | None:
    """How many zeros a node puts before and after each axis of its input, if that is what it does."""
    if float_kernel(node) != "PadV2":
        return None
    g = call_of(node).plan.geometry
    if g.constant.any() or np.signbit(g.constant).any():
        return None
    return [(begin, size - end) for size, (begin, end) in zip(node.spec.shape, g.view.window, strict=True)]
