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
from tensorkit.registration.overlap import MOMENT_POWERS, Overlap, SearchError

_SLOPE_X, _SLOPE_Y, _VALUE = _FIELDS = range(3)
_POWERS = 3  # of each of u and v in a term
_MONOMIALS = _POWERS**2
_MIN_SLOPE_ENERGY = 1e-12  # per pixel: below it an image is flat

# Term number t is field _FIELD[t] times v**_I[t] * u**_J[t].
_FIELD, _I, _J = np.indices((len(_FIELDS), _POWERS, _POWERS)).reshape(3, -1)
_BASIS = np.eye(len(_FIELD))
GAINS = _BASIS[(_FIELD == _VALUE) & (_I + _J <= 2)]  # the image under each monomial of a quadratic gain
IMAGE = GAINS[0]  # the image itself, in terms


class Terms:
    """The terms of a fixed image. `fields` are its central differences across and down, and itself."""

    def __init__(self, overlap: Overlap, fields: list[Tensor], weights: Tensor | None = None) -> None:
        self._overlap = overlap
        self._weighted = fields if weights is None else [field * weights for field in fields]
        moments = np.empty((len(_FIELDS), len(_FIELDS), MOMENT_POWERS, MOMENT_POWERS))
        for a, field in enumerate(self._weighted):
            for b in range(a + 1):
                moments[a, b] = moments[b, a] = overlap.moments(field * fields[b])
        slope_energy = moments[_SLOPE_X, _SLOPE_X, 0, 0] + moments[_SLOPE_Y, _SLOPE_Y, 0, 0]
        if not slope_energy > _MIN_SLOPE_ENERGY * overlap.area:
            raise SearchError("the fixed image has no detail")
        self.gram: Array = moments[_FIELD[:, None], _FIELD, _I[:, None] + _I, _J[:, None] + _J]

    def inner_products(self, plane: Tensor) -> Array:
        """The sum of `plane` times each term."""
        return np.array(
            [self._overlap.moments(plane * field)[:_POWERS, :_POWERS] for field in self._weighted]
        ).ravel()

    def jacobian(self, model: str) -> Array:
        """Each parameter's change to the image, in terms: [parameters, 27]."""
        flow = flows(model) * (self._overlap.pixels_per_unit / 2)[:, None, None]
        return np.concatenate([flow.reshape(len(flow), -1), np.zeros((len(flow), _MONOMIALS))], axis=1)

    def hessian(self, model: str) -> Array:
        jacobian = self.jacobian(model)
        matrix: Array = jacobian @ self.gram @ jacobian.T
        return matrix
