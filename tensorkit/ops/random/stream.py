"""The stream of random bits that calls share, and drawing from it or from a seed."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from tensorkit.core import checks, tracing
from tensorkit.core.dtypes import INT64, Array
from tensorkit.core.plan import HOST, Spec, spec_of
from tensorkit.core.rehearsal import computed
from tensorkit.core.tensor import Tensor, TensorLike, default_device, placed, wrap
from tensorkit.core.variates import Draw
from tensorkit.ops.arguments import composed_impure, operand

Seed: TypeAlias = "int | np.random.Generator | None"

_shared: np.random.Generator | None = None  # set by `set_seed`
_unseeded: dict[int, np.random.Generator] = {}  # by process, so that forked workers draw apart
_locked: dict[int, np.random.Generator] = {}  # by the thread that is forking

# A state holds this version, whether a seed was set, PCG64's state and increment as two words each with the
# high one first, and whether half a draw is left over, then that half.
_STATE_VERSION, _STATE_SIZE = 1, 8


@composed_impure
def set_seed(seed: int | None) -> None:
    """Make the calls that have no `seed` of their own repeatable from here on.

    All threads draw from the one stream, and a forked process continues its parent's.

    Args:
        seed: An integer that is not negative, or None to draw unrepeatably again.

    >>> tk.random.set_seed(7); first = tk.random.normal([2]).tolist()
    >>> tk.random.set_seed(7); tk.random.normal([2]).tolist() == first
    True
    >>> tk.random.set_seed(None)
    """
    checked = None if seed is None else checks.integer(seed, "seed", 0)

    def restart() -> None:
        global _shared
        _shared = None if checked is None else generator_of(checked)

    _in_turn(restart)


def _in_turn(change: Callable[[], None]) -> None:
    """Change the stream now, or in a compiled function at this point of each call."""
    if trace := tracing.recorder():
        trace.each_call(lambda _: change())
    else:
        change()


def get_state() -> Tensor:
    """The present place in the stream that calls without a `seed` draw from, whether or not a seed was set.

    Returns:
        A small int64 tensor on the host, for `set_state`. It can be pickled, or saved with `tk.save_tensors`.

    >>> state = tk.random.get_state()
    >>> first = tk.random.normal([2]).tolist()
    >>> tk.random.set_state(state)
    >>> tk.random.normal([2]).tolist() == first
    True
    """
    if trace := tracing.recorder():
        traced: Tensor = trace.each_call(lambda _: _state(), spec_of((_STATE_SIZE,), INT64))
        return traced
    return wrap(_state())


def _state() -> Array:
    generator = generator_of(None)
    with generator.bit_generator.lock:
        now = generator.bit_generator.state
    words = [_STATE_VERSION, generator is not _unseeded.get(os.getpid())]
    words += [*divmod(now["state"]["state"], 2**64), *divmod(now["state"]["inc"], 2**64)]
    return np.array([*words, now["has_uint32"], now["uinteger"]], np.uint64).view(INT64)


@composed_impure
def set_state(state: TensorLike) -> None:
    """Go back to a place in the random stream, in this process or another.

    Args:
        state: What `get_state` gave. If it is anything else, nothing changes.

    >>> state = tk.random.get_state()
    >>> tk.random.set_state(state)
    >>> tk.random.get_state().tolist() == state.tolist()
    True
    """
    given = operand(state, "state")
    if given.dtype is not INT64 or given.ndim != 1 or not given.size:
        raise TypeError(f"state must be get_state's int64 vector, got {given.dtype} of shape {given.shape}")
    version, *words = given.numpy().view(np.uint64).tolist()
    if _STATE_VERSION < version < 2**16:
        raise ValueError(f"this state has format {version}: upgrade tensorkit to read it")
    if version != _STATE_VERSION or given.size != _STATE_SIZE:
        raise ValueError("state is cut off, or is not from get_state")
    seeded, high, low, step_high, step_low, has_half, half = words
    if seeded > 1 or has_half > 1 or half >= 2**32 or step_low % 2 == 0:
        raise ValueError("state is damaged, or is not from get_state")

    def restore() -> None:
        global _shared
        bits = np.random.PCG64(0)
        bits.state = {
            "bit_generator": "PCG64",
            "state": {"state": high << 64 | low, "inc": step_high << 64 | step_low},
            "has_uint32": has_half,
            "uinteger": half,
        }
        generator = np.random.Generator(bits)
        if not seeded:  # so that forked workers still draw apart
            _unseeded[os.getpid()] = generator
        _shared = generator if seeded else None

    _in_turn(restore)


def drawn(draw: Draw, spec: Spec, seed: Seed, device: str | None, *beside: Tensor) -> Tensor:
    """What `draw` gives. Shortcuts and traces draw at each call, unless the seed is a number."""
    trace = tracing.recorder(x._data for x in beside) if tracing.traces else None
    if trace and (seed is None or isinstance(seed, np.random.Generator)):
        source = partial(generator_of, None) if seed is None else trace.draws_from(seed)
        x: Tensor = trace.each_call(lambda _: draw(source()), spec)
        return x.to(device or default_device())
    if seed is None and (device or default_device()) == HOST:
        return computed(lambda: draw(generator_of(None)), spec)
    return placed(draw(generator_of(seed)), device)


def generator_of(seed: Seed) -> np.random.Generator:
    if seed is None:
        return _shared or _unseeded.get(process := os.getpid()) or _unseeded.setdefault(process, _fresh())
    if isinstance(seed, np.random.Generator):
        return seed
    return np.random.Generator(np.random.PCG64(checks.integer(seed, "seed", 0)))


def _fresh() -> np.random.Generator:
    return np.random.Generator(np.random.PCG64())  # by name, since a saved state is this generator's


def _before_fork() -> None:
    """Wait for a draw on another thread: in the child, nobody would release the generator's lock."""
    if shared := _shared:
        shared.bit_generator.lock.acquire()
        _locked[threading.get_ident()] = shared


def _after_fork() -> None:
    if shared := _locked.pop(threading.get_ident(), None):
        shared.bit_generator.lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
