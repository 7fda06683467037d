"""The graph that a trace leaves."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tensorkit.core.plan import Spec
from tensorkit.core.registry import Backend
from tensorkit.core.selection import Call
from tensorkit.core.steps import Program
from tensorkit.core.tensor import Tensor
from tensorkit.core.tracing import Recorder, Symbol

# The kinds of node, and what the payload of each is.
INPUT = "input"
CONSTANT = "constant"  # the tensor
CAPTURED = "captured"  # a tensor or variable of the closure, which each call reads anew
ASSIGN = "assign"  # the variable
HOST_VALUE = "host value"  # a function that each call starts with
KERNEL = "kernel"  # a Kernel
MOVE = "move"
STOP = "stop"  # of the gradient
CUSTOM = "custom"  # a Rule. The first input is the value, and the others are the arguments
EAGER = "eager"  # an Eager
ITEM = "item"  # which of an eager node's results
PARTS = "parts"  # the Call of a reduction, of which this is the result for each part of each row
FINISHED = "finished"  # the Fusion of a convolution or a product with its epilogue


class Kernel(NamedTuple):
    call: Call
    specs: dict[str, Spec]  # of all inputs by name, in the caller's order
    reads: tuple[str, ...]  # the names of the node's inputs, in the kernel's order
    attrs: Mapping[str, Any]
    choice: str  # of backend


class Fusion(NamedTuple):
    name: str
    backend: Backend
    program: Program


class Eager(NamedTuple):
    name: str
    function: Any  # from the inputs' tensors to a list of tensors
    results: tuple[Spec, ...]


class Owner:
    """Ties nodes to their trace while it is open, and leaves no cycle afterwards."""

    __slots__ = ("recorder",)

    def __init__(self, recorder: Recorder | None) -> None:
        self.recorder = recorder


class Node(Symbol):
    """A value. `seen` has the inputs' specs as this node takes them, which a reshape may have changed."""

    __slots__ = ("domain", "inputs", "kind", "payload", "seen", "spec")

    def __init__(
        self,
        kind: str,
        spec: Spec,
        inputs: Sequence[Node] = (),
        payload: Any = None,
        seen: Sequence[Spec] | None = None,
    ) -> None:
        self.kind = kind
        self.spec = spec
        self.inputs = inputs
        self.payload = payload
        self.domain: Any = ...  # until fusible.py has worked it out
        self.seen = [node.spec for node in inputs] if seen is None else seen


class Graph(NamedTuple):
    nodes: list[Node]  # in the order of tracing
    inputs: list[Node]
    results: list[Node]
    owners: tuple[Owner, ...]  # its own, after those of the graphs whose nodes it may use

    def of_kind(self, kind: str) -> list[Node]:
        return [node for node in self.nodes if node.kind is kind]

    def captured(self) -> list[Tensor]:
        return self._tensors(CAPTURED)

    def assigned(self) -> list[Tensor]:
        return self._tensors(ASSIGN)

    def _tensors(self, kind: str) -> list[Tensor]:
        return list({id(node.payload): node.payload for node in self.of_kind(kind)}.values())


def needed_for(roots: Iterable[Node], nodes: Sequence[Node]) -> list[Node]:
    """Those of `nodes` that the roots depend on, in order."""
    needed = set(roots)
    for node in reversed(nodes):
        if node in needed:
            needed.update(node.inputs)
    return [node for node in nodes if node in needed]


def ancestry(root: Node) -> list[Node]:
    """A node and all that it depends on, each after its inputs."""
    order, seen, stack = [], {root}, [(root, iter(root.inputs))]
    while stack:
        if (source := next(stack[-1][1], None)) is None:
            order.append(stack.pop()[0])
        elif source not in seen:
            seen.add(source)
            stack.append((source, iter(source.inputs)))
    return order
