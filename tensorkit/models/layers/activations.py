"""The activations that a layer may name."""

from collections.abc import Callable
from typing import Any

from tensorkit.core.tensor import Tensor
from tensorkit.models.definitions import require
from tensorkit.ops.elementwise import activation, gated, unary
from tensorkit.ops.reduce import softmax

# Keras 3 changed the slope of hard_sigmoid. layers_format.py renames it in the files of that version.
ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "linear": lambda x: x,
    "elu": activation.elu,
    "exponential": unary.exp,
    "gelu": gated.gelu,
    "gelu_new": lambda x: gated.gelu(x, True),
    "hard_sigmoid": lambda x: activation.clip_by_value(x * 0.2 + 0.5, 0, 1),
    "hard_sigmoid_3": lambda x: activation.relu6(x + 3) / 6,
    "hard_silu": lambda x: x * activation.relu6(x + 3) / 6,
    "hard_swish": lambda x: x * activation.relu6(x + 3) / 6,
    "leaky_relu": activation.leaky_relu,
    "log_softmax": softmax.log_softmax,
    "mish": lambda x: x * unary.tanh(activation.softplus(x)),
    "relu": activation.relu,
    "relu6": activation.relu6,
    "selu": activation.selu,
    "sigmoid": activation.sigmoid,
    "silu": gated.silu,
    "softmax": softmax.softmax,
    "softplus": activation.softplus,
    "softsign": lambda x: x / (unary.abs(x) + 1),
    "swish": gated.silu,
    "tanh": unary.tanh,
}


def check_activations(config: dict[str, Any]) -> None:
    for key in ("activation", "recurrent_activation"):
        require(config.get(key) in ACTIVATIONS, config, key)
