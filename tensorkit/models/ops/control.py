"""Ops that pass values on, choose between them, or call functions."""

from typing import Any

from tensorkit.core.tensor import Tensor
from tensorkit.models.control_flow import Subgraph, identities, is_true, repeat
from tensorkit.models.definitions import Number, op
from tensorkit.models.ops.shapes import integers
from tensorkit.models.planning import DEAD

_SCHEDULING = ("parallel_iterations", "output_shapes", "config", "config_proto", "executor_type")


@op("Identity", "Snapshot", "Exit", "NextIteration", "LoopCond", takes_lists=True)
@op("PlaceholderWithDefault", unused=("shape",))
def identity(x: Any) -> Any:
    return x


op("IdentityN", takes_lists=True)(identities)


@op("Enter", takes_lists=True, unused=("is_constant", *_SCHEDULING))
def enter(x: Any, *, frame_name: str) -> Any:
    return x


@op("NoOp")
def no_op() -> list[None]:
    return [None]  # for the nodes that wait for it


@op("Assert", unused=("summarize",))
def check(condition: Number, *data: Tensor) -> list[None]:
    if not condition:
        raise ValueError("the model's assertion failed")
    return [None]


@op("Switch", takes_lists=True)
def switch(x: Any, condition: Number) -> list[Any]:
    return [DEAD, x] if condition else [x, DEAD]


@op("Merge", takes_lists=True, merges=True, unused=("N",))
def merge(*xs: Any) -> list[Any]:
    return next(([x, integers(at)] for at, x in enumerate(xs) if x is not DEAD), [DEAD, DEAD])


@op("If", "StatelessIf", takes_lists=True, is_eager=True, unused=_SCHEDULING)
def branch(condition: Tensor, *inputs: Any, then_branch: Subgraph, else_branch: Subgraph) -> list[Any]:
    return (then_branch if is_true(condition) else else_branch)(inputs)


@op("While", "StatelessWhile", takes_lists=True, is_eager=True, unused=_SCHEDULING)
def loop(*inputs: Any, cond: Subgraph, body: Subgraph) -> list[Any]:
    return repeat(cond, body, list(inputs))


@op("PartitionedCall", "StatefulPartitionedCall", takes_lists=True, is_eager=True, unused=_SCHEDULING)
def call(*inputs: Any, f: Subgraph) -> list[Any]:
    return f(inputs)
