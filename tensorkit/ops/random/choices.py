"""Choosing at random: classes by their chances, and elements to drop."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorkit.core import checks, tracing
from tensorkit.core.autodiff import stop_gradient
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import BOOL, FLOAT64, INT64, Array, quietly
from tensorkit.core.plan import HOST, Plan, Shape, Spec, spec_of
from tensorkit.core.registry import plan
from tensorkit.core.rehearsal import computed
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.geometry.random import Classes
from tensorkit.ops.arguments import composed, floats, inexact, operand
from tensorkit.ops.elementwise.logic import where
from tensorkit.ops.random.distributions import uniform_draw
from tensorkit.ops.random.stream import Seed, drawn, generator_of


@composed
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
    draw, spec = uniform_draw((*logits.shape[:-1], count), 0, 1, FLOAT64)
    weights = stop_gradient(logits)
    weights = weights if checks.flag(normalized, "normalized") else _weights(weights)
    edges = run_kernel("ClassEdges", {"weights": weights})
    draws = {"sorted_sequence": edges, "values": drawn(draw, spec, seed, HOST, logits)}
    return run_kernel("SearchSorted", draws, {"side": "right"}).to(logits.device)


@tracing.reads_values
def _weights(logits: Tensor) -> Tensor:
    """By NumPy's `exp` on every backend, since another's last bits could change a draw."""

    def relative(values: Array) -> Array:
        wide = values.astype(FLOAT64)
        np.exp(wide - wide.max(-1, keepdims=True), out=wide)
        return wide

    return computed(partial(quietly, relative), spec_of(logits.shape, FLOAT64), logits)


@plan("ClassEdges", "multinomial", "weights")
def _plan_edges(weights: Spec) -> Plan[Classes]:
    """The running sums of each row, over its total. The kernel checks that the rows are distributions."""
    checks.floating(weights, "weights")
    size = checks.integer(weights.shape[-1] if weights.ndim else 0, "the number of classes", 1)
    return Plan(weights.shape, FLOAT64, Classes(weights.size // size, size))


@composed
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
        generator_of(seed)  # which checks it
        return x._keep()
    # The key is an input because each new attr would cost a new plan.
    key = drawn(_key, spec_of((2,), INT64), seed, x.device, x)
    kept = run_kernel("RandomMask", {"key": key}, {"shape": shape, "rate": chance})
    return where(kept, x * (1 / (1 - chance)), 0)


def _key(generator: np.random.Generator) -> Array:
    return generator.bit_generator.random_raw(2).view(INT64)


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
