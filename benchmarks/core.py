"""Time the elementwise, reduction and layout kernels beside NumPy and, if it is installed, PyTorch.

python benchmarks/core.py [PATTERN] [--gpu]

With --gpu the arrays are 16 times as long, tensorkit runs on its device and PyTorch on CUDA.
"""

from __future__ import annotations

import argparse
import importlib
import re
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from harness import libraries, timing

import tensorkit as tk

SQUARE, PHOTO, FEATURES = (2048, 2048), (1080, 1920, 3), (8, 112, 112, 64)


class Row(NamedTuple):
    """One job in each library's words. `np_` and `torch_` default to `ours`, which gets the module first."""

    name: str
    shapes: tuple[tuple[int, ...], ...]
    ours: Callable[..., Any]
    np_: Callable[..., Any] | None = None
    torch_: Callable[..., Any] | None = None
    dtype: str = "float32"


def along(name: str, op: str, shape: tuple[int, ...], axis: Any, dtype: str = "float32") -> Row:
    peer = {"max": "amax", "min": "amin"}.get(op, op)

    def theirs(m: Any, x: Any) -> Any:
        return getattr(m, peer)(x, axis) if hasattr(m, peer) else None

    return Row(name, (shape,), lambda m, x: getattr(m, op)(x, axis), theirs, theirs, dtype)


def transposed(name: str, shape: tuple[int, ...], perm: tuple[int, ...], dtype: str = "float32") -> Row:
    return Row(
        name,
        (shape,),
        lambda m, x: m.transpose(x, perm),
        lambda m, x: x.transpose(perm).copy(),
        lambda m, x: x.permute(perm).contiguous(),
        dtype,
    )


ROWS = [
    Row("add_tiny", ((4, 4), (4, 4)), lambda m, a, b: a + b),
    Row("scale_tiny", ((4, 4),), lambda m, x: x * 0.5),
    Row("add_small", ((256, 256), (256, 256)), lambda m, a, b: a + b),
    Row("add_medium", ((1000, 700), (1000, 700)), lambda m, a, b: a + b),
    Row("add", (SQUARE, SQUARE), lambda m, a, b: a + b),
    Row("add_uint8", (PHOTO, PHOTO), lambda m, a, b: a + b, dtype="uint8"),
    Row("add_bias", (FEATURES, (64,)), lambda m, a, b: a + b),
    Row("subtract_rgb", (PHOTO, (3,)), lambda m, a, b: a - b),
    Row("multiply_by_mask", (PHOTO, (*PHOTO[:2], 1)), lambda m, a, b: a * b),
    Row("scale_uint8", (PHOTO,), lambda m, x: x / 255, lambda m, x: x / np.float32(255), dtype="uint8"),
    Row("threshold", (SQUARE,), lambda m, x: x > 0.5),
    Row("where", (SQUARE, SQUARE), lambda m, a, b: m.where(a > b, a, b)),
    Row("exp", (SQUARE,), lambda m, x: m.exp(x)),
    Row("log", (SQUARE,), lambda m, x: m.log(x)),
    Row("tanh", (SQUARE,), lambda m, x: m.tanh(x)),
    Row("sin", (SQUARE,), lambda m, x: m.sin(x)),
    Row("gamma", (SQUARE,), lambda m, x: x**2.2),
    along("sum_all", "sum", SQUARE, (0, 1)),
    along("sum_rows", "sum", SQUARE, 1),
    along("sum_columns", "sum", SQUARE, 0),
    along("sum_middle", "sum", (64, 256, 250), 1),
    along("mean_of_rgb", "mean", PHOTO, 2),
    along("mean_per_channel", "mean", PHOTO, (0, 1)),
    along("sum_per_channel_uint8", "sum", PHOTO, (0, 1), "uint8"),
    along("max_rows", "max", SQUARE, 1),
    along("max_of_rgb_uint8", "max", PHOTO, 2, "uint8"),
    along("argmax_rows", "argmax", (4096, 1000), 1),
    along("argmax_classes", "argmax", (512, 512, 21), 2),
    along("cumsum_rows", "cumsum", SQUARE, 1),
    along("softmax", "softmax", (4096, 1000), 1),
    along("softmax_classes", "softmax", (512, 512, 10), 2),
    along("softmax_middle", "softmax", (8, 21, 16384), 1),
    transposed("to_channels_first", FEATURES, (0, 3, 1, 2)),
    transposed("to_channels_last", (8, 64, 112, 112), (0, 2, 3, 1)),
    transposed("transpose", SQUARE, (1, 0)),
    transposed("rgb_to_planes", PHOTO, (2, 0, 1)),
    transposed("planes_to_rgb", (3, *PHOTO[:2]), (1, 2, 0)),
    transposed("rgb_to_planes_uint8", PHOTO, (2, 0, 1), "uint8"),
    transposed("transpose_uint8", SQUARE, (1, 0), "uint8"),
    Row(
        "flip_rgb",
        (PHOTO,),
        lambda m, x: m.reverse(x, 1),
        lambda m, x: x[:, ::-1].copy(),
        lambda m, x: x.flip(1),
    ),
    Row(
        "crop",
        (PHOTO,),
        lambda m, x: x[9:, 9:],
        lambda m, x: x[9:, 9:].copy(),
        lambda m, x: x[9:, 9:].clone(),
    ),
    Row("concat", (FEATURES, FEATURES), lambda m, *xs: m.concat(xs, 3), lambda m, *xs: m.concatenate(xs, 3)),
    Row(
        "add_alpha",
        (PHOTO, (*PHOTO[:2], 1)),
        lambda m, *xs: m.concat(xs, 2),
        lambda m, *xs: m.concatenate(xs, 2),
    ),
    Row(
        "pad",
        (PHOTO,),
        lambda m, x: m.pad(x, ((8, 8), (8, 8), (0, 0))),
        torch_=lambda m, x: m.nn.functional.pad(x, (0, 0, 8, 8, 8, 8)),
    ),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression over the rows' names")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    installed = libraries.installed(["pytorch"])
    libraries.prepare(installed, options.gpu)
    torch = importlib.import_module("torch") if installed else None
    ratios = []
    print(f"{'microseconds':24}{'tensorkit':>10}{'ahead':>7}  peers")
    for row in (row for row in ROWS if re.search(options.pattern, row.name)):
        arrays = [np.random.default_rng(i).random(shape, np.float32) for i, shape in enumerate(row.shapes)]
        arrays = [(a * 256).astype(row.dtype) if row.dtype == "uint8" else a for a in arrays]
        tensors = [tk.tensor(a) for a in arrays]
        peers = [torch.from_numpy(a).to(libraries.torch_device()) for a in arrays] if torch else []
        if options.gpu and arrays[0].size > 1 << 20:
            axis = int(row.name == "planes_to_rgb")
            tensors = [tk.concat([x] * 16, axis) if x.ndim > 1 else x for x in tensors]
            peers = [torch.cat([x] * 16, axis) if x.ndim > 1 else x for x in peers]
        jobs = {"tensorkit": libraries.tensorkit_call(partial(row.ours, tk, *tensors))}
        if torch:
            jobs["torch"] = libraries.torch_call(partial(row.torch_ or row.ours, torch, *peers))
        if not options.gpu and (job := partial(row.np_ or row.ours, np, *arrays))() is not None:
            jobs["numpy"] = job
        times = timing.compare(jobs, options.rounds, 0.02)
        ours = times.pop("tensorkit")
        ratios.append(min(times.values(), default=np.nan) / ours)
        others = ", ".join(f"{name} {seconds * 1e6:.1f}" for name, seconds in times.items())
        print(f"{row.name:24}{ours * 1e6:10.1f}{ratios[-1]:7.2f}  {others}", flush=True)
    print(
        f"ahead of the fastest peer: mean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x"
    )


if __name__ == "__main__":
    main()
