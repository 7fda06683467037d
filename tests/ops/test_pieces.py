"""The gradients of many slices or parts cost what their data does, and are the sums that they should be."""

import math
import tracemalloc

import numpy as np
import pytest
from support import check_gradients

import tensorkit as tk
from tensorkit.core import registry

# Each takes n pieces, or a small multiple, from a tensor of shape (n, 3, n).
CUTS = {
    "unstack": lambda x: tk.unstack(x),
    "unstack last": lambda x: tk.unstack(x, -1),
    "split": lambda x: tk.split(x, len(x), 2),
    "split with empty parts": lambda x: tk.split(x, [0, 1] * len(x)),
    "every other part": lambda x: tk.split(x, len(x))[::2],
    "iterate": list,
    "index": lambda x: [x[i] for i in range(-1, -len(x), -1)],
    "neighbours": lambda x: [x[i + 1] * x[i] for i in range(len(x) - 1)],
    "one row again and again": lambda x: [x[0] for _ in x],
    "windows": lambda x: [x[i : i + 3] for i in range(len(x) - 2)],
    "rows and columns": lambda x: [part for i in range(len(x)) for part in (x[i], x[..., i])],
    "mirrored": lambda x: [x[i, ::-1, ::2] for i in range(len(x))],
}


def loss(cut):
    return lambda x: tk.sum(tk.concat([tk.reshape(part, -1) for part in cut(x)]) ** 3)


def written_per_element(f, x):
    with tk.profile() as p:
        f(x)
    return sum(math.prod(kernel.shape) for kernel in p.kernels) / x.size


@pytest.mark.parametrize("name", CUTS)
def test_the_work_for_each_element_does_not_grow_with_the_pieces(name):
    first = tk.grad(loss(CUTS[name]))
    for f in (first, tk.grad(lambda x: first(x) ** 2)):
        few, many = (written_per_element(f, tk.ones((n, 3, n))) for n in (20, 64))
        assert many < 1.25 * few


def test_stacking_and_unstacking_write_each_element_a_few_times():
    f = tk.grad(lambda x: tk.stack(tk.unstack(x)))
    assert [written_per_element(f, tk.ones((n, 5))) for n in (50, 300, 3000)] == [5, 8, 8]


def test_thousands_of_parts_share_a_few_plans(rng):
    x, dy = rng.standard_normal((2, 2, 4200), "float32")
    tk.empty_cache()
    y, dx = tk.value_and_grad(lambda x: tk.stack(tk.unstack(x, 1)[::-1], 1))(x, dy)
    assert (y.tolist(), dx.tolist()) == (x[:, ::-1].tolist(), dy[:, ::-1].tolist())
    assert 128 < len(registry.calls) < 400


def test_many_uneven_parts(backend, rng):
    sizes = rng.integers(0, 3, 70).tolist()
    x = rng.standard_normal((2, sum(sizes)), "float32")
    want = np.split(x, np.cumsum(sizes)[:-1], 1)
    assert [part.tolist() for part in tk.split(x, sizes, 1)] == [part.tolist() for part in want]
    at = sizes.index(2, 65)
    _, pullback = tk.vjp(lambda part: tk.concat([*want[:at], part, *want[at + 1 :]], 1), want[at])
    for scale in (1, 2):
        assert pullback(x * scale).tolist() == (want[at] * scale).tolist()


def test_the_first_row_of_a_long_tensor_copies_little():
    assert written_per_element(lambda x: next(iter(x)), tk.ones((100_000, 2))) < 0.001


def test_overlapping_pieces_do_not_pile_up():
    x = tk.ones(100_000)
    with tk.use_backend("numpy"):
        tracemalloc.start()
        try:
            tk.grad(lambda x: sum(tk.sum(x[i : i - 40]) for i in range(40)))(x)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert x.nbytes < peak < 10 * x.nbytes


@pytest.mark.parametrize("name", CUTS)
def test_first_and_second_derivatives(name, rng):
    check_gradients(loss(CUTS[name]), [rng.uniform(-1, 1, (12, 3, 12))], order=2, tolerance=1e-5)


def random_key(rng, shape, style):
    def entry(size):
        start, stop = sorted(rng.integers(0, size + 1, 2).tolist())
        choices = [
            start % size,
            slice(start, stop),
            slice(stop, start, -1),
            slice(start, None, 2),
            slice(None),
        ]
        return choices[rng.integers(5)]

    if style == "any":
        return tuple(map(entry, shape))
    if style == "elements":
        return tuple(int(rng.integers(size)) for size in shape)
    return (*[slice(None)] * style, entry(shape[style]))


@pytest.mark.parametrize("dtype", ["float32", "float16", "complex64"])
@pytest.mark.parametrize("style", ["any", "elements", 0, 1, 2])
def test_random_slices_add_up_as_numpys(backend, rng, style, dtype):
    shape = (14, 5, 4)
    for count in (2, 3, 25):
        keys, want = [random_key(rng, shape, style) for _ in range(count)], np.zeros(shape, dtype)
        weights = [rng.integers(-9, 9, want[key].shape).astype(dtype) for key in keys]
        for key, weight in zip(keys, weights, strict=True):
            want[key] += weight
        _, pullback = tk.vjp(lambda x, keys=keys: [x[key] for key in keys], tk.zeros(shape, dtype))
        got = pullback(weights)
        assert (got.dtype, got.tolist()) == (dtype, want.tolist())


def test_float16_pieces_do_not_stall():
    _, pullback = tk.vjp(lambda x: [x[0] for _ in range(5)], tk.zeros(3, "float16"))
    assert pullback([1, 1, 1, 1, 2048]).tolist() == [2052, 0, 0]


def test_concat_gives_each_followed_input_its_own_part():
    def f(a, b):
        return tk.concat([a, tk.ones(2), b[:0], b, a])

    da, db = tk.grads(f)([[0.0], [0.0, 0.0]], np.arange(6))
    assert (da.tolist(), db.tolist()) == ([0 + 5], [3, 4])
