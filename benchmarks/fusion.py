"""Formulas under `tk.compile`, beside `jax.jit` and `torch.compile`.

A formula takes a library's module, and is written with what the three spell alike. With --gpu the batches
are 16 times as large.
"""

from __future__ import annotations

import importlib
import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from harness import libraries
from harness.libraries import Call
from harness.report import GPU_COPIES, parse, table
from harness.timing import compare

import tensorkit as tk

PHOTO, WEIGHTS, TOKENS = (1, 1200, 1600, 3), (2000, 2000), (6000, 512)


class Formula(NamedTuple):
    f: Callable[..., Any]
    shape: tuple[int, ...]
    like: int = 0  # how many further inputs have that shape
    per_channel: int = 0  # and how many that of its last axis
    dtype: str = "float32"
    gradient: bool = False  # of the first input, with the value


def cast(m: Any, x: Any, dtype: str) -> Any:
    return x.to(getattr(m, dtype)) if m.__name__ == "torch" else x.astype(dtype)


def standardise(m: Any, photo: Any, mean: Any, deviation: Any) -> Any:
    return (cast(m, photo, "float32") / 255 - mean) / deviation


def to_linear_light(m: Any, photo: Any) -> Any:
    level = cast(m, photo, "float32") / 255
    light = m.where(level < 0.04045, level / 12.92, ((level + 0.055) / 1.055) ** 2.4)
    return cast(m, m.round(light * 255), "uint8")


def screen_blend(m: Any, under: Any, over: Any, opacity: Any) -> Any:
    return under + opacity * (1 - (1 - under) * (1 - over) - under)


def swish_gate(m: Any, x: Any, gate: Any) -> Any:
    return x * gate / (1 + m.exp(-gate))


def rmsprop(m: Any, x: Any, slope: Any, squares: Any) -> Any:
    return x - 0.01 * slope / (m.sqrt(0.9 * squares + 0.1 * slope * slope) + 1e-8)


def rms_norm(m: Any, x: Any, gain: Any) -> Any:
    return x / m.sqrt(m.mean(x * x, -1)[..., None] + 1e-6) * gain


def cross_entropy(m: Any, logits: Any, labels: Any) -> Any:
    return m.sum(m.log(m.sum(m.exp(logits), -1))) - m.sum(labels * logits)


def edge_loss(m: Any, x: Any, target: Any) -> Any:
    error = x - target
    steps = error[:, 1:] - error[:, :-1], error[:, :, 1:] - error[:, :, :-1]
    return sum(m.sum(m.sqrt(step * step + 1e-3)) for step in steps)


FORMULAS = {
    "standardise a uint8 photo by channel": Formula(standardise, PHOTO, 0, 2, "uint8"),
    "sRGB to linear light, uint8 to uint8": Formula(to_linear_light, PHOTO, dtype="uint8"),
    "screen blend of two photos": Formula(screen_blend, PHOTO, 1, 1),
    "swish gate of 2000x2000": Formula(swish_gate, WEIGHTS, 1),
    "RMSProp's update of 2000x2000": Formula(rmsprop, WEIGHTS, 2),
    "RMS norm of 6000x512": Formula(rms_norm, TOKENS, 0, 1),
    "cross-entropy of 6000x512, with gradient": Formula(cross_entropy, TOKENS, 1, gradient=True),
    "edge loss of a photo, with gradient": Formula(edge_loss, PHOTO, 1, gradient=True),
}


def in_tensorkit(formula: Formula, xs: list[Any]) -> Call:
    f = partial(formula.f, tk)

    def both(x: tk.Tensor, *rest: tk.Tensor) -> Any:
        return tk.value_and_grad(lambda x: f(x, *rest))(x)[::-1]

    return libraries.tensorkit_call(
        partial(tk.compile(both if formula.gradient else lambda *xs: [f(*xs)]), *xs)
    )


def in_jax(formula: Formula, xs: list[Any]) -> Call:
    jax = importlib.import_module("jax")
    f = partial(formula.f, jax.numpy)
    return libraries.jax_call(
        lambda *xs: jax.value_and_grad(f)(*xs)[::-1] if formula.gradient else [f(*xs)], *xs
    )


def in_torch(formula: Formula, xs: list[Any]) -> Call:
    torch = importlib.import_module("torch")
    f = libraries.torch_compiled(partial(formula.f, torch))
    xs[0].requires_grad_(formula.gradient)
    return libraries.torch_call(lambda: torch.autograd.grad(f(*xs), xs[0]) if formula.gradient else [f(*xs)])


def inputs(library: str, arrays: list[np.ndarray]) -> list[Any]:
    m = importlib.import_module({"jax.jit": "jax.numpy", "torch.compile": "torch"}.get(library, library))
    place = tk.tensor if m is tk else m.asarray
    if library == "torch.compile":
        place = partial(place, device=libraries.torch_device())
    copies = GPU_COPIES if libraries.is_on_gpu() else 1
    return [m.concat([place(array)] * (copies if array.ndim > 1 else 1)) for array in arrays]


def measure(name: str, peers: Sequence[str]) -> dict[str, float]:
    """Seconds per call for tensorkit and each peer. Raises if one gives another result."""
    formula, rng = FORMULAS[name], np.random.default_rng(0)
    shapes = [formula.shape] * (1 + formula.like) + [formula.shape[-1:]] * formula.per_channel
    arrays = [rng.uniform(0.1, 1, shape).astype("float32") for shape in shapes]
    if formula.dtype == "uint8":
        arrays[0] = rng.integers(0, 256, formula.shape, "uint8")
    makers = {"tensorkit": in_tensorkit, "jax.jit": in_jax, "torch.compile": in_torch}
    calls = {who: makers[who](formula, inputs(who, arrays)) for who in ("tensorkit", *peers)}
    firsts = {who: call()[0][: formula.shape[0]] for who, call in calls.items()}
    expected, *others = (
        np.asarray(y.cpu() if who == "torch.compile" else y, "float32") for who, y in firsts.items()
    )
    for peer, result in zip(peers, others, strict=True):
        np.testing.assert_allclose(result, expected, 1e-3, 1e-3, err_msg=f"{peer} on {name}")
    return compare(calls, rounds=7)


if __name__ == "__main__":
    options = parse(__doc__, ["jax.jit", "torch.compile"])
    chosen = [name for name in FORMULAS if re.search(options.only, name)]
    sys.exit(table(((name, measure(name, options.peers)) for name in chosen), least=0.6))
