"""Bands of matrices, dot products of rows, QR and the inverse that its gradient needs."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.core.dtypes import FLOAT64, Array, working
from tensorkit.core.plan import Plan


@kernel("BandPart")
def _band_part(plan: Plan[tuple[int, int]], x: Array) -> Array:
    (rows, columns), (first, last) = plan.shape[-2:], plan.geometry
    band = np.tri(rows, columns, last, bool) & ~np.tri(rows, columns, first - 1, bool)
    return np.where(band, x, np.zeros((), x.dtype))


@kernel("RowDots")
def _row_dots(plan: Plan[None], a: Array, b: Array) -> Array:
    dtype = working(plan.dtype)
    return np.asarray(np.multiply(a, b, dtype=dtype).sum(-1, dtype))


@kernel("QRBasis")
def _basis(plan: Plan[None], x: Array) -> Array:
    rows, columns = plan.shape[-2:]
    if not x.size:
        return np.broadcast_to(np.eye(rows, columns), plan.shape).copy()
    x = x.astype(FLOAT64).reshape(-1, *x.shape[-2:])
    q = np.linalg.qr(x, "complete" if columns == rows else "reduced").Q
    # LAPACK's scales tell where it departs from our signs. At 0 it skipped a reflection, which would
    # only have turned that column round. At 1 it met a zero pivot and reflected the other way.
    scales = np.linalg.qr(x, "raw")[1]
    q[..., : scales.shape[-1]] *= np.where(scales == 0, -1, 1)[:, None]
    for i in np.flatnonzero((scales == 1).any(-1)):
        q[i] = _reflected(x[i], columns)
    return q


def _reflected(r: Array, columns: int) -> Array:
    normals = []
    for j in range(min(r.shape)):
        normal = r[j:, j] / (np.abs(r[j:, j]).max() or 1)
        normal[0] += (np.linalg.norm(normal) or 1) * (1 if normal[0] > 0 else -1)
        normal *= np.sqrt(2) / np.linalg.norm(normal)
        r[j:, j:] -= np.outer(normal, normal @ r[j:, j:])
        normals.append(normal)
    q = np.eye(len(r), columns)
    for j, normal in reversed(list(enumerate(normals))):
        q[j:, j:] -= np.outer(normal, normal @ q[j:, j:])
    return q


@kernel("MatrixInverse")
def _inverse(plan: Plan[None], x: Array) -> Array:
    try:
        return np.linalg.inv(x.astype(FLOAT64))
    except np.linalg.LinAlgError:
        raise ValueError("there is no gradient where the columns are not independent") from None
