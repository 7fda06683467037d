"""Grey dilation."""

from __future__ import annotations

import functools

import numpy as np

from tensorkit.backends.opencl.morphology import rectangle
from tensorkit.backends.opencl.runtime import device
from tensorkit.backends.opencl.runtime.launch import IMAGE_DTYPES, binder, fitted, group_size, launch
from tensorkit.backends.opencl.runtime.memory import Buffer
from tensorkit.backends.opencl.shared import windows
from tensorkit.backends.opencl.shared.lanes import prefetch, specialising, turns_per_item
from tensorkit.backends.opencl.shared.windows import NO_GATE, Gate
from tensorkit.core.dtypes import FLOAT32, DType
from tensorkit.core.plan import Plan, Spec, ceil_div, spec_of
from tensorkit.core.steps import Branch, Builder, Program, single
from tensorkit.geometry.window import Window

_ARGMAX_ROWS = 4  # an index beside each maximum takes more registers than AMD's compiler has for more rows
_MOST_TURNS = 2
_WORTH_ASKING = 25  # taps above which it pays to have the device find out whether a filter is flat


def _stencil(plan: Plan[Window], argmax: bool, gate: Gate) -> Program:
    window, (x, filter) = plan.geometry, plan.inputs
    height, width, channels = window.height, window.width, window.channels
    piece = windows.filter_piece(window)
    whole = piece == (height.taps, width.taps)
    rows = 8 if not whole else 16 if window.taps <= 25 else 12
    if argmax and not device.current().nvidia_sm:
        rows = _ARGMAX_ROWS
    blocks, phases = ceil_div(height.out, rows * height.dilation), min(height.dilation, height.out)
    columns = window.batch * phases * width.out * channels
    turns = turns_per_item(columns * blocks, min(_MOST_TURNS, blocks))
    blocks = ceil_div(blocks, turns)
    count = columns * blocks
    group = group_size(128)
    return launch(
        "morphology/stencil.stencil",
        plan,
        plan.inputs,
        items=count,
        group=group,
        defines={
            "T": x.dtype,
            "FILTER": filter.dtype,
            "OUT": plan.dtype,
            "ARGMAX": argmax,
            "WHOLE": whole,
            "TAPS_Y": piece[0],
            "TAPS_X": piece[1],
            "ROWS": rows,
            "STEP": channels if width.dilation == 1 else 0,
            "CHANNELS": channels,
            "REGISTERS": 128 if argmax and window.taps <= 9 else 0,
        },
        count=count,
        width=width.out,
        phases=phases,
        blocks=blocks,
        turns=turns,
        height=height.out,
        size=windows.planar(window, "size"),
        taps=windows.planar(window, "taps"),
        dilation=windows.planar(window, "dilation"),
        before=windows.planar(window, "before"),
        gate=gate._asdict(),
        ahead=prefetch(x.nbytes, ceil_div(count, group)),
    )


def _any_filter(plan: Plan[Window], argmax: bool = False, gate: Gate = NO_GATE) -> Program:
    window, (x, filter) = plan.geometry, plan.inputs
    if specialising() and window.rank == 2 and windows.is_compact(window):
        return _stencil(plan, argmax, gate)
    return windows.walk_maximum(window, x.dtype, filter.dtype, plan.dtype, argmax=argmax, gate=gate)


def is_flat(values: bytes, dtype: DType) -> bool:
    """Whether a filter's entries are one finite value."""
    first = values[: dtype.itemsize]
    if values != first * (len(values) // len(first)):
        # Zeros of both signs are equal, and their bytes are not.
        return dtype.kind == "f" and not any(first[:-1]) and not np.frombuffer(values, dtype).any()
    return not any(first) or bool(np.isfinite(np.frombuffer(first, dtype)[0]))


def _asking_the_device(plan: Plan[Window], filter: Spec) -> Program:
    """Program the kernels for a flat filter and for any other. The device runs the right ones."""
    group = group_size()
    classify = launch(
        "morphology/flat_filter.classify",
        spec_of((filter.size + 1,), filter.dtype),
        [filter],
        items=group,
        group=group,
        defines={"T": filter.dtype, "GROUP": group},
        count=filter.size,
    )
    if_uneven = _any_filter(plan, gate=Gate(filter.size, wanted=0))
    if_flat = rectangle.dilation(plan.geometry, plan.dtype, Gate(filter.size, wanted=1))

    build = Builder(2)
    x, values = build.inputs
    flagged = build.add(classify, values)
    out = build.add(if_uneven, x, flagged)
    return build.program(build.add(if_flat, x, flagged, into=out))


@binder("Dilation2D")
def _dilation(plan: Plan[Window]) -> Program | None:
    window, (x, filter) = plan.geometry, plan.inputs
    if x.dtype not in IMAGE_DTYPES or filter.dtype not in IMAGE_DTYPES or not windows.fits_tables(window):
        return None
    # On floats a small window runs at the speed of memory whatever its filter.
    small = window.taps <= (9 if x.dtype == FLOAT32 else 1)
    if small or x.dtype != filter.dtype or filter.size >= 2**30 or not rectangle.saves_work(window, x.dtype):
        return _any_filter(plan)
    # Which kernels are needed depends on the filter's values, so each is built when first met.
    if_flat = functools.cache(lambda: fitted(rectangle.dilation, window, plan.dtype))
    if_uneven = functools.cache(lambda: fitted(_any_filter, plan))
    if_unseen = functools.cache(
        lambda: fitted(_asking_the_device, plan, filter) if window.taps > _WORTH_ASKING else if_uneven()
    )

    def choose(_: Buffer, values: Buffer | None) -> Program:
        if values is None or values.mirror is None:
            return if_unseen()
        return if_flat() if is_flat(values.mirror, filter.dtype) else if_uneven()

    return single(Branch(choose, spec_of(plan.shape, plan.dtype)), 2)


@binder("Dilation2DWinners", "Dilation3DWinners")
def _argmax(plan: Plan[Window]) -> Program | None:
    x, filter = plan.inputs
    if x.dtype not in IMAGE_DTYPES or filter.dtype != FLOAT32 or not windows.fits_tables(plan.geometry):
        return None
    return _any_filter(plan, argmax=True)
