"""A function's derivative as a linear map: applied backwards, applied forwards, or written out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tensorkit.core import limits, trees
from tensorkit.core.autodiff import check_function, recorded, seed
from tensorkit.core.checks import named_errors
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import COMPLEX64, FLOAT32, is_differentiable
from tensorkit.core.parameters import Parameters, flatten
from tensorkit.core.plan import Spec, spec_of
from tensorkit.core.tape import Tape, backpropagate, cast, needed_for, zeros
from tensorkit.core.tensor import Tensor, as_tensor, has_float64, wrap


class _Pullback:
    """A recorded call, which can be run backwards any number of times. It keeps only what the rules saved."""

    def __init__(self, tape: Tape, outputs: Sequence[Tensor]) -> None:
        self._inputs = tape.watched
        self._outputs = [(y._id, y._spec) for y in outputs]
        self._entries = needed_for(tape.close(), outputs)
        self.input_specs = [spec for _, spec in self._inputs]
        self.output_specs = [y._spec for y in outputs]
        self.has_users_rule = any(entry.is_users for entry in self._entries)

    def __call__(self, dys: Sequence[Tensor | None], linear_on: Tape | None = None) -> list[Tensor]:
        seeds = [(*output, dy) for output, dy in zip(self._outputs, dys, strict=True) if dy is not None]
        return backpropagate(list(self._entries), seeds, self._inputs, linear_on)

    def transposed(self) -> _Pullback:
        """The map from tangents to tangents. A pullback is linear in `dy`, so this is its own pullback."""
        # Any `dy` would do for a linear rule. At 0, one that clips `dy` leaves the tangent alone.
        dys = [zeros(_tangent_spec(spec)) for spec in self.output_specs]
        tape = Tape(dys, shared=False)
        return _Pullback(tape, recorded(tape, lambda: self(dys, linear_on=tape)))


def _tangent_spec(spec: Spec) -> Spec:
    return spec if is_differentiable(spec.dtype) else spec_of(spec.shape, FLOAT32, spec.device)


def _outputs(
    op: str, f: Callable[[Any], Any], parameters: Parameters
) -> tuple[list[Tensor], trees.Structure]:
    result = f(*parameters.nested(parameters.tensors))
    with named_errors(op):
        ys, structure = trees.flatten(result)
    for y in ys:
        if not isinstance(y, Tensor):
            raise TypeError(
                f"{op}: f must return a Tensor, or dicts, lists and tuples of them, got {type(y).__name__}"
            )
    return [y._keep() for y in ys], structure


def _linearize(
    op: str, f: Callable[[Any], Any], parameters: Parameters
) -> tuple[list[Tensor], trees.Structure, _Pullback]:
    tape = Tape(parameters.tensors, shared=False)
    ys, structure = recorded(tape, lambda: _outputs(op, f, parameters))
    return ys, structure, _Pullback(tape, ys)


def _given(op: str, name: str, tree: Any, structure: trees.Structure) -> list[tuple[str, Any]]:
    """The caller's `dy` or tangent for each leaf, with what an error calls it."""
    if tree is None:
        raise TypeError(f"{op}: {name} must not be None")
    with named_errors(op):
        values = structure.leaves_of(tree, name)
    labels = [name + "".join(f"[{key!r}]" for key in path) for path in structure.paths]
    return list(zip(labels, values, strict=True))


def vjp(f: Callable[[Any], Any], x: Any) -> tuple[Any, Callable[[Any], Any]]:
    """Call a function once, and keep the means to take any number of its gradients.

    Args:
        f: Takes `x`, and returns a tensor, or dicts, lists and tuples of tensors.
        x: A float or complex tensor, or a dict in which they nest, as for `grad`.

    Returns:
        `(f(x), pullback)`. `pullback(dy)` gives the gradient of `sum(f(x) * dy)`, shaped and nested as `x`.
        `dy` is shaped and nested as `f(x)`, and a None inside it stands for zeros. The pullback can be
        differentiated in turn, and holds the tensors that the gradients need for as long as it lives.

    >>> y, pullback = tk.vjp(lambda x: x * x, [1.0, 2.0])
    >>> y.tolist(), pullback([1.0, 0.0]).tolist(), pullback([0.0, 10.0]).tolist()
    ([1.0, 4.0], [2.0, 0.0], [0.0, 40.0])
    """
    check_function("vjp", f)
    parameters = Parameters("vjp", [x])
    ys, structure, backward = _linearize("vjp", f, parameters)
    parameters.tensors.clear()  # the rules have saved those that they need

    def pullback(dy: Any) -> Any:
        pairs = zip(_given("vjp", "dy", dy, structure), backward.output_specs, strict=True)
        dys = [
            None if values is None else seed("vjp", values, name, spec, "f's result")
            for (name, values), spec in pairs
        ]
        return parameters.nested(backward(dys))[0]

    return structure.unflatten(ys), pullback


def jvp(f: Callable[[Any], Any], x: Any, tangent: Any) -> tuple[Any, Any]:
    """Call a function, and find how fast its result changes as `x` moves along a direction.

    It costs one call of `f` and two passes over its gradient rules. A rule of your own must compute its
    result from `dy` with tensorkit's ops, and linearly, as every true derivative does.

    Args:
        f: Takes `x`, and returns a tensor, or dicts, lists and tuples of tensors.
        x: A float or complex tensor, or a dict in which they nest, as for `grad`.
        tangent: The direction, shaped and nested as `x`. A None inside it stands for zeros.

    Returns:
        `f(x)` and its derivative along `tangent`, which has the same nesting, shapes and dtypes. That of
        integers or bools is float32 zeros. Both can be differentiated in turn.

    >>> y, dy = tk.jvp(lambda x: x * x, [1.0, 2.0], [1.0, 10.0])
    >>> y.tolist(), dy.tolist()
    ([1.0, 4.0], [2.0, 40.0])
    """
    check_function("jvp", f)
    with named_errors("jvp"):
        keep_float64 = has_float64(flatten(tangent)[0])
    parameters = Parameters("jvp", [x], keep_float64)
    given = parameters.present(_given("jvp", "tangent", tangent, parameters.structures[0]))
    tangents = [
        None if values is None else _tangent(values, name, each._spec)
        for (name, values), each in zip(given, parameters.tensors, strict=True)
    ]
    ys, structure, backward = _linearize("jvp", f, parameters)
    return structure.unflatten(ys), structure.unflatten(backward.transposed()(tangents))


def _tangent(values: Any, name: str, spec: Spec) -> Tensor:
    tangent = as_tensor(values, "jvp", keep_float64=spec.dtype is not FLOAT32)
    if tangent.dtype is COMPLEX64 and spec.dtype is not COMPLEX64:
        raise TypeError(f"jvp: {name} must be real, as x is, got {tangent.dtype}")
    return seed("jvp", tangent, name, spec, "x")


def jacobian(f: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Make the derivative of every element of a function's result by every element of its argument.

    It costs one call of `f`, and one pass for each element of the argument or of the result, whichever has
    fewer. With a complex argument or a gradient rule of your own, it is one for each element of the result.

    Args:
        f: Takes a float or complex tensor, or a dict in which they nest, as for `grad`. It returns a tensor,
            or dicts, lists and tuples of tensors. The argument and the result must not both be complex.

    Returns:
        A function of `x` that gives a tensor of shape `f(x).shape + x.shape`, in the dtype of `x`, or in
        complex64 for a complex result. If they nest, it is nested as `f(x)` and, inside that, as `x`. It can
        be differentiated in turn: `jacobian(grad(f))` is the Hessian.

    >>> tk.jacobian(lambda x: x * x[0])([2.0, 3.0]).tolist()
    [[4.0, 0.0], [3.0, 2.0]]
    """

    def derivatives(x: Any) -> Any:
        check_function("jacobian", f)
        parameters = Parameters("jacobian", [x])
        xs, tape = parameters.tensors, Tape(parameters.tensors, shared=False)

        def in_real_parts() -> tuple[list[Tensor], trees.Structure, list[Tensor]]:
            ys, structure = _outputs("jacobian", f, parameters)
            return ys, structure, [part for y in ys for part in _real_parts(y)]

        ys, structure, parts = recorded(tape, in_real_parts)
        backward = _Pullback(tape, parts)
        _check_blocks(ys, xs)
        rows, nested = iter(_blocks(backward)), []
        for y in ys:
            row = next(rows)
            if y.dtype is COMPLEX64:
                pairs = zip(row, next(rows), strict=True)
                row = [
                    run_kernel("Complex", {"real": cast(a, FLOAT32), "imag": cast(b, FLOAT32)})
                    for a, b in pairs
                ]
            nested.append(parameters.nested(row)[0])
        return structure.unflatten(nested)

    return derivatives


def _real_parts(y: Tensor) -> list[Tensor]:
    return [run_kernel(name, {"input": y}) for name in ("Real", "Imag")] if y.dtype is COMPLEX64 else [y]


def _check_blocks(ys: list[Tensor], xs: list[Tensor]) -> None:
    """Refuse before the passes, of which there may be millions."""
    with named_errors("jacobian"):
        if all(any(each.dtype is COMPLEX64 for each in side) for side in (ys, xs)):
            raise TypeError(
                "a complex result of a complex x has two derivatives for each pair of elements: return its"
                " real and imaginary parts, or use tk.jvp"
            )
        for y in ys:
            for x in xs:
                limits.check_output(spec_of(y.shape + x.shape, x.dtype))


def _blocks(backward: _Pullback) -> list[list[Tensor]]:
    """The Jacobian of each real output by each input."""
    ys, xs = backward.output_specs, backward.input_specs
    is_linear_and_real = not backward.has_users_rule and all(x.dtype is not COMPLEX64 for x in xs)
    if is_linear_and_real and sum(x.size for x in xs) < sum(y.size for y in ys):
        columns = list(_responses(backward.transposed()))
        return [[_block(columns[j][i], -1, y, x) for j, x in enumerate(xs)] for i, y in enumerate(ys)]
    return [
        [_block(each, 0, y, x) for each, x in zip(rows, xs, strict=True)]
        for rows, y in zip(_responses(backward), ys, strict=True)
    ]


def _responses(linear: _Pullback) -> Iterator[list[list[Tensor]]]:
    """For each tensor that `linear` takes and each that it gives, what comes of a 1 in each element."""
    for at, spec in enumerate(linear.output_specs):
        found: list[list[Tensor]] = [[] for _ in linear.input_specs]
        seeds: list[Tensor | None] = [None] * len(linear.output_specs)
        for element in range(spec.size if is_differentiable(spec.dtype) else 0):
            unit = np.zeros(spec.shape, spec.dtype)
            unit.flat[element] = 1
            seeds[at] = wrap(unit).to(spec.device)
            for responses, response in zip(found, linear(seeds), strict=True):
                responses.append(response)
        yield found


def _block(slices: list[Tensor], axis: int, y: Spec, x: Spec) -> Tensor:
    shape = y.shape + x.shape
    if not slices:
        return zeros(spec_of(shape, x.dtype, x.device))
    packed = run_kernel("Pack", {f"x{i}": each for i, each in enumerate(slices)}, {"axis": axis})
    return run_kernel("Reshape", {"x": cast(packed, x.dtype)}, {"shape": shape})
