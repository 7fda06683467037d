"""Pairs of images and volumes with a known motion, made by SciPy and scikit-image."""

import numpy as np
import skimage.data
import skimage.transform
from scipy import ndimage
from scipy.spatial.transform import Rotation

from tensorkit import image


def corners(shape):
    bottom, right = shape[0] - 1, shape[1] - 1
    return np.array([(0, 0), (right, 0), (right, bottom), (0, bottom)], float)


def projection(matrix):
    return skimage.transform.ProjectiveTransform(image.matrix_to_3x3(matrix).numpy().astype(float))


def corner_error(found, truth, shape):
    assert found.converged, found.message
    points = corners(shape)
    return np.hypot(*(projection(found.transform)(points) - projection(truth)(points)).T).max()


def warped(x, matrix):
    """Rounded to bytes, and black outside."""
    moved = skimage.transform.warp(x, projection(matrix), order=1, preserve_range=True)
    return moved.round().astype(np.uint8)


def grey(name, step=2):
    pixels = getattr(skimage.data, name)()
    pixels = pixels[..., 1] if pixels.ndim == 3 else pixels
    return ndimage.gaussian_filter(pixels.astype("float32"), step / 3)[::step, ::step]


def other_modality(x):
    """No monotonic curve, so neither a correlation nor its negative would match."""
    return np.float32(100 + 100 * np.cos(np.pi * 2.3 * (x - x.min()) / np.ptp(x)))


def organ(side=56, seed=0):
    """A lumpy, textured body in an empty volume."""
    rng = np.random.default_rng(seed)
    coarse, fine = (ndimage.gaussian_filter(rng.normal(size=(side,) * 3), side / n) for n in (10, 30))
    radius = np.linalg.norm(np.indices((side,) * 3) - side / 2, axis=0) / side
    body = ndimage.gaussian_filter(np.float32(radius < 0.36 + 0.04 * coarse / coarse.std()), 1)
    return np.float32(body * (3 + 0.5 * coarse / coarse.std() + 0.5 * fine / fine.std()))


def motion3d(degrees, shift, shape, zoom=1.0):
    """The 4x4 matrix of a turn about a volume's middle."""
    matrix, middle = np.eye(4), (np.array(shape[::-1]) - 1) / 2
    matrix[:3, :3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix() * zoom
    matrix[:3, 3] = middle - matrix[:3, :3] @ middle + shift
    return matrix


def warped3d(x, matrix, shape=None):
    return ndimage.affine_transform(x, matrix[2::-1, 2::-1], matrix[2::-1, 3], shape, order=1)


def corner_error3d(found, truth, shape):
    assert found.converged, found.message
    points = np.c_[np.indices((2, 2, 2)).reshape(3, -1).T * (np.array(shape[::-1]) - 1), np.ones(8)]
    return np.linalg.norm(points @ (found.transform.numpy() - truth[:3]).T, axis=1).max()


def bent(shape, most, seed=0):
    """Smooth positions whose longest displacement is `most`."""
    rng = np.random.default_rng(seed)
    field = np.stack(
        [ndimage.gaussian_filter(rng.normal(size=shape), min(shape) / 6, mode="wrap") for _ in shape], -1
    )
    own = np.moveaxis(np.indices(shape)[::-1], 0, -1)
    return np.float32(own + field * (most / np.linalg.norm(field, axis=-1).max()))


def read_at(x, positions):
    return ndimage.map_coordinates(x, np.moveaxis(positions, -1, 0)[::-1], order=3, mode="nearest")


def field_error(found, truth, where=None):
    """The mean, away from the border."""
    assert found.converged, found.message
    inner = tuple(slice(n // 8, -(n // 8)) for n in truth.shape[:-1])
    return np.linalg.norm(found.positions.numpy() - truth, axis=-1)[inner if where is None else where].mean()
