"""How time and memory grow with the pixels, how gradients scale with the cores, and what a tiny call costs.

python benchmarks/scaling.py [pixels] [voxels] [threads] [pieces] [tiny]
"""

from __future__ import annotations

import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from harness.cases import Case, with_tensorkit
from harness.timing import compare, require_c_kernels

import tensorkit as tk

# The second has ten times the first's pixels. Most of the third's results are too large for the memory pool.
SIDES = (1400, 4427, 5060)
JOBS: dict[str, Callable[[int], Case]] = {
    "resize RGB by 2/3": lambda n: Case("", "resize", (1, n, n, 3), size=(n * 2 // 3, n * 2 // 3)),
    "warp RGB": lambda n: Case("", "warp", (1, n, n, 3), tilt=0.05),
    "dilate RGB, 5x5": lambda n: Case("", "dilate", (1, n, n, 3), window=5),
    "dilate RGB, flat 21x21": lambda n: Case("", "dilate", (1, n, n, 3), window=21, flat=True),
    "pool, 3x3x3": lambda n: Case("", "pool", (1, 48, n // 4, n // 4, 1)),
}

VOLUME_SIDES = (160, 345)  # the second has ten times the voxels
Job = Callable[[], object]


def voxels(side: int) -> tk.Tensor:
    return tk.from_numpy(np.random.default_rng(0).random((side, side, side), "float32"))


def turn(side: int) -> tk.Tensor:
    """By 10 degrees about two axes, around the centre."""
    c, s, centre = np.cos(np.radians(10)), np.sin(np.radians(10)), np.full(3, (side - 1) / 2)
    rotation = np.array([[c, -s, 0], [s, c, 0], [0, 0, 1]]) @ np.array([[1, 0, 0], [0, c, -s], [0, s, c]])
    return tk.tensor(np.c_[rotation, centre - rotation @ centre])


def bend(shape: tuple[int, ...]) -> tk.Tensor:
    grid = tk.image.grid(shape)
    return grid + 6 * tk.sin(tk.reverse(grid, -1) / 40)


def with_gradients(op: Callable[..., tk.Tensor], x: tk.Tensor, coordinates: tk.Tensor) -> Job:
    return partial(tk.value_and_grads(op), [x, coordinates], x)


VOLUME_JOBS: dict[str, Callable[[int], Job]] = {
    "transform3d": lambda n: partial(tk.image.transform3d, voxels(n), turn(n)),
    "transform3d, cubic": lambda n: partial(tk.image.transform3d, voxels(n), turn(n), "cubic"),
    "transform3d and its gradients": lambda n: with_gradients(tk.image.transform3d, voxels(n), turn(n)),
    "sample": lambda n: partial(tk.image.sample, voxels(n), bend((n, n, n))),
    "sample and its gradients": lambda n: with_gradients(tk.image.sample, voxels(n), bend((n, n, n))),
    "gaussian_blur3d": lambda n: partial(tk.image.gaussian_blur3d, voxels(n), 2),
    "dilate3d, ball(2)": lambda n: partial(tk.image.dilate3d, voxels(n), tk.image.ball(2)),
    "label3d": lambda n: partial(tk.image.label3d, tk.image.gaussian_blur3d(voxels(n), 2) > 0.51),
    "distance_transform3d": lambda n: partial(tk.image.distance_transform3d, voxels(n) > 0.001),
}


def peak_megabytes() -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def measure_volume_job(name: str, side: int) -> tuple[float, float]:
    """Milliseconds, and on Linux the megabytes that a call takes beyond its inputs, its results included."""
    require_c_kernels()
    VOLUME_JOBS[name](8)()
    job, megabytes = VOLUME_JOBS[name](side), float("nan")
    tk.empty_cache()
    if sys.platform == "linux":
        Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh
        before = peak_megabytes()
        job()
        megabytes = peak_megabytes() - before
    return 1e3 * compare({name: job}, 3)[name], megabytes


def by_voxels() -> None:
    sizes = [f"{n}^3, {unit} |" for unit in ("ms", "MB") for n in VOLUME_SIDES]
    print("| Job |", *sizes, "Time ratio | Memory ratio |\n|---|" + "--:|" * 6)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        for name in VOLUME_JOBS:
            ms, mb = zip(*(fresh.apply(measure_volume_job, (name, n)) for n in VOLUME_SIDES), strict=True)
            ratios = (f"{large / small:.1f} |" for small, large in (ms, mb))
            print(f"| {name} |", *(f"{each:.0f} |" for each in (*ms, *mb)), *ratios, flush=True)


def image_gradients() -> dict[str, Callable[[], Job]]:
    """Each runs the kernel of the image's gradient alone, for one large image."""

    def job(kernel: str, x: tk.Tensor, inputs: dict[str, tk.Tensor], **attrs: object) -> Job:
        return partial(tk.engine.run_kernel, kernel, {"dy": x, "image": x, **inputs}, attrs)

    def photo(channels: int) -> tk.Tensor:
        return tk.from_numpy(np.random.default_rng(0).random((3000, 3000, channels), "float32"))

    matrix = {"transforms": tk.image.rotation_matrix(10, (1500, 1500))}
    warp, sample = (
        partial(job, "TransformImageGrad", interpolation="bilinear"),
        partial(job, "SampleImageGrad"),
    )
    return {
        "transform, 3000x3000 grey": lambda: warp(photo(1), matrix),
        "transform, 3000x3000 RGB": lambda: warp(photo(3), matrix),
        "sample, 3000x3000 RGB": lambda: sample(photo(3), {"coordinates": bend((3000, 3000))}),
        "sample, 256^3": lambda: sample(voxels(256), {"coordinates": bend((256, 256, 256))}),
        "transform3d, 256^3": lambda: sample(voxels(256), {"coordinates": turn(256)}, mapping="matrices"),
    }


def by_threads() -> None:
    """The last column is the work of all threads. Spinning counts too, unless OMP_WAIT_POLICY is passive."""
    counts, before = (1, 2, 16), tk.get_num_threads()
    print(f"| Image gradient, on {os.cpu_count()} cores |", *(f"{n} threads, ms |" for n in counts), end=" ")
    print("2 over 16 | CPU time, 16 over 1 |\n|---|" + "--:|" * 5)
    for name, make in image_gradients().items():
        job, wall, work = make(), [], []
        for count in counts:
            tk.set_num_threads(count)
            wall.append(1e3 * compare({name: job}, 5)[name])
            start = time.process_time()
            for _ in range(3):
                job()
            work.append(time.process_time() - start)
        ratios = f"{wall[1] / wall[2]:.1f} | {work[2] / work[0]:.2f} |"
        print(f"| {name} |", *(f"{each:.3g} |" for each in wall), ratios, flush=True)
    tk.set_num_threads(before)


def by_pixels() -> None:
    print("| Job |", *(f"{n} px, ms |" for n in SIDES), "Second over first |\n|---|--:|--:|--:|--:|")
    for name, make in JOBS.items():
        # Apart, since taking turns would push one's output out of the pool.
        ms = [1e3 * compare({name: with_tensorkit(make(n), make(n).arrays())[0]}, 3)[name] for n in SIDES]
        print(f"| {name} |", *(f"{each:.3g} |" for each in ms), f"{ms[1] / ms[0]:.1f} |", flush=True)


def by_pieces() -> None:
    counts = (100, 1000, 10000)
    jobs: dict[str, Callable[[tk.Tensor], tk.Tensor]] = {
        "`stack(unstack(x))`": lambda x: tk.stack(tk.unstack(x)),
        "`concat(split(x, n))`": lambda x: tk.concat(tk.split(x, len(x))),
        "`sum(row for row in x)`": lambda x: sum(x, tk.zeros(())),
    }
    print("| Gradient of |", *(f"{n:,} rows, ms |" for n in counts), "\n|---|--:|--:|--:|")
    for name, f in jobs.items():
        ms = [1e3 * compare({name: partial(tk.grad(f), tk.ones((n, 64)))}, 3)[name] for n in counts]
        print(f"| {name} |", *(f"{each:.1f} |" for each in ms), flush=True)


def tiny_calls() -> None:
    import torch

    array = np.random.default_rng(0).random((1, 16, 16, 3), "float32")
    theirs, resize = (
        torch.from_numpy(array).movedim(-1, 1),
        partial(tk.image.resize_bilinear, half_pixel_centers=True),
    )
    print("| 16x16 RGB to | From a tensor, us | From an array, us | PyTorch, us |\n|---|--:|--:|--:|")
    for size in ((8, 8), (32, 32)):
        jobs = {
            "tensor": partial(resize, tk.tensor(array), size),
            "array": partial(resize, array, size),
            "pytorch": partial(torch.nn.functional.interpolate, theirs, size, mode="bilinear"),
        }
        times = compare(jobs, rounds=9).values()
        print(f"| {size[0]}x{size[1]} |", *(f"{seconds * 1e6:.1f} |" for seconds in times))


def main() -> None:
    tables = {
        "pixels": by_pixels,
        "voxels": by_voxels,
        "threads": by_threads,
        "pieces": by_pieces,
        "tiny": tiny_calls,
    }
    if unknown := set(sys.argv[1:]) - set(tables):
        raise SystemExit(f"choose among {', '.join(tables)}, not {', '.join(unknown)}")
    require_c_kernels()
    for name in sys.argv[1:] or tables:
        tables[name]()
        print()


if __name__ == "__main__":
    main()
