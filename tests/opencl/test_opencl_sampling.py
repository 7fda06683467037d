"""Sampling on OpenCL, in the general form and in those that a GPU uses. `.ci/oclgrind` runs them all."""

import numpy as np
import pytest
from support import TARGETS, check_kernel, random_array

import tensorkit as tk
from tensorkit.backends.opencl.runtime import device, launch
from tensorkit.backends.opencl.warp import sampling, sums
from tensorkit.core import registry
from tensorkit.core.plan import spec_of
from tensorkit.geometry.sampling import FILL_MODES, TRANSFORM_FILL_MODES

pytestmark = pytest.mark.skipif("opencl" not in TARGETS, reason="TENSORKIT_TEST_TARGETS leaves OpenCL out")

SIDES = {2: (9, 7), 3: (5, 6, 7)}
GRADIENTS = ["SampleImageGrad", "SampleCoordinatesGrad"]
# Sums of binary fractions, so that no backend rounds a position differently.
TRANSFORMS = np.float32([[29, 6, -70, -5, 26, 49, 0, 0], [22, 3, 13, 1, 19, 40, 0.25, 0.125]]) / 32
MATRICES = np.float32([[27, 5, 2, -37], [-4, 25, 3, 21], [1, -3, 22, 9], [0.25, 0, 0.5, 32]]) / 32


def cases(names, *rows, quick=0):
    """The first `quick` rows run by default, the next is slow, and the rest are variants."""
    marks = [()] * quick + [pytest.mark.slow] + [pytest.mark.variants] * len(rows)
    return pytest.mark.parametrize(
        names, [pytest.param(*row, marks=mark) for row, mark in zip(rows, marks, strict=False)]
    )


@pytest.fixture(autouse=True)
def _specialise(request, monkeypatch):
    """As on a GPU, unless the test's `form` is "general"."""
    form = getattr(request.node, "callspec", None) and request.node.callspec.params.get("form")
    monkeypatch.setattr(device.current(), "specialises", form != "general")
    registry.calls.clear()
    yield
    registry.calls.clear()


def pixels(rng, shape, dtype="float32"):
    x = random_array(rng, shape, "uint16" if dtype == "int16" else dtype)
    return x.view(dtype)


def field(rng, shape, sides):
    """Positions in and around the image: some whole, some far away and some not finite."""
    sizes = np.array(sides[::-1])
    at = rng.uniform(0, sizes - 1, (*shape, len(sides)))
    kind = rng.random(at.shape)
    at = np.where(kind < 0.15, rng.uniform(-2 * sizes - 3, 3 * sizes + 3, at.shape), at)
    at = np.where(rng.random(at.shape) < 0.15, at.round(), at)
    extremes = [np.nan, np.inf, -np.inf, 3e38, -1e30, 2.0**31, -(2.0**23) - 3, 5e6 + 0.5, -1e-10]
    return np.where(kind > 0.98, rng.choice(extremes, at.shape), at).astype(np.float32)


def spoiled(rng, x, share):
    chosen = rng.random(x.shape) < share
    return np.where(chosen, rng.choice([np.nan, np.inf, -np.inf], x.shape), x).astype(x.dtype)


def tolerance(dtype, out_dtype):
    return 1 if out_dtype != "float32" else 4e-6 * (1 if dtype == "float32" else np.iinfo(dtype).max)


@cases(
    ("form", "rank", "interpolation", "dtype", "out_dtype", "channels"),
    ("general", 2, "linear", "float32", "float32", 3),
    ("gpu", 2, "cubic", "uint8", "uint8", 3),
    ("general", 3, "cubic", "int16", "int16", 2),
    ("gpu", 2, "linear", "float32", "float32", 3),
    ("gpu", 2, "linear", "uint8", "uint8", 3),
    ("gpu", 2, "linear", "uint16", "float32", 68),
    ("gpu", 2, "cubic", "uint8", "float32", 1),
    ("gpu", 2, "cubic", "float32", "float32", 4),
    ("gpu", 2, "nearest", "float32", "float32", 2),
    ("gpu", 3, "nearest", "uint8", "uint8", 1),
    ("gpu", 3, "linear", "float32", "float32", 1),
    ("gpu", 3, "linear", "int16", "int16", 5),
    ("gpu", 3, "cubic", "float32", "float32", 1),
    quick=1,
)
def test_sample(rng, form, rank, interpolation, dtype, out_dtype, channels):
    layouts = [(2, 45), (1, 5, 9), (2, 1), (1, 3, 2, 7)]
    for mode, layout in zip(FILL_MODES, layouts, strict=True):
        for sides, fill in [(SIDES[rank], 7), (SIDES[rank], np.nan), ((1, 2, 1)[:rank], 3)]:
            x, at = pixels(rng, (2, *sides, channels), dtype), field(rng, layout, sides)
            x = spoiled(rng, x, 0.02) if dtype == "float32" and np.isnan(fill) else x
            arguments = x, at, interpolation, mode, fill
            check_kernel(
                "opencl",
                lambda arguments=arguments: tk.image.sample(*arguments, dtype=out_dtype),
                atol=0 if interpolation == "nearest" else tolerance(dtype, out_dtype),
            )


@cases("form", ("general",), ("gpu",), quick=1)
def test_every_tail_of_a_field(rng, form):
    x = pixels(rng, (*SIDES[2], 3))
    for layout in [(31,), (32,), (33,), (129,), (513,), (65, 66), (1,), ()]:
        at = field(rng, layout, SIDES[2])
        check_kernel("opencl", lambda at=at: tk.image.sample(x, at))


@cases(
    ("form", "rank", "interpolation", "dtype", "channels"),
    ("gpu", 3, "linear", "float32", 1),
    ("general", 2, "cubic", "float32", 2),
    ("gpu", 2, "linear", "float32", 3),
    ("gpu", 2, "cubic", "uint8", 3),
    ("gpu", 2, "nearest", "float32", 1),
    ("gpu", 3, "cubic", "float32", 8),
)
def test_gradients_of_sample(rng, form, rank, interpolation, dtype, channels):
    kernels = GRADIENTS[dtype != "float32" : 1 + (interpolation != "nearest")]
    for mode, maps in zip(FILL_MODES, [2, 1, 2, 1], strict=True):
        for share, fill in [(0, 2), (0.01, np.nan)]:
            x, at = pixels(rng, (2, *SIDES[rank], channels), dtype), field(rng, (maps, 7, 11), SIDES[rank])
            dy = spoiled(rng, pixels(rng, (2, 7, 11, channels)), share)
            dy[rng.random(dy.shape) < 0.2] = 0
            if (
                mode != "periodic"
            ):  # where taps repeat a slope is 0 or a rounding error, and inf tells them apart
                dy[np.isinf(dy)] = np.nan
            inputs = {"dy": dy, "image": spoiled(rng, x, share * (dtype == "float32")), "coordinates": at}
            attrs = {"interpolation": interpolation, "fill_mode": mode, "fill_value": fill}
            check_kernel(
                "opencl",
                lambda inputs=inputs, attrs=attrs: [tk.engine.run_kernel(k, inputs, attrs) for k in kernels],
                atol=10 * tolerance(dtype, "float32"),
            )


@cases(
    ("rank", "interpolation", "channels"),
    (3, "linear", 1),
    (2, "linear", 3),
    (2, "cubic", 4),
    (3, "cubic", 1),
)
def test_derivatives_of_the_weights(rng, rank, interpolation, channels):
    x, at = pixels(rng, (*SIDES[rank], channels)), field(rng, (60,), SIDES[rank])
    inputs = {"image": x, "coordinates": at}
    both = {**inputs, "dy": pixels(rng, (60, channels))}
    orders = [(1, 0, 0), (1, 1, 1), (0, 2, 1), (3, 1, 0), (0, 4, 0)]
    for mode, order in zip(TRANSFORM_FILL_MODES, orders, strict=True):
        attrs = {
            "interpolation": interpolation,
            "fill_mode": mode,
            "fill_value": 2,
            "derivative": order[:rank],
        }

        def kernels(attrs=attrs):
            gradients = [tk.engine.run_kernel(name, both, attrs) for name in GRADIENTS]
            return [tk.engine.run_kernel("Sample", inputs, attrs), *gradients]

        check_kernel("opencl", kernels, atol=2e-4)


@cases(("interpolation", "channels"), ("bicubic", 3), ("bilinear", 1), ("nearest", 1))
def test_transform(rng, interpolation, channels):
    x, dy = pixels(rng, (2, 19, 13, channels)), pixels(rng, (2, 35, 12, channels))
    kernels = ["Sample", *GRADIENTS[: 1 + (interpolation != "nearest")]]
    for mode in TRANSFORM_FILL_MODES if interpolation == "bicubic" else ["periodic"]:
        f = tk.value_and_grads(
            lambda x, m, mode=mode: tk.image.transform(x, m, interpolation, mode, 2, (35, 12))
        )
        for matrices in (TRANSFORMS, TRANSFORMS[1]) if mode == "periodic" else [TRANSFORMS]:

            def both(f=f, matrices=matrices):
                y, (dx, dm) = f([x, matrices], dy)
                return [y, dx, dm / np.float32([100, 100, 10, 100, 100, 10, 3000, 3000])]

            check_kernel("opencl", both, kernels, rtol=1e-4, atol=1e-4)


@cases(
    ("form", "interpolation", "channels"), ("gpu", "linear", 1), ("general", "linear", 2), ("gpu", "cubic", 2)
)
def test_transform3d(rng, form, interpolation, channels):
    x = pixels(rng, (2, *SIDES[3], channels))
    batches = [
        MATRICES,
        MATRICES[:3],
        np.stack([MATRICES, np.eye(4, dtype="f")]),
        np.stack([MATRICES[:3]] * 2),
    ]
    shapes = [(4, 9, 8), (2, 3, 35), (5, 6, 7), (2, 37, 1)]
    for mode, matrices, shape in zip(FILL_MODES, batches, shapes, strict=True):
        dy = pixels(rng, (2, *shape, channels))
        f = tk.value_and_grads(
            lambda x, m, rest=(interpolation, mode, 2, shape): tk.image.transform3d(x, m, *rest)
        )

        def both(f=f, matrices=matrices, dy=dy):
            y, (dx, dm) = f([x, matrices], dy)
            return [y, dx, dm / 100]

        check_kernel("opencl", both, ["Sample", *GRADIENTS], rtol=1e-4, atol=5e-5)


@pytest.mark.variants
@pytest.mark.parametrize("mode", FILL_MODES)
def test_extreme_matrices(rng, mode):
    values = np.float32([0, 0, 0, 1, 1, 1, -1, 0.5, 1e-20, 1e15, -3e38, 3e38, np.inf, np.nan])
    x, matrices = pixels(rng, (40, 2, 3, 4, 1)), rng.choice(values, (40, 4, 4))
    matrices[:, 3] = np.where(rng.random((40, 1)) < 0.5, [0, 0, 0, 1], rng.choice([0, 0, 2], (40, 4)))
    check_kernel("opencl", lambda: tk.image.transform3d(x, matrices, "linear", mode, 7))


@pytest.mark.variants
def test_a_large_mean_costs_the_slopes_no_digits(rng):
    x, at = pixels(rng, (*SIDES[3], 1)) + 30000, field(rng, (200,), SIDES[3])
    gradient = tk.grad(lambda at: tk.image.sample(x, at, "linear", "reflect"))
    check_kernel("opencl", lambda: gradient(at, np.ones((200, 1), "float32")), GRADIENTS[1:])


@cases(("form", "crowded"), ("gpu", True), ("gpu", False), ("general", True))
def test_only_long_sums_are_compensated(monkeypatch, form, crowded):
    monkeypatch.setattr(sampling, "_LEAST_CHECKED", 0)
    flags, into = [], launch.Launch.into

    def spy(self, out, *inputs):
        into(self, out, *inputs)
        if self._kernel.name.endswith("find_long_sums"):
            flags.append(tk.Tensor(out, spec_of(self.output.shape, self.output.dtype, "opencl")).numpy()[-1])

    monkeypatch.setattr(launch.Launch, "into", spy)
    shape = (100, 100, 3)
    at = np.indices(shape[:2], np.float32).T + np.float32(0.25)
    if crowded:
        at[20:] = (3.25, 4.5)
    assert at[20:].size / 2 > sums.LONG_SUM
    inputs = {"dy": np.full(shape, 0.1, "float32"), "image": np.zeros(shape, "float32"), "coordinates": at}
    check_kernel("opencl", lambda: tk.engine.run_kernel("SampleImageGrad", inputs), rtol=1e-6, atol=0)
    assert flags == ([] if form == "general" else [crowded])


@pytest.mark.variants
def test_a_new_shape_builds_nothing(rng, monkeypatch):
    monkeypatch.setattr(sampling, "_LEAST_CHECKED", 0)
    gradients = tk.grads(tk.image.sample)

    def step(*layout):
        inputs = [pixels(rng, (*SIDES[2], 3)), field(rng, layout, SIDES[2])]
        dy = pixels(rng, (*layout, 3))
        check_kernel("opencl", lambda: gradients(inputs, dy), atol=1e-4)
        return set(device.current().programs)

    assert step(5) == step(65, 64)


@pytest.mark.slow
def test_a_gradient_of_a_gradient_stays_on_the_device(rng):
    x, at = pixels(rng, (*SIDES[3], 1)), rng.uniform(-1, 6, (40, 3)).astype(np.float32)

    def penalty(x, at):
        return tk.sum(tk.grad(lambda at: tk.sum(tk.square(tk.image.sample(x, at))))(at) * at)

    check_kernel("opencl", lambda: tk.grads(penalty)([x, at]), ["Sample", *GRADIENTS], atol=1e-4)


def test_no_positions_give_a_gradient_of_zeros(rng):
    x, at = pixels(rng, (*SIDES[2], 3)), np.zeros((0, 2), "float32")
    f = tk.value_and_grads(tk.image.sample)
    y, (dx, dat) = f([tk.tensor(x, device="opencl"), at], np.zeros((0, 3), "float32"))
    assert (y.shape, dat.shape) == ((0, 3), (0, 2))
    np.testing.assert_array_equal(dx.numpy(), np.zeros_like(x))


@pytest.mark.variants
def test_64_bit_offsets(rng, monkeypatch):
    monkeypatch.setattr(launch, "WIDE_BYTES", 0)
    x, at = pixels(rng, (2, *SIDES[3], 3)), field(rng, (2, 40), SIDES[3])
    dy = pixels(rng, (2, 40, 3))
    f = tk.grads(lambda x, m, at: tk.image.sample(tk.image.transform3d(x, m), at))
    check_kernel("opencl", lambda: f([x, MATRICES, at], dy), rtol=1e-4, atol=1e-3)
