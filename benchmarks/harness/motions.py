"""Fields of positions and matrices for the benchmarks of sampling."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np


def swirl(sides: Sequence[int], radians: float = 0.3) -> np.ndarray:
    """Positions that twist each plane about its centre, most strongly there. A volume's planes also bulge."""
    *depth, y, x = np.indices(sides, np.float32)
    centre = complex(sides[-1] - 1, sides[-2] - 1) / 2
    offset = x + 1j * y - centre
    strength = np.exp(-2 * (np.abs(offset) / abs(centre)) ** 2)
    moved = centre + offset * np.exp(1j * radians * strength)
    return np.stack([moved.real, moved.imag, *(z + 3 * strength for z in depth)], -1).astype(np.float32)


def tumble(sides: Sequence[int], radians: float = 0.25) -> np.ndarray:
    """The 3x4 matrix of a turn about the centre of a volume and the axis (1, 2, 2), by Rodrigues' formula."""
    cross = np.cross(np.eye(3), np.array([1, 2, 2]) / 3)
    rotation = np.eye(3) + np.sin(radians) * cross + (1 - np.cos(radians)) * cross @ cross
    centre = (np.array(sides[::-1]) - 1) / 2
    return np.column_stack([rotation, centre - rotation @ centre]).astype(np.float32)
