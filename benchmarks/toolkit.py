"""Time the image toolkit beside OpenCV, Pillow, PyTorch and fast_image_resize, and check that they agree.

    pip install opencv-python-headless pillow torch scikit-image cykooz.resizer
    python benchmarks/toolkit.py [--only REGEX]

"ahead" is the fastest peer's time over tensorkit's.
"""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np
import skimage.data
from harness.timing import compare, require_c_kernels
from PIL import Image

import tensorkit as tk

Jobs = dict[str, Callable[[], Any]]
Row = tuple[str, Callable[[], tuple[Jobs, str]]]  # a name, and what makes its jobs and a note on agreement

PHOTOS = ("astronaut", "camera", "moon", "gravel", "immunohistochemistry")  # all 512x512
CORNERS = np.array([(0, 0), (511, 0), (511, 511), (0, 511)], np.float64)


def mosaic(height: int, width: int, kind: str) -> np.ndarray:
    """A photo repeated to the size, such as "uint8 RGB" or "float32 grey"."""
    dtype, colours = kind.split()
    tiled = np.tile(skimage.data.astronaut(), (-(-height // 512), -(-width // 512), 1))[:height, :width]
    return np.ascontiguousarray(
        tiled[..., {"grey": 1, "RGB": [0, 1, 2], "RGBA": [0, 1, 2, 1]}[colours]], dtype
    )


def agreement(jobs: Jobs, peer: str, tolerance: float) -> str:
    difference = np.abs(np.asarray(jobs["tensorkit"](), np.float64) - np.asarray(jobs[peer]())).max()
    if difference > tolerance:
        raise SystemExit(f"tensorkit differs from {peer} by {difference}")
    return f"within {difference:.1g} of {peer}"


def shrink(size: tuple[int, int], kind: str) -> tuple[Jobs, str]:
    import torch

    photo = mosaic(3000, 4000, kind)
    # Pillow would weigh the colours of an RGBA picture by alpha, which the others do not.
    picture, planes = (
        Image.frombytes("CMYK", (4000, 3000), photo.tobytes()) if "RGBA" in kind else Image.fromarray(photo),
        torch.from_numpy(photo.reshape(1, 3000, 4000, -1)).permute(0, 3, 1, 2),
    )
    jobs: Jobs = {
        "tensorkit": lambda: tk.image.resize(photo, size),
        "OpenCV": lambda: cv2.resize(photo, size[::-1], interpolation=cv2.INTER_AREA),
        "PyTorch": lambda: torch.nn.functional.interpolate(planes, size, mode="bilinear", antialias=True),
        "Pillow": lambda: picture.resize(size[::-1], Image.Resampling.BILINEAR),
    }
    return jobs | {"fast_image_resize": in_rust(photo, size)}, agreement(jobs, "Pillow", 1)


def in_rust(photo: np.ndarray, size: tuple[int, int]) -> Callable[[], Any]:
    """The crate fast_image_resize, on as many threads as ours, into an image made beforehand."""
    import cykooz_resizer as rust

    pixel = rust.PixelType["U8" if photo.ndim == 2 else f"U8x{photo.shape[2]}"]
    images = rust.ImageData(*photo.shape[1::-1], pixel, photo.tobytes()), rust.ImageData(*size[::-1], pixel)
    options = rust.ResizeOptions(
        resize_alg=rust.ResizeAlg.convolution(rust.FilterType.bilinear),
        use_alpha=False,
        thread_pool=rust.ResizerThreadPool(tk.get_num_threads()),
    )
    return partial(rust.Resizer().resize, *images, options)


def dilate(kind: str) -> tuple[Jobs, str]:
    photo, disk = mosaic(1080, 1920, kind), tk.image.disk(15)
    jobs: Jobs = {
        "tensorkit": lambda: tk.image.dilate(photo, disk),
        "OpenCV": lambda: cv2.dilate(photo, disk.view(np.uint8)),
    }
    return jobs, agreement(jobs, "OpenCV", 0)


def blur(sigma: float, kind: str) -> tuple[Jobs, str]:
    photo = mosaic(1080, 1920, kind)
    jobs: Jobs = {
        "tensorkit": lambda: tk.image.gaussian_blur(photo, sigma),
        "OpenCV": lambda: cv2.GaussianBlur(photo, (0, 0), sigma, borderType=cv2.BORDER_REFLECT),
    }
    return jobs, agreement(jobs, "OpenCV", 2 if photo.dtype == np.uint8 else 1e-3)


def register(name: str) -> tuple[Jobs, str]:
    """Each corner moves 15 pixels. ECC runs until its correlation changes by less than 1e-6."""
    photo = getattr(skimage.data, name)()
    moving = (photo if photo.ndim == 2 else photo.mean(2)).astype(np.float32)
    angles = np.random.default_rng(PHOTOS.index(name)).uniform(0, 2 * np.pi, 4)
    truth = CORNERS + 15 * np.stack([np.cos(angles), np.sin(angles)], 1)
    fixed = tk.image.transform(
        moving[..., None], tk.image.homography_matrix(truth, CORNERS), "bilinear", "reflect"
    )
    fixed = fixed.numpy()[..., 0].copy()

    def ecc() -> np.ndarray:
        stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 200, 1e-6)
        start = np.eye(3, dtype=np.float32)
        return cv2.findTransformECC(fixed, moving, start, cv2.MOTION_HOMOGRAPHY, stop)[1]

    def error(matrix: np.ndarray) -> float:
        return np.hypot(*(cv2.perspectiveTransform(CORNERS[None], matrix)[0] - truth).T).max()

    ours = error(tk.image.matrix_to_3x3(tk.image.register(moving, fixed).transform).numpy())
    if ours > 0.05:
        raise SystemExit(f"register is off by {ours} pixels on {name}")
    jobs: Jobs = {"tensorkit": lambda: tk.image.register(moving, fixed), "OpenCV": ecc}
    return jobs, f"off by {ours:.3f} px, OpenCV by {error(ecc()):.3f}"


def rows() -> Iterator[Row]:
    for size in [(1500, 2000), (1200, 1600), (750, 1000), (192, 256)]:
        for kind in ("uint8 RGB", "uint8 grey"):
            yield f"shrink to {size[1]}x{size[0]}, {kind}", partial(shrink, size, kind)
    yield "shrink to 2000x1500, uint8 RGBA", partial(shrink, (1500, 2000), "uint8 RGBA")
    kinds = ("uint8 RGB", "uint8 grey", "float32 RGB")
    for kind in kinds:
        yield f"disk of radius 15, {kind}", partial(dilate, kind)
    for sigma in (1, 3, 10):
        for kind in kinds:
            yield f"blur of sigma {sigma}, {kind}", partial(blur, sigma, kind)
    for name in PHOTOS:
        yield f"register {name}", partial(register, name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression over the rows' names")
    only = parser.parse_args().only
    require_c_kernels()
    print("| Job | tensorkit, ms | Fastest peer, ms | Ahead | Agreement |\n|---|---|---|---|---|")
    for name, make in rows():
        if re.search(only, name):
            jobs, note = make()
            times = compare(jobs)
            ours, peer = times.pop("tensorkit"), min(times, key=times.__getitem__)
            figures = f"{ours * 1e3:.1f} | {peer} {times[peer] * 1e3:.1f} | {times[peer] / ours:.2f}"
            print(f"| {name} | {figures} | {note} |", flush=True)


if __name__ == "__main__":
    main()
