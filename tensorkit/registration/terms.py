"""The sums that least squares needs, without ever storing a Jacobian.

The change that a parameter makes to an image is its two slopes times polynomials in (u, v). Call a
"term" a slope or the image itself, times `v**i * u**j` with i and j below 3. There are 27, and the
sum of any product of two is a moment of one of six planes.
"""

from __future__ import annotations

import numpy as np

from tensorkit.core.dtypes import Array
from tensorkit.core.tensor import Tensor
from tensorkit.registration.models import flows
from tensorkit.registration.overlap import Lost, Overlap

_FIELD, _I, _J = np.unravel_index(np.arange(27), (3, 3, 3))
IMAGE = np.eye(27)[18]  # the image itself, in terms
GAINS = np.eye(27)[(_FIELD == 2) & (_I + _J <= 2)]  # the image under any quadratic gain; IMAGE first


class Terms:
    """The terms of a fixed image. `fields` are its central differences across and down, and itself."""

    def __init__(self, overlap: Overlap, fields: list[Tensor], weights: Tensor | None = None) -> None:
        self._overlap = overlap
        self._weighted = fields if weights is None else [field * weights for field in fields]
        moments = np.empty((3, 3, 5, 5))
        for a, field in enumerate(self._weighted):
            for b in range(a + 1):
                moments[a, b] = moments[b, a] = overlap.moments(field * fields[b])
        if not moments[0, 0, 0, 0] + moments[1, 1, 0, 0] > 1e-12 * overlap.area:
            raise Lost("the fixed image has no detail")
        self.gram: Array = moments[_FIELD[:, None], _FIELD, _I[:, None] + _I, _J[:, None] + _J]

    def against(self, plane: Tensor) -> Array:
        """The sum of `plane` times each term."""
        return np.array([self._overlap.moments(plane * field)[:3, :3] for field in self._weighted]).ravel()

    def changes(self, model: str) -> Array:
        """Each parameter's change to the image, in terms: [parameters, 27]."""
        flow = flows(model) * (self._overlap.pixels_per_unit / 2)[:, None, None]
        return np.concatenate([flow.reshape(-1, 18), np.zeros((len(flow), 9))], axis=1)

    def hessian(self, model: str) -> Array:
        changes = self.changes(model)
        matrix: Array = changes @ self.gram @ changes.T
        return matrix
