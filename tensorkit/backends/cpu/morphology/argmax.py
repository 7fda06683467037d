"""The backward pass of a sliding maximum, and the window parameters that its C kernels share."""

from __future__ import annotations

from functools import partial

from tensorkit.backends.cpu.backend import launch
from tensorkit.core.dtypes import FLOAT32
from tensorkit.core.plan import Plan
from tensorkit.core.registry import binder
from tensorkit.core.steps import Run
from tensorkit.geometry.window import Window


def window_fields(window: Window) -> dict[str, int]:
    """The WINDOW_FIELDS of src_c/kernels/window.h."""
    fields = {"batch": window.batch, "channels": window.channels}
    for prefix, axis in zip("dhw", window.axes, strict=True):
        fields.update({f"{prefix}_{name}": value for name, value in axis._asdict().items()})
    return fields


def _bind(name: str, plan: Plan[Window]) -> Run | None:
    if plan.dtype is not FLOAT32:
        return None
    window = plan.geometry
    return launch(name, plan, plan.inputs[:2], **window_fields(window), winners_dtype=window.tap_dtype)


binder("cpu", "WindowScatter")(partial(_bind, "window_scatter"))
binder("cpu", "WindowTapSum")(partial(_bind, "window_tap_sum"))
