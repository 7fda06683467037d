"""Draw docs/headline.png from the first table of docs/performance.md. Needs matplotlib."""

from __future__ import annotations

import itertools
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
COLOURS = {
    "OpenCV": "#2a9d8f",
    "PyTorch": "#e76f51",
    "torch.compile": "#9c3d54",
    "jax.jit": "#4a6fa5",
    "TensorFlow": "#e9b44c",
}
NAMES = {name.lower(): name for name in COLOURS}  # by the table's spelling


def rows() -> list[list[str]]:
    lines = (DOCS / "performance.md").read_text(encoding="utf-8").splitlines()
    table = itertools.takewhile(bool, itertools.dropwhile(lambda line: not line.startswith("|"), lines))
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in list(table)[2:]]


def main() -> None:
    jobs, _, peers, _, ahead = zip(*rows(), strict=True)
    ratios = [float(text) for text in ahead]
    figure, axes = plt.subplots(figsize=(8.5, 6), layout="constrained")
    bars = axes.barh(
        jobs, [ratio - 1 for ratio in ratios], left=1, color=[COLOURS[NAMES[p.split()[0]]] for p in peers]
    )
    axes.bar_label(bars, [f"{ratio:.1f}" for ratio in ratios], padding=3)
    axes.set_xscale("log")
    axes.set_xlim(min(1, *ratios), 1.4 * max(ratios))
    ticks = [tick for tick in (1, 2, 5, 10, 20, 50, 100) if tick < 1.4 * max(ratios)]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.set_xlabel("times as fast as the fastest peer, on two cores")
    axes.spines[["top", "right"]].set_visible(False)
    swatches = [plt.Rectangle((0, 0), 1, 1, color=colour) for colour in COLOURS.values()]
    figure.legend(swatches, COLOURS, title="fastest peer", frameon=False, ncols=5, loc="outside upper right")
    figure.savefig(DOCS / "headline.png", dpi=100)


if __name__ == "__main__":
    main()
