"""sample, transform3d and transform's cubic taps and periodic fill, against SciPy and the NumPy kernels."""

import itertools
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from support import TARGETS, check_gradients, results_on, running_on

import tensorkit as tk
from tensorkit import image

SCIPY_MODES = {
    "constant": "grid-constant",
    "nearest": "nearest",
    "reflect": "reflect",
    "periodic": "grid-wrap",
}
INTERPOLATIONS = ["nearest", "linear", "cubic"]
KERNELS = ["Sample", "SampleImageGrad", "SampleCoordinatesGrad"]

ISAS = [target for target in TARGETS if target != "opencl"]
# Each choice of options costs OpenCL a program build. Its quick tests are in test_opencl_sampling.py.
OPENCL = [pytest.param("opencl", marks=pytest.mark.slow)] * ("opencl" in TARGETS)
ALL_ISAS = [pytest.param(ISAS, id="cpu-all")] * bool(ISAS)  # in one test, to share a slow reference
everywhere = pytest.mark.parametrize("where", ["numpy", *ISAS, *OPENCL])
compiled = pytest.mark.parametrize("targets", [*ALL_ISAS, *OPENCL])
in_c = pytest.mark.parametrize("isa", ISAS)
in_c_together = pytest.mark.parametrize("isas", ALL_ISAS)
each_interpolation = pytest.mark.parametrize("interpolation", INTERPOLATIONS)
each_rank = pytest.mark.parametrize("rank", [2, 3])


def keys(distance, a=-0.75):
    d = np.abs(distance)
    return np.where(d <= 1, (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d**3 - 5 * d**2 + 8 * d - 4))


def by_scipy(x, positions, interpolation, fill_mode, fill_value):
    """For one grey image or volume. SciPy's own cubic is a spline, so there it only reads the taps."""
    x, at = x.astype(float), np.moveaxis(positions.astype(float), -1, 0)[::-1]
    options = {"mode": SCIPY_MODES[fill_mode], "cval": fill_value}
    if interpolation != "cubic":
        return ndimage.map_coordinates(x, at, order=INTERPOLATIONS.index(interpolation), **options)
    steps = np.array(list(itertools.product(range(-1, 3), repeat=x.ndim))).T
    taps = np.floor(at)[..., None] + steps.reshape(x.ndim, *[1] * (at.ndim - 1), -1)
    return (keys(at[..., None] - taps).prod(0) * ndimage.map_coordinates(x, taps, order=0, **options)).sum(-1)


def pixels(rng, shape, dtype="float32"):
    if np.dtype(dtype).kind == "f":
        return rng.uniform(-1, 1, shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def field(rng, sides, count):
    """`[3 * count, rank]`: well inside, around the edges, and several periods away."""
    sizes = np.array(sides[::-1])
    spans = [(np.minimum(1, sizes - 1), np.maximum(1, sizes - 2)), (-3, sizes + 2), (-3 * sizes, 4 * sizes)]
    return np.concatenate([rng.uniform(*span, (count, len(sides))) for span in spans]).astype("float32")


def matrix_near_identity(rng, rows=3):
    spread = np.array([[0.2, 0.2, 0.2, 1.5]] * 3 + [[0.003, 0.003, 0.003, 0.05]])
    return (np.eye(4) + spread * rng.normal(size=(4, 4)))[:rows].astype("float32")


def positions_of(matrix, shape):
    mapped = np.append(image.grid(shape).numpy(), np.ones((*shape, 1)), -1) @ np.array(matrix, float).T
    return mapped[..., : len(shape)] / (mapped[..., -1:] if len(matrix) > len(shape) else 1)


def check_with_gradients(target, f, x, coordinates, rng, kernels=KERNELS):
    """`f(x, coordinates)` and its gradients against the NumPy kernels', on one target or a list of them."""
    with running_on("numpy"):
        dy = pixels(rng, f(x, coordinates).shape)

    def everything():
        y, gradients = tk.value_and_grads(f)([x, coordinates], dy)
        return [y, *gradients]

    wanted = results_on("numpy", everything, kernels)
    for on in [target] if isinstance(target, str) else target:
        for got, want in zip(results_on(on, everything, kernels), wanted, strict=True):
            assert_allclose(got, want, atol=2e-5 * max(1, np.abs(want).max(initial=0)), rtol=0, err_msg=on)


def kernels_of(interpolation):
    return KERNELS[:2] if interpolation == "nearest" else KERNELS


@everywhere
@each_interpolation
@each_rank
def test_values_are_scipys(where, rng, rank, interpolation):
    for sides, fill_mode in itertools.product([(9, 14, 23)[-rank:], (2, 1, 3)[-rank:]], SCIPY_MODES):
        x, at, options = pixels(rng, sides), field(rng, sides, 70), (interpolation, fill_mode, 0.7)
        (got,) = results_on(where, lambda x=x, at=at, options=options: image.sample(x, at, *options))
        assert_allclose(got, by_scipy(x, at, *options), atol=3e-6, err_msg=fill_mode)


@everywhere
@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
def test_matrices_read_where_they_map_to(where, rng, interpolation):
    volume, shape = pixels(rng, (7, 9, 20)), (5, 6, 37)
    projective = np.float32([0.9, 0.3, -2.2, -0.2, 1.1, 3.3, 0.004, -0.01, 1])
    for rows, fill_mode in zip([3, 4, 3, 4], SCIPY_MODES, strict=True):
        matrix, options = matrix_near_identity(rng, rows), (interpolation, fill_mode, 0.7)
        (got,) = results_on(where, lambda m=matrix, o=options: image.transform3d(volume, m, *o, shape))
        assert_allclose(got, by_scipy(volume, positions_of(matrix, shape), *options), atol=5e-5)
        flat = volume[0, :, :, None]
        (got,) = results_on(
            where, lambda x=flat, o=options: image.transform(x, projective[:8], *o, shape[1:])
        )
        at = positions_of(projective.reshape(3, 3), shape[1:])
        assert_allclose(got[..., 0], by_scipy(volume[0], at, *options), atol=5e-5)


@each_interpolation
@each_rank
@compiled
def test_gradients_match_the_reference(targets, rng, rank, interpolation):
    sides = (11, 37, 21)[-rank:]
    for (fill_mode, fill_value), maps in zip(
        [("constant", 0), ("constant", 0.7), ("nearest", 0), ("reflect", 0), ("periodic", 0)],
        [1, 2, 1, 2, 1],
        strict=True,
    ):
        at = np.stack([field(rng, sides, 60) for _ in range(maps)])
        at[:, ::5] = at[:, ::5].round()

        def f(x, at, options=(interpolation, fill_mode, fill_value)):
            return image.sample(x, at, *options)

        check_with_gradients(targets, f, pixels(rng, (2, *sides, 1)), at, rng, kernels_of(interpolation))


@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
@compiled
def test_matrix_gradients_match_the_reference(targets, rng, interpolation):
    for fill_mode, rows, maps in zip(SCIPY_MODES, [3, 4, 4, 3], [1, 2, 1, 2], strict=True):

        def f(x, m, fill_mode=fill_mode):
            return image.transform3d(x, m, interpolation, fill_mode, 0.7, (9, 5, 35))

        matrices = np.stack([matrix_near_identity(rng, rows) for _ in range(maps)])
        check_with_gradients(targets, f, pixels(rng, (2, 19, 8, 30, 1)), matrices, rng)
    for fill_mode in ["periodic", *["constant", "wrap", "reflect"] * (interpolation == "cubic")]:

        def g(x, m, fill_mode=fill_mode):
            return image.transform(x, m, interpolation, fill_mode, 0.7, (45, 50))

        matrix = np.float32([0.9, 0.3, -7.2, -0.2, 1.1, 3.3, 0.004, -0.001])
        check_with_gradients(targets, g, pixels(rng, (35, 30, 1)), matrix, rng)


@in_c_together
@each_interpolation
@each_rank
def test_every_dtype_and_channel_count(isas, rng, rank, interpolation):
    sides = (6, 7, 19)[-rank:]
    fills = itertools.cycle([("constant", 0), ("constant", 90.3), ("reflect", 0)])
    for dtype, channels in itertools.product(["float32", "uint8", "uint16", "int16"], [1, 2, 3, 4, 17]):
        x, at = pixels(rng, (*sides, channels), dtype), field(rng, sides, 18)
        options, top = (interpolation, *next(fills)), max(100, float(x.max()))

        def results(x=x, at=at, options=options):
            as_floats = tk.value_and_grad(lambda at: image.sample(x, at, *options, dtype="float32"))
            return image.sample(x, at, *options), *as_floats(at, np.ones((len(at), x.shape[-1]), "float32"))

        kernels = ["Sample", *kernels_of(interpolation)[2:]]
        _, *want = results_on("numpy", results, kernels)
        for isa in isas:
            kept, *got = results_on(isa, results, kernels)
            assert_allclose(got[0], want[0], atol=2e-6 * top)
            assert_allclose(got[1], want[1], atol=1e-5 * top * channels)
            assert kept.dtype == dtype
            if dtype != "float32":
                assert np.abs(kept - want[0].clip(np.iinfo(dtype).min, np.iinfo(dtype).max)).max() <= 0.55
        if dtype == "float32":
            f = lambda x, at, options=options: image.sample(x, at, *options)  # noqa: E731
            check_with_gradients(isas, f, x, at, rng, kernels_of(interpolation))


@in_c_together
@pytest.mark.parametrize(
    ("rank", "interpolation", "channels"),
    [
        (2, "linear", 3),
        (3, "linear", 1),
        (2, "nearest", 3),
        pytest.param(2, "cubic", 3, marks=pytest.mark.slow),
    ],
)
def test_every_tail_width(isas, rng, rank, interpolation, channels):
    sides = (5, 6, 40)[-rank:]
    x, small = pixels(rng, (*sides, channels)), pixels(rng, (*sides, channels), "uint8")
    for count in [*range(1, 34), 257, 1027]:
        at = field(rng, sides, count)[:count]

        def f(x, at):
            return image.sample(x, at, interpolation)

        check_with_gradients(isas, f, x, at, rng, kernels_of(interpolation))
        (want,) = results_on("numpy", lambda at=at: f(small, at))
        for isa in isas:
            (got,) = results_on(isa, lambda at=at: f(small, at))
            assert_allclose(got.astype(int), want, atol=interpolation != "nearest", rtol=0)


@in_c_together
def test_every_tail_width_of_a_warped_volume(isas, rng):
    x, matrix = pixels(rng, (4, 5, 40)), matrix_near_identity(rng)
    for width in [*range(1, 34), 259]:
        check_with_gradients(
            isas, lambda x, m, w=width: image.transform3d(x, m, output_shape=(2, 2, w)), x, matrix, rng
        )


@in_c_together
@pytest.mark.parametrize("sides", [(35, 5), (3, 70), (18, 3, 5), (2, 33, 4), (2, 3, 50)], ids=str)
def test_the_image_gradient_crosses_bands_along_any_axis(isas, rng, sides):
    for interpolation, fill_mode in [("cubic", "periodic"), ("linear", "reflect"), ("nearest", "periodic")]:

        def f(x, at, options=(interpolation, fill_mode)):
            return image.sample(x, at, *options)

        check_with_gradients(
            isas, f, pixels(rng, (*sides, 3)), field(rng, sides, 100), rng, kernels_of(interpolation)
        )


@in_c_together
def test_a_field_of_wide_rows_is_tiled(isas, rng):
    at = image.grid((35, 300)).numpy() * 0.9 + pixels(rng, (35, 300, 2))
    check_with_gradients(isas, image.sample, pixels(rng, (33, 260)), at, rng)


@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
@each_rank
@compiled
def test_second_gradients_match_the_reference(targets, rng, rank, interpolation):
    sides = (6, 9, 20)[-rank:]
    x, at = pixels(rng, sides), field(rng, sides, 20)

    def slopes(x, at):
        return tk.grad(lambda at: image.sample(x, at, interpolation, fill_value=0.7) ** 2)(at)

    check_with_gradients(targets, slopes, x, at, rng)


@pytest.mark.parametrize(
    "interpolation", ["nearest", "linear", pytest.param("cubic", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("fill_mode", SCIPY_MODES)
def test_gradients_match_finite_differences(rng, interpolation, fill_mode):
    options, checks = (interpolation, fill_mode, 0.5), {"order": 2, "step": 1e-7, "tolerance": 1e-5}
    at = rng.uniform(-3, 7, (1, 12, 2))
    check_gradients(lambda x, at: image.sample(x, at, *options), [rng.random((2, 4, 5, 2)), at], **checks)
    matrix = matrix_near_identity(rng, 4 if fill_mode in ("constant", "reflect") else 3)
    check_gradients(lambda x, m: image.transform3d(x, m, *options), [rng.random((2, 3, 4)), matrix], **checks)


@everywhere
@each_interpolation
@each_rank
def test_positions_that_are_not_finite_give_the_fill_value(where, rng, rank, interpolation):
    x = pixels(rng, (8, 9, 30)[-rank:])
    at = np.full((40, rank), 3.25, "float32")
    at[np.arange(0, 36, 4), np.arange(9) % rank] = np.repeat([np.nan, np.inf, -np.inf], 3)
    dead = ~np.isfinite(at).all(1)
    dy = np.where(dead, np.nan, 1).astype("float32")
    for fill_mode in SCIPY_MODES:

        def everything(fill_mode=fill_mode):
            y, gradients = tk.value_and_grads(lambda *a: image.sample(*a, interpolation, fill_mode, 7))(
                [x, at], dy
            )
            return y, *gradients

        y, dx, d_at = results_on(where, everything, kernels_of(interpolation))
        assert_array_equal(y == 7, dead)
        assert dx.sum() == pytest.approx((~dead).sum(), rel=1e-5)
        assert not d_at[dead].any()


@everywhere
@each_interpolation
def test_huge_positions_follow_the_fill_mode_exactly(where, rng, interpolation):
    row = pixels(rng, (1, 37))
    far = np.float32([2**22 + 1, 2**23 + 1, 2**24 + 2, 2**31, 1e10, 7.7e18, 1e30, 3.4e38])
    far = np.concatenate([far, -far])
    whole = [int(c) for c in far]
    wanted = {
        "constant": [7] * len(far),
        "nearest": row[0, [0 if c < 0 else 36 for c in whole]],
        "periodic": row[0, [c % 37 for c in whole]],
        "reflect": row[0, [min(c % 74, 73 - c % 74) for c in whole]],
    }
    at = np.stack([far, far * 0], -1)
    for fill_mode, want in wanted.items():
        options = (interpolation, fill_mode, 7)
        assert_array_equal(results_on(where, lambda o=options: image.sample(row, at, *o))[0], want)
        rows, shifts = (
            np.tile(row[..., None], (len(far), 1, 1, 1)),
            np.float32([[1, 0, c, 0, 1, 0, 0, 0] for c in far]),
        )
        (got,) = results_on(where, lambda x=rows, m=shifts, o=options: image.transform(x, m, *o, (1, 1)))
        assert_array_equal(got.ravel(), want)


@everywhere
@each_interpolation
@each_rank
def test_a_tap_of_no_weight_spreads_no_nan(where, rng, rank, interpolation):
    x = pixels(rng, (6, 9, 40)[-rank:])
    holes = rng.random(x.shape) < 0.1
    x[holes] = rng.choice([np.nan, np.inf], holes.sum())
    at = image.grid(x.shape).numpy()

    def gradients(dy):
        f = tk.value_and_grads(lambda x, at: image.sample(x, at, interpolation, fill_value=np.nan))
        y, parts = f([x, at], dy)
        return y, *parts

    y, dx, _ = results_on(where, lambda: gradients(x), kernels_of(interpolation))
    assert_array_equal(y, x)
    assert_array_equal(dx, x)
    masked = (~holes).astype("float32")
    d_at = results_on(where, lambda: gradients(masked), kernels_of(interpolation))[2]
    assert np.isfinite(d_at).all()
    if interpolation == "linear":  # the slope towards the next pixel, or 0 if that is not finite
        with np.errstate(invalid="ignore"):
            step = np.diff(x, append=np.nan)
        assert_allclose(d_at[..., 0], np.where(np.isfinite(step), step, 0), atol=1e-6)


@in_c
def test_long_sums_are_accurate(isa):
    at, dy = np.full((200_000, 2), 3.5, "float32"), np.full(200_000, 0.1, "float32")
    (dx,) = results_on(isa, lambda: tk.grad(lambda x: image.sample(x, at))(np.ones((8, 8), "float32"), dy))
    assert_allclose(dx[3:5, 3:5], 5000, rtol=2e-7)


@in_c
def test_any_thread_count_gives_the_same_bits(isa, rng):
    volume, photo = pixels(rng, (40, 41, 70)), pixels(rng, (200, 310, 3))
    matrix = matrix_near_identity(rng)
    at = image.grid((200, 310)).numpy() + 9 * pixels(rng, (200, 310, 2))

    def everything():
        turned, first = tk.value_and_grads(lambda x, m: image.transform3d(x, m, fill_value=2))(
            [volume, matrix], volume
        )
        bent, second = tk.value_and_grads(lambda x, p: image.sample(x, p, "cubic", "reflect"))(
            [photo, at], photo
        )
        return turned, bent, *first, *second

    before, results = tk.get_num_threads(), []
    try:
        for threads in (1, 7):
            tk.set_num_threads(threads)
            results.append(results_on(isa, everything, KERNELS))
    finally:
        tk.set_num_threads(before)
    for one, many in zip(*results, strict=True):
        assert_array_equal(one, many)


@pytest.mark.parametrize("dtype", ["bool", "int32", "int64", "float16", "float64"])
def test_labels_keep_their_dtype_and_every_digit(backend, dtype):
    top = True if dtype == "bool" else np.iinfo(dtype).max - 1 if "int" in dtype else 1 / 3
    labels = np.zeros((9, 40), dtype)
    labels[:, ::2] = top
    got = image.sample(
        tk.from_numpy(labels), image.grid((9, 40)) + np.float32([0.7, 0]), "nearest", fill_value=top
    )
    assert got.dtype == dtype
    assert_array_equal(got.numpy(), np.roll(labels, -1, 1))


def test_float64_is_not_narrowed():
    ramp = tk.from_numpy(np.array([[0.0, 1e10]]))
    assert image.sample(ramp, np.array([0.1, 0])).item() == pytest.approx(1e9, rel=1e-14)
    shift = np.eye(4) + np.eye(4, k=3) / 10
    assert image.transform3d(ramp[None], shift)[0, 0, 0].item() == pytest.approx(1e9, rel=1e-14)


@pytest.mark.parametrize(
    ("x", "positions", "result"),
    [
        ((4, 5), (2,), ()),
        ((4, 5, 3), (6, 1, 7, 2), (6, 1, 7, 3)),
        ((4, 5, 3), (6, 3), (6,)),
        ((2, 4, 5, 3), (2, 2), (2, 3)),
        ((2, 4, 5, 3), (1, 6, 2), (2, 6, 3)),
        ((2, 4, 5, 3), (2, 6, 3), (2, 6, 3)),
        ((2, 1, 1, 1, 3), (1, 6, 3), (2, 6, 3)),
        ((4, 5), (0, 2), (0,)),
        ((4, 5, 0), (6, 2), (6, 0)),
        ((0, 4, 5, 1), (1, 6, 2), (0, 6, 1)),
    ],
    ids=str,
)
def test_shapes(x, positions, result):
    y, gradients = tk.value_and_grads(image.sample)([tk.ones(x), tk.zeros(positions)], tk.ones(result))
    assert [y.shape, *(g.shape for g in gradients)] == [result, x, positions]
    assert gradients[0].sum().item() == y.size == y.sum().item()


def test_grid_gives_each_pixels_own_position():
    assert_array_equal(image.grid((2, 3, 4)).numpy(), np.moveaxis(np.indices((2, 3, 4))[::-1], 0, -1))
    assert (image.grid([0, 3]).shape, image.grid((2, 3)).dtype) == ((0, 3, 2), "float32")


def test_all_spellings_of_an_interpolation_agree(rng):
    x = pixels(rng, (6, 7, 1))
    for names in [("linear", "bilinear", "trilinear"), ("cubic", "bicubic")]:
        turned = [image.rotate(x, 20, interpolation=name, fill_mode="periodic").numpy() for name in names]
        at = positions_of(image.matrix_to_3x3(image.rotation_matrix(20, (3, 2.5))).numpy(), (6, 7))
        for name, got in zip(names, turned, strict=True):
            assert_allclose(got, image.sample(x, at, name, "periodic").numpy(), atol=1e-5)


@pytest.mark.slow
def test_a_warp_of_a_volume_builds_no_field():
    volume, matrix = tk.ones((96, 96, 96)), tk.tensor(np.eye(4))
    with running_on("numpy"):
        tracemalloc.start()
        try:
            image.transform3d(volume, matrix, "nearest", output_shape=(192, 96, 96), dtype="uint8")
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 3 * 4 * 192 * 96 * 96


ONES = np.ones((2, 4, 5, 1), "float32")


@pytest.mark.parametrize(
    ("op", "arguments", "error", "message"),
    [
        (image.sample, (ONES, np.ones((2, 4))), ValueError, "last axis of positions must have size 2 or 3"),
        (image.sample, (ONES, 1), ValueError, "last axis of positions"),
        (image.sample, (ONES, np.ones((3, 2))), ValueError, "first axis of positions must be 2 or 1"),
        (image.sample, (ONES, [1, 1]), ValueError, "first axis of positions"),
        (image.sample, ([1, 2], [1, 1]), ValueError, "x must have rank"),
        (image.sample, (np.ones((0, 3)), [1, 1]), ValueError, "sides of x must be at least 1"),
        (image.sample, ([[1]], [1j, 1]), TypeError, "positions must"),
        (image.sample, ([[1]], [1, 1], "area"), ValueError, "interpolation must be one of"),
        (image.sample, ([[1]], [1, 1], "linear", "wrap"), ValueError, "fill_mode must be one of"),
        (image.sample, ([[1]], [1, 1], "linear", "constant", "0"), TypeError, "fill_value must be a real"),
        (image.sample, ([[True]], [1, 1]), TypeError, "bool cannot be blended"),
        (image.transform3d, (ONES, np.eye(3)), ValueError, "matrices must be 3x4 or 4x4"),
        (image.transform3d, (ONES, np.ones((2, 3, 4))), ValueError, "in a batch of 1"),
        (image.transform3d, ([[1]], np.eye(4)), ValueError, "volumes must have rank"),
        (image.transform3d, (ONES, np.eye(4), "linear", "constant", 0, (2, 2)), ValueError, "output_shape"),
        (image.transform, (ONES, np.eye(3), "bicubic"), ValueError, "transforms must have shape"),
        (image.grid, ((2,),), ValueError, "shape must be"),
        (image.grid, (5,), TypeError, "shape must be"),
        (image.grid, ((2, -1),), ValueError, "shape must be at least 0"),
    ],
)
def test_bad_input_is_named(op, arguments, error, message):
    with pytest.raises(error, match=f"^{op.__name__}: .*{message}"):
        op(*arguments)
