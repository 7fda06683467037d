"""Setting up the compiled kernels, and choosing their instruction set."""

from __future__ import annotations

import os

from tensorkit.core import limits, registry, threads
from tensorkit.system.extension import failure as failure
from tensorkit.system.extension import native as native

_KNOWN_ISAS = ("scalar", "sse2", "avx2", "avx512", "neon")
_POOL_LIMIT = 256 << 20


def _initial_isa() -> str:
    """The best that the CPU has. TENSORKIT_ISA can only lower it."""
    wanted = os.environ.get("TENSORKIT_ISA")
    if wanted and wanted not in _KNOWN_ISAS:
        raise ValueError(f"TENSORKIT_ISA must be one of {', '.join(_KNOWN_ISAS)}, got {wanted!r}")
    return wanted if wanted and wanted in ISAS else ISAS[-1] if ISAS else "none"


def set_isa(name: str) -> None:
    """Switch to another of `ISAS`, so that tests reach every target."""
    global isa
    isa = name
    registry.calls.clear()


threads.settle()
if native:
    native.set_pool_limit(min(_POOL_LIMIT, limits.host_memory() // 16))
ISAS: tuple[str, ...] = native.ISAS if native else ()
isa = _initial_isa()
