"""Ops and layers are plain functions, whose signatures say what they accept.

A positional parameter is an input. One of type `Int`, `Ints`, `Pairs` or `Number` is read on the host. A
keyword-only parameter is an attribute, whose type is checked at load time. Any other attribute is refused.
"""

from __future__ import annotations

import functools
import inspect
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from tensorkit.core.tensor import Tensor
from tensorkit.models import limits
from tensorkit.models.fields import show
from tensorkit.models.network import Traits

Function = TypeVar("Function", bound=Callable[..., Any])


class UnsupportedError(ValueError):
    """An op, a layer or an option that may be valid, but that we do not have."""


def _integers(x: Tensor, *ranks: int) -> Tensor:
    if (x.dtype.kind not in "iu" and x.size) or x.ndim not in ranks or x.size > limits.MAX_ITEMS:
        raise ValueError(f"expected a few integers of rank {ranks[-1]}, got {x.dtype} of shape {x.shape}")
    return x


def read_int(x: Tensor) -> int:
    return int(_integers(x, 1, 0).item())


Int = Annotated[int, read_int]
Ints = Annotated[list[int], lambda x: _integers(x, 0, 1).numpy().reshape(-1).tolist()]
Pairs = Annotated[list[list[int]], lambda x: _integers(x, 2).tolist()]
Number = Annotated[float, Tensor.item]


def fits(value: Any, kind: Any) -> bool:
    """Whether a value from a file has the type that an annotation names."""
    if kind is float:
        return type(value) is float or (type(value) is int and abs(value) < 2**63)
    if kind is int:
        return type(value) is int and abs(value) < 2**63
    if kind is Any or type(kind) is type:
        return kind is Any or type(value) is kind
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is Literal:
        return any(type(value) is type(part) and value == part for part in parts)
    if origin is list:
        return type(value) is list and all(fits(item, parts[0]) for item in value)
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, part) for part in parts)
    return isinstance(value, origin or kind)


class Signature(NamedTuple):
    inputs: list[str]
    least: int  # inputs
    is_variadic: bool
    readers: dict[int, Callable[[Tensor], Any]]
    attributes: dict[str, Any]  # their types
    defaults: dict[str, Any]

    def checked(self, given: dict[str, Any]) -> dict[str, Any]:
        """Every attribute, with defaults for those that the file leaves out."""
        for key, value in given.items():
            if key not in self.attributes or not fits(value, self.attributes[key]):
                raise UnsupportedError(f"{show(key)[1:-1]}={show(value)}")
        if missing := [key for key in self.attributes if key not in given and key not in self.defaults]:
            raise ValueError(f"the attribute {missing[0]} is missing")
        return self.defaults | given


@functools.cache
def signature_of(function: Callable[..., Any]) -> Signature:
    code, kinds = function.__code__, function.__annotations__
    inputs = list(code.co_varnames[: code.co_argcount])
    attributes = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    return Signature(
        inputs,
        len(inputs) - len(function.__defaults__ or ()),
        bool(code.co_flags & inspect.CO_VARARGS),
        {
            at: kinds[name].__metadata__[0]
            for at, name in enumerate(inputs)
            if hasattr(kinds[name], "__metadata__")
        },
        {name: kinds[name] for name in attributes},
        function.__kwdefaults__ or {},
    )


class Definition(NamedTuple):
    function: Callable[..., Any]
    traits: Traits
    # Sees a node's attributes at load time. It refuses what cannot run, and may give traits for this node.
    check: Callable[[dict[str, Any]], Traits | None] | None = None
    unused: tuple[str, ...] = ()  # attributes that cannot change a result
    reads_last: bool = False  # the last of any number of inputs is an `Int`, and is passed first
    takes_lists: bool = False  # an input may be something other than a tensor

    def configured(self, given: dict[str, Any]) -> tuple[dict[str, Any], Traits]:
        given = {key: value for key, value in given.items() if key not in self.unused}
        attributes = signature_of(self.function).checked(given)
        return attributes, (self.check and self.check(attributes)) or self.traits


OPS: dict[str, Definition] = {}
LAYERS: dict[str, Definition] = {}
USER_OPS: dict[str, Definition] = {}
USER_LAYERS: dict[str, Definition] = {}


def _define(table: dict[str, Definition], *names: str, **options: Any) -> Callable[[Function], Function]:
    traits = Traits(**{key: options.pop(key) for key in Traits._fields if key in options})

    def add(function: Function) -> Function:
        table.update(dict.fromkeys(names, Definition(function, traits, **options)))
        return function

    return add


op = functools.partial(_define, OPS)
layer = functools.partial(_define, LAYERS)


def require(is_supported: bool, attributes: dict[str, Any], *keys: str) -> None:
    if not is_supported:
        raise UnsupportedError(" and ".join(f"{key}={show(attributes[key])}" for key in keys))


def tensors_only(inputs: tuple[Any, ...]) -> None:
    for x in inputs:
        if not isinstance(x, Tensor):
            raise TypeError("an input is a list of tensors, where a tensor is needed")


def bind(
    definition: Definition, count: int, attributes: dict[str, Any]
) -> tuple[Callable[..., Any], list[int]]:
    """An op as a function of `count` inputs, and those that it reads on the host."""
    function, signature = definition.function, signature_of(definition.function)
    if count < signature.least or (count > len(signature.inputs) and not signature.is_variadic):
        raise ValueError(f"it has {count} inputs, and takes {', '.join(signature.inputs) or 'none'}")
    readers = [(at, read) for at, read in signature.readers.items() if at < count]

    def run(*inputs: Any) -> Any:
        if not definition.takes_lists:
            tensors_only(inputs)
        arguments = [inputs[-1], *inputs[:-1]] if definition.reads_last else list(inputs)
        for at, read in readers:
            tensors_only((arguments[at],))
            arguments[at] = read(arguments[at])
        return function(*arguments, **attributes)

    return run, [count - 1] if definition.reads_last else [at for at, _ in readers]
