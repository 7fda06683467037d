"""A loaded model."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from tensorkit.core.dtypes import FLOAT32, INT32, LEVELS
from tensorkit.core.tensor import Tensor, TensorLike, as_tensor, wrap
from tensorkit.models import files, formats, limits
from tensorkit.models.fields import ERRORS, inside, located, show
from tensorkit.models.folding import fold
from tensorkit.models.network import Network, Ref, TensorInfo, in_order, settings, split_ref, static_nodes
from tensorkit.models.planning import DEAD, Plan
from tensorkit.models.shapes import with_shapes
from tensorkit.ops.elementwise.cast import converted
from tensorkit.variable import Variable

_MAX_PLANS = 8  # that `execute` keeps
_PICKLE_VERSION = 1

Inputs = TensorLike | Mapping[str, TensorLike]


class Model:
    """A TensorFlow.js model, as `tk.load_model` gives it. Threads may share one.

    `model(x)`, `model(x, y)` or `model({name: x})` runs it on tensors or arrays. The result is a tensor, or a
    dict by name if there are several outputs. Gradients pass through. A pickle holds the whole model, with
    its present weights, and needs none of its files.

    >>> model = tk.load_model("model.json")  # doctest: +SKIP
    >>> model(tk.zeros((1, 224, 224, 3))).shape  # doctest: +SKIP
    (1, 1000)
    """

    _keeps_own_state = True  # as an argument of a compiled function, it is known by its identity

    def __init__(
        self, _path: str, _text: bytes, _network: Network, _weights: dict[str, Tensor], _trainable: bool
    ) -> None:
        self._path, self._text, self._is_trainable = _path, _text, _trainable
        self._network = network = _network
        self._all_weights = _weights
        self._plans: dict[tuple[tuple[Ref, ...], tuple[Ref, ...]], Plan] = {}
        if network.unsupported:
            raise ValueError(
                f"these are not supported: {', '.join(network.unsupported)}. "
                "tk.models.register_op and tk.models.register_layer add your own"
            )
        if not network.outputs:
            raise ValueError("the model has no outputs")
        for info, _ in network.inputs:
            with inside(f"the input {show(info.name)}"):
                limits.check_input(info.shape or ())
        order = in_order(network.nodes, list(network.nodes))
        if self._is_trainable:
            fixed = settings(order, static_nodes(order))
            for name, holders in network.weights.items():
                if self._all_weights[name].dtype is FLOAT32 and not any(n.name in fixed for n in holders):
                    self._all_weights[name] = variable = Variable(self._all_weights[name].numpy())
                    for node in holders:
                        node.value = variable
        self._nodes = network.nodes if self._is_trainable else fold(network.nodes, order)
        self._input_info = {ref: info for info, ref in network.inputs}
        self._outputs = tuple(ref for _, ref in network.outputs)
        # An integer input that the model only casts to float may be given as floats, which have gradients.
        readers = [(ref, node.traits) for node in order for ref in node.inputs if ref in self._input_info]
        self._takes_floats = {ref for ref, traits in readers if traits.makes_floats}
        self._takes_floats -= {ref for ref, t in readers if not (t.makes_floats or t.reads_shapes)}
        self._takes_floats -= set(self._outputs)
        self._main = Plan(self._nodes, list(self._input_info), self._outputs)

    @property
    def inputs(self) -> list[TensorInfo]:
        """The name, shape and dtype of each input, in the order of the model's signature."""
        return list(self._input_info.values())

    @property
    def outputs(self) -> list[TensorInfo]:
        """The name, shape and dtype of each output, in the order of the model's signature."""
        return list(self._output_info)

    @functools.cached_property
    def _output_info(self) -> list[TensorInfo]:
        return with_shapes(self._network, self._main)

    @property
    def weights(self) -> dict[str, Tensor]:
        """The weights by name. A trainable model gives its variables, and not its shapes and axes."""
        return {name: x for name, x in self._all_weights.items() if x._is_variable or not self._is_trainable}

    def __call__(self, *inputs: Inputs) -> Any:
        results = self._run(inputs, self._outputs)
        if len(results) == 1:
            return results[0]
        return {info.name: y for (info, _), y in zip(self._network.outputs, results, strict=True)}

    def execute(self, inputs: Inputs, names: str | Sequence[str]) -> list[Tensor]:
        """Compute any nodes of a graph model or layers of a layers model, and only what they need.

        Args:
            inputs: A dict of tensors or arrays by name, or the only input. A name may be an inner node's too.
            names: The nodes, layers or outputs. "node:1" is a node's second output.

        Returns:
            A list with a tensor for each name.
        """
        with inside(self._path):
            wanted = tuple(map(self._find, [names] if isinstance(names, str) else names))
        return self._run((inputs,), wanted)

    def _find(self, name: str) -> Ref:
        if not isinstance(name, str):
            raise TypeError(f"a name must be a string, got {type(name).__name__}")
        ref = (name, 0) if name in self._nodes else split_ref(name)
        if ref[0] in self._nodes:
            return ref
        network = self._network
        if found := network.aliases.get(name) or network.aliases.get(name.removesuffix(":0")):
            return found
        inputs, outputs = ([info.name for info, _ in ends] for ends in (network.inputs, network.outputs))
        raise ValueError(
            f"there is no node, layer or output {show(name)}. "
            f"The inputs are {show(inputs)}, and the outputs {show(outputs)}"
        )

    def _given(self, inputs: Sequence[Any]) -> dict[Ref, Tensor]:
        if len(inputs) == 1 and isinstance(inputs[0], Mapping):
            pairs = {self._find(name): x for name, x in inputs[0].items()}
            if len(pairs) < len(inputs[0]):
                raise ValueError(f"two of the names {list(inputs[0])} stand for the same input")
        elif len(inputs) == len(self._input_info):
            pairs = dict(zip(self._input_info, inputs, strict=True))
        else:
            raise TypeError(f"the inputs are {[info.name for info in self.inputs]}, got {len(inputs)} values")
        return {
            ref: _conformed(x, self._input_info.get(ref), ref in self._takes_floats)
            for ref, x in pairs.items()
        }

    def _plan(self, given: tuple[Ref, ...], wanted: tuple[Ref, ...]) -> Plan:
        key = given, wanted
        if (plan := self._plans.pop(key, None)) is None:
            # Folding has cut the ties between a convolution, its weights and the batch norm after it.
            is_plain = self._input_info.keys() >= set(given)
            plan = Plan(self._nodes if is_plain else self._network.nodes, given, wanted)
        self._plans[key] = plan
        for oldest in list(self._plans)[:-_MAX_PLANS]:
            self._plans.pop(oldest, None)
        return plan

    def _run(self, inputs: Sequence[Any], wanted: tuple[Ref, ...]) -> list[Tensor]:
        try:
            given = self._given(inputs)
            if wanted == self._outputs and given.keys() == self._input_info.keys():
                plan, values = self._main, [given[ref] for ref in self._input_info]
            else:
                plan, values = self._plan(tuple(given), wanted), list(given.values())
            with limits.one_call(sum(x.size for x in values)):
                results = plan(values)
            for (name, _), y in zip(wanted, results, strict=True):
                if not isinstance(y, Tensor):
                    cause = "is on a branch that was not taken" if y is DEAD else "gives no tensor"
                    raise ValueError(f"node {show(name)} {cause}")
        except ERRORS as error:
            raise located(error, self._path) from error
        return [y._keep() for y in results]

    def __reduce__(self) -> tuple[Any, ...]:
        # Stored pickles hold only the published format and tensors, so they outlive this package's insides.
        weights = {name: wrap(x.numpy()) for name, x in self._all_weights.items()}
        return _restore_model, (_PICKLE_VERSION, self._path, self._text, weights, self._is_trainable)

    def __repr__(self) -> str:
        return f"<tensorkit.models.Model of {self._path!r}>"


def _fits(shape: tuple[int, ...], wanted: tuple[int | None, ...]) -> bool:
    return len(shape) == len(wanted) and all(n in (None, m) for n, m in zip(wanted, shape, strict=True))


def _remedy(shape: tuple[int, ...], wanted: tuple[int | None, ...]) -> str:
    if _fits((1, *shape), wanted):
        return ": add a batch axis with x[None]"
    for order in ((0, 2, 3, 1), (0, 3, 1, 2)):
        if len(shape) == 4 and _fits(tuple(shape[axis] for axis in order), wanted):
            return f": move the channels with x.transpose{order}"
    return ""


def _conformed(values: TensorLike, info: TensorInfo | None, takes_floats: bool) -> Tensor:
    x = as_tensor(values, "model")
    if info is None:
        return x
    if info.shape is not None and not _fits(x.shape, info.shape):
        hint = _remedy(x.shape, info.shape)
        raise ValueError(f"the input {show(info.name)} must have shape {info.shape}, got {x.shape}{hint}")
    if takes_floats and x.dtype.kind == "f":
        return converted(x, FLOAT32)
    if LEVELS[x.dtype.kind] > LEVELS[info.dtype.kind]:
        raise TypeError(f"the input {show(info.name)} must be {info.dtype}, got {x.dtype}: cast it first")
    return converted(x, INT32 if info.dtype.kind in "iu" else info.dtype)


def _restore_model(
    version: int, path: str, text: bytes, weights: dict[str, Tensor], trainable: bool
) -> Model:
    """Stored pickles name this function, in this module."""
    if version > _PICKLE_VERSION:
        raise ValueError("this model was pickled by a newer tensorkit")
    with inside(path):
        return Model(path, text, formats.read(files.parse(text), weights), dict(weights), trainable)
