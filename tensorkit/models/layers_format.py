"""Reading a layers model: the config of a Keras 2 or Keras 3 model, Sequential or functional."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from tensorkit.core.dtypes import BOOL, FLOAT32, INT32, DType
from tensorkit.core.tensor import Tensor
from tensorkit.models import layers as _layers  # noqa: F401  (fills the table)
from tensorkit.models import limits
from tensorkit.models.control_flow import identities
from tensorkit.models.definitions import LAYERS, USER_LAYERS, UnsupportedError, signature_of
from tensorkit.models.fields import expect, field, inside, items, show, sizes
from tensorkit.models.network import Network, Node, Nodes, Ref, TensorInfo

_MODELS = ("Sequential", "Model", "Functional")
# What only training, or the making of a new model, reads.
_UNUSED = {
    "name",
    "trainable",
    "dtype",
    "batch_input_shape",
    "batch_shape",
    "input_shape",
    "seed",
    "autocast",
}
_UNUSED_ENDINGS = ("_initializer", "_regularizer", "_constraint")
_SWITCHES = {
    "bias": "use_bias",
    "gamma": "scale",
    "beta": "center",
}  # the option without which a weight is absent
_DTYPES = dict.fromkeys(("int8", "uint8", "int16", "uint16", "int32", "int64"), INT32) | {"bool": BOOL}

Source = tuple[str, int, int]  # a layer's name, which of its calls, and which of that call's outputs


def _source(value: Any) -> Source:
    if (
        type(value) is not list
        or len(value) < 3
        or list(map(type, value[:3])) != [str, int, int]
        or min(value[1:3]) < 0
    ):
        raise ValueError(f"a tensor must be given as [layer, call, output], got {show(value)}")
    if len(value) > 3:
        _check_keywords(value[3])
    return value[0], value[1], value[2]


def _sources(value: Any, depth: int = 0) -> list[Source]:
    """The tensors in nested lists and dicts."""
    limits.check_depth(depth)
    if type(value) is dict:
        if value.get("class_name") == "__keras_tensor__":
            return [_source(field(value, "config", dict).get("keras_history"))]
        value = list(value.values())
    elif type(value) is not list:
        raise UnsupportedError(f"the argument {show(value)}")
    elif value and type(value[0]) is str:
        return [_source(value)]
    return [source for item in value for source in _sources(item, depth + 1)]


def _check_keywords(keywords: Any) -> None:
    for key, value in expect(keywords or {}, dict, "a call's keywords").items():
        is_unset = value is None or (type(value) is list and all(item is None for item in value))
        if not is_unset and (key, value) != ("training", False):
            raise UnsupportedError(f"the argument {show(key)}")


def _arguments(call: Any) -> list[Source]:
    if type(call) is dict and "args" in call:  # Keras 3
        _check_keywords(call.get("kwargs"))
        return _sources(call["args"])
    return _sources(call)


def _number(value: Any) -> Any:
    """Old versions of Keras wrote some numbers as arrays."""
    is_array = type(value) is dict and value.get("type") == "ndarray"
    return value.get("value") if is_array else value


def _call(
    function: Callable[..., Any], count: int, weights: list[str], config: dict[str, Any], *inputs: Tensor
) -> Any:
    return function(*inputs[:count], **dict(zip(weights, inputs[count:], strict=True)), **config)


class _Reader:
    """Lays the layers of a model, and of the models inside it, out as nodes."""

    def __init__(self, weights: dict[str, Tensor], is_keras3: bool) -> None:
        self._is_keras3 = is_keras3
        self.nodes: Nodes = {}
        self.unsupported: dict[str, None] = {}
        self.inputs: dict[Ref, TensorInfo] = {}
        self._count = 0
        self._uses: dict[str, int] = defaultdict(int)
        self.constants = {
            name: [Node(self._new_name(name), "Const", [], value=x)] for name, x in weights.items()
        }
        self.nodes.update((node.name, node) for (node,) in self.constants.values())
        # By each part of a name but the last, since converters put scopes before and after a layer's name.
        self._by_scope: dict[str, list[str]] = defaultdict(list)
        for name in weights:
            scope = name.rpartition("/")[0]
            for part in {scope, *scope.split("/")}:
                self._by_scope[part].append(name)

    def _new_name(self, name: str) -> str:
        """A layer's later calls are "name#1" and so on."""
        new = name
        while new in self.nodes:
            self._uses[name] += 1
            new = f"{name}#{self._uses[name]}"
        return new

    def _add(self, name: str, kind: str) -> Node:
        self._count += 1
        limits.check_nodes(self._count)
        node = Node(self._new_name(name), kind, [], identities)
        self.nodes[node.name] = node
        return node

    def _weights_of(self, name: str, path: tuple[str, ...]) -> dict[str, Ref]:
        """By their last names. Among namesakes, the one under the names of the enclosing models wins."""

        def closeness(weight: str) -> tuple[int, bool]:
            scopes = weight.split("/")[:-1]
            return sum(outer in scopes for outer in path), "/".join(scopes) == name

        found = sorted(self._by_scope.get(name, [])[: limits.MAX_WEIGHTS_OF_LAYER], key=closeness)
        return {w.rpartition("/")[2].removesuffix(":0"): (self.constants[w][0].name, 0) for w in found}

    def _input(self, name: str, config: dict[str, Any]) -> Ref:
        for key in ("sparse", "ragged", "optional"):
            if config.get(key):
                self.unsupported[f"InputLayer with {key}=True"] = None
        shape = config.get("batch_input_shape") or config.get("batch_shape")
        dtype = config.get("dtype")
        if dtype == "string":
            self.unsupported["InputLayer with dtype='string'"] = None
        node = self._add(name, "Placeholder")
        node.run = None
        kind: DType = _DTYPES.get(dtype, FLOAT32) if type(dtype) is str else FLOAT32
        shape = None if shape is None else sizes(shape, "the input's shape")
        self.inputs[node.name, 0] = TensorInfo(node.name, shape, kind)
        return node.name, 0

    def model(self, spec: dict[str, Any], inputs: list[Ref] | None, path: tuple[str, ...]) -> list[Ref]:
        """The outputs of a model. The outermost has no `inputs` yet, and makes them."""
        limits.check_depth(len(path))
        config = spec.get("config")
        config = {"layers": config} if type(config) is list else expect(config, dict, "config")
        specs = items(config, "layers", dict, required=True)
        self._count += len(specs) // 8  # an inner model is read again for each of its calls
        if not specs:
            raise ValueError("the model has no layers")
        if spec["class_name"] == "Sequential":
            return self._sequence(specs, config, inputs, path)
        return self._graph(specs, config, inputs, path)

    def _sequence(
        self,
        specs: list[dict[str, Any]],
        config: dict[str, Any],
        inputs: list[Ref] | None,
        path: tuple[str, ...],
    ) -> list[Ref]:
        if inputs is None:
            first = specs[0]
            for _ in range(limits.MAX_DEPTH):  # the shape may be stated inside a model that comes first
                inner = first.get("config")
                inner = inner.get("layers") if type(inner) is dict else inner
                if first.get("class_name") in _MODELS and type(inner) is list and inner:
                    first = expect(inner[0], dict, "a layer")
            name = _name_of(first) + ("" if first.get("class_name") == "InputLayer" else "_input")
            stated = {"batch_shape": config.get("build_input_shape")} | field(first, "config", dict)
            inputs = [self._input(name, stated)]
        for spec in specs:
            if field(spec, "class_name", str) != "InputLayer":
                node = self._add(_name_of(spec), _class_of(spec))
                self._define(node, spec, inputs, path)
                inputs = [(node.name, 0)]
        return inputs

    def _graph(
        self,
        specs: list[dict[str, Any]],
        config: dict[str, Any],
        inputs: list[Ref] | None,
        path: tuple[str, ...],
    ) -> list[Ref]:
        layers = {_name_of(spec): spec for spec in specs}
        if len(layers) < len(specs):
            raise ValueError("two layers have one name")
        starts, ends = (_sources(config.get(key) or []) for key in ("input_layers", "output_layers"))
        if inputs is not None and len(inputs) != len(starts):
            raise ValueError(f"the model takes {len(starts)} inputs, got {len(inputs)}")
        given: dict[str, Ref] = {}
        for at, (name, _, _) in enumerate(starts):
            if layers.get(name, {}).get("class_name") != "InputLayer":
                raise ValueError(f"the input {show(name)} is no InputLayer")
            given[name] = inputs[at] if inputs else self._input(name, field(layers[name], "config", dict))
        calls: dict[str, list[tuple[Node, list[Source]]]] = defaultdict(list)
        for name, spec in layers.items():
            with inside(f"layer {show(name)}"):
                for call in field(spec, "inbound_nodes", list, []):
                    node = self._add(name, _class_of(spec))
                    try:
                        calls[name].append((node, _arguments(call)))
                    except UnsupportedError as error:
                        self._refuse(node, error)
                        calls[name].append((node, []))
        # Keras 2 counts the making of an inner model as its first call, and does not list it.
        read = [*ends, *(source for found in calls.values() for _, sources in found for source in sources)]
        skipped = {
            name for name, call, _ in read if call == len(calls.get(name, ())) and name in layers
            if layers[name].get("class_name") in _MODELS
        }  # fmt: skip

        def find(source: Source) -> Ref:
            name, call, output = source
            if name in given:
                return given[name]
            if not 0 <= (call := call - (name in skipped)) < len(calls.get(name, ())):
                raise ValueError(
                    f"the model reads call {source[1]} of the layer {show(name)}, and there is none"
                )
            return calls[name][call][0].name, output

        for name, found in calls.items():
            for node, sources in found:
                self._define(node, layers[name], list(map(find, sources)), path)
        return list(map(find, ends))

    def _refuse(self, node: Node, error: UnsupportedError) -> None:
        is_known = node.op in LAYERS or node.op in USER_LAYERS or node.op in _MODELS
        self.unsupported[show(node.op)[1:-1] + (f" with {error}" if is_known else "")] = None

    def _define(self, node: Node, spec: dict[str, Any], inputs: list[Ref], path: tuple[str, ...]) -> None:
        name = _name_of(spec)
        with inside(f"layer {show(name)}"):
            if node.op in _MODELS:
                node.inputs = self.model(spec, inputs, (*path, name))
                return
            config, weights = field(spec, "config", dict, {}), self._weights_of(name, path)
            if definition := USER_LAYERS.get(node.op):
                node.inputs, node.traits = [*inputs, *weights.values()], definition.traits
                node.run = partial(definition.function, config, list(weights))
                return
            try:
                self._bind(node, config, inputs, weights)
            except UnsupportedError as error:
                self._refuse(node, error)

    def _bind(self, node: Node, config: dict[str, Any], inputs: list[Ref], weights: dict[str, Ref]) -> None:
        if (definition := LAYERS.get(node.op)) is None:
            raise UnsupportedError
        signature = signature_of(definition.function)
        given = {
            key: "hard_sigmoid_3" if self._is_keras3 and value == "hard_sigmoid" else _number(value)
            for key, value in config.items()
            if key not in _UNUSED and not key.endswith(_UNUSED_ENDINGS)
            if value is not None or key in signature.attributes  # an option that is unset asks for nothing
        }
        config, node.traits = definition.configured(given)
        if not inputs or (len(inputs) > 1 and not signature.is_variadic):
            raise UnsupportedError(f"{len(inputs)} inputs")
        if "depthwise_kernel" in signature.inputs and "kernel" in weights:  # Keras 3's name for it
            weights = {"depthwise_kernel": weights["kernel"]} | weights
        names = [name for name in signature.inputs[1:] if config.get(_SWITCHES.get(name, ""), True)]
        if missing := [name for name in names if name not in weights]:
            raise ValueError(f"the manifest has no weight {missing[0]!r} for it")
        node.inputs = [*inputs, *(weights[name] for name in names)]
        node.run = partial(_call, definition.function, len(inputs), names, config)


def _class_of(spec: dict[str, Any]) -> str:
    """Keras 3 lists its ops among the layers, some under a layer's name."""
    is_op = str(spec.get("module")).startswith("keras.src.ops")
    return "keras.ops." * is_op + field(spec, "class_name", str)


def _name_of(spec: dict[str, Any]) -> str:
    config = spec.get("config")
    name = spec.get("name") or (config.get("name") if type(config) is dict else None)
    return expect(name or spec.get("class_name"), str, "a layer's name")


def read(topology: dict[str, Any], weights: dict[str, Tensor]) -> Network:
    spec = field(topology, "model_config", dict, topology)
    if field(spec, "class_name", str) not in _MODELS:
        raise ValueError(
            f"the model's class must be Sequential or Functional, got {show(spec['class_name'])}"
        )
    reader = _Reader(weights, str(topology.get("keras_version")).startswith("3."))
    outputs = {
        ref: TensorInfo(f"{ref[0]}:{ref[1]}" if ref[1] else ref[0], None, FLOAT32)
        for ref in reader.model(spec, None, ())
    }
    return Network(
        "layers",
        reader.nodes,
        [(info, ref) for ref, info in reader.inputs.items()],
        [(info, ref) for ref, info in outputs.items()],
        {},
        reader.constants,
        list(reader.unsupported),
    )
