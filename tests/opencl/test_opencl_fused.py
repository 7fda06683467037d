"""The kernels that tk.compile generates, in the forms that a GPU gets, and small enough for Oclgrind."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import TARGETS, random_array

import tensorkit as tk
from tensorkit.backends.opencl.fused import kernel
from tensorkit.backends.opencl.runtime import device, launch, programs
from tensorkit.core import registry

pytestmark = pytest.mark.skipif("opencl" not in TARGETS, reason="TENSORKIT_TEST_TARGETS leaves OpenCL out")


def shapes(first, *rest):
    return pytest.mark.parametrize(
        "shape", [first, *(pytest.param(x, marks=pytest.mark.variants) for x in rest)]
    )


@pytest.fixture(autouse=True)
def sources(monkeypatch):
    """Specialises as on a GPU, and gives the defines of each fused kernel that is bound."""
    monkeypatch.setattr(device.current(), "specialises", True)
    build, found = programs.kernel, []

    def noting(gpu, file, name, defines):
        found.extend([dict(defines)] * (name == "fused"))
        return build(gpu, file, name, defines)

    monkeypatch.setattr(programs, "kernel", noting)
    registry.forget_calls()
    yield found
    registry.forget_calls()


def check(f, *arrays, atol=0.0):
    """`f` compiled gives on the device what it gives eagerly with NumPy. Returns its kernels' names."""
    with tk.use_backend("numpy"):
        wanted = f(*map(tk.tensor, arrays))
    with tk.use_backend("opencl"), tk.profile() as profile:
        results = tk.compile(f)(*map(tk.tensor, arrays))
    assert ("Fused", "opencl") in {(record.name[:5], record.backend) for record in profile.kernels}
    for got, want in zip(results, wanted, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        assert_allclose(got.numpy(), want.numpy(), 10 * atol, atol)
    return [record.name for record in profile.kernels]


@shapes((9, 37, 3), (1001,), (250, 2), (63, 4))
@pytest.mark.parametrize("dtype", ["float32", "uint8", pytest.param("bool", marks=pytest.mark.variants)])
def test_a_large_formula_of_bytes_is_looked_up(rng, monkeypatch, shape, dtype):
    monkeypatch.setattr(kernel, "_TABULATED_PER_UNIT", 1)
    built, build = set(), programs.kernel
    monkeypatch.setattr(programs, "kernel", lambda *key: (built.add(key[2]), build(*key))[1])

    def f(x, gains, offset):
        y = tk.floor(tk.cast(x, "float32") * gains - offset)
        return [y > 40 if dtype == "bool" else tk.cast(y, dtype)]

    gains = rng.uniform(0.5, 2, shape[-1] if len(shape) > 1 else ()).astype("float32")
    check(f, random_array(rng, shape, "uint8"), gains, np.float32(20.5))
    assert "look_up" in built


def test_no_number_is_in_the_source_and_new_ones_build_nothing(sources, rng):
    def run(gain, fill, rows, columns, margin):
        def f(x):
            return [tk.pad(x[:, margin:], [(0, 0), (margin, 0)], fill) * gain + x]

        check(f, random_array(rng, (rows, columns)))

    run(7919.0, 6007.0, 37, 1013, 211)
    built = set(device.current().programs)
    run(-0.3, np.inf, 5, 9, 2)
    first, second = sources
    assert first == second
    assert set(device.current().programs) == built
    assert not [number for number in (7919, 6007, 37, 1013, 211, 802) if str(number) in str(first)]


def test_the_programs_are_bounded(monkeypatch):
    gpu = device.current()
    monkeypatch.setattr(gpu, "programs", type(gpu.programs)())
    monkeypatch.setattr(programs, "MAX_PROGRAMS", 1)
    with tk.use_backend("opencl"):
        x, first, second = (
            tk.tensor([3.0, 4]),
            tk.compile(lambda x: x * 2 + 1),
            tk.compile(lambda x: x * 2 + x),
        )
        assert [f(x).tolist() for f in (first, second, first)] == [[7, 9], [9, 12], [7, 9]]
    assert len(gpu.programs) == 1


def test_a_product_and_a_sum_round_separately():
    x = np.float32([1 + 2**-12] * 5)
    with tk.use_backend("opencl"):
        assert_array_equal(tk.compile(lambda x: x * x - 1)(x), [2**-11] * 5)


def normalised(x, scale):
    centred = x - tk.mean(x, -1, keepdims=True)
    spread = tk.max(tk.abs(centred), -1, keepdims=True)
    y = centred / spread * scale
    return [y, tk.min(y, -1), tk.sum(y * y, -1), spread > 1]


@shapes((5, 384), (70, 3), (9, 4), (33, 13), (19, 37), (1, 1001), (2, 4096))
def test_rows(shape, rng):
    x = random_array(rng, shape)
    x[1:2, -1] = np.nan
    check(normalised, x, random_array(rng, shape[-1:]), atol=1e-6)


@pytest.mark.variants
@pytest.mark.parametrize("shape", [(2, 4100), (2, 4097), (1, 17_001)])
def test_parts(shape, rng):
    def f(x, image):
        y = x * image
        return [y, tk.cast(y, "int16"), tk.sum(y, -1), tk.max(y, -1)]

    check(f, np.abs(random_array(rng, shape)), random_array(rng, shape, "uint8"), atol=1e-6)


def views(x):
    margins = [[(1, 0), (0, 0), (0, 0)], [(0, 0), (0, 0), (4, 0)], [(0, 0), (0, 1), (0, 1)]]
    cut = [x[1:], x[..., 4:], x[:, 1:, 1:]]
    found = [x[::-1], x[..., ::-1], x[:, :1], x[..., 1:2], x[0, 1, 0], x[0, 0]]
    found += [tk.pad(part, margin, fill) for part, margin, fill in zip(cut, margins, (0, 3, 2), strict=True)]
    total = x * np.float32(1)
    for view in found:
        total = total * np.float32(2) + view
    return total


@pytest.mark.variants
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((3, 5, 8), "float32"), ((3, 5, 8), "int16"), ((3, 9, 7), "float32"), ((3, 9, 7), "uint8")],
)
def test_loads(shape, dtype, rng):
    x = rng.integers(-100, 100, shape).astype(dtype)
    check(lambda x: [views(x)], x)
    if dtype == "float32":
        check(lambda x: [y := views(x), tk.max(y, (1, 2)) + x[:, 0, 0]], x)


@pytest.mark.variants
def test_narrow_maps_that_start_anywhere(rng):
    for start in (0, 3, 4):
        check(
            lambda x, n=start: [y := tk.cast(x[n:] * 0.75, "uint8"), y > 9], random_array(rng, 4103, "uint8")
        )


@pytest.mark.variants
def test_numbers_that_overfill_the_parameters(sources, rng):
    def f(x):
        for step in range(210):
            x = x + (step + 0.25)
        return [x]

    check(f, random_array(rng, 9))
    (source,) = sources
    assert "table" in source["PARAMETERS"]
    assert 4 * int(source["WORDS"]) + 8 * 24 <= 1024


ENDINGS = [
    lambda y, b, r: tk.relu(y + b + r),
    lambda y, b, r: r + tk.relu6(y),
    lambda y, b, r: tk.prelu(y + b + tk.pad(r[..., 1:], [(0, 0)] * (r.ndim - 1) + [(0, 1)]), b),
    lambda y, b, r: tk.prelu(y, b),
    lambda y, b, r: tk.leaky_relu(y + b, -0.25),
    lambda y, b, r: (z := y + b) * tk.relu6(z + 3) * 0.25,
]


@pytest.mark.variants
@pytest.mark.parametrize(
    ("op", "x", "w", "endings"),
    [
        (lambda x, w: tk.conv2d(x, w, 1, "same"), (1, 4, 5, 2), (2, 2, 2, 24), [0, 2]),
        (lambda x, w: tk.depthwise_conv2d(x, w, 1, "same"), (2, 3, 4, 8), (2, 2, 8, 1), range(6)),
        (lambda x, w: tk.depthwise_conv2d(x, w, 2, "same"), (1, 5, 4, 3), (2, 2, 3, 2), [2]),
        (lambda a, b: tk.matmul(a, b, True), (2, 3, 21), (2, 3, 22), [2]),
        (tk.matmul, (2, 3, 4), (2, 4, 5), [1]),
        (tk.matmul, (1, 300), (300, 3), [2]),  # in a few parts
        (tk.matmul, (1, 4200), (4200, 2), [0]),  # and in many
    ],
)
def test_epilogues(op, x, w, endings, monkeypatch, rng):
    monkeypatch.setattr(device.current(), "compute_units", 1)
    x, w = (rng.integers(-3, 4, shape).astype("float32") for shape in (x, w))
    with tk.use_backend("numpy"):
        r = rng.integers(-9, 9, op(x, w).shape).astype("float32")
    for at in endings:
        names = check(
            lambda x, w, b, r, f=ENDINGS[at]: [f(op(x, w), b, r)], x, w, r.ravel()[: r.shape[-1]], r
        )
        assert len([name for name in names if name != "StridedSlice"]) == 1


@pytest.mark.variants
def test_wide_indices(sources, monkeypatch, rng):
    monkeypatch.setattr(launch, "WIDE_BYTES", 0)
    check(lambda x: [views(x)], random_array(rng, (3, 5, 7)))
    check(normalised, random_array(rng, (3, 40)), random_array(rng, 40), atol=1e-6)
    assert {source["index_t"] for source in sources} == {"long"}


@pytest.mark.variants
@pytest.mark.parametrize("limit", [8, 2])
def test_a_kernel_that_allows_only_small_groups(limit, monkeypatch, rng):
    monkeypatch.setattr(device.current(), "max_group", 16)
    build = programs.kernel

    def limited(*args):
        kernel = build(*args)
        if kernel.name.startswith("fused"):
            monkeypatch.setattr(kernel, "max_group", limit)
        return kernel

    monkeypatch.setattr(programs, "kernel", limited)
    check(normalised, random_array(rng, (3, 300)), random_array(rng, 300), atol=1e-6)
