"""The C backend, as the engine sees it."""

from __future__ import annotations

from typing import Any

from tensorkit.backends.cpu import instruction_set
from tensorkit.backends.cpu.instruction_set import native
from tensorkit.core.registry import Backend


class CpuBackend(Backend):
    name = "cpu"
    fallbacks = ("numpy",)
    _takes_empty_inputs = False

    def why_unavailable(self) -> str | None:
        return instruction_set.failure

    def describe(self) -> dict[str, Any]:
        return {
            "instruction set": f"{instruction_set.isa} (of {', '.join(instruction_set.ISAS)})",
            "threads": f"{native.get_num_threads()} ({'openmp' if native.HAS_OPENMP else 'plain threads'})",
        }


BACKEND = CpuBackend()
