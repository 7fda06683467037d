"""Random tensors. A seed gives the same values on every backend."""

from __future__ import annotations

import functools
import math
import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tensorkit.core import checks, limits, tracing
from tensorkit.core.autodiff import stop_gradient
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    SUPPORTED,
    Array,
    DType,
    DTypeLike,
    as_dtype,
    to_array,
)
from tensorkit.core.plan import HOST, Plan, Shape, Spec, spec_of
from tensorkit.core.registry import plan
from tensorkit.core.tensor import Tensor, TensorLike, default_device, placed, wrap
from tensorkit.ops.arguments import composed_impure, floats, inexact, operand
from tensorkit.ops.elementwise.logic import where
from tensorkit.ops.reduce.scan import cumsum

Seed: TypeAlias = "int | np.random.Generator | None"
Draw: TypeAlias = Callable[["np.random.Generator"], Array]

_Prepared: TypeAlias = tuple[Draw, Shape, DType]

_shared: np.random.Generator | None = None  # set by `set_seed`
_unseeded: dict[int, np.random.Generator] = {}  # by process, so that forked workers draw apart
_locked: dict[int, np.random.Generator] = {}  # by the thread that is forking

# A state holds this version, whether a seed was set, PCG64's state and increment as two words each with the
# high one first, and whether half a draw is left over, then that half.
_STATE_VERSION, _STATE_SIZE = 1, 8
_MANY_CHANCES = 2048
_PLAIN = frozenset([int, str, *map(type, SUPPORTED)])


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
        _shared = None if checked is None else _generator(checked)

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
    generator = _generator(None)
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


def _drawn(draw: Draw, shape: Shape, dtype: DType, seed: Seed, device: str | None, *beside: Tensor) -> Tensor:
    """What `draw` gives. A compiled function draws at each call, unless the seed is a number."""
    trace = tracing.recorder(x._data for x in beside) if tracing.traces else None
    if trace is None or not (seed is None or isinstance(seed, np.random.Generator)):
        values = draw(_generator(seed))
        return placed(
            values if type(values) is np.ndarray and values.dtype is dtype else to_array(values, dtype),
            device,
        )
    generator = partial(_generator, None) if seed is None else trace.draws_from(seed)
    x: Tensor = trace.each_call(lambda _: to_array(draw(generator()), dtype), spec_of(shape, dtype))
    return x.to(device or default_device())


def _generator(seed: Seed) -> np.random.Generator:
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


def _result(shape: Any, dtype: DTypeLike, kinds: str = "f") -> tuple[Shape, DType]:
    spec = spec_of(checks.integers(shape, "shape", least=0), as_dtype(dtype))
    if spec.dtype.kind not in kinds:
        raise TypeError(
            f"dtype must be {'a float' if kinds == 'f' else 'an integer'} dtype, got {spec.dtype}"
        )
    limits.check_output(spec)
    return spec.shape, spec.dtype


def _remembered(prepare: Callable[..., _Prepared]) -> Callable[..., _Prepared]:
    """Check plain arguments only once: that takes ten times as long as a small draw."""
    cached = functools.lru_cache(256, typed=True)(prepare)

    def prepared(shape: Any, *options: Any) -> _Prepared:
        for value in (*shape, *options) if type(shape) is tuple else (shape, *options):
            kind = type(value)
            if not (kind in _PLAIN or (kind is float and value)):
                return prepare(shape, *options)  # it may change, or be one of two equal zeros
        return cached(shape, *options)

    return prepared


def _drawn_as(dtype: DType) -> Any:
    return FLOAT64 if dtype is FLOAT64 else FLOAT32


def _within(value: Any, name: str, dtype: DType) -> float:
    number = checks.number(value, name)
    if not abs(number) <= float(np.finfo(dtype).max):
        raise ValueError(f"{name} must be a finite {dtype}, got {value!r}")
    return number


@composed_impure
def uniform(
    shape: int | Sequence[int],
    minval: float = 0,
    maxval: float = 1,
    dtype: DTypeLike = "float32",
    seed: Seed = None,
    *,
    device: str | None = None,
) -> Tensor:
    """Draw floats from the uniform distribution on `[minval, maxval)`.

    Args:
        shape: The result's shape, or one size for a vector.
        minval: The lowest value.
        maxval: The bound that all values are below, unless it equals `minval`.
        dtype: "float16", "float32" or "float64".
        seed: An integer, which always gives the same values, a NumPy `Generator` to draw from, or None
            for the stream that `set_seed` controls.
        device: "cpu" or "opencl", or None for the chosen backend's.

    Returns:
        A tensor of that shape and dtype.

    >>> x = tk.random.uniform([100], 2, 3, seed=0)
    >>> bool(x.min() >= 2), bool(x.max() < 3)
    (True, True)
    """
    return _drawn(*_uniform(shape, minval, maxval, dtype), seed, device)


@_remembered
def _uniform(shape: Any, minval: Any, maxval: Any, dtype: Any) -> _Prepared:
    shape, dtype = _result(shape, dtype)
    low, high = (dtype.type(_within(*end, dtype)) for end in ((minval, "minval"), (maxval, "maxval")))
    if low > high:
        raise ValueError(f"minval must not be above maxval, got {minval!r} and {maxval!r}")
    is_unit, below = (low, high) == (0, 1) and dtype is _drawn_as(dtype), np.nextafter(high, low)

    def draw(generator: np.random.Generator) -> Array:
        shares: Array = generator.random(shape, _drawn_as(dtype))
        if is_unit:
            return shares
        # Weighing the ends cannot overflow as their difference can. Rounding may still reach maxval.
        values = np.asarray((1 - shares) * float(low) + shares * float(high), dtype)
        return np.asarray(values.clip(low, below))

    return draw, shape, dtype


@composed_impure
def normal(
    shape: int | Sequence[int],
    mean: float = 0,
    stddev: float = 1,
    dtype: DTypeLike = "float32",
    seed: Seed = None,
    *,
    device: str | None = None,
) -> Tensor:
    """Draw floats from a normal distribution.

    Args:
        shape: The result's shape, or one size for a vector.
        mean: The distribution's mean.
        stddev: Its standard deviation, 0 or more.
        dtype: "float16", "float32" or "float64".
        seed: An integer, which always gives the same values, a NumPy `Generator` to draw from, or None
            for the stream that `set_seed` controls.
        device: "cpu" or "opencl", or None for the chosen backend's.

    Returns:
        A tensor of that shape and dtype.

    >>> round(tk.random.normal([10000], mean=5, seed=0).mean().item(), 1)
    5.0
    """
    return _drawn(*_normal(shape, mean, stddev, dtype), seed, device)


@_remembered
def _normal(shape: Any, mean: Any, stddev: Any, dtype: Any) -> _Prepared:
    shape, dtype = _result(shape, dtype)
    draw = _scaled(lambda generator: generator.standard_normal(shape, _drawn_as(dtype)), mean, stddev, dtype)
    return draw, shape, dtype


@composed_impure
def truncated_normal(
    shape: int | Sequence[int],
    mean: float = 0,
    stddev: float = 1,
    dtype: DTypeLike = "float32",
    seed: Seed = None,
    *,
    device: str | None = None,
) -> Tensor:
    """Draw normal floats, and draw again each that is more than two `stddev` from the mean.

    Args:
        shape: The result's shape, or one size for a vector.
        mean: The distribution's mean.
        stddev: Its standard deviation before the truncation, 0 or more.
        dtype: "float16", "float32" or "float64".
        seed: An integer, which always gives the same values, a NumPy `Generator` to draw from, or None
            for the stream that `set_seed` controls.
        device: "cpu" or "opencl", or None for the chosen backend's.

    Returns:
        A tensor of that shape and dtype.

    >>> bool(abs(tk.random.truncated_normal([1000], seed=0)).max() <= 2)
    True
    """
    shape, dtype = _result(shape, dtype)

    def draw(generator: np.random.Generator) -> Array:
        values = generator.standard_normal(math.prod(shape), _drawn_as(dtype))
        far = np.flatnonzero(np.abs(values) > 2)
        while far.size:
            values[far] = generator.standard_normal(far.size, _drawn_as(dtype))
            far = far[np.abs(values[far]) > 2]
        return np.reshape(values, shape)

    return _drawn(_scaled(draw, mean, stddev, dtype), shape, dtype, seed, device)


def _scaled(standard: Draw, mean: Any, stddev: Any, dtype: DType) -> Draw:
    if (spread := _within(stddev, "stddev", dtype)) < 0:
        raise ValueError(f"stddev must not be negative, got {stddev!r}")
    centre = _within(mean, "mean", dtype)
    if (centre, spread) == (0, 1):
        return standard

    def draw(generator: np.random.Generator) -> Array:
        values = standard(generator)
        with np.errstate(over="ignore"):
            values *= spread
            values += centre
        return values

    return draw


@composed_impure
def integers(
    shape: int | Sequence[int],
    minval: int,
    maxval: int,
    dtype: DTypeLike = "int32",
    seed: Seed = None,
    *,
    device: str | None = None,
) -> Tensor:
    """Draw integers from the uniform distribution on `[minval, maxval)`.

    Args:
        shape: The result's shape, or one size for a vector.
        minval: The lowest value.
        maxval: One more than the highest value.
        dtype: An integer dtype that holds that range.
        seed: An integer, which always gives the same values, a NumPy `Generator` to draw from, or None
            for the stream that `set_seed` controls.
        device: "cpu" or "opencl", or None for the chosen backend's.

    Returns:
        A tensor of that shape and dtype.

    >>> sorted(set(tk.random.integers([100], 1, 4, seed=0).tolist()))
    [1, 2, 3]
    """
    return _drawn(*_integers(shape, minval, maxval, dtype), seed, device)


@_remembered
def _integers(shape: Any, minval: Any, maxval: Any, dtype: Any) -> _Prepared:
    shape, dtype = _result(shape, dtype, "iu")
    bounds = np.iinfo(dtype)
    low = checks.integer(minval, "minval", bounds.min, bounds.max)
    high = checks.integer(maxval, "maxval", low + 1, bounds.max + 1)
    return lambda generator: generator.integers(low, high, shape, dtype), shape, dtype


@composed_impure
def multinomial(logits: TensorLike, num_samples: int, seed: Seed = None, normalized: bool = False) -> Tensor:
    """Draw classes from categorical distributions, with replacement.

    Args:
        logits: `[..., classes]`: the unnormalised log-probabilities of each distribution.
        num_samples: How many classes to draw from each.
        seed: An integer, which always gives the same values, a NumPy `Generator` to draw from, or None
            for the stream that `set_seed` controls.
        normalized: Whether the rows are instead probabilities, or weights in proportion to them.

    Returns:
        int32 `[..., num_samples]`, on the device of `logits`.

    >>> tk.random.multinomial([0.0, 1.0, 0.0], 3, normalized=True).tolist()
    [1, 1, 1]
    """
    logits = floats(logits, "logits", least_rank=1)
    checks.integer(logits.shape[-1], "the number of classes", 1)
    count = checks.integer(num_samples, "num_samples", 0)
    draw, shape, _ = _uniform((*logits.shape[:-1], count), 0, 1, FLOAT64)
    edges = _edges(stop_gradient(logits), checks.flag(normalized, "normalized"))
    values = _drawn(draw, shape, FLOAT64, seed, HOST, logits)
    draws = {"sorted_sequence": edges, "values": values}
    return run_kernel("SearchSorted", draws, {"side": "right"}).to(logits.device)


@tracing.reads_values
def _edges(logits: Tensor, normalized: bool) -> Tensor:
    """The running sums of each row's chances."""
    weights = logits.numpy().astype(FLOAT64)
    with np.errstate(all="ignore"):
        if not normalized:
            weights = np.exp(weights - weights.max(-1, keepdims=True))
        is_negative = weights.size and weights.min() < 0
        # The host's kernel adds in the same order, and in less time.
        if weights.size >= _MANY_CHANCES and default_device() == HOST and not tracing.traces:
            sums = cumsum(wrap(weights), -1).numpy()
        else:
            sums = np.add.accumulate(weights, -1)
        edges = np.divide(sums, sums[..., -1:], out=weights)
    if is_negative or np.count_nonzero(edges[..., -1] != 1):
        raise ValueError("each row must give finite chances that are not negative and not all 0")
    return wrap(edges)


@composed_impure
def dropout(
    x: TensorLike, rate: float, noise_shape: Sequence[int | None] | None = None, seed: Seed = None
) -> Tensor:
    """Zero each element with probability `rate`, and scale the others by `1 / (1 - rate)`.

    Args:
        x: A tensor of any shape. Integers become float32.
        rate: At least 0 and below 1.
        noise_shape: The mask's shape, which broadcasts to that of `x`: along its axes of size 1, elements
            share one draw. None in it, or for it, stands for what `x` has.
        seed: An integer, which always gives the same values, a NumPy `Generator` to draw from, or None
            for the stream that `set_seed` controls.

    Returns:
        A tensor with the shape of `x`.

    >>> sorted(set(tk.random.dropout(tk.ones([100]), 0.5, seed=0).tolist()))
    [0.0, 2.0]
    """
    x = inexact(operand(x, "x"))
    if not 0 <= (chance := checks.number(rate, "rate")) < 1:
        raise ValueError(f"rate must be at least 0 and below 1, got {rate!r}")
    shape = _noise_shape(noise_shape, x.shape)
    if not chance:
        _generator(seed)  # which checks it
        return x._keep()
    # The key is an input because each new attr would cost a new plan.
    key = _drawn(
        lambda generator: generator.bit_generator.random_raw(2).view(INT64), (2,), INT64, seed, x.device, x
    )
    kept = run_kernel("RandomMask", {"key": key}, {"shape": shape, "rate": chance})
    return where(kept, x * (1 / (1 - chance)), 0)


def _noise_shape(given: Any, shape: Shape) -> Shape:
    if given is None:
        return shape
    given = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(given, list | tuple) and len(given) <= len(shape):
        pairs = list(zip(given, shape[len(shape) - len(given) :], strict=True))
        if all(noise in (None, 1, size) for noise, size in pairs):
            return tuple(1 if noise == 1 else size for noise, size in pairs)
    raise ValueError(f"noise_shape must broadcast to the shape of x, {shape}, got {given!r}")


@plan("RandomMask", "dropout", "key")
def _plan_mask(key: Spec, shape: Any, rate: Any) -> Plan[int]:
    """Element i is true if the i-th 32 bits of Philox4x64-10 under `key` reach the plan's geometry."""
    if key.shape != (2,) or key.dtype is not INT64:
        raise ValueError(f"key must be two int64 values, got {key.dtype} of shape {key.shape}")
    if not 0 <= (chance := checks.number(rate, "rate")) < 1:
        raise ValueError(f"rate must be at least 0 and below 1, got {rate!r}")
    return Plan(checks.integers(shape, "shape", least=0), BOOL, int(chance * 2**32))
