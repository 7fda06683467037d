"""Whether `converged` can be believed: seeded trials of `register` on spoiled views of real photos.

python benchmarks/registration_trials.py [--trials 200] [--seed 0] [--loss ncc]

Each pair is two views of one of scikit-image's photos, made by scikit-image and SciPy. The error is that of
the worst corner. It exits with 1 unless under 1% of the trials converge more than a pixel off, and 90% of
those with enough detail converge. Whether a trial has enough is decided by how it was made, never by its
result.
"""

from __future__ import annotations

import argparse
import collections
import math
import sys
import time
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from skimage import color, data, transform

import tensorkit as tk

DETAILED = ("astronaut", "camera", "coffee", "chelsea", "brick", "grass", "gravel", "immunohistochemistry")
PLAIN = ("moon", "cell", "clock", "retina", "rocket", "hubble_deep_field")  # mostly smooth, or mostly empty
MODELS = ("translation", "rigid", "similarity", "affine", "homography")
# A trial on a detailed photo has enough detail up to these.
MILD_BLUR, MILD_NOISE = 2, 0.03


class Trial(NamedTuple):
    moving: np.ndarray
    fixed: np.ndarray
    model: str
    truth: np.ndarray
    has_detail: bool
    words: str


def photo(name: str) -> np.ndarray:
    pixels = getattr(data, name)()
    return color.rgb2gray(pixels) if pixels.ndim == 3 else pixels / 255


def corners(side: int) -> np.ndarray:
    return np.array([(0, 0), (1, 0), (1, 1), (0, 1)], float) * (side - 1)


def motion(rng: np.random.Generator, model: str, side: int) -> np.ndarray:
    middle = transform.EuclideanTransform(translation=[(side - 1) / 2] * 2).params
    level = MODELS.index(model)
    matrix = transform.SimilarityTransform(
        scale=rng.uniform(0.93, 1.07) if level > 1 else 1,
        rotation=math.radians(rng.uniform(-8, 8)) if level else 0,
        translation=rng.uniform(-0.05, 0.05, 2) * side,
    ).params
    if level > 2:
        matrix[:2, :2] += rng.uniform(-0.03, 0.03, (2, 2))
    if level > 3:
        matrix[2, :2] = rng.uniform(-0.08, 0.08, 2) / side
    return middle @ matrix @ np.linalg.inv(middle)


def make_trial(rng: np.random.Generator, photos: dict[str, np.ndarray]) -> Trial:
    name, model = rng.choice(list(photos)), str(rng.choice(MODELS))
    scene = photos[name]
    side = int(min(rng.uniform(160, 420), 0.8 * min(scene.shape)))
    origin = [rng.uniform(0.1 * side, n - 1.1 * side) for n in scene.shape[::-1]]
    to_scene, truth = transform.EuclideanTransform(translation=origin).params, motion(rng, model, side)
    blur, noise = rng.choice([0, 0, 1, 2, 4]), rng.choice([0, 0.01, 0.03, 0.08])
    gamma, covered = rng.choice([1, 1, 0.5, 0.7, 1.5, 2.2]), rng.choice([0, 0, 0.1, 0.25])
    views = [
        transform.warp(scene, to_scene @ matrix, output_shape=(side, side), order=3, mode="reflect")
        for matrix in (np.linalg.inv(truth), np.eye(3))
    ]
    for at in [[0], [1], [0, 1]][rng.integers(3)]:
        views[at] = ndimage.gaussian_filter(views[at], blur)
    views[rng.integers(2)] **= gamma
    patch = round(side * math.sqrt(covered))
    top, left = rng.integers(0, side - patch, 2)
    cover = photos["gravel" if name != "gravel" else "camera"][100:, 100:][:patch, :patch]
    views[rng.integers(2)][top : top + patch, left : left + patch] = (
        cover if rng.random() < 0.5 else rng.random()
    )
    moving, fixed = (np.uint8(np.clip(x + rng.normal(0, noise, x.shape), 0, 1) * 255 + 0.5) for x in views)
    has_detail = name in DETAILED and blur <= MILD_BLUR and noise <= MILD_NOISE
    words = f"{name} {side} {model}, blur {blur}, noise {noise}, gamma {gamma}, covered {covered}"
    return Trial(moving, fixed, model, truth, has_detail, words)


def error_of(trial: Trial, found: tk.image.Registration) -> float:
    ours = transform.ProjectiveTransform(tk.image.matrix_to_3x3(found.transform).numpy().astype(float))
    points = corners(len(trial.fixed))
    return float(np.hypot(*(ours(points) - transform.ProjectiveTransform(trial.truth)(points)).T).max())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--loss", default="ncc")
    options = parser.parse_args()
    photos = {name: photo(name) for name in DETAILED + PLAIN}
    counts: collections.Counter[str] = collections.Counter()
    errors, times = [], []
    for number in range(options.trials):
        trial = make_trial(np.random.default_rng([options.seed, number]), photos)
        start = time.perf_counter()
        found = tk.image.register(trial.moving, trial.fixed, trial.model, options.loss)
        times.append(time.perf_counter() - start)
        error = error_of(trial, found)
        errors += [error] * found.converged
        is_wrong, is_missed = found.converged and error > 1, trial.has_detail and not found.converged
        counts.update(wrong=int(is_wrong), missed=int(is_missed), detailed=int(trial.has_detail))
        if is_wrong or is_missed:
            print(f"{number}: {trial.words}: {error:.2f} pixels off, {found.message}")
    print(
        f"{len(errors)} of {options.trials} converged, {np.median(errors):.3f} pixels off at the median; "
        f"{counts['wrong']} of them more than a pixel.\n"
        f"{counts['detailed'] - counts['missed']} of the {counts['detailed']} with enough detail converged. "
        f"The median trial took {np.median(times) * 1e3:.0f} ms, and the longest {max(times):.1f} s."
    )
    return int(counts["wrong"] >= 0.01 * options.trials or counts["missed"] > 0.1 * counts["detailed"])


if __name__ == "__main__":
    sys.exit(main())
