"""Ops that move elements, on every target, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from numbered import DTYPES, SHAPES, assert_same, numbered
from support import check_gradients

import tensorkit as tk
from tensorkit.ops.layout.slicing import sliced


@settings(max_examples=20)
@given(SHAPES, DTYPES, st.data())
def test_reordering_and_repeating(target, shape, dtype, data):
    x, rank = numbered(shape, dtype), len(shape)
    perm = data.draw(st.permutations(range(rank)))
    reps = data.draw(st.tuples(*[st.integers(1, 3)] * rank))
    assert_same(target, lambda: tk.transpose(x, perm), x.transpose(perm))
    assert_same(target, lambda: tk.reverse(x, perm[::2]), np.flip(x, perm[::2]))
    assert_same(target, lambda: tk.tile(x, reps), np.tile(x, reps))
    wider = (2, *(3 if n == 1 else n for n in shape))
    assert_same(target, lambda: tk.broadcast_to(x, wider), np.broadcast_to(x, wider))


@settings(max_examples=20)
@given(SHAPES, DTYPES, st.data())
def test_joining_and_padding(target, shape, dtype, data):
    x, axis = numbered(shape, dtype), data.draw(st.integers(-len(shape), len(shape) - 1))
    parts = [x, np.flip(x).copy(), np.take(x, [0], axis)]
    assert_same(target, lambda: tk.concat(parts, axis), np.concatenate(parts, axis))
    assert_same(target, lambda: tk.stack(parts[:2], axis), np.stack(parts[:2], axis), ["Concat"])
    widths = [data.draw(st.tuples(*[st.integers(0, min(n - 1, 2))] * 2)) for n in shape]
    assert_same(target, lambda: tk.pad(x, widths, 9), np.pad(x, widths, constant_values=9))
    for mode in ("reflect", "symmetric") if np.any(widths) else ():
        assert_same(target, lambda mode=mode: tk.mirror_pad(x, widths, mode), np.pad(x, widths, mode))


@settings(max_examples=20)
@given(SHAPES, st.data())
def test_basic_indices_and_their_gradient(backend, shape, data):
    x, key = numbered(shape), np.index_exp[data.draw(basic_indices(shape, allow_newaxis=True))]
    dx = np.zeros_like(x)
    dx[key] = x[key]
    got = tk.value_and_grad(lambda t: sliced(t, key))(x, x[key])
    np.testing.assert_array_equal(got[0].numpy(), x[key], strict=True)
    np.testing.assert_array_equal(got[1].numpy(), dx)


@pytest.mark.parametrize("dtype", [pytest.param("uint8", marks=pytest.mark.slow), "float32"])
def test_copies_that_span_many_tiles(target, dtype):
    for shape, perm in [
        ((2, 1030, 70), (0, 2, 1)),
        ((3, 64, 1024), (2, 1, 0)),
        ((200, 301, 3), (2, 0, 1)),
        ((3, 200, 301), (1, 2, 0)),
        ((200, 301, 3), (1, 0, 2)),
        ((5, 7, 20001), (1, 0, 2)),
        *(((40, 9, channels), (1, 0, 2)) for channels in (2, 5, 6, 13, 17, 33, 65)),
    ]:
        x = numbered(shape, dtype)
        assert_same(target, lambda x=x, perm=perm: tk.transpose(x, perm), x.transpose(perm))
        assert_same(target, lambda x=x: tk.reverse(x, 2), x[..., ::-1])
        assert_same(target, lambda x=x: tk.slice(x, (1, 2, 1)), x[1:, 2:, 1:])
        assert_same(
            target, lambda x=x: tk.pad(x, [(1, 0), (0, 50), (0, 1)]), np.pad(x, [(1, 0), (0, 50), (0, 1)])
        )


@pytest.mark.slow
def test_a_transpose_large_enough_to_stream(target, no_shared_cache):
    x = numbered((3, 16 * 1025, 66))
    assert_same(target, lambda: tk.transpose(x, (0, 2, 1)), x.transpose(0, 2, 1))


@pytest.mark.parametrize("dtype", ["bool", "uint16", "float32", "float64", "complex64"])
def test_constants(target, dtype):
    for n in (1, 301):
        want = np.ones((2, n), dtype)
        assert_same(target, lambda n=n: tk.ones((2, n), dtype), want)
        assert_same(target, lambda n=n: tk.fill((2, n), 1, dtype), want)
        assert_same(target, lambda want=want: tk.zeros_like(tk.from_numpy(want)), np.zeros_like(want))


def test_the_sign_of_a_zero_does_not_leak_between_calls(backend):
    assert np.signbit(tk.fill(3, -0.0).numpy()).all()
    assert not np.signbit(tk.zeros(3).numpy()).any()


def test_many_parts_and_empty_parts(backend):
    assert tk.concat([[n] for n in range(50)]).tolist() == list(range(50))
    assert tk.concat([np.uint8([200]), tk.zeros(0, "uint8"), [0.5]]).tolist() == [200, 0.5]
    assert [part.tolist() for part in tk.split([1, 2, 3], [0, 2, -1])] == [[], [1, 2], [3]]
    assert tk.pad(tk.zeros((0, 2)), [(1, 0), (0, 0)], 5).tolist() == [[5, 5]]


def test_results_do_not_share_a_borrowed_array(backend):
    x = np.ones((1, 2), np.float32)
    calls = [tk.clone, tk.squeeze, tk.transpose, lambda x: tk.add_n([x]), lambda x: tk.concat([x]), tk.real]
    results = [call(x) for call in calls] + [tk.mirror_pad(x, [(0, 0)] * 2, "reflect"), tk.sum(x, ())]
    x[:] = 7
    assert all((y.numpy() == 1).all() for y in results)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tk.transpose([[1]], [0]), ValueError, "transpose: perm must have 2 entries"),
        (lambda: tk.concat([[[1]], [1]]), ValueError, "concat: shapes must match"),
        (lambda: tk.stack([]), ValueError, "stack: tensors must not be empty"),
        (lambda: tk.slice([1, 2], 1, 2), ValueError, "slice: a block of size"),
        (lambda: tk.strided_slice([1], [0], [1], [0]), ValueError, "strided_slice: a stride must not be 0"),
        (lambda: tk.split([1, 2, 3], 2), ValueError, "split: an axis of size 3 does not split into 2"),
        (lambda: tk.pad([1], [(-1, 0)]), ValueError, "pad: a pair of paddings must be at least 0"),
        (lambda: tk.pad([1], [(1, 0)], 0.5), ValueError, "pad: constant_value 0.5 does not fit int32"),
        (lambda: tk.tile([1], [10**15]), MemoryError, "tile: a int32 result"),
        (lambda: tk.zeros((-1,)), ValueError, "zeros: shape must be at least 0"),
        (lambda: tk.fill(2, [1, 2]), ValueError, "fill: value must have rank 0"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: tk.transpose(x, (2, 0, 1)),
        lambda x: tk.reverse(x, (0, 2)),
        lambda x: tk.tile(x, (2, 1, 3)),
        lambda x: tk.broadcast_to(tk.expand_dims(x, 1), (2, 2, 3, 3, 4)),
        lambda x: tk.concat([x, tk.square(x), tk.slice(x, (0, 1))], -2),
        lambda x: tk.stack(tk.unstack(x, 1)[::-1] + tk.unstack(tk.split(x, 3, 1)[1], 1), -1),
        lambda x: tk.pad(x, [(1, 0), (0, 2), (1, 1)], 3),
        lambda x: tk.mirror_pad(x, [(1, 0), (0, 2), (3, 1)], "reflect"),
        lambda x: tk.strided_slice(x, [1, 2], [0, 0], [1, -2], end_mask=2, shrink_axis_mask=1),
        lambda x: tk.fill((2, 2), tk.sum(x)),
    ],
)
def test_gradients_to_second_order(f, rng):
    check_gradients(f, [rng.standard_normal((2, 3, 4))], order=2)


@pytest.mark.huge
def test_offsets_past_two_to_the_31():
    with tk.use_backend("cpu"):
        rows = numbered((46400, 1), "uint8")
        x = tk.add(rows, numbered(46400, "uint8"))
        assert x.size > 2**31
        last = rows[-1] + numbered(46400, "uint8")
        np.testing.assert_array_equal(tk.gather(x, 46399).numpy(), last)
        np.testing.assert_array_equal(tk.slice(x, 46399).numpy()[0], last)
        np.testing.assert_array_equal(tk.reverse(x, 0).numpy()[0], last)
        assert tk.sum(x, 1).numpy()[-1] == tk.sum(x, 0).numpy()[-1] == last.sum()
        assert tk.sum(tk.greater_equal(x, 0)).item() == x.size
