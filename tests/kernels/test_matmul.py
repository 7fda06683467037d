import functools
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TARGETS, check_gradients, results_on

import tensorkit as tk

FLIPS = list(itertools.product([False, True], repeat=2))


def whole_numbers(rng, shape):
    """Small enough that float32 sums them exactly in any order."""
    return rng.integers(-3, 4, shape).astype("float32")


def check_product(target, rng, a_shape, b_shape, flips):
    a, b = whole_numbers(rng, a_shape), whole_numbers(rng, b_shape)
    stored = [x.swapaxes(-1, -2).copy() if flip else x for x, flip in zip((a, b), flips, strict=True)]
    (got,) = results_on(target, lambda: tk.matmul(*stored, *flips))
    want = a @ b
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    assert np.array_equal(got, want), (a_shape, b_shape, flips)


sizes = st.one_of(st.integers(1, 9), st.integers(1, 70))
stacks = st.lists(st.tuples(st.integers(1, 3), st.booleans(), st.booleans()), max_size=3)


@settings(max_examples=30)
@given(sizes, sizes, sizes, stacks, st.sampled_from(FLIPS))
def test_any_stack_of_products_is_exact(target, rows, depth, columns, stack, flips):
    a_batch, b_batch = ([size if kept[side] else 1 for size, *kept in stack] for side in (0, 1))
    rng = np.random.default_rng(0)
    check_product(target, rng, (*a_batch, rows, depth), (*b_batch[rows % 2 :], depth, columns), flips)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        (13, 1301, 203),
        (131, 67, 1100),
        (1, 2500, 2100),
        (700, 4200, 1),
        (9, 9000, 3),
        (20, 5000, 17),
        (1, 140000, 1),
    ],
)
def test_products_larger_than_a_block(target, rng, rows, depth, columns):
    for flips in FLIPS:
        check_product(target, rng, (rows, depth), (depth, columns), flips)


def test_a_stack_of_deep_products(target, rng):
    for rows, flips in itertools.product((1, 7), FLIPS):
        check_product(target, rng, (2, 1, rows, 3000), (3, 3000, 20), flips)


def test_every_width_of_the_last_panel(target, rng):
    for columns in range(1, 67):
        check_product(target, rng, (7, 45), (45, columns), FLIPS[columns % 4])


def test_nan_and_infinity_reach_only_their_row_and_column(target):
    a, b = np.ones((9, 40), "float32"), np.ones((40, 19), "float32")
    a[8, 39], b[0, 18] = np.nan, np.inf
    want = np.full((9, 19), 40, "float32")
    want[:, 18], want[8] = np.inf, np.nan
    np.testing.assert_array_equal(results_on(target, lambda: tk.matmul(a, b))[0], want)


@pytest.mark.parametrize("shape", [(300, 700, 250), (30, 20000, 20), (1, 3000, 3000)])
def test_the_thread_count_changes_no_bit(rng, shape):
    rows, depth, columns = shape
    a, b = rng.standard_normal((rows, depth), "float32"), rng.standard_normal((depth, columns), "float32")
    before, results = tk.get_num_threads(), set()
    try:
        for threads in (1, 2, 3, 7):
            tk.set_num_threads(threads)
            results.add((tk.matmul(a, b).numpy().tobytes(), tk.matmul(a.T, b, True).numpy().tobytes()))
    finally:
        tk.set_num_threads(before)
    assert len(results) == 1


@pytest.mark.parametrize(
    "shapes", [((3,), (3,)), ((3,), (2, 3, 4)), ((2, 4, 3), (3,)), ((2, 0), (0, 3)), ((0, 2, 3), (3, 1))]
)
def test_vectors_and_empty_axes_follow_numpy(backend, rng, shapes):
    a, b = (whole_numbers(rng, shape) for shape in shapes)
    got = tk.matmul(a, b).numpy()
    assert got.shape == (a @ b).shape
    assert np.array_equal(got, a @ b)


@pytest.mark.parametrize(
    ("a", "b", "out"),
    [
        ("uint8", "uint8", "int64"),
        ("bool", "bool", "int32"),
        ("int32", "float32", "float32"),
        ("float16", "float16", "float16"),
        ("float32", "complex64", "complex64"),
    ],
)
def test_dtypes_hold_their_sums(a, b, out):
    got = tk.matmul(np.ones((1, 300), a), np.ones((300, 1), b))
    assert (got.dtype, got.item()) == (out, 300)


@pytest.mark.parametrize("flips", FLIPS)
@pytest.mark.parametrize("batches", [((), ()), ((2,), ()), ((), (2,)), ((2, 1), (3,)), ((2,), (2,))])
def test_gradients_to_the_second_order(rng, batches, flips):
    a = rng.standard_normal(batches[0] + ((4, 3) if flips[0] else (3, 4)))
    b = rng.standard_normal(batches[1] + ((5, 4) if flips[1] else (4, 5)))
    check_gradients(lambda a, b: tk.matmul(a, b, *flips), [a, b], order=2)


def test_complex_gradients_match_those_of_multiplying():
    a, b = [[1 + 2j]], [[3 - 1j]]
    assert [g.tolist() for g in tk.grads(tk.matmul)([a, b])] == [g.tolist() for g in tk.grads(tk.mul)([a, b])]


@pytest.mark.parametrize(
    ("a", "b", "cause"),
    [
        ((2, 3), (2, 3), "inner sizes must match, got 3 and 2"),
        ((2, 2, 3), (3, 3, 1), "do not broadcast"),
        ((), (3,), "rank 1 or more"),
        ((), (3, 3), "rank 1 or more"),
    ],
)
def test_bad_shapes_are_named(a, b, cause):
    with pytest.raises(ValueError, match=f"^matmul: .*{cause}"):
        tk.matmul(np.ones(a), np.ones(b))


def test_the_kernel_refuses_mixed_dtypes():
    with pytest.raises(TypeError, match="must share a dtype"):
        tk.engine.run_kernel("BatchMatMul", {"a": np.ones((2, 2), "float32"), "b": np.ones((2, 2), "uint8")})


@pytest.mark.parametrize(
    ("dtype", "largest"),
    [("uint8", 255), ("int32", 2**20), ("int64", 2**24), ("int64", 2**29), ("int64", 2**62)],
)
def test_large_integer_products_are_exact_and_wrap(rng, dtype, largest):
    a, b = rng.integers(0 if dtype == "uint8" else -largest, largest, (2, 20, 32), dtype, endpoint=True)
    got = tk.matmul(tk.tensor(a, dtype=dtype), tk.tensor(b, dtype=dtype), transpose_b=True)
    np.testing.assert_array_equal(got.numpy(), (a.astype("int64") @ b.T.astype("int64")).astype(got.dtype))


@pytest.mark.parametrize("isa", [target for target in TARGETS if target.startswith("cpu")])
@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
def test_plain_products_are_exact(isa, transpose_a, transpose_b):
    rng = np.random.default_rng(0)
    cases = [("float64", (), (), 7, 5, columns) for columns in range(2, 27)]
    cases += [("float64", (), (), 131, 200, 50), ("float64", (3, 1), (2,), 5, 97, 9)]
    cases += [("float32", (), (), 3, 50_001, 7), ("float32", (2,), (), 8, 9001, 2)]
    for dtype, a_stack, b_stack, rows, depth, columns in cases:
        a, b = rng.integers(-3, 4, (*a_stack, rows, depth)), rng.integers(-3, 4, (*b_stack, depth, columns))
        x, y = (
            tk.tensor(m.swapaxes(-1, -2) if flips else m, dtype=dtype)
            for m, flips in ((a, transpose_a), (b, transpose_b))
        )
        (got,) = results_on(isa, functools.partial(tk.matmul, x, y, transpose_a, transpose_b))
        np.testing.assert_array_equal(got, (a @ b).astype(dtype), strict=True)
