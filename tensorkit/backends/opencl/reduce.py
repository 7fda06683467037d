"""Reductions, running sums and softmax. opencl/reduce/segments.cl explains how lines are shared out."""

from __future__ import annotations

from enum import IntEnum
from functools import partial
from typing import Any

from tensorkit.backends.opencl.elementwise import elementwise
from tensorkit.backends.opencl.runtime.launch import binder, codes, group_size, launch
from tensorkit.backends.opencl.shared.elements import TYPE_CODES, TYPE_DEFINES
from tensorkit.backends.opencl.shared.lanes import specialising
from tensorkit.core.dtypes import FLOAT32, INT32, INT64, DType
from tensorkit.core.plan import AnyPlan, Plan, Spec, ceil_div, spec_of
from tensorkit.core.steps import Builder, Program, chain
from tensorkit.geometry.axes import Along, Reduction, Scan
from tensorkit.geometry.elementwise import Map


class Op(IntEnum):
    SUM = 0
    PRODUCT = 1
    SCALED_PRODUCT = 2
    MAXIMUM = 3
    MINIMUM = 4


class Form(IntEnum):
    """How floats are loaded."""

    SCALARS = 0
    ROW_VECTORS = 1
    COLUMN_VECTORS = 2


class Gives(IntEnum):
    """What a pass of a scan writes."""

    INCLUSIVE = 0
    EXCLUSIVE = 1
    TOTALS = 2


class Encoding(IntEnum):
    """See opencl/reduce/accumulators.cl."""

    PLAIN = 0
    ARGMAX = 1
    ARGMIN = 2
    SCALED = 3


_OPS = {"Sum": Op.SUM, "Mean": Op.SUM, "Prod": Op.PRODUCT, "Max": Op.MAXIMUM, "Min": Op.MINIMUM}
_OPS |= {"Any": Op.MAXIMUM, "All": Op.MINIMUM, "ArgMax": Op.MAXIMUM, "ArgMin": Op.MAXIMUM}
_POSITIONS = {"ArgMax": Encoding.ARGMAX, "ArgMin": Encoding.ARGMIN}
_LEAST_SHARE, _MOST_SHARE = 16, 32  # the loads of one lane
_COLUMNS_TOGETHER = 32  # neighbouring columns that stay in one work-group
_KEPT = 4  # the quads that a lane of a softmax keeps in registers
_SCAN_BLOCK = 256  # the values that one item takes of a long line
_LEAST_STAGED = 8  # terms in a row. The items of shorter ones read near each other anyway
_LONGEST_WHOLE_SCAN = 1024
_DEFINES = TYPE_DEFINES | codes(Op, Form, Encoding) | {"KEPT": _KEPT}


def _shift(size: int, inner: int, share: int) -> int:
    """The logarithm of a segment's size."""
    most = max(group_size() >> (min(inner, _COLUMNS_TOGETHER) - 1).bit_length(), 1)
    return (min(ceil_div(size, share), most) - 1).bit_length()


def _by_segments(
    kernel: str, output: AnyPlan | Spec, x: Spec, lines: int, shift: int, **params: Any
) -> Program:
    group = group_size()
    defines = _DEFINES | {"GROUP": group}
    return launch(
        kernel,
        output,
        [x],
        items=lines << shift,
        group=group,
        defines=defines,
        lines=lines,
        shift=shift,
        **params,
    )


def _formats(dtype: DType, encoding: Encoding, out_dtype: DType, out_encoding: Encoding) -> dict[str, int]:
    return {
        "type": TYPE_CODES[dtype],
        "encoding": encoding,
        "out_type": TYPE_CODES[out_dtype],
        "out_encoding": out_encoding,
    }


def reduction(name: str, source: Spec, output: AnyPlan | Spec, geometry: Reduction) -> Program:
    """The passes of the kernel `name`."""
    op, encoding = _OPS[name], _POSITIONS.get(name, Encoding.PLAIN)
    if op is Op.PRODUCT and source.dtype is FLOAT32:
        op, encoding = Op.SCALED_PRODUCT, Encoding.SCALED
    floats = source.dtype is FLOAT32 and encoding is Encoding.PLAIN
    passes: list[Along] = list(geometry.passes)
    steps: list[Program] = []
    while passes:
        lines = passes.pop(0)
        _, size, inner = lines
        form = Form.SCALARS
        if floats and inner % 4 == 0:
            form, inner = Form.COLUMN_VECTORS, inner // 4
        elif floats and inner == 1 and size % 4 == 0:
            form, size = Form.ROW_VECTORS, size // 4
        shift = _shift(size, inner, _LEAST_SHARE)
        chunk = _MOST_SHARE << shift
        left = lines._replace(size=ceil_div(size, chunk))
        if left.size > 1:
            passes.insert(0, left)
        target = spec_of(output.shape, output.dtype)
        if passes:
            target = spec_of(tuple(left), FLOAT32 if floats else INT64)
        params: dict[str, Any] = {"size": size, "inner": inner, "chunks": left.size, "chunk": chunk, "op": op}
        params["divisor"] = geometry.size if name == "Mean" and not passes else 1
        if floats:
            params["form"] = form
        else:
            applied, undone = (Encoding.PLAIN if others else encoding for others in (steps, passes))
            params["formats"] = _formats(source.dtype, applied, target.dtype, undone)
        kernel = "reduce/reduce.reduce_floats" if floats else "reduce/reduce.reduce_longs"
        steps.append(_by_segments(kernel, target, source, left.outer * left.size * inner, shift, **params))
        source = target
    return chain(steps)


def add_partials(outer: int, terms: int, inner: int) -> Program:
    """The last step of a sum that many work-groups share: over the middle axis of [outer, terms, inner]."""
    shape = (outer, terms, inner)
    return reduction(
        "Sum", spec_of(shape, FLOAT32), spec_of((outer, inner), FLOAT32), Reduction.of(shape, (1,))
    )


def _reduce(name: str, plan: Plan[Reduction]) -> Program | None:
    (x,) = plan.inputs
    # An argmax has 32 bits for the value and 32 for the position, and a mean must not wrap.
    if x.dtype not in TYPE_CODES or (x.dtype is INT64 and name in (*_POSITIONS, "Mean")):
        return None
    return None if name in _POSITIONS and plan.dtype is not INT32 else reduction(name, x, plan, plan.geometry)


@binder("SumOfSquares")
def _sum_of_squares(plan: Plan[Reduction]) -> Program | None:
    (x,) = plan.inputs
    squares = elementwise("Square", Plan(x.shape, x.dtype, Map((x.size,), ((1,),), x.dtype, ()), inputs=(x,)))
    return squares and chain([squares, reduction("Sum", x, plan, plan.geometry)])


def _scan_passes(op: Op, encoding: Encoding, source: Spec, output: Spec, geometry: Scan) -> Program:
    (outer, size, inner), exclusive, reverse = geometry
    block = size if size <= _LONGEST_WHOLE_SCAN else _SCAN_BLOCK
    blocks = Along(outer, ceil_div(size, block), inner)
    totals = spec_of(tuple(blocks), FLOAT32 if op is Op.SUM and source.dtype is FLOAT32 else INT64)
    scan = {"inner": inner, "blocks": blocks.size, "size": size, "block": block, "op": op, "reverse": reverse}
    formats = _formats(source.dtype, encoding, output.dtype, encoding)
    is_staged = inner == 1 and size >= _LEAST_STAGED and specialising()

    def bind(out: Spec, carries: Spec, gives: Gives) -> Program:
        return launch(
            "reduce/scan.rows" if is_staged else "reduce/scan.columns",
            out,
            [source, carries],
            items=totals.size,
            group=group_size(128) if is_staged else None,
            defines=_DEFINES | codes(Gives),
            count=totals.size,
            scan={**scan, "formats": formats},
            gives=gives,
        )

    build = Builder(1)
    (x,) = build.inputs
    carries = x  # any buffer serves where none is read
    if blocks.size > 1:
        carry = _scan_passes(op, Encoding.PLAIN, totals, totals, Scan(blocks, exclusive=True, reverse=False))
        carries = build.add(carry, build.add(bind(totals, source, Gives.TOTALS), x, x))
    last = bind(output, totals, Gives.EXCLUSIVE if exclusive else Gives.INCLUSIVE)
    return build.program(build.add(last, x, carries))


def _scan(op: Op, plan: Plan[Scan]) -> Program | None:
    (x,), encoding = plan.inputs, Encoding.PLAIN
    if plan.dtype not in TYPE_CODES:
        return None
    if op is Op.PRODUCT and x.dtype is FLOAT32:
        op, encoding = Op.SCALED_PRODUCT, Encoding.SCALED
    return _scan_passes(op, encoding, x, spec_of(plan.shape, plan.dtype), plan.geometry)


def _softmax(logarithm: bool, plan: Plan[Along]) -> Program | None:
    (logits,), (outer, size, inner) = plan.inputs, plan.geometry
    if logits.dtype is not FLOAT32:
        return None
    shift = _shift(size, inner, 4 * _KEPT)
    bind = partial(_by_segments, output=plan, x=logits, lines=outer * inner, shift=shift, logarithm=logarithm)
    if inner == 1 and size % 4 == 0 and size <= 4 * _KEPT << shift:
        return bind("reduce/softmax.softmax_rows", size=size // 4)
    return bind("reduce/softmax.softmax", size=size, inner=inner, steps=ceil_div(size, 4 << shift))


for _name in _OPS:
    binder(_name)(partial(_reduce, _name))
binder("Cumsum")(partial(_scan, Op.SUM))
binder("Cumprod")(partial(_scan, Op.PRODUCT))
binder("Softmax")(partial(_softmax, False))
binder("LogSoftmax")(partial(_softmax, True))
