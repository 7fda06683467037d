"""The families of warps that `register` searches, as small steps away from the identity.

Steps act on normalised coordinates, which run from about -1 to 1 across the compared region. There
a unit of any parameter moves the corners about equally far, which raw matrix entries do not.
"""

from __future__ import annotations

import math
from typing import Literal, TypeAlias, get_args

import numpy as np

from tensorkit.core.dtypes import Array

Model: TypeAlias = Literal["translation", "rigid", "affine", "homography"]
MODELS: tuple[Model, ...] = get_args(Model)

# Each parameter's place in the flattened 3x3 matrix. The rigid model's angle also has a mirror entry.
_ENTRIES = {
    "translation": (2, 5),
    "rigid": (2, 5, 3),
    "affine": (2, 5, 0, 1, 3, 4),
    "homography": (2, 5, 0, 1, 3, 4, 6, 7),
}


def step_matrix(model: str, step: Array) -> Array:
    if model == "rigid":
        cos, sin = math.cos(step[2]), math.sin(step[2])
        return np.array([[cos, -sin, step[0]], [sin, cos, step[1]], [0, 0, 1]])
    matrix = np.eye(3)
    matrix.flat[list(_ENTRIES[model])] += step
    return matrix


def step_derivatives(model: str, step: Array | None = None) -> Array:
    """The derivative of `step_matrix` for each parameter, [parameters, 3, 3]. By default at 0."""
    derivatives = np.eye(9)[list(_ENTRIES[model])].reshape(-1, 3, 3)
    if model == "rigid":
        angle = 0 if step is None else step[2]
        derivatives[2, :2, :2] = [[-math.sin(angle), -math.cos(angle)], [math.cos(angle), -math.sin(angle)]]
    return derivatives


def flows(model: str) -> Array:
    """How each parameter moves the point (u, v), as polynomials.

    Entry [parameter, axis, i, j] is the coefficient of `v**i * u**j` in the motion along that axis.
    """
    rows = step_derivatives(model)
    flow = np.zeros((len(rows), 2, 3, 3))
    for column, (i, j) in enumerate([(0, 1), (1, 0), (0, 0)]):
        flow[:, :, i, j] += rows[:, :2, column]
        flow[:, 0, i, j + 1] -= rows[:, 2, column]  # the division by the third coordinate
        flow[:, 1, i + 1, j] -= rows[:, 2, column]
    return flow


def scale_and_shift(scale_x: float, scale_y: float, x: float, y: float) -> Array:
    return np.array([[scale_x, 0, x], [0, scale_y, y], [0, 0, 1]])
