"""The tape: what ran under a gradient, with only the tensors that its rules declared."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorkit.core import registry
from tensorkit.core.dispatch import freeze, run_kernel
from tensorkit.core.dtypes import FLOAT16, FLOAT32, DType, is_differentiable
from tensorkit.core.plan import AnyPlan, Spec
from tensorkit.core.registry import ANY_INPUT, Gradient
from tensorkit.core.selection import Call
from tensorkit.core.tensor import Tensor, as_tensor, placeholder

Backward = Callable[[Tensor], Sequence[Tensor | None]]


class Saved:
    """What a gradient rule knows of the forward call.

    Each input is an attribute under its name, and the result is `out`. Those that the rule did not
    declare in `save` have a shape and a dtype but no values.
    """

    attrs: dict[str, Any]
    inputs: dict[str, Tensor]
    out: Tensor
    plan: AnyPlan
    wanted: tuple[str, ...]  # the inputs whose gradients this call of the rule must give

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Tensor: ...


class Entry(NamedTuple):
    name: str
    output: int
    sources: list[tuple[int, Spec]]
    backward: Backward  # gives a gradient, or None for zeros, for each source


class Tape:
    """Records the kernels that depend on the watched tensors, on any thread, and runs them backwards once.

    `shared` says that other threads may be using the watched tensors for work of their own, as they may
    variables.
    """

    def __init__(self, watched: Sequence[Tensor], shared: bool) -> None:
        self.thread = threading.get_ident()
        self._shared = shared
        self._watched = [(x._identify(), x._spec) for x in watched]
        self._followed = {identity for identity, _ in self._watched}
        self._entries: list[Entry] = []

    def follows(self, x: Tensor) -> bool:
        return x._id in self._followed

    def guards(self, x: Tensor) -> bool:
        """Whether this thread must keep `x` on the tape. Another thread's inference need not."""
        return x._id in self._followed and (not self._shared or self.thread == threading.get_ident())

    def add(self, name: str, sources: Sequence[Tensor], out: Tensor, backward: Backward) -> None:
        entries, followed = self._entries, self._followed
        entries.append(Entry(name, out._identify(), [(x._id, x._spec) for x in sources], backward))
        followed.add(out._id)

    def record(
        self,
        call: Call,
        inputs: Mapping[str, Tensor],
        buffers: Sequence[Any],
        attrs: Mapping[str, Any] | None,
        out: Tensor,
    ) -> None:
        kernel, followed = call.kernel, self._followed
        wanted = [name for name, x in inputs.items() if x._id in followed and name not in kernel.shape_only]
        if not wanted or not is_differentiable(out.dtype):
            return
        table = registry.gradients.get(kernel.name, {})
        rules = [table.get(name) or table.get(ANY_INPUT) for name in wanted]
        save = {name for rule in rules if rule for name in rule.save}
        kept = {
            name: x._keep_as_read(buffer) if name in save or ANY_INPUT in save else placeholder(x._spec)
            for (name, x), buffer in zip(inputs.items(), buffers, strict=True)
        }
        saved = Saved()
        vars(saved).update(
            kept,
            inputs=kept,
            out=out if "out" in save else placeholder(out._spec),
            attrs={name: freeze(value) for name, value in attrs.items()} if attrs else {},
            plan=call.plan,
        )
        self.add(
            kernel.op, [inputs[name] for name in wanted], out, partial(_apply, kernel, wanted, rules, saved)
        )

    def close(self) -> list[Entry]:
        """Stop recording, also on a thread that is in the middle of an op."""
        entries, self._entries, self._followed = self._entries, [], set()
        return entries

    def gradients(self, y: Tensor, dy: Tensor) -> list[Tensor]:
        """The gradient of `sum(y * dy)` for each watched tensor."""
        totals = {y._id: dy} if self.follows(y) else {}
        widened: set[int] = set()  # float16 sums are kept in float32, since they would stall at 2048 terms
        entries = self.close()
        while entries:
            entry = entries.pop()  # frees what it saved as soon as it has been used
            if entry.output not in totals:
                continue
            if entry.output in widened:
                totals[entry.output] = _cast(totals[entry.output], FLOAT16)
            parts = entry.backward(totals.pop(entry.output))
            for (source, spec), part in zip(entry.sources, parts, strict=True):
                if part is not None:
                    part = _conform(entry.name, part, spec)
                    if spec.dtype is FLOAT16 and source in totals:
                        widened.add(source)
                        part = _cast(part, FLOAT32)
                    totals[source] = (
                        run_kernel("Add", {"a": totals[source], "b": part}) if source in totals else part
                    )
        return [
            _cast(totals[source], spec.dtype)
            if source in totals
            else run_kernel("ZerosLike", {"x": placeholder(spec)})
            for source, spec in self._watched
        ]


def _apply(
    kernel: registry.Kernel, wanted: list[str], rules: list[Gradient | None], saved: Saved, dy: Tensor
) -> list[Tensor | None]:
    found: dict[str, Tensor | None] = {}
    for name, rule in zip(wanted, rules, strict=True):
        if rule is None:
            raise ValueError(f"{kernel.op}: kernel {kernel.name} has no gradient for its input {name!r}")
        if name in found:
            continue
        if len(rule.wrt) == 1:
            saved.wanted = (name,)
            found[name] = rule.rule(dy, saved)
        else:
            saved.wanted = tuple(other for other in wanted if other in rule.wrt)
            found.update(zip(rule.wrt, rule.rule(dy, saved), strict=True))
    return [found[name] for name in wanted]


def _conform(op: str, part: Any, spec: Spec) -> Tensor:
    dx = as_tensor(part, op, keep_float64=spec.dtype is not FLOAT32)._keep()
    if dx.shape != spec.shape:
        raise ValueError(f"{op}: the gradient of an input of shape {spec.shape} has shape {dx.shape}")
    return dx if dx.dtype is spec.dtype else _cast(dx, spec.dtype)


def _cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else run_kernel("Cast", {"x": x}, {"dtype": dtype})
