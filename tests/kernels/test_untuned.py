"""The C kernels beside the tuned ones, for wide dtypes, indices and small units, against NumPy."""

# ruff: noqa: B023

import numpy as np
import pytest
from support import check_kernel, running_on
from untuned import INTEGERS, equal, noise, on_each_isa, run

import tensorkit as tk

pytestmark = on_each_isa


@pytest.mark.parametrize("dtype", [*INTEGERS, "float16", "float32", "float64"])
def test_differences(target, rng, dtype):
    for shape in [*((3, width) for width in (*range(2, 20), 64, 65, 66, 131)), (301, 500)]:
        x = noise(rng, shape, dtype)
        if dtype not in INTEGERS:
            x[1, :2] = np.inf, np.nan
        for axis in (0, 1):
            equal(run(target, "Difference", lambda x: tk.diff(x, 1, axis), x), np.diff(x, 1, axis))


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, "float32", "float64"])
def test_segment_sums(target, rng, dtype):
    for width in (*range(1, 19), 513):
        x, ids = noise(rng, (40, width), dtype), rng.integers(-1, 9, 40)
        got = run(target, "UnsortedSegmentSum", lambda x, ids: tk.unsorted_segment_sum(x, ids, 12), x, ids)
        want = np.zeros((13, width), "float64" if x.dtype.kind == "f" else "int64")
        np.add.at(want, ids, x)
        equal(got, want[:12].astype(got.dtype))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "int64"])
def test_a_wrong_index_is_found_at_every_place(target, dtype):
    with running_on(target):
        for wrong in {5, np.iinfo(dtype).max, np.iinfo(dtype).min or 5}:
            for place in (0, 17, 63, 64, 127, 130):
                indices = np.full(131, 4, dtype)
                indices[place] = wrong
                with pytest.raises(IndexError, match=f"index {wrong} is out of range for an axis of size 5"):
                    tk.gather(tk.zeros(5), indices)
                with pytest.raises(IndexError, match=f"index {wrong} is out of range for an axis of size 5"):
                    tk.gather_nd(tk.zeros((7, 5)), np.stack([indices * 0, indices], 1))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_bincount(target, rng, dtype):
    x = rng.integers(0, 40, (3, 101)).astype(dtype)
    x[0, 0] = np.iinfo(dtype).max
    want = [np.bincount(row[row < 30], minlength=30) for row in x]
    equal(run(target, "Bincount", lambda x: tk.dense_bincount(x, None, 30), x), want)
    if dtype[0] == "i":
        x[2, 5] = -3
        for weights, size in ((None, 30), (None, 0), (x, 30)):
            with running_on(target), pytest.raises(ValueError, match="x must not be negative, got -3"):
                tk.dense_bincount(x, weights, size)


WINDOWS = {
    "ResizeBilinear": lambda x: tk.image.resize_bilinear(x, (5, 23)),
    "Resample": lambda x: tk.image.resize(x, (4, 5)),
    "GaussianBlur": lambda x: tk.image.gaussian_blur(x, 1.5),
    "BoxBlur": lambda x: tk.image.box_blur(x, (3, 15)),
    "AvgPool": lambda x: tk.pool(x, (2, 3), "avg", "same", (3, 2)),
    "AvgPoolGrad": tk.grad(lambda x: tk.avg_pool(x, (3, 4), (2, 3), "same")),
    "ResizeBilinearGrad": tk.grad(lambda x: tk.image.resize_bilinear(x, (5, 23))),
    "ResampleGrad": tk.grad(lambda x: tk.image.resize(x, (4, 5))),
}


@pytest.mark.parametrize("kernel", WINDOWS)
def test_linear_windows_keep_the_accuracy_of_float64(target, rng, kernel):
    for channels in (1, 2, 3, 8, 11, 17):
        x = rng.normal(size=(2, 9, 11, channels))
        x[0, 0, 0, 0], x[0, 8, 10, 0] = np.nan, np.inf
        check_kernel(target, lambda: WINDOWS[kernel](tk.from_numpy(x)), [kernel], rtol=0, atol=1e-14)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("size", [(64, 80), (70, 83), (32, 79)])
def test_the_maximum_of_large_windows(target, rng, dtype, size):
    x = noise(rng, (2, *size, 3), dtype)
    x[0, 3, 3, 0] = 255 if dtype == "uint8" else np.nan
    down, across = size[0] // 32, size[1] // 40
    want = x[:, : 32 * down, : 40 * across].reshape(2, down, 32, across, 40, 3).max((2, 4))
    equal(run(target, "MaxPool", lambda x: tk.max_pool(x, (32, 40), (32, 40), "valid"), x), want)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
def test_copies_that_shuffle(target, rng, dtype):
    for width in (*range(14, 50), 97, 200):
        for channels in (1, 2, 3):
            x = noise(rng, (3, width, channels), dtype)
            for key in np.s_[:, ::-1], np.s_[..., ::-1], np.s_[:, 1::2], np.s_[:, ::-3], np.s_[..., :1]:
                equal(run(target, "StridedSlice", lambda x: x[key], x), x[key])
            equal(run(target, "BroadcastTo", lambda x: tk.repeat(x, 3, 2), x), x.repeat(3, 2))
        x = noise(rng, (width, 2, 3, 2), dtype)
        equal(run(target, "Transpose", lambda x: tk.transpose(x, (0, 3, 2, 1)), x), x.transpose(0, 3, 2, 1))


@pytest.mark.parametrize("dtype", ["int32", "int64", "float64"])
def test_extremes_of_windows_in_wide_dtypes(target, rng, dtype):
    for channels in (1, 3):
        x = noise(rng, (2, 5, 9, 11, channels), dtype)
        x[0, 0, :3, :3] = -np.inf if dtype == "float64" else np.iinfo(dtype).min
        x[1, 1, 4, 4] = np.nan if dtype == "float64" else np.iinfo(dtype).max
        for kernel, op in [
            ("MaxPool3D", lambda x: tk.max_pool3d(x, (2, 3, 4), (1, 2, 3), "same")),
            ("MaxPool", lambda x: tk.pool(x[1], (2, 3), "max", "same", (3, 2))),
            ("FlatMorphology", lambda x: tk.image.erode(x[1], 4)),
            ("FlatMorphology", lambda x: tk.image.dilate3d(x, 3)),
        ]:
            equal(run(target, kernel, op, x), run("numpy", kernel, op, x))


@pytest.mark.parametrize("interpolation", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("fill_mode", ["constant", "nearest", "reflect", "periodic"])
def test_sampling_keeps_the_accuracy_of_float64(target, rng, interpolation, fill_mode):
    volumes = tk.from_numpy(
        np.where(rng.random((2, 4, 5, 6, 2)) < 0.01, np.nan, rng.normal(size=(2, 4, 5, 6, 2)))
    )
    positions = rng.uniform(-9, 14, (2, 300, 3))
    positions[:, :150] = (2 * positions[:, :150]).round() / 4
    positions[0, :5, 0] = np.nan, np.inf, 1e300, -1e-20, -1e18
    matrices = tk.from_numpy(np.eye(4) + rng.normal(0, 0.05, (2, 4, 4)))
    options = interpolation, fill_mode, 0.1

    def sampled():
        return [
            tk.image.sample(volumes, tk.from_numpy(positions), *options),
            tk.image.sample(volumes[:, 0], positions[1:, :, :2].astype("float32"), *options),
            tk.image.transform3d(volumes, matrices, *options),
            tk.image.transform3d(volumes, matrices[0, :3], *options, output_shape=(3, 2, 7)),
        ]

    check_kernel(target, sampled, ["Sample"], rtol=0, atol=1e-14)


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
def test_warps_keep_the_accuracy_of_float64(target, rng, interpolation):
    images = tk.from_numpy(rng.normal(size=(2, 50, 61, 3)))
    matrices = [[1, 0, -0.5, 0, 1, 2, 0, 0], [0.9, 0.2, -3, -0.2, 1.1, 1, -0.03125, 0.002]]
    warp = lambda: tk.image.transform(images, matrices, interpolation, fill_value=7)  # noqa: E731
    check_kernel(target, warp, ["Transform"], rtol=0, atol=1e-14)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_of_lines_that_leave_the_range_and_return(target, rng, dtype):
    for size in (*range(65, 100), 255, 256, 257, 700, 20001):
        for reach in (1, 7, np.finfo(dtype).maxexp - 2):
            half = rng.integers(0, reach + 1, (4, size // 2))
            exponents = np.concatenate([half, -half, np.ones((4, size % 2), int)], 1)
            x = np.ldexp(rng.choice([-1.0, 1.0], exponents.shape), exponents).astype(dtype)
            x[:, 3] *= 1.5
            want = np.sign(x).prod(1) * 1.5 * 2 ** (size % 2)
            x[1, -1], x[2, size // 2], x[3, 0] = 0, np.inf * np.sign(x[2, size // 2]), np.nan
            want[1:] = 0, want[2] * np.inf, np.nan
            equal(run(target, "Prod", lambda x: tk.prod(x, 1), x), want)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_reversed_rows(target, rng, dtype):
    for width in (*range(2, 40), 700, 9001):
        x = noise(rng, (3, width), dtype)
        equal(run(target, "Reverse", lambda x: tk.reverse(x, 1), x), x[:, ::-1])
        equal(run(target, "Reverse", tk.reverse, x), x[::-1, ::-1])


@pytest.mark.parametrize("mode", ["reflect", "symmetric"])
def test_mirror_padding_of_many_axes(target, rng, mode):
    x, widths = noise(rng, (3, 2, 4, 3, 40), "float32"), [(2, 1), (0, 1), (0, 0), (2, 2), (39, 17)]
    equal(run(target, "MirrorBlocks", lambda x: tk.mirror_pad(x, widths, mode), x), np.pad(x, widths, mode))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "uint8"])
def test_segment_sums_of_wide_rows(target, rng, dtype):
    ids = np.array([3, 0, 3, 1])
    for width in (*range(5, 20), 8192, 8193, 20001):
        x = rng.integers(0, 100, (4, width)).astype(dtype)
        x[1, -1] = -0.0
        got = run(target, "UnsortedSegmentSum", lambda x: tk.unsorted_segment_sum(x, ids, 5), x)
        equal(got, [x[1], x[3], 0 * x[0], x[0] + x[2], 0 * x[0]])
        assert not np.signbit(got).any()


@pytest.mark.parametrize("dtype", [*INTEGERS, "float32", "float64"])
def test_winners_of_wide_dtypes_and_narrow_rows(target, rng, dtype):
    is_float = dtype.startswith("f")
    ends = (
        [-np.inf, np.inf, np.nan, -np.nan, -0.0, -1]
        if is_float
        else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    )
    values = np.array([*ends, 0, 1, 2], dtype)
    for shape, size, strides, pad in [
        ((2, 9, 4, 1), 2, 2, "valid"),
        ((2, 7, 2, 2), 3, 1, "same"),
        ((1, 4, 1, 1), 2, 2, 3),
        ((2, 6, 9, 3), (2, 3), (1, 2), 1),
        ((1, 18, 17, 1), 17, 1, "valid"),
        ((2, 4, 3, 4, 2), 2, (1, 1, 2), "same"),
    ]:
        attrs = {"rank": len(shape) - 2, "filter_size": size, "strides": strides, "pad": pad}
        for x in (rng.choice(values, shape), rng.choice(values[:1], shape), noise(rng, shape, dtype)):
            got, want = (
                run(
                    on, "MaxPoolWinners", lambda x: tk.engine.run_kernel("MaxPoolWinners", {"x": x}, attrs), x
                )
                for on in (target, "numpy")
            )
            equal(got, want, strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
def test_max_pooling_of_narrow_rows(target, rng, dtype):
    x = noise(rng, (2, 40, 4, 1), dtype)
    x[0, 3, 1], x[1, 5:9] = (
        (np.nan, -np.inf) if dtype == "float32" else (np.iinfo(dtype).max, np.iinfo(dtype).min)
    )
    want = x.reshape(2, 20, 2, 2, 2, 1).max((2, 4))
    equal(run(target, "MaxPool", lambda x: tk.max_pool(x, 2, 2, "valid"), x), want, strict=True)
    padded = [run(on, "MaxPool", lambda x: tk.max_pool(x, 2, 3, 3), x) for on in (target, "numpy")]
    equal(*padded)
