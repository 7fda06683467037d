"""The two ends of the range: how time grows with the pixels, and what a tiny call costs beside PyTorch's."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from harness.cases import Case, with_tensorkit
from harness.timing import compare, require_c_kernels

import tensorkit as tk

# The second has ten times the first's pixels. Most of the third's results are too large for the memory pool.
SIDES = (1400, 4427, 5060)
JOBS: dict[str, Callable[[int], Case]] = {
    "resize RGB by 2/3": lambda n: Case("", "resize", (1, n, n, 3), size=(n * 2 // 3, n * 2 // 3)),
    "warp RGB": lambda n: Case("", "warp", (1, n, n, 3), tilt=0.05),
    "dilate RGB, 5x5": lambda n: Case("", "dilate", (1, n, n, 3), window=5),
    "dilate RGB, flat 21x21": lambda n: Case("", "dilate", (1, n, n, 3), window=21, flat=True),
    "pool, 3x3x3": lambda n: Case("", "pool", (1, 48, n // 4, n // 4, 1)),
}


def main() -> None:
    require_c_kernels()
    print("| Job |", *(f"{n} px, ms |" for n in SIDES), "Second over first |\n|---|--:|--:|--:|--:|")
    for name, make in JOBS.items():
        # Apart, since taking turns would push one's output out of the pool.
        ms = [1e3 * compare({name: with_tensorkit(make(n), make(n).arrays())[0]}, 3)[name] for n in SIDES]
        print(f"| {name} |", *(f"{each:.3g} |" for each in ms), f"{ms[1] / ms[0]:.1f} |", flush=True)

    array = np.random.default_rng(0).random((1, 16, 16, 3), "float32")
    theirs, resize = (
        torch.from_numpy(array).movedim(-1, 1),
        partial(tk.image.resize_bilinear, half_pixel_centers=True),
    )
    print("\n| 16x16 RGB to | From a tensor, us | From an array, us | PyTorch, us |\n|---|--:|--:|--:|")
    for size in ((8, 8), (32, 32)):
        jobs = {
            "tensor": partial(resize, tk.tensor(array), size),
            "array": partial(resize, array, size),
            "pytorch": partial(torch.nn.functional.interpolate, theirs, size, mode="bilinear"),
        }
        times = compare(jobs, rounds=9).values()
        print(f"| {size[0]}x{size[1]} |", *(f"{seconds * 1e6:.1f} |" for seconds in times))


if __name__ == "__main__":
    main()
