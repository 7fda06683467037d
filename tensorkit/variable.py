"""The one tensor whose values can change."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkit.core import context, tracing
from tensorkit.core.checks import named_errors
from tensorkit.core.dtypes import LEVELS, DTypeLike
from tensorkit.core.tensor import Tensor, TensorLike, move, tensor, would_lose_gradient


class Variable(Tensor):
    """A tensor that can be given new values, such as a weight that an optimizer trains.

    Its shape, dtype and device never change. Results, arrays and gradients that were made from it
    earlier keep the values that it had then. `+=`, `-=`, `*=` and `/=` assign.

    Args:
        values: The first values, which are copied: numbers, nested lists, an array or a tensor.
        dtype: The dtype to hold, or None for the one that `tk.tensor` would choose.
        device: "cpu" or "opencl", or None for that of a tensor or else of the chosen backend.

    >>> w = tk.Variable([1.0, 2.0])
    >>> before = w.numpy()
    >>> w.assign([3.0, 4.0]).tolist(), before.tolist()
    ([3.0, 4.0], [1.0, 2.0])
    """

    __slots__ = ()
    _is_variable = True

    def __init__(
        self, values: TensorLike, dtype: DTypeLike | None = None, *, device: str | None = None
    ) -> None:
        with named_errors("Variable"):
            if tracing.recorder():
                raise TypeError(
                    "tk.compile cannot repeat the making of a variable: make it outside the function"
                )
            first = tensor(values, dtype=dtype, device=device)
        super().__init__(first._data, first._spec)
        self._identify()  # now, so that two threads cannot each give it an identity

    def assign(self, values: TensorLike) -> Variable:
        """Replace the values. No gradient passes through.

        Args:
            values: Of the variable's shape. They are converted to its dtype and moved to its device.

        Returns:
            The variable itself.

        Raises:
            TypeError: If converting would drop a fraction or an imaginary part.
        """
        with named_errors("assign"):
            x = self._conform(values)
            if trace := tracing.recorder((x._data,)):
                trace.assign(self, x)
            else:
                self._data = x._data
        return self

    def _conform(self, values: TensorLike) -> Tensor:
        """The values as `assign` would store them."""
        given = values if isinstance(values, Tensor) else np.asarray(values)
        if given.shape != self.shape:
            raise ValueError(f"values must have the variable's shape {self.shape}, got {given.shape}")
        if LEVELS.get(given.dtype.kind, 0) > LEVELS[self.dtype.kind]:
            raise TypeError(f"a {self.dtype} variable cannot hold {given.dtype} values: cast them first")
        if type(values) is not Tensor or given.dtype is not self.dtype or tracing.tracing_of(values):
            return tensor(values, dtype=self.dtype, device=self.device)
        return Tensor(move(values._data, values._spec, self.device), self._spec)

    def to(self, device: str) -> Tensor:
        """The present values on a device. Gradients pass through.

        Args:
            device: "cpu" or "opencl".

        Returns:
            A tensor, which later assignments leave as it is.
        """
        return self._keep().to(device)

    def _read(self) -> Any:
        trace = tracing.recorder()
        return trace.symbol(self) if trace else self._data

    def _keep(self) -> Tensor:
        # A snapshot has its own identity. With the variable's, later gradients would follow it too.
        snapshot = Tensor(self._read(), self._spec)
        for tape in context.tapes.copy():
            if tape.follows(self):
                tape.add("Variable", [self], snapshot, _pass_through)
        return snapshot

    def _keep_as_read(self, buffer: Any) -> Tensor:
        snapshot = self._keep()
        snapshot._data = buffer  # another thread may have assigned since
        return snapshot

    def _update(self, symbol: str, values: Tensor) -> Variable:
        with named_errors(symbol):
            if would_lose_gradient(self):
                raise ValueError(
                    f"this would change a variable whose gradient is being taken: write a = a {symbol[0]} b"
                )
            return self.assign(values)

    def __iadd__(self, other: TensorLike) -> Variable:
        return self._update("+=", self + other)

    def __isub__(self, other: TensorLike) -> Variable:
        return self._update("-=", self - other)

    def __imul__(self, other: TensorLike) -> Variable:
        return self._update("*=", self * other)

    def __itruediv__(self, other: TensorLike) -> Variable:
        return self._update("/=", self / other)

    def __copy__(self) -> Variable:
        return Variable(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Variable:
        return Variable(self)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # A tensor's pickle carries the version. Stored pickles name this module, so the class stays here.
        return Variable, (Tensor(self._read(), self._spec),)

    def __repr__(self) -> str:
        return "Variable" + super().__repr__().removeprefix("Tensor").replace("\n ", "\n   ")


def _pass_through(dy: Tensor) -> list[Tensor]:
    return [dy]
