"""Moving transposes past the ops that follow them, until they meet those that undo them.

A network that keeps its channels first transposes before and after each convolution, and does everything else
in between. Here a transposed value is only noted, and ops that can work on its source do so.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorkit.core.dispatch import resolve
from tensorkit.core.plan import Shape, Spec, spec_of
from tensorkit.core.selection import settled
from tensorkit.core.tensor import Tensor
from tensorkit.geometry.elementwise import Map
from tensorkit.graph import nodes as kinds
from tensorkit.graph.fusible import call_of, is_built_in
from tensorkit.graph.nodes import Kernel, Node, needed_for
from tensorkit.graph.simplify import Dataflow


class _Turned(NamedTuple):
    """A value whose axis `i` is axis `order[i]` of `source`, taken under `shape`."""

    source: Node
    shape: Shape
    order: tuple[int, ...]


def with_fewer_transposes(flow: Dataflow) -> Dataflow:
    if sum(_order_of(node) is not None for node in flow.nodes) < 2:
        return flow
    rewritten = _Rewriter().run(flow)
    return rewritten if _transposed_bytes(rewritten) < _transposed_bytes(flow) else flow


def _transposed_bytes(flow: Dataflow) -> int:
    return sum(node.spec.nbytes for node in flow.nodes if _order_of(node))


def _order_of(node: Node) -> tuple[int, ...] | None:
    if node.kind is not kinds.KERNEL or call_of(node).kernel.name != "Transpose" or not is_built_in(node):
        return None
    rank, perm = node.spec.ndim, node.payload.attrs.get("perm")
    return tuple(reversed(range(rank))) if perm is None else tuple(int(axis) % rank for axis in perm)


def _unturned(values: Sequence[Any], order: Sequence[int]) -> tuple[Any, ...]:
    """What belongs to each axis of a transposed value, in the order of its source's axes."""
    return tuple(values[order.index(axis)] for axis in range(len(order)))


class _Rewriter:
    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._plain: dict[Node, Node] = {}
        self._turned: dict[Node, _Turned] = {}

    def run(self, flow: Dataflow) -> Dataflow:
        for node in flow.nodes:
            if turned := self._transposed(node) or self._moved_ahead(node):
                self._turned[node] = turned
            elif node.inputs:
                inputs = [self._value(x) for x in node.inputs]
                self._plain[node] = self._add(Node(node.kind, node.spec, inputs, node.payload, node.seen))
            else:
                self._plain[node] = self._add(node)
        outputs = [self._value(x) for x in flow.outputs]
        return flow._replace(nodes=needed_for(outputs, self._nodes), outputs=outputs)

    def _add(self, node: Node) -> Node:
        self._nodes.append(node)
        return node

    def _kernel(self, name: str, inputs: dict[str, tuple[Node, Shape]], attrs: Any, like: Node) -> Node:
        specs = {label: spec_of(shape, x.spec.dtype, x.spec.device) for label, (x, shape) in inputs.items()}
        backend = call_of(like).backend
        assert backend is not None
        tensors = {label: Tensor(None, spec) for label, spec in specs.items()}
        call = settled(resolve(name, tensors, attrs, backend.name))
        kernel = Kernel(call, specs, tuple(inputs), attrs, backend.name)
        return self._add(
            Node(kinds.KERNEL, call.output, [x for x, _ in inputs.values()], kernel, [*specs.values()])
        )

    def _value(self, node: Node) -> Node:
        """The new node for an old one's value, transposed now if it must be."""
        if node not in self._plain:
            source, shape, order = self._turned[node]
            if not _keeps_memory(shape, order):
                source = self._kernel("Transpose", {"x": (source, shape)}, {"perm": order}, node)
            self._plain[node] = source
        return self._plain[node]

    def _turned_input(self, node: Node, at: int) -> _Turned | None:
        x = node.inputs[at]
        return self._turned.get(x) if x.spec.shape == node.seen[at].shape else None

    def _transposed(self, node: Node) -> _Turned | None:
        if not (order := _order_of(node)):
            return None
        if earlier := self._turned_input(node, 0):
            return earlier._replace(order=tuple(earlier.order[axis] for axis in order))
        return _Turned(self._value(node.inputs[0]), node.seen[0].shape, order)

    def _moved_ahead(self, node: Node) -> _Turned | None:
        """The same op on the sources of its transposed inputs, if there is one."""
        turned = [self._turned_input(node, at) for at in range(len(node.inputs))]
        orders = {x.order for x in turned if x and not _is_sorted(x.order)}
        if len(orders) != 1 or node.kind is not kinds.KERNEL or not is_built_in(node):
            return None
        order = orders.pop()
        if len(order) != node.spec.ndim or (attrs := _attrs(node, order)) is None:
            return None
        inputs = {}
        for label, x, seen, own in zip(node.payload.reads, node.inputs, node.seen, turned, strict=True):
            if own and own.order == order:
                inputs[label] = own.source, own.shape
            elif _keeps_memory(shape := _unturned(_at_rank(seen, len(order)), order), order):
                inputs[label] = self._value(x), shape  # such as a scalar, or one value for each channel
            else:
                return None
        result = self._kernel(call_of(node).kernel.name, inputs, attrs, node)
        return _Turned(result, result.spec.shape, order) if result.spec.device == node.spec.device else None


def _attrs(node: Node, order: tuple[int, ...]) -> Any:
    """The attrs of an op for its inputs' sources, or None if it cannot work on those."""
    call, attrs = call_of(node), node.payload.attrs
    name, geometry = call.kernel.name, call.plan.geometry
    if isinstance(geometry, Map):
        return attrs
    if name == "Concat":
        return {"axis": order[attrs.get("axis", 0)]}
    if name == "PadV2":
        pairs = zip(node.spec.shape, geometry.view.window, strict=True)
        return {**attrs, "paddings": _unturned([(begin, size - end) for size, (begin, end) in pairs], order)}
    if name == "Slice":
        starts = [source.start for source in geometry.view.sources]
        return {"begin": _unturned(starts, order), "size": _unturned(node.spec.shape, order)}
    return None


def _at_rank(spec: Spec, rank: int) -> Shape:
    return (1,) * (rank - spec.ndim) + spec.shape


def _is_sorted(axes: Sequence[int]) -> bool:
    return list(axes) == sorted(axes)


def _keeps_memory(shape: Shape, order: Sequence[int]) -> bool:
    return _is_sorted([axis for axis in order if shape[axis] > 1])
