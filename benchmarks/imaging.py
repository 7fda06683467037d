"""Sampling, volume filters, labelling and distances, beside OpenCV, SciPy and PyTorch.

A peer that is not installed, or that cannot do a job, is left out of it. One that gives another result stops
the run.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from harness.motions import swirl, tumble
from harness.report import table
from harness.timing import compare, require_c_kernels

import tensorkit as tk

PEERS = {"opencv": "cv2", "scipy": "scipy.ndimage", "pytorch": "torch"}
PHOTO, SLIDE, SCAN = (1200, 1600, 3), (2500, 3000), (120, 176, 208)
SPLINE_ORDERS = {"nearest": 0, "linear": 1}  # SciPy's order 3 is a B-spline, which is another filter
AGREEING_SHARE = 0.999  # of the values. Libraries round positions differently, which moves a few taps

Call = Callable[[], Any]


class Job(NamedTuple):
    """`peers` take their library's module and give the call to time. Results have tensorkit's layout."""

    ours: Call
    peers: dict[str, Callable[[Any], Call]]
    tolerance: float = 0


def noise(shape: tuple[int, ...], dtype: str = "float32", seed: int = 0) -> np.ndarray:
    """Values from 0 to 255, or for int16 from -1000 as in a CT scan."""
    values = np.random.default_rng(seed).uniform(0, 255, shape)
    return (values * 8 - 1000 if dtype == "int16" else values).astype(dtype)


def cells(shape: tuple[int, ...]) -> np.ndarray:
    """A mask of rounded patches that cover a quarter of it."""
    blur = tk.image.gaussian_blur if len(shape) == 2 else tk.image.gaussian_blur3d
    smooth = blur(noise(shape), 3).numpy()
    return (smooth > np.quantile(smooth, 0.75)).astype(np.uint8)


def grid_sample(torch: Any, x: Any, unit_positions: Any, interpolation: str) -> Any:
    """For one image or volume with its channels last."""
    mode = interpolation if interpolation == "nearest" else f"bi{interpolation}"
    y = torch.nn.functional.grid_sample(x.movedim(-1, 0)[None], unit_positions, mode, align_corners=True)
    return y[0].movedim(0, -1)


def sampling(shape: tuple[int, ...], dtype: str, interpolation: str, gradient: bool = False) -> Job:
    x, at, dy = noise(shape, dtype), swirl(shape[:-1]), noise(shape, seed=1)
    inputs = [tk.tensor(x), tk.tensor(at)]
    f = partial(tk.image.sample, interpolation=interpolation)

    def opencv(cv2: Any) -> Call:
        flag, out = getattr(cv2, f"INTER_{interpolation.upper()}"), np.empty_like(x)
        return lambda: cv2.remap(x, at, None, flag, out)

    def scipy(ndimage: Any) -> Call:
        coordinates, order = np.moveaxis(at, -1, 0)[::-1].copy(), SPLINE_ORDERS[interpolation]
        return lambda: ndimage.map_coordinates(x[..., 0], coordinates, order=order, mode="grid-constant")

    def pytorch(torch: Any) -> Call:
        unit = (at / (np.float32(shape[-2::-1]) - 1) * 2 - 1)[None]
        leaves = [torch.from_numpy(array).requires_grad_(gradient) for array in (x, unit)]
        forward, upstream = partial(grid_sample, torch, *leaves, interpolation), torch.from_numpy(dy)
        return (lambda: torch.autograd.grad(forward(), leaves, upstream)[0]) if gradient else forward

    if gradient:
        step, upstream = tk.grads(f), tk.tensor(dy)
        return Job(lambda: step(inputs, upstream)[0], {"pytorch": pytorch}, 0.5)
    is_image = len(shape) == 3
    peers: dict[str, Callable[[Any], Call]] = {"opencv": opencv} if is_image else {"scipy": scipy}
    if dtype == "float32":
        peers["pytorch"] = pytorch
    # Some of OpenCV's versions and paths round a position to 1/32 of a pixel.
    return Job(lambda: f(*inputs), peers, 10 if is_image else 1)


def turning(dtype: str) -> Job:
    x, matrix = noise((*SCAN, 1), dtype), tumble(SCAN)
    inputs = [tk.tensor(x), tk.tensor(matrix)]

    def scipy(ndimage: Any) -> Call:
        rotation, offset = matrix[::-1, 2::-1], matrix[::-1, 3]
        return lambda: ndimage.affine_transform(x[..., 0], rotation, offset, order=1, mode="grid-constant")

    def pytorch(torch: Any) -> Call:
        half = (np.float32(SCAN[::-1]) - 1) / 2
        # In units where the volume spans -1 to 1, a turn about the centre has no offset.
        theta = torch.tensor(np.pad(matrix[:, :3] * half / half[:, None], ((0, 0), (0, 1))))[None]
        volume, field = torch.from_numpy(x), torch.nn.functional.affine_grid
        return lambda: grid_sample(torch, volume, field(theta, (1, 1, *SCAN), align_corners=True), "linear")

    peers = {"scipy": scipy, **({"pytorch": pytorch} if dtype == "float32" else {})}
    return Job(lambda: tk.image.transform3d(*inputs), peers, 1)


def filtering(
    x: np.ndarray, ours: Callable[..., Any], tolerance: float = 0, **peers: Callable[..., Any]
) -> Job:
    """Each of `peers` takes its library's module and the array."""
    bound = {name: lambda module, f=f: partial(f, module, x) for name, f in peers.items()}
    return Job(partial(ours, tk.tensor(x)), bound, tolerance)


def volume_blur(dtype: str, sigma: tuple[float, ...]) -> Job:
    return filtering(
        noise(SCAN, dtype),
        lambda x: tk.image.gaussian_blur3d(x, sigma),
        4 if dtype == "int16" else 0.1,  # SciPy truncates integers after each axis
        scipy=lambda ndimage, x: ndimage.gaussian_filter(x, sigma, mode="reflect"),
    )


def volume_erosion(dtype: str, footprint: np.ndarray) -> Job:
    x = noise(SCAN, dtype)
    padding = {"mode": "constant", "cval": x.max()}
    return filtering(
        x,
        lambda x: tk.image.erode3d(x, footprint),
        scipy=lambda ndimage, x: ndimage.minimum_filter(x, footprint=footprint, **padding),
    )


def box_blur(shape: tuple[int, ...], dtype: str, size: int) -> Job:
    return filtering(
        noise(shape, dtype),
        lambda x: tk.image.box_blur(x, size),
        0.01 if dtype == "float32" else 1,
        opencv=lambda cv2, x: cv2.blur(x, (size, size), borderType=cv2.BORDER_REFLECT),
    )


def median(shape: tuple[int, ...], dtype: str, size: int) -> Job:
    return filtering(
        noise(shape, dtype),
        lambda x: tk.image.median_filter(x, size),
        opencv=lambda cv2, x: cv2.medianBlur(x, size),
    )


def grey(dtype: str) -> Job:
    return filtering(
        noise(PHOTO, dtype),
        tk.image.rgb_to_grayscale,
        0.1 if dtype == "float32" else 1,
        opencv=lambda cv2, x: cv2.cvtColor(x, cv2.COLOR_RGB2GRAY),
    )


def labelling(shape: tuple[int, ...]) -> Job:
    label = tk.image.label if len(shape) == 2 else tk.image.label3d
    peers = {"scipy": lambda ndimage, x: ndimage.label(x)[0]}
    if len(shape) == 2:
        peers["opencv"] = lambda cv2, x: cv2.connectedComponents(x, connectivity=4)[1]
    return filtering(cells(shape), lambda x: label(x)[0], **peers)


def distances(shape: tuple[int, ...]) -> Job:
    transform = tk.image.distance_transform if len(shape) == 2 else tk.image.distance_transform3d
    peers = {"scipy": lambda ndimage, x: ndimage.distance_transform_edt(x)}
    if len(shape) == 2:
        peers["opencv"] = lambda cv2, x: cv2.distanceTransform(x, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    return filtering(1 - cells(shape), transform, 1e-3, **peers)


JOBS: dict[str, Callable[[], Job]] = {
    "sample RGB 1200x1600": lambda: sampling(PHOTO, "float32", "linear"),
    "sample RGB 1200x1600, uint8": lambda: sampling(PHOTO, "uint8", "linear"),
    "sample RGBA 900x700, cubic": lambda: sampling((900, 700, 4), "float32", "cubic"),
    "sample 1500x1500, cubic, uint8": lambda: sampling((1500, 1500, 1), "uint8", "cubic"),
    "sample a 1500x1500 mask, nearest": lambda: sampling((1500, 1500, 1), "uint8", "nearest"),
    "sample RGB 600x800, with both gradients": lambda: sampling((600, 800, 3), "float32", "linear", True),
    "sample 120x176x208": lambda: sampling((*SCAN, 1), "float32", "linear"),
    "sample 64x80x72x2, with both gradients": lambda: sampling((64, 80, 72, 2), "float32", "linear", True),
    "turn 120x176x208": lambda: turning("float32"),
    "turn 120x176x208, int16": lambda: turning("int16"),
    "blur 120x176x208, sigma 1.5": lambda: volume_blur("float32", (1.5, 1.5, 1.5)),
    "blur 120x176x208, sigma 1, 3, 3, int16": lambda: volume_blur("int16", (1, 3, 3)),
    "erode 120x176x208, ball of radius 3, int16": lambda: volume_erosion("int16", np.array(tk.image.ball(3))),
    "erode 120x176x208, 5x5x5, uint8": lambda: volume_erosion("uint8", np.ones((5, 5, 5), bool)),
    "box blur RGB 1200x1600, 9x9": lambda: box_blur(PHOTO, "float32", 9),
    "box blur 2500x3000, 51x51, uint8": lambda: box_blur(SLIDE, "uint8", 51),
    "median RGB 1200x1600, 5x5, uint8": lambda: median(PHOTO, "uint8", 5),
    "median 2500x3000, 3x3, uint16": lambda: median(SLIDE, "uint16", 3),
    "median 1000x1400, 15x15, uint8": lambda: median((1000, 1400), "uint8", 15),
    "grey 1200x1600": lambda: grey("float32"),
    "grey 1200x1600, uint8": lambda: grey("uint8"),
    "label 2500x3000": lambda: labelling(SLIDE),
    "label 120x176x208": lambda: labelling(SCAN),
    "distances 2500x3000": lambda: distances(SLIDE),
    "distances 120x176x208": lambda: distances(SCAN),
}


def measure(name: str, modules: dict[str, Any]) -> dict[str, float]:
    """Seconds per call for tensorkit and each peer. Raises if one gives another result."""
    job = JOBS[name]()
    calls = {peer: bind(modules[peer]) for peer, bind in job.peers.items() if peer in modules}
    expected = job.ours().numpy().astype(np.float64).squeeze()
    for peer, call in calls.items():
        share = np.mean(np.abs(np.asarray(call()).squeeze() - expected) <= job.tolerance)
        if share < AGREEING_SHARE:
            raise RuntimeError(f"{peer} agrees with only {share:.2%} of the result of {name}")
    return compare({"tensorkit": job.ours, **calls})


def load(peer: str) -> Any:
    """A peer's module, set to use as many threads as tensorkit."""
    module = importlib.import_module(PEERS[peer])
    if peer == "opencv":
        module.setNumThreads(tk.get_num_threads())
    elif peer == "pytorch":
        module.set_num_threads(tk.get_num_threads())
    return module


def main() -> int:
    installed = [peer for peer, module in PEERS.items() if importlib.util.find_spec(module.partition(".")[0])]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression over the jobs' names")
    parser.add_argument("--peers", nargs="+", choices=installed, default=installed)
    options = parser.parse_args()
    if not options.peers:
        parser.error("no peer is installed: pip install opencv-python-headless scipy torch")
    require_c_kernels()
    modules = {peer: load(peer) for peer in options.peers}
    return table(((name, measure(name, modules)) for name in JOBS if re.search(options.only, name)), least=1)


if __name__ == "__main__":
    sys.exit(main())
