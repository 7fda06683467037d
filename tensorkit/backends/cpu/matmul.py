"""Matrix products. NumPy's BLAS is not used: its threads and ours would spin against each other."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tensorkit.backends.cpu.boundary import Table, launch
from tensorkit.backends.cpu.direct import direct, is_direct, rows_as_window
from tensorkit.backends.cpu.epilogue import PLAIN, Ending, taken_apart
from tensorkit.core.dtypes import FLOAT32, FLOAT64
from tensorkit.core.plan import AnyPlan, Plan, Spec, spec_of
from tensorkit.core.registry import binder
from tensorkit.core.steps import Program
from tensorkit.geometry.conv import Sweep, plain_sweeps
from tensorkit.geometry.epilogue import PRODUCT, Finished
from tensorkit.geometry.matmul import Product

_SMALL = 256  # multiplications in a product that is cheaper to do than to set up
_SHORT_ROW = 8
# Multiplications in a float64 product. BLAS is quicker at any size, but its threads can take a millisecond to
# win their cores from ours.
_MOST_DOUBLES = 1 << 26


@binder("cpu", "BatchMatMul")
def _matmul(plan: Plan[Product]) -> Program | None:
    g, (a, b) = plan.geometry.merged(), plan.inputs
    if plan.dtype is FLOAT32:
        return multiply(plan, g, plan.inputs)
    most = _SMALL if 1 in (g.rows, g.columns) else _MOST_DOUBLES
    if plan.dtype is a.dtype is b.dtype is FLOAT64 and g.rows * g.depth * g.columns <= most:
        return _plain("plain_double_product", plan, plan.inputs, g)
    return None


def _plain(name: str, out: AnyPlan | Spec, inputs: Sequence[Spec], g: Product, splits: int = 1) -> Program:
    b_depth_step, b_column_step = (1, g.depth) if g.transpose_b else (g.columns, 1)
    return launch(
        name,
        out,
        {"a": inputs[0], "b": inputs[1]},
        {"stack": _stack_columns(g.stack_table())},
        **_sizes(g),
        b_depth_step=b_depth_step,
        b_column_step=b_column_step,
        splits=splits,
        dtype=out.dtype,
    )


@binder("cpu", PRODUCT)
def _finished_matmul(finished: Plan[Finished[Product]]) -> Program:
    plan, ending = taken_apart(finished)
    return multiply(plan, plan.geometry.merged(), plan.inputs, ending)


def multiply(plan: AnyPlan, g: Product, inputs: Sequence[Spec], ending: Ending = PLAIN) -> Program:
    # A vector has the same memory either way, so it takes the form that reads fastest.
    g = g._replace(
        transpose_a=g.transpose_a and g.rows > 1 and g.depth > 1,
        transpose_b=g.transpose_b and g.columns > 1 and g.depth > 1,
    )
    if (g.rows == 1 and g.transpose_b) or (g.columns == 1 and g.transpose_a):
        flipped = Product(g.batch, g.b_batch, g.a_batch, g.columns, g.depth, g.rows, False, False)
        build, a, b, others = ending.builder()
        return build.program(
            build.add(
                multiply(plan, flipped, inputs[::-1], ending._replace(has_fixed_weights=False)), b, a, *others
            )
        )
    b_steps = (1, g.depth) if g.transpose_b else (g.columns, 1)
    if g.rows * g.depth * g.columns <= _SMALL:
        return _thin("small_products", plan, inputs, g, b_steps, 1, ending)
    window = rows_as_window(g.rows, g.depth)
    is_plain = g.matrices == 1 and not g.transpose_a and g.columns == plan.shape[-1]
    if is_plain and g.columns == 1 and g.depth <= _SHORT_ROW:
        return _thin("short_rows_times_vector", plan, inputs, g, b_steps, 1, ending)
    if is_plain and is_direct(window, g.columns, ending.has_fixed_weights):
        return direct(plan, window, inputs, ending, g.transpose_b)
    splits = count_splits(g.matrices * g.rows, g.columns, g.depth, g.transpose_a)
    if g.rows == 1:
        return summed(
            plan,
            splits,
            lambda out, end: _thin("vector_times_matrix", out, inputs, g, b_steps, splits, end),
            ending,
        )
    # gemm's tile would be mostly empty.
    if splits > 1 and g.transpose_a and max(g.rows, g.columns) <= _SHORT_ROW:
        return summed(
            plan, splits, lambda out, _: _plain("plain_float_product", out, inputs, g, splits), ending
        )
    pixels, channels = (g.depth, g.rows) if g.transpose_a else (g.rows, g.depth)
    sweeps, stack = plain_sweeps(pixels), g.stack_table()
    return gemm(plan, inputs, sweeps, 1, channels, g.columns, b_steps, splits, g.transpose_a, stack, ending)


def count_splits(rows: int, columns: int, depth: int, transposed: bool) -> int:
    """Into how many parts to cut a long sum with few outputs, so that threads can share it.

    The number of threads must play no part, as the cuts change the rounding.
    """
    if rows >= 256 and not transposed:
        return 1
    outputs = rows * columns
    most = min(depth // 512, (1 << 19) // outputs, outputs * depth >> 16, 32)
    return 1 << max(most.bit_length() - 1, 0)


def gemm(
    plan: AnyPlan,
    inputs: Sequence[Spec],
    sweeps: list[Sweep],
    images: int,
    channels: int,
    columns: int,
    b_steps: tuple[int, int],
    splits: int = 1,
    transposed: bool = False,
    stack: Sequence[tuple[int, int, int]] = ((1, 0, 0),),
    ending: Ending = PLAIN,
) -> Program:
    """Bind src_c/kernels/matmul/gemm.c, which says what the arguments mean."""

    def bind(out: Spec, end: Ending) -> Program:
        return end.launch(
            "gemm",
            out,
            {"a": inputs[0], "b": inputs[1]},
            {**sweep_tables(sweeps), "stack": _stack_columns(stack)},
            matrices=math.prod(axis[0] for axis in stack),
            images=images,
            channels=channels,
            columns=columns,
            b_row_step=b_steps[0],
            b_column_step=b_steps[1],
            transposed=transposed,
            splits=splits,
            out_size=math.prod(plan.shape),
        )

    return summed(plan, splits, bind, ending)


def summed(
    plan: AnyPlan, splits: int, bind: Callable[[Spec, Ending], Program], ending: Ending = PLAIN
) -> Program:
    """Bind a kernel that writes `splits` partial results, and add them up."""
    out = spec_of(plan.shape, FLOAT32)
    if splits == 1:
        return bind(out, ending)
    parts = spec_of((splits, out.size), FLOAT32)
    add = ending.launch("add_parts", out, {"x": parts}, parts=splits, size=out.size)
    build, a, b, others = ending.builder()
    return build.program(build.add(add, build.add(bind(parts, PLAIN), a, b), *others))


def sweep_tables(sweeps: Sequence[Sweep]) -> dict[str, Table]:
    return {
        "sweeps": [sweep._replace(phases=len(sweep.phases)) for sweep in sweeps],  # type: ignore[arg-type]
        "phases": [phase for sweep in sweeps for phase in sweep.phases],
    }


def _stack_columns(stack: Sequence[tuple[int, int, int]]) -> Table:
    size, a_step, b_step = zip(*stack, strict=True)
    return {"size": size, "a_step": a_step, "b_step": b_step}


def _sizes(g: Product) -> dict[str, int]:
    a_row_step, a_depth_step = (1, g.rows) if g.transpose_a else (g.depth, 1)
    sizes = {"matrices": g.matrices, "rows": g.rows, "depth": g.depth, "columns": g.columns}
    return {**sizes, "a_row_step": a_row_step, "a_depth_step": a_depth_step}


def _thin(
    name: str,
    out: AnyPlan | Spec,
    inputs: Sequence[Spec],
    g: Product,
    b_steps: tuple[int, int],
    splits: int,
    ending: Ending,
) -> Program:
    return ending.launch(
        name,
        out,
        {"a": inputs[0], "b": inputs[1]},
        {"stack": _stack_columns(g.stack_table())},
        **_sizes(g),
        b_column_step=b_steps[1],
        splits=splits,
    )
