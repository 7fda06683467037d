"""Folding batch norms, and other constant scales and shifts, into the convolutions before them."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from tensorkit.core.dtypes import FLOAT32, Array
from tensorkit.core.tensor import Tensor, wrap
from tensorkit.models.network import Node, Nodes, Ref

_MAX_COPIES = 4


def fold(nodes: Nodes, order: list[Node]) -> Nodes:
    """A copy in which each such node is its own convolution. The first one stays, for `execute`."""
    nodes = nodes.copy()
    readers = Counter(name for node in order for name, _ in node.inputs)
    # Each fold copies a filter, which many nodes may share.
    room = _MAX_COPIES * sum(node.value.size for node in order if node.value is not None)
    for node in order:
        if node.traits.affine and node.inputs and not node.guards and room > 0:
            for x, *others in (node.inputs, node.inputs[::-1])[: 1 + node.traits.commutes]:
                source = nodes[x[0]]
                if source.traits.filter_axes and readers[x[0]] == 1 and x[1] == 0:
                    with np.errstate(all="ignore"):
                        if copied := _fold_into(nodes, source, node, others):
                            room -= copied
                            break
    return nodes


def _constants(nodes: Nodes, refs: list[Ref]) -> list[Array] | None:
    values = [nodes[name].value if index == 0 else None for name, index in refs]
    arrays = [x.numpy() for x in values if x is not None and x.dtype is FLOAT32 and not x._is_variable]
    return arrays if len(arrays) == len(refs) else None


def _fold_into(nodes: Nodes, source: Node, node: Node, others: list[Ref]) -> int:
    """Gives the size of the filter, or 0 if the node must stay as it is."""
    weights, operands = _constants(nodes, source.inputs[1:]), _constants(nodes, others)
    assert node.traits.affine is not None
    if not weights or operands is None or weights[0].ndim != source.traits.rank:
        return 0
    filter, *bias = weights
    last_axes = filter.shape[-source.traits.filter_axes :]
    channels = math.prod(last_axes)
    for x in (*operands, *bias):
        if x.ndim > source.traits.rank or x.size not in (1, channels) or x.shape[-1:] not in ((), (x.size,)):
            return 0
    if not (affine := node.traits.affine(source.traits.rank, *(x.reshape(-1) for x in operands))):
        return 0
    scale, shift = (np.broadcast_to(x, (channels,)).astype(FLOAT32) for x in affine)
    if not (np.isfinite(scale).all() and np.isfinite(shift).all()):
        return 0
    inputs = source.inputs[:2]
    if (scale != 1).any():
        inputs[1] = _add_constant(nodes, node, filter * scale.reshape(last_axes))
    inputs.append(_add_constant(nodes, node, bias[0].reshape(-1) * scale + shift if bias else shift))
    run = source.run if bias else partial(_biased, source.run)
    nodes[node.name] = dataclasses.replace(source, name=node.name, inputs=inputs, run=run)
    return filter.size or 1


def _biased(run: Any, x: Tensor, filter: Tensor, bias: Tensor) -> Any:
    return run(x, filter) + bias


def normalization(
    scale: Array, offset: Array, mean: Array, variance: Array, *, epsilon: float
) -> tuple[Array, Array]:
    """A batch norm as a scale and a shift."""
    factor = scale / np.sqrt(variance.astype(np.float64) + epsilon)
    return factor, offset - mean * factor


def _add_constant(nodes: Nodes, owner: Node, values: Array) -> Ref:
    name = f"{owner.name}/folded"
    while name in nodes:
        name += "'"
    nodes[name] = Node(name, "Const", [], value=wrap(values))
    return name, 0
