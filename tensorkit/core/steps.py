"""What a binder returns: the launches that compute a planned call, and the buffers between them.

A `Program` is data. An eager call runs it and lets each launch allocate its output. A caller that
plans memory can join programs with `Builder.add`, and give `Program.execute` a place for every buffer.

    build = Builder(2)
    a, b = build.inputs
    parts = build.add(split_product, a, b)
    return build.program(build.add(add_parts, parts))
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from tensorkit.core.plan import Spec
from tensorkit.system.extension import native

Run: TypeAlias = Callable[..., Any]  # input buffers in, the output buffer out
Slot: TypeAlias = int  # a buffer of a program. Its inputs come first
# Each step's launch or check, a way to pick its inputs, its output, and the temporaries that it reads last.
_Schedule: TypeAlias = list[tuple[Any, Callable[[Any], Sequence[Any]], Slot | None, list[Slot]]]


class Launch(Protocol):
    """One kernel, with all but its buffers settled."""

    @property
    def output(self) -> Spec: ...

    def __call__(self, *inputs: Any) -> Any:
        """Write a new buffer, and return it."""

    def into(self, out: Any, /, *inputs: Any) -> None:
        """Write `out`, which must not overlap an input."""


class Step(NamedTuple):
    """A launch and its buffers. Several steps may each write a part of one output."""

    launch: Launch
    inputs: tuple[Slot, ...]
    output: Slot


class Check(NamedTuple):
    """A step that looks at values, such as indices, and raises if the call cannot go on."""

    function: Callable[..., None]
    inputs: tuple[Slot, ...]


class Program:
    """Steps in order. `constants` were filled when the plan was bound, and the steps fill `written`."""

    __slots__ = ("_run", "_schedule", "arity", "constants", "result", "steps", "written")

    def __init__(
        self,
        arity: int,
        steps: tuple[Step | Check, ...],
        constants: dict[Slot, Any],
        written: dict[Slot, Spec],
        result: Slot,
    ) -> None:
        self.arity = arity
        self.steps = steps
        self.constants = constants
        self.written = written
        self.result = result
        freed = _freed(steps, written, [result])
        self._schedule: _Schedule = [
            (step[0], _picker(step.inputs), step.output if isinstance(step, Step) else None, slots)
            for step, slots in zip(steps, freed, strict=True)
        ]
        # These do not refer to the program, so reference counting frees its tables.
        self._run: Run
        if len(steps) == 1 and isinstance(only := steps[0], Step) and not constants:
            run = only.launch.function if isinstance(only.launch, Function) else only.launch
            pick = _picker(only.inputs)
            self._run = run if only.inputs == tuple(range(arity)) else lambda *inputs: run(*pick(inputs))
        elif native:
            self._run = _native_schedule(arity, steps, constants, written, [result])
        else:
            self._run = partial(_run_eagerly, self._schedule, constants, result)

    @property
    def output(self) -> Spec:
        return self.written[self.result]

    @property
    def temporaries(self) -> dict[Slot, Spec]:
        return {slot: spec for slot, spec in self.written.items() if slot != self.result}

    def runner(self) -> Run:
        """The quickest way to call this program. For a single launch it is that launch."""
        return self._run

    def execute(self, buffers: dict[Slot, Any]) -> Any:
        """Run on the inputs in `buffers`. It may also hold written slots; the rest are allocated."""
        return _execute(self._schedule, buffers | self.constants, self.result)


def _freed(
    steps: Sequence[Step | Check], written: dict[Slot, Spec], kept: Sequence[Slot]
) -> list[list[Slot]]:
    """For each step, the temporaries that it reads last."""
    freed: list[list[Slot]] = [[] for _ in steps]
    for slot, index in {slot: index for index, step in enumerate(steps) for slot in step.inputs}.items():
        if slot in written and slot not in kept:
            freed[index].append(slot)
    return freed


def _native_schedule(
    arity: int,
    steps: Sequence[Step | Check],
    constants: dict[Slot, Any],
    written: dict[Slot, Spec],
    results: Sequence[Slot],
) -> Run:
    """`_run_eagerly` in the extension. A call gives the first of the results."""
    writers = Counter(step.output for step in steps if isinstance(step, Step))
    entries = []
    for step, freed in zip(steps, _freed(steps, written, results), strict=True):
        run, output = step[0], step.output if isinstance(step, Step) else None
        is_plain = isinstance(run, Function) and output is not None and writers[output] == 1
        entries.append((run[0] if is_plain else run, step.inputs, output, freed))  # type: ignore[index]
    slots = [constants.get(slot) for slot in range(max([arity - 1, *constants, *written]) + 1)]
    schedule: Run = native.Schedule(arity, entries, slots, results[0])
    return schedule


def _picker(slots: tuple[Slot, ...]) -> Callable[[Any], Sequence[Any]]:
    """A quick way to take those slots' buffers, as a sequence also if there is only one."""
    if len(slots) > 1:
        return operator.itemgetter(*slots)
    return (lambda buffers: (buffers[slots[0]],)) if slots else lambda buffers: ()


def _run_eagerly(schedule: _Schedule, constants: dict[Slot, Any], result: Slot, *inputs: Any) -> Any:
    buffers = constants.copy()
    for slot, buffer in enumerate(inputs):
        buffers[slot] = buffer
    return _execute(schedule, buffers, result)


def _execute(schedule: _Schedule, buffers: dict[Slot, Any], result: Slot) -> Any:
    for launch, pick, output, freed in schedule:
        if output is None:
            launch(*pick(buffers))
        elif output in buffers:
            launch.into(buffers[output], *pick(buffers))
        else:
            buffers[output] = launch(*pick(buffers))
        for slot in freed:  # so that the next step can reuse a temporary's memory
            del buffers[slot]
    return buffers[result]


class Builder:
    """Joins programs into one."""

    def __init__(self, arity: int) -> None:
        self.inputs = tuple(range(arity))
        self._steps: list[Step | Check] = []
        self._constants: dict[Slot, Any] = {}
        self._written: dict[Slot, Spec] = {}

    def constant(self, buffer: Any) -> Slot:
        slot = self._next_slot()
        self._constants[slot] = buffer
        return slot

    def add(self, program: Program, *inputs: Slot, into: Slot | None = None) -> Slot:
        """Append a program's steps. Gives the slot of its result, which is `into` or a new one."""
        if len(inputs) != program.arity:
            raise RuntimeError(f"the program takes {program.arity} inputs, got {len(inputs)}")
        slots = dict(enumerate(inputs))
        slots.update({slot: self.constant(buffer) for slot, buffer in program.constants.items()})
        for slot, spec in program.written.items():
            slots[slot] = into if into is not None and slot == program.result else self._next_slot()
            self._written.setdefault(slots[slot], spec)
        for step in program.steps:
            read = tuple(slots[slot] for slot in step.inputs)
            self._steps.append(
                Step(step.launch, read, slots[step.output])
                if isinstance(step, Step)
                else Check(step[0], read)
            )
        return slots[program.result]

    def check(self, function: Callable[..., None], *inputs: Slot) -> None:
        self._steps.append(Check(function, inputs))

    def program(self, result: Slot) -> Program:
        return Program(len(self.inputs), tuple(self._steps), self._constants, self._written, result)

    def schedule(self, results: Sequence[Slot]) -> Run:
        """The steps as the extension runs them, for a caller that wants several of their buffers."""
        return _native_schedule(len(self.inputs), self._steps, self._constants, self._written, results)

    def _next_slot(self) -> Slot:
        return len(self.inputs) + len(self._constants) + len(self._written)


def single(launch: Launch, arity: int) -> Program:
    """The program of one launch."""
    return Program(arity, (Step(launch, tuple(range(arity)), arity),), {}, {arity: launch.output}, arity)


def chain(passes: Sequence[Program]) -> Program:
    """Give the first pass the inputs, and each further one the output of the pass before."""
    build = Builder(passes[0].arity)
    slot = build.add(passes[0], *build.inputs)
    for later in passes[1:]:
        slot = build.add(later, slot)
    return build.program(slot)


def through_table(fill: Program, levels: Any, look_up: Program, source: Slot) -> Program:
    """`fill` makes a table from the inputs and `levels`. `look_up` takes one input and that table."""
    build = Builder(fill.arity - 1)
    table = build.add(fill, *build.inputs, build.constant(levels))
    return build.program(build.add(look_up, source, table))


def with_fixed_input(program: Program, slot: Slot, buffer: Any) -> Program:
    """Run now the steps that depend only on that input, which is always `buffer`, and keep their results."""
    constants, written, later = dict(program.constants), dict(program.written), []
    known = {slot: buffer}
    for step in program.steps:
        if (
            isinstance(step, Step)
            and step.inputs
            and known.keys() >= set(step.inputs)
            and step.output != program.result
        ):
            known[step.output] = step.launch(*(known[read] for read in step.inputs))
            del written[step.output]
        else:
            later.append(step)
    constants |= {
        read: known[read] for step in later for read in step.inputs if read in known and read != slot
    }
    return Program(program.arity, tuple(later), constants, written, program.result)


class Branch(NamedTuple):
    """A launch whose program depends on values that a plan does not see, such as whether a filter is flat."""

    choose: Callable[..., Program]  # takes the input buffers
    output: Spec
    nbytes: int = 0  # the most that `choose` may come to keep, for the call cache to count

    def __call__(self, *inputs: Any) -> Any:
        return self.choose(*inputs)._run(*inputs)

    def into(self, out: Any, /, *inputs: Any) -> None:
        program = self.choose(*inputs)
        program.execute({**dict(enumerate(inputs)), program.result: out})


class Function(NamedTuple):
    """A launch that is a Python function and allocates its own output: a NumPy kernel, or a user's."""

    function: Run
    output: Spec
    inner: Program | None = None  # one that the function runs, so that the caches count its tables

    def __call__(self, *inputs: Any) -> Any:
        return self.function(*inputs)

    def into(self, out: Any, /, *inputs: Any) -> None:
        if not isinstance(out, np.ndarray):
            raise TypeError("a kernel written in Python can only write into a buffer on the host")
        out.reshape(self.output.shape)[...] = self.function(*inputs)
