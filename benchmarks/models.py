"""What a published model costs an app: the time to its first result, each frame's, and memory over many.

python benchmarks/models.py MODEL [MODEL ...]

It exits with 1 if a first result takes over half a second, or if memory grows. It reads Linux's /proc.
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from harness.timing import require_c_kernels

import tensorkit as tk

SECONDS_TO_FIRST_RESULT = 0.5
FRAMES, SETTLING_FRAMES = 1000, 20
MOST_GROWTH = 1 << 20  # bytes
OPEN_SIDE = 256  # for a model that takes any size

_FIRST_RESULT = """
import os, sys, numpy as np, tensorkit as tk
model = tk.load_model(sys.argv[1])
(image,) = model.inputs
for y in model.execute(np.zeros(list(map(int, sys.argv[2:])), image.dtype), [y.name for y in model.outputs]):
    y.numpy()
os._exit(0)
"""


def seconds_to_first_result(path: str, shape: list[int]) -> float:
    """From starting Python, as the median of nine processes."""
    times = []
    for _ in range(9):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", _FIRST_RESULT, path, *map(str, shape)], check=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def resident_bytes() -> int:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmRSS"].split()[0]) * 1024


def measure(path: str) -> bool:
    model, rng = tk.load_model(path), np.random.default_rng(0)
    (image,) = model.inputs
    shape = [n or (OPEN_SIDE if axis else 1) for axis, n in enumerate(image.shape or (1, None, None, 3))]
    first = seconds_to_first_result(path, shape)
    times = np.zeros(SETTLING_FRAMES + FRAMES)
    for at in range(len(times)):
        if at == SETTLING_FRAMES:
            before = resident_bytes()
        frame = (rng.random(shape, np.float32) * (1 if image.dtype.kind == "f" else 255)).astype(image.dtype)
        start = time.perf_counter()
        model(frame)
        times[at] = time.perf_counter() - start
    growth = resident_bytes() - before
    print(
        f"{path}: first result {first:.2f} s, a frame {np.median(times) * 1e3:.2f} ms, "
        f"{before / 1e6:.1f} MB resident and {growth / 1e6:+.2f} after {FRAMES:,} frames"
    )
    return first < SECONDS_TO_FIRST_RESULT and growth < MOST_GROWTH


if __name__ == "__main__":
    require_c_kernels()
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.exit(not all([measure(path) for path in sys.argv[1:]]))  # noqa: C419  (every model is measured)
