"""Reading a graph model: a TensorFlow GraphDef as JSON, with its functions and its signature."""

from __future__ import annotations

from functools import partial
from typing import Any

from tensorkit.core.dtypes import BOOL, FLOAT32, INT32, DType
from tensorkit.core.tensor import Tensor
from tensorkit.models import attributes, limits
from tensorkit.models import ops as _ops  # noqa: F401  (fills the table)
from tensorkit.models.attributes import FunctionName, Type
from tensorkit.models.control_flow import Subgraph, close_loops, identities
from tensorkit.models.definitions import OPS, USER_OPS, UnsupportedError, bind, signature_of
from tensorkit.models.fields import ERRORS, expect, field, inside, items, located, show
from tensorkit.models.network import Network, Node, Nodes, Ref, TensorInfo, in_order, split_ref

_GIVE_BOOL = {
    "Equal",
    "NotEqual",
    "Less",
    "LessEqual",
    "Greater",
    "GreaterEqual",
    "IsNan",
    "IsInf",
    "IsFinite",
}
_GIVE_BOOL |= {"LogicalAnd", "LogicalOr", "LogicalNot", "All", "Any"}
_GIVE_INT = {"Where", "Rank", "Size", "Shape", "ShapeN", "ArgMax", "ArgMin", "TensorArraySizeV3"}
_GIVE_INT |= {"TensorListLength", *(f"NonMaxSuppression{v}" for v in ("", "V2", "V3", "V4", "V5"))}
_GIVE_FLOAT = {"ResizeBilinear", "CropAndResize", "Real", "Imag", "ComplexAbs", "IRFFT"}
_SECOND_IS_INT = {"TopKV2", "Unique", "Merge"}
_LONGEST_UNTYPED_CHAIN = 64
_TYPE_KEYS = ("DstT", "dtype", "element_dtype", "Tout", "Tparams", "T", "Tidx")
# Inside a function an input reads "node:output:0". These outputs come second or third in their ops.
_LATER_OUTPUTS = {"indices": 1, "idx": 1, "selected_scores": 1, "output_true": 1, "value_index": 1, "flow": 1}


class _Reader:
    """The nodes of the main graph and of the functions that it calls."""

    def __init__(self, topology: dict[str, Any], weights: dict[str, Tensor]) -> None:
        self._weights = weights
        self._sources = {
            field(field(function, "signature", dict), "name", str): function
            for function in items(field(topology, "library", dict, {}), "function", dict)
        }
        self._functions: dict[str, Subgraph] = {}
        self._count = 0
        self._weight_of: dict[Node, str] = {}
        self.constants: dict[str, list[Node]] = {}
        self.unsupported: dict[str, None] = {}
        self.attributes: dict[Node, dict[str, Any]] = {}

    def graph(
        self, specs: list[dict[str, Any]], function: str = "", depth: int = 0, *arguments: str
    ) -> Nodes:
        self._count += len(specs) + len(arguments)
        limits.check_nodes(self._count)
        nodes = {name: Node(name, "Placeholder", []) for name in arguments}
        ops = {field(spec, "name", str): field(spec, "op", str) for spec in specs}
        for spec in specs:
            node = Node(spec["name"], spec["op"], [])
            try:
                if nodes.setdefault(node.name, node) is not node:
                    raise ValueError("another node has this name")
                names = items(spec, "input", str)
                node.guards = [name[1:] for name in names if name[:1] == "^"]
                node.inputs = [_ref(name, ops, function) for name in names if name[:1] != "^"]
                for name in node.sources():
                    if name not in ops and name not in arguments:
                        raise ValueError(f"it reads {show(name)}, and there is no such node")
                self.attributes[node] = attributes.decode(spec)
                self._define(node, function, depth)
            except UnsupportedError as error:
                self.unsupported[f"{show(node.op)[1:-1]}{f' with {error}' if error.args else ''}"] = None
            except ERRORS as error:
                raise located(error, f"node {show(node.name)} ({show(node.op)[1:-1]})") from None
        if not self.unsupported:
            enters = [node for node in nodes.values() if node.op == "Enter"]
            close_loops(nodes, {node.name: self.attributes[node]["frame_name"] for node in enters})
            self._guard(nodes)
        return nodes

    def _define(self, node: Node, function: str, depth: int) -> None:
        given = self.attributes[node]
        if node.op in ("Const", "Placeholder"):
            if node.inputs:
                raise ValueError("it takes no inputs")
            node.guards = node.guards if node.op == "Const" else ()
            if type(kind := given.get("dtype", attributes.FLOAT)) is not Type or not kind.is_numeric:
                raise UnsupportedError(f"dtype={show(attributes.plain(kind))}")
            if node.op == "Const":
                name = next((n for n in (f"{function}/{node.name}", node.name) if n in self._weights), None)
                if name is None:
                    raise ValueError("the manifest has no weight of this name")
                node.value = self._weights[name]
                self.constants.setdefault(name, []).append(node)
                self._weight_of[node] = name
            return
        if definition := USER_OPS.get(node.op):
            values = {key: attributes.plain(value) for key, value in given.items()}
            node.run, node.traits = partial(definition.function, values), definition.traits
            return
        if (definition := OPS.get(node.op)) is None:
            raise UnsupportedError
        known = signature_of(definition.function).attributes
        values = {}
        for key, value in given.items():
            if type(value) is FunctionName:
                values[key] = self._function(value.name, depth + 1)
            elif type(value) is Type and key in known and not value.is_numeric and not definition.takes_lists:
                raise UnsupportedError(f"{key}={show(value.name)}")
            elif key in known or not attributes.is_type(value):  # the other types follow from the inputs
                values[key] = value
        values, node.traits = definition.configured(values)
        node.run, node.reads = bind(definition, len(node.inputs), values)
        if node.op == "Exit":
            node.run = None  # until its loop is found

    def _function(self, name: str, depth: int) -> Subgraph:
        if name not in self._functions:
            limits.check_depth(depth)  # which also ends a recursion
            if name not in self._sources:
                raise ValueError(f"the library has no function {show(name)}")
            with inside(f"function {show(name)}"):
                source = self._sources[name]
                arguments, results = (
                    [field(arg, "name", str) for arg in items(source["signature"], key, dict)]
                    for key in ("inputArg", "outputArg")
                )
                nodes = self.graph(items(source, "nodeDef", dict), name, depth, *arguments)
                ops = {node.name: node.op for node in nodes.values()}
                outputs = [_ref(field(field(source, "ret", dict), key, str), ops, name) for key in results]
                if missing := [ref[0] for ref in outputs if ref[0] not in nodes]:
                    raise ValueError(f"it returns {show(missing[0])}, and there is no such node")
            self._functions[name] = Subgraph(nodes, [(argument, 0) for argument in arguments], outputs)
        return self._functions[name]

    def _guard(self, nodes: Nodes) -> None:
        """Keep the control inputs from a branch, which may not be taken. The rest only order work."""
        order = in_order(nodes, list(nodes))
        on_branch: set[str] = set()
        for node in order:
            node.guards = [name for name in node.guards if name in on_branch and nodes[name].op != "Switch"]
            if (node.op == "Switch" and node.run) or node.guards or not on_branch.isdisjoint(node.sources()):
                on_branch.add(node.name)
            if node.guards and node.value is not None:
                constant = Node(f"{node.name}/value", "Const", [], value=node.value)
                while constant.name in nodes:
                    constant.name += "'"
                nodes[constant.name] = constant
                self.constants[self._weight_of[node]].append(constant)
                self.constants[self._weight_of[node]].remove(node)
                node.inputs, node.run, node.value = [(constant.name, 0)], identities, None

    def dtype(self, nodes: Nodes, ref: Ref) -> DType:
        """Of a node's output, for a signature that does not say."""
        for _ in range(_LONGEST_UNTYPED_CHAIN):
            node, index = nodes[ref[0]], ref[1]
            if node.value is not None:
                return node.value.dtype
            if node.op in _GIVE_BOOL:
                return BOOL
            if node.op in _GIVE_FLOAT or (node.op, index) == ("NonMaxSuppressionV5", 1):
                return FLOAT32
            if node.op in _GIVE_INT or (index and node.op in _SECOND_IS_INT):
                return INT32
            given = self.attributes.get(node, {})
            kind = next((given[key] for key in _TYPE_KEYS if key in given), None)
            kind = kind[index] if type(kind) is list and index < len(kind) else kind
            if type(kind) is Type and kind.is_numeric:
                return kind.dtype
            if not node.inputs:
                break
            ref = node.inputs[index if node.op == "loop" else 0]
        return FLOAT32


def _ref(name: str, ops: dict[str, str], function: str) -> Ref:
    node, index = split_ref(name)
    if function and node not in ops and ":" in node:
        node, _, output = node.rpartition(":")
        is_count = output == "valid_outputs"
        index += 1 + (ops.get(node) == "NonMaxSuppressionV5") if is_count else _LATER_OUTPUTS.get(output, 0)
    return node, index


def _signature(document: dict[str, Any], nodes: Nodes, role: str) -> list[tuple[str, Ref, dict[str, Any]]]:
    """Each entry's key, the tensor that it names, and the entry."""
    metadata = document.get("userDefinedMetadata")
    owner = metadata if not document.get("signature") and isinstance(metadata, dict) else document
    found = []
    for key, entry in field(field(owner, "signature", dict, {}), role, dict, {}).items():
        ref = split_ref(field(expect(entry, dict, f"each of the signature's {role}"), "name", str, key))
        if ref[0] in nodes:
            found.append((key, ref, entry))
        elif role == "outputs":  # an input that nothing reads may have been pruned
            raise ValueError(f"the signature names the output {show(ref[0])}, and there is no such node")
    return found


def _name(ref: Ref) -> str:
    return f"{ref[0]}:{ref[1]}" if ref[1] else ref[0]


def read(document: dict[str, Any], weights: dict[str, Tensor]) -> Network:
    topology = document["modelTopology"]
    reader = _Reader(topology, weights)
    specs = items(topology, "node", dict, required=True)
    nodes = reader.graph(specs)
    if document.get("modelInitializer"):
        reader.unsupported["modelInitializer"] = None
    named_inputs, named_outputs = (_signature(document, nodes, role) for role in ("inputs", "outputs"))

    inputs: dict[Ref, TensorInfo] = {}
    placeholders = [(node.name, 0) for node in nodes.values() if node.op == "Placeholder"]
    for ref in [ref for _, ref, _ in named_inputs] + placeholders:
        if nodes[ref[0]].op in ("Placeholder", "PlaceholderWithDefault"):
            given = reader.attributes.get(nodes[ref[0]], {})
            kind, shape = given.get("dtype"), given.get("shape")
            if type(shape) is not tuple and shape is not None:
                raise ValueError(f"node {show(ref[0])}: shape must be a shape, got {show(shape)}")
            dtype = kind.declared if type(kind) is Type and kind.is_numeric else FLOAT32
            inputs[ref] = TensorInfo(_name(ref), shape, dtype)

    # A signature may fix sizes that the graph leaves open. Its outputs' shapes then hold for those alone.
    stated = {ref: attributes.shape_of(e["tensorShape"]) for _, ref, e in named_inputs if "tensorShape" in e}
    is_general = all(stated.get(ref) == info.shape for ref, info in inputs.items())
    is_general |= all(info.shape is not None and None not in info.shape for info in inputs.values())
    if not named_outputs:
        used = {split_ref(name.lstrip("^"))[0] for spec in specs for name in items(spec, "input", str)}
        ends = [
            spec["name"] for spec in specs if spec["op"] not in ("Const", "NoOp", "Placeholder", "Assert")
        ]
        named_outputs = [(name, (name, 0), {}) for name in ends if name not in used]
    outputs: dict[Ref, TensorInfo] = {}
    for _, ref, entry in named_outputs:
        shape = attributes.shape_of(entry["tensorShape"]) if "tensorShape" in entry else None
        kind = attributes.type_of(entry.get("dtype", ""))
        dtype = kind.dtype if kind.is_numeric else reader.dtype(nodes, ref)
        outputs[ref] = TensorInfo(_name(ref), shape if is_general and shape else None, dtype)
    return Network(
        "graph",
        nodes,
        [(info, ref) for ref, info in inputs.items()],
        [(info, ref) for ref, info in outputs.items()],
        {key: ref for key, ref, _ in (*named_outputs, *named_inputs)},
        reader.constants,
        list(reader.unsupported),
    )
