"""Mixed ops with gradients from many threads, checked bit for bit against one thread's results.

python tests/helpers/stress.py --backend cpu --ops 100000 --threads 8
"""

import argparse
import gc
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import tensorkit as tk

MATRIX = np.float32([0.9, 0.1, 1, -0.1, 1.1, 0.5, 0.001, 0.002])
FILTER = np.linspace(0, 1, 27, dtype="float32").reshape(3, 3, 3)
OPS = [
    lambda x: tk.image.resize_bilinear(x, (x.shape[1] + 5, x.shape[2] - 3), half_pixel_centers=True),
    lambda x: tk.image.resize_nearest_neighbor(x, (x.shape[1] * 2, 9)),
    lambda x: tk.image.transform(x, MATRIX, "bilinear", "reflect"),
    lambda x: tk.dilation2d(x, FILTER, 1, "same"),
    lambda x: tk.avg_pool3d(x, 2, 1, "same"),
    lambda x: tk.max_pool(x, 2, 2, "same"),
    lambda x: tk.conv2d(x, FILTER.reshape(1, 3, 3, 3), 1, "same"),
    lambda x: tk.matmul(tk.reshape(x, (-1, 3)), FILTER[0]),
    lambda x: tk.softmax(tk.transpose(x, (0, 3, 1, 2))),
    lambda x: tk.sum(tk.tanh(x) * x, 1),
]
SMALL, LARGE = [(2, 9, 11, 3), (1, 16, 8, 3), (3, 5, 21, 3)], (2, 120, 130, 3)  # LARGE uses helpers and pools


def resident_bytes():
    gc.collect()
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * 4096


def stress(backend, ops, threads=8, large_share=0.02, report=lambda done: None):
    """How many results were wrong. Each of `ops` is a forward and a backward pass."""
    rng, device = np.random.default_rng(0), "opencl" if backend == "opencl" else "cpu"
    # Two arrays of each shape share a plan, so a mix-up between threads would show.
    arrays = [rng.uniform(-1, 1, shape).astype("float32") for shape in [*SMALL, *SMALL, LARGE, LARGE]]

    def compute(op, which):
        return [t.numpy() for t in tk.value_and_grad(OPS[op])(tk.tensor(arrays[which], device=device))]

    with tk.use_backend(backend):
        expected = {(op, i): compute(op, i) for op in range(len(OPS)) for i in range(len(arrays))}

    def count_wrong(seed, count):
        choose, wrong = random.Random(seed), 0
        with tk.use_backend(backend):
            for _ in range(count):
                large = choose.random() < large_share
                op, which = choose.randrange(len(OPS)), choose.choice((6, 7) if large else range(6))
                got, want = compute(op, which), expected[op, which]
                if backend == "opencl" and op == 2:  # this gradient is summed with atomics
                    wrong += not (
                        np.array_equal(got[0], want[0]) and np.allclose(got[1], want[1], 1e-4, 1e-4)
                    )
                else:
                    wrong += not all(map(np.array_equal, got, want))
        return wrong

    wrong, stages = 0, 10
    with ThreadPoolExecutor(threads) as pool:
        for stage in range(stages):
            seeds = range(stage * threads, (stage + 1) * threads)
            wrong += sum(pool.map(count_wrong, seeds, [-(-ops // (stages * threads))] * threads))
            report(ops * (stage + 1) // stages)
    return wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--ops", type=int, default=100_000)
    parser.add_argument("--threads", type=int, default=8)
    options = parser.parse_args()
    sizes = []

    def report(done):
        sizes.append(resident_bytes() / 1e6)
        print(f"{done} ops: {sizes[-1]:.1f} MB resident, {time.process_time():.0f} s of CPU", flush=True)

    sys.setswitchinterval(1e-4)  # many more switches than usual
    wrong = stress(options.backend, options.ops, options.threads, report=report)
    growth = sizes[-1] - max(sizes[:5])
    print(f"{wrong} wrong results; the second half added {growth:.1f} MB")
    return bool(wrong) or growth > 16


if __name__ == "__main__":
    sys.exit(main())
