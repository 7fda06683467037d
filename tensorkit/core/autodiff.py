"""The public ways to take a gradient, and to change or stop one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeVar, overload

from tensorkit.core import checks, context, tracing
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import FLOAT32, is_differentiable
from tensorkit.core.parameters import Parameters
from tensorkit.core.plan import Spec
from tensorkit.core.tape import Tape, cast
from tensorkit.core.tensor import Tensor, TensorLike, as_tensor, as_tensors, has_float64

Result = TypeVar("Result")
Result_co = TypeVar("Result_co", covariant=True)
Aux = TypeVar("Aux")


class OfOne(Protocol[Result_co]):
    @overload
    def __call__(self, x: TensorLike, dy: TensorLike | None = None) -> Result_co: ...
    @overload
    def __call__(self, x: Mapping[Any, Any], dy: TensorLike | None = None) -> Any: ...


class OfMany(Protocol[Result_co]):
    @overload
    def __call__(self, xs: Sequence[TensorLike], dy: TensorLike | None = None) -> Result_co: ...
    @overload
    def __call__(self, xs: Sequence[Any], dy: TensorLike | None = None) -> Any: ...


def recorded(tape: Tape, f: Callable[[], Result]) -> Result:
    """Call `f` while `tape` is open."""
    try:
        context.tapes.add(tape)
        return f()
    except BaseException:
        context.tapes.discard(tape)  # first, as one call into C that a second Ctrl-C cannot cut short
        tape.close()  # the traceback would keep what it saved alive
        raise
    finally:
        context.tapes.discard(tape)


def differentiate(
    op: str, f: Callable[[], Any], watched: Sequence[Tensor], dy: TensorLike | None, variables: bool = False
) -> tuple[Tensor, list[Tensor]]:
    """Call `f` and return its value, with the gradient for each of the float or complex tensors `watched`.

    `variables` says that these are variables to train, which the value must depend on.
    """
    tape = Tape(watched, shared=variables)
    y = recorded(tape, f)
    if not isinstance(y, Tensor):
        hint = ": has_aux=True allows a pair" if isinstance(y, tuple | list) and len(y) == 2 else ""
        raise TypeError(f"{op}: f must return a Tensor, got {type(y).__name__}{hint}")
    if variables and not tape.follows(y):
        raise ValueError(f"{op}: the loss depends on none of the variables: compute it inside f")
    dy = run_kernel("OnesLike", {"x": y}) if dy is None else seed(op, dy, "dy", y._spec, "f's result")
    # The outer tapes are still recording, which is what gives gradients of gradients.
    return y, tape.gradients(y, dy)


def seed(op: str, values: TensorLike, name: str, like: Spec, owner: str) -> Tensor:
    """The caller's `dy` or tangent, checked against its tensor and in that one's dtype."""
    given = as_tensor(values, op, keep_float64=like.dtype is not FLOAT32)._keep()
    if given.shape != like.shape:
        raise ValueError(f"{op}: {name} must have the shape of {owner}, {like.shape}, got {given.shape}")
    return cast(given, like.dtype)


def check_function(op: str, f: Any) -> None:
    if not callable(f):
        raise TypeError(f"{op}: f must be a function, got {type(f).__name__}")


def _gradient_function(
    op: str, f: Callable[..., Any], has_aux: bool
) -> Callable[[Any, Any], tuple[Any, Any, Any]]:
    """A function from `(xs, dy)` to the value, the aux or None, and a gradient for each of `xs`."""
    if type(has_aux) is not bool:
        with checks.named_errors(op):
            has_aux = checks.flag(has_aux, "has_aux")

    def run(xs: Sequence[Any], dy: TensorLike | None) -> tuple[Tensor, Any, list[Any]]:
        check_function(op, f)
        if not isinstance(xs, list | tuple):
            raise TypeError(f"{op}: the inputs must be a list or a tuple, got {type(xs).__name__}")
        parameters, aux = Parameters(op, xs), None

        def value() -> Any:
            nonlocal aux
            try:
                result = f(*parameters.nested(parameters.tensors))
            except TypeError as error:
                is_from_the_call = error.__traceback__ and not error.__traceback__.tb_next
                if is_from_the_call and dy is not None:
                    error.add_note(f"{op}: the second argument is dy. For several, use tk.grads(f)([x, w])")
                raise
            if not has_aux:
                return result
            if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[0], Tensor)):
                got = type(result).__name__
                if isinstance(result, tuple | list):
                    got = f"({', '.join(type(item).__name__ for item in result[:4])})"
                raise TypeError(f"{op}: with has_aux, f must return a pair (Tensor, aux), got {got}")
            aux = result[1]  # as it is, so that an outer gradient still passes through it
            return result[0]

        y, gradients = differentiate(op, value, parameters.tensors, dy)
        return y, aux, parameters.nested(gradients)

    return run


@overload
def grad(f: Callable[[Any], Tensor], has_aux: Literal[False] = False) -> OfOne[Tensor]: ...
@overload
def grad(f: Callable[[Any], tuple[Tensor, Aux]], has_aux: Literal[True]) -> OfOne[tuple[Tensor, Aux]]: ...
def grad(f: Callable[[Any], Any], has_aux: bool = False) -> OfOne[Any]:
    """Make the gradient of a function of one tensor, or of a dict of them.

    What `f` computes from its argument is recorded on any thread, until `f` returns.

    Args:
        f: Takes a float or complex tensor, and returns a tensor of any shape. It may instead take a dict,
            in which dicts, lists and tuples nest. A bare list, or a nested one of numbers, is one tensor.
        has_aux: Whether `f` returns a pair: its value, and anything else to hand back.

    Returns:
        A function `(x, dy=None)` that gives the gradient of `sum(f(x) * dy)`, with the nesting, shapes and
        dtypes of `x`, or with `has_aux` the pair `(gradient, aux)`. `dy` has the shape of the value and
        defaults to ones. It can be differentiated in turn.

    >>> tk.grad(lambda x: x * x)([1.0, 2.0]).tolist()
    [2.0, 4.0]
    >>> tk.grad(tk.grad(lambda x: x * x * x))(2.0).item()
    12.0
    >>> gradient, note = tk.grad(lambda p: (p["w"] * p["b"], "a note"), has_aux=True)({"w": 2.0, "b": 3.0})
    >>> gradient["w"].item(), note
    (3.0, 'a note')
    """
    run = _gradient_function("grad", f, has_aux)

    def gradient(x: Any, dy: TensorLike | None = None) -> Any:
        _, aux, (dx,) = run([x], dy)
        return (dx, aux) if has_aux else dx

    return gradient


@overload
def grads(f: Callable[..., Tensor], has_aux: Literal[False] = False) -> OfMany[list[Tensor]]: ...
@overload
def grads(
    f: Callable[..., tuple[Tensor, Aux]], has_aux: Literal[True]
) -> OfMany[tuple[list[Tensor], Aux]]: ...
def grads(f: Callable[..., Any], has_aux: bool = False) -> OfMany[Any]:
    """Make the gradients of a function of several arguments.

    Args:
        f: Takes separate arguments, each as `grad` allows, and returns a tensor of any shape.
        has_aux: Whether `f` returns a pair: its value, and anything else to hand back.

    Returns:
        A function `(xs, dy=None)` that takes the arguments as a list, and gives a list with the gradient of
        `sum(f(*xs) * dy)` for each, or with `has_aux` the pair `(gradients, aux)`. `dy` has the shape of the
        value and defaults to ones.

    >>> [g.item() for g in tk.grads(lambda a, b: a * b)([2.0, 3.0])]
    [3.0, 2.0]
    """
    run = _gradient_function("grads", f, has_aux)

    def gradients(xs: Sequence[Any], dy: TensorLike | None = None) -> Any:
        _, aux, dxs = run(xs, dy)
        return (dxs, aux) if has_aux else dxs

    return gradients


@overload
def value_and_grad(
    f: Callable[[Any], Tensor], has_aux: Literal[False] = False
) -> OfOne[tuple[Tensor, Tensor]]: ...
@overload
def value_and_grad(
    f: Callable[[Any], tuple[Tensor, Aux]], has_aux: Literal[True]
) -> OfOne[tuple[tuple[Tensor, Aux], Tensor]]: ...
def value_and_grad(f: Callable[[Any], Any], has_aux: bool = False) -> OfOne[Any]:
    """Like `grad`, but the function also gives `f(x)`.

    Args:
        f: Takes a float or complex tensor or a dict of them, and returns a tensor of any shape.
        has_aux: Whether `f` returns a pair: its value, and anything else to hand back.

    Returns:
        A function `(x, dy=None)` that gives `(f(x), gradient)` from one call of `f`. With `has_aux`, that is
        `((value, aux), gradient)`.

    >>> [t.item() for t in tk.value_and_grad(lambda x: x * x)(3.0)]
    [9.0, 6.0]
    """
    run = _gradient_function("value_and_grad", f, has_aux)

    def both(x: Any, dy: TensorLike | None = None) -> Any:
        value, aux, (dx,) = run([x], dy)
        return (value, aux) if has_aux else value, dx

    return both


@overload
def value_and_grads(
    f: Callable[..., Tensor], has_aux: Literal[False] = False
) -> OfMany[tuple[Tensor, list[Tensor]]]: ...
@overload
def value_and_grads(
    f: Callable[..., tuple[Tensor, Aux]], has_aux: Literal[True]
) -> OfMany[tuple[tuple[Tensor, Aux], list[Tensor]]]: ...
def value_and_grads(f: Callable[..., Any], has_aux: bool = False) -> OfMany[Any]:
    """Like `grads`, but the function also gives `f(*xs)`.

    Args:
        f: Takes separate arguments, each as `grad` allows, and returns a tensor of any shape.
        has_aux: Whether `f` returns a pair: its value, and anything else to hand back.

    Returns:
        A function `(xs, dy=None)` that gives `(f(*xs), list of gradients)` from one call of `f`. With
        `has_aux`, that is `((value, aux), gradients)`.

    >>> value, (da, db) = tk.value_and_grads(lambda a, b: a * b)([2.0, 3.0])
    >>> value.item(), da.item(), db.item()
    (6.0, 3.0, 2.0)
    """
    run = _gradient_function("value_and_grads", f, has_aux)

    def both(xs: Sequence[Any], dy: TensorLike | None = None) -> Any:
        value, aux, dxs = run(xs, dy)
        return (value, aux) if has_aux else value, dxs

    return both


def stop_gradient(x: TensorLike) -> Tensor:
    """Treat a tensor as a constant in every gradient.

    Args:
        x: A tensor of any shape and dtype.

    Returns:
        A tensor with the same values, which no gradient passes through.

    >>> tk.grad(lambda x: x * tk.stop_gradient(x))(3.0).item()
    3.0
    """
    kept = as_tensor(x, "stop_gradient")._keep()
    trace = tracing.tracing_of(kept)
    return Tensor(trace.stopped(kept) if trace else kept._data, kept._spec)


def custom_grad(f: Callable[..., tuple[TensorLike, Callable[[Tensor], Any]]]) -> Callable[..., Tensor]:
    """Give a function a gradient of your own.

    Args:
        f: Called as `f(*tensors, **options)`. It returns its value and a function from `dy` to the gradient
            of each positional argument: one tensor, or a sequence in which None means zeros. Tensors that `f`
            reaches in any other way get no gradient through it.

    Returns:
        A function with the same arguments that gives the value alone.

    >>> @tk.custom_grad
    ... def halved_gradient(x):
    ...     return x, lambda dy: dy * 0.5
    >>> tk.grad(halved_gradient)(1.0).item()
    0.5
    """
    is_users = not str(getattr(f, "__module__", "")).startswith("tensorkit.")
    return with_own_rule(f, getattr(f, "__name__", "custom_grad"), is_users)


def with_own_rule(f: Callable[..., Any], op: str, is_users: bool) -> Callable[..., Tensor]:
    @functools.wraps(f)
    def wrapped(*arguments: TensorLike, **options: Any) -> Tensor:
        xs = [x._keep() for x in as_tensors(arguments, op)]
        # The tapes stay on, so that a higher gradient can pass through what the rule closed over.
        result = f(*xs, **options)
        if not (isinstance(result, tuple | list) and len(result) == 2 and callable(result[1])):
            raise TypeError(f"{op}: a custom_grad function must return (value, gradient function)")
        out = stop_gradient(as_tensor(result[0], op, has_float64(xs)))
        if tracing.traces and (trace := next(filter(None, map(tracing.tracing_of, xs)), None)):
            out._data = trace.with_rule(op, is_users, xs, out, result[1])
        for tape in context.tapes.copy():
            wanted = [i for i, x in enumerate(xs) if tape.follows(x)]
            if wanted and is_differentiable(out.dtype):
                backward = functools.partial(_custom_backward, op, result[1], len(xs), wanted)
                tape.add(op, [xs[i] for i in wanted], out, backward, is_users)
        return out

    return wrapped


def _custom_backward(
    op: str, rule: Callable[[Tensor], Any], count: int, wanted: list[int], dy: Tensor
) -> list[Any]:
    parts = rule(dy)
    if not isinstance(parts, list | tuple):
        parts = [parts]
    if len(parts) != count:
        raise ValueError(f"{op}: the gradient function must give {count} gradients, got {len(parts)}")
    return [parts[i] for i in wanted]
