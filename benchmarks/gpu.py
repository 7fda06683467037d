"""Time the image ops on the OpenCL device, beside a plain copy of the bytes that they must move."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
from harness.libraries import tensorkit_call
from harness.motions import swirl, tumble
from harness.timing import compare

import tensorkit as tk
from tensorkit.backends.opencl.runtime import device, launch

HD, SCAN = (1080, 1920, 3), (128, 192, 192, 1)
Op = tuple[Callable[..., tk.Tensor], list[np.ndarray]]  # a function, and its inputs after the first

rng = np.random.default_rng(0)


def resize(*size: int) -> Op:
    return lambda x: tk.image.resize_bilinear(x, size, half_pixel_centers=True, dtype=x.dtype), []


def warp(height: int, width: int, interpolation: str = "bilinear") -> Op:
    """A turn of 7.5 degrees about the centre, with a slight tilt."""
    c, s, x, y = np.cos(0.13), np.sin(0.13), width / 2, height / 2
    matrix = [c, -s, x - c * x + s * y, s, c, y - s * x - c * y, 0.05 / width, 0.05 / height]
    return lambda x, m: tk.image.transform(x, m, interpolation, dtype=x.dtype), [np.float32(matrix)]


def sample(shape: tuple[int, ...], interpolation: str) -> Op:
    """Every image of the batch reads at the same positions."""
    return lambda x, at: tk.image.sample(x, at, interpolation), [swirl(shape[:-1])[None]]


def turn(shape: tuple[int, ...], interpolation: str) -> Op:
    return lambda x, m: tk.image.transform3d(x, m, interpolation), [tumble(shape[:-1])]


def image_op(name: str, *arguments: object) -> Op:
    return lambda x: getattr(tk.image, name)(x, *arguments), []


def dilation(filter: np.ndarray) -> Op:
    return lambda x, f: tk.dilation2d(x, f, 1, "same"), [filter]


def pool(size: int, strides: int) -> Op:
    return lambda x: tk.avg_pool3d(x, size, strides, "same"), []


ROWS = [
    ("resize down", (16, *HD), "float32", resize(720, 1280)),
    ("resize down", (64, *HD), "uint8", resize(720, 1280)),
    ("resize up", (16, 600, 800, 3), "float32", resize(1080, 1440)),
    ("resize features", (64, 64, 64, 128), "float32", resize(128, 128)),
    ("resize features + grad", (64, 64, 64, 128), "float32", resize(128, 128)),
    ("warp", (16, *HD), "float32", warp(1080, 1920)),
    ("warp", (64, *HD), "uint8", warp(1080, 1920)),
    ("warp + grad", (64, 384, 384, 3), "float32", warp(384, 384)),
    ("dilate 5", (8, *HD), "float32", dilation(rng.random((5, 5, 3), "float32"))),
    ("dilate flat 15", (8, 2048, 2048, 1), "float32", dilation(np.zeros((15, 15, 1), "float32"))),
    ("dilate flat 15", (16, 2048, 2048, 1), "uint8", dilation(np.zeros((15, 15, 1), "uint8"))),
    ("dilate 3 + grad", (64, 128, 128, 32), "float32", dilation(rng.random((3, 3, 32), "float32"))),
    ("pool3d 2", (32, 32, 64, 64, 32), "float32", pool(2, 2)),
    ("pool3d 3", (16, 160, 160, 160, 1), "float32", pool(3, 1)),
    ("warp cubic", (16, *HD), "float32", warp(1080, 1920, "bicubic")),
    ("sample", (16, *HD), "float32", sample(HD, "linear")),
    ("sample", (32, *HD), "uint8", sample(HD, "linear")),
    ("sample cubic", (32, *HD), "uint8", sample(HD, "cubic")),
    ("sample + grad", (8, *HD), "float32", sample(HD, "linear")),
    ("sample volume", (8, *SCAN), "float32", sample(SCAN, "linear")),
    ("sample volume + grad", (4, *SCAN), "float32", sample(SCAN, "linear")),
    ("transform3d", (16, *SCAN), "int16", turn(SCAN, "linear")),
    ("transform3d cubic", (8, *SCAN), "float32", turn(SCAN, "cubic")),
    ("transform3d + grad", (4, *SCAN), "float32", turn(SCAN, "linear")),
    ("blur3d 1.5", (8, *SCAN), "float32", image_op("gaussian_blur3d", 1.5)),
    ("erode3d ball 3", (16, *SCAN), "int16", image_op("erode3d", tk.image.ball(3))),
    ("box blur 31", (32, *HD), "uint8", image_op("box_blur", 31)),
    ("median 3", (16, *HD), "float32", image_op("median_filter", 3)),
    ("median 5", (32, *HD), "uint8", image_op("median_filter", 5)),
    ("grey", (64, *HD), "uint8", image_op("rgb_to_grayscale")),
]


def copying(nbytes: int) -> Callable[[], object]:
    gpu, source, target = device.current(), launch.allocate(nbytes // 2), launch.allocate(nbytes // 2)
    return lambda: gpu.cl.enqueue_copy(gpu.queue, target.memory, source.memory, byte_count=nbytes // 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, help="use this batch size in every row, for a small device")
    parser.add_argument("--only", default="", help="a part of the names of the rows to time")
    options = parser.parse_args()
    tk.set_backend("opencl")
    print(f"{device.current().found.name}\n{'ms':32}{'tensorkit':>10}{'copy':>8}")
    for name, (batch, *shape), dtype, (f, others) in ROWS:
        if options.only not in name:
            continue
        values = rng.integers(0, 256, (options.batch or batch, *shape), np.uint8).astype(dtype)
        inputs = [tk.tensor(array) for array in (values, *others)]
        y = f(*inputs)
        jobs = [partial(f, *inputs), copying(values.nbytes + y.size * y.dtype.itemsize)]
        if name.endswith("grad"):
            jobs = [partial(tk.value_and_grads(f), inputs, y)]
        times = compare({str(i): tensorkit_call(job) for i, job in enumerate(jobs)}, rounds=3)
        print(f"{name:24}{dtype:10}" + "".join(f"{t * 1e3:8.3f}" for t in times.values()), flush=True)


if __name__ == "__main__":
    main()
