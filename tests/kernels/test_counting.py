"""Histograms, against NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import ALL_TARGETS, results_on

import tensorkit as tk

every_target = pytest.mark.parametrize("target", ALL_TARGETS)
RANGES = [(256, (0, 256)), (255, (0, 255)), (7, (-3.3, 200.1)), (1, (5, 5)), (5000, (-40_000, 70_000))]

# Each dtype is another OpenCL program to build.
slow_on_opencl = pytest.mark.parametrize(
    "target", [pytest.param(name, marks=[pytest.mark.slow] * (name == "opencl")) for name in ALL_TARGETS]
)


def check(target, x, *args):
    (counts,) = results_on(target, lambda: tk.histogram(x, *args), ["Histogram"])
    assert counts.dtype == np.int64
    assert_array_equal(counts, np.histogram(x, *args)[0], f"{x.shape} {args}")


@slow_on_opencl
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
def test_every_tail_width_and_several_parts(target, dtype):
    rng = np.random.default_rng(0)
    for size in range(1, 36):
        check(target, rng.integers(-5, 260, size).astype(dtype), *RANGES[size % 4])
    x = rng.integers(-(2**15), 2**15, 70_001).astype(dtype)
    for bins, ends in RANGES:
        check(target, x, bins, ends)
    check(target, np.tile(x, 16), 100, (-1000, 3000))
    check(target, x, [-np.inf, -7.5, 0, 0, 1, 100, 101, 255])
    check(target, x, 13)


@every_target
@pytest.mark.parametrize("kind", [float, np.float32, np.float64])
def test_values_on_and_beside_every_edge(target, kind):
    for bins, ends in [(10, (0, 1)), (255, (0.1, 0.7)), (1000, (-1e3, 1 / 3)), (30, (1000, 1000.01))]:
        ends = tuple(map(kind, ends))
        edges = np.linspace(*ends, bins + 1).astype(np.float32)
        beside = [np.nextafter(edges[edges != 0], np.float32(way)) for way in (-np.inf, np.inf)]
        check(target, np.concatenate([edges, *beside, np.float32([np.nan, np.inf, -np.inf])]), bins, ends)


@every_target
def test_uneven_edges_and_infinite_ones(target):
    x = np.float32([*np.random.default_rng(0).lognormal(0, 4, 3000), np.inf, -np.inf, np.nan])
    check(target, x, np.geomspace(1e-4, 1e5, 50))
    check(target, x, [-np.inf, 0, 1, 1e300, np.inf])


@pytest.mark.parametrize("target", [target for target in ALL_TARGETS if target != "opencl"])
@pytest.mark.parametrize("dtype", ["float16", "float64", "int32", "int64"])
def test_dtypes_that_are_compared_as_float64(target, dtype):
    rng = np.random.default_rng(0)
    for size in (1, 255, 257, 140_001):
        x = rng.normal(50, 90, size).astype(dtype)
        for bins in [
            (7, (-3.3, 200.1)),
            (1, (5, 5)),
            (256, (0, 256)),
            ([-np.inf, -7.5, 0, 0, 1, 100, np.inf],),
        ]:
            check(target, x, *bins)
    if dtype == "float64":
        edges = np.linspace(0.1, 0.7, 256)
        beside = [np.nextafter(edges, way) for way in (-np.inf, np.inf)]
        check(target, np.concatenate([edges, *beside, [np.nan, np.inf, -np.inf]]), 255, (0.1, 0.7))
        check(target, np.array([-np.inf, -1e308, 0, 1e308, np.inf, np.nan]), [-np.inf, -1e300, 1, np.inf])


def test_other_dtypes_and_empty_input():
    assert tk.histogram(np.array([0.5 - 1e-12, 0.5]), 2, (0, 1)).tolist() == [1, 1]
    assert tk.histogram([True, False, True], 2).tolist() == [1, 2]
    assert tk.histogram(np.int64([-5, 2**40]), 2).tolist() == [1, 1]
    assert tk.histogram(np.zeros((0, 3), np.uint8), 3).tolist() == [0, 0, 0]
    assert tk.histogram(4.0, 3).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    "args",
    [(0,), (2.5,), ("auto",), (2**40,), ([1],), ([2, 1],), (3, (2, 1)), (3, (0, np.inf)), (3, 7), (3,)],
)
def test_bad_arguments(args):
    with pytest.raises((ValueError, TypeError), match=r"^histogram: "):
        tk.histogram([1.0, np.nan], *args)
