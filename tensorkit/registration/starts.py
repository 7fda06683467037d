"""Where to start a descent: a search of every shift, turn and zoom on a small copy of the images."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from tensorkit.core.dtypes import FLOAT32, Array
from tensorkit.core.tensor import wrap
from tensorkit.registration import models, planes, verdict
from tensorkit.registration.overlap import inside, margins
from tensorkit.registration.pyramid import Level, Picture, side_of

ZOOMS = {2: [2 ** (n / 5) for n in range(-5, 6) if n], 3: [2 ** (-3 / 5), 2 ** (3 / 5)]}
_TURNED_SIDE = {2: 40, 3: 16}
_ANGLES = 40  # of an image: at that side, half a step moves an edge by a pixel and a half
_ATTITUDES = 1500  # of a volume: each is within 15 degrees or so of one
_LEAST_SHARE = 0.1  # of the smaller image, that a turn must be able to lay on the other
_APART = 3  # pixels: nearer peaks are one

Peak = tuple[float, Array]  # how far a match stands above chance, and its warp


def _fast_size(n: float) -> int:
    return min(odd << max(math.ceil(math.log2(n / odd)), 0) for odd in (1, 3, 5, 9, 15))


def _features(plane: Array, weights: Array, is_signed: bool) -> Array:
    """Planes whose products say how parallel two edges are, and last the sum of their squares."""
    found = verdict.levelled(verdict.slopes(plane, weights))
    if not is_signed:  # the outer product without its trace is the same for a slope and its opposite
        pairs = itertools.combinations(found, 2)
        found = np.stack([x for a, b in pairs for x in (a * a - b * b, 2 * a * b)])
    return np.concatenate([found, (found * found).sum(0, keepdims=True)])


def _own_weights(picture: Picture) -> Array:
    weights = np.zeros(picture.grey.shape, FLOAT32)
    weights[tuple(slice(n - 1, (1 - n) or None) for n in margins(picture)[::-1])] = 1
    return weights if picture.usable is None else weights * picture.usable.numpy()


def shifts(
    level: Level, warps: Sequence[Array], is_signed: bool, count: int, radius: float = math.inf
) -> list[Peak]:
    """The best `count` matches of each warp under any shift of up to `radius` pixels, by FFT."""
    moving, fixed = level
    ends = planes.corners(0 * moving.last, moving.last)
    seen = np.nan_to_num([planes.moved(np.linalg.pinv(level.local(warp)), ends) for warp in warps])
    reach = min(radius, 2 * np.linalg.norm(moving.last))
    low = np.floor(seen.min((0, 1)).clip(-reach, fixed.last))
    canvas = (
        (np.ceil(seen.max((0, 1))).clip(low + 2, fixed.last + reach + 2) - low + 1).astype(int)[::-1].tolist()
    )
    to_level = planes.scale_and_shift(1, low)
    # The lags that are wanted, and sizes at which no others wrap around onto them.
    first, last = (
        np.maximum(-fixed.last, -radius - low),
        np.minimum(np.subtract(canvas[::-1], 1), radius - low),
    )
    first = np.floor(first)
    sizes = [_fast_size(n) for n in np.maximum(canvas[::-1] - first, fixed.last + 1 + last).clip(2)[::-1]]
    axes = tuple(range(-level.rank, 0))
    target = np.fft.rfftn(_features(fixed.grey.numpy(), _own_weights(fixed), is_signed), sizes, axes).conj()
    offsets = [
        (u - a) % u.size + a + b for u, a, b in zip(planes.coordinates(sizes), first, low, strict=True)
    ]
    is_allowed = sum(offset**2 for offset in offsets) <= radius**2
    peaks = []
    for warp in warps:
        plane = planes.warped(moving.grey, level.local(warp) @ to_level, canvas).numpy()
        features = _features(plane, inside(level, warp, to_level, canvas).numpy(), is_signed)
        products = np.fft.rfftn(features, sizes, axes) * target
        sums, variance = np.fft.irfftn(np.stack([products[:-1].sum(0), products[-1]]), sizes, axes)
        heights = sums / np.sqrt(np.abs(variance) + 1e-3 * variance.max() + 1e-20) * is_allowed
        for height, place in _summits(heights, count):
            shift = [offset.flat[at] for offset, at in zip(offsets, place[::-1], strict=True)]
            peaks.append((height, warp @ planes.scale_and_shift(1, shift * fixed.pixel)))
    return sorted(peaks, key=lambda peak: -peak[0])


def _summits(heights: Array, count: int) -> Iterator[tuple[float, tuple[int, ...]]]:
    if count > 1:
        highest = heights
        for axis in range(heights.ndim):
            rolled = (np.roll(highest, by, axis) for by in range(-_APART, _APART + 1))
            highest = functools.reduce(np.maximum, rolled)
        heights = np.where(heights < highest, 0, heights)
    for _ in range(count):
        place = np.unravel_index(heights.argmax(), heights.shape)
        if not heights[place] > 0:
            return
        yield float(heights[place]), tuple(map(int, place))
        heights[place] = 0


def about(linear: Array, source: Array, target: Array) -> Array:
    """The warp with this linear part that sends the point `source` to `target`."""
    warp = planes.scale_and_shift(1, target - linear @ source)
    warp[:-1, :-1] = linear
    return warp


def _small(levels: Sequence[Level], zoom: float) -> Level:
    """A level whose smaller image has about `_TURNED_SIDE`, and whose pixels match under that zoom."""
    finest = levels[-1]
    extents = [(x.last + 1) * x.pixel / factor for x, factor in zip(finest, (zoom, 1), strict=True)]
    size = min(map(side_of, extents)) / _TURNED_SIDE[finest.rank]
    pictures = []
    for at, extent in enumerate(extents):
        sides = np.minimum(np.round(extent / size).clip(6), finest[at].last + 1).astype(int)[::-1]
        source = next(level[at] for level in levels if (sides <= level[at].grey.shape).all())
        pictures.append(source.shrunk(sides.tolist()))
    return Level(*pictures)


def turns(levels: Sequence[Level], zooms: Sequence[float], is_signed: bool, count: int) -> list[Array]:
    """The likeliest warps among all rotations, at each of those zooms."""
    if levels[0].rank == 3:
        return _attitudes(levels, zooms, is_signed, count)
    angles = np.arange(_ANGLES) * (2 * math.pi / _ANGLES)
    rotations = [models.step_matrix("rigid", 2, np.array([0, 0, angle]))[:2, :2] for angle in angles]
    peaks = []
    for zoom in zooms:
        level = _small(levels, zoom)
        is_swapped = level.moving.grey.size > level.fixed.grey.size  # the smaller is cheaper to turn
        level, factor = (Level(*level[::-1]), 1 / zoom) if is_swapped else (level, zoom)
        warps = [about(rotation * factor, level.fixed.centre, level.moving.centre) for rotation in rotations]
        found = shifts(level, [warp for warp in warps if _may_overlap(level, warp)], is_signed, 1)
        peaks += [(height, np.linalg.inv(warp) if is_swapped else warp) for height, warp in found]
    return _unlike(peaks, count)


def _may_overlap(level: Level, warp: Array) -> bool:
    """Two long strips that cross share too little to match, however they are shifted."""
    moving, fixed = ((x.last + 1) * x.pixel for x in level)
    along = warp[:2, fixed.argmax()]  # the fixed image's length, in the moving world
    zoom = float(np.linalg.norm(along))
    sine, fixed = abs(along[1 - moving.argmax()]) / zoom, fixed * zoom
    return bool(moving.min() * fixed.min() >= _LEAST_SHARE * sine * min(moving.prod(), fixed.prod()))


def _unlike(peaks: list[Peak], count: int) -> list[Array]:
    """The highest, without those whose turn and zoom are near a higher one's."""
    chosen: list[Array] = []
    for _, warp in sorted(peaks, key=lambda peak: -peak[0]):
        linear = warp[:-1, :-1]
        if all(
            np.linalg.norm(linear - other[:-1, :-1], 2) > 0.4 * np.linalg.norm(linear, 2) for other in chosen
        ):
            chosen.append(warp)
            if len(chosen) == count:
                break
    return chosen


def _spiral(count: int) -> Array:
    """Rotations spread evenly, by Alexa's super-Fibonacci spiral of unit quaternions."""
    s = np.arange(count) + 0.5
    inner, outer = np.sqrt(s / count), np.sqrt(1 - s / count)
    alpha, beta = 2 * math.pi * s / math.sqrt(2), 2 * math.pi * s / 1.533751168755204
    w, axis = (
        inner * np.sin(alpha),
        np.stack([inner * np.cos(alpha), outer * np.sin(beta), outer * np.cos(beta)], 1),
    )
    cross = np.cross(np.eye(3), axis[:, None])
    rotations: Array = np.eye(3) + 2 * w[:, None, None] * cross + 2 * cross @ cross
    return rotations


def _attitudes(levels: Sequence[Level], zooms: Sequence[float], is_signed: bool, count: int) -> list[Array]:
    """Volumes have too many rotations for an FFT each, so they turn about their middles and their masses."""
    rotations, peaks = _spiral(_ATTITUDES), []
    for zoom in zooms:
        level = _small(levels, zoom)
        weights = [_own_weights(picture) for picture in level]
        edges = [
            np.linalg.norm(verdict.slopes(x.grey.numpy(), w), axis=0)
            for x, w in zip(level, weights, strict=True)
        ]
        masses = [_centre_of_mass(x, picture) for x, picture in zip(edges, level, strict=True)]
        if not is_signed:
            level = Level(*(p._replace(grey=wrap(x)) for x, p in zip(edges, level, strict=True)))
        for target, source in (masses, [picture.centre for picture in level]):
            for rotation in rotations:
                warp = about(rotation * zoom, source, target)
                peaks.append((_likeness(level, warp, weights[1]), warp))
    return _unlike(peaks, count)


def _centre_of_mass(masses: Array, picture: Picture) -> Array:
    total = float(masses.sum())
    if not total > 0:
        return picture.centre
    return planes.moved(
        picture.to_world, np.array([(masses * u).sum() / total for u in planes.coordinates(masses.shape)])
    )


def _likeness(level: Level, warp: Array, weights: Array) -> float:
    """The correlation of the values, lessened for a small overlap."""
    shape = level.fixed.grey.shape
    counted = weights * inside(level, warp, np.eye(4), shape).numpy() > 0
    a, b = (
        planes.warped(level.moving.grey, level.local(warp), shape).numpy()[counted],
        level.fixed.grey.numpy()[counted],
    )
    if not a.size:
        return 0.0
    a, b = a - a.mean(), b - b.mean()
    correlation = float((a * b).sum()) / math.sqrt((a * a).sum() * (b * b).sum() + 1e-30)
    return correlation * math.sqrt(math.sqrt(a.size))
