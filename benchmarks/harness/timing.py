"""Timing several ways to do one job in a single run, so that their ratios can be trusted."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

import tensorkit as tk

LAUNCHES = 20  # between two waits for a device


class Queued(NamedTuple):
    """A job that only launches its work. `wait` takes the last result."""

    call: Callable[[], Any]
    wait: Callable[[Any], object]

    def __call__(self) -> Any:
        result = self.call()
        self.wait(result)
        return result


def require_c_kernels() -> None:
    """Fail rather than time the NumPy fallback."""
    tk.set_backend("cpu")


def burst(job: Callable[[], object], seconds: float) -> float:
    """The mean time of a call, over calls that fill about `seconds`."""
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds or not calls:
        if isinstance(job, Queued):
            for _ in range(LAUNCHES - 1):
                job.call()
            calls += LAUNCHES - 1
        job()
        calls += 1
    return elapsed / calls


def compare(
    jobs: Mapping[str, Callable[[], object]], rounds: int = 5, seconds: float = 0.04
) -> dict[str, float]:
    """Each job's median seconds per call. They take turns, so drift falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for turn in range(rounds):
        for name, job in jobs.items():
            if turn and times[name][0] > max(seconds, 5 * min(first for first, *_ in times.values())):
                continue  # slow and far behind: more rounds would not change the verdict
            job()
            times[name].append(burst(job, seconds))
            time.sleep(0.02)  # lets this library's threads stop spinning before the next one's turn
    return {name: statistics.median(samples) for name, samples in times.items()}


def run_tables(tables: Mapping[str, Callable[[], bool]]) -> NoReturn:
    """Run those that the command line names, or all, and exit with 1 if any misses its limit."""
    if unknown := set(sys.argv[1:]) - set(tables):
        sys.exit(f"there is no table {', '.join(unknown)}: choose from {', '.join(tables)}")
    verdicts = [tables[name]() for name in sys.argv[1:] or tables]
    sys.exit(not all(verdicts))
