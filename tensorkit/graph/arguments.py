"""What tells one call of a compiled function from another."""

from __future__ import annotations

import argparse
import array
import dataclasses
import enum
import functools
import pickle
import random
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tensorkit.core import trees
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import FLOAT32, FLOAT64
from tensorkit.core.tensor import Narrowed, Tensor, as_tensor

MAX_ITEMS = 10_000  # in the objects among one call's arguments
_LARGEST_COMPARED_ARRAY = 4096  # bytes

_PLAIN = frozenset([type(None), bool, int, str, bytes, range, type(...)])
_BY_IDENTITY = (Tensor, type, types.ModuleType, types.FunctionType, enum.Enum)
_RECORDS = (types.SimpleNamespace, argparse.Namespace)
_LIBRARIES = sys.stdlib_module_names | {"numpy"}


class Arguments(NamedTuple):
    key: tuple[Any, ...]
    leaves: list[Any]
    structure: trees.Structure
    tensors: dict[int, Tensor]  # by their places among the leaves. These are the graph's inputs
    kept: list[Any]  # the objects whose ids are in the key
    callee: Any  # the function itself if `has_state`, or else None

    def random_states(self) -> list[bytes]:
        """Of the generators among the arguments, which `tk.random` leaves alone during a trace."""
        kinds = (np.random.Generator, np.random.RandomState, random.Random) if self.kept else ()
        return [pickle.dumps(x) for x in self.kept if type(x) in kinds]

    def have_changed(self) -> bool:
        args, kwargs = self.structure.unflatten(self.leaves)
        return take_apart(args, kwargs, self.callee).key != self.key


def is_array(value: Any) -> bool:
    """Also another library's array or picture, which could be edited unseen if it counted as an object."""
    kind = type(value)
    if kind in _PLAIN or isinstance(value, Tensor | np.generic):
        return False
    return (
        hasattr(kind, "__array__")
        or hasattr(kind, "__array_interface__")
        or kind in (memoryview, array.array)
    )


def as_given(wide: Tensor) -> Tensor:
    """What a function gets for an array, which `wide` holds without any narrowing."""
    if wide.dtype is not FLOAT64:
        return wide
    return Narrowed(run_kernel("Cast", {"x": wide}, {"dtype": FLOAT32}), wide)


def has_state(f: Any) -> bool:
    """Whether a function brings objects of its own, as a bound method does, to compare like arguments."""
    owner = f.__self__ if isinstance(f, types.MethodType) else f
    return not (_is_known_by_identity(owner) or isinstance(f, types.BuiltinFunctionType))


def state_key(f: Any) -> Any:
    """The part of a call's key that stands for such a function."""
    is_plain = type(f) is functools.partial and not f.keywords and _PLAIN.issuperset(map(type, f.args))
    if is_plain and type(f.func) is types.FunctionType:  # a partial's function and arguments cannot be set
        return None
    return _Values().key(f)


def _is_known_by_identity(value: Any) -> bool:
    return isinstance(value, _BY_IDENTITY) or getattr(type(value), "_keeps_own_state", False)


def take_apart(args: tuple[Any, ...], kwargs: dict[str, Any], callee: Any) -> Arguments:
    leaves, structure = trees.flatten((args, kwargs))
    parts, tensors, values = list[Any](), {}, _Values()
    for at, leaf in enumerate(leaves):
        if isinstance(leaf, Tensor) and not leaf._is_variable:
            tensors[at] = leaf
            parts.append(leaf._spec)
        elif is_array(leaf):
            tensors[at] = x = as_tensor(leaf, "compile", keep_float64=True)
            parts.append((x._spec, "narrowed") if x.dtype is FLOAT64 else x._spec)
        elif isinstance(leaf, Iterator):
            raise TypeError("compile: a call cannot replay what it takes from an iterator: pass its items")
        else:
            parts.append(values.key(leaf))
    if callee is not None:
        parts.append(values.key(callee))
    return Arguments((structure, *parts), leaves, structure, tensors, values.kept, callee)


class _Values:
    """Keys for the other arguments. An object's holds its attributes, so that changing one traces anew."""

    def __init__(self) -> None:
        self.kept: list[Any] = []
        self._seen: dict[int, int] = {}
        self._items = 0

    def key(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        self._items += depth > 0
        if self._items > MAX_ITEMS or depth > trees.MAX_DEPTH:
            raise TypeError(
                f"compile: the objects among the arguments hold more than {MAX_ITEMS:,} items or nest too "
                "deep, which is too much to compare at each call: pass what changes on its own, "
                "and have a lambda close over the rest"
            )
        if kind in _PLAIN:
            return kind, value
        if kind is float or kind is complex:
            return kind, repr(value)  # which tells 0.0 from -0.0, and makes a NaN equal itself
        if isinstance(value, np.generic | np.ndarray) and value.nbytes <= _LARGEST_COMPARED_ARRAY:
            return kind, value.dtype, value.shape, value.tobytes()
        if isinstance(value, np.dtype):
            return kind, value
        if _is_known_by_identity(value):
            return self._identity(value)
        if id(value) in self._seen:
            return "again", self._seen[id(value)]
        self._seen[id(value)] = len(self._seen)
        self.kept.append(value)
        return kind, self._own_key(value), *(self.key(part, depth + 1) for part in _parts(value))

    def _identity(self, value: Any) -> Any:
        self.kept.append(value)
        return "object", id(value)

    def _own_key(self, value: Any) -> Any:
        """What is left to compare, besides the parts."""
        kind: Any = type(value)
        if isinstance(value, (dict, list, tuple, set, frozenset, slice, types.MethodType, *_RECORDS)):
            return None
        if kind is functools.partial or dataclasses.is_dataclass(kind):
            return None
        if kind.__eq__ is not object.__eq__ and kind.__hash__ is not None:  # a value, such as a path
            return value
        return bytes(value) if kind is bytearray else id(value)


def _parts(value: Any) -> list[Any]:
    kind = type(value)
    if isinstance(value, slice):
        return [value.start, value.stop, value.step]
    if kind is functools.partial:
        return [value.func, value.args, value.keywords]
    if kind is types.MethodType:
        return [value.__func__, value.__self__]
    parts: list[Any] = []
    if isinstance(value, dict):
        parts += [part for item in value.items() for part in item]
    elif isinstance(value, list | tuple | set | frozenset) or kind.__name__ == "deque":
        parts += value
    # The insides of a logger, a lock or a NumPy generator change all the time, and decide no result.
    if isinstance(value, _RECORDS) or kind.__module__.partition(".")[0] not in _LIBRARIES:
        state = object.__getstate__(value)  # the attributes in a dict, and those in slots in another
        for attributes in state if isinstance(state, tuple) else (state,):
            parts += [part for item in (attributes or {}).items() for part in item]
    return parts
