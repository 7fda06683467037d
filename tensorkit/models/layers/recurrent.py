"""Recurrent layers, unrolled over time. They start from zeros, and take no masks."""

from collections.abc import Callable
from typing import Literal

from tensorkit.core.tensor import Tensor
from tensorkit.models import limits
from tensorkit.models.definitions import layer
from tensorkit.models.layers.activations import ACTIVATIONS, check_activations
from tensorkit.models.layers.basic import biased, check_shape
from tensorkit.ops.layout.fill import zeros
from tensorkit.ops.layout.rearrange import stack
from tensorkit.ops.layout.slicing import split, unstack
from tensorkit.ops.matmul import matmul

No = Literal[False]
Cell = Callable[..., list[Tensor]]  # from a step's projected input and the states to the new states

_UNUSED = (
    "dropout",
    "recurrent_dropout",
    "implementation",
    "unroll",
    "unit_forget_bias",
    "zero_output_for_mask",
)


def _projected(
    x: Tensor, kernel: Tensor, recurrent_kernel: Tensor, bias: Tensor | None, units: int, gates: int
) -> Tensor:
    if x.ndim != 3 or x.shape[1] == 0:
        raise ValueError(f"the input must have a batch, some steps and features, got shape {x.shape}")
    check_shape(kernel, "kernel", x.shape[2], gates * units)
    check_shape(recurrent_kernel, "recurrent_kernel", units, gates * units)
    return biased(matmul(x, kernel), bias)


def _unrolled(
    cell: Cell, x: Tensor, states: list[Tensor], backwards: bool, all_steps: bool, with_states: bool
) -> list[Tensor]:
    limits.count_iterations(x.shape[1])
    outputs = []
    for step in unstack(x, 1)[:: -1 if backwards else 1]:
        states = cell(step, *states)
        outputs.append(states[0])
    return [stack(outputs, 1) if all_steps else outputs[-1], *(states if with_states else [])]


@layer("SimpleRNN", check=check_activations, unused=_UNUSED)
def simple(
    x: Tensor,
    kernel: Tensor,
    recurrent_kernel: Tensor,
    bias: Tensor | None = None,
    *,
    units: int,
    activation: str | None = "tanh",
    use_bias: bool = True,
    return_sequences: bool = False,
    return_state: bool = False,
    go_backwards: bool = False,
    stateful: No = False,
    time_major: No = False,
) -> list[Tensor]:
    def cell(step: Tensor, h: Tensor) -> list[Tensor]:
        return [ACTIVATIONS[activation](step + matmul(h, recurrent_kernel))]

    x = _projected(x, kernel, recurrent_kernel, bias, units, 1)
    return _unrolled(cell, x, [zeros((x.shape[0], units))], go_backwards, return_sequences, return_state)


@layer("LSTM", check=check_activations, unused=_UNUSED)
def lstm(
    x: Tensor,
    kernel: Tensor,
    recurrent_kernel: Tensor,
    bias: Tensor | None = None,
    *,
    units: int,
    activation: str | None = "tanh",
    recurrent_activation: str | None,
    use_bias: bool = True,
    return_sequences: bool = False,
    return_state: bool = False,
    go_backwards: bool = False,
    stateful: No = False,
    time_major: No = False,
) -> list[Tensor]:
    squash, gate = ACTIVATIONS[activation], ACTIVATIONS[recurrent_activation]

    def cell(step: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        admit, forget, new, output = split(step + matmul(h, recurrent_kernel), 4, 1)
        c = gate(forget) * c + gate(admit) * squash(new)
        return [gate(output) * squash(c), c]

    x = _projected(x, kernel, recurrent_kernel, bias, units, 4)
    return _unrolled(cell, x, [zeros((x.shape[0], units))] * 2, go_backwards, return_sequences, return_state)


@layer("GRU", check=check_activations, unused=_UNUSED)
def gru(
    x: Tensor,
    kernel: Tensor,
    recurrent_kernel: Tensor,
    bias: Tensor | None = None,
    *,
    units: int,
    activation: str | None = "tanh",
    recurrent_activation: str | None,
    use_bias: bool = True,
    reset_after: bool = False,
    return_sequences: bool = False,
    return_state: bool = False,
    go_backwards: bool = False,
    stateful: No = False,
    time_major: No = False,
) -> list[Tensor]:
    squash, gate = ACTIVATIONS[activation], ACTIVATIONS[recurrent_activation]
    inner_bias = None
    if reset_after and bias is not None:
        check_shape(bias, "bias", 2, 3 * units)
        bias, inner_bias = unstack(bias)
    x = _projected(x, kernel, recurrent_kernel, bias, units, 3)
    for_gates, for_new = split(recurrent_kernel, [2 * units, units], 1)

    def cell(step: Tensor, h: Tensor) -> list[Tensor]:
        update, reset, new = split(step, 3, 1)
        inner = biased(matmul(h, recurrent_kernel), inner_bias) if reset_after else matmul(h, for_gates)
        update, reset = gate(update + inner[:, :units]), gate(reset + inner[:, units : 2 * units])
        new = squash(new + (reset * inner[:, 2 * units :] if reset_after else matmul(reset * h, for_new)))
        return [update * h + (1 - update) * new]

    return _unrolled(cell, x, [zeros((x.shape[0], units))], go_backwards, return_sequences, return_state)
