"""The shapes of a model's outputs, where its file does not state them."""

from __future__ import annotations

import contextlib
import math

from tensorkit.core import tracing
from tensorkit.core.dtypes import INT32
from tensorkit.core.tensor import Tensor
from tensorkit.graph.api import compile
from tensorkit.models import limits
from tensorkit.models.fields import ERRORS
from tensorkit.models.network import Network, TensorInfo
from tensorkit.models.planning import Plan
from tensorkit.ops.layout.fill import zeros

# Sizes to try for an open axis. An output's size that differs between the trials is unknown.
_BATCHES, _SIDES = (1, 2), (64, 320)


def _traced(plan: Plan, inputs: list[TensorInfo], batch: int, side: int) -> list[Tensor]:
    """The outputs, without values: nothing is computed, because the traced function returns nothing."""
    found: list[Tensor] = []
    shapes = [
        [(side if at else batch) if n is None else n for at, n in enumerate(x.shape or ())] for x in inputs
    ]
    with tracing.suspended(), limits.one_call(0):
        xs = [
            zeros(s, INT32 if x.dtype.kind in "iu" else x.dtype) for x, s in zip(inputs, shapes, strict=True)
        ]
        compile(lambda *xs: found.extend(plan(xs)))(*xs)
    return found


def with_shapes(network: Network, plan: Plan) -> list[TensorInfo]:
    inputs, outputs = [info for info, _ in network.inputs], [info for info, _ in network.outputs]
    if all(y.shape is not None for y in outputs) or any(x.shape is None for x in inputs):
        return outputs
    if sum(math.prod(n or 1 for n in x.shape or ()) for x in inputs) > limits.MAX_ELEMENTS // 8:
        return outputs
    is_open = any(None in (x.shape or ()) for x in inputs)
    with contextlib.suppress(*ERRORS):  # shapes that depend on values, or sizes that the model refuses
        trials = [
            _traced(plan, inputs, *sizes) for sizes in list(zip(_BATCHES, _SIDES, strict=True))[: 1 + is_open]
        ]
        for at, (a, b) in enumerate(zip(trials[0], trials[-1], strict=True)):
            if isinstance(a, Tensor) and isinstance(b, Tensor) and a.ndim == b.ndim:
                shape = tuple(m if m == n else None for m, n in zip(a.shape, b.shape, strict=True))
                outputs[at] = TensorInfo(outputs[at].name, shape, a.dtype)
    return outputs
