"""Ops on the default threads beside one thread, while twice as many processes as cores keep the machine busy.

Exits with 1 if the default takes more than 1.3 times as long for any op. Times are means, since the
harm is in rare long waits that a median would hide.
"""

from __future__ import annotations

import argparse
import contextlib
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
from harness.timing import require_c_kernels

import tensorkit as tk

LIMIT = 1.3
# It ends with its parent, whose end closes the pipe.
SPIN = "import os, sys, threading\nthreading.Thread(target=lambda: (sys.stdin.read(), os._exit(0))).start()\n"
SPIN += "print(flush=True)\nwhile True: pass"


def jobs() -> dict[str, Callable[[], object]]:
    rng = np.random.default_rng(0)
    small, photo = (tk.tensor(rng.random(shape, np.float32)) for shape in ((256, 256, 3), (1080, 1920, 3)))
    matrix = tk.tensor(rng.random((768, 768), np.float32))
    turn = tk.image.rotation_matrix(10, center=(960, 540))
    return {
        "add 256x256x3": lambda: small + small,
        "sum 256x256x3": lambda: tk.sum(small),
        "resize 256x256x3 to 320x320": lambda: tk.image.resize_bilinear(small, (320, 320)),
        "blur 256x256x3": lambda: tk.image.gaussian_blur(small, 2),
        "add 1080p": lambda: photo + photo,
        "resize 1080p to 4K": lambda: tk.image.resize_bilinear(photo, (2160, 3840)),
        "warp 1080p": lambda: tk.image.transform(photo, turn, "bilinear"),
        "matmul 768": lambda: matrix @ matrix,
    }


@contextlib.contextmanager
def busy_processes(count: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            process = subprocess.Popen(
                [sys.executable, "-c", SPIN], stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            assert process.stdout and process.stdout.readline()
        yield


def mean_seconds(
    job: Callable[[], object], counts: tuple[int, int], rounds: int, seconds: float
) -> list[float]:
    """For each thread count. The two take turns, so that they meet the same load."""
    spent, calls = [0.0, 0.0], [0, 0]
    for _ in range(rounds):
        for i, count in enumerate(counts):
            tk.set_num_threads(count)
            start = time.perf_counter()
            while (elapsed := time.perf_counter() - start) < seconds:
                job()
                calls[i] += 1
            spent[i] += elapsed
    return [total / count for total, count in zip(spent, calls, strict=True)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--load", type=float, default=2, help="busy processes for each core")
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--seconds", type=float, default=0.5, help="of each thread count in a round")
    options = parser.parse_args()
    require_c_kernels()
    tk.set_backend("cpu")
    threads, worst, named = tk.get_num_threads(), 0.0, jobs()
    for job in named.values():
        job()
    with busy_processes(round(options.load * threads)):
        print(f"{'':30} {'1 thread':>12} {f'{threads} threads':>12}  ratio")
        for name, job in named.items():
            one, default = mean_seconds(job, (1, threads), options.rounds, options.seconds)
            print(f"{name:30} {one * 1e3:9.3f} ms {default * 1e3:9.3f} ms  {default / one:5.2f}", flush=True)
            worst = max(worst, default / one)
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
