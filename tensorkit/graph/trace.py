"""Recording what a function does to tensors that have shapes but no values.

What depends on no such tensor runs at once, which folds the constants.
"""

from __future__ import annotations

import sys
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorkit.core import context, registry, tracing, trees
from tensorkit.core.autodiff import stop_gradient
from tensorkit.core.checks import UnknownValueError, resolve_shape
from tensorkit.core.dispatch import freeze, run_kernel
from tensorkit.core.dtypes import FLOAT32, as_dtype
from tensorkit.core.plan import Spec, spec_of
from tensorkit.core.selection import Call
from tensorkit.core.tensor import Borrowed, Tensor, as_tensor, shares_an_array, tensor, wrap
from tensorkit.core.tracing import Changes, Recorder
from tensorkit.geometry.elementwise import Map
from tensorkit.geometry.layout import FILL_KERNELS
from tensorkit.graph import eager
from tensorkit.graph import nodes as kinds
from tensorkit.graph.interpret import Rule, Schedule, Values
from tensorkit.graph.nodes import Graph, Kernel, Node, Owner, ancestry

_LARGEST_FOLDED_FILL = 1024  # elements. A larger one costs less as a part of the kernel that reads it
_MOST_UNFOLDED = 16  # nodes in a formula of such fills, since each reading of it runs them all


class Traced(Node):
    """A node as a tensor holds it. A constant one is a large fill, or a formula of one."""

    __slots__ = ("is_constant", "owner")
    is_constant: bool
    owner: Owner

    @property
    def recorder(self) -> Recorder | None:
        return self.owner.recorder

    def read(self) -> Any:
        if self.is_constant:
            with tracing.suspended():
                return Schedule(ancestry(self), [self]).run({}, Changes())[0]._data
        if self.recorder is None and not tracing.recorder():
            raise _escaped()
        raise UnknownValueError(
            "tk.compile cannot read the values of a tensor that changes from call to call. Return the tensor "
            "and read it outside, choose with tk.where, join with tk.stack, or pass a Python number"
        )


def _escaped() -> UnknownValueError:
    return UnknownValueError(
        "this tensor was made while tk.compile traced a function, and has no values outside it: "
        "return it in a dict, list or tuple, or assign it to a tk.Variable"
    )


class Trace:
    """See `tracing.Recorder`. `outer` are the owners of finished graphs whose nodes it may use."""

    def __init__(self, outer: tuple[Owner, ...] = ()) -> None:
        self.is_reusable = True
        self._owner = Owner(self)
        self._owners = (*outer, self._owner)
        self._outer_tapes = context.tapes.copy()
        self._nodes: list[Node] = []
        self._inputs: list[Node] = []
        self._known: dict[tuple[int, int], Traced] = {}  # by the ids of what each node keeps alive
        self._generators: dict[int, Any] = {}

    def run(self, f: Callable[[], Any]) -> tuple[Graph, list[Any], trees.Structure]:
        """The graph of `f`, and its result's leaves and structure. Each tensor among those is a node."""
        token = tracing.current.set(self)
        try:
            tracing.traces.add(self)
            leaves, structure = trees.flatten(f())
            is_result = [isinstance(x, Tensor) and not x._is_variable for x in leaves]
            leaves = [self.symbol(x) if traced else x for x, traced in zip(leaves, is_result, strict=True)]
        finally:
            tracing.traces.discard(self)
            self._owner.recorder = None
            tracing.current.reset(token)
        self._refuse_local_generators()
        results = [x for x in leaves if isinstance(x, Node)]
        return Graph(self._nodes, self._inputs, results, self._owners), leaves, structure

    def input(self, spec: Spec) -> Tensor:
        self._inputs.append(node := self.add(kinds.INPUT, spec))
        return Tensor(node, spec)

    def add(self, kind: str, spec: Spec, inputs: Sequence[Traced] = (), payload: Any = None) -> Traced:
        node = Traced(kind, spec, inputs, payload)
        node.owner, node.is_constant = self._owner, kind is kinds.CONSTANT
        self._nodes.append(node)
        return node

    def varies(self, x: Tensor) -> bool:
        if isinstance(x._data, Traced):
            return not x._data.is_constant
        if x._is_variable or (type(x) is not Borrowed and shares_an_array(x)):
            return True
        return bool(x._id) and any(tape.follows(x) for tape in self._outer_tapes)

    def symbol(self, x: Tensor) -> Traced:
        if isinstance(node := x._data, Traced):
            if node.owner is self._owner or (node.owner in self._owners and not node.is_constant):
                return node
            if not node.is_constant:
                raise _escaped()
            x = Tensor(node.read(), x._spec)
        elif node is None:
            raise ValueError("a gradient read a tensor that it did not declare in `save`")
        if self.varies(x):
            if not x._is_variable and any(tape.follows(x) for tape in self._outer_tapes):
                self.is_reusable = False  # under the next gradient, the closure will hold another tensor
            key, kind = (id(x), 0), kinds.CAPTURED
        else:
            x = x._keep()
            key, kind = (id(x._data), id(x._spec)), kinds.CONSTANT
            x = Tensor(x._data, x._spec)
        if key not in self._known:
            self._known[key] = self.add(kind, x._spec, (), x)
        return self._known[key]

    def record(
        self,
        call: Call,
        inputs: Mapping[str, Tensor],
        buffers: Sequence[Any],
        attrs: Mapping[str, Any] | None,
    ) -> tuple[Traced | None, Sequence[Any]]:
        kernel = call.kernel
        names = inputs if registry.ANY_INPUT in kernel.inputs else kernel.inputs
        reads = tuple(name for name in names if name not in kernel.shape_only)
        # Nothing says that a user's kernel gives the same result twice.
        varies = kernel.name in registry.user_kernels or any(self.varies(inputs[name]) for name in reads)
        if not varies and not self._stays_unfolded(call, buffers):
            pairs = zip(inputs, buffers, strict=True)
            return None, [b.read() if isinstance(b, Traced) and name in reads else b for name, b in pairs]
        sources = {name: self.symbol(inputs[name]) for name in reads}
        specs = {name: x._spec for name, x in inputs.items()}
        frozen = {name: freeze(value) for name, value in attrs.items()} if attrs else {}
        payload = Kernel(call, specs, reads, frozen, context.chosen_backend())
        node = self.add(kinds.KERNEL, call.output, list(sources.values()), payload)
        node.seen, node.is_constant = [specs[name] for name in reads], not varies
        return node, [sources.get(name, buffer) for name, buffer in zip(inputs, buffers, strict=True)]

    def _stays_unfolded(self, call: Call, buffers: Sequence[Any]) -> bool:
        if call.kernel.name in FILL_KERNELS:
            return call.output.size > _LARGEST_FOLDED_FILL
        is_formula = call.kernel.is_view or isinstance(call.plan.geometry, Map)
        pending = [b for b in buffers if isinstance(b, Traced) and b.kind is kinds.KERNEL and b.is_constant]
        return is_formula and 0 < sum(len(ancestry(b)) for b in pending) < _MOST_UNFOLDED

    def moved(self, x: Tensor, device: str) -> Traced:
        if device == x.device:
            return self.symbol(x)
        if device != "cpu":
            registry.device_owner(device)  # refuses a device that there is not
        return self.add(kinds.MOVE, spec_of(x.shape, x.dtype, device), [self.symbol(x)])

    def stopped(self, x: Tensor) -> Traced:
        return self.add(kinds.STOP, x._spec, [self.symbol(x)])

    def with_rule(
        self, op: str, is_users: bool, xs: Sequence[Tensor], value: Tensor, rule: Callable[..., Any]
    ) -> Traced:
        payload = Rule(op, is_users, _RuleGraph(rule, self._owners))
        return self.add(kinds.CUSTOM, value._spec, [self.symbol(x) for x in (value, *xs)], payload)

    def copied(self, x: Tensor, shape: Any, dtype: Any, device: str | None) -> Tensor:
        x = stop_gradient(as_tensor(x, "tensor", keep_float64=dtype is not None))
        if dtype is not None and (wanted := as_dtype(dtype)) is not x.dtype:
            if wanted.kind == "f" and x.dtype.kind != "c":
                x = run_kernel("Cast", {"x": x}, {"dtype": wanted})
            else:  # which follows NumPy's rules, not those of a cast
                x = self.eagerly(tensor, (x,), {"dtype": wanted})
        if shape is not None:
            x = run_kernel("Reshape", {"x": x}, {"shape": resolve_shape(shape, x.shape)})
        return x.to(device or x.device)

    def assign(self, variable: Tensor, x: Tensor) -> None:
        self.add(kinds.ASSIGN, variable._spec, [self.symbol(x)], variable)
        self._known.pop((id(variable), 0), None)

    def each_call(self, function: Callable[[Changes], Any], spec: Spec | None = None) -> Tensor:
        spec = spec or spec_of((0,), FLOAT32)
        return Tensor(self.add(kinds.HOST_VALUE, spec, (), function), spec)

    def draws_from(self, generator: Any) -> Callable[[], Any]:
        generators, key = self._generators, id(generator)
        generators[key] = generator
        return lambda: generators[key]

    def _refuse_local_generators(self) -> None:
        """The function makes a new one at each call, where a replay would go on with the first."""
        alone = {0: object()}  # generators take no weak references
        if any(
            sys.getrefcount(self._generators[key]) <= sys.getrefcount(alone[0]) for key in self._generators
        ):
            raise TypeError(
                "tk.compile cannot repeat the making of a random generator: make it outside the function, "
                "or pass an integer seed"
            )

    def eagerly(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        return eager.record(self, function, args, kwargs)


class _RuleGraph:
    """A `custom_grad` rule for a replay under a tape. It is traced when it is first needed."""

    def __init__(self, rule: Callable[[Tensor], Any], owners: tuple[Owner, ...]) -> None:
        self._rule, self._owners = rule, owners
        self._traces: dict[Spec, tuple[Graph, Schedule, list[Any], trees.Structure]] = {}

    def __call__(self, outer: Values, dy: Tensor) -> Any:
        if (found := self._traces.get(dy._spec)) is None:
            trace = Trace(self._owners)
            graph, leaves, structure = trace.run(lambda: self._rule(trace.input(dy._spec)))
            found = graph, Schedule.of(graph), leaves, structure
            if trace.is_reusable:
                self._traces[dy._spec] = found
        graph, schedule, leaves, structure = found
        changes = Changes()
        values = {graph.inputs[0]: dy} | host_values(graph, changes)
        results = iter(schedule.run(ChainMap(values, outer), changes))
        changes.commit()
        return structure.unflatten([next(results) if isinstance(x, Node) else x for x in leaves])


def host_values(graph: Graph, changes: Changes) -> dict[Node, Tensor]:
    arrays = {node: node.payload(changes) for node in graph.of_kind(kinds.HOST_VALUE)}
    return {node: wrap(array) for node, array in arrays.items() if array is not None}
