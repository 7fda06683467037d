"""When a kernel writes its output past the caches, which saves reading each line of it first."""

from __future__ import annotations

import math

from tensorkit.backends.cpu import instruction_set
from tensorkit.backends.cpu.boundary import constant
from tensorkit.core.plan import AnyPlan, Spec
from tensorkit.core.threads import get_num_threads

_CORE_CACHE_BYTES = 2 << 20
_SHARED_CACHE_BYTES = 32 << 20


def is_worth_streaming(written: int, touched: int) -> bool:
    """For a result of `written` bytes, of all that a kernel reads and writes."""
    # Zen 3 writes into its shared cache up to three times as fast as past it. On the servers with AVX-512
    # that were timed, streaming won even where everything would have fitted.
    fits = instruction_set.isa == "avx2" and touched <= _SHARED_CACHE_BYTES
    return written >= constant("STREAM_BYTES") and not fits


def outgrows_caches(output: AnyPlan | Spec, *inputs: Spec) -> bool:
    """Many cores hold more between them, and each keeps its own share."""
    written = math.prod(output.shape) * output.dtype.itemsize
    touched = written + sum(spec.nbytes for spec in inputs)
    return is_worth_streaming(written, touched) and touched > _CORE_CACHE_BYTES * get_num_threads()
