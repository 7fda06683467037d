"""Changes to a dataflow that let more of it fuse."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorkit.core.dispatch import resolve
from tensorkit.core.dtypes import FLOAT32
from tensorkit.core.plan import Spec, spec_of
from tensorkit.core.tensor import placeholder, wrap
from tensorkit.geometry.layout import broadcast_shape
from tensorkit.graph import nodes as kinds
from tensorkit.graph.fusible import REDUCTIONS, Domain, call_of, domain_of, squeezed, view_of
from tensorkit.graph.nodes import Kernel, Node
from tensorkit.graph.simplify import Dataflow


def rewritten(flow: Dataflow) -> Dataflow:
    nodes: list[Node] = []
    new: dict[Node, Node] = {}
    for node in flow.nodes:
        node.inputs = [new.get(x, x) for x in node.inputs]
        domain = domain_of(node)
        if domain and domain.kept is None:
            made = [_before_the_reshape(_without_broadcasts(node, domain), domain)]
        elif domain and domain.parts and (domain_of(node.inputs[0]) or view_of(node.inputs[0])):
            made = _in_parts(node, domain)
        else:
            made = [node]
        nodes += made
        new[node] = made[-1]
    return flow._replace(nodes=nodes, outputs=[new.get(x, x) for x in flow.outputs])


def _kernel(
    name: str, inputs: Mapping[str, tuple[Node, Spec]], attrs: Mapping[str, Any], backend: str
) -> Node:
    specs = {label: seen for label, (_, seen) in inputs.items()}
    call = resolve(name, {label: placeholder(spec) for label, spec in specs.items()}, attrs, backend)
    kernel = Kernel(call, specs, tuple(inputs), attrs, backend)
    return Node(kinds.KERNEL, call.output, [x for x, _ in inputs.values()], kernel, list(specs.values()))


def _without_broadcasts(node: Node, domain: Domain) -> Node:
    """A formula broadcasts for itself, and can then share a kernel with the reduction of its rows."""
    inputs = list(zip(node.inputs, node.seen, strict=True))
    found = [at for at, (x, seen) in enumerate(inputs) if _is_broadcast(x) and seen.shape == x.spec.shape]
    if not found:
        return node
    for at in found:
        inputs[at] = node.inputs[at].inputs[0], node.inputs[at].seen[0]
    if broadcast_shape(*(seen.shape for _, seen in inputs)) != node.spec.shape:
        return node
    labelled = dict(zip(node.payload.reads, inputs, strict=True))
    return _kernel(call_of(node).kernel.name, labelled, node.payload.attrs, domain.backend)


def _is_broadcast(node: Node) -> bool:
    """Of a fused value. The gradient of every sum has one."""
    if not view_of(node) or call_of(node).kernel.name != "BroadcastTo":
        return False
    return node.inputs[0].spec.size > 1 and domain_of(node.inputs[0]) is not None


def _before_the_reshape(node: Node, domain: Domain) -> Node:
    """A formula that broadcasts only scalars works in any shape, so it takes that of the one before."""
    source = next((x for x in node.inputs if x.spec.size == node.spec.size and domain_of(x)), None)
    if source is None or squeezed(source.spec.shape) == domain.shape:
        return node
    if any(seen.size not in (1, node.spec.size) for seen in node.seen):
        return node
    inputs = {
        label: (x, spec_of(source.spec.shape if x.spec.size > 1 else (), x.spec.dtype, x.spec.device))
        for label, x in zip(node.payload.reads, node.inputs, strict=True)
    }
    return _kernel(call_of(node).kernel.name, inputs, node.payload.attrs, domain.backend)


def _in_parts(node: Node, domain: Domain) -> list[Node]:
    """A long reduction of a formula as two, of which the first can close the formula's kernel."""
    call, device = call_of(node), node.spec.device
    spec = spec_of((*domain.shape[: domain.kept], domain.parts), FLOAT32, device)
    made = [Node(kinds.PARTS, spec, node.inputs, call, node.seen)]
    if domain.parts > 1:
        made.append(
            _kernel(REDUCTIONS[call.kernel.name], {"x": (made[0], spec)}, {"axis": -1}, domain.backend)
        )
    if call.kernel.name == "Mean":
        count = wrap(np.array(call.plan.geometry.size, FLOAT32)).to(device)
        total, divisor = made[-1], Node(kinds.CONSTANT, count._spec, (), count)
        inputs = {"a": (total, total.spec), "b": (divisor, divisor.spec)}
        made += [divisor, _kernel("RealDiv", inputs, {}, domain.backend)]
    return made
