"""The host's side of opencl/shared/epilogue.cl."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from tensorkit.backends.opencl.runtime.launch import codes, launch
from tensorkit.core.dtypes import FLOAT32
from tensorkit.core.plan import AnyPlan, Plan, Spec
from tensorkit.core.steps import Program
from tensorkit.geometry.epilogue import Activation, Epilogue, Finished


class Kind(IntEnum):
    NO_ACTIVATION = 0
    CLAMP = 1
    LEAKY = 2
    PRELU = 3
    HARD_SWISH = 4


class Ending(NamedTuple):
    """An epilogue with its output's columns and its inputs, which a program takes after its own."""

    epilogue: Epilogue = Epilogue()
    columns: int = 0
    inputs: tuple[Spec, ...] = ()

    @property
    def is_empty(self) -> bool:
        return self.epilogue == Epilogue()

    @property
    def defines(self) -> dict[str, int]:
        """One program serves every epilogue, and another the plain op and its gradients."""
        return codes(Kind) | {"FINISHES": not self.is_empty}

    def launch(
        self,
        name: str,
        out: AnyPlan | Spec,
        inputs: Sequence[Spec],
        defines: Mapping[str, Any],
        **params: Any,
    ) -> Program:
        has_bias, residual_columns, residual_is_last, activation = self.epilogue
        numbers = (activation or Activation("clamp"))._asdict()
        kind = Kind[numbers.pop("kind").upper()]
        params["epilogue"] = numbers | {
            "columns": self.columns,
            "residual_columns": residual_columns,
            "has_bias": has_bias,
            "residual_is_last": residual_is_last,
            "activation": kind if activation else Kind.NO_ACTIVATION,
        }
        params |= dict.fromkeys(("first", "second", "third")[len(self.inputs) :], np.zeros(1, FLOAT32))
        return launch(name, out, [*inputs, *self.inputs], defines={**defines, **self.defines}, **params)


PLAIN = Ending()


def taken_apart(plan: Plan[Finished[Any]]) -> tuple[AnyPlan, Ending]:
    """The plan of the sums alone, and what follows them."""
    ending = Ending(plan.geometry.epilogue, plan.shape[-1], plan.inputs[2:])
    return plan._replace(geometry=plan.geometry.work, inputs=plan.inputs[:2]), ending
