"""The error and the time of registration, on a brain and on a stereo pair.

pip install nilearn SimpleITK opencv-python-headless scikit-image
python benchmarks/registration.py [rigid] [deformed] [stereo]

The brain is the MNI ICBM152 template that nilearn ships. It exits with 1 if a row misses its limit.
"""

from __future__ import annotations

import itertools
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np
from harness.timing import require_c_kernels, run_tables
from scipy import ndimage
from scipy.spatial.transform import Rotation
from skimage import color, data

import tensorkit as tk

THICK = 4  # millimetres to a slice, and the template's voxels are 1
MOST_RIGID_ERROR, MOST_DEFORMED_ERROR, MOST_STEREO_ERROR = 0.3, 0.5, 3
LEAST_SPEED, MOST_STEREO_SECONDS = 5, 1

Result = TypeVar("Result")


def timed(job: Callable[[], Result]) -> tuple[Result, float]:
    start = time.perf_counter()
    return job(), time.perf_counter() - start


def brain() -> np.ndarray:
    from nilearn import datasets

    return np.ascontiguousarray(datasets.load_mni152_template(resolution=1).get_fdata(dtype="float32").T)


def noisy(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.float32(x + rng.normal(0, 0.02 * x.max(), x.shape))


def thick_slices(x: np.ndarray, degrees: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The volume turned, shifted and averaged into thick slices, and the 4x4 matrix in voxels."""
    axis, middle, matrix = rng.normal(size=3), (np.array(x.shape[::-1]) - 1) / 2, np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec(axis * degrees / np.linalg.norm(axis), degrees=True).as_matrix()
    matrix[:3, 3] = middle - matrix[:3, :3] @ middle + rng.uniform(-8, 8, 3)
    turned = ndimage.affine_transform(x, matrix[2::-1, 2::-1], matrix[2::-1, 3], order=1)
    slices = turned[: len(x) // THICK * THICK].reshape(-1, THICK, *x.shape[1:]).mean(1)
    to_thin = np.diag([1.0, 1, THICK, 1])
    to_thin[2, 3] = (THICK - 1) / 2
    return noisy(slices, rng), matrix @ to_thin


def corner_error(matrix: np.ndarray, truth: np.ndarray, shape: tuple[int, ...]) -> float:
    """At the worst corner of the volume, in the template's voxels."""
    corners = np.array([(*ends, 1) for ends in itertools.product(*((0, n - 1) for n in shape[::-1]))])
    return float(np.linalg.norm(corners @ (matrix[:3] - truth[:3]).T, axis=1).max())


def ours(moving: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    found = tk.image.register3d(moving, fixed, fixed_spacing=(THICK, 1, 1))
    return found.transform.numpy() if found.converged else np.full((3, 4), np.nan)


def simple_itk(
    metric: str, shrinks: list[int], share: float, moving: np.ndarray, fixed: np.ndarray
) -> np.ndarray:
    import SimpleITK as itk  # noqa: N813

    source, target = itk.GetImageFromArray(moving), itk.GetImageFromArray(fixed)
    target.SetSpacing((1, 1, THICK))
    method = itk.ImageRegistrationMethod()
    getattr(method, f"SetMetricAs{metric}")()
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentagePerLevel([min(share * n**3, 1) for n in shrinks], 1)
    method.MetricUseFixedImageGradientFilterOff()  # each would filter a whole volume for a few samples
    method.MetricUseMovingImageGradientFilterOff()
    method.SetInterpolator(itk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(2, 0.005, 200, gradientMagnitudeTolerance=1e-12)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetShrinkFactorsPerLevel(shrinks)
    method.SetSmoothingSigmasPerLevel([n / 2 if n > 1 else 0 for n in shrinks])
    start = itk.CenteredTransformInitializer(
        target, source, itk.Euler3DTransform(), itk.CenteredTransformInitializerFilter.GEOMETRY
    )
    method.SetInitialTransform(start)
    found = method.Execute(target, source)
    origin, *ends = (
        np.array(found.TransformPoint(p)) for p in [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, THICK)]
    )
    return np.stack([*(end - origin for end in ends), origin], 1)


def rigid() -> bool:
    """SimpleITK gets many settings, and the fastest that is accurate enough counts."""
    template, rng = brain(), np.random.default_rng(0)
    pairs = [(noisy(template, rng), *thick_slices(template, degrees, rng)) for degrees in (5, 10, 15, 15)]
    jobs: dict[str, Any] = {"tensorkit": ours}
    for metric, shrinks, share in itertools.product(
        ("MeanSquares", "Correlation"), ([1], [2], [4, 1], [4, 2, 1]), (0.002, 0.01, 0.05)
    ):
        jobs[f"SimpleITK {metric}, shrinks {shrinks}, {share:.1%}"] = partial(
            simple_itk, metric, shrinks, share
        )
    ours(*pairs[0][:2])
    rows = {}
    for name, job in jobs.items():
        runs = [(*timed(partial(job, moving, fixed)), truth, fixed.shape) for moving, fixed, truth in pairs]
        error = float(np.max([corner_error(matrix, truth, shape) for matrix, _, truth, shape in runs]))
        rows[name] = error, statistics.median(seconds for _, seconds, _, _ in runs)
        print(f"{name:56}{error:7.3f} voxels at worst{rows[name][1]:7.3f} s", flush=True)
    error, seconds = rows.pop("tensorkit")
    speeds = []
    for bound in (MOST_RIGID_ERROR, max(error, min(rows.values())[0])):
        speeds.append(min((t for e, t in rows.values() if e <= bound), default=np.inf) / seconds)
        print(f"{speeds[-1]:.1f} times as fast as the fastest setting that is within {bound:.3f} voxels")
    return error < MOST_RIGID_ERROR and speeds[-1] >= LEAST_SPEED


def deformed() -> bool:
    template, rng = brain(), np.random.default_rng(0)
    own = np.indices(template.shape, np.float32)
    field = np.stack(
        [ndimage.gaussian_filter(rng.standard_normal(template.shape, np.float32), 12) for _ in range(3)]
    )
    tissue = template > 0.1 * template.max()
    field *= 3 / np.linalg.norm(field, axis=0)[tissue].max()
    fixed = noisy(ndimage.map_coordinates(template, own + field, order=1), rng)
    found, seconds = timed(partial(tk.image.register_dense3d, noisy(template, rng), fixed))
    errors = np.linalg.norm(found.positions.numpy()[..., ::-1] - np.moveaxis(own + field, 0, -1), axis=-1)[
        tissue
    ]
    print(
        f"a deformation of up to 3 voxels, {np.linalg.norm(field, axis=0)[tissue].mean():.2f} on average: "
        f"{errors.mean():.2f} off on average and {np.quantile(errors, 0.99):.2f} at the 99th percentile, "
        f"in {seconds:.1f} s: {found.message}"
    )
    return bool(found.converged and errors.mean() < MOST_DEFORMED_ERROR)


def stereo() -> bool:
    import cv2

    left, right, disparity = data.stereo_motorcycle()
    known, greys = np.isfinite(disparity), [np.uint8(color.rgb2gray(x) * 255) for x in (left, right)]
    jobs = {
        "tensorkit": lambda: (
            tk.image.register_dense(right, left).positions - tk.image.grid(known.shape)
        ).numpy(),
        "OpenCV DIS": lambda: cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(*greys, None),
    }
    rows = {}
    for name, job in jobs.items():
        (flow, first), *later = (timed(job) for _ in range(6))
        rows[name] = np.hypot(flow[..., 0] + disparity, flow[..., 1])[known].mean(), first
        again = statistics.median(seconds for _, seconds in later)
        print(
            f"{name:12}{rows[name][0]:5.2f} pixels off on average, "
            f"in {first:.2f} s at first and then {again:.2f} s"
        )
    return bool(rows["tensorkit"][0] < MOST_STEREO_ERROR and rows["tensorkit"][1] < MOST_STEREO_SECONDS)


TABLES = {"stereo": stereo, "rigid": rigid, "deformed": deformed}

if __name__ == "__main__":
    require_c_kernels()
    run_tables(TABLES)
