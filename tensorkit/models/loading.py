"""From a path to a model, or to a description of one."""

from __future__ import annotations

import errno
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorkit.core.dtypes import FLOAT32
from tensorkit.core.tensor import Tensor, wrap
from tensorkit.models import files, formats
from tensorkit.models.fields import inside, show
from tensorkit.models.model import Model
from tensorkit.models.network import Network, TensorInfo


class _Read(NamedTuple):
    file: str
    text: bytes
    network: Network
    weights: dict[str, Tensor]
    entries: list[files.Entry]


def _model_file(path: str | os.PathLike[str]) -> Path:
    given = Path(path)
    if "://" in str(path) and not given.exists():
        cause = "Nothing is downloaded, so save the model.json and its weight files in a folder"
        raise FileNotFoundError(errno.ENOENT, cause, str(path))
    if not given.is_dir():
        return given
    file = given / "model.json"
    if not os.path.lexists(file) and (others := sorted(other.name for other in given.glob("*.json"))):
        raise FileNotFoundError(errno.ENOENT, f"No such file, but its folder has {show(others)}", str(file))
    return file


def _read(path: str | os.PathLike[str]) -> _Read:
    file = _model_file(path)
    with inside(str(file)):
        text = files.read_text(file)
        document = files.parse(text)
        groups = files.manifest(document)
        entries = [entry for _, group in groups for entry in group]
        has_strings = any(entry.dtype.kind == "S" for entry in entries)
        if has_strings:  # it cannot run, but its other unsupported parts are still to be named
            weights = {entry.name: wrap(np.zeros((), FLOAT32)) for entry in entries}
        else:
            weights = {name: wrap(array) for name, array in files.read_weights(groups, file.parent).items()}
        network = formats.read(document, weights)
        network.unsupported.extend(["weights of dtype 'string'"] * has_strings)
    return _Read(str(file), text, network, weights, entries)


def load_model(path: str | os.PathLike[str], *, trainable: bool = False) -> Model:
    """Load a TensorFlow.js graph model or layers model.

    No code in the file runs, and nothing outside its folder is read.

    Args:
        path: A model.json, or the folder that holds it and its weight files.
        trainable: Whether the float weights become variables, which an optimizer can change.

    Returns:
        A `tk.models.Model`: a function of tensors, with `inputs`, `outputs`, `weights` and `execute`.

    Raises:
        FileNotFoundError: If there is no such model.json.
        ValueError: If the model is damaged or past a limit, or has unsupported ops, which are all named.

    >>> model = tk.load_model("movenet/model.json")  # doctest: +SKIP
    >>> model(tk.zeros((1, 192, 192, 3), "int32")).shape  # doctest: +SKIP
    (1, 1, 17, 3)
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"load_model: path must be a string or a path, got {type(path).__name__}")
    if not isinstance(trainable, bool | np.bool_):
        raise TypeError(f"load_model: trainable must be True or False, got {trainable!r}")
    with inside("load_model"):
        found = _read(path)
        with inside(found.file):
            return Model(found.file, found.text, found.network, found.weights, bool(trainable))


load_model.__module__ = "tensorkit"  # which is how a pickle names it


def _bytes(count: int) -> str:
    return f"{count:,} bytes" if count < 100_000 else f"{count / 1e6:,.1f} MB"


def _line(info: TensorInfo) -> str:
    sizes = ", ".join("?" if n is None else str(n) for n in info.shape or ())
    name = info.name if info.name.isprintable() else show(info.name)
    return f"  {name}: {info.dtype}, {'unknown shape' if info.shape is None else f'[{sizes}]'}"


def describe(path: str) -> tuple[list[str], bool]:
    """The lines that `tensorkit info MODEL` prints, and whether the model can run."""
    file, text, network, weights, entries = _read(path)
    outputs = [info for info, _ in network.outputs]
    if not network.unsupported:
        with inside(file):
            outputs = Model(file, text, network, weights, False).outputs
    count = sum(node.op not in ("Const", "loop") for node in network.nodes.values())
    stored = sum(entry.size * entry.stored.itemsize for entry in entries)
    loaded = sum(entry.size * entry.dtype.itemsize for entry in entries)
    lines = [
        f"{network.format} model of {count:,} {'nodes' if network.format == 'graph' else 'layers'}",
        "inputs:",
        *(_line(info) for info, _ in network.inputs),
        "outputs:",
        *map(_line, outputs),
        f"weights: {sum(entry.size for entry in entries):,} values in {len(entries):,} tensors, "
        f"{_bytes(stored)} stored, {_bytes(loaded)} loaded",
        "unsupported:" if network.unsupported else "unsupported: none",
        *(f"  {name}" for name in network.unsupported),
    ]
    return lines, not network.unsupported
