"""The C backend, and how a plan is bound to one of its kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkit.backends.cpu import instruction_set
from tensorkit.backends.cpu.instruction_set import native
from tensorkit.core.dtypes import FLOAT32, INT32, UINT8, UINT16, Array, DType
from tensorkit.core.plan import AnyPlan, Shape, Spec, spec_of
from tensorkit.core.registry import Backend
from tensorkit.core.steps import Run

DTYPE_CODES = {FLOAT32: 0, UINT8: 1, UINT16: 2, INT32: 3}  # as in src_c/common.h
PIXEL_DTYPES = (FLOAT32, UINT8, UINT16)


class CpuBackend(Backend):
    name = "cpu"
    fallbacks = ("numpy",)
    _takes_empty_inputs = False

    def why_unavailable(self) -> str | None:
        return instruction_set.failure

    def pooled_bytes(self) -> int:
        return native.pooled_bytes() if native else 0

    def empty_pool(self) -> None:
        if native:
            native.empty_pool()

    def describe(self) -> dict[str, Any]:
        return {
            "instruction set": f"{instruction_set.isa} (of {', '.join(instruction_set.ISAS)})",
            "threads": f"{native.get_num_threads()} ({native.threading()})",
        }


BACKEND = CpuBackend()


def launch(
    name: str, output: AnyPlan | Spec, inputs: Sequence[Spec], tables: Sequence[Array] = (), /, **params: Any
) -> Run:
    """Bind the C kernel `name`. Calling the result with the arrays of `inputs` gives the output.

    C sees the output, the inputs and the tables, in that order. `params` are the fields of the
    kernel's TK_PARAMS: integers, or dtypes, which go as their codes. Floats travel in a table.
    """
    values = {
        key: DTYPE_CODES[value] if isinstance(value, np.dtype) else value for key, value in params.items()
    }
    run: Run = native.Launch(
        name,
        instruction_set.ISAS.index(instruction_set.isa),
        values,
        tuple(spec.nbytes for spec in inputs),
        tuple(np.ascontiguousarray(table) for table in tables),
        spec_of(output.shape, output.dtype),
    )
    return run


def empty(shape: Shape, dtype: DType) -> Array:
    """An array that is not cleared, from the pool if it is large."""
    out: Array = native.allocate(shape, dtype, spec_of(shape, dtype).nbytes)
    return out
