"""When a kernel writes its output past the caches, which saves reading each line of it first."""

from __future__ import annotations

import math

from tensorkit.backends.cpu.boundary import constant
from tensorkit.core.plan import AnyPlan, Spec
from tensorkit.core.threads import get_num_threads

_CORE_CACHE_BYTES = 2 << 20


def outgrows_caches(output: AnyPlan | Spec, *inputs: Spec) -> bool:
    """Many cores hold more between them, and each keeps its own share."""
    written = math.prod(output.shape) * output.dtype.itemsize
    touched = written + sum(spec.nbytes for spec in inputs)
    return written >= constant("STREAM_BYTES") and touched > _CORE_CACHE_BYTES * get_num_threads()
