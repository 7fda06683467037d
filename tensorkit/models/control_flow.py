"""Loops, branches and calls. Each runs in Python, around plans of its own."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from tensorkit.core.tensor import Tensor
from tensorkit.models import limits
from tensorkit.models.fields import show
from tensorkit.models.network import Node, Nodes, Ref, Traits
from tensorkit.models.planning import Plan

EAGER = Traits(is_eager=True)


class Subgraph:
    """Part of a network as a function. It is planned at its first call, when the network is complete."""

    def __init__(self, nodes: Nodes, inputs: list[Ref], outputs: list[Ref]) -> None:
        self.nodes, self.inputs, self.outputs = nodes, inputs, outputs

    @functools.cached_property
    def _plan(self) -> Plan:
        return Plan(self.nodes, self.inputs, self.outputs, is_steady=False)

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        if len(inputs) != len(self.inputs):
            raise ValueError(f"its function takes {len(self.inputs)} inputs, got {len(inputs)}")
        with limits.nested():
            limits.count_steps(1 + len(inputs))
            return self._plan(inputs)


def is_true(condition: Any) -> bool:
    if not isinstance(condition, Tensor):
        raise TypeError("a condition must be a tensor")
    return bool(condition.item()) if condition.ndim == 0 else condition.size > 0


def repeat(
    condition: Callable[[list[Any]], list[Any]], body: Callable[[list[Any]], list[Any]], state: list[Any]
) -> list[Any]:
    while is_true(next(iter(condition(state)), None)):
        limits.count_iterations(1)
        state = body(state)
    return state


def _run_frame(condition: Subgraph, body: Subgraph, count: int, *inputs: Any) -> list[Any]:
    """The first `count` inputs change. The body has each twice: from its Merge and from its Switch."""
    fixed = list(inputs[count:])
    return repeat(
        lambda state: condition(state + fixed), lambda state: body(state + state + fixed), [*inputs[:count]]
    )


def identities(*xs: Any) -> list[Any]:
    return list(xs)


def close_loops(nodes: Nodes, frames: dict[str, str]) -> None:
    """Make one node of each loop that is spelled Enter, Merge, Switch, NextIteration and Exit.

    `frames` names the loop of each Enter node. What is left of a loop's own nodes has no inputs, so the graph
    has no cycle afterwards.
    """
    readers: dict[Ref, list[Node]] = defaultdict(list)
    for node in nodes.values():
        for ref in node.inputs:
            readers[ref].append(node)
    enters: dict[str, list[Node]] = defaultdict(list)
    for name, frame in frames.items():
        enters[frame].append(nodes[name])
    for frame, members in enters.items():
        _close_loop(nodes, readers, frame, members)
    if stray := [node for node in nodes.values() if node.op == "Exit" and node.run is None]:
        raise ValueError(f"node {show(stray[0].name)} (Exit) belongs to no loop")


def _through_identities(nodes: Nodes, ref: Ref) -> Node:
    node = nodes[ref[0]]
    for _ in range(limits.MAX_DEPTH):
        if node.op == "Identity" and node.inputs:
            node = nodes[node.inputs[0][0]]
    return node


def _cut_off(node: Node) -> None:
    """The loop will give this node's values."""
    node.inputs, node.guards, node.reads, node.run = [], (), (), None


def _close_loop(nodes: Nodes, readers: dict[Ref, list[Node]], frame: str, enters: list[Node]) -> None:
    name = f"{frame}/loop"
    while name in nodes:
        name += "'"
    starts: list[Ref] = []
    merges, switches, updates, fixed, conditions = [], [], [], [], set()
    for enter in enters:
        ref = enter.name, 0
        variables = [
            (merge, update)
            for merge in readers[ref]
            if merge.op == "Merge" and len(merge.inputs) == 2
            for update in merge.inputs
            if nodes[update[0]].op == "NextIteration"
        ]
        for merge, update in variables:
            found = [
                node
                for node in readers[merge.name, 0]
                if node.op == "Switch"
                and node.inputs
                and _through_identities(nodes, node.inputs[1]).op == "LoopCond"
            ]
            if len(found) > 1:
                raise ValueError(f"loop {show(frame)}: node {show(merge.name)} has several Switch nodes")
            for switch in found:
                conditions.add(_through_identities(nodes, switch.inputs[1]).name)
                for node in readers[switch.name, 0]:
                    for last in readers[node.name, 0] if node.op == "Identity" else [node]:
                        if last.op == "Exit":
                            last.inputs, last.run = [(name, len(starts))], identities
                _cut_off(switch)
            starts.append(enter.inputs[0])
            merges.append((merge.name, 0))
            switches.append((found[0].name, 1) if found else merges[-1])
            updates.append(update)
            _cut_off(merge)
        source = nodes[enter.inputs[0][0]]
        if variables or source.value is None or source.guards:  # a constant stays one inside the loop
            fixed.append((ref, enter.inputs[0]))
            _cut_off(enter)
    if len(conditions) != 1:
        raise ValueError(f"loop {show(frame)} must have one LoopCond, got {len(conditions)}")
    inner = [ref for ref, _ in fixed]
    condition = Subgraph(nodes, merges + inner, [(conditions.pop(), 0)])
    body = Subgraph(nodes, merges + switches + inner, updates)
    run = functools.partial(_run_frame, condition, body, len(starts))
    nodes[name] = Node(name, "loop", starts + [outer for _, outer in fixed], run, traits=EAGER)
