"""The shapes of a model's outputs, where its file does not state them."""

from __future__ import annotations

import contextlib
import math

from tensorkit.core import tracing
from tensorkit.core.dtypes import INT32
from tensorkit.core.runtime import use_backend
from tensorkit.core.tensor import Tensor
from tensorkit.graph.api import compile
from tensorkit.models import limits
from tensorkit.models.fields import ERRORS
from tensorkit.models.network import Network, TensorInfo
from tensorkit.models.planning import Plan
from tensorkit.ops.layout.fill import fill, zeros

# The batch and the other open sizes to try. A layer's sizes never fall as its input's grow, so one that is
# the same in both trials is fixed. No such rule holds for a graph.
_TRIALS = ((1, 64), (2, 1024))


def _traced(plan: Plan, inputs: list[TensorInfo], batch: int, side: int) -> list[Tensor]:
    """The outputs, without values: nothing is computed, because the traced function returns nothing."""
    found: list[Tensor] = []
    shapes = [
        [(side if at else batch) if n is None else n for at, n in enumerate(x.shape or ())] for x in inputs
    ]
    count = min(sum(map(math.prod, shapes)), limits.MAX_ELEMENTS // 64)
    with tracing.suspended(), use_backend("numpy"), limits.one_call(count):
        scalars = [zeros((), INT32 if x.dtype.kind in "iu" else x.dtype) for x in inputs]
        compile(lambda *xs: found.extend(plan(list(map(fill, shapes, xs)))))(*scalars)
    return found


def with_shapes(network: Network, plan: Plan) -> list[TensorInfo]:
    inputs, outputs = [info for info, _ in network.inputs], [info for info, _ in network.outputs]
    if all(y.shape is not None for y in outputs) or any(x.shape is None for x in inputs):
        return outputs
    is_open = any(None in (x.shape or ()) for x in inputs)
    if is_open and network.format == "graph":
        return outputs
    with contextlib.suppress(*ERRORS):  # shapes that depend on values, or sizes that the model refuses
        trials = [_traced(plan, inputs, *sizes) for sizes in _TRIALS[: 1 + is_open]]
        for at, (a, b) in enumerate(zip(trials[0], trials[-1], strict=True)):
            if isinstance(a, Tensor) and isinstance(b, Tensor) and a.ndim == b.ndim:
                shape = tuple(m if m == n else None for m, n in zip(a.shape, b.shape, strict=True))
                outputs[at] = TensorInfo(outputs[at].name, shape, a.dtype)
    return outputs
