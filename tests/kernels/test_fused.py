"""Fused kernels against the eager ones of the same target, and their loads and reductions against NumPy."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import running_on

import tensorkit as tk
from tensorkit.core import registry
from tensorkit.core.dtypes import FLOAT32
from tensorkit.core.plan import Plan, spec_of
from tensorkit.geometry.fused import Apply, Fused, Load, Reduce, Store, count_parts, whole_window
from tensorkit.geometry.op_table import ROWS
from tensorkit.graph import groups

SPECIAL = np.float32([0, -0.0, 1, -1, 0.5, -2.5, 3, 7, 300, -4e4, 1e-30, 1e30, np.inf, -np.inf, np.nan])
DTYPES = ("float32", "uint8", "uint16", "int16", "int32", "bool")


def fused(target, f, *arrays):
    """The results of `f` compiled, all of whose kernels must be fused ones on that target."""
    with running_on(target):
        fast, xs = tk.compile(f), [tk.tensor(array) for array in arrays]
        results = [y.numpy() for y in fast(*xs)]
        with tk.profile() as profile:
            fast(*xs)
    large = [kernel for kernel in profile.kernels if kernel.name not in ("Sum", "Max", "Min", "RealDiv")]
    assert {(kernel.name[:5], kernel.backend) for kernel in large} == {("Fused", target.partition("-")[0])}
    return results


def eager(target, f, *arrays):
    with running_on(target):
        return [y.numpy() for y in f(*map(tk.tensor, arrays))]


def assert_same(target, got, wanted):
    for number, (a, b) in enumerate(zip(got, wanted, strict=True)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if target == "opencl" and a.dtype.kind == "f":  # a driver's scalar and vector functions may differ
            assert_allclose(a, b, 1e-6, err_msg=f"result {number}")
        else:
            assert_array_equal(a, b, err_msg=f"result {number}")


@pytest.mark.slow_on_opencl
def test_every_row_gives_the_eager_result(target):
    rows = [name for name, row in ROWS.items() if row.rule not in ("pair", "bits", "logic", "select")]
    rows = [name for name in rows if ROWS[name].rule != "integers"]
    rows = [name for name in rows if name not in ("Real", "Imag", "Conj")]

    def f(a, b, one):
        a, b, results = -a, -b, []  # so that each row has something to fuse with
        pairs = [(a, b)] if target == "opencl" else [(a, b), (b, a), (a, one), (one, a), (a, a), (a, 2.0)]
        for name, operands in itertools.product(rows, pairs):
            if len(ROWS[name].inputs) == 2 or operands[1] is b:
                results.append(
                    tk.engine.run_kernel(name, dict(zip(ROWS[name].inputs, operands, strict=False)))
                )
        less, small = a < b, abs(a) < 2
        results += [
            less & small,
            less | small,
            less ^ small,
            ~less,
            tk.where(less, one, b),
            tk.where(one > 0, a, 1),
        ]
        return [tk.where(a == 123, False if y.dtype == bool else 0, y) for y in results]

    a, b = (grid.ravel() for grid in np.meshgrid(SPECIAL, SPECIAL))
    with np.errstate(all="ignore"):
        assert_same(
            target, fused(target, f, a, b, np.float32(0.75)), eager(target, f, a, b, np.float32(0.75))
        )


@pytest.mark.parametrize("source", DTYPES)
def test_casts_in_and_out(target, source, rng):
    x = np.resize(SPECIAL, 391) if source == "float32" else rng.integers(-70_000, 70_000, 391).astype(source)

    def f(x):
        y = tk.cast(x, "float32") * 1.5 - 2
        return [tk.cast(y, dtype) for dtype in DTYPES if dtype != "int32"] + [
            1 / tk.cast(tk.cast(y / 4, "int16"), "float32")
        ]

    assert_same(target, fused(target, f, x), eager(target, f, x))


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int16", "bool"])
def test_a_formula_of_one_image_takes_each_level_and_each_calls_scalars(target, dtype, rng):
    def f(image, gain):
        return [tk.cast(tk.floor(tk.sin(image / gain + image[3]) * 200 + 100), dtype)]

    image = rng.integers(0, 256, 70_001, "uint8")
    for gain in np.float32([7, 0.3][: 1 if target == "opencl" else 2]):
        assert_same(target, fused(target, f, image, gain), eager(target, f, image, gain))


def test_every_tail_width(target, rng):
    def f(x, image):
        y = tk.exp(x) + image
        return y, tk.cast(y, "uint8"), tk.cast(y, "int16")

    sizes = (5, 131) if target == "opencl" else (*range(2, 36), 63, 64, 65, 127, 128, 129, 2047, 2049, 4100)
    for size in sizes:
        arrays = rng.normal(size=size).astype("float32"), rng.integers(0, 200, size, "uint8")
        assert_same(target, fused(target, f, *arrays), eager(target, f, *arrays))


@pytest.mark.parametrize("shape", [(3, 5, 3), (2, 40, 17), (2, 3, 700), (700, 4, 2), (2, 2, 2500)])
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.slow_on_opencl
def test_loads_through_views(target, shape, dtype, rng):
    if target == "opencl" and (dtype != "float32") != (shape[-1] == 17):
        pytest.skip("the device has no tiles, so one dtype for each shape will do")

    def f(xp, x):
        views = [x[::-1], x[:, ::-1, ::-1], x[:1], x[:, :1], x[..., 1:2], x[0, 1, 0], x[0, 0]]
        views += [xp.pad(x[1:], [(1, 0), (0, 0), (0, 0)]), xp.pad(x[:, :-1], [(0, 0), (0, 1), (0, 0)])]
        views += [xp.pad(x[..., 1:], [(0, 0), (0, 0), (1, 0)]), xp.pad(x, [(1, 1)] * 3)[2:, :-2, -1:1:-1]]
        total = x * np.float32(1)
        for view in views:
            total = total * np.float32(2) + view
        return [total]

    x = rng.integers(0, 256, shape).astype(dtype)
    assert_array_equal(fused(target, lambda x: f(tk, x), x)[0], f(np, x)[0])


@pytest.mark.parametrize(
    "shape", [(50, 3), (37, 13), (9, 384), (2, 4096), (3, 4097), (1, 70_001), (2, 90, 101)]
)
def test_reductions(target, shape, rng):
    x = rng.normal(size=shape).astype("float32")
    x[0].flat[-1] = np.nan if len(x) > 1 else 9
    axes = tuple(range(1, len(shape)))

    def f(xp, x):
        y = x * x - 1
        results = [reduce(y, axes) for reduce in (xp.sum, xp.mean, xp.max, xp.min)]
        return [*results, y - xp.mean(y - xp.max(y, axes, keepdims=True), axes, keepdims=True)]

    for got, wanted in zip(fused(target, lambda x: f(tk, x), x), f(np, x.astype("float64")), strict=True):
        assert_allclose(got, wanted, 2e-6, 1e-6 * x[0].size ** 0.5)


@pytest.mark.parametrize("length", [100, 112, 128, 250, 384, 1001, 4090])
def test_rows_that_go_through_functions_and_meet_a_vector(target, length, rng, monkeypatch):
    """Most of these are taken a row at a time, and some end within a block."""
    monkeypatch.setattr(groups, "_HOISTED_FROM", 1 << 40)  # the vector's formula stays in the kernel
    x, scale = rng.normal(size=(23, length)).astype("float32"), rng.random(length, "float32")

    def f(xp, x, scale):
        top = xp.max(x, -1, keepdims=True)
        e = xp.exp(x - top)
        y = e / xp.sum(e, -1, keepdims=True) * scale
        return [
            y,
            xp.where(x > top - 1, top, y) + (scale + 1) ** top,
            x > xp.mean(x, -1, keepdims=True) + 0.5,
        ]

    for got, wanted in zip(fused(target, lambda *xs: f(tk, *xs), x, scale), f(np, x, scale), strict=True):
        assert_allclose(got, wanted, 1e-5)


def test_a_long_sum_is_accurate_and_the_same_for_any_thread_count(target):
    x, before, totals = np.full(3_000_001, 0.1, "float32"), tk.get_num_threads(), set()
    try:
        for threads in (1, 2, 5):
            tk.set_num_threads(threads)
            totals.add(fused(target, lambda x: [tk.sum(x * 3)], x)[0].item())
    finally:
        tk.set_num_threads(before)
    assert len(totals) == 1
    assert_allclose(totals.pop(), 900_000.3, 1e-6)


@pytest.mark.huge
def test_a_domain_of_more_than_2_to_the_31_elements(target):
    """It is bound by hand, since the eager product that `tk.compile` would trace needs 9 GB."""
    shape, device = (1, 33_000, 66_000), target.partition("-")[0]
    down, across = (Load(n, 0, step, whole_window(shape)) for n, step in enumerate([(0, 1, 0), (0, 0, 1)]))
    out = spec_of((count_parts(1, 33_000 * 66_000),), FLOAT32, device)
    g = Fused(
        shape, 2, out.size, (down, across, Apply("Add", (0, 1)), Reduce("Max", (2,))), (Store(3, out, True),)
    )
    with running_on(target):
        xs = [tk.tensor(np.arange(size, dtype="float32")).to(device) for size in shape[1:]]
        plan = Plan(out.shape, FLOAT32, g, 0, tuple(x._spec for x in xs))
        tops = registry.bind("Fused", device, plan).runner()(*(x._data for x in xs))
    tops = tk.Tensor(tops, out).numpy()
    assert tops[-1] == 32_999 + 65_999
    assert set(np.diff(tops)) == {32, 33}


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "int32"])
def test_integers_over_a_number_have_the_bits_of_a_division(target, rng, dtype):
    if target == "opencl":
        pytest.skip("a device's division may be looser")
    x = rng.integers(-(2**31), 2**31, 1 << 16) if dtype == "int32" else np.arange(1 << 16)
    x, one = x.astype(dtype), np.ones(1 << 16, "float32")  # a second input keeps bytes from a table
    short, others = [255, 65535, 127.5, 3, 256, 65533 / 2**40], [-255, 0.1, 1e-36, 0]
    for d in [*short, *rng.integers(1, 1 << 16, 6).tolist(), *others]:
        (quotients,) = fused(target, lambda x, one, d=d: [tk.cast(x, "float32") / d * one], x, one)
        with np.errstate(all="ignore"):
            want = x.astype("float32") / np.float32(d)
        assert_array_equal(quotients, want)
        assert_array_equal(np.signbit(quotients)[want == 0], np.signbit(want)[want == 0])
