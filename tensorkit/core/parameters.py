"""The arguments of a function that is being differentiated: tensors, or dicts in which they nest."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from tensorkit.core import trees
from tensorkit.core.checks import named_errors
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import is_differentiable
from tensorkit.core.tensor import Tensor, as_tensor, has_float64, leaves


class Parameters:
    """The tensors in some arguments, and the way back to their nesting. A nested None stays None."""

    __slots__ = ("_present", "structures", "tensors")

    def __init__(self, op: str, arguments: Sequence[Any], keep_float64: bool = False) -> None:
        if all(type(x) is Tensor for x in arguments):  # the common case, quickly
            self.structures, self._present = [trees.LEAF] * len(arguments), [True] * len(arguments)
            self.tensors = [_watchable(op, x, False) for x in arguments]
            return
        with named_errors(op):
            parts = [flatten(x) for x in arguments]
            keep_float64 = keep_float64 or any(has_float64(values) for values, _ in parts)
        self.structures = [structure for _, structure in parts]
        self.tensors, self._present = [], []
        for values, structure in parts:
            for i, value in enumerate(values):
                self._present.append(value is not None or structure.root is None)
                if not self._present[-1]:
                    continue
                try:
                    self.tensors.append(_watchable(op, value, keep_float64))
                except (TypeError, ValueError) as error:
                    kind = TypeError if isinstance(error, TypeError) else ValueError
                    cause = str(error).removeprefix(f"{op}: ")
                    if structure.root is not None:
                        raise kind(f"{op}: {structure.names[i]!r}: {cause}") from None
                    if isinstance(value, list | tuple) and not trees.is_array_like(value):
                        raise kind(
                            f"{op}: {cause} (a bare list is one tensor: put several in a dict)"
                        ) from None
                    raise

    def nested(self, values: Sequence[Any]) -> list[Any]:
        """Arguments that hold `values` in the places of the tensors."""
        if self.structures.count(trees.LEAF) == len(self.structures):
            return list(values)
        given = iter(values)
        filled = iter([next(given) if present else None for present in self._present])
        return [each.unflatten(list(itertools.islice(filled, each.size))) for each in self.structures]

    def present(self, values: Sequence[Any]) -> list[Any]:
        """Of one value for each leaf, those for the tensors."""
        return list(itertools.compress(values, self._present))


def flatten(x: Any) -> tuple[list[Any], trees.Structure]:
    """A list or a tuple is one tensor, as it is for any op, unless it lies in a dict or holds one."""
    if isinstance(x, Tensor):
        return [x], trees.LEAF
    if isinstance(x, Mapping):
        return trees.flatten(x if trees.is_container(x) else dict(x), trees.is_tensor_literal)
    if isinstance(x, list | tuple) and any(isinstance(item, dict) for item in leaves(x)):
        return trees.flatten(x, trees.is_tensor_literal)
    return [x], trees.LEAF


def _watchable(op: str, value: Any, keep_float64: bool) -> Tensor:
    x = as_tensor(value, op, keep_float64)
    if not is_differentiable(x.dtype):
        raise TypeError(f"{op}: inputs must have a float or complex dtype, got {x.dtype}: cast them first")
    # A fresh identity keeps it apart from the same tensor given twice or met in a closure.
    return run_kernel("Identity", {"x": x})
