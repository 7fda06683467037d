"""Running a graph op by op, through `run_kernel`, so that open tapes record it as they would the function."""

from __future__ import annotations

from collections.abc import Callable, MutableMapping, Sequence
from typing import Any, NamedTuple

from tensorkit.core import context
from tensorkit.core.autodiff import stop_gradient, with_own_rule
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.tensor import Tensor, move, placeholder
from tensorkit.core.tracing import Changes
from tensorkit.graph import nodes as kinds
from tensorkit.graph.nodes import Graph, Kernel, Node, needed_for

Values = MutableMapping[Node, Any]


class Rule(NamedTuple):
    """A `custom_grad` rule, which may have closed over traced tensors."""

    op: str
    is_users: bool
    backward: Callable[[Values, Tensor], Any]  # takes the values of those tensors, and dy


class Schedule:
    """The nodes to run, each with those that it is the last to read."""

    def __init__(self, nodes: Sequence[Node], results: Sequence[Node]) -> None:
        self.results = results
        last_reads: dict[Node, list[Node]] = {}
        if not any(node.kind is kinds.CUSTOM for node in nodes):  # or else its rule may read any value later
            nodes = needed_for([*results, *(node for node in nodes if node.kind is kinds.ASSIGN)], nodes)
            readers = {source: node for node in nodes for source in node.inputs}
            for source in readers.keys() & set(nodes) - set(results):
                last_reads.setdefault(readers[source], []).append(source)
        self.steps = [(node, last_reads.get(node, ())) for node in nodes]

    @classmethod
    def of(cls, graph: Graph) -> Schedule:
        return cls(graph.nodes, graph.results)

    def run(self, values: Values, changes: Changes) -> list[Tensor]:
        """`values` holds the inputs and the host values. Assignments are left in `changes`."""
        for node, finished in self.steps:
            if node.kind is not kinds.INPUT and node.kind is not kinds.HOST_VALUE:
                values[node] = _value(node, [values[source] for source in node.inputs], values, changes)
            for source in finished:
                del values[source]
        return [values[node]._keep() for node in self.results]


def _value(node: Node, xs: list[Any], values: Values, changes: Changes) -> Any:
    kind, payload = node.kind, node.payload
    if kind is kinds.KERNEL:
        return _run(payload, xs)
    if kind is kinds.CONSTANT:
        return payload
    if kind is kinds.CAPTURED:
        return payload._keep_as_read(changes.read(payload, "_data"))
    if kind is kinds.ASSIGN:
        x = xs[0]._keep()
        return changes.write(payload, "_data", move(x._data, x._spec, payload.device))
    if kind is kinds.MOVE:
        return xs[0].to(node.spec.device)
    if kind is kinds.STOP:
        return stop_gradient(xs[0])
    if kind is kinds.EAGER:
        return payload.function(*xs)
    if kind is kinds.ITEM:
        return xs[0][payload]

    def with_rule(*_: Tensor) -> tuple[Tensor, Callable[[Tensor], Any]]:
        return xs[0], lambda dy: payload.backward(values, dy)

    return with_own_rule(with_rule, payload.op, payload.is_users)(*xs[1:])


def _run(kernel: Kernel, xs: list[Tensor]) -> Tensor:
    read = dict(zip(kernel.reads, xs, strict=True))
    inputs = {
        label: read[label] if label in read else placeholder(spec) for label, spec in kernel.specs.items()
    }
    if kernel.choice == context.chosen_backend():
        return run_kernel(kernel.call.kernel.name, inputs, kernel.attrs)
    with context.opened(backend=kernel.choice):
        return run_kernel(kernel.call.kernel.name, inputs, kernel.attrs)
