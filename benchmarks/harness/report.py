"""The command line and the table of the benchmarks that time peers."""

from __future__ import annotations

import argparse
import dataclasses
import importlib
import re
import statistics
import sys
from collections.abc import Iterable, Sequence

import numpy as np

from harness import libraries
from harness.cases import Case, with_tensorkit
from harness.timing import compare

EAGER = ("opencv", "pytorch", "tensorflow")
GPU_COPIES = 16
# Each peer's module in peers/, and the options of its `job` by the name that the table gives it.
_JOBS = {
    "opencv": ("opencv", {"opencv": {}}),
    "pytorch": ("pytorch", {"pytorch": {}, "pytorch planar": {"planar": True}}),
    "torch.compile": ("pytorch", {"torch.compile": {"compiled": True}}),
    "jax.jit": ("xla", {"jax.jit": {}}),
    "tensorflow": ("tensorflow", {"tensorflow": {}}),
}


def measure(case: Case, peers: Sequence[str], rounds: int, seconds: float) -> dict[str, float]:
    """Seconds per call for tensorkit and each peer. Raises if one gives another result."""
    arrays = case.arrays()
    run, read = with_tensorkit(case, arrays)
    expected, jobs = read(run()).astype("float32"), {"tensorkit": run}
    # Libraries round positions differently, so this only catches a different job being timed.
    tolerance = (0.04 if case.op == "warp" else 0.01) * np.abs(expected).max()
    for module, variants in map(_JOBS.__getitem__, peers):
        for name, options in variants.items():
            if job := importlib.import_module(f"harness.peers.{module}").job(case, arrays, **options):
                jobs[name], read = job
                share = np.mean(np.abs(read(jobs[name]()) - expected) <= tolerance)
                if share < (0.8 if case.fill_mode == "wrap" else 0.99):
                    raise RuntimeError(f"{name} gives another result on {case.name}")
    return compare(jobs, rounds, seconds)


def parse(description: str | None, peers: Sequence[str]) -> argparse.Namespace:
    """Read `--only`, `--peers` and `--gpu`, and set the libraries up."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression over the jobs' names")
    parser.add_argument("--peers", nargs="+", choices=peers, default=libraries.installed(peers))
    parser.add_argument(
        "--gpu", action="store_true", help="larger batches, on OpenCL beside the peers on CUDA"
    )
    options = parser.parse_args()
    options.peers = [peer for peer in options.peers if not options.gpu or peer in libraries.ON_GPU]
    if not options.peers:
        parser.error(f"no peer is installed: {libraries.INSTALL}")
    libraries.prepare(options.peers, options.gpu)
    return options


def main(
    cases: list[Case],
    description: str | None,
    least: float,
    rounds: int,
    seconds: float,
    peers: Sequence[str] = EAGER,
) -> int:
    """Print a Markdown table. Fails if a case is under `least` times the speed of its fastest peer."""
    options = parse(description, peers)
    copies = GPU_COPIES if options.gpu else 1
    chosen = [
        dataclasses.replace(case, copies=copies) for case in cases if re.search(options.only, case.name)
    ]
    return table(((case.name, measure(case, options.peers, rounds, seconds)) for case in chosen), least)


def table(rows: Iterable[tuple[str, dict[str, float]]], least: float) -> int:
    """Print each job's name and seconds by library as they come. Gives the exit status."""
    ratios = {}
    print("| Job | tensorkit, ms | Fastest peer | Its time, ms | Ahead |\n|---|--:|---|--:|--:|")
    for name, times in rows:
        ours = times.pop("tensorkit")
        if not times:
            print(f"| {name} | {ours * 1e3:.3g} | none | | |", flush=True)
            continue
        peer = min(times, key=times.__getitem__)
        ratios[name] = ratio = times[peer] / ours
        print(f"| {name} | {ours * 1e3:.3g} | {peer} | {times[peer] * 1e3:.3g} | {ratio:.2f} |", flush=True)
    if not ratios:
        print("no case was compared", file=sys.stderr)
        return 2
    worst = min(ratios, key=ratios.__getitem__)
    mean = statistics.geometric_mean(ratios.values())
    print(f"\n{len(ratios)} jobs: geometric mean {mean:.2f}, worst {ratios[worst]:.2f} ({worst})")
    return int(ratios[worst] < least)
