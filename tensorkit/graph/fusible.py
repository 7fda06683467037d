"""Which nodes a fused kernel can take in, and as what."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tensorkit.core import registry
from tensorkit.core.dtypes import BOOL, FLOAT32
from tensorkit.core.plan import Shape
from tensorkit.core.selection import Call, is_offloaded
from tensorkit.core.tensor import move
from tensorkit.geometry.elementwise import Map
from tensorkit.geometry.fused import COMPUTED_DTYPES, LOADED_DTYPES, count_parts
from tensorkit.geometry.layout import Copies, View
from tensorkit.geometry.op_table import ROWS
from tensorkit.graph import nodes as kinds
from tensorkit.graph.nodes import Node

REDUCTIONS = {"Sum": "Sum", "Mean": "Sum", "Max": "Max", "Min": "Min"}
_COMPLEX_ROWS = ("Complex", "Real", "Imag", "Conj")
_EXACT_FOR_INTEGERS = ("Maximum", "Minimum", "ClipByValue", "Select")


class Domain(NamedTuple):
    """The elements that a kernel runs over. No axis has size 1."""

    backend: str
    shape: Shape
    kept: int | None = None  # the axes before a row, if rows are reduced

    @property
    def parts(self) -> int:
        if self.kept is None:
            return 0
        return count_parts(math.prod(self.shape[: self.kept]), math.prod(self.shape[self.kept :]))

    def joined(self, other: Domain) -> Domain | None:
        """A domain that serves both, of which one may cover only the other's rows."""
        if self.backend != other.backend:
            return None
        short, long = sorted((self, other), key=lambda domain: (len(domain.shape), domain.kept is not None))
        if short.shape == long.shape:
            return long if short.kept in (None, long.kept) else None
        covers_rows = short.kept is None and long.kept is not None and short.shape == long.shape[: long.kept]
        return long if covers_rows and not long.parts else None


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1) if 1 in shape else shape


def call_of(node: Node) -> Call:
    call: Call = node.payload if node.kind is kinds.PARTS else node.payload.call
    return call


def is_built_in(node: Node) -> bool:
    """Whether a node is one of our own kernels, with data to work on."""
    if node.kind is not kinds.KERNEL and node.kind is not kinds.PARTS:
        return False
    call = call_of(node)
    if not call.backend or is_offloaded(call) or not all(spec.size for spec in node.seen):
        return False
    return not registry.is_replaced(call.kernel.name, call.backend.name)


def domain_of(node: Node) -> Domain | None:
    """Where a formula or a reduction runs, or None if it cannot be fused."""
    if node.domain is ...:
        node.domain = _domain(node)
    domain: Domain | None = node.domain
    return domain


def _domain(node: Node) -> Domain | None:
    if not is_built_in(node):
        return None
    call = call_of(node)
    assert call.backend is not None
    name, backend = call.kernel.name, call.backend.name
    if ("Fused", backend) not in registry.binders or any(s.dtype not in LOADED_DTYPES for s in node.seen):
        return None
    if isinstance(call.plan.geometry, Map):
        return Domain(backend, squeezed(node.spec.shape)) if _is_float_formula(call) else None
    if name not in REDUCTIONS or node.spec.dtype is not FLOAT32 or node.seen[0].dtype not in (FLOAT32, BOOL):
        return None
    reduced = [axis in call.plan.geometry.axes for axis, size in enumerate(node.seen[0].shape) if size != 1]
    if not any(reduced) or reduced != sorted(reduced):
        return None
    return Domain(backend, squeezed(node.seen[0].shape), reduced.index(True))


def _is_float_formula(call: Call) -> bool:
    """Whether float32 gives just what the call's own dtype would."""
    name, source, result = call.kernel.name, call.plan.geometry.dtype, call.plan.dtype
    if result not in COMPUTED_DTYPES or name in _COMPLEX_ROWS:
        return False
    if name == "Cast":  # one between integers may wrap
        return FLOAT32 in (source, result) or result is BOOL or bool(np.can_cast(source, result))
    if source is FLOAT32 or source is BOOL:
        return True
    return source in COMPUTED_DTYPES and (ROWS[name].rule == "test" or name in _EXACT_FOR_INTEGERS)


def view_of(node: Node) -> View | None:
    """How a node that only moves elements finds them, if a load can do so at little cost."""
    if node.kind is not kinds.KERNEL or not is_built_in(node) or node.spec.dtype not in LOADED_DTYPES:
        return None
    geometry = node.payload.call.plan.geometry
    return geometry.view if isinstance(geometry, Copies) else None


def scalar_of(node: Node) -> float | None:
    """The value of a constant that has just one."""
    while node.kind is kinds.MOVE:
        node = node.inputs[0]
    if node.kind is not kinds.CONSTANT or node.spec.size != 1:
        return None
    return float(np.float32(move(node.payload._data, node.spec, "cpu").item()))
