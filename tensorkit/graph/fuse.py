"""From dataflow to the tasks of a replay: fused kernels, and whatever stays as it was."""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from typing import NamedTuple

from tensorkit.core.plan import Plan, Spec
from tensorkit.core.steps import Program
from tensorkit.geometry.fused import MAX_BUFFERS, MAX_LOADS, Constant
from tensorkit.graph import nodes as kinds
from tensorkit.graph.failures import bind_or_give_up
from tensorkit.graph.formulas import Formulas
from tensorkit.graph.fusible import Domain, call_of
from tensorkit.graph.groups import Group, Grouping
from tensorkit.graph.layers import with_epilogues
from tensorkit.graph.nodes import Fusion, Node, needed_for
from tensorkit.graph.rewrites import rewritten
from tensorkit.graph.simplify import Dataflow
from tensorkit.graph.transposes import with_fewer_transposes

_MOST_NODES = 512  # in one kernel, which a device's driver has to compile
# Large inputs and outputs of one kernel. They are all alive at once, and each is a stream to prefetch.
_MOST_LARGE, _LARGE_BYTES = 12, 1 << 20
_NAMED_OPS = 6


class Task(NamedTuple):
    """One node as it is, or a fused kernel."""

    inputs: list[Node]
    seen: list[Spec]
    outputs: list[Node]
    fusion: Fusion | None = None


def fuse(flow: Dataflow) -> tuple[Dataflow, list[Task]]:
    """The tasks, in an order in which they can run."""
    flow = rewritten(with_epilogues(with_fewer_transposes(flow)))
    grouping = Grouping(flow)
    units: dict[Group | Node, list[Node]] = defaultdict(list)
    items: dict[Node, list[Node]] = defaultdict(list)
    for node in flow.nodes:
        if node.kind is kinds.ITEM:
            items[node.inputs[0]].append(node)
        elif node.kind is not kinds.INPUT and node.kind is not kinds.CONSTANT:
            units[grouping.group(node) or node].append(node)

    # Last to first, since what a kernel must store is known once all its readers are made.
    needed, tasks = set(flow.outputs), list[Task]()
    programs: dict[object, Program] = {}  # repeated layers share theirs
    order = sorted(units.values(), key=lambda nodes: (grouping.level(nodes[0]), not grouping.group(nodes[0])))
    while order:
        nodes = order.pop()
        task: Task | None
        if not grouping.group(nodes[0]):
            outputs = [x for x in items.get(nodes[0], nodes) if x in needed]
            fusion = nodes[0].payload if nodes[0].kind is kinds.FINISHED else None
            task = Task(list(nodes[0].inputs), list(nodes[0].seen), outputs, fusion)
        else:
            nodes = needed_for([node for node in nodes if node in needed], nodes)
            task = _fused(nodes, [node for node in nodes if node in needed], grouping, programs)
        if task is None:
            order += [nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]]
        elif task.outputs:
            tasks.append(task)
            needed.update(task.inputs)
    return flow, _in_traced_order(tasks, flow.nodes)


def _fused(
    nodes: list[Node], outputs: list[Node], grouping: Grouping, programs: dict[object, Program]
) -> Task | None:
    """The task of some nodes of one group, or None if they are too many for a kernel."""
    if not nodes:
        return Task([], [], [])
    if len(nodes) > _MOST_NODES or len(outputs) >= MAX_BUFFERS:
        return None
    formulas = Formulas(_domain(nodes, grouping), nodes, grouping.costs)
    inputs = list(formulas.inputs)
    large = sum(node.spec.nbytes >= _LARGE_BYTES for node in (*inputs, *outputs))
    if len(inputs) + len(outputs) > MAX_BUFFERS or formulas.loads > MAX_LOADS or large > _MOST_LARGE:
        if len(nodes) > 1:
            return None
        formulas = Formulas(_domain(nodes, grouping), nodes, {})
        inputs = list(formulas.inputs)
    if len(formulas.taken) == 1 and nodes[0].kind is kinds.KERNEL:
        return Task(list(nodes[0].inputs), list(nodes[0].seen), outputs)
    backend, specs, first = call_of(nodes[0]).backend, [node.spec for node in inputs], outputs[0].spec
    assert backend is not None
    kernel = formulas.kernel(outputs)
    # 0.0 equals -0.0, so the kernel alone is not enough of a key.
    signs = [math.copysign(1, value.value) for value in kernel.values if isinstance(value, Constant)]
    if (program := programs.get(key := (backend, kernel, *specs, *signs))) is None:
        program = bind_or_give_up("Fused", backend, Plan(first.shape, first.dtype, kernel, 0, tuple(specs)))
        assert program is not None
        programs[key] = program
    names = list(dict.fromkeys(call_of(node).kernel.name for node in formulas.taken))
    name = f"Fused({', '.join(names[:_NAMED_OPS] + ['...'] * (len(names) > _NAMED_OPS))})"
    return Task(inputs, specs, outputs, Fusion(name, backend, program))


def _domain(nodes: list[Node], grouping: Grouping) -> Domain:
    """What these nodes need of their group's domain."""
    own = {grouping.domains[node] for node in nodes}
    group = grouping.group(nodes[0])
    assert group is not None
    return own.pop() if len(own) == 1 else group.domain


def _in_traced_order(tasks: list[Task], nodes: list[Node]) -> list[Task]:
    """As near as can be to the order of the function, which is what keeps few values alive."""
    position = {node: at for at, node in enumerate(nodes)}
    maker = {node: number for number, task in enumerate(tasks) for node in task.outputs}
    waits = [{maker[x] for x in task.inputs if x in maker} for task in tasks]
    followers = defaultdict(list)
    for number, earlier in enumerate(waits):
        for other in earlier:
            followers[other].append(number)
    ranks = [(position[task.outputs[0]], number) for number, task in enumerate(tasks)]
    ready, order = sorted(rank for rank in ranks if not waits[rank[1]]), []
    while ready:
        _, number = heapq.heappop(ready)
        order.append(tasks[number])
        for follower in followers[number]:
            waits[follower].remove(number)
            if not waits[follower]:
                heapq.heappush(ready, ranks[follower])
    assert len(order) == len(tasks)
    return order
