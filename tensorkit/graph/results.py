"""Making a function's result anew at each call, around that call's tensors."""

from __future__ import annotations

import copy
import dataclasses
import itertools
import types
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tensorkit.core import trees
from tensorkit.core.tensor import Tensor

Maker = Callable[[Iterator[Tensor]], Any]  # takes as many tensors as it needs

_COPIED = (np.ndarray, bytearray, set, dict, list, deque)  # the caller may edit these


def maker_of(result: Any, tensors: list[Tensor], depth: int = 0) -> Maker:
    """The way to make a result like this one. Its tensors are added to `tensors`, in the maker's order."""
    if depth > trees.MAX_DEPTH:
        raise ValueError("compile: the result contains itself, or nests too deep")
    leaves, structure = trees.flatten(result)
    makers = [_leaf_maker(leaf, tensors, depth) for leaf in leaves]
    if structure.root is None:
        return makers[0]
    if all(maker is next for maker in makers):
        return lambda given: structure.unflatten(list(itertools.islice(given, structure.size)))
    return lambda given: structure.unflatten([maker(given) for maker in makers])


def _leaf_maker(leaf: Any, tensors: list[Tensor], depth: int) -> Maker:
    if isinstance(leaf, Tensor) and not leaf._is_variable:
        tensors.append(leaf)
        return next
    if isinstance(leaf, Iterator | AsyncIterator | Awaitable):
        if isinstance(leaf, types.CoroutineType):
            leaf.close()  # or else it warns that it was never awaited
        raise TypeError(
            f"tk.compile cannot return a {type(leaf).__name__}, which only one call could use: "
            "return a list, or compile a plain function and call that from it"
        )
    if dataclasses.is_dataclass(type(leaf)) or isinstance(leaf, types.SimpleNamespace):
        state = object.__getstate__(leaf)  # the attributes in a dict, and those in slots in another
        parts: Any = state if isinstance(state, tuple) else (state,)
        attributes = {name: value for part in parts if part for name, value in part.items()}
        return partial(_record, copy.copy(leaf), maker_of(attributes, tensors, depth + 1))
    if isinstance(leaf, _COPIED):
        snapshot = copy.copy(leaf)
        return lambda _: copy.copy(snapshot)
    return lambda _: leaf


def _record(like: Any, attributes: Maker, given: Iterator[Tensor]) -> Any:
    record = copy.copy(like)
    for name, value in attributes(given).items():
        object.__setattr__(record, name, value)  # also where it is frozen
    return record
