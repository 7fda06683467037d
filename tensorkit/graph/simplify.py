"""From a trace to plain dataflow: no views, variables or marks for gradients, and no work twice."""

from __future__ import annotations

from typing import Any, NamedTuple

from tensorkit.core import registry
from tensorkit.core.plan import spec_of
from tensorkit.core.selection import is_offloaded, settled
from tensorkit.geometry.layout import Copies, copy
from tensorkit.graph import nodes as kinds
from tensorkit.graph.fusible import is_built_in
from tensorkit.graph.nodes import Graph, Node, needed_for


class Dataflow(NamedTuple):
    """Its nodes are inputs, constants, kernels, moves, and eager nodes with their items."""

    nodes: list[Node]
    inputs: list[Node]  # the graph's inputs, then its captured tensors, then its host values
    outputs: list[Node]  # the graph's results, then the last value of each assigned variable


def _is_needless_copy(node: Node, xs: list[Node]) -> bool:
    """Such as `y[..., None]`. The copy of an input or a constant stays, since its owner may write to that."""
    geometry, size = node.payload.call.plan.geometry, node.spec.size
    if not isinstance(geometry, Copies) or len(xs) != 1 or xs[0].kind is not kinds.KERNEL:
        return False
    whole = spec_of((size,), node.spec.dtype, node.spec.device)
    is_whole = spec_of((xs[0].spec.size,), xs[0].spec.dtype, xs[0].spec.device) == whole
    return is_whole and geometry.copies == copy(0, (size,)) and is_built_in(node) and is_built_in(xs[0])


def simplify(graph: Graph) -> Dataflow:
    host_values = graph.of_kind(kinds.HOST_VALUE)
    new = {node: Node(kinds.INPUT, node.spec) for node in (*graph.inputs, *host_values)}
    captured = {id(x): Node(kinds.INPUT, x._spec) for x in graph.captured()}
    inputs = [*(new[node] for node in graph.inputs), *captured.values(), *(new[node] for node in host_values)]
    nodes = inputs.copy()
    shared: dict[Any, Node] = {}

    def once(key: Any, node: Node) -> Node:
        if key not in shared:
            nodes.append(shared.setdefault(key, node))
        return shared[key]

    def moved(node: Node, device: str) -> Node:
        if node.spec.device == device:
            return node
        if node.kind is kinds.MOVE and node.inputs[0].spec.device == device:
            return node.inputs[0]
        return once(
            (node, device), Node(kinds.MOVE, spec_of(node.spec.shape, node.spec.dtype, device), [node])
        )

    for node in graph.nodes:
        kind, payload, xs = node.kind, node.payload, [new[source] for source in node.inputs]
        if kind is kinds.CAPTURED:
            new[node] = captured[id(payload)]
        elif kind is kinds.ASSIGN:
            captured[id(payload)] = moved(xs[0], payload.device)
        elif kind is kinds.MOVE:
            new[node] = moved(xs[0], node.spec.device)
        elif (
            kind is kinds.STOP
            or kind is kinds.CUSTOM
            or (kind is kinds.KERNEL and (payload.call.kernel.is_view or _is_needless_copy(node, xs)))
        ):
            new[node] = xs[0]
        elif kind is kinds.KERNEL:
            call = settled(payload.call)
            if call.backend and not is_offloaded(call):
                xs = [moved(x, call.backend.device) for x in xs]
            key = node if call.kernel.name in registry.user_kernels else (id(call.plan), *xs)
            payload = payload if call is payload.call else payload._replace(call=call)
            new[node] = once(key, Node(kind, node.spec, xs, payload, node.seen))
        elif node not in new:
            new[node] = once(node, Node(kind, node.spec, xs, payload, node.seen))
    outputs = [*(new[node] for node in graph.results), *(captured[id(x)] for x in graph.assigned())]
    return Dataflow(needed_for(outputs, nodes), inputs, outputs)
