"""The families of warps that are searched, as small steps away from the identity.

Steps act on normalised coordinates, which run from about -1 to 1 across the compared region. There
a unit of any parameter moves the corners about equally far, which raw matrix entries do not.
"""

from __future__ import annotations

import functools
import itertools
from typing import Literal, TypeAlias, get_args

import numpy as np

from tensorkit.core.dtypes import Array

Model: TypeAlias = Literal["translation", "rigid", "similarity", "affine", "homography"]
Model3d: TypeAlias = Literal["translation", "rigid", "similarity", "affine"]
MODELS: dict[int, tuple[Model, ...]] = {2: get_args(Model), 3: get_args(Model3d)}

_HALVINGS, _TAYLOR_TERMS = 4, 10


@functools.cache
def generators(model: str, rank: int) -> Array:
    """The derivative of `step_matrix` at 0 for each parameter: `[parameters, rank + 1, rank + 1]`."""
    unit = np.eye((rank + 1) ** 2).reshape((rank + 1,) * 4)  # unit[i, j] has a 1 in row i and column j
    axes = range(rank)
    turns = [unit[j, i] - unit[i, j] for i, j in itertools.combinations(axes, 2)]
    linear = [unit[i, j] for i in axes for j in axes]
    others = {
        "translation": [],
        "rigid": turns,
        "similarity": [*turns, sum(unit[i, i] for i in axes)],
        "affine": linear,
        "homography": [*linear, *unit[rank, :rank]],
    }
    return np.array([*unit[:rank, rank], *others[model]])


def step_matrix(model: str, rank: int, step: Array) -> Array:
    """The matrix exponential, which stays within the family."""
    small = np.einsum("p,pij->ij", step, generators(model, rank)) / 2**_HALVINGS
    matrix = identity = np.eye(rank + 1)
    for order in range(_TAYLOR_TERMS, 0, -1):
        matrix = identity + small @ matrix / order
    return np.linalg.matrix_power(matrix, 2**_HALVINGS)


def flows(model: str, points: Array) -> Array:
    """How each parameter moves each of `[count, rank]` points: `[count, rank, parameters]`."""
    matrices = generators(model, points.shape[1])
    change = np.einsum("pij,nj->nip", matrices[..., :-1], points) + matrices[..., -1].T
    flow: Array = change[:, :-1] - points[..., None] * change[:, -1:]  # the division by the last coordinate
    return flow
