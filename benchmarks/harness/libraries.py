"""Setting the other libraries up to run where tensorkit does, and waiting for their results."""

from __future__ import annotations

import importlib
import importlib.util
import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import tensorkit as tk
from harness.timing import Queued

Call = Callable[[], Any]

# PyTorch comes first: imported after TensorFlow, its libraries can clash.
MODULES = {
    "pytorch": "torch",
    "torch.compile": "torch",
    "jax.jit": "jax",
    "opencv": "cv2",
    "tensorflow": "tensorflow",
}
ON_GPU = ("pytorch", "torch.compile", "jax.jit")
INSTALL = "pip install opencv-python-headless torch jax tensorflow-cpu"


def installed(peers: Iterable[str]) -> list[str]:
    return [peer for peer in peers if importlib.util.find_spec(MODULES[peer])]


def is_on_gpu() -> bool:
    return tk.get_backend() == "opencl"


def prepare(peers: Iterable[str], gpu: bool) -> None:
    """Choose tensorkit's backend, so that its NumPy fallback is never timed, and have the peers follow."""
    tk.set_backend("opencl" if gpu else "cpu")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.update(JAX_PLATFORMS="cuda" if gpu else "cpu", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    wanted, threads = {MODULES[peer] for peer in peers}, tk.get_num_threads()
    if "torch" in wanted:
        torch = importlib.import_module("torch")
        torch.set_num_threads(threads)
        torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False  # true float32, as ours
    if "cv2" in wanted:
        importlib.import_module("cv2").setNumThreads(threads)
    if "tensorflow" in wanted:
        importlib.import_module("tensorflow").config.threading.set_intra_op_parallelism_threads(threads)


def tensorkit_call(call: Call) -> Call:
    return Queued(call, lambda _: tk.synchronize()) if is_on_gpu() else call


def torch_device() -> str:
    return "cuda" if is_on_gpu() else "cpu"


def torch_call(call: Call) -> Call:
    import torch

    return Queued(call, lambda _: torch.cuda.synchronize()) if is_on_gpu() else call


def torch_compiled(f: Callable[..., Any]) -> Callable[..., Any]:
    import torch

    torch.compiler.reset()  # or it would take this job's shapes for new ones of the last job, and generalise
    return torch.compile(f, fullgraph=True)


def jax_call(f: Callable[..., Any], *arguments: Any) -> Call:
    import jax

    call = partial(jax.jit(f), *arguments)
    return Queued(call, jax.block_until_ready) if is_on_gpu() else lambda: jax.block_until_ready(call())
