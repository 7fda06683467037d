"""Record what TensorFlow and Keras give for small models with odd attributes, for tests/models.

    pip install tensorflow-cpu tf_keras && python tools/model_answers.py

Each case is written as TensorFlow.js's converter would write it, with seeded weights, inputs and its outputs.
"""

from __future__ import annotations

import gzip
import itertools
import json
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from google.protobuf import json_format
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

TARGET = Path(__file__).resolve().parents[1] / "tests" / "models" / "answers.json.gz"
Case = dict[str, Any]
rng = np.random.default_rng(0)


def f(*shape: int) -> np.ndarray:
    """Eighths, which keep the file small and make ties and zeros common."""
    return (rng.integers(-16, 17, shape) / 8).astype("float32")


def positive(*shape: int) -> np.ndarray:
    return np.abs(f(*shape)) + np.float32(0.25)


def i(*shape: int, low: int = -9, high: int = 10) -> np.ndarray:
    return rng.integers(low, high, shape).astype("int32")


def stored(x: Any) -> dict[str, Any]:
    x = np.asarray(x)
    dtype = {"f": "float32", "b": "bool"}.get(x.dtype.kind, "int32")
    values = [float(f"{v:.7g}") if dtype == "float32" else v for v in x.reshape(-1).tolist()]
    return {"shape": x.shape, "dtype": dtype, "values": values}


def graph_case(graph: Any, inputs: list[str], outputs: list[str], calls: list[Any]) -> Case:
    weights = {}
    groups = [("", graph.node), *((f"{g.signature.name}/", g.node_def) for g in graph.library.function)]
    for scope, nodes in groups:
        for node in nodes:
            if node.op == "Const" and node.attr["dtype"].type != tf.string.as_datatype_enum:
                weights[scope + node.name] = stored(tf.make_ndarray(node.attr["value"].tensor))
                node.attr["value"].tensor.ClearField("tensor_content")
    signature = {"inputs": {n: {"name": n} for n in inputs}, "outputs": {n: {"name": n} for n in outputs}}
    return {
        "document": {"modelTopology": json_format.MessageToDict(graph), "signature": signature},
        "weights": weights,
        "calls": [[list(map(stored, xs)), list(map(stored, ys))] for xs, ys in calls],
    }


def session_case(build: Callable[..., Any], *calls: list[np.ndarray], answer: Any = None) -> Case:
    with tf.Graph().as_default() as graph:
        xs = [tf.compat.v1.placeholder(x.dtype, [None] * x.ndim) for x in calls[0]]
        ys = tf.nest.flatten(build(*xs))
    with tf.compat.v1.Session(graph=graph) as session:
        results = [answer or session.run(ys, dict(zip(xs, call, strict=True))) for call in calls]
    names = [[x.name for x in tensors] for tensors in (xs, ys)]
    return graph_case(graph.as_graph_def(), *names, list(zip(calls, results, strict=True)))


def op(name: str, answer: Any = None, **arguments: Any) -> tuple[str, Case]:
    """The arrays are fed, and all else is constant. `answer` is for what TensorFlow has only on a GPU."""
    fed = {key: x for key, x in arguments.items() if isinstance(x, np.ndarray)}

    def build(*xs: Any) -> Any:
        return getattr(tf.raw_ops, name)(**arguments | dict(zip(fed, xs, strict=True)))

    return name, session_case(build, list(fed.values()), answer=None if answer is None else [answer])


def first(x: Any) -> np.ndarray:
    return np.moveaxis(np.asarray(x), -1, 1)


def fused(
    name: str, plain: str, steps: list[str], arguments: dict[str, Any], **more: float
) -> tuple[str, Case]:
    """The node that a converter makes of a product and the steps after it."""
    x = arguments.pop(key := next(iter(arguments)))
    y = getattr(tf.raw_ops, plain)(**{key: x}, **arguments)
    args: list[np.ndarray] = []
    for step in steps:
        if step == "BiasAdd":
            args += [f(y.shape[-1])]
            y = y + args[-1]
        elif step == "FusedBatchNorm":
            args += [f(y.shape[-1]), f(y.shape[-1]), f(y.shape[-1]), positive(y.shape[-1])]
            y = tf.compat.v1.nn.fused_batch_norm(y, *args, more["epsilon"], is_training=False)[0]
        elif step == "Prelu":
            args += [f(1, 1, y.shape[-1])]
            y = tf.where(y > 0, y, y * args[-1])
        else:
            y = getattr(tf.raw_ops, step)(**{"x" if step in ("Sigmoid", "Tanh") else "features": y}, **(
                {"alpha": more["leakyrelu_alpha"]} if step == "LeakyRelu" else {}
            ))  # fmt: skip

    def build(x: Any) -> Any:
        for at, value in enumerate(args):
            tf.constant(value, name=f"arg{at}")
        return getattr(tf.raw_ops, plain)(**{key: x}, **arguments)

    case = session_case(build, [x], answer=[y])
    node = case["document"]["modelTopology"]["node"][-1]
    node["op"], node["input"] = name, [*node["input"], *(f"arg{at}" for at in range(len(args)))]
    attribute = tf.compat.v1.AttrValue(list={"s": [step.encode() for step in steps]})
    node["attr"] |= {"fused_ops": json_format.MessageToDict(attribute), "num_args": {"i": str(len(args))}}
    node["attr"] |= {key: {"f": value} for key, value in more.items()}
    return name, case


def windows() -> Iterator[tuple[str, Case]]:
    x, pads = f(2, 6, 5, 4), [0, 0, 2, 1, 0, 3, 0, 0]
    for options in (
        {"strides": [1, 2, 2, 1], "padding": "SAME"},
        {"strides": [1, 1, 1, 1], "padding": "SAME", "dilations": [1, 2, 3, 1]},
        {"strides": [1, 1, 1, 1], "padding": "VALID", "dilations": [1, 2, 1, 1]},
        {"strides": [1, 3, 3, 1], "padding": "EXPLICIT", "explicit_paddings": pads},
    ):
        w, swapped = f(3, 2, 4, 2), {"data_format": "NCHW"}
        for key, value in options.items():
            step = 1 + (key == "explicit_paddings")
            swapped[key] = value if key == "padding" else value[:step] + value[-step:] + value[step:-step]
        y = tf.raw_ops.Conv2D(input=x, filter=w, **options).numpy()
        yield op("Conv2D", input=x, filter=w.tolist(), **options)
        yield op("Conv2D", first(y), input=first(x), filter=w, **swapped)
        with tf.GradientTape() as tape:  # the CPU kernels have no dilation, but tf.nn does without
            tape.watch(source := tf.constant(x))
            gaps = options.get("dilations", [1] * 4)[1:3]
            spread = np.zeros((2 * gaps[0] + 1, gaps[1] + 1, 4, 2), "float32")
            spread[:: gaps[0], :: gaps[1]] = w
            z = tf.raw_ops.Conv2D(input=source, filter=spread, **options | {"dilations": [1] * 4})
        back = tape.gradient(z, source, tf.constant(dy := f(*y.shape)))
        yield op("Conv2DBackpropInput", back, input_sizes=x.shape, filter=w, out_backprop=dy, **options)
        yield op(
            "Conv2DBackpropInput",
            first(back),
            input_sizes=(6, 5),
            filter=w,
            out_backprop=first(dy),
            **swapped,
        )
        parts = [
            tf.raw_ops.Conv2D(input=x[..., c : c + 1], filter=w[:, :, c : c + 1], **options) for c in range(4)
        ]
        yield op("DepthwiseConv2dNative", np.concatenate(parts, -1), input=x, filter=w, **options)
    yield op("DepthwiseConv2dNative", input=x, filter=f(3, 3, 4, 2), strides=[1, 2, 2, 1], padding="SAME")
    for inputs in (1, 2):
        yield op("Conv2D", input=x, filter=f(2, 2, inputs, 8), strides=[1, 2, 3, 1], padding="SAME")
    for steps, more in (
        (["BiasAdd"], {}),
        *((["BiasAdd", name], {}) for name in ("Relu", "Relu6", "Elu", "Sigmoid", "Tanh")),
        (["BiasAdd", "LeakyRelu"], {"leakyrelu_alpha": 0.375}),
    ):
        yield fused(
            "_FusedMatMul", "MatMul", steps, {"a": f(2, 3), "b": f(4, 3), "transpose_b": True}, **more
        )
    for steps, more in ((["BiasAdd", "Prelu"], {}), (["FusedBatchNorm", "Relu"], {"epsilon": 0.25})):
        for name, plain in (
            ("_FusedConv2D", "Conv2D"),
            ("FusedDepthwiseConv2dNative", "DepthwiseConv2dNative"),
        ):
            window = {"strides": [1, 2, 2, 1], "padding": "SAME"}
            yield fused(name, plain, steps, {"input": x, "filter": f(2, 3, 4, 2), **window}, **more)
    for padding in ("SAME", "VALID"):
        window = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 3, 1], "padding": padding}
        swapped = {"ksize": [1, 1, 3, 2], "strides": [1, 1, 2, 3], "padding": padding, "data_format": "NCHW"}
        for name, key in (("MaxPool", "input"), ("AvgPool", "value")):
            yield op(name, **{key: x}, **window)
            yield op(
                name, first(getattr(tf.raw_ops, name)(**{key: x}, **window)), **{key: first(x)}, **swapped
            )
        volume, steps = f(1, 4, 3, 5, 2), {"strides": [1, 2, 1, 2, 1], "padding": padding}
        yield op("MaxPool3D", input=volume, ksize=[1, 2, 2, 3, 1], **steps)
        yield op("AvgPool3D", input=volume, ksize=[1, 3, 2, 2, 1], **steps)
        yield op("Conv3D", input=volume, filter=(w := f(2, 2, 3, 2, 3)), **steps)
        dy = f(*tf.raw_ops.Conv3D(input=volume, filter=w, **steps).shape)
        yield op("Conv3DBackpropInputV2", input_sizes=volume.shape, filter=w, out_backprop=dy, **steps)
        yield op(
            "Dilation2D",
            input=x,
            filter=f(2, 2, 4),
            strides=[1, 2, 1, 1],
            rates=[1, 1, 2, 1],
            padding=padding,
        )
    window = {"ksize": [1, 3, 3, 1], "strides": [1, 2, 2, 1], "explicit_paddings": [0, 0, 2, 1, 0, 2, 0, 0]}
    yield op("MaxPool", input=x - 3, padding="EXPLICIT", **window)


def images() -> Iterator[tuple[str, Case]]:
    modes = ({}, {"align_corners": True}, {"half_pixel_centers": True})
    for name, mode, size in itertools.product(("Bilinear", "NearestNeighbor"), modes, ([7, 3], [1, 9])):
        yield op(f"Resize{name}", images=f(2, 4, 5, 1), size=size, **mode)
    yield op("ResizeBilinear", images=i(1, 2, 3, 1), size=[3, 4])
    for method in ("bilinear", "nearest"):
        crops = {"boxes": np.float32([[0.1, 0.2, 0.9, 1.3], [1, 0.7, 0.1, 0]]), "box_ind": np.int32([1, 0])}
        yield op(
            "CropAndResize",
            image=f(2, 5, 6, 2),
            **crops,
            crop_size=[3, 4],
            method=method,
            extrapolation_value=7,
        )
    corners = rng.uniform(0, 1, (12, 2)).astype("float32")
    boxes = np.concatenate([[[0, 0, 2, 2], [0, 0, 2, 1], [3, 3, 1, 1]], np.hstack([corners, corners + 1])])
    found = {
        "boxes": boxes.astype("float32"),
        "scores": np.linspace(1, 0, 15, dtype="float32"),
        "max_output_size": 9,
    }
    yield op("NonMaxSuppression", **found, iou_threshold=0.25)
    yield op("NonMaxSuppressionV2", **found, iou_threshold=0.5)  # the first two overlap by exactly that
    found |= {"iou_threshold": 0.3, "score_threshold": 0.5}
    yield op("NonMaxSuppressionV3", **found)
    yield op("NonMaxSuppressionV3", **found | {"score_threshold": 2.0})
    for pads in (False, True):
        yield op("NonMaxSuppressionV4", **found, pad_to_max_output_size=pads)
        for sigma in (0.0, 0.5):
            yield op("NonMaxSuppressionV5", **found, soft_nms_sigma=sigma, pad_to_max_output_size=pads)


def arithmetic() -> Iterator[tuple[str, Case]]:
    x = np.float32([-2.5, -1.5, -0.5, 0, 0.25, 0.5, 1, 2.5, 7])
    for name in (
        *("Abs", "Asinh", "Atan", "Ceil", "Cos", "Cosh", "Erf", "Exp", "Expm1"),
        *("Floor", "Neg", "Rint", "Round", "Sigmoid", "Sign", "Sin", "Sinh", "Square"),
    ):
        yield op(name, x=x)
    for name in (
        *("Acos", "Asin", "Atanh", "Log", "Log1p"),
        *("Rsqrt", "Sqrt", "Reciprocal", "Inv", "Tan", "Tanh"),
    ):
        yield op(name, x=positive(5) / 3)
    for name in ("IsNan", "IsInf", "IsFinite"):
        yield op(name, x=np.float32([1, np.inf, np.nan]))
    for name in ("Elu", "Relu", "Relu6", "Selu", "Softplus", "Softsign"):
        yield op(name, features=x)
    for name in ("Abs", "Neg", "Square", "Sign"):
        yield op(name, x=i(6))
    yield op("LeakyRelu", features=x, alpha=-1.5)
    yield op("Softmax", logits=f(2, 2, 3))
    yield op("LogSoftmax", logits=f(2, 3))
    odd = i(6) * 2 + 1
    for name in (
        *("Add", "AddV2", "Sub", "Mul", "Div", "FloorDiv", "FloorMod", "Mod"),
        *("Maximum", "Minimum", "SquaredDifference"),
    ):
        yield op(name, x=f(3, 1) * 3, y=odd.astype("float32") / 4)
        yield op(name, x=i(3, 1) * 3, y=odd)
    for name in ["Less", "LessEqual", "Greater", "GreaterEqual", "Equal", "NotEqual", "DivNoNan", "MulNoNan"]:
        yield op(name, x=x[:, None], y=x[2:5])
    yield op("TruncateDiv", x=i(3, 1) * 3, y=odd)
    yield op("RealDiv", x=f(6), y=positive(6))
    yield op("Atan2", y=x[:, None], x=x[2:5])
    yield op("Pow", x=positive(4), y=f(4))
    for name in ("Equal", "NotEqual"):
        yield op(name, x=f(2), y=f(3), incompatible_shape_error=False)
    for name in ("LogicalAnd", "LogicalOr"):
        yield op(name, x=f(4, 1) > 0, y=f(3) > 0)
    yield op("LogicalNot", x=f(4) > 0)
    yield "AddN", session_case(lambda *xs: tf.add_n(xs), [f(2, 3), f(2, 3), f(2, 3)])
    yield op("ClipByValue", t=x, clip_value_min=-1.0, clip_value_max=0.3)
    for source, target in (
        (x, tf.int32),
        (x, tf.bool),
        (x > 0, tf.float32),
        (i(8) * 40, tf.uint8),
        (i(8) * 40, tf.int8),
    ):
        yield op("Cast", x=source, DstT=target)
    for condition in (f(3) > 0, f(3, 3) > 0, np.array(True)):
        yield op("Select", condition=condition, x=f(3, 3), y=f(3, 3))
        yield op("SelectV2", condition=condition, t=f(3, 1), e=f(3))
    for name in ("Sum", "Mean", "Prod", "Max", "Min"):
        yield op(name, input=f(2, 3, 4), axis=[0, -1], keep_dims=True)
        yield op(name, input=i(2, 3, 4), axis=1)
        yield op(name, input=f(2, 3), axis=np.int32([]))
    for name in ("Sum", "Prod", "Max", "Min"):
        yield op(name, input=f(0, 2), axis=0)
        yield op(name, input=i(0, 2), axis=0)
    yield op("All", input=f(3, 2) > -1, axis=1)
    yield op("Any", input=f(3, 2) > 1, axis=0, keep_dims=True)
    yield op("EuclideanNorm", input=f(3, 2), axis=[1])
    for name in ("ArgMax", "ArgMin"):
        yield op(name, input=i(3, 6, 2, low=0, high=3), dimension=-2)
    for name, exclusive, reverse in itertools.product(("Cumsum", "Cumprod"), (False, True), (False, True)):
        yield op(name, x=f(2, 4), axis=1, exclusive=exclusive, reverse=reverse)
    for a, b in itertools.product((False, True), repeat=2):
        yield op("MatMul", a=f(3, 3), b=f(3, 3), transpose_a=a, transpose_b=b)
        yield op("BatchMatMulV2", x=i(2, 1, 3, 3), y=i(2, 3, 3), adj_x=a, adj_y=b)
    yield (
        "Einsum",
        session_case(
            lambda a, b: tf.raw_ops.Einsum(inputs=[a, b], equation="...ij,kj->...ki"), [f(2, 3, 4), f(2, 4)]
        ),
    )
    yield op("BiasAdd", value=f(2, 3, 3), bias=f(3))
    yield op("BiasAdd", value=f(2, 3, 2, 3), bias=f(3), data_format="NCHW")
    for layout in ("NHWC", "NCHW"):
        moments = f(3), f(3), f(3), positive(3)

        def norm(x: Any, m: Any = moments, layout: str = layout) -> Any:
            return tf.compat.v1.nn.fused_batch_norm(x, *m, 0.5, layout, False)[0]

        yield "FusedBatchNormV3", session_case(norm, [f(2, 3, 2, 3)])
    yield op("LRN", input=f(1, 2, 2, 5), depth_radius=1, bias=2.0, alpha=0.5, beta=0.75)
    yield "RFFT", session_case(lambda x: tf.signal.irfft(tf.signal.rfft(x, [8]), [6]), [f(2, 7)])
    yield (
        "FFT",
        session_case(
            lambda x, y: [g(tf.signal.fft(tf.complex(x, y))) for g in (tf.abs, tf.math.imag)], [f(6), f(6)]
        ),
    )


def shapes() -> Iterator[tuple[str, Case]]:
    x = f(2, 3, 4)
    for name in ("Shape", "Size", "Rank", "Identity", "StopGradient", "Snapshot"):
        yield op(name, input=x)
    yield op("ZerosLike", x=i(2, 3))
    yield op("OnesLike", x=x)
    yield op("Fill", dims=np.int32([2, 0, 3]), value=1.5)
    yield op("Fill", dims=[2, 3], value=np.array(True))
    for start, limit, delta in ((7, -3, -3), (0, 0, 1), (0.0, 1.0, 0.1), (0.5, -1.0, -0.3), (0.0, 0.3, 0.1)):
        yield op("Range", start=np.asarray(tf.constant(start)), limit=limit, delta=delta)
    yield op("LinSpace", start=np.array(1, "float32"), stop=-2.0, num=5)
    for axis in (-1, 0, 1):
        yield op(
            "OneHot", indices=np.int32([[0, -1], [2, 5]]), depth=3, on_value=2.0, off_value=-1.0, axis=axis
        )
    yield op("Reshape", tensor=x, shape=[4, -1])
    yield op("Reshape", tensor=f(1), shape=np.int32([]))
    yield op("Reshape", tensor=f(0, 6), shape=[-1, 2])
    yield op("Reshape", tensor=f(0, 6), shape=[0, -1, 2])
    yield op("ExpandDims", input=x, axis=-2)
    yield op("Squeeze", input=f(1, 2, 1))
    yield op("Squeeze", input=f(1, 2, 1), axis=[-1])
    yield op("Transpose", x=x, perm=[2, 0, 1])
    yield op("BroadcastTo", input=f(3, 1), shape=[2, 3, 2])
    yield op("BroadcastArgs", s0=np.int32([3, 1]), s1=[2, 1, 4])
    yield op("EnsureShape", input=x, shape=[None, 3, 4])
    yield op("Tile", input=f(2, 3), multiples=[2, 3])
    yield op("Tile", input=f(2, 3), multiples=[0, 1])
    yield op("ReverseV2", tensor=x, axis=[0, -1])
    yield "ConcatV2", session_case(lambda *xs: tf.concat(xs, -2), [x, f(2, 0, 4), f(2, 1, 4)])
    yield "Pack", session_case(lambda *xs: tf.stack(xs, -2), [i(2, 3), i(2, 3)])
    yield op("Pad", input=x, paddings=[[1, 0], [0, 0], [1, 2]])
    yield op("PadV2", input=i(2, 3), paddings=[[1, 0], [0, 2]], constant_values=-7)
    for mode in ("REFLECT", "SYMMETRIC"):
        yield op("MirrorPad", input=f(2, 3), paddings=[[1, 0], [2, 2]], mode=mode)
    for name, source in (("DepthToSpace", f(2, 1, 2, 8)), ("SpaceToDepth", f(2, 2, 4, 2))):
        yield op(name, input=source, block_size=2)
        answer = first(getattr(tf.raw_ops, name)(input=source, block_size=2))
        yield op(name, answer, input=first(source), block_size=2, data_format="NCHW")
    yield op("SpaceToBatchND", input=f(2, 3, 4, 1), block_shape=[2, 3], paddings=[[1, 0], [0, 2]])
    yield op("BatchToSpaceND", input=f(12, 2, 2, 1), block_shape=[2, 3], crops=[[1, 0], [0, 2]])
    yield op("Slice", input=x, begin=[1, 0, 1], size=[-1, 0, 2])
    yield op("Slice", input=x, begin=np.int32([0, 1, 1]), size=[-1, 2, -1])
    for key in (
        np.s_[::-1, 1, 9:-9:-2],
        np.s_[..., None, -1],
        np.s_[None, -1, ..., 1:],
        np.s_[5:, :-1],
        np.s_[1],
    ):
        yield "StridedSlice", session_case(lambda x, key=key: x[key], [x])
    for masks in itertools.product((0, 3), (0, 5), (0, 2), (0, 1), (0, 5)):
        keys = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
        bounds = {"begin": [1, -1, 2], "end": [2, 0, 4], "strides": [1, -1, 1]}
        yield op("StridedSlice", input=x, **bounds, **dict(zip(keys, masks, strict=True)))
    yield op("Split", axis=-1, value=x, num_split=2)
    yield op("SplitV", value=x, size_splits=[1, -1, 0], axis=2, num_split=3)
    yield op("SplitV", value=x, size_splits=[-1], axis=2, num_split=1)
    yield op("Unpack", value=x, num=3, axis=-2)
    yield op("GatherV2", params=x, indices=i(2, 2, low=0, high=3), axis=-2)
    yield op("GatherV2", params=x, indices=np.array(1, "int32"), axis=0)
    for batch_dims in (1, -1):
        yield op("GatherV2", params=x, indices=i(2, 5, low=0, high=4), axis=2, batch_dims=batch_dims)
    for indices in (i(2, 2, 2, low=0, high=2), i(3, low=0, high=2), i(2, 0), i(0, 2)):
        yield op("GatherNd", params=x, indices=indices)
    yield op("ScatterNd", indices=np.int32([[1], [3], [1]]), updates=f(3, 2), shape=[4, 2])
    yield op("TensorScatterUpdate", tensor=x, indices=np.int32([[1, 2], [0, 0]]), updates=f(2, 4))
    for indices, size, values in (
        ([[0, 1], [2, 0]], [3, 2], f(2)),
        ([1, 3], [5], np.array(2, "float32")),
        (2, [4], f(1)),
    ):
        yield op(
            "SparseToDense",
            sparse_indices=np.int32(indices)[...],
            output_shape=size,
            sparse_values=values,
            default_value=-1.0,
        )
    yield op("UnsortedSegmentSum", data=f(4, 2), segment_ids=np.int32([2, -1, 0, 2]), num_segments=4)
    yield op("MatrixBandPart", input=x, num_lower=-1, num_upper=1)
    yield op("TopKV2", input=i(2, 9, low=0, high=4), k=4)
    yield op("TopKV2", input=x, k=0)
    yield op("Where", condition=x > 0)
    yield op("Where", condition=i(7, low=0, high=2))
    yield op("Unique", x=i(9, low=0, high=4))


def _nested_loops(x: Any) -> Any:
    def outer(n: Any, total: Any) -> Any:
        _, inner = tf.while_loop(lambda m, y: m <= n, lambda m, y: (m + 1, y * 0.5 + x[m]), (0, total))
        return n + 1, tf.cond(tf.reduce_sum(inner) > 0, lambda: inner - 1.0, lambda: inner * -2.0)

    return tf.while_loop(lambda n, _: n < tf.shape(x)[0], outer, (0, tf.zeros_like(x[0])))


def _growing(x: Any) -> Any:
    empty = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[None])
    return tf.while_loop(
        lambda y, _: tf.reduce_max(tf.abs(y)) > 0.2,
        lambda y, ys: (y / 2, ys.write(ys.size(), y)),
        (x[0], empty),
    )[1].stack()


FLOWS: dict[str, Callable[[Any], Any]] = {
    "cond": lambda x: tf.cond(x[0, 0] > 0, lambda: (x * 2, tf.constant(1)), lambda: (x[:1], tf.constant(2))),
    "nested loops": _nested_loops,
    "map": lambda x: tf.map_fn(lambda row: tf.reduce_sum(tf.gather(row, tf.where(row > 0)[:, 0])), x),
    "scan": lambda x: tf.scan(lambda a, b: tf.tanh(a + b), x, reverse=True),
    "growing": _growing,
    "constant in a loop in a branch": lambda x: tf.cond(
        x[0, 0] > 0, lambda: (lambda c: tf.map_fn(lambda row: row * c, x))(tf.constant(3.0)), lambda: x
    ),
    "loop in a branch": lambda x: tf.cond(x[0, 0] > 0, lambda: tf.foldl(tf.add, x), lambda: x[0]),
}


def flows() -> Iterator[tuple[str, Case]]:
    calls = [[positive(3, 2)], [-positive(2, 3)], [f(4, 2)]]
    for name, flow in FLOWS.items():
        tf.compat.v1.disable_control_flow_v2()
        yield f"{name}, version 1", session_case(flow, *calls)
        tf.compat.v1.enable_control_flow_v2()
        function = tf.function(flow, autograph=False).get_concrete_function(tf.TensorSpec([None, None]))
        results = [(xs, tf.nest.flatten(function(tf.constant(xs[0])))) for xs in calls]
        frozen = convert_variables_to_constants_v2(function, lower_control_flow=False)
        names = [[x.name for x in tensors] for tensors in (frozen.inputs, frozen.outputs)]
        yield f"{name}, with functions", graph_case(frozen.graph.as_graph_def(), *names, results)


def _leaves(model: Any) -> Iterator[Any]:
    for layer in model.layers:
        yield from _leaves(layer) if hasattr(layer, "layers") else [layer]


def layers_case(library: Any, model: Any, *xs: np.ndarray) -> Case:
    weights = {}
    for layer in _leaves(model):
        for weight in layer.weights:
            name = weight.name.removesuffix(":0") if library is tf_keras else weight.path
            name = name if "/" in name else f"{layer.name}/{name}"
            if name.endswith("/count"):
                continue
            weight.assign(values := (positive if "variance" in name else f)(*weight.shape) / 2)
            weights[name] = stored(values)
        if hasattr(layer, "finalize_state"):
            layer.finalize_state()
    ys = tf.nest.flatten(model(list(xs) if len(xs) > 1 else xs[0]))
    version = "2.22.0" if library is tf_keras else keras.__version__
    return {
        "document": {
            "modelTopology": {"keras_version": version, "model_config": json.loads(model.to_json())}
        },
        "weights": weights,
        "calls": [[list(map(stored, xs)), list(map(stored, ys))]],
    }


def _single_layers() -> Iterator[tuple[str, dict[str, Any], list[np.ndarray]]]:
    line, image, volume, swapped = (
        f(2, 5, 4),
        f(2, 5, 4, 4),
        f(1, 3, 4, 3, 2),
        {"data_format": "channels_first"},
    )
    by_rank = {1: line, 2: image, 3: volume}
    for name in (
        *("elu", "exponential", "gelu", "hard_sigmoid", "mish", "relu", "relu6"),
        *("selu", "sigmoid", "softmax", "softplus", "softsign", "swish", "tanh"),
    ):
        yield "Activation", {"activation": name}, [f(2, 4) * 2]
    for options in (
        {},
        {"max_value": 6},
        {"max_value": 1, "negative_slope": 0.25},
        {"threshold": 0.5, "negative_slope": 0.5},
        {"threshold": 0.5, "max_value": 1.5},
    ):
        yield "ReLU", options, [f(2, 9)]
    for rank, x in by_rank.items():
        yield (
            f"Conv{rank}D",
            {"filters": 2, "kernel_size": 2, "strides": 2, "padding": "same", "activation": "relu"},
            [x],
        )
        yield f"Conv{rank}D", {"filters": 2, "kernel_size": 2, "dilation_rate": 2, "use_bias": False}, [x]
        for padding in ("same", "valid"):
            yield (
                f"Conv{rank}DTranspose",
                {"filters": 1, "kernel_size": 3, "strides": 2, "padding": padding},
                [x[:1]],
            )
            for kind in ("Max", "Average"):
                yield f"{kind}Pooling{rank}D", {"pool_size": 3, "strides": 2, "padding": padding}, [x]
        yield f"GlobalMaxPooling{rank}D", {"keepdims": True}, [x]
        yield f"GlobalAveragePooling{rank}D", swapped, [x]
        yield f"ZeroPadding{rank}D", {"padding": [(1, 2), ((0, 1), (2, 0)), (1, 0, 0)][rank - 1]}, [x[:1]]
        yield f"Cropping{rank}D", {"cropping": [(1, 2), ((0, 1), (2, 0)), 1][rank - 1]}, [x]
        yield f"UpSampling{rank}D", {"size": [2, (3, 2), (1, 2, 1)][rank - 1]}, [x[:1]]
    for name, options, x in (
        ("Conv1D", {"filters": 2, "kernel_size": 3, "dilation_rate": 2, "padding": "causal"}, line),
        ("Conv2D", {"filters": 4, "kernel_size": (2, 3), "groups": 2}, image),
        ("Conv2D", {"filters": 2, "kernel_size": (2, 3), "strides": (1, 2), **swapped}, image),
        ("Conv2DTranspose", {"filters": 1, "kernel_size": 1, "strides": 2}, image),
        ("Conv2DTranspose", {"filters": 1, "kernel_size": 3, "strides": 2, "output_padding": 1}, image),
        (
            "Conv2DTranspose",
            {"filters": 1, "kernel_size": 3, "strides": 2, "padding": "same", "output_padding": 0},
            image,
        ),
        ("Conv2DTranspose", {"filters": 1, "kernel_size": 2, "dilation_rate": 2, "padding": "same"}, image),
        ("DepthwiseConv1D", {"kernel_size": 2, "depth_multiplier": 2}, line),
        (
            "DepthwiseConv2D",
            {"kernel_size": 3, "depth_multiplier": 2, "strides": 2, "padding": "same"},
            image,
        ),
        ("DepthwiseConv2D", {"kernel_size": 2, "dilation_rate": (2, 1), "activation": "tanh"}, image),
        ("SeparableConv1D", {"filters": 2, "kernel_size": 2, "strides": 2}, line),
        (
            "SeparableConv2D",
            {"filters": 3, "kernel_size": 3, "depth_multiplier": 2, "padding": "same"},
            image,
        ),
        ("MaxPooling2D", {"pool_size": (2, 1), **swapped}, image),
        ("AveragePooling2D", {"pool_size": (2, 3), "padding": "same", **swapped}, image),
        ("ZeroPadding2D", {"padding": (1, 0), **swapped}, image[:1]),
        ("UpSampling2D", {"size": (1, 3), "interpolation": "bilinear"}, image[:1]),
        ("UpSampling2D", {"size": (2, 1), **swapped}, image[:1]),
        ("Dense", {"units": 3, "activation": "softmax"}, line),
        ("Dense", {"units": 3, "use_bias": False}, f(2, 3)),
        ("Embedding", {"input_dim": 5, "output_dim": 2}, i(2, 3, low=0, high=5)),
        ("BatchNormalization", {"axis": 1, "epsilon": 0.5}, line),
        ("BatchNormalization", {"center": False}, line),
        ("BatchNormalization", {"scale": False}, line),
        ("LayerNormalization", {"axis": [1, 2]}, line),
        ("LayerNormalization", {"axis": 1, "scale": False}, line),
        ("Normalization", {}, line),
        ("Normalization", {"axis": None, "invert": True}, line),
        ("UnitNormalization", {}, line),
        ("LeakyReLU", {}, line),
        ("PReLU", {"shared_axes": [1]}, line),
        ("ELU", {"alpha": 0.5}, line),
        ("Softmax", {"axis": [1, 2]}, line),
        ("Dropout", {"rate": 0.5}, line),
        ("SpatialDropout1D", {"rate": 0.5}, line),
        ("Rescaling", {"scale": 0.25, "offset": -1}, line),
        ("Flatten", swapped, line),
        ("Flatten", {}, line),
        ("Reshape", {"target_shape": (-1, 2)}, line),
        ("Permute", {"dims": (2, 1)}, line),
        ("RepeatVector", {"n": 3}, f(2, 2)),
        ("SimpleRNN", {"units": 2, "go_backwards": True, "return_sequences": True}, line),
        ("LSTM", {"units": 2, "return_state": True}, line),
        ("LSTM", {"units": 2, "recurrent_activation": "hard_sigmoid", "use_bias": False}, line),
        ("GRU", {"units": 2, "return_sequences": True}, line),
        ("GRU", {"units": 2, "reset_after": False}, line),
    ):
        yield name, options, [x]
    for name in ("Add", "Multiply", "Average", "Maximum", "Minimum"):
        yield name, {}, [f(2, 2, 3), f(2, 1, 3), f(2, 3)]
    yield "Subtract", {}, [f(2, 3), f(2, 3)]
    yield "Concatenate", {"axis": 1}, [f(2, 2, 3), f(2, 1, 3)]


def _whole_models(library: Any) -> Iterator[tuple[str, Case]]:
    kinds = library.layers
    trunk = [kinds.Conv2D(3, 2), kinds.BatchNormalization(), kinds.DepthwiseConv2D(2, depth_multiplier=2)]
    trunk += [kinds.BatchNormalization(scale=False), kinds.ReLU(), kinds.GlobalAveragePooling2D()]
    head = library.Sequential([library.Input((6,)), kinds.Dense(2)])
    model = library.Sequential([library.Sequential([library.Input((4, 4, 2)), *trunk]), head])
    model(f(1, 4, 4, 2))
    yield "nested Sequential", layers_case(library, model, f(2, 4, 4, 2))
    source = library.Input((3,))
    inner, shared = library.Model(source, [kinds.Dense(2)(source), kinds.ReLU()(source)]), kinds.Dense(3)
    a, b = library.Input((3,)), library.Input((3,))
    (p, q), (r, s) = inner(shared(shared(a))), inner(b)
    model = library.Model([b, a], [kinds.Add()([p, r]), kinds.Multiply()([q, s])])
    yield "shared layers and models", layers_case(library, model, f(2, 3), f(2, 3))


def layers() -> Iterator[tuple[str, Case]]:
    for library, label in ((tf_keras, "Keras 2"), (keras, "Keras 3")):
        for name, options, xs in _single_layers():
            inputs = [library.Input(x.shape[1:], dtype=x.dtype.name) for x in xs]
            try:
                y = getattr(library.layers, name)(**options)(inputs if len(xs) > 1 else inputs[0])
                yield (
                    f"{name}, {label}",
                    layers_case(library, library.Model(inputs if len(xs) > 1 else inputs[0], y), *xs),
                )
            except (tf.errors.OpError, ValueError) as error:
                print(f"{label} cannot run {name} {options}: {type(error).__name__}", file=sys.stderr)
        yield from ((f"{name}, {label}", case) for name, case in _whole_models(library))


def main() -> None:
    global rng
    cases = {}
    for family in (windows, images, arithmetic, shapes, flows, layers):
        rng = np.random.default_rng(zlib.crc32(family.__name__.encode()))
        cases[family.__name__] = list(family())
    text = json.dumps(cases, separators=(",", ":"))
    TARGET.write_bytes(gzip.compress(text.encode(), mtime=0))
    print({name: len(found) for name, found in cases.items()}, f"with TensorFlow {tf.__version__}")


if __name__ == "__main__":
    main()
