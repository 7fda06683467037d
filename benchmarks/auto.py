"""Time "auto" beside both fixed backends, from NumPy arrays in to a NumPy array out.

Fails if "auto" takes over 1.2 times as long as the better of the two on any row.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterator

import numpy as np
from harness.timing import compare

import tensorkit as tk

LIMIT = 1.2
SIDES = (16, 64, 256, 724, 2048)
Job = Callable[[], tk.Tensor]

rng = np.random.default_rng(0)


def random(*shape: int) -> np.ndarray:
    return rng.random(shape, dtype=np.float32)


def jobs(side: int) -> Iterator[tuple[str, Job]]:
    image, square, features = random(side, side, 3), random(side, side), random(side // 4, side // 4, 64)
    volume = random(*[round(side ** (2 / 3))] * 3, 1)
    matrix = np.float32([0.98, -0.17, side / 11, 0.17, 0.98, -side / 13, 0.05 / side, 0])
    image_uint8 = (image * 255).astype(np.uint8)
    small, large = random(5, 5, 3), random(21, 21, 3)
    flat = np.zeros_like(large)
    kernel = random(3, 3, 64, 64)
    yield "add", lambda: tk.add(image, image)
    yield "resize", lambda: tk.image.resize_bilinear(image, (side * 2 // 3, side * 2 // 3))
    yield "warp", lambda: tk.image.transform(image, matrix, "bilinear")
    yield "warp uint8", lambda: tk.image.transform(image_uint8, matrix, "bilinear", dtype="uint8")
    yield "dilate 5", lambda: tk.dilation2d(image, small, 1, "same")
    yield "dilate 21", lambda: tk.dilation2d(image, large, 1, "same")
    yield "dilate flat 21", lambda: tk.dilation2d(image, flat, 1, "same")
    yield "max_pool 9", lambda: tk.max_pool(image, 9, 1, "same")
    yield "avg_pool3d 3", lambda: tk.avg_pool3d(volume, 3, 1, "same")
    yield "matmul", lambda: tk.matmul(square, square)
    yield "conv2d", lambda: tk.conv2d(features, kernel, 1, "same")


def on(backend: str, job: Job) -> Callable[[], object]:
    def run() -> object:
        tk.set_backend(backend)
        return job().numpy()

    return run


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sides", type=int, nargs="+", default=SIDES)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if not tk.warm_up():
        tk.show_config()  # gives the reason
        return 1
    print(f"{next(d.name for d in tk.devices() if d.selected)}, {tk.get_num_threads()} threads")
    print(f"{'ms':16}{'side':>5}{'cpu':>9}{'opencl':>9}{'auto':>9}{'ratio':>7}  auto ran on")
    worst = 0.0
    for side in options.sides:
        for name, job in jobs(side):
            runs = {backend: on(backend, job) for backend in ("cpu", "opencl", "auto")}
            times = compare(runs, options.rounds, 0.02)
            with tk.profile() as p:
                runs["auto"]()
            ratio = times["auto"] / min(times["cpu"], times["opencl"])
            worst = max(worst, ratio)
            cells = "".join(f"{seconds * 1e3:9.3g}" for seconds in times.values())
            print(f"{name:16}{side:5}{cells}{ratio:7.2f}  {p.kernels[-1].backend}", flush=True)
    print(f"worst ratio {worst:.2f}")
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
