"""Joining C launches into one sequence, whose temporaries share an arena."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from tensorkit.core.plan import Spec, round_up
from tensorkit.core.steps import Program, Step
from tensorkit.graph.fuse import Task
from tensorkit.graph.nodes import Node
from tensorkit.system.extension import native

_ALIGNMENT = 64


def is_native(program: Program) -> bool:
    """Whether a program can run without Python."""
    return bool(native) and all(
        isinstance(s, Step) and type(s.launch) is native.Launch for s in program.steps
    )


def join(
    tasks: Sequence[tuple[Task, Program]], constants: Mapping[Node, Any], lasting: Collection[Node]
) -> tuple[Callable[..., list[Any]], list[Node], list[Node]]:
    """A function that runs the tasks, with the nodes that it takes and those of `lasting` that it gives."""
    made = {node: node.spec for task, _ in tasks for node in task.outputs}
    read = dict.fromkeys(x for task, _ in tasks for x in task.inputs if x not in made)
    inputs, outputs = [x for x in read if x not in constants], [x for x in made if x in lasting]
    arrays: dict[object, Any] = {x: constants[x] for x in read if x in constants}
    temporaries: dict[object, Spec] = {x: spec for x, spec in made.items() if x not in lasting}
    steps: list[tuple[Any, list[object]]] = []
    for number, (task, program) in enumerate(tasks):
        names: dict[int, object] = dict(enumerate([*task.inputs, *task.outputs[1:]]))
        names |= {slot: (number, slot) for slot in (*program.constants, *program.written)}
        names[program.result] = task.outputs[0]
        arrays |= {names[slot]: array for slot, array in program.constants.items()}
        temporaries |= {names[slot]: spec for slot, spec in program.temporaries.items()}
        for step in program.steps:
            assert isinstance(step, Step)
            steps.append((step.launch, [names[slot] for slot in (step.output, *step.inputs)]))
    offsets = place([names for _, names in steps], {name: spec.nbytes for name, spec in temporaries.items()})
    slots = {name: slot for slot, name in enumerate([*inputs, *outputs, *arrays, *temporaries])}
    sequence = native.Sequence(
        [(launch, [slots[name] for name in names]) for launch, names in steps],
        [x.spec for x in inputs],
        [x.spec for x in outputs],
        list(arrays.values()),
        [(spec, offsets[name]) for name, spec in temporaries.items()],
    )
    return sequence, inputs, outputs


def place(steps: Sequence[Sequence[object]], sizes: Mapping[object, int]) -> dict[object, int]:
    """An offset for each buffer in `sizes`, such that no two overlap between their first and last steps."""
    last = {name: number for number, names in enumerate(steps) for name in names if name in sizes}
    offsets: dict[object, int] = {}
    gaps: list[tuple[int, int]] = []  # the begin and end of each, in order. None touches another or the top
    top = 0
    for number, names in enumerate(steps):
        own = {name: round_up(sizes[name], _ALIGNMENT) for name in names if name in sizes}
        for name, size in own.items():
            if name in offsets:
                continue
            fitting = [(end - begin, at) for at, (begin, end) in enumerate(gaps) if end - begin >= size]
            if not fitting:
                offsets[name], top = top, top + size
                continue
            begin, end = gaps.pop(at := min(fitting)[1])
            offsets[name] = begin
            gaps[at:at] = [(begin + size, end)] if begin + size < end else []
        for name, size in own.items():
            if last[name] != number:
                continue
            begin, end = offsets[name], offsets[name] + size
            at = bisect.bisect(gaps, (begin, end))
            if at < len(gaps) and gaps[at][0] == end:
                end = gaps.pop(at)[1]
            if at and gaps[at - 1][1] == begin:
                begin = gaps.pop(at := at - 1)[0]
            if end == top:
                top = begin
            else:
                gaps.insert(at, (begin, end))
    return offsets
