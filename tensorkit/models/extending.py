"""Ops and layers that users add."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

from tensorkit.core.tensor import Tensor, TensorLike, as_tensor
from tensorkit.models.definitions import USER_LAYERS, USER_OPS, Definition, tensors_only
from tensorkit.models.network import Traits

Results = TensorLike | Sequence[Tensor]


def _check(caller: str, name: str, function: Any) -> None:
    if not isinstance(name, str):
        raise TypeError(f"{caller}: name must be a string, got {type(name).__name__}")
    if not callable(function):
        raise TypeError(f"{caller}: function must be callable, got {type(function).__name__}")


def _tensors(name: str, results: Any) -> list[Tensor]:
    return [as_tensor(y, name)._keep() for y in (results if isinstance(results, list | tuple) else [results])]


def register_op(
    name: str, function: Callable[[list[Tensor], dict[str, Any]], Results], *, reads_values: bool = False
) -> None:
    """Add an op for the graph models that are loaded from now on, or replace a built-in one.

    Args:
        name: The op's name in the model's file.
        function: Takes the node's input tensors as a list and its attributes as a dict of Python values.
            Returns a tensor, or a list of them for several outputs.
        reads_values: Whether `function` reads its inputs' values, as `numpy` and `item` do. It is then
            called at every run. Otherwise it is traced once by `tk.compile`, with the nodes around it.

    Returns:
        None.

    >>> tk.models.register_op("Cube", lambda inputs, attributes: inputs[0] ** 3)
    """
    _check("register_op", name, function)
    if name in ("Const", "Placeholder", "Enter", "Exit", "Merge", "Switch", "NextIteration", "LoopCond"):
        raise ValueError(f"register_op: {name} is part of the format, and cannot be replaced")

    def run(attributes: dict[str, Any], *inputs: Tensor) -> list[Tensor]:
        tensors_only(inputs)
        return _tensors(name, function(list(inputs), copy.deepcopy(attributes)))

    USER_OPS[name] = Definition(run, Traits(is_eager=bool(reads_values)))


def register_layer(
    name: str,
    function: Callable[[list[Tensor], dict[str, Tensor], dict[str, Any]], Results],
    *,
    reads_values: bool = False,
) -> None:
    """Add a layer class for the layers models that are loaded from now on, or replace a built-in one.

    Args:
        name: The layer's `class_name` in the model's file.
        function: Takes the layer's input tensors as a list, its weights as a dict by their last names, such
            as "kernel", and its config as a dict. Returns a tensor, or a list of them for several outputs.
        reads_values: Whether `function` reads its inputs' values, as `numpy` and `item` do. It is then
            called at every run. Otherwise it is traced once by `tk.compile`, with the layers around it.

    Returns:
        None.

    >>> tk.models.register_layer("MultiplyBeta", lambda inputs, weights, config: inputs[0] * config["beta"])
    """
    _check("register_layer", name, function)
    if name in ("InputLayer", "Model", "Functional", "Sequential"):
        raise ValueError(f"register_layer: {name} is part of the format, and cannot be replaced")

    def run(config: dict[str, Any], weights: list[str], *inputs: Tensor) -> list[Tensor]:
        count = len(inputs) - len(weights)
        named = dict(zip(weights, inputs[count:], strict=True))
        return _tensors(name, function(list(inputs[:count]), named, copy.deepcopy(config)))

    USER_LAYERS[name] = Definition(run, Traits(is_eager=bool(reads_values)))
