"""One job on a headline op, and how tensorkit does it. `peers/` has the other libraries."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import tensorkit as tk
from harness.libraries import tensorkit_call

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
    copies: int = 1  # of the batch, so that a GPU's data outgrows its cache. Only the first is read back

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

    def batched(array: np.ndarray) -> tk.Tensor:
        return tk.concat([tk.tensor(array)] * case.copies)

    def read(y: tk.Tensor) -> np.ndarray:
        return y[: case.shape[0]].numpy()

    xs = [batched(arrays[0]), *map(batched if case.op == "warp" else tk.tensor, arrays[1:])]
    if not case.gradient:
        return tensorkit_call(lambda: f(*xs)), read
    dy, step = batched(upstream(read(f(*xs)).shape)), tk.grads(f)
    return tensorkit_call(lambda: step(xs, dy)[0]), read
