"""What a model file may ask for. docs/models.md states each limit."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from contextvars import ContextVar

from tensorkit.core import limits

MAX_JSON_BYTES = 64 << 20
MAX_WEIGHT_BYTES = 4 << 30  # after decoding
MAX_NODES = 100_000
MAX_DEPTH = 8  # of loops, functions and models inside each other
MAX_ITEMS = 10_000  # of one list of tensors, or of one node's outputs
MAX_WEIGHTS_OF_LAYER = 256
MAX_ITERATIONS = 10_000  # of all the loops in a call
MAX_STEPS = 1_000_000  # nodes run in a call
# A tensor may hold this many values, or `MAX_GROWTH` times as many as the call's inputs if that is more.
MAX_ELEMENTS = 1 << 27
MAX_GROWTH = 1024
MAX_HELD = 4  # tensors of that size, or their like, at one time


class Budget:
    """What is left to one call of a model."""

    def __init__(self) -> None:
        self.iterations, self.steps, self.depth = MAX_ITERATIONS, MAX_STEPS, 0


_budget: ContextVar[Budget] = ContextVar("tensorkit_model_budget")


@contextlib.contextmanager
def one_call(input_elements: int) -> Iterator[None]:
    budget = _budget.set(Budget())
    size = limits.max_elements.set(max(MAX_ELEMENTS, MAX_GROWTH * input_elements))
    try:
        yield
    finally:
        limits.max_elements.reset(size)
        _budget.reset(budget)


def count_steps(count: int) -> None:
    budget = _budget.get()
    budget.steps -= count
    if budget.steps < 0:
        raise ValueError(f"the call has run more nodes than the limit of {MAX_STEPS:,}")


def count_iterations(count: int) -> None:
    budget = _budget.get()
    budget.iterations -= count
    if budget.iterations < 0:
        raise ValueError(f"the loops have run past the limit of {MAX_ITERATIONS:,} iterations")


@contextlib.contextmanager
def nested() -> Iterator[None]:
    budget = _budget.get()
    check_depth(budget.depth + 1)
    budget.depth += 1
    try:
        yield
    finally:
        budget.depth -= 1


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"loops, functions or models are nested past the limit of {MAX_DEPTH}")


def check_nodes(count: int) -> None:
    if count > MAX_NODES:
        raise ValueError(f"there are more nodes than the limit of {MAX_NODES:,}")


def check_items(count: int) -> int:
    if not 0 <= count <= MAX_ITEMS:
        raise ValueError(f"a list of tensors must hold from 0 to the limit of {MAX_ITEMS:,}, got {count:,}")
    return count


def check_input(shape: Sequence[int | None]) -> None:
    if math.prod(n for n in shape if n) > MAX_ELEMENTS:
        raise ValueError(f"shape {shape} is past the limit of {MAX_ELEMENTS:,} elements")


def check_held(count: int) -> None:
    if count > (most := MAX_HELD * limits.max_elements.get()):
        raise ValueError(f"the tensors held at one time are past the limit of {most:,} elements")


def check_shape(shape: Sequence[int]) -> None:
    """For an array that is made outside a kernel. Kernels' results are checked as they are planned."""
    limits.check_elements(tuple(shape), math.prod(n for n in shape if n))
