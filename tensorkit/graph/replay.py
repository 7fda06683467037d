"""Running a compiled function's tasks on buffers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from tensorkit.core import context, registry
from tensorkit.core.checks import named_errors
from tensorkit.core.plan import HOST, Spec
from tensorkit.core.registry import Backend
from tensorkit.core.selection import Call, is_offloaded
from tensorkit.core.steps import Program
from tensorkit.core.tensor import Tensor, move
from tensorkit.graph import memory
from tensorkit.graph import nodes as kinds
from tensorkit.graph.failures import DeviceFailedError, give_up
from tensorkit.graph.fuse import Task, fuse
from tensorkit.graph.nodes import Kernel, Node
from tensorkit.graph.simplify import Dataflow

Run = Callable[..., Sequence[Any]]  # from buffers to buffers


class _Step(NamedTuple):
    run: Run
    inputs: list[Node]
    outputs: list[Node]


class Replay:
    """From the buffers of a dataflow's inputs to those of its outputs, under the shapes of `specs`."""

    def __init__(self, flow: Dataflow, specs: Sequence[Spec]) -> None:
        flow, tasks = fuse(flow)
        self.constants = {node: node.payload._data for node in flow.nodes if node.kind is kinds.CONSTANT}
        self.tasks: list[Task] = []
        for task in tasks:
            if task.outputs[0].kind is kinds.MOVE and task.inputs[0] in self.constants:
                self.constants[task.outputs[0]] = _step(task).run(self.constants[task.inputs[0]])[0]
            else:
                self.tasks.append(task)
        self._flow = flow._replace(nodes=[])
        self._reshapes = [
            (at, _reshape(spec)) for at, (x, spec) in enumerate(zip(flow.outputs, specs, strict=True))
            if x.spec.shape != spec.shape
        ]  # fmt: skip
        # These outputs may be an input's own memory.
        self.may_alias = [at for at, x in enumerate(flow.outputs) if x.kind in (kinds.INPUT, kinds.ITEM)]
        self._run = self._wired(self._joined())
        self._run_profiled: Run | None = None

    def __call__(self, buffers: list[Any]) -> list[Any]:
        run = self._run
        if context.current.get().profiles:
            run = self._run_profiled = self._run_profiled or self._wired([*map(_timed, self.tasks)])
        outputs = list(run(*buffers))
        for at, reshape in self._reshapes:
            outputs[at] = reshape(outputs[at])
        return outputs

    def _joined(self) -> list[_Step]:
        """The steps, with each run of C launches as one."""
        last_reader = {x: number for number, task in enumerate(self.tasks) for x in task.inputs}
        last_reader |= dict.fromkeys(self._flow.outputs, len(self.tasks))
        steps, done = [], 0
        pairs = ((task, _native_program(task)) for task in self.tasks)
        for is_native, run in itertools.groupby(pairs, lambda pair: pair[1] is not None):
            tasks: list[Any] = list(run)
            done += len(tasks)
            if is_native:
                lasting = {x for task, _ in tasks for x in task.outputs if last_reader[x] >= done}
                steps.append(_Step(*memory.join(tasks, self.constants, lasting)))
            else:
                steps += [_step(task) for task, _ in tasks]
        return steps

    def _wired(self, steps: list[_Step]) -> Run:
        flow = self._flow
        if [(list(step.inputs), list(step.outputs)) for step in steps] == [([*flow.inputs], [*flow.outputs])]:
            return steps[0].run
        used = {*flow.outputs, *(x for step in steps for x in step.inputs)}
        constants = {node: buffer for node, buffer in self.constants.items() if node in used}
        made = [x for step in steps for x in step.outputs]
        slots = {node: slot for slot, node in enumerate([*flow.inputs, *constants, *made])}
        last_reader = {x: number for number, step in enumerate(steps) for x in step.inputs}
        finished: list[list[int]] = [[] for _ in steps]
        for x in set(made) - set(flow.outputs):
            finished[last_reader[x]].append(slots[x])
        wiring = [
            (s.run, [slots[x] for x in s.inputs], done) for s, done in zip(steps, finished, strict=True)
        ]
        return partial(_run_steps, wiring, list(constants.values()), [slots[x] for x in flow.outputs])


def _run_steps(
    wiring: list[tuple[Run, list[int], list[int]]], constants: list[Any], results: list[int], *inputs: Any
) -> list[Any]:
    buffers = [*inputs, *constants]
    for run, reads, finished in wiring:
        buffers += run(*[buffers[slot] for slot in reads])
        for slot in finished:
            buffers[slot] = None
    return [buffers[slot] for slot in results]


def _native_program(task: Task) -> Program | None:
    node = task.outputs[0]
    if task.fusion:
        program = task.fusion.program
    elif node.kind is kinds.KERNEL and not is_offloaded(node.payload.call):
        program = node.payload.call.program
    else:
        return None
    return program if program and memory.is_native(program) else None


def _step(task: Task) -> _Step:
    """A task that is called from Python."""
    node = task.outputs[0]
    run: Run
    if task.fusion:
        others = [x.spec for x in task.outputs[1:]]
        run = partial(_run_fused, task.fusion.program.runner(), task.fusion.backend, others)
    elif node.kind is kinds.MOVE:
        run = partial(_move, task.inputs[0].spec, node.spec.device)
    elif node.kind is kinds.ITEM:
        run = partial(
            _run_eager, node.inputs[0].payload.function, task.seen, [x.payload for x in task.outputs]
        )
    elif (call := node.payload.call).program and not is_offloaded(call):
        run = partial(_run_program, call.program.runner(), call)
    else:
        run = partial(_run_call, node.payload)
    pairs = enumerate(zip(task.inputs, task.seen, strict=True))
    if reshapes := [
        (at, _reshape(seen, x.spec.device)) for at, (x, seen) in pairs if x.spec.shape != seen.shape
    ]:
        run = partial(_run_reshaped, run, reshapes)
    return _Step(run, task.inputs, task.outputs)


def _timed(task: Task) -> _Step:
    """The same, with a record in the open profiles. An eager node's own kernels leave theirs."""
    step, node = _step(task), task.outputs[0]
    if task.fusion:
        name, backend = task.fusion.name, task.fusion.backend
    elif node.kind is kinds.KERNEL and node.payload.call.backend:
        name, backend = node.payload.call.kernel.name, node.payload.call.backend
    else:
        return step

    def run(*buffers: Any) -> Any:
        profiles = context.current.get().profiles
        return profiles[-1]._time(name, backend, node.spec.shape, partial(step.run, *buffers), profiles)

    return step._replace(run=run)


def _reshape(spec: Spec, device: str | None = None) -> Callable[[Any], Any]:
    if (device := device or spec.device) == HOST:
        return lambda array: array.reshape(spec.shape)
    return partial(registry.device_owner(device).reshape, shape=spec.shape)


def _run_reshaped(run: Run, reshapes: list[tuple[int, Callable[[Any], Any]]], *inputs: Any) -> Sequence[Any]:
    buffers = list(inputs)
    for at, reshape in reshapes:
        buffers[at] = reshape(buffers[at])
    return run(*buffers)


def _move(spec: Spec, device: str, buffer: Any) -> list[Any]:
    try:
        return [move(buffer, spec, device)]
    except Exception as error:
        give_up(registry.device_owner(spec.device if device == HOST else device), error)
        raise


def _run_fused(run: Callable[..., Any], backend: Backend, others: list[Spec], *buffers: Any) -> list[Any]:
    try:
        outputs = [backend._allocate(spec) for spec in others]
        return [run(*buffers, *outputs), *outputs]
    except Exception as error:
        give_up(backend, error)
        raise


def _run_program(run: Callable[..., Any], call: Call, *buffers: Any) -> list[Any]:
    try:
        return [run(*buffers)]
    except Exception as error:
        if call.fallback and call.fallback(error):
            raise DeviceFailedError from error
        with named_errors(call.kernel.op):
            raise


def _run_call(kernel: Kernel, *buffers: Any) -> list[Any]:
    """For a call with nothing to compute, and one that "auto" may send to a GPU and back."""
    call, read = kernel.call, dict(zip(kernel.reads, buffers, strict=True))
    inputs = [read.get(label) for label in kernel.specs]
    with named_errors(call.kernel.op):
        try:
            return [call.run(*inputs)]
        except Exception as error:
            if not (call.fallback and (instead := call.fallback(error))):
                raise
            return [instead.run(*inputs)]


def _run_eager(
    function: Callable[..., list[Tensor]], specs: list[Spec], items: list[int], *buffers: Any
) -> list[Any]:
    results = function(*map(Tensor, buffers, specs))
    return [results[at]._data for at in items]
