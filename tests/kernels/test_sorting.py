"""Sorts, the largest elements, distinct elements and binary search in C, against NumPy."""

import numpy as np
import pytest
from support import TARGETS, results_on

import tensorkit as tk

DTYPES = ["bool", "uint8", "uint16", "int16", "int32", "int64", "float16", "float32", "float64"]
pytestmark = [
    pytest.mark.parametrize("target", [target for target in TARGETS if target.startswith("cpu")]),
    pytest.mark.parametrize("dtype", DTYPES),
]


def awkward(rng, shape, dtype):
    """With many ties, and the dtype's extremes."""
    if dtype == "bool":
        return rng.random(shape) < 0.5
    if dtype.startswith("float"):
        most, tiny = np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal
        pool = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, most, -most, tiny, -tiny, *rng.normal(size=40)]
    else:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        pool = [least, most, 0, 1, *rng.integers(least, most, 40, dtype).tolist()]
    return rng.choice(np.array(pool, dtype), shape)


def test_sorts(target, rng, dtype):
    for size in [*range(1, 19), 47, 48, *([] if dtype.endswith("32") else [49, 300, 5000])]:
        x = awkward(rng, (7, size), dtype)
        (order,) = results_on(target, lambda: tk.argsort(tk.from_numpy(x)), ["ArgSort"])  # noqa: B023
        np.testing.assert_array_equal(order, np.argsort(x, kind="stable"))
        if size <= 16:
            (values,) = results_on(target, lambda: tk.sort(tk.from_numpy(x)), ["Sort"])  # noqa: B023
            np.testing.assert_array_equal(values, np.sort(x))


def test_topk(target, rng, dtype):
    for size, k in [(1, 1), (4, 2), (16, 16), (17, 1), (17, 17), (300, 5), (300, 48)]:
        x = awkward(rng, (7, size), dtype)
        _, indices = results_on(target, lambda: tk.topk(tk.from_numpy(x), k), ["TopKIndices"])  # noqa: B023
        ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
        np.testing.assert_array_equal(indices, np.argsort(-ranks, kind="stable")[:, :k])


def test_unique(target, rng, dtype):
    for size in (1, 2, 30, 5000):
        x = awkward(rng, size, dtype)
        values, numbers = results_on(target, lambda: tk.unique(tk.from_numpy(x)), ["NumberDistinct"])  # noqa: B023
        np.testing.assert_array_equal(values, x[np.sort(np.unique(x, return_index=True)[1])])
        np.testing.assert_array_equal(values[numbers], x)


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted(target, rng, dtype, side):
    for size, count in [*((n, n) for n in range(1, 19)), (300, 3), (5, 1000)]:
        rows, values = np.sort(awkward(rng, (3, size), dtype)), awkward(rng, (3, count), dtype)
        a, b = tk.from_numpy(rows), tk.from_numpy(values)
        search = lambda: [tk.searchsorted(a, b, side), tk.searchsorted(a[0], b, side)]  # noqa: B023, E731
        by_row, in_first = results_on(target, search, ["SearchSorted"])
        np.testing.assert_array_equal(
            by_row, [np.searchsorted(*pair, side) for pair in zip(rows, values, strict=True)]
        )
        np.testing.assert_array_equal(in_first, np.searchsorted(rows[0], values, side))


def test_a_search_of_rows_that_are_not_sorted_gives_what_numpy_does(target, rng, dtype):
    rows, values = (tk.from_numpy(awkward(rng, (9, 21), dtype)) for _ in range(2))
    (places,) = results_on(target, lambda: tk.searchsorted(rows, values), ["SearchSorted"])
    np.testing.assert_array_equal(places, *results_on("numpy", lambda: tk.searchsorted(rows, values)))
