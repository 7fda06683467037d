"""The command line and the table of the benchmarks that time peers."""

from __future__ import annotations

import argparse
import re
import statistics
import sys
from collections.abc import Iterable

from harness.cases import Case, installed_peers, measure, prepare_peers
from harness.timing import require_c_kernels


def main(cases: list[Case], description: str | None, least: float, rounds: int, seconds: float) -> int:
    """Print a Markdown table. Fails if a case is under `least` times the speed of its fastest peer."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", default="", help="a regular expression over the cases' names")
    parser.add_argument(
        "--peers", nargs="+", choices=["opencv", "pytorch", "tensorflow"], default=installed_peers()
    )
    options = parser.parse_args()
    if not options.peers:
        parser.error("no peer is installed: pip install opencv-python-headless torch tensorflow-cpu")
    require_c_kernels()
    prepare_peers(options.peers)

    chosen = [case for case in cases if re.search(options.only, case.name)]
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
