"""Random tensors. A seed gives the same values on every backend."""

from tensorkit.ops.random import (
    dropout,
    get_state,
    integers,
    multinomial,
    normal,
    set_seed,
    set_state,
    truncated_normal,
    uniform,
)

__all__ = [
    "dropout",
    "get_state",
    "integers",
    "multinomial",
    "normal",
    "set_seed",
    "set_state",
    "truncated_normal",
    "uniform",
]
