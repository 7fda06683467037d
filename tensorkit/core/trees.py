"""Trees: dicts, lists and tuples nested in each other, taken apart into leaves and put together again."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorkit.core.checks import MAX_RANK

MAX_DEPTH = 100

# None for a leaf, or (the container's type, a dict's keys, its children, more that tells two apart).
# Plain tuples, so that hashing and comparing a whole tree is one call into C.
Node: TypeAlias = "tuple[type, tuple[Any, ...] | None, tuple[Node, ...], Any] | None"
IsLeaf: TypeAlias = Callable[[Any], bool] | None

_DICTS = frozenset({dict, OrderedDict, defaultdict})
_CONTAINERS = (dict, list, tuple)
_NUMBERS = (int, float, complex, np.generic)


class Structure(NamedTuple):
    """A tree without its leaves. Equal ones have the same container types, and keys in the same order."""

    root: Node
    size: int  # the number of leaves

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        """A new tree that holds `leaves`, in the order that `flatten` gave."""
        if not isinstance(leaves, list | tuple):
            leaves = list(leaves)
        if len(leaves) != self.size:
            raise ValueError(f"the structure has {self.size} leaves, got {len(leaves)}")
        return leaves[0] if self.root is None else _build(self.root, iter(leaves))

    def leaves_of(self, tree: Any, name: str) -> list[Any]:
        """What another tree holds in the places of the leaves, be it nested further.

        Its dicts may have another order, and its lists and tuples may stand for each other.
        """
        return list(_matched(self.root, tree, name))

    @property
    def paths(self) -> list[tuple[Any, ...]]:
        """For each leaf, the keys, positions and namedtuple fields that lead to it."""
        return list(_paths(self.root, ()))

    @property
    def names(self) -> list[str]:
        """Each leaf's path joined by dots, as "layers.0.bias". Two may be alike; a lone leaf's is empty."""
        return [".".join(map(str, path)) for path in self.paths]


LEAF = Structure(None, 1)


def flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], Structure]:
    """The leaves of a tree, depth first and in each dict's own order, and its structure.

    The containers are dict, OrderedDict, defaultdict, list, tuple and namedtuples. Anything else is a
    leaf: None too, and other subclasses, which nobody could know how to make again. So is any container
    below the top for which `is_leaf` is true.
    """
    if not is_container(tree):
        return [tree], LEAF
    leaves: list[Any] = []
    root = _walk(tree, leaves, [], is_leaf)
    return leaves, Structure(root, len(leaves))


def is_container(value: Any) -> bool:
    kind = type(value)
    return kind is tuple or kind is list or kind in _DICTS or _is_namedtuple(kind)


def is_array_like(value: Any, depth: int = MAX_RANK) -> bool:
    """Whether `value` is lists or tuples with nothing but numbers in them, like one tensor's values."""
    if not isinstance(value, list | tuple) or not depth:
        return False
    if all(issubclass(kind, _NUMBERS) for kind in set(map(type, value))):
        return True
    return all(isinstance(item, (*_NUMBERS, range)) or is_array_like(item, depth - 1) for item in value)


def is_tensor_literal(value: Any) -> bool:
    """`is_array_like`, but for parameters, among which namedtuples and empty lists stay containers."""
    return type(value) in (list, tuple) and bool(value) and is_array_like(value)


def entries(container: Any) -> dict[Any, Any]:
    """A container's own children, by their keys, positions or namedtuple fields."""
    if isinstance(container, dict):
        return dict(container)
    return dict(zip(getattr(container, "_fields", range(len(container))), container, strict=True))


def _is_namedtuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields") and hasattr(kind, "_make")


def _walk(tree: Any, leaves: list[Any], above: list[Any], is_leaf: IsLeaf) -> Node:
    if len(above) == MAX_DEPTH:
        if len({id(container) for container in above}) < MAX_DEPTH:
            raise ValueError("a dict or a list contains itself")
        raise ValueError(f"dicts, lists and tuples may nest at most {MAX_DEPTH} deep")
    kind, keys, more = type(tree), None, None
    if kind in _DICTS:
        keys = tuple(tree)
        # The keys 1, 1.0 and True are equal, but each must come back as it was.
        more = tuple(map(type, keys)), tree.default_factory if kind is defaultdict else None
    children: list[Node] = []
    above.append(tree)
    for child in tree if keys is None else tree.values():
        if isinstance(child, _CONTAINERS) and is_container(child) and not (is_leaf and is_leaf(child)):
            children.append(_walk(child, leaves, above, is_leaf))
        else:
            leaves.append(child)
            children.append(None)
    above.pop()
    return kind, keys, tuple(children), more


def _build(node: Any, leaves: Iterator[Any]) -> Any:
    kind, keys, children, more = node
    items = [next(leaves) if child is None else _build(child, leaves) for child in children]
    if keys is not None:
        pairs = zip(keys, items, strict=True)
        return defaultdict(more[1], pairs) if kind is defaultdict else kind(pairs)
    if kind is list:
        return items
    return tuple(items) if kind is tuple else kind._make(items)


def _matched(node: Node, tree: Any, name: str) -> Iterator[Any]:
    if node is None:
        yield tree
        return
    _, keys, children, _ = node
    if keys is not None:
        if not isinstance(tree, Mapping):
            raise TypeError(f"{name} must be a dict, got {type(tree).__name__}")
        if set(tree) != set(keys):
            raise ValueError(f"{name} must have the keys {list(keys)}, got {list(tree)}")
    elif not isinstance(tree, list | tuple):
        raise TypeError(f"{name} must be a list or a tuple, got {type(tree).__name__}")
    elif len(tree) != len(children):
        raise ValueError(f"{name} must have {len(children)} entries, got {len(tree)}")
    for key, child in zip(keys or range(len(children)), children, strict=True):
        yield from _matched(child, tree[key], f"{name}[{key!r}]")


def _paths(node: Node, path: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    if node is None:
        yield path
        return
    kind, keys, children, _ = node
    steps = keys or getattr(kind, "_fields", None) or range(len(children))
    for step, child in zip(steps, children, strict=True):
        yield from _paths(child, (*path, step))


def by_name(tree: Any, is_leaf: IsLeaf = None) -> dict[str, Any]:
    """The leaves under their dotted names, for a file. The names must be unique, and alike on every run."""
    leaves, structure = flatten(tree, is_leaf)
    named: dict[str, Any] = {}
    for path, leaf in zip(structure.paths, leaves, strict=True):
        for key in path:
            if not isinstance(key, str | int):
                raise TypeError(f"the keys of a nested dict must be strings or integers, got {key!r}")
        if (name := ".".join(map(str, path))) in named:
            raise ValueError(f"two entries have the name {name!r}")
        named[name] = leaf
    return named
