"""What `tk.compile` costs and gains: the time to compile, the memory of a chain, and a training step.

python benchmarks/compiling.py [time] [memory] [call] [digits]

It exits with 1 if a row misses its limit. `digits` needs PyTorch and scikit-learn.
"""

from __future__ import annotations

import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
from harness.timing import compare, require_c_kernels, run_tables

import tensorkit as tk

Program = Callable[[tk.Tensor], tk.Tensor]
SECONDS_FOR_1000_OPS = 0.2
MOST_GROWTH = 15  # of the time, for ten times the ops
SPARE_MEMORY = 0.05  # of the input's size
LEAST_DIGITS_SPEED = 1.5


def formula(count: int, x: tk.Tensor) -> tk.Tensor:
    """Every constant is new, and the values of two steps are alive at a time."""
    y = x
    for step in range(count // 5):
        x, y = y, tk.tanh(x * (1 + step / count) + y) - x / 2
    return y


def layers(count: int, x: tk.Tensor) -> tk.Tensor:
    weights = tk.eye(x.shape[-1])
    for _ in range(-(-count // 11)):
        y = tk.relu(x @ weights + 1)
        y = y - tk.mean(y, -1, keepdims=True)
        x = tk.softmax(y * y) + tk.concat([x[1:], x[:1]])
    return x


def seconds_to_compile(program: Callable[[int, tk.Tensor], tk.Tensor], count: int) -> float:
    """The first call's time beyond a later one's. The best of three, each with nothing cached."""
    x, times = tk.ones((32, 64)), []
    for _ in range(3):
        tk.empty_cache()
        fast, start = tk.compile(partial(program, count)), time.perf_counter()
        fast(x)
        first = time.perf_counter()
        fast(x)
        times.append(2 * first - start - time.perf_counter())
    return min(times)


def compile_times() -> bool:
    passed = True
    for program in (formula, layers):
        short, long = (seconds_to_compile(program, count) for count in (1000, 10_000))
        print(f"{program.__name__:8} 1,000 ops {short:.3f} s, 10,000 {long:.3f} s: {long / short:.1f} times")
        passed &= short < SECONDS_FOR_1000_OPS and long < MOST_GROWTH * short
    return passed


def peak_bytes(f: Program, x: tk.Tensor) -> tuple[int, int]:
    """The most that a first call holds beyond its input, and its result's size."""
    tk.empty_cache()
    tracemalloc.start()
    result = f(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak, result.nbytes


def memory() -> bool:
    x, passed = tk.ones((2048, 2048)), True
    chains: dict[str, Program] = {
        "100 ops": partial(formula, 100),
        "their gradient": tk.grad(partial(formula, 100)),
        "a normalisation": lambda x: (x - tk.mean(x, -1, True)) / tk.sqrt(tk.mean(x * x, -1, True)),
        "a mean of differences": lambda x: tk.mean(tk.abs(x[1:] - x[:-1])),
    }
    print(f"{'peak MB, input of 16.8':24}{'eager':>8}{'compiled':>10}{'result':>8}")
    for name, f in chains.items():
        (eager, result), (compiled, _) = peak_bytes(f, x), peak_bytes(tk.compile(f), x)
        print(f"{name:24}{eager / 1e6:8.1f}{compiled / 1e6:10.1f}{result / 1e6:8.1f}")
        passed &= compiled < result + SPARE_MEMORY * x.nbytes
    return passed


def call() -> bool:
    x, f = tk.tensor(np.ones(16)), partial(formula, 10)
    times = compare({"eager": partial(f, x), "compiled": partial(tk.compile(f), x)})
    print("10 ops on 16 values:", ", ".join(f"{name} {t * 1e6:.1f} us" for name, t in times.items()))
    return times["compiled"] < times["eager"]


def digits() -> bool:
    import torch
    from nn import digits_step

    torch.set_num_threads(tk.get_num_threads())
    times = compare(digits_step(), rounds=15)
    speed = times["torch"] / times["tensorkit"]
    print(
        "digits step:", ", ".join(f"{name} {t * 1e3:.2f} ms" for name, t in times.items()), f"({speed:.2f})"
    )
    return speed >= LEAST_DIGITS_SPEED


TABLES = {"time": compile_times, "memory": memory, "call": call, "digits": digits}

if __name__ == "__main__":
    require_c_kernels()
    run_tables(TABLES)
