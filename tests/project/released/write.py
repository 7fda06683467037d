"""Store everything that users can store, with the tensorkit that is on the path.

At each release, from its checkout: `python tests/project/released/write.py tests/project/released/<commit>`.
test_released.py opens what every release wrote. It builds the expected values with the functions
below, so these use public names alone and only ever gain entries.
"""

import inspect
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import tensorkit as tk

DTYPES = "bool uint8 uint16 int16 int32 int64 float16 float32 float64 complex64".split()  # noqa: SIM905
NAMESPACES = ("batch", "engine", "image", "io", "linalg", "losses", "random", "signal", "spectral", "train")
PROTOCOLS = (2, 5)
OPTIMIZERS = {
    "SGD": {},
    "Momentum": {"momentum": 0.5, "nesterov": True},
    "Adagrad": {"initial_accumulator": 0.25, "epsilon": 1e-6},
    "RMSProp": {"decay": 0.75, "momentum": 0.5, "epsilon": 1e-6},
    "Adam": {"beta1": 0.5, "beta2": 0.75, "epsilon": 1e-6},
}


def tensors():
    named = {dtype: tk.tensor(np.arange(6).reshape(2, 3).astype(dtype), dtype=dtype) for dtype in DTYPES}
    return {**named, "scalar": tk.tensor(0.1, dtype="float64"), "empty": tk.zeros((0, 3))}


def new_optimizer(name):
    variables = {"w": tk.Variable([[1.0, -2.0], [0.5, 4.0]]), "b": tk.Variable([0.25], "float64")}
    return getattr(tk.train, name)(variables, 0.125, **OPTIMIZERS[name])


def trained(optimizer, steps):
    for _ in range(steps):
        optimizer.apply_gradients({"w": [[1.0, -0.5], [2.0, 0.25]], "b": [optimizer.steps + 1.0]})
    return optimizer


def page():
    """Read from a file, so that its metadata has the parts that only a reader fills in."""
    from PIL import Image, PngImagePlugin

    text = PngImagePlugin.PngInfo()
    text.add_text("Title", "A ramp")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "ramp.png")
        Image.fromarray(np.arange(18, dtype="uint8").reshape(2, 3, 3)).save(path, pnginfo=text)
        (only,) = tk.io.read_pages(path)
    return only


def profile():
    with tk.use_backend("numpy"), tk.profile() as records:
        tk.add([1.0], [2.0])
    records.kernels[0] = records.kernels[0]._replace(seconds=0.5)
    records._transferred("upload", 24)
    return records


def checked_plan():
    """As a kernel of the user's gets it, with its inputs' specs."""
    seen = []
    tk.register_kernel(
        "Stored",
        "numpy",
        lambda plan, x: seen.append(plan) or x,
        inputs=["x"],
        plan=lambda x: tk.Plan(x.shape, x.dtype, {"by": 3}, 7),
    )
    tk.engine.run_kernel("Stored", {"x": [1.0, 2.0]})
    return seen[0]


def instances():
    """One of every public class, and of every class that a public function returns."""
    from tensorkit.hardware import DeviceInfo

    batch, image, boxes, scores = tk.batch, tk.image, [[0.0, 0, 1, 1], [2, 2, 3, 3]], [0.5, 0.75]
    failure, backend = batch.Outcome("a.png", None, "failed", "it is cut off", ("a note",)), tk.Backend()
    backend.name = "mine"
    report = batch.Report(4, 1, 1, 1, [failure])
    report.notes.update(failure.notes)
    state = tk.zeros((1, 1))
    return {
        **tensors(),
        **{name: trained(new_optimizer(name), 2) for name in OPTIMIZERS},
        "Variable": tk.Variable([1.5, 2.5]),
        "Backend": backend,
        "Plan": checked_plan(),
        "Profile": profile(),
        "DeviceInfo": DeviceInfo("A card", "gpu", "A platform", 1 << 30, True),
        "AvgPool": batch.AvgPool(2, strides=(1, 2, 2), pad="same"),
        "MaxPool": batch.MaxPool((2, 3, 3)),
        "Blur": batch.Blur(1.5),
        "Closing": batch.Closing(3),
        "Dilate": batch.Dilate((3, 5)),
        "Erode": batch.Erode(image.disk(1)),
        "Opening": batch.Opening(5),
        "Resize": batch.Resize(width=24, method="bicubic"),
        "Resize3d": batch.Resize3d(0.5, antialias=True),
        "Rotate": batch.Rotate(10, expand=True),
        "Outcome": failure,
        "Report": report,
        "UsageError": batch.UsageError("there is no such folder"),
        "ImageError": tk.io.ImageError("read_image", "a.png", "the file is truncated"),
        "Metadata": tk.io.Metadata(color="rgb", alpha=True, icc_profile=b"icc", xmp=b"<x/>", dpi=(300, 150)),
        "Page": page(),
        "Registration": image.Registration(
            tk.tensor([1.0, 0, 2, 0, 1, 3, 0, 0]), True, 0.75, 12, "converged"
        ),
        "topk": tk.topk([1.0, 3.0, 2.0], 2),
        "unique": tk.unique([1, 1, 2]),
        "moments": tk.moments([1.0, 3.0]),
        "qr": tk.linalg.qr([[2.0, 0.0], [0.0, 4.0]]),
        "max_pool_with_argmax": tk.max_pool_with_argmax(tk.ones((1, 2, 2, 1)), 2, 2, "valid"),
        "basic_lstm_cell": tk.basic_lstm_cell(0.0, tk.zeros((2, 4)), tk.zeros(4), state, state, state),
        "non_max_suppression_padded": image.non_max_suppression_padded(boxes, scores, 3),
        "non_max_suppression_with_score": image.non_max_suppression_with_score(boxes, scores, 3),
    }


def references():
    """Every public function and class. A pickled `functools.partial` or Dask graph names their modules."""
    modules = {"tk": tk, **{f"tk.{name}": getattr(tk, name) for name in NAMESPACES}}
    named = {f"{prefix}.{n}": getattr(m, n) for prefix, m in modules.items() for n in m.__all__}
    return {name: value for name, value in named.items() if inspect.isfunction(value) or type(value) is type}


def write(folder):
    folder.mkdir(exist_ok=True)
    for protocol in PROTOCOLS:
        (folder / f"instances-{protocol}.pickle").write_bytes(pickle.dumps(instances(), protocol))
    (folder / "references.pickle").write_bytes(pickle.dumps(references(), 4))
    tk.save_tensors(folder / "tensors.safetensors", tensors())
    for name in OPTIMIZERS:
        tk.save_tensors(folder / f"{name}.safetensors", trained(new_optimizer(name), 2).get_state())
    surface = next(Path("tests").rglob("public_surface.txt"))
    shutil.copy(surface, folder)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
