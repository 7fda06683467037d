"""PyTorch, eagerly in either layout or under `torch.compile`."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from harness.cases import Case, Job, upstream
from harness.libraries import torch_call, torch_compiled, torch_device


def job(case: Case, arrays: list[np.ndarray], planar: bool = False, compiled: bool = False) -> Job | None:
    device = torch_device()
    has_kernel = case.dtype == "float32" or (case.op, case.dtype, device) == ("resize", "uint8", "cpu")
    if not (has_kernel or compiled) or (planar and case.shape[-1] == 1):
        return None
    if case.fill_mode == "wrap" or (case.op == "pool" and any(a != b for a, b in case.padding())):
        return None
    n, step, gap, (height, width) = case.window, case.stride, case.dilation, case.shape[1:3]

    def batched(array: np.ndarray) -> Any:
        return torch.cat([torch.from_numpy(array).to(device)] * case.copies)

    def image(array: np.ndarray) -> Any:
        moved = batched(array).movedim(-1, 1)
        return moved.contiguous() if planar else moved

    def warp(x: Any, rows: Any) -> Any:
        matrices = (to_unit @ functional.pad(rows, (0, 1), value=1).view(-1, 3, 3)).mT
        # The compiler fuses a sum of products into the sampling, but not a matrix product.
        grid = (points[..., None] * matrices[:, None]).sum(-2) if compiled else points @ matrices
        grid = grid.view(-1, height, width, 3)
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
            .to(device, torch.float32)
            .view(-1, 3)
        )
        to_unit = torch.tensor(
            [[2 / width, 0, 1 / width - 1], [0, 2 / height, 1 / height - 1], [0, 0, 1]]
        ).to(device)
    pads = [before for before, _ in case.padding()]
    op = {
        "resize": lambda x: functional.interpolate(x, case.size, mode="bilinear"),
        "warp": warp,
        "dilate": dilate,
        "pool": lambda x: functional.avg_pool3d(x, n, step, pads, count_include_pad=False),
    }[case.op]
    xs = [
        image(arrays[0]),
        *(batched(a) if case.op == "warp" else torch.from_numpy(a).to(device) for a in arrays[1:]),
    ]
    f = torch_compiled(lambda x, *rest: op(x.float(), *rest).to(x.dtype)) if compiled else op

    def read(y: Any) -> np.ndarray:
        return y[: case.shape[0]].movedim(1, -1).detach().cpu().numpy()

    if not case.gradient:
        return torch_call(lambda: f(*xs)), read
    dy, xs = image(upstream(read(f(*xs)).shape)), [x.requires_grad_() for x in xs]
    return torch_call(lambda: torch.autograd.grad(f(*xs), xs, dy)[0]), read
