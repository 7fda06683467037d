"""The `tensorkit` command beside an OpenCV script, and its peak memory. Linux only.

    python benchmarks/batch.py [photos] [files] [volume] [codecs]

It needs the batch extra, Pillow and opencv-python-headless, and 5 GB in the temporary folder.
The photos are those of Debian's lomiri-wallpapers-16.04, unless --photos names a folder of JPEGs.
It exits with status 1 if a figure misses its mark.
"""

from __future__ import annotations

import argparse
import compileall
import functools
import importlib.util
import io
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from harness.timing import compare, require_c_kernels
from PIL import Image

import tensorkit as tk

STEPS = ["--resize", "50%", "--rotate", "7", "--dilate", "3"]
MB = 10**6

# A child's ru_maxrss starts from its parent's, so each child reports its own high-water mark.
TENSORKIT = """
import sys
from tensorkit.cli import main
status = main(sys.argv[1:])
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
sys.exit(status)
"""

OPENCV = """
import os, sys, cv2, numpy as np
from concurrent.futures import ThreadPoolExecutor
source, target, threads = sys.argv[1], sys.argv[2], int(sys.argv[3])
def one(name):
    image = cv2.imread(os.path.join(source, name))
    image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    h, w = image.shape[:2]
    image = cv2.warpAffine(image, cv2.getRotationMatrix2D(((w - 1) / 2, (h - 1) / 2), 7, 1), (w, h))
    assert cv2.imwrite(os.path.join(target, name), cv2.dilate(image, np.ones((3, 3), np.uint8)))
os.makedirs(target)
if threads > 1:
    cv2.setNumThreads(1)
with ThreadPoolExecutor(threads) as pool:
    list(pool.map(one, os.listdir(source)))
"""


def run(script: str, *words: object) -> tuple[float, str]:
    """The seconds that a fresh process takes, start-up included, and what it prints."""
    start = time.perf_counter()
    line = [sys.executable, "-P", "-c", script, *map(str, words)]
    job = subprocess.run(
        line, env={**os.environ, "TENSORKIT_BACKEND": "cpu"}, check=True, stdout=subprocess.PIPE
    )
    return time.perf_counter() - start, job.stdout.decode()


def seconds_and_peak(*words: object) -> tuple[float, int]:
    seconds, printed = run(TENSORKIT, *words, "--quiet")
    return seconds, 1024 * int(printed)


def make_photos(originals: list[Path], folder: Path, count: int, shrink: int = 1) -> float:
    """Crops of 80 to 100% of each side, so that sizes differ. Gives their mean megapixels."""
    folder.mkdir()
    rng, total = np.random.default_rng(0), 0
    for first, path in enumerate(originals):
        photo = Image.open(path).convert("RGB").reduce(shrink)
        for i in range(first, count, len(originals)):
            width, height = (int(side * rng.uniform(0.8, 1)) // 2 * 2 for side in photo.size)
            photo.crop((0, 0, width, height)).save(folder / f"{i:05}.jpg", quality=92)
            total += width * height
    return total / count / 1e6


def photos(folder: Path, args: argparse.Namespace) -> bool:
    source, cores = folder / "in", tk.get_num_threads()
    megapixels = make_photos(args.originals, source, 200)
    jobs: dict[str, Callable[[Path], object]] = {
        "tensorkit batch": lambda out: run(TENSORKIT, "batch", source, "-o", out, *STEPS),
        f"OpenCV, {cores} files at once": lambda out: run(OPENCV, source, out, cores),
    }
    if args.loop:
        jobs["OpenCV, a plain loop"] = lambda out: run(OPENCV, source, out, 1)
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(args.rounds):
        for number, (name, job) in enumerate(jobs.items()):
            shutil.rmtree(out := folder / f"out{number}", ignore_errors=True)
            os.sync()  # or one job would wait for the disk to take another's files
            start = time.perf_counter()
            job(out)
            times[name].append(time.perf_counter() - start)
    for name in os.listdir(source)[::20]:
        ours, theirs = (np.float32(Image.open(folder / out / name)) for out in ("out0", "out1"))
        assert np.abs(ours - theirs).mean() < 4, f"the results for {name} differ"
    print(f"200 photos of {megapixels:.1f} megapixels on {cores} cores: {' '.join(STEPS)}")
    for name, samples in times.items():
        print(f"  {name:28} {statistics.median(samples):6.2f} s  ({min(samples):.2f} to {max(samples):.2f})")
    ours, *others = map(statistics.median, times.values())
    print(f"  {min(others) / ours:.2f} times as fast as the fastest script")
    return ours <= min(others)


def files(folder: Path, args: argparse.Namespace) -> bool:
    print("peak memory by the number of files, which are a twelfth as wide")
    peaks = []
    for count in (500, 10_000):
        make_photos(args.originals, folder / f"in{count}", count, shrink=12)
        peaks.append(seconds_and_peak("batch", folder / f"in{count}", "-o", folder / "out", *STEPS)[1])
        print(f"  {count:6} files {peaks[-1] / MB:6.0f} MB")
    return peaks[1] < peaks[0] + 10 * MB


def volume(folder: Path, args: argparse.Namespace) -> bool:
    side, budget, allowed = 1024, "256M", 256 * 2**20 + 150 * MB
    plane = np.random.default_rng(0).random((side, side), np.float32)
    print(f"a volume of {side}^3 float32 ({4 * side**3 / 1e9:.1f} GB): --avg-pool 2 --max-memory {budget}")
    peaks = []

    def pool(label: str, source: Path, check: Callable[[np.ndarray], np.ndarray]) -> None:
        seconds, peak = seconds_and_peak(
            "volume", source, folder / "out.npy", "--avg-pool", 2, "--max-memory", budget
        )
        result = check(np.load(folder / "out.npy", mmap_mode="r"))
        for i in (0, 201, side // 2 - 1):
            pair = np.stack([plane + np.float32(2 * i), plane + np.float32(2 * i + 1)])[..., None]
            np.testing.assert_allclose(
                result[i], tk.avg_pool3d(pair, 2, 2, "valid").numpy()[0, ..., 0], rtol=1e-6
            )
        print(f"  {label:22} {seconds:6.1f} s {peak / MB:6.0f} MB at peak, of {allowed / MB:.0f} allowed")
        peaks.append(peak)

    with open(source := folder / "in.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (side,) * 3}
        )
        for i in range(side):
            file.write((plane + np.float32(i)).data)
    os.sync()
    pool(".npy", source, lambda result: result)
    with open(source, "r+b") as file:  # the same bytes, as the transposed volume
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": True, "shape": (side,) * 3}
        )
    pool(".npy in Fortran order", source, np.transpose)
    source.unlink()

    import zarr

    array = zarr.create_array(
        folder / "in.zarr", shape=(side,) * 3, dtype="f4", chunks=(128,) * 3, compressors=None
    )
    for i in range(0, side, 128):
        array[i : i + 128] = plane + np.arange(i, i + 128, dtype=np.float32)[:, None, None]
    os.sync()
    pool("Zarr, chunks of 128^3", folder / "in.zarr", lambda result: result)
    return max(peaks) <= allowed


def codecs(folder: Path, args: argparse.Namespace) -> bool:
    import cv2
    import imagecodecs
    import simplejpeg

    decoders: dict[str, Callable[[bytes], object]] = {
        "simplejpeg": simplejpeg.decode_jpeg,
        "imagecodecs": imagecodecs.jpeg8_decode,
        "Pillow": lambda data: np.asarray(Image.open(io.BytesIO(data))),
        "OpenCV": lambda data: cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR),
    }
    if importlib.util.find_spec("pyvips"):
        import pyvips

        pyvips.concurrency_set(1)
        decoders["pyvips"] = lambda data: pyvips.Image.new_from_buffer(
            data, "", access="sequential"
        ).write_to_memory()
    blobs = [path.read_bytes() for path in args.originals]

    def decode_all(decode: Callable[[bytes], object]) -> None:
        for blob in blobs:
            decode(blob)

    print("decoding an original photo to an array")
    for name, seconds in compare(
        {name: functools.partial(decode_all, f) for name, f in decoders.items()}, 3
    ).items():
        print(f"  {name:12} {1e3 * seconds / len(blobs):6.1f} ms")
    return True


def main() -> int:
    parts = {part.__name__: part for part in (photos, files, volume, codecs)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--photos", type=Path, default=Path("/usr/share/backgrounds"))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--loop", action="store_true", help="also time OpenCV on one file at a time")
    args = parser.parse_args()
    args.originals = sorted(path for path in args.photos.glob("*") if tk.io.format_for_name(path) == "jpeg")
    if not set(args.parts) <= set(parts):
        parser.error(f"the parts are {', '.join(parts)}")
    if not args.originals and args.parts != ["volume"]:
        parser.error(f"no JPEGs in {args.photos}: `apt install lomiri-wallpapers-16.04`, or pass --photos")
    require_c_kernels()
    compileall.compile_dir(Path(tk.__file__).parent, quiet=1)  # as installing does
    missed = []
    for name in args.parts:
        with tempfile.TemporaryDirectory() as folder:
            if not parts[name](Path(folder), args):
                missed.append(name)
    if missed:
        print("missed:", ", ".join(missed))
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
