"""Calls that fall off the tuned path: everyday ops over dtypes and shapes, beside NumPy and PyTorch.

pip install torch
python benchmarks/cliffs.py [--only REGEX] [--shapes tall wide square tiny] [--limit 3]

It prints each call that takes over `limit` times as long as the faster peer, and then exits with 1. The
expression is matched against a call's group, text and dtype. A peer that refuses a dtype is left out.
"""

from __future__ import annotations

import argparse
import collections
import functools
import re
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from harness.everyday import GROUPS, Case
from harness.timing import require_c_kernels

import tensorkit as tk

SHAPES = {"square": (700, 700), "tall": (120_000, 4), "wide": (4, 120_000), "tiny": (4, 4)}
MODULES = {"tk": tk, "np": np, "torch": torch, "F": torch.nn.functional, "rng": np.random.default_rng(0)}
SECONDS, TURNS = 0.001, 3  # of a burst; a call that is over the limit gets more turns before it is believed

Names = dict[str, Any]


@functools.cache
def inputs(shape: tuple[int, int], dtype: str) -> tuple[Names, Names, Names]:
    """For tensorkit, NumPy and PyTorch."""
    rng = np.random.default_rng(0)
    draw = {
        "f": lambda: rng.uniform(0.05, 0.95, shape),
        "b": lambda: rng.integers(0, 2, shape),
    }.get(np.dtype(dtype).kind, lambda: rng.integers(1, 100, shape))
    x, y = draw().astype(dtype), draw().astype(dtype)
    places = rng.normal(np.moveaxis(np.indices(shape)[::-1], 0, -1), 2).astype("float32")[None]
    arrays = {
        **{"x": x, "y": y, "row": y[0], "column": y[:, :1].copy(), "line": x.reshape(-1)},
        "mask": rng.random(shape) < 0.5,
        "levels": rng.integers(0, min(x.size, 256), shape, "uint8"),
        "picks": rng.permutation(len(x)),
        "order": np.argsort(y, 1),
        "sorted_rows": np.sort(x, 1),
        "places": places,
        "unit_places": (places / np.subtract(shape[::-1], 1) * 2 - 1).astype(
            dtype if dtype[0] == "f" else "f"
        ),
    }
    arrays |= {
        "short": x.reshape(-1)[: min(x.size // 4, 700)],
        "labels": rng.integers(0, shape[1], len(x)),
        "points": np.stack([rng.integers(0, size, x.size) for size in shape], 1),
        "z": (x + 1j * y).astype("complex64"),
        "gates": rng.normal(size=(shape[1] + 4, 16)).astype(dtype),
        "state": x[:, :4].copy(),
        "bias": np.zeros(16, dtype),
    }
    volume, rgb = x.reshape(1, 2, -1, shape[1]), np.stack([x, y, x], -1)
    turn = np.array([[0.96, -0.28, 0], [0.28, 0.96, 0], [0, 0, 1]], "float32")
    turn3d = np.pad(turn, [(0, 0), (0, 1)])
    last = {
        **{"image": x[None, ..., None], "volume": volume[..., None], "rgb": rgb[None]},
        **{"signals": x[..., None], "blocks": x.reshape(1, shape[0] // 2, -1, 4)},
        **{f"filter{rank}d": np.ones((3,) * rank + (1, 1), dtype) for rank in (1, 3)},
        **{"filter": np.ones((3, 3, 1, 1), dtype), "point": np.ones((1, 1, 1, 1), dtype)},
        **{"heights": np.zeros((3, 3, 1), dtype), "turn": turn.reshape(-1)[:8], "turn3d": turn3d},
        "pooled": volume[:, :1, ::2, ::2, None],
    }
    first = {
        **{"image": x[None, None], "volume": volume[None], "rgb": np.moveaxis(rgb, -1, 0)[None].copy()},
        **{"signals": x[:, None], "blocks": x.reshape(1, 4, shape[0] // 2, -1)},
        **{f"filter{rank}d": np.ones((1, 1) + (3,) * rank, dtype) for rank in (1, 3)},
        **{"filter": np.ones((1, 1, 3, 3), dtype), "point": np.ones((1, 1, 1, 1), dtype)},
        **{"turn": turn[None, :2].astype(dtype), "turn3d": turn3d[None].astype(dtype)},
        **{"pooled": volume[None, :, :1, ::2, ::2], "taps": np.full((1, 1, 1, 7), 1 / 7).astype(dtype)},
    }
    common = MODULES | {"half": (shape[0] // 2, shape[1] // 2), "image_size": shape, "array": x}
    common |= {"height": shape[0], "width": shape[1], "size": x.size, "dtype": dtype}
    return (
        common | {name: tk.tensor(a, dtype=a.dtype) for name, a in (arrays | last).items()},
        common | arrays | {"image": last["image"], "rgb": last["rgb"], "turn": turn},
        common
        | {name: torch.tensor(a) for name, a in (arrays | first).items()}
        | {"dtype": getattr(torch, dtype)},
    )


def seconds(job: Callable[[], object]) -> float:
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < SECONDS or not calls:
        job()
        calls += 1
    return elapsed / calls


def measure(case: Case, shape: tuple[int, int], dtype: str, limit: float) -> tuple[float, float] | None:
    """Our least time and the faster peer's, if there is one."""
    jobs = []
    for text, names in zip(case, inputs(shape, dtype), strict=False):
        job = eval(f"lambda: ({text})", names)
        try:
            job()
        except (RuntimeError, TypeError, ValueError):
            if not jobs:
                raise
        else:
            jobs += [job] * bool(text)
    if len(jobs) < 2:
        return None
    times = np.full(len(jobs), np.inf)
    for turn in range(1, 3 * TURNS + 1):
        times = np.minimum(times, list(map(seconds, jobs)))
        ratio = times[0] / times[1:].min()
        if ratio < limit or (turn >= TURNS and ratio > 2 * limit):
            break
    return times[0], times[1:].min()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--limit", type=float, default=3)
    options = parser.parse_args()
    require_c_kernels()
    warnings.simplefilter("ignore")
    calls, cliffs = collections.Counter[str](), collections.Counter[str]()
    for group, case in ((group, case) for group, cases in GROUPS.items() for case in cases):
        found = []
        for dtype in (
            dtype for dtype in case.dtypes if re.search(options.only, f"{group} {case.ours} {dtype}")
        ):
            for name in options.shapes:
                if f"'{dtype}'" not in case.ours and (
                    times := measure(case, SHAPES[name], dtype, options.limit)
                ):
                    calls[name] += 1
                    if (ratio := times[0] / times[1]) > options.limit:
                        cliffs[name] += 1
                        found.append(f"{dtype} {name} {ratio:.0f}")
        if found:
            print(f"{case.ours}: {', '.join(found)}", flush=True)
    for name, count in calls.items():
        print(f"{name}: {cliffs[name]} of {count} calls take over {options.limit:g} times as long")
    return int(cliffs.total() > 0)


if __name__ == "__main__":
    sys.exit(main())
