"""Write src_c/kernels/median/unrolled.h, the sorting networks that the C median filter has built in.

python tools/median_networks.py
"""

from __future__ import annotations

import textwrap
from pathlib import Path

from tensorkit.backends.cpu.median import UNROLLED_SIDES, UNROLLED_WINDOWS
from tensorkit.geometry.median import network

HEADER = Path(__file__).parents[1] / "src_c" / "kernels" / "median" / "unrolled.h"


def text() -> str:
    parts = [
        "/* Written by tools/median_networks.py, from tensorkit/geometry/median.py. */",
        f"enum {{ UNROLLED_WINDOWS = {UNROLLED_WINDOWS} }};",
    ]
    for side in UNROLLED_SIDES:
        steps = [step.replace(" ", "") for step in network(side, side, UNROLLED_WINDOWS).steps(side)]
        lines = [f"#define MEDIANS_{side}X{side}", *textwrap.wrap(" ".join(steps), 112)]
        parts.append(" \\\n    ".join(lines))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    HEADER.write_text(text(), encoding="utf-8")
