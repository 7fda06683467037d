"""One job on a headline op, and how tensorkit, OpenCV, PyTorch and TensorFlow each do it.

Every library gets its inputs in its own memory and layout. One that is not installed, or that
cannot do a job, is left out of that job.
"""

from __future__ import annotations

import importlib.util
import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import tensorkit as tk
from harness.timing import compare

Job = tuple[Callable[[], Any], Callable[[Any], np.ndarray]]  # what is timed, and how to read its result


@dataclass(frozen=True)
class Case:
    name: str
    op: str  # resize, warp, dilate or pool
    shape: tuple[int, ...]
    dtype: str = "float32"
    gradient: bool = False  # times the forward pass and the gradient of every input together
    size: tuple[int, int] = (0, 0)
    degrees: float = 10
    tilt: float = 0
    interpolation: str = "bilinear"
    fill_mode: str = "constant"
    window: int = 3
    stride: int = 1
    dilation: int = 1
    flat: bool = False

    def arrays(self) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        x = rng.random(self.shape, "float32")
        if self.dtype != "float32":
            x = (x * np.iinfo(self.dtype).max).astype(self.dtype)
        if self.op == "warp":
            height, width = self.shape[1:3]
            c, s, cx, cy = (
                np.cos(np.radians(self.degrees)),
                np.sin(np.radians(self.degrees)),
                width / 2,
                height / 2,
            )
            row = [
                c,
                -s,
                cx - c * cx + s * cy,
                s,
                c,
                cy - s * cx - c * cy,
                self.tilt / width,
                self.tilt / height,
            ]
            return [x, np.tile(np.float32(row), (len(x), 1))]
        if self.op == "dilate":
            return [
                x,
                (rng.random((self.window, self.window, self.shape[-1])) * (not self.flat)).astype(self.dtype),
            ]
        return [x]

    def padding(self) -> list[tuple[int, int]]:
        """What "same" adds before and after each spatial axis."""
        span = (self.window - 1) * self.dilation + 1
        totals = [max((-(-n // self.stride) - 1) * self.stride + span - n, 0) for n in self.shape[1:-1]]
        return [(total // 2, total - total // 2) for total in totals]


def upstream(shape: Any) -> np.ndarray:
    return np.random.default_rng(1).random(tuple(shape), "float32")


def with_tensorkit(case: Case, arrays: list[np.ndarray]) -> Job:
    f = {
        "resize": lambda x: tk.image.resize_bilinear(x, case.size, half_pixel_centers=True, dtype=case.dtype),
        "warp": lambda x, m: tk.image.transform(x, m, case.interpolation, case.fill_mode, dtype=case.dtype),
        "dilate": lambda x, k: tk.dilation2d(x, k, case.stride, "same", case.dilation),
        "pool": lambda x: tk.avg_pool3d(x, case.window, case.stride, "same"),
    }[case.op]
    xs = [tk.tensor(array) for array in arrays]
    if not case.gradient:
        return lambda: f(*xs), np.asarray
    dy, step = tk.tensor(upstream(f(*xs).shape)), tk.grads(f)
    return lambda: step(xs, dy)[0], np.asarray


def with_opencv(case: Case, arrays: list[np.ndarray]) -> Job | None:
    import cv2

    x = arrays[0]
    if case.gradient or case.op == "pool" or (case.op == "dilate" and (not case.flat or case.stride > 1)):
        return None
    if case.op == "warp" and x.shape[-1] > 4:
        return None
    cv2.setNumThreads(tk.get_num_threads())
    out = np.empty((len(x), *case.size, x.shape[3]) if case.op == "resize" else x.shape, x.dtype)
    size = out.shape[2:0:-1]
    if case.op == "resize":
        f = lambda i: cv2.resize(x[i], size, out[i])  # noqa: E731
    elif case.op == "dilate":
        element = np.zeros([(case.window - 1) * case.dilation + 1] * 2, "uint8")
        element[:: case.dilation, :: case.dilation] = 1
        f = lambda i: cv2.dilate(x[i], element, out[i])  # noqa: E731
    else:
        matrix = np.append(arrays[1][0], 1).reshape(3, 3)
        flags = cv2.WARP_INVERSE_MAP | (
            cv2.INTER_LINEAR if case.interpolation == "bilinear" else cv2.INTER_NEAREST
        )
        border = getattr(cv2, "BORDER_" + case.fill_mode.upper().replace("NEAREST", "REPLICATE"))
        warp, matrix = (cv2.warpPerspective, matrix) if case.tilt else (cv2.warpAffine, matrix[:2])
        f = lambda i: warp(x[i], matrix, size, out[i], flags, border)  # noqa: E731
    return lambda: [f(i) for i in range(len(x))], lambda ys: np.stack(ys).reshape(out.shape)


def with_torch(case: Case, arrays: list[np.ndarray], planar: bool) -> Job | None:
    import torch
    from torch.nn import functional

    if case.dtype != "float32" and (case.op, case.dtype) != ("resize", "uint8"):
        return None
    if case.fill_mode == "wrap" or (case.op == "pool" and any(a != b for a, b in case.padding())):
        return None
    torch.set_num_threads(tk.get_num_threads())
    n, step, gap, (height, width) = case.window, case.stride, case.dilation, case.shape[1:3]

    def image(array: np.ndarray) -> Any:
        moved = torch.from_numpy(array).movedim(-1, 1)
        return moved.contiguous() if planar else moved

    def warp(x: Any, rows: Any) -> Any:
        grid = (points @ (to_unit @ functional.pad(rows, (0, 1), value=1).view(-1, 3, 3)).mT).view(
            -1, height, width, 3
        )
        outside = {"constant": "zeros", "nearest": "border", "reflect": "reflection"}[case.fill_mode]
        return functional.grid_sample(x, grid[..., :2] / grid[..., 2:], case.interpolation, outside, False)

    def dilate(x: Any, k: Any) -> Any:
        x = functional.pad(x, (*case.padding()[1], *case.padding()[0]), value=-torch.inf)
        if case.flat:
            return functional.max_pool2d(
                functional.max_pool2d(x, (1, n), (1, step), 0, gap), (n, 1), (step, 1), 0, gap
            )
        best = None
        for i, j in itertools.product(range(n), repeat=2):
            tap = (
                x[:, :, i * gap : i * gap + height : step, j * gap : j * gap + width : step]
                + k[i, j, :, None, None]
            )
            best = tap if best is None else torch.maximum(best, tap)
        return best

    if case.op == "warp":
        points = (
            torch.tensor(np.stack([*np.mgrid[:height, :width][::-1], np.ones((height, width))], -1))
            .float()
            .view(-1, 3)
        )
        to_unit = torch.tensor([[2 / width, 0, 1 / width - 1], [0, 2 / height, 1 / height - 1], [0, 0, 1]])
    pads = [before for before, _ in case.padding()]
    f = {
        "resize": lambda x: functional.interpolate(x, case.size, mode="bilinear"),
        "warp": warp,
        "dilate": dilate,
        "pool": lambda x: functional.avg_pool3d(x, n, step, pads, count_include_pad=False),
    }[case.op]
    xs = [image(arrays[0]), *map(torch.from_numpy, arrays[1:])]

    def read(y: Any) -> np.ndarray:
        return y.movedim(1, -1).numpy()

    if not case.gradient:
        return lambda: f(*xs), read
    dy, xs = image(upstream(read(f(*xs)).shape)), [x.requires_grad_() for x in xs]
    return lambda: torch.autograd.grad(f(*xs), xs, dy)[0], read


def with_tensorflow(case: Case, arrays: list[np.ndarray]) -> Job | None:
    import tensorflow as tf

    if (case.op == "warp" and (case.gradient or case.dtype == "uint16")) or (
        case.op == "pool" and case.dtype != "float32"
    ):
        return None
    step, gap = [1, case.stride, case.stride, 1], [1, case.dilation, case.dilation, 1]
    options = {
        "fill_value": 0.0,
        "interpolation": case.interpolation.upper(),
        "fill_mode": case.fill_mode.upper(),
    }
    f = {
        "resize": lambda x: tf.cast(
            tf.raw_ops.ResizeBilinear(images=x, size=case.size, half_pixel_centers=True), x.dtype
        ),
        "warp": lambda x, m: tf.raw_ops.ImageProjectiveTransformV3(
            images=x, transforms=m, output_shape=case.shape[1:3], **options
        ),
        "dilate": lambda x, k: tf.nn.dilation2d(x, k, step, "SAME", "NHWC", gap),
        "pool": lambda x: tf.nn.avg_pool3d(x, case.window, case.stride, "SAME"),
    }[case.op]
    xs = [tf.constant(array) for array in arrays]
    if not case.gradient:
        return lambda: f(*xs), np.asarray
    dy = tf.constant(upstream(f(*xs).shape))

    def gradients() -> Any:
        with tf.GradientTape() as tape:
            tape.watch(xs)
            y = f(*xs)
        return tape.gradient(y, xs, dy)[0]

    return gradients, np.asarray


def installed_peers() -> list[str]:
    modules = {"opencv": "cv2", "pytorch": "torch", "tensorflow": "tensorflow"}
    return [name for name, module in modules.items() if importlib.util.find_spec(module)]


def prepare_peers(peers: list[str]) -> None:
    if "pytorch" in peers:  # before TensorFlow, whose libraries it can clash with
        importlib.import_module("torch")
    if "tensorflow" in peers:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        importlib.import_module("tensorflow").config.threading.set_intra_op_parallelism_threads(
            tk.get_num_threads()
        )


def _peer_jobs(case: Case, arrays: list[np.ndarray], peers: list[str]) -> Iterator[tuple[str, Job | None]]:
    if "opencv" in peers:
        yield "opencv", with_opencv(case, arrays)
    if "pytorch" in peers:
        yield "pytorch", with_torch(case, arrays, planar=False)
        yield "pytorch planar", with_torch(case, arrays, planar=True) if case.shape[-1] > 1 else None
    if "tensorflow" in peers:
        yield "tensorflow", with_tensorflow(case, arrays)


def measure(case: Case, peers: list[str], rounds: int, seconds: float) -> dict[str, float]:
    """Seconds per call for tensorkit and each peer. Raises if one gives another result."""
    arrays = case.arrays()
    run, read = with_tensorkit(case, arrays)
    expected, jobs = read(run()).astype("float32"), {"tensorkit": run}
    # Libraries round positions differently, so this only catches a different job being timed.
    tolerance = (0.04 if case.op == "warp" else 0.01) * np.abs(expected).max()
    for name, job in _peer_jobs(case, arrays, peers):
        if job:
            if np.mean(np.abs(job[1](job[0]()) - expected) <= tolerance) < (
                0.99 if case.fill_mode != "wrap" else 0.8
            ):
                raise RuntimeError(f"{name} gives another result on {case.name}")
            jobs[name] = job[0]
    return compare(jobs, rounds, seconds)
