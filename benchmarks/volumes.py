"""Peak memory of `tensorkit volume` on large TIFFs, whose results ome-zarr-py then opens. Linux only.

    python benchmarks/volumes.py [stack] [plane] [--max-memory 256] [--reader PYTHON]

It needs the batch extra, Pillow, 9 GB in the temporary folder, and ome-zarr, in this Python or in --reader.
It exits with status 1 if a job passes --max-memory plus 150 MB, or if the reader finds anything amiss.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from batch import MB, seconds_and_peak

ALLOWANCE = 150 * MB  # for Python and its libraries
LEVELS = 4

# Prints what it finds, with the last 8x8 voxels of each level's last plane.
READER = """
import json, sys
from ome_zarr.io import parse_url
from ome_zarr.reader import Reader
image = next(iter(Reader(parse_url(sys.argv[1]))()))
print(json.dumps({
    "axes": [[axis["name"], axis.get("unit")] for axis in image.metadata["axes"]],
    "scales": [moves[0]["scale"] for moves in image.metadata["coordinateTransformations"]],
    "channels": image.metadata.get("channel_names"),
    "shapes": [level.shape for level in image.data],
    "corners": [level[(-1,) * (level.ndim - 2)][-8:, -8:].compute().tolist() for level in image.data],
}))
"""


def corners(values: np.ndarray, depths: list[int]) -> list[list[list[int]]]:
    """What the reader should find, from the last voxels of the input and each level's step in depth."""
    found = [values[-1, -8:, -8:].tolist()]
    for depth in depths:
        blocks = values.reshape(-1, depth, values.shape[1] // 2, 2, values.shape[2] // 2, 2)
        values = np.rint(blocks.mean((1, 3, 5)))
        found.append(values[-1, -8:, -8:].astype(int).tolist())
    return found


def pyramid(label: str, source: Path, expected: dict[str, object], args: argparse.Namespace) -> bool:
    output, allowed = source.with_suffix(".ome.zarr"), (args.max_memory << 20) + ALLOWANCE
    words = "volume", source, output, "--levels", LEVELS, "--max-memory", f"{args.max_memory}M"
    seconds, peak = seconds_and_peak(*words)
    found = json.loads(subprocess.check_output([args.reader, "-c", READER, output]))
    wrong = [key for key in expected if found[key] != expected[key]]
    print(
        f"{label} ({source.stat().st_size / 1e9:.1f} GB): --levels {LEVELS} --max-memory {args.max_memory}M"
    )
    print(f"  {seconds:.1f} s, {peak / MB:.0f} MB at peak, of {allowed / MB:.0f} allowed")
    print(
        f"  ome-zarr-py finds {'other ' + ', '.join(wrong) if wrong else 'the right ' + ', '.join(expected)}"
    )
    return peak <= allowed and not wrong


def stack(folder: Path, args: argparse.Namespace) -> bool:
    """With one directory, as ImageJ saves a stack of over 4 GB."""
    times, depth, channels, side = shape = 4, 66, 2, 2048
    count, names = times * depth * channels, ["DAPI", "GFP"]
    base = np.random.default_rng(0).poisson(300, (side, side)).astype(np.uint16)
    stated = {"axes": "TZCYX", "unit": "um", "spacing": 1, "finterval": 30, "Labels": names * times * depth}
    with tifffile.TiffWriter(source := folder / "stack.tif", imagej=True, byteorder=">") as writer:
        planes = ((base + np.uint16(3 * at)).astype(">u2") for at in range(count))
        writer.write(
            planes, shape=(*shape, side), dtype=">u2", resolution=(4, 4), metadata=stated, truncate=True
        )
    last = np.stack([base[-64:, -64:] + 3 * at for at in (count - 1 - channels, count - 1)])
    expected = {
        "axes": [["t", "second"], ["c", None], *([name, "micrometer"] for name in "zyx")],
        "scales": [[30, 1, z, size, size] for z, size in ((1, 0.25), (1, 0.5), (1, 1), (2, 2))],
        "channels": names,
        "shapes": [[times, channels, z, side >> at, side >> at] for at, z in enumerate((66, 66, 66, 33))],
        "corners": corners(last, [1, 1, 2]),
    }
    return pyramid("a five-axis ImageJ stack", source, expected, args)


def plane(folder: Path, args: argparse.Namespace) -> bool:
    side = 24_000
    row = np.random.default_rng(0).poisson(300, side).astype(np.uint16)
    values = tifffile.memmap(
        source := folder / "plane.tif", shape=(side, side), dtype="u2", rowsperstrip=side
    )
    for y in range(side):
        values[y] = row + np.uint16(y)
    values.flush()
    expected = {
        "shapes": [[side >> at] * 2 for at in range(LEVELS)],
        "corners": corners(np.array(values[None, -64:, -64:]), [1, 1, 1]),
    }
    return pyramid("one plane in one strip", source, expected, args)


def main() -> int:
    checks = {"stack": stack, "plane": plane}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"of {', '.join(checks)} (default: all)")
    parser.add_argument("--max-memory", type=int, default=256, metavar="MiB")
    parser.add_argument("--reader", default=sys.executable, metavar="PYTHON", help="one that has ome-zarr")
    args = parser.parse_args()
    if unknown := set(args.checks) - set(checks):
        parser.error(f"no check is called {', '.join(unknown)}")
    passed = []
    for name in args.checks or checks:
        with tempfile.TemporaryDirectory() as folder:
            passed.append(checks[name](Path(folder), args))
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
