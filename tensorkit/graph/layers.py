"""Making one node of a convolution or a product, the zeros around its input, and the ops that follow it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorkit.core import steps
from tensorkit.core.dtypes import FLOAT32
from tensorkit.core.plan import Plan, Spec
from tensorkit.core.steps import Program
from tensorkit.geometry.conv import FORWARD, Convolution
from tensorkit.geometry.epilogue import CONVOLUTION, PRODUCT, SEPARABLE, Finished, Separable
from tensorkit.geometry.window import MAX_EXTENT
from tensorkit.graph import nodes as kinds
from tensorkit.graph.epilogues import Chain, Readers, float_kernel, zero_margins
from tensorkit.graph.failures import bind_or_give_up
from tensorkit.graph.fusible import call_of
from tensorkit.graph.nodes import Fusion, Node, needed_for
from tensorkit.graph.simplify import Dataflow

_BINDERS = {**dict.fromkeys(FORWARD, CONVOLUTION), "BatchMatMul": PRODUCT}
_Programs = dict[object, Program | None]  # a layer that is used again shares its packed weights


class _Layer(NamedTuple):
    head: Node
    nodes: list[Node]  # all that it stands for. The last one's value is its own
    geometry: Finished[Any]
    inputs: list[tuple[Node, Spec]]  # the image, the weights, and those of the epilogue


def with_epilogues(flow: Dataflow) -> Dataflow:
    heads = [node for node in flow.nodes if float_kernel(node) in _BINDERS]
    if not heads:
        return flow
    readers: Readers = defaultdict(list, {node: [None] for node in flow.outputs})
    for node in flow.nodes:
        for source in node.inputs:
            readers[source].append(node)
    # A residual between two of them goes to the later one, so that the earlier can stop short of it.
    stored = {Chain(head, readers, set(), None).end for head in heads}
    taken: set[Node] = set()
    layers: dict[Node, _Layer] = {}
    for head in reversed(heads):
        chain = Chain(head, readers, taken, stored)
        taken.update(chain.nodes)
        layers[chain.end] = _layer(chain)
    programs: _Programs = {}
    new = _separables(layers, readers, programs)
    for end, layer in layers.items():
        is_changed = len(layer.nodes) > 1 or layer.geometry.has_fixed_weights
        if is_changed and (
            fused := _bound(_BINDERS[call_of(layer.head).kernel.name], layer.geometry, [layer], programs)
        ):
            new[end] = fused
    nodes = [new.get(node, node) for node in flow.nodes]
    for node in nodes:
        node.inputs = [new.get(x, x) for x in node.inputs]
    outputs = [new.get(x, x) for x in flow.outputs]
    return flow._replace(nodes=needed_for(outputs, nodes), outputs=outputs)


def _layer(chain: Chain) -> _Layer:
    head, nodes = chain.head, chain.nodes
    call, (x, weights) = call_of(head), head.inputs
    work, seen = call.plan.geometry, head.seen[0]
    margins = zero_margins(x) if isinstance(work, Convolution) and x.spec.shape == seen.shape else None
    if margins and call_of(x).backend is call.backend and (unpadded := _unpadded(work, margins)):
        nodes, work, x, seen = [x, *nodes], unpadded, x.inputs[0], x.seen[0]
    inputs = [(x, seen), (weights, head.seen[1]), *(chain.inputs[name] for name in chain.epilogue.inputs)]
    return _Layer(head, nodes, Finished(work, chain.epilogue, weights.kind is kinds.CONSTANT), inputs)


def _unpadded(g: Convolution, margins: list[tuple[int, int]]) -> Convolution | None:
    """The same convolution, of the input without its margins."""
    window = g.window
    if any(margins[-1]) or (window.batched and any(margins[0])):
        return None
    spatial = [(0, 0)] * (3 - window.rank) + margins[window.batched : -1]
    depth, height, width = axes = [
        axis._replace(size=axis.size - before - after, before=axis.before + before)
        for axis, (before, after) in zip(window.axes, spatial, strict=True)
    ]
    if max(axis.before for axis in axes) > MAX_EXTENT:
        return None
    return g._replace(window=window._replace(depth=depth, height=height, width=width))


def _separables(layers: dict[Node, _Layer], readers: Readers, programs: _Programs) -> dict[Node, Node]:
    """Join depthwise layers with their pointwise neighbours, and take the joined ones out of `layers`."""
    by_start = {layer.nodes[0]: layer for layer in layers.values()}

    def feeds(earlier: _Layer, later: _Layer) -> bool:
        end, (x, seen) = earlier.nodes[-1], later.inputs[0]
        if earlier.geometry.epilogue.residual_columns or seen.shape != earlier.head.spec.shape:
            return False
        is_only_reader = x is end and all(len(readers[node]) == 1 for node in (end, *later.head.inputs[:1]))
        return is_only_reader and call_of(earlier.head).backend is call_of(later.head).backend

    def pointwise(layer: _Layer | None) -> bool:
        if not layer or layer.nodes[-1] not in layers or not layer.geometry.has_fixed_weights:
            return False
        work = layer.geometry.work
        return isinstance(work, Convolution) and work.is_pointwise and not work.depthwise

    new: dict[Node, Node] = {}
    for end, layer in reversed(layers.copy().items()):
        work = layer.geometry.work
        if not (isinstance(work, Convolution) and work.depthwise and work.filters == 1):
            continue
        if not layer.geometry.has_fixed_weights:
            continue
        before, after = layers.get(layer.inputs[0][0]), by_start.get(readers[end][0] or end)
        before = before if before and pointwise(before) and feeds(before, layer) else None
        after = after if after and pointwise(after) and feeds(layer, after) else None
        for first, last in [(before, after), (None, after), (before, None)]:
            joined = [x for x in (first, layer, last) if x]
            geometry = Separable(
                first.geometry if first else None, layer.geometry, last.geometry if last else None
            )
            if len(joined) > 1 and (node := _bound(SEPARABLE, geometry, joined, programs)):
                new[joined[-1].nodes[-1]] = node
                for x in joined:
                    del layers[x.nodes[-1]]
                break
    return new


def _bound(binder: str, geometry: Any, layers: Sequence[_Layer], programs: _Programs) -> Node | None:
    """The node that does these layers in turn, if their backend can."""
    spec, backend = layers[-1].head.spec, call_of(layers[-1].head).backend
    assert backend is not None
    pairs, fixed = layers[0].inputs[:1], []
    for layer in layers:
        fixed += [len(pairs)] * layer.geometry.has_fixed_weights
        pairs += layer.inputs[1:]
    inputs, specs = zip(*pairs, strict=True)
    if any(source.spec.device != spec.device for source in inputs):
        return None
    cost = sum(call_of(layer.head).plan.cost for layer in layers)
    key = (backend, repr(geometry), *specs, *(inputs[slot] for slot in fixed))  # the text tells 0 from -0
    if key not in programs:
        program = bind_or_give_up(binder, backend, Plan(spec.shape, FLOAT32, geometry, cost, specs))
        for slot in fixed:
            program = program and steps.with_fixed_input(program, slot, inputs[slot].payload._data)
        programs[key] = program
    if (program := programs[key]) is None:
        return None
    names = [call_of(node).kernel.name for layer in layers for node in layer.nodes]
    name = f"Fused({', '.join(dict.fromkeys(names))})" if len(names) > 1 else names[0]
    return Node(kinds.FINISHED, spec, list(inputs), Fusion(name, backend, program), specs)
