"""Transposes that cancel across the ops between them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorkit as tk

_rng = np.random.default_rng(0)
X, W = (_rng.integers(-3, 4, shape).astype("float32") for shape in [(2, 4, 4, 4), (3, 3, 4, 4)])
PER_CHANNEL = np.float32([1, -2, 3, 4]).reshape(4, 1, 1)


def conv(x):
    return tk.conv2d(x, W, 1, "same", "NCHW")


def transposes_in(f, backend):
    with tk.use_backend(backend):
        fast, x = tk.compile(f), tk.tensor(X)
        for got, want in zip(fast(x), f(x), strict=True):
            assert_array_equal(got.numpy(), want.numpy())
        with tk.profile() as profile:
            fast(x)
    return sum("Transpose" in record.name for record in profile.kernels)


@pytest.mark.parametrize(
    ("between", "left"),
    [
        (lambda y: y, 2),
        (lambda y: tk.leaky_relu(y * PER_CHANNEL + 1, 0.5) + y, 2),
        (lambda y: tk.pad(y, [(1, 0), (0, 0), (2, 1), (0, 3)], 7), 2),
        (lambda y: tk.concat([y, -y], -1), 2),
        (lambda y: tk.concat(tk.split(y, [1, 3], 1)[::-1], 1), 2),
        (lambda y: y + X, 4),
        (lambda y: y + y.transpose(0, 2, 1, 3), 5),
        (lambda y: tk.relu(y.reshape(4, 4, 2, 4)), 4),
        (lambda y: tk.cumsum(y, 1), 4),
    ],
)
def test_channels_first_is_transposed_only_where_it_must_be(backend, between, left):
    count = transposes_in(lambda x: [conv(between(conv(x)))], backend)
    assert count == 2 if left == 2 else 2 < count <= left


def test_a_transposed_value_can_also_be_returned(backend):
    assert transposes_in(lambda x: [y := tk.relu(conv(x)), conv(y)], backend) == 3


def test_random_chains_keep_their_values(rng):
    steps = [
        lambda y, order: y.transpose(*order),
        lambda y, order: y.transpose(*np.argsort(order).tolist()),
        lambda y, order: tk.pad(y, [(axis % 2, axis // 3) for axis in order]),
        lambda y, order: tk.concat([y, y + 1], order[0] - 4),
        lambda y, order: tk.slice(
            y, [min(axis % 2, size - 1) for axis, size in zip(order, y.shape, strict=True)]
        ),
        lambda y, order: y - np.arange(y.shape[order[0]], dtype="float32").reshape(-1, *[1] * (3 - order[0])),
        lambda y, order: y.reshape(y.shape[::-1]),
        lambda y, order: tk.where(y > 0, y, y.max(order[0], keepdims=True)),
    ]
    for _ in range(60):
        chain = [
            (steps[rng.choice(8, p=[0.2, 0.2, *[0.1] * 6])], rng.permutation(4).tolist()) for _ in range(7)
        ]

        def f(y, chain=chain):
            for step, order in chain:
                y = step(y, order)
            return [y]

        transposes_in(f, "cpu")
