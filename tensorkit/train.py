"""Optimizers. Each is made for its variables, and keeps what it learns about them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorkit.core import checks, tracing, trees
from tensorkit.core.autodiff import differentiate, stop_gradient
from tensorkit.core.dtypes import FLOAT32, FLOAT64, DType
from tensorkit.core.plan import spec_of
from tensorkit.core.tensor import Tensor, TensorLike, tensor
from tensorkit.core.tracing import Changes
from tensorkit.ops.clipping import clip_by_global_norm
from tensorkit.ops.elementwise.unary import sqrt
from tensorkit.variable import Variable

__all__ = ["SGD", "Adagrad", "Adam", "Momentum", "Optimizer", "RMSProp", "clip_by_global_norm"]

Variables: TypeAlias = Mapping[str, Any] | Iterable[Any] | Variable  # the entries may nest
Step: TypeAlias = tuple[Tensor, Sequence[Tensor]]  # what to subtract, and the slots' new values

_STATE_VERSION = 1


class _Factors(NamedTuple):
    """The numbers that change from step to step. In a compiled function they are tensors."""

    rate: Any
    decay: Any
    epsilon: Any = 0.0


class Optimizer:
    """The base of all optimizers. Use it in annotations, and make one of the others.

    In their formulas `x` is a variable, `g` its gradient and `lr` the learning rate.

    Args:
        variables: The float32 or float64 variables to train: one, or a dict or a list, which may nest.
        learning_rate: `lr`, 0 or more. It can be set between steps.
        weight_decay: Each step also takes `lr * weight_decay * x` from `x`, apart from the gradient.

    >>> w = tk.Variable([0.0, 4.0])
    >>> optimizer = tk.train.SGD([w], learning_rate=0.25)
    >>> optimizer.minimize(lambda: tk.sum((w - 2) * (w - 2))).item(), w.tolist()
    (8.0, [1.0, 3.0])
    """

    _keeps_own_state = True  # see graph/arguments.py
    _OPTIONS: tuple[str, ...] = ()  # the keyword arguments, each kept in an attribute with an underscore

    def __init__(self, variables: Variables, learning_rate: float, *, weight_decay: float = 0) -> None:
        with checks.named_errors(type(self).__name__):
            tree = _as_dict(variables)
            if tracing.recorder():
                raise TypeError(
                    "tk.compile cannot repeat the making of an optimizer: make it outside the function"
                )
            self._variables = _named(tree)  # by dotted name
        self._structure = trees.flatten(tree)[1]
        self._learning_rate = self._option(learning_rate, "learning_rate")
        self._weight_decay = self._option(weight_decay, "weight_decay")
        self._steps = 0
        self._start_slots()

    def _start_slots(self, **slots: float) -> None:
        """Name the tensors that are kept for each variable, and give their first values."""
        self._slot_names = tuple(slots)
        self._slots = {
            name: [_filled(x, value) for value in slots.values()] for name, x in self._variables.items()
        }

    @property
    def variables(self) -> dict[str, Any]:
        """The variables in a new dict, nested as they were given. A list's names are "0", "1" and so on."""
        return self._nested(self._variables.values())

    @property
    def learning_rate(self) -> float:
        """The size of the next steps. Set it to follow a schedule."""
        tracing.refuse_to_read("an optimizer's learning_rate", "read it outside the function")
        return self._learning_rate

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        rate = self._option(value, "learning_rate")
        self._commit([], lambda changes: changes.write(self, "_learning_rate", rate))

    @property
    def steps(self) -> int:
        """How many updates there have been."""
        tracing.refuse_to_read("an optimizer's step count", "read it outside the function")
        return self._steps

    def minimize(self, f: Callable[[], Tensor]) -> Tensor:
        """Take one step down the gradient of a loss.

        Args:
            f: Takes no arguments, and computes a loss of one element from the variables.

        Returns:
            The loss before the step.
        """
        loss, gradients = self._differentiate("minimize", f)
        self._apply(gradients)
        return loss

    def compute_gradients(self, f: Callable[[], Tensor]) -> tuple[Tensor, dict[str, Any]]:
        """Differentiate a loss, and change nothing.

        Args:
            f: Takes no arguments, and computes a loss of one element from the variables.

        Returns:
            The loss, and a dict of the gradients, named and nested as `variables` is.
        """
        loss, gradients = self._differentiate("compute_gradients", f)
        return loss, self._nested(gradients)

    def apply_gradients(self, gradients: Mapping[str, Any] | Sequence[Any]) -> None:
        """Take one step. An error or Ctrl-C leaves it made whole or not at all.

        Args:
            gradients: One for every variable and of its shape, by name or in order. They nest as the
                variables do, or have dotted names such as "layers.0.bias".
        """
        with checks.named_errors("apply_gradients"):
            named: dict[str, TensorLike] = {}
            for name, gradient in _paired(gradients, self.variables, ""):
                if name in named:
                    raise ValueError(f"there are two gradients for {name!r}")
                named[name] = gradient
            _check_names(named, self._variables)
            checked = [_like(x, named[name], name) for name, x in self._variables.items()]
        self._apply(checked)

    def get_state(self) -> dict[str, Tensor]:
        """All that training needs to resume, as named tensors for `tk.save_tensors`.

        It holds the variables' values, the optimizer's averages, the step count and the learning
        rate, and does not change as training goes on.
        """
        state = {
            "version": tensor(_STATE_VERSION, device="cpu"),
            "steps": tensor(self.steps, dtype="int64", device="cpu"),
            "learning_rate": tensor(self._learning_rate, dtype="float64", device="cpu"),
        }
        for name, x in self._variables.items():
            state[f"variable/{name}"] = x._keep()
            state.update(zip(self._slot_keys(name), map(stop_gradient, self._slots[name]), strict=True))
        return state

    def set_state(self, state: Mapping[str, TensorLike]) -> None:
        """Restore the variables, the averages, the step count and the learning rate.

        Args:
            state: What `get_state` gave, or `tk.load_tensors` read back. If it does not fit, nothing changes.
        """
        with checks.named_errors("set_state"):
            if not isinstance(state, Mapping):
                raise TypeError(f"state must be a dict from get_state, got {type(state).__name__}")
            version = np.asarray(state.get("version", _STATE_VERSION)).tolist()
            if version != _STATE_VERSION:
                raise ValueError(f"this state has format {version}: upgrade tensorkit to read it")
            _check_names(state, self.get_state())
            steps = checks.integer(np.asarray(state["steps"]).tolist(), "steps", least=0)
            rate = self._option(np.asarray(state["learning_rate"]).tolist(), "learning_rate")
            restored = [
                (target, _like(x, state[key], key))
                for name, x in self._variables.items()
                for target, key in zip(
                    (x, *self._slots[name]), (f"variable/{name}", *self._slot_keys(name)), strict=True
                )
            ]

        def restore(changes: Changes) -> None:
            changes.write(self, "_steps", steps)
            changes.write(self, "_learning_rate", rate)

        self._commit(restored, restore)

    def __reduce__(self) -> tuple[Any, ...]:
        # Only public names and the versioned state go into a pickle.
        options = {name: getattr(self, f"_{name}") for name in self._OPTIONS}
        if self._weight_decay:
            options["weight_decay"] = self._weight_decay
        return functools.partial(type(self), **options), (self.variables,), self.get_state()

    def __setstate__(self, state: Mapping[str, TensorLike]) -> None:
        self.set_state(state)

    def _nested(self, leaves: Iterable[Tensor]) -> dict[str, Any]:
        tree: dict[str, Any] = self._structure.unflatten(leaves)
        return tree

    def _slot_keys(self, name: str) -> list[str]:
        return [f"{slot}/{name}" for slot in self._slot_names]

    def _differentiate(self, op: str, f: Callable[[], Tensor]) -> tuple[Tensor, list[Tensor]]:
        if not callable(f):
            raise TypeError(f"{op}: f must be a function that computes the loss, got {type(f).__name__}")

        def checked() -> Tensor:
            loss = f()
            if not isinstance(loss, Tensor):
                raise TypeError(f"{op}: f must return a Tensor, got {type(loss).__name__}")
            if loss.size != 1:
                raise ValueError(f"{op}: the loss must be one number, got shape {loss.shape}: take its mean")
            return loss._keep()

        return differentiate(op, checked, list(self._variables.values()), None, variables=True)

    def _apply(self, gradients: Sequence[Tensor]) -> None:
        trace = tracing.recorder(gradient._data for gradient in gradients)
        dtypes = {x.dtype: None for x in self._variables.values()}
        factors = {
            dtype: self._traced_factors(trace, dtype) if trace else self._factors(Changes())
            for dtype in dtypes
        }
        updates: list[tuple[Variable, Tensor]] = []
        for (name, x), gradient in zip(self._variables.items(), gradients, strict=True):
            # No gradient passes through a step, so an outer tape has nothing to record.
            gradient, values, *slots = map(stop_gradient, (gradient, x, *self._slots[name]))
            change, new_slots = self._step(gradient, factors[x.dtype], *slots)
            if self._weight_decay:
                change = change + values * factors[x.dtype].decay
            updates += zip(
                (x, *self._slots[name]), map(x._conform, (values - change, *new_slots)), strict=True
            )
        self._commit(updates, lambda changes: changes.write(self, "_steps", changes.read(self, "_steps") + 1))

    def _factors(self, changes: Changes) -> _Factors:
        rate = changes.read(self, "_learning_rate")
        return _Factors(rate, rate * self._weight_decay)

    def _traced_factors(self, trace: tracing.Recorder, dtype: DType) -> _Factors:
        spec = spec_of((len(_Factors._fields),), dtype)
        return _Factors(*trace.each_call(lambda changes: np.array(self._factors(changes), dtype), spec))

    def _commit(self, updates: list[tuple[Variable, Tensor]], update_own: Callable[[Changes], None]) -> None:
        """Store a whole state, so that neither an error nor Ctrl-C leaves a part of it."""
        if trace := tracing.recorder(x._data for _, x in updates):
            trace.each_call(update_own)
            for variable, x in updates:
                trace.assign(variable, x)
            return
        update_own(changes := Changes())
        for variable, x in updates:
            changes.write(variable, "_data", x._data)
        changes.commit()

    def _step(self, gradient: Tensor, factors: _Factors, /, *slots: Tensor) -> Step:
        raise NotImplementedError("use one of the optimizers, such as tk.train.Adam")

    def _option(self, value: float, name: str, below: float = math.inf) -> float:
        with checks.named_errors(type(self).__name__):
            checked = checks.number(value, name)
            if not 0 <= checked < below:
                limit = "finite" if below == math.inf else f"below {below}"
                raise ValueError(f"{name} must be at least 0 and {limit}, got {value!r}")
        return checked


class SGD(Optimizer):
    """Plain gradient descent: `x -= lr * g`.

    Args:
        variables: The float32 or float64 variables to train: one, or a dict or a list, which may nest.
        learning_rate: `lr`, 0 or more. It can be set between steps.
        weight_decay: Each step also takes `lr * weight_decay * x` from `x`, apart from the gradient.

    >>> w = tk.Variable(1.0)
    >>> tk.train.SGD([w], 0.25).apply_gradients([2.0])
    >>> w.item()
    0.5
    """

    def __init__(self, variables: Variables, learning_rate: float = 0.01, *, weight_decay: float = 0) -> None:
        super().__init__(variables, learning_rate, weight_decay=weight_decay)

    def _step(self, gradient: Tensor, factors: _Factors, /, *slots: Tensor) -> Step:
        return gradient * factors.rate, ()


class Momentum(Optimizer):
    """Gradient descent with momentum: `v = momentum * v + g`, then `x -= lr * v`.

    Args:
        variables: The float32 or float64 variables to train: one, or a dict or a list, which may nest.
        learning_rate: `lr`, 0 or more. It can be set between steps.
        momentum: The share of the velocity `v` that a step keeps, at least 0 and below 1.
        nesterov: Whether to look ahead, with `x -= lr * (momentum * v + g)`.
        weight_decay: Each step also takes `lr * weight_decay * x` from `x`, apart from the gradient.

    >>> w = tk.Variable(0.0)
    >>> optimizer = tk.train.Momentum([w], 1.0, momentum=0.5)
    >>> [optimizer.minimize(lambda: w).item() for _ in range(3)]
    [0.0, -1.0, -2.5]
    """

    _OPTIONS = ("momentum", "nesterov")

    def __init__(
        self,
        variables: Variables,
        learning_rate: float = 0.01,
        *,
        momentum: float = 0.9,
        nesterov: bool = False,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(variables, learning_rate, weight_decay=weight_decay)
        self._start_slots(velocity=0)
        self._momentum = self._option(momentum, "momentum", 1)
        with checks.named_errors(type(self).__name__):
            self._nesterov = checks.flag(nesterov, "nesterov")

    def _step(self, gradient: Tensor, factors: _Factors, /, *slots: Tensor) -> Step:
        velocity = slots[0] * self._momentum + gradient
        direction = velocity * self._momentum + gradient if self._nesterov else velocity
        return direction * factors.rate, (velocity,)


class Adagrad(Optimizer):
    """Adagrad: `x -= lr * g / (sqrt(s) + epsilon)`, where `s` is the sum of `g**2` so far.

    Args:
        variables: The float32 or float64 variables to train: one, or a dict or a list, which may nest.
        learning_rate: `lr`, 0 or more. It can be set between steps.
        initial_accumulator: The value that `s` starts from.
        epsilon: Added to the denominator, which keeps it from zero.
        weight_decay: Each step also takes `lr * weight_decay * x` from `x`, apart from the gradient.

    >>> w = tk.Variable(0.0)
    >>> tk.train.Adagrad([w], 0.5, initial_accumulator=9.0).apply_gradients([4.0])
    >>> round(w.item(), 6)
    -0.4
    """

    _OPTIONS = ("initial_accumulator", "epsilon")

    def __init__(
        self,
        variables: Variables,
        learning_rate: float = 0.01,
        *,
        initial_accumulator: float = 0.1,
        epsilon: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        self._initial_accumulator = self._option(initial_accumulator, "initial_accumulator")
        super().__init__(variables, learning_rate, weight_decay=weight_decay)
        self._start_slots(accumulator=self._initial_accumulator)
        self._epsilon = self._option(epsilon, "epsilon")

    def _step(self, gradient: Tensor, factors: _Factors, /, *slots: Tensor) -> Step:
        total = slots[0] + gradient * gradient
        return gradient / (sqrt(total) + self._epsilon) * factors.rate, (total,)


class RMSProp(Optimizer):
    """RMSProp: `x -= lr * g / (sqrt(v) + epsilon)`, where `v` is a moving average of `g**2`.

    Args:
        variables: The float32 or float64 variables to train: one, or a dict or a list, which may nest.
        learning_rate: `lr`, 0 or more. It can be set between steps.
        decay: The share of `v` that a step keeps, at least 0 and below 1.
        momentum: Applied to the scaled gradient as in `Momentum`. 0 turns it off.
        epsilon: Added to the denominator, which keeps it from zero.
        weight_decay: Each step also takes `lr * weight_decay * x` from `x`, apart from the gradient.

    >>> w = tk.Variable(0.0)
    >>> tk.train.RMSProp([w], 0.5, decay=0.75).apply_gradients([4.0])
    >>> round(w.item(), 6)
    -1.0
    """

    _OPTIONS = ("decay", "momentum", "epsilon")

    def __init__(
        self,
        variables: Variables,
        learning_rate: float = 0.001,
        *,
        decay: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        self._decay = self._option(decay, "decay", 1)
        self._momentum = self._option(momentum, "momentum", 1)
        self._epsilon = self._option(epsilon, "epsilon")
        super().__init__(variables, learning_rate, weight_decay=weight_decay)
        self._start_slots(mean_square=0, **({"velocity": 0} if momentum else {}))

    def _step(self, gradient: Tensor, factors: _Factors, /, *slots: Tensor) -> Step:
        mean_square = _blend(slots[0], gradient * gradient, self._decay)
        direction = gradient / (sqrt(mean_square) + self._epsilon)
        if not self._momentum:
            return direction * factors.rate, (mean_square,)
        velocity = slots[1] * self._momentum + direction
        return velocity * factors.rate, (mean_square, velocity)


class Adam(Optimizer):
    """Adam: `x -= lr * m / (sqrt(v) + epsilon)`.

    `m` and `v` are bias-corrected moving averages of `g` and `g**2` (Kingma and Ba, 2015, algorithm 1).

    Args:
        variables: The float32 or float64 variables to train: one, or a dict or a list, which may nest.
        learning_rate: `lr`, 0 or more. It can be set between steps.
        beta1: The share of `m` that a step keeps, at least 0 and below 1.
        beta2: The same for `v`.
        epsilon: Added to the denominator, which keeps it from zero.
        weight_decay: Each step also takes `lr * weight_decay * x` from `x`, apart from the gradient.

    >>> w = tk.Variable([0.0, 0.0])
    >>> tk.train.Adam([w], 0.5).apply_gradients([[100.0, -0.1]])
    >>> w.numpy().round(4).tolist()
    [-0.5, 0.5]
    """

    _OPTIONS = ("beta1", "beta2", "epsilon")

    def __init__(
        self,
        variables: Variables,
        learning_rate: float = 0.001,
        *,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(variables, learning_rate, weight_decay=weight_decay)
        self._start_slots(mean=0, mean_square=0)
        self._beta1, self._beta2 = self._option(beta1, "beta1", 1), self._option(beta2, "beta2", 1)
        self._epsilon = self._option(epsilon, "epsilon")

    def _step(self, gradient: Tensor, factors: _Factors, /, *slots: Tensor) -> Step:
        mean = _blend(slots[0], gradient, self._beta1)
        mean_square = _blend(slots[1], gradient * gradient, self._beta2)
        return mean / (sqrt(mean_square) + factors.epsilon) * factors.rate, (mean, mean_square)

    def _factors(self, changes: Changes) -> _Factors:
        # The corrections are folded into two of them.
        step, plain = changes.read(self, "_steps") + 1, super()._factors(changes)
        root = math.sqrt(1 - self._beta2**step)
        return _Factors(plain.rate * root / (1 - self._beta1**step), plain.decay, self._epsilon * root)


def _blend(average: Tensor, new: Tensor, kept: float) -> Tensor:
    return average * kept + new * (1 - kept)


def _as_dict(variables: Variables) -> dict[str, Any]:
    if isinstance(variables, Tensor):
        variables = [variables]
    if not isinstance(variables, Iterable):
        raise TypeError(
            f"the first argument is a dict or a list of the variables to train, got {variables!r}"
        )
    return dict(variables) if isinstance(variables, Mapping) else {str(i): x for i, x in enumerate(variables)}


def _named(tree: dict[str, Any]) -> dict[str, Variable]:
    for name in tree:
        if not isinstance(name, str):
            raise TypeError(f"the names of variables must be strings, got {name!r}")
    named = trees.by_name(tree)
    for name, x in named.items():
        if not isinstance(x, Variable):
            remedy = ". For a model's weights, load it with trainable=True" * isinstance(x, Tensor)
            raise TypeError(f"variable {name!r} must be a tk.Variable, got {type(x).__name__}{remedy}")
        if x.dtype not in (FLOAT32, FLOAT64):
            raise TypeError(f"variable {name!r} must be float32 or float64, got {x.dtype}")
    if not named or len({id(x) for x in named.values()}) < len(named):
        raise ValueError("there must be at least one variable, and each must be given once")
    return named


def _paired(gradients: Any, variables: Any, prefix: str) -> Iterator[tuple[str, TensorLike]]:
    """The gradients with their dotted names. Only the variables tell a list of gradients from one's rows."""
    entries, where = trees.entries(variables), f" in {prefix[:-1]!r}" if prefix else ""
    if isinstance(gradients, list | tuple):
        if len(gradients) != len(entries):
            raise ValueError(f"there are {len(entries)} variables{where}, got {len(gradients)} gradients")
        gradients = dict(zip(entries, gradients, strict=True))
    if not isinstance(gradients, Mapping):
        raise TypeError(f"gradients{where} must be a dict or a list, got {type(gradients).__name__}")
    for key, gradient in gradients.items():
        if trees.is_container(entries.get(key)):
            yield from _paired(gradient, entries[key], f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", gradient


def _filled(x: Variable, value: float) -> Variable:
    return Variable(np.full(x.shape, value, x.dtype), dtype=x.dtype, device=x.device)


def _like(x: Variable, values: TensorLike, name: str) -> Tensor:
    """Values of the caller's, checked against a variable and put in its dtype and on its device."""
    try:
        return x._conform(values)
    except (ValueError, TypeError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"{name!r}: {error}") from None


def _check_names(given: Mapping[str, object], wanted: Mapping[str, object]) -> None:
    missing, unknown = [k for k in wanted if k not in given], [k for k in given if k not in wanted]
    if missing or unknown:
        raise ValueError(f"the names do not match this optimizer's: missing {missing}, unknown {unknown}")
