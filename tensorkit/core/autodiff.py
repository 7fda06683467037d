"""The public ways to take a gradient, and to change or stop one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from tensorkit.core import context
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import FLOAT32, is_differentiable
from tensorkit.core.tape import Tape
from tensorkit.core.tensor import Tensor, TensorLike, as_tensor, as_tensors, has_float64

Result_co = TypeVar("Result_co", covariant=True)


class OfOne(Protocol[Result_co]):
    def __call__(self, x: TensorLike, dy: TensorLike | None = None) -> Result_co: ...


class OfMany(Protocol[Result_co]):
    def __call__(self, xs: Sequence[TensorLike], dy: TensorLike | None = None) -> Result_co: ...


def differentiate(
    op: str, f: Callable[[], Any], watched: Sequence[Tensor], dy: TensorLike | None, variables: bool = False
) -> tuple[Tensor, list[Tensor]]:
    """Call `f` and return its value, with the gradient for each tensor in `watched`.

    `variables` says that these are variables to train, which the value must depend on.
    """
    for x in watched:
        if not is_differentiable(x.dtype):
            raise TypeError(
                f"{op}: inputs must have a float or complex dtype, got {x.dtype}: cast them first"
            )
    tape = Tape(watched, shared=variables)
    try:
        context.tapes.add(tape)
        y = f()
    except BaseException:
        context.tapes.discard(tape)  # first, as one call into C that a second Ctrl-C cannot cut short
        tape.close()  # the traceback would keep what it saved alive
        raise
    finally:
        context.tapes.discard(tape)
    if not isinstance(y, Tensor):
        raise TypeError(f"{op}: f must return a Tensor, got {type(y).__name__}")
    if variables and not tape.follows(y):
        raise ValueError(f"{op}: the loss depends on none of the variables: compute it inside f")
    # The outer tapes are still recording, which is what gives gradients of gradients.
    return y, tape.gradients(y, _seed(op, y, dy))


def _seed(op: str, y: Tensor, dy: TensorLike | None) -> Tensor:
    if dy is None:
        return run_kernel("OnesLike", {"x": y})
    seed = as_tensor(dy, op, keep_float64=y.dtype is not FLOAT32)._keep()
    if seed.shape != y.shape:
        raise ValueError(f"{op}: dy must have the shape of f's result, {y.shape}, got {seed.shape}")
    return seed if seed.dtype is y.dtype else run_kernel("Cast", {"x": seed}, {"dtype": y.dtype})


def _of_arguments(
    op: str, f: Callable[..., Tensor], xs: Sequence[TensorLike], dy: TensorLike | None
) -> tuple[Tensor, list[Tensor]]:
    if not callable(f):
        raise TypeError(f"{op}: f must be a function, got {type(f).__name__}")
    if not isinstance(xs, list | tuple):
        raise TypeError(f"{op}: the inputs must be a list or a tuple, got {type(xs).__name__}")
    # A fresh identity per argument keeps it apart from the same tensor met in a closure.
    arguments = [run_kernel("Identity", {"x": x}) for x in as_tensors(xs, op)]
    return differentiate(op, lambda: f(*arguments), arguments, dy)


def grad(f: Callable[[Tensor], Tensor]) -> OfOne[Tensor]:
    """Make the gradient of a function of one tensor.

    What `f` computes from its argument is recorded on any thread, until `f` returns.

    Args:
        f: Takes a float or complex tensor, and returns a tensor of any shape.

    Returns:
        A function `(x, dy=None)` that gives the gradient of `sum(f(x) * dy)`, with the shape and dtype of
        `x`. `dy` has the shape of `f(x)` and defaults to ones. It can be differentiated in turn.

    >>> tk.grad(lambda x: x * x)([1.0, 2.0]).tolist()
    [2.0, 4.0]
    >>> tk.grad(tk.grad(lambda x: x * x * x))(2.0).item()
    12.0
    """
    return lambda x, dy=None: _of_arguments("grad", f, [x], dy)[1][0]


def grads(f: Callable[..., Tensor]) -> OfMany[list[Tensor]]:
    """Make the gradients of a function of several tensors.

    Args:
        f: Takes float or complex tensors as separate arguments, and returns a tensor of any shape.

    Returns:
        A function `(xs, dy=None)` that takes the arguments as a list, and gives a list with the gradient of
        `sum(f(*xs) * dy)` for each. `dy` has the shape of the result and defaults to ones.

    >>> [g.item() for g in tk.grads(lambda a, b: a * b)([2.0, 3.0])]
    [3.0, 2.0]
    """
    return lambda xs, dy=None: _of_arguments("grads", f, xs, dy)[1]


def value_and_grad(f: Callable[[Tensor], Tensor]) -> OfOne[tuple[Tensor, Tensor]]:
    """Like `grad`, but the function also gives `f(x)`.

    Args:
        f: Takes a float or complex tensor, and returns a tensor of any shape.

    Returns:
        A function `(x, dy=None)` that gives `(f(x), gradient)` from one call of `f`.

    >>> [t.item() for t in tk.value_and_grad(lambda x: x * x)(3.0)]
    [9.0, 6.0]
    """

    def both(x: TensorLike, dy: TensorLike | None = None) -> tuple[Tensor, Tensor]:
        value, (dx,) = _of_arguments("value_and_grad", f, [x], dy)
        return value, dx

    return both


def value_and_grads(f: Callable[..., Tensor]) -> OfMany[tuple[Tensor, list[Tensor]]]:
    """Like `grads`, but the function also gives `f(*xs)`.

    Args:
        f: Takes float or complex tensors as separate arguments, and returns a tensor of any shape.

    Returns:
        A function `(xs, dy=None)` that gives `(f(*xs), list of gradients)` from one call of `f`.

    >>> value, (da, db) = tk.value_and_grads(lambda a, b: a * b)([2.0, 3.0])
    >>> value.item(), da.item(), db.item()
    (6.0, 3.0, 2.0)
    """
    return lambda xs, dy=None: _of_arguments("value_and_grads", f, xs, dy)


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
    return Tensor(kept._data, kept._spec)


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
    op = getattr(f, "__name__", "custom_grad")

    @functools.wraps(f)
    def wrapped(*arguments: TensorLike, **options: Any) -> Tensor:
        xs = [x._keep() for x in as_tensors(arguments, op)]
        # The tapes stay on, so that a higher gradient can pass through what the rule closed over.
        result = f(*xs, **options)
        if not (isinstance(result, tuple | list) and len(result) == 2 and callable(result[1])):
            raise TypeError(f"{op}: a custom_grad function must return (value, gradient function)")
        out = stop_gradient(as_tensor(result[0], op, has_float64(xs)))
        for tape in context.tapes.copy():
            wanted = [i for i, x in enumerate(xs) if tape.follows(x)]
            if wanted and is_differentiable(out.dtype):
                backward = functools.partial(_custom_backward, op, result[1], len(xs), wanted)
                tape.add(op, [xs[i] for i in wanted], out, backward)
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
