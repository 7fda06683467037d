"""Binding the kernels that end in src_c/kernels/matmul/epilogue.h."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorkit.backends.cpu.boundary import Table, launch
from tensorkit.core.dtypes import FLOAT32
from tensorkit.core.plan import AnyPlan, Plan, Spec
from tensorkit.core.steps import Builder, Program, Slot
from tensorkit.geometry.epilogue import Activation, Epilogue, Finished


class Ending(NamedTuple):
    """An epilogue with its output's size and its inputs, which a program takes after its own."""

    epilogue: Epilogue = Epilogue()
    rows: int = 0
    columns: int = 0
    inputs: tuple[Spec, ...] = ()
    has_fixed_weights: bool = False

    def launch(
        self,
        name: str,
        out: AnyPlan | Spec,
        inputs: Mapping[str, Spec],
        tables: Mapping[str, Table] | None = None,
        /,
        **params: Any,
    ) -> Program:
        own, flags = activation_tables(self.epilogue.activation, self.columns)
        return launch(
            name,
            out,
            {**inputs, **dict(zip(self.epilogue.inputs, self.inputs, strict=True))},
            {**(tables or {}), **own},
            epilogue_rows=self.rows,
            epilogue_columns=self.columns,
            residual_columns=self.epilogue.residual_columns,
            residual_is_last=self.epilogue.residual_is_last,
            **flags,
            **params,
        )

    def sized(self, rows: int, columns: int) -> Ending:
        return self._replace(rows=rows, columns=columns)

    def builder(self) -> tuple[Builder, Slot, Slot, tuple[Slot, ...]]:
        """A builder, with the slots of the two operands and of the epilogue's inputs."""
        build = Builder(2 + len(self.inputs))
        return build, build.inputs[0], build.inputs[1], build.inputs[2:]


PLAIN = Ending()


def activation_tables(activation: Activation | None, columns: int) -> tuple[dict[str, Table], dict[str, int]]:
    """An activation's tables and parameters."""
    kind = activation and activation.kind
    tables: dict[str, Table] = {}
    if activation:
        tables["numbers"] = np.array(activation[1:], FLOAT32)
        tables["slopes"] = np.full(columns, activation.scale, FLOAT32) if kind == "leaky" else None
    return tables, {"clamps": kind == "clamp", "gates": kind == "hard_swish"}


def taken_apart(plan: Plan[Finished[Any]]) -> tuple[AnyPlan, Ending]:
    """The plan of the sums alone, and what follows them."""
    rows = math.prod(plan.shape[:-1])
    ending = Ending(
        plan.geometry.epilogue, rows, plan.shape[-1], plan.inputs[2:], plan.geometry.has_fixed_weights
    )
    return plan._replace(geometry=plan.geometry.work, inputs=plan.inputs[:2]), ending
