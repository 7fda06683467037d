"""Copies of a TensorFlow.js model for LiteRT and ONNX Runtime, made by rebuilding it in TensorFlow.

Only the weights are read by tensorkit, so a copy's outputs are an independent check on ours.
"""

from __future__ import annotations

import graphlib
import inspect
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf2onnx
from google.protobuf.json_format import ParseDict

import tensorkit as tk

Arrays = Mapping[str, np.ndarray]
Network = Callable[[tf.Tensor], dict[str, tf.Tensor]]  # from the input to every value, by name

# TensorFlow.js's converter makes these ops, which TensorFlow's converters do not know.
_PRODUCT_IN = {
    "_FusedConv2D": "Conv2D",
    "_FusedMatMul": "MatMul",
    "FusedDepthwiseConv2dNative": "DepthwiseConv2dNative",
}


def _emit(op: str, operands: list[tf.Tensor], attributes: Mapping[str, Any]) -> list[tf.Tensor]:
    """Add one op to the graph that is being traced, with those of the attributes that it knows."""
    if op == "Prelu":  # Keras's formula, since both converters turn that one back into a single op
        x, slopes = operands
        return [tf.nn.relu(x) + -slopes * tf.nn.relu(-x)]
    if op == "AddN":  # which XNNPACK lacks, so that LiteRT would cut the model in two there
        return [sum(operands[1:], operands[0])]
    if op in _PRODUCT_IN:
        (y,), extra = _emit(_PRODUCT_IN[op], operands[:2], attributes), operands[2:]
        for step in attributes["fused_ops"].list.s:
            operand = [extra.pop(0)] if step in (b"BiasAdd", b"Prelu") else []
            (y,) = _emit(step.decode(), [y, *operand], {"T": attributes["T"]})
        return [y]
    graph = tf.compat.v1.get_default_graph()
    known = {a.name: attributes[a.name] for a in graph.op_def_for_type(op).attr if a.name in attributes}
    return graph.create_op(op, operands, attrs=known).outputs


def _from_nodes(topology: dict[str, Any], weights: Arrays) -> Network:
    parsed = ParseDict({"node": topology["node"]}, tf.compat.v1.GraphDef(), ignore_unknown_fields=True)
    nodes = {node.name: node for node in parsed.node}
    edges = {name: [edge for edge in node.input if edge[0] != "^"] for name, node in nodes.items()}
    sources = {name: [edge.partition(":")[0] for edge in edges[name]] for name in nodes}

    def network(x: tf.Tensor) -> dict[str, tf.Tensor]:
        values = {}
        for name in graphlib.TopologicalSorter(sources).static_order():
            node = nodes[name]
            if node.op == "Placeholder":
                results = [x]
            elif node.op == "Const":
                results = [tf.constant(weights[name], tf.as_dtype(node.attr["dtype"].type))]
            else:
                results = _emit(node.op, [values[edge] for edge in edges[name]], node.attr)
            values |= {f"{name}:{at}": y for at, y in enumerate(results)}
            values[name] = values.get(f"{name}:0")
        return values

    return network


def _from_layers(topology: dict[str, Any], weights: Arrays, example: np.ndarray) -> Network:
    """For a functional model of Keras 2, with no model nested in it."""
    entry, values, stored = keras.Input(batch_shape=example.shape), {}, []
    for spec in topology.get("model_config", topology)["config"]["layers"]:
        name, kind = spec["name"], getattr(keras.layers, spec["class_name"])
        if kind is keras.layers.InputLayer:
            values[name] = entry
            continue
        accepted = inspect.signature(kind).parameters  # the objects among them are for training
        options = {k: v for k, v in spec["config"].items() if k in accepted and not isinstance(v, dict)}
        if kind is keras.layers.BatchNormalization:
            options["axis"] = np.asarray(options["axis"]).item()  # Keras 2 may give a list of one
        layer, operands = kind(**options), [values[source] for source, *_ in spec["inbound_nodes"][0]]
        if kind is keras.layers.UpSampling2D:  # Keras 3 would tile, which XNNPACK cannot
            size = np.multiply(operands[0].shape[1:3], layer.size).tolist()
            layer = keras.layers.Resizing(*size, layer.interpolation)
        values[name] = layer(operands if len(operands) > 1 else operands[0])
        stored += [(w, _weight_of(name, w.name, weights)) for w in layer.weights]
    model = keras.Model(entry, values)

    def network(x: tf.Tensor) -> dict[str, tf.Tensor]:
        with keras.StatelessScope([(w, tf.constant(array)) for w, array in stored]):  # so that they fold
            return model(x)

    return network


def _weight_of(layer: str, name: str, weights: Arrays) -> np.ndarray:
    key = f"{layer}/{name}"
    return weights[key if key in weights else f"{layer}/depthwise_{name}"]  # Keras 3 dropped that prefix


def convert(path: Path, example: np.ndarray, stem: Path) -> None:
    """Write copies for inputs like `example`, whose outputs' names sort in the model's order.

    tf2onnx reads both TensorFlow's graph and LiteRT's file, and either result may be the faster.
    """
    model, topology = tk.load_model(path), json.loads(path.read_bytes())["modelTopology"]
    weights = {name: values.numpy() for name, values in model.weights.items()}
    network = (
        _from_nodes(topology, weights) if "node" in topology else _from_layers(topology, weights, example)
    )
    signature = [tf.TensorSpec(example.shape, example.dtype, "input")]

    @tf.function(input_signature=signature, autograph=False)
    def function(x: tf.Tensor) -> dict[str, tf.Tensor]:
        values = network(x)
        return {f"output_{at:03}": values[y.name] for at, y in enumerate(model.outputs)}

    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [function.get_concrete_function()], tf.Module()
    )
    Path(f"{stem}.tflite").write_bytes(converter.convert())
    tf2onnx.convert.from_tflite(f"{stem}.tflite", opset=18, output_path=f"{stem}.via-tflite.onnx")
    tf2onnx.convert.from_function(function, signature, opset=18, output_path=f"{stem}.onnx")
