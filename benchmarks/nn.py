"""Time matmul, the convolutions and a training step beside PyTorch, and NumPy for matmul.

    python benchmarks/nn.py [--only TEXT] [--gpu]

"speed" is the faster peer's time over ours, so above 1 is ahead. PyTorch gets channels-last memory,
its fastest layout on a CPU. With --gpu the batches are 16 times as large, and PyTorch runs on CUDA in full
float32, in the faster of its two layouts.
"""

from __future__ import annotations

import argparse
import math
import runpy
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import timing
from harness.libraries import is_on_gpu, prepare, tensorkit_call, torch_call, torch_device
from harness.report import GPU_COPIES
from torch.nn import functional

import tensorkit as tk

Jobs = dict[str, Callable[[], object]]
RNG = np.random.default_rng(0)


def random(shape: tuple[int, ...]) -> np.ndarray:
    return RNG.standard_normal(shape, "float32")


def batch(shape: tuple[int, ...]) -> np.ndarray:
    return np.concatenate([random(shape)] * (GPU_COPIES if is_on_gpu() else 1))


def to_torch(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array).to(torch_device())


def product(a_shape: tuple[int, ...], b_shape: tuple[int, ...], flips: str = "") -> Jobs:
    shares_first_axis = len(a_shape) == 3 or "a" in flips
    a, b = batch(a_shape), (batch if shares_first_axis else random)(b_shape)
    ours = partial(tk.matmul, tk.tensor(a), tk.tensor(b), "a" in flips, "b" in flips)
    a, b = a.swapaxes(-1, -2) if "a" in flips else a, b.swapaxes(-1, -2) if "b" in flips else b
    np.testing.assert_allclose(ours().numpy(), a @ b, atol=1e-4 * math.sqrt(a.shape[-1]))
    jobs = {
        "tensorkit": tensorkit_call(ours),
        "torch": torch_call(partial(torch.matmul, to_torch(a), to_torch(b))),
    }
    return jobs if is_on_gpu() else jobs | {"numpy": partial(np.matmul, a, b)}


def convolution(
    kind: str, x_shape: tuple[int, ...], w_shape: tuple[int, ...], stride: int, grad: bool
) -> Jobs:
    x, w, pad = batch(x_shape), random(w_shape), (w_shape[0] - 1) // 2
    options: dict[str, Any] = {"stride": stride, "padding": pad}
    torch_w = to_torch(w).movedim((-1, -2), (0, 1))
    if kind == "transposed":
        shape = (len(x), x_shape[1] * stride, x_shape[2] * stride, w_shape[2])
        ours = partial(tk.conv2d_transpose, output_shape=shape, strides=stride, pad=pad)
        theirs = partial(functional.conv_transpose2d, **options)
    elif kind == "depthwise":
        ours = partial(tk.depthwise_conv2d, strides=stride, pad=pad)
        theirs = partial(functional.conv2d, groups=x_shape[-1], **options)
        torch_w = torch_w.transpose(0, 1).reshape(-1, 1, *w_shape[:2])
    else:
        ours = partial(tk.conv2d if x.ndim == 4 else tk.conv3d, strides=stride, pad=pad)
        theirs = partial(functional.conv2d if x.ndim == 4 else functional.conv3d, **options)
    inputs = [tk.tensor(x), tk.tensor(w)]
    y = ours(*inputs).numpy()
    dy = random(y.shape)

    def in_torch(layout: torch.memory_format) -> Callable[[], object]:
        moved = to_torch(x).movedim(-1, 1), torch_w, to_torch(dy).movedim(-1, 1)
        *leaves, torch_dy = (t.contiguous(memory_format=layout).detach() for t in moved)
        np.testing.assert_allclose(y, theirs(*leaves).movedim(1, -1).cpu().numpy(), atol=2e-3)
        if not grad:
            return torch_call(partial(theirs, *leaves))
        leaves = [t.requires_grad_() for t in leaves]
        return torch_call(lambda: torch.autograd.grad(theirs(*leaves), leaves, torch_dy))

    jobs = {
        "tensorkit": tensorkit_call(
            partial(tk.grads(ours), inputs, tk.tensor(dy)) if grad else partial(ours, *inputs)
        ),
        "torch": in_torch(torch.channels_last if x.ndim == 4 else torch.channels_last_3d),
    }
    return jobs | {"planar": in_torch(torch.contiguous_format)} if is_on_gpu() else jobs


def mixed_loop() -> Jobs:
    """Products between elementwise ops, where a BLAS with its own threads would fight ours."""
    x, w = random((512, 512)), random((512, 512)) / 16

    def layers(x: Any, w: Any, multiply: Any, relu: Any) -> Any:
        for _ in range(4):
            x = relu(multiply(x, w))
        return x

    def blas(a: tk.Tensor, b: tk.Tensor) -> tk.Tensor:
        return tk.from_numpy(a.numpy() @ b.numpy())

    return {
        "tensorkit": tensorkit_call(partial(layers, tk.tensor(x), tk.tensor(w), tk.matmul, tk.relu)),
        "torch": partial(layers, torch.from_numpy(x), torch.from_numpy(w), torch.matmul, torch.relu),
        "numpy": partial(layers, tk.tensor(x), tk.tensor(w), blas, tk.relu),
    }


def digits_step() -> Jobs:
    """One compiled Adam step of examples/train_digits.py, and of the same network from the same weights."""
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "train_digits.py"))
    images, labels = (x[: example["BATCH"]] for x in example["load_digits"]())
    weights = example["initial_weights"](RNG)
    w = {name: torch.tensor(x.numpy()) for name, x in weights.items()}
    for name in ("conv1", "conv2"):
        w[name] = w[name].permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam([x.requires_grad_() for x in w.values()], fused=True)

    def theirs() -> float:
        x = torch.tensor(images).movedim(-1, 1)
        for name in ("conv1", "conv2"):
            x = torch.relu(functional.conv2d(x, w[name], w[f"{name}_bias"], padding=1))
        x = functional.max_pool2d(x, 2).movedim(1, -1).flatten(1)
        loss = functional.cross_entropy(torch.addmm(w["dense_bias"], x, w["dense"]), torch.tensor(labels))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    one_hot = np.eye(10, dtype="float32")[labels]
    step = partial(example["train_step"], tk.train.Adam(weights), weights)

    def ours() -> float:
        return float(step(tk.tensor(images), tk.tensor(one_hot)))

    np.testing.assert_allclose([ours() for _ in range(5)], [theirs() for _ in range(5)], rtol=1e-3)
    return {"tensorkit": ours, "torch": theirs}


PRODUCTS = {
    "1024": ((1024, 1024), (1024, 1024)),
    "1024 A^T": ((1024, 1024), (1024, 1024), "a"),
    "1024 B^T": ((1024, 1024), (1024, 1024), "b"),
    "odd": ((333, 777), (777, 555)),
    "256": ((256, 256), (256, 256)),
    "64": ((64, 64), (64, 64)),
    "8 rows": ((8, 1024), (1024, 1024)),
    "8 rows B^T": ((8, 1024), (1024, 1024), "b"),
    "vector, matrix": ((1, 2048), (2048, 2048)),
    "matrix, vector": ((2048, 2048), (2048, 1)),
    "colours": ((1 << 20, 3), (3, 3)),
    "covariance": ((1 << 20, 3), (1 << 20, 3), "a"),
    "deep": ((32, 50000), (50000, 32)),
    "attention": ((48, 128, 64), (48, 128, 64), "b"),
    "stack of 4x4": ((20000, 4, 4), (20000, 4, 4)),
    "stack of 12x12": ((4000, 12, 12), (4000, 12, 12)),
}
CONVOLUTIONS = {
    "conv 3x3": ((4, 56, 56, 64), (3, 3, 64, 64), 1),
    "conv 1x1": ((4, 28, 28, 192), (1, 1, 192, 64), 1),
    "conv 3x3 stride 2": ((4, 56, 56, 64), (3, 3, 64, 128), 2),
    "conv 3x3 deep": ((2, 7, 7, 512), (3, 3, 512, 512), 1),
    "conv 3x3 odd": ((3, 45, 45, 37), (3, 3, 37, 21), 1),
    "conv RGB 7x7 stride 2": ((2, 224, 224, 3), (7, 7, 3, 64), 2),
    "conv RGB 3x3": ((2, 128, 128, 3), (3, 3, 3, 32), 1),
    "conv to RGB": ((2, 128, 128, 32), (3, 3, 32, 3), 1),
    "conv grey 5x5": ((1, 512, 512, 1), (5, 5, 1, 1), 1),
    "conv small": ((32, 8, 8, 16), (3, 3, 16, 32), 1),
    "conv 3x3x3": ((1, 24, 24, 24, 16), (3, 3, 3, 16, 16), 1),
    "transposed 4x4 stride 2": ((4, 28, 28, 64), (4, 4, 32, 64), 2),
    "depthwise 3x3": ((4, 56, 56, 144), (3, 3, 144, 1), 1),
    "depthwise 3x3 stride 2": ((4, 56, 56, 144), (3, 3, 144, 1), 2),
    "depthwise 5x5 small": ((4, 7, 7, 960), (5, 5, 960, 1), 1),
    "depthwise 7x7 odd": ((4, 28, 28, 67), (7, 7, 67, 1), 1),
    "depthwise RGB 5x5": ((1, 256, 256, 3), (5, 5, 3, 1), 1),
    "depthwise 3x3 twice": ((2, 56, 56, 32), (3, 3, 32, 2), 1),
}


def workloads() -> dict[str, Callable[[], Jobs]]:
    rows = {f"matmul {name}": partial(product, *case) for name, case in PRODUCTS.items()}
    for name, case in CONVOLUTIONS.items():
        for grad in (False, True):
            rows[name + ", gradients" * grad] = partial(convolution, name.split()[0], *case, grad)
    return (
        rows
        if is_on_gpu()
        else rows | {"matmul and relu in turn": mixed_loop, "digits training step": digits_step}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", default=[""], help="run the rows whose name has one of these")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    prepare(["pytorch"], arguments.gpu)
    columns = ("tensorkit", "torch", "planar" if arguments.gpu else "numpy")
    print(f"{'ms per call':36}{''.join(f'{who:>10}' for who in columns)}{'speed':>8}")
    speeds = []
    for name, make in workloads().items():
        if any(text in name for text in arguments.only):
            jobs = make()
            # NumPy's BLAS threads spin for 0.1 s after a call, which would slow whatever came next.
            blas = {"numpy": jobs.pop("numpy")} if "numpy" in jobs else {}
            time.sleep(0.15 * bool(blas))
            times = timing.compare(jobs, arguments.rounds) | timing.compare(blas, arguments.rounds)
            speeds.append(min(t for who, t in times.items() if who != "tensorkit") / times["tensorkit"])
            cells = (f"{times[who] * 1e3:10.3f}" if who in times else f"{'':10}" for who in columns)
            print(f"{name:36}{''.join(cells)}{speeds[-1]:8.2f}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(speeds):.2f}, lowest {min(speeds):.2f}")


if __name__ == "__main__":
    main()
