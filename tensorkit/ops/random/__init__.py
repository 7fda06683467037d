"""Random tensors. A seed gives the same values on every backend."""

from tensorkit.ops.random.choices import dropout, multinomial
from tensorkit.ops.random.distributions import integers, normal, truncated_normal, uniform
from tensorkit.ops.random.stream import get_state, set_seed, set_state

# Stored pickles look for these here.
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
