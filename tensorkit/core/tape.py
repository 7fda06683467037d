"""The tape: what ran under a gradient, with only the tensors that its rules declared."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorkit.core import registry
from tensorkit.core.dispatch import freeze, run_kernel
from tensorkit.core.dtypes import FLOAT16, FLOAT32, DType, is_differentiable
from tensorkit.core.plan import AnyPlan, Spec
from tensorkit.core.registry import ANY_INPUT, Gradient
from tensorkit.core.selection import Call
from tensorkit.core.tensor import Tensor, as_tensor, placeholder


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

    def _copy(self) -> Saved:
        twin = Saved()
        vars(twin).update(vars(self))
        return twin

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Tensor: ...


class Piece(NamedTuple):
    """A gradient that is zero but for one part, which a rule may give in place of the whole.

    The pieces of a tensor's gradient are joined together, so that each costs only its own size.
    """

    values: Tensor
    call: Saved
    join: Callable[[list[Piece]], Tensor]  # gives their sum, which may be float32 for float16


Backward = Callable[[Tensor], Sequence[Tensor | Piece | None]]
Source = tuple[int, Spec]  # a tensor's identity, without its values


class Entry(NamedTuple):
    name: str
    output: int
    sources: list[Source]
    backward: Backward  # gives a gradient, or None for zeros, for each source
    is_users: bool  # a user's rule need not be linear in `dy`, nor be made of ops


class Tape:
    """Records the kernels that depend on the watched tensors, on any thread, for `backpropagate`.

    `shared` says that other threads may be using the watched tensors for work of their own, as they may
    variables.
    """

    def __init__(self, watched: Sequence[Tensor], shared: bool) -> None:
        self.thread = threading.get_ident()
        self._shared = shared
        self.watched = [(x._identify(), x._spec) for x in watched]
        self._followed = {identity for identity, _ in self.watched}
        self._entries: list[Entry] = []

    def follows(self, x: Tensor) -> bool:
        return x._id in self._followed

    def guards(self, x: Tensor) -> bool:
        """Whether this thread must keep `x` on the tape. Another thread's inference need not."""
        return x._id in self._followed and (not self._shared or self.thread == threading.get_ident())

    def add(
        self, name: str, sources: Sequence[Tensor], out: Tensor, backward: Backward, is_users: bool = False
    ) -> None:
        entries, followed = self._entries, self._followed
        entries.append(Entry(name, out._identify(), [(x._id, x._spec) for x in sources], backward, is_users))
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
        backward, is_users = (
            partial(_apply, kernel, wanted, rules, saved),
            kernel.name in registry.user_gradients,
        )
        self.add(kernel.op, [inputs[name] for name in wanted], out, backward, is_users)

    def close(self) -> list[Entry]:
        """Stop recording, also on a thread that is in the middle of an op."""
        entries, self._entries, self._followed = self._entries, [], set()
        return entries

    def gradients(self, y: Tensor, dy: Tensor) -> list[Tensor]:
        """The gradient of `sum(y * dy)` for each watched tensor."""
        return backpropagate(self.close(), [(y._id, y._spec, dy)], self.watched)


def needed_for(entries: list[Entry], outputs: Iterable[Tensor]) -> list[Entry]:
    """The entries that lead to some outputs."""
    wanted, needed = {y._id for y in outputs}, []
    for entry in reversed(entries):
        if entry.output in wanted:
            needed.append(entry)
            wanted.update(source for source, _ in entry.sources)
    return needed[::-1]


def backpropagate(
    entries: list[Entry],
    seeds: Iterable[tuple[int, Spec, Tensor]],
    watched: Sequence[Source],
    linear_on: Tape | None = None,
) -> list[Tensor]:
    """Each watched tensor's gradient, given the identity, spec and `dy` of some outputs. Empties `entries`.

    `linear_on` is a tape that must be able to follow every rule from `dy` to its results.
    """
    totals = _Totals()
    for output, spec, dy in seeds:
        if output:  # all constants have the identity 0
            totals.add(output, spec, dy)
    while entries:
        entry = entries.pop()  # frees what it saved as soon as it has been used
        if (total := totals.pop(entry.output)) is None:
            continue
        must_follow = linear_on if entry.is_users and linear_on and linear_on.follows(total) else None
        parts = entry.backward(total)
        del total
        for (source, spec), part in zip(entry.sources, parts, strict=True):
            if isinstance(part, Piece):
                totals.add_piece(source, spec, part)
            elif part is not None:
                dx = _conform(entry.name, part, spec)
                if must_follow and not must_follow.follows(dx):
                    raise TypeError(
                        f"jvp: the gradient of {entry.name} would lose the tangent: compute it from dy with"
                        " tensorkit's ops, or give None for zeros"
                    )
                totals.add(source, spec, dx)
    return [zeros(spec) if (found := totals.pop(source)) is None else found for source, spec in watched]


def zeros(spec: Spec) -> Tensor:
    return run_kernel("ZerosLike", {"x": placeholder(spec)})


class _Totals:
    """The gradients so far, by the identities of their tensors."""

    __slots__ = ("_halves", "_pieces", "_sums")

    def __init__(self) -> None:
        self._sums: dict[int, Tensor] = {}
        self._halves: set[int] = (
            set()
        )  # float16 sums are kept in float32, since they would stall at 2048 terms
        self._pieces: dict[int, tuple[Spec, list[Piece], int]] = {}  # with their number of elements

    def add(self, source: int, spec: Spec, part: Tensor) -> None:
        total = self._sums.get(source)
        if spec.dtype is FLOAT16:
            self._halves.add(source)
            part = part if total is None else cast(part, FLOAT32)
        self._sums[source] = part if total is None else run_kernel("Add", {"a": total, "b": part})

    def add_piece(self, source: int, spec: Spec, piece: Piece) -> None:
        _, pieces, size = self._pieces.get(source) or (spec, [], 0)
        pieces.append(piece)
        size += piece.values.size
        self._pieces[source] = spec, pieces, size
        # Joining costs the whole size, which the pieces have now paid for. Waiting would hold more memory.
        if size >= spec.size:
            self._join(source)

    def pop(self, source: int) -> Tensor | None:
        if source in self._pieces:
            self._join(source)
        total = self._sums.pop(source, None)
        return cast(total, FLOAT16) if total is not None and source in self._halves else total

    def _join(self, source: int) -> None:
        spec, pieces, _ = self._pieces.pop(source)
        self.add(source, spec, pieces[0].join(pieces))


def _apply(
    kernel: registry.Kernel, wanted: list[str], rules: list[Gradient | None], saved: Saved, dy: Tensor
) -> list[Tensor | Piece | None]:
    found: dict[str, Tensor | Piece | None] = {}
    if len(wanted) > 1 or ANY_INPUT in kernel.inputs:
        # Such rules leave notes on it, and a pullback may run again or on other threads.
        saved = saved._copy()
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
    return dx if dx.dtype is spec.dtype else cast(dx, spec.dtype)


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else run_kernel("Cast", {"x": x}, {"dtype": dtype})
