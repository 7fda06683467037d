"""Ops that read values, in a trace: each becomes one node, which calls the op as it is."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from tensorkit.core import context, tracing, trees
from tensorkit.core.autodiff import grads, stop_gradient
from tensorkit.core.checks import UnknownValueError
from tensorkit.core.dtypes import is_differentiable
from tensorkit.core.plan import Spec
from tensorkit.core.tensor import Narrowed, Tensor, as_tensor, tensor
from tensorkit.core.tracing import reads_values
from tensorkit.graph import nodes as kinds
from tensorkit.graph.nodes import Eager


class _Trace(tracing.Recorder, Protocol):
    def add(self, kind: str, spec: Spec, inputs: Sequence[Any] = (), payload: Any = None) -> Any: ...


def record(trace: _Trace, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    leaves, structure = trees.flatten((args, kwargs))
    places = [at for at, x in enumerate(leaves) if isinstance(x, Tensor)]
    xs = [leaves[at] for at in places]
    if not any(map(trace.varies, xs)):
        return function(*args, **kwargs)
    others = [None if isinstance(x, Tensor) else x.copy() if isinstance(x, np.ndarray) else x for x in leaves]
    arrays = {at for at in places if type(leaves[at]) is Narrowed}
    xs = [as_tensor(x, "compile", keep_float64=True) for x in xs]
    call = partial(_call, function, context.chosen_backend(), structure, others, places, arrays)
    examples, result_structure = _example(call, [x._spec if trace.varies(x) else _plain(x) for x in xs])
    name, specs = getattr(function, "__name__", "op").lstrip("_"), tuple(y._spec for y in examples)
    payload = Eager(name, partial(_checked, name, call, specs), specs)
    xs = [x._keep() for x in xs]
    node = trace.add(kinds.EAGER, specs[0], [trace.symbol(x) for x in xs], payload)
    ys = [Tensor(trace.add(kinds.ITEM, spec, [node], at), spec) for at, spec in enumerate(specs)]
    for tape in context.tapes.copy():
        if wanted := tuple(at for at, x in enumerate(xs) if tape.follows(x)):
            for at, y in enumerate(ys):
                if is_differentiable(y.dtype):
                    backward = partial(_gradients, payload.function, at, wanted, xs)
                    tape.add(name, [xs[at] for at in wanted], y, backward)
    return result_structure.unflatten(ys)


def _call(
    function: Callable[..., Any],
    choice: str,
    structure: trees.Structure,
    others: list[Any],
    places: list[int],
    arrays: set[int],
    *xs: Tensor,
) -> tuple[list[Tensor], trees.Structure]:
    leaves = others.copy()
    for at, x in zip(places, xs, strict=True):
        leaves[at] = x.numpy() if at in arrays else x
    args, kwargs = structure.unflatten(leaves)
    with context.opened(backend=choice):
        return trees.flatten(function(*args, **kwargs))


def _checked(name: str, call: Callable[..., Any], specs: tuple[Spec, ...], *xs: Tensor) -> list[Tensor]:
    ys, _ = call(*xs)
    if [(y.shape, y.dtype) for y in ys] != [(spec.shape, spec.dtype) for spec in specs]:
        raise UnknownValueError(
            f"{name}: the result's shape depends on values, which tk.compile cannot follow: call it outside"
        )
    return [y.to(spec.device) for y, spec in zip(ys, specs, strict=True)]


def _plain(x: Tensor) -> Tensor:
    data = stop_gradient(x)._data
    return Tensor(data.read() if isinstance(data, tracing.Symbol) else data, x._spec)


def _example(call: Callable[..., Any], xs: list[Spec | Tensor]) -> Any:
    """Call an op for the shapes of its results, with made-up values for the tensors that have none.

    Zeros are valid indices and labels, and random numbers make no singular matrix.
    """
    generator = np.random.default_rng(0)

    def made_up(spec: Spec, random_kinds: str) -> Tensor:
        values: Any = np.zeros(spec.shape)
        if spec.dtype.kind in random_kinds:
            low, high = (0.75, 1.25) if is_differentiable(spec.dtype) else (1, 127)
            # A batch repeats one example, so that a large one is no likelier to hold a singular matrix.
            values += generator.uniform(low, high, spec.shape[-2:])
        return tensor(values, dtype=spec.dtype, device=spec.device)

    def attempt(random_kinds: str) -> Any:
        return call(*(made_up(x, random_kinds) if isinstance(x, Spec) else x for x in xs))

    with tracing.suspended():
        try:
            return attempt("fc")
        except ValueError as error:
            for random_kinds in ("", "fciub"):
                with contextlib.suppress(ValueError):
                    return attempt(random_kinds)
            raise error from None


@reads_values
def _gradients(
    function: Callable[..., list[Tensor]], result: int, wanted: tuple[int, ...], xs: list[Tensor], dy: Tensor
) -> list[Tensor]:
    def of_wanted(*followed: Tensor) -> Tensor:
        given = dict(zip(wanted, followed, strict=True))
        return function(*(given.get(at, x) for at, x in enumerate(xs)))[result]

    found: list[Tensor] = grads(of_wanted)([xs[at] for at in wanted], dy)
    return found
