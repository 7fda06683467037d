"""Running part of a network: compiled stretches, and eager ones around the ops that read values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from tensorkit.core.runtime import use_backend
from tensorkit.graph.api import compile
from tensorkit.models import limits
from tensorkit.models.fields import ERRORS, located, show
from tensorkit.models.network import Node, Nodes, Ref, in_order, settings, static_nodes

_INPUTS_PER_STEP = 8  # a node with many inputs counts as several
_MAX_COMPILED = 16  # stretches of one plan. Each repeats the shape arithmetic that it needs

# The value of everything on a branch that was not taken. tk.compile passes it through as any other string.
DEAD = "not taken"


class _Step(NamedTuple):
    node: Node
    run: Callable[..., Any]
    needs: list[Ref]  # its inputs, then its guards
    outputs: list[Ref]  # those that are read
    finished: list[Ref]  # what nothing reads after it


def _on_host(run: Callable[..., Any], *inputs: Any) -> Any:
    with use_backend("numpy"):
        return run(*inputs)


def _needs(node: Node) -> list[Ref]:
    return [*node.inputs, *((guard, 0) for guard in node.guards)] if node.guards else node.inputs


class _Stretch:
    """Nodes in order, as a function from the values of `inputs` to those of `outputs`."""

    _keeps_own_state = True  # see graph/arguments.py

    def __init__(self, order: list[Node], outputs: list[Ref], plan: Plan) -> None:
        self.outputs = outputs
        last = {ref: at for at, node in enumerate(order) for ref in _needs(node)}
        last |= dict.fromkeys(outputs, len(order))
        self._constants = {ref: plan.constants[ref] for ref in last if ref in plan.constants}
        made: dict[str, list[Ref]] = {node.name: [] for node in order}
        finished: list[list[Ref]] = [[] for _ in range(len(order) + 1)]
        self.inputs: list[Ref] = []
        for ref, at in last.items():
            finished[at].append(ref)
            if ref[0] in made and ref not in plan.given:
                made[ref[0]].append(ref)
            elif ref not in self._constants:
                self.inputs.append(ref)
        self._steps = []
        for node, done in zip(order, finished, strict=False):
            assert node.run is not None
            run = partial(_on_host, node.run) if node.name in plan.on_host else node.run
            self._steps.append(_Step(node, run, _needs(node), made[node.name], done))
        self._cost = 1 + len(order) + sum(len(step.needs) for step in self._steps) // _INPUTS_PER_STEP
        self._static = plan.static

    def run(self, *inputs: Any) -> list[Any]:
        limits.count_steps(self._cost)
        values = self._constants | dict(zip(self.inputs, inputs, strict=True))
        sizes: dict[Ref, int] = {}
        held = 0
        for node, run, needs, outputs, finished in self._steps:
            arguments = [values[ref] for ref in needs]
            try:
                if not node.traits.merges and any(x is DEAD for x in arguments):
                    values |= dict.fromkeys(outputs, DEAD)
                else:
                    results = run(*arguments[: len(node.inputs)])
                    results = results if type(results) is list else [results]
                    for ref in outputs:
                        if ref[1] >= len(results):
                            raise ValueError(f"it has no output {ref[1]}")
                        values[ref] = y = results[ref[1]]
                        size = 0 if arguments and y is arguments[0] else getattr(y, "size", 0)
                        held += size
                        if node.name not in self._static:  # a trace keeps its constants
                            sizes[ref] = size
                    limits.check_held(held)
            except ERRORS as error:
                raise located(error, f"node {show(node.name)} ({node.op})") from error
            for ref in finished:
                del values[ref]
                held -= sizes.get(ref, 0)
        return [values[ref] for ref in self.outputs]


class Plan:
    """A function from the values of `given` to those of `wanted`.

    `is_steady` says that the given shapes are likely to come again, so that even light work is compiled.
    """

    def __init__(
        self, nodes: Nodes, given: Sequence[Ref], wanted: Sequence[Ref], is_steady: bool = True
    ) -> None:
        self._inputs, self._outputs, self.given = list(given), list(wanted), set(given)
        order = in_order(nodes, [ref[0] for ref in wanted if ref not in self.given], self.given)
        if missing := [node for node in order if node.run is None and node.value is None]:
            if missing[0].op == "Placeholder":
                raise ValueError(f"the input {show(missing[0].name)} is missing")
            raise ValueError(f"node {show(missing[0].name)} has a value only inside its loop")
        self.constants = {
            (node.name, 0): node.value
            for node in order
            if node.value is not None and (node.name, 0) not in self.given
        }
        self.static = static = static_nodes(order, self.given)
        self.on_host = settings(order, static)
        order = [node for node in order if node.run is not None]
        self._check_outputs(order)
        self._stretches = self._joined(self._cut(order, static, is_steady))

    def _check_outputs(self, order: list[Node]) -> None:
        running = {node.name for node in order}
        for ref in (*self._outputs, *(ref for node in order for ref in _needs(node))):
            if ref[0] not in running and ref not in self.constants and ref not in self.given:
                raise ValueError(f"node {show(ref[0])} has no output {ref[1]}")

    def _cut(self, order: list[Node], static: set[str], is_steady: bool) -> list[tuple[list[Node], bool]]:
        """The stretches, and whether to compile each. Odd levels hold the nodes that cannot be traced."""
        level_of: dict[str, int] = {}
        levels: dict[int, list[Node]] = defaultdict(list)
        for node in order:
            level = max([level_of.get(name, 0) for name in node.sources()], default=0)
            read = [node.inputs[at] for at in node.reads]
            is_eager = node.traits.is_eager or any(ref[0] not in static or ref in self.given for ref in read)
            level_of[node.name] = level = level + (level % 2 != is_eager)
            levels[level].append(node)
        stretches: list[tuple[list[Node], bool]] = []
        room = _MAX_COMPILED
        for level, members in sorted(levels.items()):
            # Shapes after an eager node may be new at every call, and tracing costs more than light ops do.
            is_worth_it = (is_steady and level == 0) or any(node.traits.is_heavy for node in members)
            if level % 2 == 0 and is_worth_it and room:
                room -= 1
                stretches.append((self._with_static(members, order, static), True))
            elif stretches and not stretches[-1][1]:
                stretches[-1][0].extend(members)
            else:
                stretches.append((members, False))
        return stretches

    def _with_static(self, members: list[Node], order: list[Node], static: set[str]) -> list[Node]:
        """With the static nodes that they need: as an argument, a shape could not be read in a trace."""
        names = {node.name for node in members}
        for node in reversed(order):
            if node.name in names:
                names.update(ref[0] for ref in node.inputs if ref[0] in static and ref not in self.given)
        return [node for node in order if node.name in names]

    def _joined(
        self, stretches: list[tuple[list[Node], bool]]
    ) -> list[tuple[Callable[..., list[Any]], _Stretch, set[Ref]]]:
        joined = []
        needed = dict.fromkeys(self._outputs)
        for members, is_compiled in reversed(stretches):
            names = {node.name for node in members}
            outputs = [ref for ref in needed if ref[0] in names and ref not in self.given]
            stretch = _Stretch(members, outputs, self)
            finished = {ref for ref in stretch.inputs if ref not in needed}
            for ref in outputs:
                del needed[ref]
            needed |= dict.fromkeys(stretch.inputs)
            joined.append((compile(stretch.run) if is_compiled else stretch.run, stretch, finished))
        return joined[::-1]

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        values = dict(zip(self._inputs, inputs, strict=True))
        for run, stretch, finished in self._stretches:
            values.update(zip(stretch.outputs, run(*[values[ref] for ref in stretch.inputs]), strict=True))
            for ref in finished:
                del values[ref]
        return [values[ref] if ref in values else self.constants[ref] for ref in self._outputs]
