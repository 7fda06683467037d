"""Published models beside LiteRT and ONNX Runtime, from a NumPy array to NumPy arrays at batch size 1.

pip install ai-edge-litert onnxruntime scikit-image tensorflow-cpu tf2onnx
python benchmarks/model_peers.py MODEL [MODEL ...] --threads 2

A model has one input and no control flow. Its first run converts it, which takes up to a minute.
It exits with 1 if a peer's outputs differ from ours.
"""

from __future__ import annotations

import argparse
import hashlib
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from harness.report import table
from harness.timing import burst, require_c_kernels
from skimage import data

import tensorkit as tk

Job = Callable[[], list[np.ndarray]]

TURNS, WARM_UP_SECONDS, TURN_SECONDS = 9, 0.04, 0.04
OPEN_SIDE = 128  # for a model that takes any size
TOLERANCE = 1e-3  # of an output's norm: a mask's steep sigmoid moves single values by more


def example_input(model: tk.models.Model) -> np.ndarray:
    """A photo if the model takes one, since on noise a detector's outputs are all near 0 and prove little."""
    (info,) = model.inputs
    shape = [n or (OPEN_SIDE if axis else 1) for axis, n in enumerate(info.shape or (1, None, None, 3))]
    x = np.random.default_rng(0).random(shape)
    if len(shape) == 4 and 3 in (shape[1], shape[3]):
        pixels = x if shape[3] == 3 else np.moveaxis(x, 1, 3)
        pixels[:] = tk.image.resize(data.astronaut(), pixels.shape[1:3]).numpy() / 255
    return (x if info.dtype.kind == "f" else x * 255).astype(info.dtype)


def _convert(path: Path, example: np.ndarray, folder: Path) -> None:
    from harness.model_conversion import convert

    with tempfile.TemporaryDirectory(dir=folder.parent) as unfinished:
        (whole := Path(unfinished, "whole")).mkdir()
        convert(path, example, whole / "model")
        whole.rename(folder)


def copies_of(path: Path, model: tk.models.Model, example: np.ndarray, cache: Path) -> Path:
    """The folder of the peers' files. Another process makes them, to keep TensorFlow out of this one."""
    digest = hashlib.sha256(path.read_bytes() + repr(example.shape).encode())
    for values in model.weights.values():
        digest.update(values.numpy().tobytes())
    folder = cache / digest.hexdigest()[:16]
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        child = multiprocessing.get_context("spawn").Process(target=_convert, args=(path, example, folder))
        child.start()
        child.join()
        if child.exitcode:
            sys.exit(f"{path} could not be converted")
    return folder


def in_tensorkit(model: tk.models.Model, x: np.ndarray) -> Job:
    def job() -> list[np.ndarray]:
        result = model(x)
        return [y.numpy() for y in (result.values() if isinstance(result, dict) else [result])]

    return job


def in_litert(file: Path, x: np.ndarray, threads: int) -> Job:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_path=str(file), num_threads=threads)  # which applies XNNPACK
    interpreter.allocate_tensors()
    (entry,) = interpreter.get_input_details()
    exits = sorted(interpreter.get_output_details(), key=lambda details: details["name"])

    def job() -> list[np.ndarray]:
        interpreter.set_tensor(entry["index"], x)
        interpreter.invoke()
        return [interpreter.get_tensor(details["index"]) for details in exits]

    return job


def in_onnx_runtime(file: Path, x: np.ndarray, threads: int) -> Job:
    import onnxruntime

    onnxruntime.set_default_logger_severity(3)  # errors only
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    feed, names = {session.get_inputs()[0].name: x}, sorted(y.name for y in session.get_outputs())
    return lambda: session.run(names, feed)


def agree(ours: list[np.ndarray], theirs: list[np.ndarray]) -> bool:
    return len(ours) == len(theirs) and all(
        a.shape == b.shape and np.linalg.norm(a - b) <= TOLERANCE * np.linalg.norm(a)
        for a, b in zip(ours, theirs, strict=True)
    )


def wait_until_idle() -> None:
    """Each library's workers spin after a call, and would take a core from the next library."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.001:
            return


def one_turn(job: Job) -> float:
    """The median seconds of a call, once the system has had time to give each woken worker a core."""
    wait_until_idle()
    burst(job, WARM_UP_SECONDS)
    stamps = [time.perf_counter()]
    while len(stamps) < 3 or stamps[-1] - stamps[0] < TURN_SECONDS:
        job()
        stamps.append(time.perf_counter())
    return float(np.median(np.diff(stamps)))


def measure(path: Path, threads: int, cache: Path) -> dict[str, float]:
    """Seconds for a call, by library."""
    model = tk.load_model(path)
    x = example_input(model)
    folder, ours = copies_of(path, model, x, cache), in_tensorkit(model, x)
    copies = {
        "LiteRT": [in_litert(folder / "model.tflite", x, threads)],
        "ONNX Runtime": [in_onnx_runtime(file, x, threads) for file in sorted(folder.glob("*.onnx"))],
    }
    turns: dict[tuple[str, Job], list[float]] = {("tensorkit", ours): []}
    for peer, jobs in copies.items():
        if not (right := [job for job in jobs if agree(ours(), job())]):
            sys.exit(f"{path}: the outputs of {peer} differ from tensorkit's")
        if len(right) < len(jobs):
            print(f"{path}: one copy for {peer} gives other outputs, and is left out", file=sys.stderr)
        turns |= {(peer, job): [] for job in right}
    for _ in range(TURNS):
        for (_, job), times in turns.items():
            times.append(one_turn(job))
    medians = [(statistics.median(times), library) for (library, _), times in turns.items()]
    return {library: seconds for seconds, library in sorted(medians, reverse=True)}  # the fastest copy stays


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL", help="a model.json, or its folder")
    parser.add_argument("--threads", type=int, default=tk.get_num_threads(), help="for every library")
    parser.add_argument(
        "--cache", type=Path, default=Path(__file__).parents[1] / "build/models", help="for the peers' copies"
    )
    options = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    require_c_kernels()
    tk.set_num_threads(options.threads)
    paths = [path / "model.json" if path.is_dir() else path for path in options.models]
    names = [path.resolve().parent.name if path.stem == "model" else path.stem for path in paths]
    times = (measure(path, options.threads, options.cache) for path in paths)
    return table(zip(names, times, strict=True), least=0)


if __name__ == "__main__":
    sys.exit(main())
