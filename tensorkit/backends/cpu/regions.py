"""Connected components and distances."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.cpu.boundary import launch
from tensorkit.core.plan import Plan
from tensorkit.core.registry import binder
from tensorkit.core.steps import Program
from tensorkit.geometry.regions import Distances, Labelling, Slices


@binder("cpu", "Label")
def _label(plan: Plan[Labelling]) -> Program:
    masks, connectivity = plan.geometry
    # Without its axes of one pixel a mask has the same components, and longer rows.
    depth, height, width = (1, 1, 1, *(side for side in masks[1:4] if side > 1))[-3:]
    masks = masks._replace(depth=depth, height=height, width=width)
    return launch("label", plan, {"mask": plan.inputs[0]}, **masks._asdict(), connectivity=connectivity)


@binder("cpu", "LabelCount")
def _count(plan: Plan[Slices]) -> Program:
    return launch("count_labels", plan, {"labels": plan.inputs[0]}, **plan.geometry._asdict())


@binder("cpu", "DistanceTransform")
def _distances(plan: Plan[Distances]) -> Program:
    masks, spacing = plan.geometry
    axes = [(side, step) for side, step in zip(masks[1:4], spacing, strict=True) if side > 1] or [(1, 1.0)]
    # An image is a stack of rows, and a single line is one row.
    unit = (1, axes[-1][1])
    stack = {1: [unit, unit, axes[0]], 2: [axes[0], unit, axes[-1]], 3: axes}[len(axes)]
    (slices, rows, columns), steps = zip(*stack, strict=True)
    return launch(
        "distance_transform",
        plan,
        {"mask": plan.inputs[0]},
        {"spacing": np.array(steps, np.float64)},
        batch=masks.batch,
        slices=slices,
        rows=rows,
        columns=columns,
        channels=masks.channels,
    )
