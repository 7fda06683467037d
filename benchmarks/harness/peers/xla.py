"""JAX under `jax.jit`. The ops are spelled as gathers and shifted slices, which XLA fuses."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from harness.cases import Case, Job, upstream
from harness.libraries import jax_call


def _resize(case: Case, x: Any) -> Any:
    for axis, out in enumerate(case.size, 1):
        last = x.shape[axis] - 1
        position = np.clip((np.arange(out) + 0.5) * (last + 1) / out - 0.5, 0, last)
        before = np.floor(position).astype(np.int32)
        first, second = (jnp.take(x, before + tap, axis, mode="clip").astype("float32") for tap in (0, 1))
        x = first + (second - first) * np.expand_dims(np.float32(position - before), (1, 2)[: 3 - axis])
    return x


def _warp_one(case: Case, image: Any, row: Any) -> Any:
    height, width = image.shape[:2]
    x, y = jnp.arange(width, dtype="float32"), jnp.arange(height, dtype="float32")[:, None]
    divisor = row[6] * x + row[7] * y + 1
    x, y = ((a * x + b * y + c) / divisor for a, b, c in (row[:3], row[3:6]))

    def pixels(y: Any, x: Any) -> Any:
        inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        return jnp.where(inside[..., None], image.at[y.astype(int), x.astype(int)].get(mode="clip"), 0)

    if case.interpolation == "nearest":
        return pixels(jnp.floor(y + 0.5), jnp.floor(x + 0.5))
    top, left = jnp.floor(y), jnp.floor(x)
    down, across = ((1 - fraction, fraction) for fraction in (y - top, x - left))
    taps = itertools.product((0, 1), repeat=2)
    return sum(pixels(top + i, left + j) * (down[i] * across[j])[..., None] for i, j in taps)


def _taps(case: Case, x: Any, axis: int, outside: float) -> Iterator[Any]:
    """What each tap of the window reads along one axis."""
    pads = [(0, 0)] * x.ndim
    pads[axis], reach = case.padding()[axis - 1], (x.shape[axis] - 1) // case.stride * case.stride + 1
    padded = jnp.pad(x, pads, constant_values=outside)
    for start in range(0, case.window * case.dilation, case.dilation):
        yield jax.lax.slice_in_dim(padded, start, start + reach, case.stride, axis)


def _dilate(case: Case, x: Any, filter: Any) -> Any:
    lowest = -np.inf if case.dtype == "float32" else 0
    if case.flat:
        for axis in (1, 2):
            x = functools.reduce(jnp.maximum, _taps(case, x, axis, lowest))
        return x
    rows = enumerate(_taps(case, x, 1, lowest))
    sums = (tap + filter[i, j] for i, row in rows for j, tap in enumerate(_taps(case, row, 2, lowest)))
    return functools.reduce(jnp.maximum, sums)


def _pool(case: Case, x: Any) -> Any:
    if not np.any(case.padding()):
        window, strides = ((1, size, size, size, 1) for size in (case.window, case.stride))
        return jax.lax.reduce_window(x, 0.0, jax.lax.add, window, strides, "VALID") / math.prod(window)
    for axis in (1, 2, 3):
        line = jnp.ones([size if at == axis else 1 for at, size in enumerate(x.shape)])
        x = sum(_taps(case, x, axis, 0)) / sum(_taps(case, line, axis, 0))
    return x


def job(case: Case, arrays: list[np.ndarray]) -> Job | None:
    if case.fill_mode != "constant":
        return None
    op = {
        "resize": functools.partial(_resize, case),
        "warp": jax.vmap(functools.partial(_warp_one, case)),
        "dilate": functools.partial(_dilate, case),
        "pool": functools.partial(_pool, case),
    }[case.op]

    def batched(array: np.ndarray) -> Any:
        return jnp.concatenate([jnp.asarray(array)] * case.copies)

    def forward(*xs: Any) -> Any:
        return op(*xs).astype(case.dtype)

    def both(dy: Any, *xs: Any) -> Any:
        y, pullback = jax.vjp(forward, *xs)
        return *pullback(dy), y

    xs = [batched(arrays[0]), *map(batched if case.op == "warp" else jnp.asarray, arrays[1:])]
    if not case.gradient:
        return jax_call(forward, *xs), lambda y: np.asarray(y[: case.shape[0]])
    dy = batched(upstream((case.shape[0], *jax.eval_shape(forward, *xs).shape[1:])))
    return jax_call(both, dy, *xs), lambda ys: np.asarray(ys[0][: case.shape[0]])
