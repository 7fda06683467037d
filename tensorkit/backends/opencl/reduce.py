"""Reductions, running sums and softmax. opencl/reduce/teams.cl explains how lines are shared out."""

from __future__ import annotations

from functools import partial
from typing import Any

from tensorkit.backends.opencl.runtime.launch import binder, group_size, launch
from tensorkit.backends.opencl.shared.elements import TYPE_CODES
from tensorkit.core.dtypes import FLOAT32, INT32, INT64
from tensorkit.core.plan import AnyPlan, Plan, Spec, ceil_div, spec_of
from tensorkit.core.steps import Program, chain
from tensorkit.geometry.axes import Along, Reduction, Scan

_SUM, _PRODUCT, _MAXIMUM, _MINIMUM = range(4)
_SCALARS, _ROW_VECTORS, _COLUMN_VECTORS = range(3)
_OPS = {"Sum": _SUM, "Mean": _SUM, "Prod": _PRODUCT, "Max": _MAXIMUM, "Min": _MINIMUM}
_OPS |= {"Any": _MAXIMUM, "All": _MINIMUM, "ArgMax": _MAXIMUM, "ArgMin": _MAXIMUM}
_RANKS = {"ArgMax": 1, "ArgMin": 2}
_LEAST_SHARE, _MOST_SHARE = 16, 32  # the loads of one member of a team
_KEPT = 16  # the values that a member of a softmax keeps in registers


def _shift(size: int, inner: int, share: int) -> int:
    """The logarithm of a team's size. Up to 32 neighbouring columns stay in one group."""
    most = max(group_size() >> (min(inner, 32) - 1).bit_length(), 1)
    return (min(ceil_div(size, share), most) - 1).bit_length()


def _teams(kernel: str, output: AnyPlan | Spec, x: Spec, lines: int, shift: int, **params: Any) -> Program:
    group = group_size()
    sizes: dict[str, Any] = {"items": lines << shift, "group": group, "defines": {"GROUP": group}}
    return launch(kernel, output, [x], lines=lines, shift=shift, **sizes, **params)


def reduction(name: str, source: Spec, output: AnyPlan | Spec, geometry: Reduction) -> Program:
    """The passes of the kernel `name`."""
    floats = source.dtype is FLOAT32 and name not in _RANKS
    passes: list[Along] = list(geometry.passes)
    steps: list[Program] = []
    while passes:
        lines = passes.pop(0)
        _, size, inner = lines
        form = _SCALARS
        if floats and inner % 4 == 0:
            form, inner = _COLUMN_VECTORS, inner // 4
        elif floats and inner == 1 and size % 4 == 0:
            form, size = _ROW_VECTORS, size // 4
        shift = _shift(size, inner, _LEAST_SHARE)
        chunk = _MOST_SHARE << shift
        left = lines._replace(size=ceil_div(size, chunk))
        if left.size > 1:
            passes.insert(0, left)
        target = (
            spec_of(tuple(left), FLOAT32 if floats else INT64)
            if passes
            else spec_of(output.shape, output.dtype)
        )
        params: dict[str, Any] = {
            "size": size,
            "inner": inner,
            "chunks": left.size,
            "chunk": chunk,
            "op": _OPS[name],
        }
        params["divisor"] = geometry.size if name == "Mean" and not passes else 1
        if floats:
            params["form"] = form
        else:
            params["types"] = (TYPE_CODES[source.dtype], TYPE_CODES[target.dtype])
            params["ranks"] = 0 if steps else _RANKS.get(name, 0)
            params["unranks"] = name in _RANKS and not passes
        kernel = "reduce/reduce.reduce_floats" if floats else "reduce/reduce.reduce_integers"
        steps.append(_teams(kernel, target, source, left.outer * left.size * inner, shift, **params))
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
    # A ranking has 32 bits for the value and 32 for the position, and a mean must not wrap.
    if x.dtype not in TYPE_CODES or (x.dtype is INT64 and name in (*_RANKS, "Mean")):
        return None
    return None if name in _RANKS and plan.dtype is not INT32 else reduction(name, x, plan, plan.geometry)


def _scan(op: int, plan: Plan[Scan]) -> Program | None:
    (outer, size, inner), exclusive, reverse = plan.geometry
    if plan.dtype not in TYPE_CODES:
        return None
    return launch(
        "reduce/reduce.scan",
        plan,
        plan.inputs,
        items=outer * inner,
        defines={"GROUP": group_size()},
        lines=outer * inner,
        size=size,
        inner=inner,
        op=op,
        types=(TYPE_CODES[plan.inputs[0].dtype], TYPE_CODES[plan.dtype]),
        exclusive=exclusive,
        reverse=reverse,
    )


def _softmax(logarithm: bool, plan: Plan[Along]) -> Program | None:
    (logits,), (outer, size, inner) = plan.inputs, plan.geometry
    if logits.dtype is not FLOAT32:
        return None
    shift = _shift(size, inner, _KEPT)
    teams = partial(_teams, output=plan, x=logits, lines=outer * inner, shift=shift, logarithm=logarithm)
    if inner == 1 and size % 4 == 0 and size <= _KEPT << shift:
        return teams("reduce/softmax.softmax_rows", size=size // 4)
    return teams("reduce/softmax.softmax", size=size, inner=inner, steps=ceil_div(size, 4 << shift))


for _name in _OPS:
    binder(_name)(partial(_reduce, _name))
binder("Cumsum")(partial(_scan, _SUM))
binder("Cumprod")(partial(_scan, _PRODUCT))
binder("Softmax")(partial(_softmax, False))
binder("LogSoftmax")(partial(_softmax, True))
