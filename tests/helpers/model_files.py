"""Writing small TensorFlow.js models."""

import base64
import functools
import gzip
import json
from pathlib import Path

import numpy as np

_TYPES = {"float32": "DT_FLOAT", "int32": "DT_INT32", "uint8": "DT_UINT8", "bool": "DT_BOOL"}


def attribute(value):
    if isinstance(value, dict):
        return value
    if isinstance(value, list):
        items = [attribute(item).popitem() for item in value]
        return {"list": {items[0][0]: [item for _, item in items]} if items else {}}
    if isinstance(value, str):
        return (
            {"type": value} if value.startswith("DT_") else {"s": base64.b64encode(value.encode()).decode()}
        )
    return {bool: {"b": value}, int: {"i": str(value)}, float: {"f": value}}[type(value)]


def node(name, op, *inputs, **attributes):
    return {
        "name": name,
        "op": op,
        "input": [*inputs],
        "attr": {k: attribute(v) for k, v in attributes.items()},
    }


def placeholder(name, shape, dtype="float32"):
    sizes = [{"size": str(-1 if n is None else n)} for n in shape]
    return node(name, "Placeholder", dtype=_TYPES[dtype], shape={"shape": {"dim": sizes}})


def narrowed(values):
    array = np.asarray(values)
    return array.astype({"f": "float32", "i": "int32"}.get(array.dtype.kind, array.dtype))


def write(folder, document, weights=None, shard_bytes=1 << 20):
    """Adds the manifest, and writes model.json and the weight files."""
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    arrays = {name: narrowed(values) for name, values in (weights or {}).items()}
    data = b"".join(array.tobytes() for array in arrays.values())
    shards = {
        f"shard{at // shard_bytes}": data[at : at + shard_bytes] for at in range(0, len(data), shard_bytes)
    }
    for name, part in shards.items():
        (folder / name).write_bytes(part)
    entries = [{"name": name, "shape": x.shape, "dtype": x.dtype.name} for name, x in arrays.items()]
    manifest = [{"paths": list(shards), "weights": entries}]
    (folder / "model.json").write_text(json.dumps({"weightsManifest": manifest} | document), encoding="utf-8")
    return folder / "model.json"


def graph(folder, nodes, weights=None, outputs=None, **options):
    """A graph model with a Const for each weight. Without `outputs` it has no signature."""
    constants = [
        node(name, "Const", dtype=_TYPES[narrowed(x).dtype.name]) for name, x in (weights or {}).items()
    ]
    document = {"format": "graph-model", "modelTopology": {"node": [*constants, *nodes]}}
    if outputs:
        document["signature"] = {"outputs": {f"key of {name}": {"name": name} for name in outputs}}
    return write(folder, document, weights, **options)


def layer(name, kind, **config):
    return {"class_name": kind, "config": {"name": name, **config}}


def sequential(folder, shape, layers, weights=None, **more):
    first = layer("x", "InputLayer", batch_input_shape=shape, dtype="float32", **more)
    config = {"class_name": "Sequential", "config": {"name": "model", "layers": [first, *layers]}}
    return write(folder, {"modelTopology": {"model_config": config}}, weights)


def classifier(folder, kind, seed=0):
    """A convolution, a batch norm, a ReLU, a mean and three scores, as a "graph" or as "layers"."""
    rng = np.random.default_rng(seed)
    shapes = {"conv/kernel": (3, 3, 3, 4), "norm/gamma": 4, "norm/beta": 4, "norm/moving_mean": 4}
    weights = {name: rng.normal(0, 0.5, shape) for name, shape in (shapes | {"dense/kernel": (4, 3)}).items()}
    weights["norm/moving_variance"] = rng.uniform(0.5, 2, 4)
    if kind == "layers":
        layers = [
            layer("conv", "Conv2D", filters=4, kernel_size=[3, 3], padding="same", use_bias=False),
            layer("norm", "BatchNormalization", epsilon=0.001),
            layer("relu", "ReLU"),
            layer("mean", "GlobalAveragePooling2D"),
            layer("dense", "Dense", units=3, use_bias=False),
        ]
        return sequential(folder, [None, 8, 8, 3], layers, weights)
    moments = [f"norm/{name}" for name in ("gamma", "beta", "moving_mean", "moving_variance")]
    nodes = [
        placeholder("x", [None, 8, 8, 3]),
        node("conv", "Conv2D", "x", "conv/kernel", strides=[1, 1, 1, 1], padding="SAME"),
        node("norm", "FusedBatchNormV3", "conv", *moments, epsilon=0.001, is_training=False),
        node("relu", "Relu", "norm"),
        node("mean", "Mean", "relu", "axes"),
        node("dense", "MatMul", "mean", "dense/kernel"),
    ]
    return graph(folder, nodes, weights | {"axes": [1, 2]}, ["dense"])


def counting_loop(limit):
    """The nodes and weights of `for i in range(limit): y = y * 0.5 + x`, from x to the node "y"."""
    nodes = [placeholder("x", [None]), node("x in", "Enter", "x", frame_name="loop", is_constant=True)]
    for name, start in (("i", "zero"), ("y", "x")):
        nodes += [
            node(f"{name} enter", "Enter", start, frame_name="loop"),
            node(f"{name} merge", "Merge", f"{name} enter", f"{name} next"),
            node(f"{name} switch", "Switch", f"{name} merge", "go on"),
            node(f"{name} next", "NextIteration", f"{name} new"),
            node(name, "Exit", f"{name} switch"),
        ]
    nodes += [
        node("less", "Less", "i merge", "limit"),
        node("go on", "LoopCond", "less"),
        node("i new", "AddV2", "i switch:1", "one"),
        node("halved", "Mul", "y switch:1", "half"),
        node("y new", "AddV2", "halved", "x in"),
    ]
    return nodes, {"zero": 0, "one": 1, "half": 0.5, "limit": limit}


@functools.cache
def recorded():
    """By family, the (name, case) pairs that tools/model_answers.py took from TensorFlow and Keras."""
    return json.loads(
        gzip.decompress((Path(__file__).parents[1] / "models" / "answers.json.gz").read_bytes())
    )


def array_of(stored):
    return np.array(stored["values"], stored["dtype"]).reshape(stored["shape"])


def write_case(folder, case):
    return write(folder, case["document"], {name: array_of(x) for name, x in case["weights"].items()})
