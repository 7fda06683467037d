"""What both formats are read into: named nodes, each a function of other nodes' outputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from tensorkit.core.dtypes import Array, DType
from tensorkit.core.tensor import Tensor
from tensorkit.models.fields import show

Ref = tuple[str, int]  # a node's name, and which of its outputs


class TensorInfo(NamedTuple):
    """One input or output of a model.

    Attributes:
        name: What a call and `execute` know it by.
        shape: Its sizes, with None for each that is unknown, or None if the rank is unknown too.
        dtype: Its NumPy dtype.

    >>> tk.models.TensorInfo("image", (None, 224, 224, 3), np.dtype("float32")).shape
    (None, 224, 224, 3)
    """

    name: str
    shape: tuple[int | None, ...] | None
    dtype: DType


class Traits(NamedTuple):
    """What planning and folding must know of an op."""

    is_eager: bool = False  # its results' shapes, or the path taken, depend on its inputs' values
    is_heavy: bool = False  # worth compiling even where shapes change from call to call
    reads_shapes: bool = False  # and no values
    makes_floats: bool = False  # a cast to float, which floats may as well be given to
    merges: bool = False  # it runs though an input comes from a branch that was not taken
    # For a function of (x, filter, bias) that is linear in the last two: how many of the filter's last axes
    # make the result's last axis, and the result's least rank.
    filter_axes: int = 0
    rank: int = 0
    # For `x * scale + shift` along the last axis: gives those two from the other inputs' values, or None.
    affine: Callable[..., tuple[Array, Array] | None] | None = None
    commutes: bool = False


@dataclasses.dataclass(slots=True, eq=False)
class Node:
    name: str
    op: str
    inputs: list[Ref]
    run: Callable[..., Any] | None = None  # None for a constant, and for what must be given
    reads: Collection[int] = ()  # the inputs whose values it needs on the host, such as a shape
    traits: Traits = Traits()  # noqa: RUF009
    value: Tensor | None = None  # of a constant
    guards: Collection[str] = ()  # it is skipped if one of these nodes is

    def sources(self) -> list[str]:
        return [*(name for name, _ in self.inputs), *self.guards]


Nodes = dict[str, Node]


class Network(NamedTuple):
    format: Literal["graph", "layers"]
    nodes: Nodes
    inputs: list[tuple[TensorInfo, Ref]]
    outputs: list[tuple[TensorInfo, Ref]]
    aliases: Mapping[str, Ref]  # other names for inputs and outputs
    weights: dict[str, list[Node]]  # the constants that hold each weight of the file
    unsupported: list[str]  # ops and options. A network that has any cannot run


def split_ref(name: str) -> Ref:
    node, colon, index = name.rpartition(":")
    return (node, int(index)) if colon and index.isdecimal() and len(index) < 10 else (name, 0)


def in_order(nodes: Nodes, wanted: Iterable[str], given: Collection[Ref] = ()) -> list[Node]:
    """The nodes that `wanted` need, each after its inputs."""
    order: list[Node] = []
    is_done: dict[str, bool] = {}
    fed = {name for name, _ in given}
    stack = [(name, "", False) for name in wanted][::-1]
    while stack:
        name, reader, is_ready = stack.pop()
        if is_ready:
            is_done[name] = True
            order.append(nodes[name])
        elif name not in is_done:
            if name not in nodes:
                raise ValueError(f"node {show(reader)} reads {show(name)}, and there is no such node")
            is_done[name] = False
            stack.append((name, reader, True))
            node = nodes[name]
            stack += [(guard, name, False) for guard in node.guards if guard not in fed]
            stack += [(ref[0], name, False) for ref in reversed(node.inputs) if ref not in given]
        elif not is_done[name]:
            raise ValueError(f"the graph has a cycle through node {show(name)}")
    return order


def static_nodes(order: Iterable[Node], given: Collection[Ref] = ()) -> set[str]:
    """The nodes whose values follow from constants and shapes alone."""
    static: set[str] = set()
    for node in order:
        if node.run is None:
            is_static = node.value is not None and not node.value._is_variable
        elif node.traits.is_eager or node.guards:
            is_static = False
        else:
            is_static = node.traits.reads_shapes or all(
                ref[0] in static and ref not in given for ref in node.inputs
            )
        if is_static:
            static.add(node.name)
    return static


def settings(order: list[Node], static: set[str]) -> set[str]:
    """The static nodes that lead to a shape, an axis or the like, which is read on the host."""
    found: set[str] = set()
    for node in reversed(order):
        is_setting = node.name in found and not node.traits.reads_shapes
        for at in range(len(node.inputs)) if is_setting else node.reads:
            if node.inputs[at][0] in static:
                found.add(node.inputs[at][0])
    return found
