"""gelu, silu, layer_norm, hypot, logaddexp, log2 and log10, over the whole range of each float dtype."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import tensorkit as tk

FLOATS = ["float16", "float32", "float64"]
every_float = pytest.mark.parametrize("dtype", FLOATS)


def exact(x, dtype):
    return tk.tensor(np.asarray(x), dtype=dtype)


def assert_near(got, want, dtype, ulps, floor=None):
    """Within some units in the last place, or else within `floor`."""
    info = np.finfo(dtype)
    assert got.dtype == dtype
    with np.errstate(over="ignore"):
        want = np.where(np.isinf(np.asarray(want, dtype)), np.asarray(want, dtype), want)
    tolerance = float(info.eps) * (1 if dtype == "float16" else ulps)  # float16 is rounded only once
    floor = 4 * float(info.smallest_subnormal) if floor is None else floor
    assert_allclose(got.numpy().astype(float), want, rtol=tolerance, atol=floor)


def tanh_gate(x):
    slope = 2 * np.sqrt(2 / np.pi)
    u = slope * (x + 0.044715 * x**3)
    return special.expit(u), special.expit(u) * special.expit(-u) * slope * (1 + 3 * 0.044715 * x**2)


# Each op, its gate with that gate's derivative, and how far the gate stays normal in float32 and float64.
GATED = {
    "gelu": (tk.gelu, lambda x: (special.ndtr(x), np.exp(-x * x / 2) / np.sqrt(2 * np.pi)), 12.9, 37),
    "tanh form": (lambda x: tk.gelu(x, approximate=True), tanh_gate, 9.9, 21),
    "silu": (tk.silu, lambda x: (special.expit(x), special.expit(x) * special.expit(-x)), 87, 700),
}


@every_float
@pytest.mark.parametrize("name", GATED)
def test_gated_activations_keep_their_digits_in_the_tail(name, dtype, backend):
    op, gate, *reaches = GATED[name]
    reach = reaches[dtype == "float64"]
    x = exact(np.r_[np.linspace(-reach, reach, 2001), np.linspace(-4, -2, 500), 1e-20, -1e-20], dtype)
    a = x.numpy().astype(float)
    (level, slope), (y, dx) = gate(a), tk.value_and_grad(op)(x)
    ulps = 2000 if dtype == "float64" else 400  # the functions themselves magnify an error of x that much
    assert_near(y, a * level, dtype, ulps)
    tail = a < -2
    assert_near(dx[tail], (level + a * slope)[tail], dtype, ulps)
    # The sigmoid's slope comes from its value, whose rounding is magnified by x until it is 1, at 37.
    assert_near(dx, level + a * slope, dtype, 4, floor=40 * float(np.finfo(dtype).eps))


@every_float
@pytest.mark.parametrize("name", GATED)
def test_gated_activations_at_the_extremes(name, dtype, backend):
    op, top = GATED[name][0], float(np.finfo(dtype).max)
    x = exact([-np.inf, -top, -top / 64, 0, top / 64, top, np.inf], dtype)
    assert_array_equal(op(x).numpy(), np.maximum(x.numpy(), 0), strict=True)
    assert tk.grad(op)(x, tk.ones_like(x) * 4).tolist() == [0, 0, 0, 2, 4, 4, 4]
    assert tk.grad(tk.grad(op))(x)[[0, 1, 2, 4, 5, 6]].tolist() == [0] * 6
    assert np.isnan(op(exact(np.nan, dtype)).item())


def test_integers_give_float32():
    pixels = np.uint8([[0, 200, 255]])
    for op in (tk.gelu, tk.silu, tk.layer_norm, tk.log2, tk.log10, lambda x: tk.hypot(x, x)):
        assert_array_equal(op(pixels).numpy(), op(pixels.astype(np.float32)).numpy(), strict=True)


def normalised(x, epsilon=0, axis=-1):
    x = x.astype(np.longdouble)
    x = x - x.mean(axis, keepdims=True)
    return (x / np.sqrt((x * x).mean(axis, keepdims=True) + epsilon)).astype(float)


@pytest.mark.parametrize("axis", [-1, 0, (0, 2), None])
def test_layer_norm(rng, axis, backend):
    x, scale, offset = (rng.standard_normal(shape, np.float32) for shape in ((3, 4, 5), 5, (4, 1)))
    want = normalised(x, 0.1, axis) * scale + offset
    assert_near(tk.layer_norm(x, scale, offset, axis, 0.1), want, "float32", 4, floor=1e-6)


@every_float
def test_layer_norm_of_any_size_and_far_from_zero(dtype, backend):
    info, row = np.finfo(dtype), np.array([-3.0, 1, 2, 0, 3, -1, 3])
    sizes = np.array(
        [[2.0 ** (info.maxexp - 2)], [2.0 ** (info.maxexp // 2)], [1], [2.0 ** (info.minexp + 6)]]
    )
    x = exact(np.r_[row * sizes, [row + 2.0**info.nmant], [row - 2.0**info.nmant]], dtype)
    y, dx = tk.value_and_grad(lambda x: tk.layer_norm(x, epsilon=0))(x, exact(np.tile(row**2, (6, 1)), dtype))
    eps = float(info.eps)
    assert_near(y, np.tile(normalised(row), (6, 1)), dtype, 4, floor=4 * eps)
    unit = normalised(row)
    slope = (row**2 - np.mean(row**2) - unit * np.mean(row**2 * unit)) / row.std()
    assert_allclose(dx.numpy()[1:] * np.r_[sizes, [[1], [1]]][1:], np.tile(slope, (5, 1)), atol=20 * eps)
    assert np.isfinite(dx.numpy()).all()


@every_float
def test_layer_norm_of_equal_values(dtype, backend):
    x = exact([[0] * 3, [0.1] * 3, [np.finfo(dtype).max] * 3], dtype)
    for epsilon in (0, 0.25):
        y, dx = tk.value_and_grad(lambda x: tk.layer_norm(x, 2, 5, epsilon=epsilon))(x, np.eye(3))  # noqa: B023
        assert y.tolist() == [[5] * 3] * 3
        assert_near(dx, (np.eye(3) - 1 / 3) * (4 if epsilon else 0), dtype, 4)


def test_layer_norm_edges():
    assert tk.layer_norm([2**30, 2**30 + 2], epsilon=0).tolist() == [-1, 1]
    assert tk.layer_norm(tk.zeros((2, 0))).shape == (2, 0)
    assert np.isnan(tk.layer_norm([[1, np.inf], [np.nan, 1], [1, 2]]).numpy()).tolist() == [
        [1, 1],
        [1, 1],
        [0, 0],
    ]
    with pytest.raises(ValueError, match=r"^layer_norm: scale of shape \(2, 1\) does not broadcast"):
        tk.layer_norm([1.0, 2.0], [[1.0], [2.0]])
    with pytest.raises(ValueError, match=r"^layer_norm: epsilon must be finite and at least 0"):
        tk.layer_norm([1.0, 2.0], epsilon=-1)


def pairs(dtype):
    info = np.finfo(dtype)
    sizes = [0, float(info.tiny) * 8, 1e-3, 1, 3, 50, float(info.max) ** 0.6, float(info.max) * 0.9, np.inf]
    numbers = [*sizes, *(-size for size in sizes), np.nan]
    return [exact(column, dtype) for column in np.transpose(list(itertools.product(numbers, numbers)))]


@every_float
@pytest.mark.parametrize("name", ["hypot", "logaddexp"])
def test_pairs_over_the_whole_range(name, dtype, backend):
    a, b = pairs(dtype)
    with np.errstate(all="ignore"):
        want = getattr(np, name)(a.numpy().astype(float), b.numpy().astype(float))
    assert_near(getattr(tk, name)(a, b), want, dtype, 4)


@every_float
def test_gradients_of_pairs_over_the_whole_range(dtype, backend):
    a, b = pairs(dtype)
    is_number = ~np.isnan(a.numpy()) & ~np.isnan(b.numpy())
    a, b, dy, near = (
        a[is_number],
        b[is_number],
        np.full(is_number.sum(), 64.0),
        8 * float(np.finfo(dtype).eps),
    )
    x, y = a.numpy().astype(float), b.numpy().astype(float)
    da, db = (g.numpy() / 64 for g in tk.grads(tk.hypot)([a, b], dy))
    angle, is_away = np.arctan2(y, x), (x != 0) | (y != 0)
    assert_allclose([da, db], [np.cos(angle) * is_away, np.sin(angle) * is_away], atol=near)
    da, db = (g.numpy() / 64 for g in tk.grads(tk.logaddexp)([a, b], dy))
    with np.errstate(all="ignore"):
        share = np.where(x == y, 0.5, special.expit(x - y))
    assert_allclose([da, db], [share * (x > -np.inf), (1 - share) * (y > -np.inf)], atol=near)


@every_float
@pytest.mark.parametrize("base", [2, 10])
def test_logarithms(rng, base, dtype, backend):
    info, op, numpys = np.finfo(dtype), getattr(tk, f"log{base}"), getattr(np, f"log{base}")
    exponents = range(int(numpys(float(info.tiny))), int(numpys(float(info.max) / 2)))
    powers = [2.0**k if base == 2 else float(f"1e{k}") for k in exponents]
    assert op(exact(powers, dtype)).tolist() == list(exponents)
    spread = 2 ** rng.uniform(info.minexp, info.maxexp - 1, 500)
    x = exact(np.r_[spread, rng.uniform(0.9, 1.1, 100), info.max, 0, -1, np.inf, np.nan], dtype)
    with np.errstate(all="ignore"):
        assert_near(op(x), numpys(x.numpy().astype(float)), dtype, 4)
    assert_allclose(op([1j, -2]).numpy(), numpys([1j, -2]), rtol=1e-6)
