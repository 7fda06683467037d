"""The elementwise table on every target, against NumPy in float64."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from support import check_gradients, check_kernel, random_array, results_on, running_on

import tensorkit as tk
from tensorkit.geometry.op_table import ROWS

INF, NAN = math.inf, math.nan
SPECIAL = np.array([0, 0.5, 1, 1.5, 2, 2.5, 3, 6, 1e-30, 87.5, 88.5, 89, 110, 1e4, 3e38, INF], np.float32)
SPECIAL = np.r_[SPECIAL, -SPECIAL, np.float32(NAN)].astype(np.float32)
PARTS = ("Complex", "Real", "Imag", "Conj")
FLOAT_ROWS = [name for name, row in ROWS.items() if row.floats and name not in (*PARTS, "Select")]
INTEGER_ROWS = ["Add", "Sub", "Multiply", "FloorDiv", "Mod", "Pow", "SquaredDifference", "Maximum", "Minimum"]
INTEGER_ROWS += ["BitwiseAnd", "Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"]
INTEGER_ROWS += ["Neg", "Square", "ClipByValue"]
ATTRS = {"ClipByValue": {"clip_value_min": 1, "clip_value_max": 77}, "Step": {"alpha": 3}}


def run(name, *arrays):
    return tk.engine.run_kernel(name, dict(zip(ROWS[name].inputs, arrays, strict=False)), ATTRS.get(name))


def test_float_rows_match_float64_to_a_few_units_in_the_last_place(target, rng):
    scales = np.repeat([1e-4, 0.5, 1, 4, 30, 5000], 300)
    a, b = (rng.permutation(rng.uniform(-1, 1, scales.size) * scales).astype(np.float32) for _ in "ab")
    a, b = np.r_[a, np.repeat(SPECIAL, SPECIAL.size)], np.r_[b, np.tile(SPECIAL, SPECIAL.size)]
    for name in FLOAT_ROWS:
        (got,) = results_on(target, lambda name=name: run(name, a, b))
        exact = name in ("FloorDiv", "Mod", "SigmoidGrad", "TanhGrad")  # float32's own rounding shows
        wide = [x if exact else tk.from_numpy(x.astype(np.float64)) for x in (a, b)]
        with running_on("numpy"), np.errstate(over="ignore"):
            want = run(name, *wide).numpy().astype(got.dtype)
        tolerance = 2e-6 if target == "opencl" else 5e-7  # the standard lets pow and erf be 16 units off
        least = 1e-7 if name == "Logaddexp" else 2e-38  # its two terms cancel where it is near 0
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=least, err_msg=name)


def test_pow_keeps_its_digits_up_to_the_ends_of_the_range(target, rng):
    base = np.r_[np.exp(rng.uniform(-80, 80, 2000)), rng.uniform(0.7, 1.4, 2000)].astype(np.float32)
    exponent = (rng.uniform(-86, 86, base.size) / np.log(base)).astype(np.float32)
    (got,) = results_on(target, lambda: tk.pow(base, exponent))
    np.testing.assert_allclose(
        got, base.astype(np.float64) ** exponent, rtol=2e-6 if target == "opencl" else 8e-7
    )


def test_subnormals_survive(target):
    if target == "opencl":
        pytest.skip("a device may flush them")
    x = np.array([-90, -100, -103], np.float32)
    (powers,) = results_on(target, lambda: tk.exp(x))
    np.testing.assert_allclose(powers, np.exp(x.astype(np.float64)), rtol=1e-6, atol=1.5e-45)
    np.testing.assert_allclose(results_on(target, lambda: tk.log(powers))[0], np.log(powers), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "int32"])
def test_integer_rows_wrap_and_never_trap(target, rng, dtype):
    limits = np.iinfo(dtype)
    edges = np.array([0, 1, 2, 7, limits.max, limits.min, *([-1, -2, -7] if limits.min else [])], dtype)
    a, b = (np.r_[spread(edges, edges.size), random_array(rng, 70, dtype)] for spread in (np.repeat, np.tile))
    for name in INTEGER_ROWS + (["Abs", "Sign", "Relu", "Relu6"] if limits.min else []):
        check_kernel(target, lambda name=name: run(name, a, b))


def test_integer_division_by_hand(backend):
    assert tk.floor_div([7, -7, 7, -(2**31)], [2, 2, 0, -1]).tolist() == [3, -4, 0, -(2**31)]
    assert tk.mod([7, -7, 7], [-3, 3, 0]).tolist() == [-2, 2, 0]
    assert tk.pow([2, -1, 1, 2], [-1, -3, -2, 10]).tolist() == [0, -1, 1, 1024]


def test_any_nonzero_byte_is_a_true_bool(target):
    a, b = (np.array(v, np.uint8).view(bool) for v in ([255, 0, 2, 0], [1, 0, 0, 4]))
    ops = (tk.logical_and, tk.logical_or, tk.logical_xor, tk.equal, tk.mul, tk.add)
    got = results_on(target, lambda: [*(op(a, b) for op in ops), tk.logical_not(a), tk.cast(a, "float32")])
    want = [[1, 0, 0, 0], [1, 0, 1, 1], [0, 0, 1, 1], [1, 1, 0, 0], [1, 0, 0, 0], [2, 0, 1, 1]]
    assert [x.tolist() for x in got] == [*want, [0, 1, 0, 1], [1, 0, 1, 0]]


@settings(max_examples=20)
@given(mutually_broadcastable_shapes(num_shapes=3, max_dims=6, max_side=5), st.data())
def test_broadcasting_with_mixed_dtypes(target, shapes, data):
    rng = np.random.default_rng(0)
    dtypes = data.draw(st.tuples(*[st.sampled_from(["float32", "uint8", "uint16", "int16", "int32"])] * 2))
    mask = rng.random(shapes.input_shapes[0]) < 0.5
    a, b = (random_array(rng, s, d) for s, d in zip(shapes.input_shapes[1:], dtypes, strict=True))
    check_kernel(target, lambda: [tk.where(mask, a, b), tk.sub(a, b), tk.less(a, b)], rtol=0, atol=0)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_broadcasts_that_span_many_tiles(target, rng, dtype):
    pairs = [
        ((150, 201, 3), (3,)),
        ((150, 201, 3), (150, 201, 1)),
        ((3, 70, 50, 3), (3, 1, 1, 3)),
        ((5, 1, 4099), (3, 1)),
        ((2000, 1, 5), (7, 1)),
        ((300, 300), (300, 1)),
        ((200003,), (200003,)),
        ((200003,), ()),
    ]
    for first, second in pairs:
        a, b, c = random_array(rng, first, dtype), random_array(rng, second), random_array(rng, second, dtype)
        got = results_on(target, lambda a=a, b=b, c=c: [tk.sub(a, b), tk.sub(c, a)])
        np.testing.assert_array_equal(got[0], a.astype(np.float32) - b)
        np.testing.assert_array_equal(got[1], c - a)


def test_every_length_up_to_two_granules(target, rng):
    for n in range(1, 67):
        x = random_array(rng, n)
        check_kernel(target, lambda x=x: [tk.add(x, x), tk.greater(x, 0), tk.cast(x * 200, "uint8")], atol=0)


@pytest.mark.slow
def test_an_output_large_enough_to_stream(target, rng, no_shared_cache):
    x = rng.random((1 << 22) + 5, np.float32)
    np.testing.assert_array_equal(results_on(target, lambda: tk.mul(x, 3))[0], x * 3)


def test_casts(target):
    floats = np.array([0, 0.9, -0.9, 1.5, 255.9, 256, -3, 70000, 2**31, -3e9, INF, -INF, NAN], np.float32)
    integers = np.array([0, 1, -1, 255, 256, 65537, -(2**31)], np.int32)
    for x in (floats, integers, *map(integers.astype, ("uint8", "uint16", "int16")), integers > 0):
        others = [
            name for name in ("float32", "uint8", "uint16", "int16", "int32", "bool") if name != x.dtype
        ]
        check_kernel(target, lambda x=x, others=others: [tk.cast(x, dtype) for dtype in others], atol=0)
    with running_on(target):
        assert tk.cast(floats, "uint8").tolist() == [0, 0, 0, 1, 255, 255, 0, 255, 255, 0, 255, 0, 0]
        assert tk.cast(integers, "uint8").tolist() == [0, 1, 255, 255, 0, 1, 0]


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        ("uint8", 1, "uint8"),
        ("uint8", 0.5, "float32"),
        ("float16", 0.5, "float16"),
        ("float64", 0.1, "float64"),
        ("bool", 1, "int32"),
        ("float32", 1j, "complex64"),
        ("uint8", "int16", "int16"),
        ("uint16", "int16", "int32"),
        ("int64", "float32", "float32"),
        ("int32", "float16", "float16"),
        ("float64", "float32", "float64"),
        ("bool", "uint8", "uint8"),
    ],
)
def test_promotion(backend, a, b, result):
    a, b = tk.ones(2, a), tk.ones(2, b) if isinstance(b, str) else b
    want = 1 + (1 if isinstance(b, tk.Tensor) else b)
    for total in (tk.add(a, b), tk.add(b, a)):
        assert (total.dtype, total.tolist()) == (result, [want, want])


def test_python_numbers_keep_their_value(backend):
    pixels = np.array([0, 200], np.uint8)
    assert tk.less(pixels, 300).tolist() == tk.greater(pixels, -1).tolist() == [True, True]
    assert tk.div(pixels, 400).tolist() == [0, 0.5]
    assert tk.clip_by_value(pixels, -5, 300).dtype == "uint8"
    assert tk.clip_by_value(pixels, 0.5, INF).tolist() == [0.5, 200]
    assert [tk.div([1.0], zero).item() for zero in (0.0, -0.0, 0)] == [INF, -INF, INF]
    assert tk.where([True, False], 1, 2.5).tolist() == [1, 2.5]
    assert tk.add(1, 2**40).item() == tk.add(2**40, 1).item() == 2**40 + 1
    assert tk.add(0.1, 0).dtype == tk.add(0, 0.1).dtype == "float32"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tk.add([1, 2], [1, 2, 3]), ValueError, r"add: shapes \(2,\) and \(3,\) do not broadcast"),
        (lambda: tk.add(np.uint8([1]), 300), ValueError, "add: the operand 300 does not fit uint8"),
        (lambda: tk.mul([1.0], 10**400), ValueError, "mul: the operand is too large"),
        (lambda: tk.sub("1", 1), TypeError, "sub: values must be numbers"),
        (lambda: tk.less([1j], 1), TypeError, "less: a must be real"),
        (lambda: tk.logical_and(tk.ones(2), True), TypeError, "logical_and: a must be bool"),
        (lambda: tk.bitwise_and([1.0], 1), TypeError, "bitwise_and: a must have an integer dtype"),
        (lambda: tk.where([True], 1), TypeError, "where: give both"),
        (lambda: tk.clip_by_value([1], 2, 1), ValueError, "clip_by_value: min must not be above max"),
        (lambda: tk.leaky_relu([1.0], "2"), TypeError, "leaky_relu: alpha must be a real number"),
        (lambda: tk.add_n([[1], [1, 2]]), ValueError, "add_n: tensors must have one shape"),
        (lambda: tk.add(tk.ones((10**6, 1)), tk.ones(10**6)), MemoryError, "add: a float32 result"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("name", [name for name in FLOAT_ROWS if ROWS[name].rule != "test"])
def test_gradients_to_second_order(name, rng):
    signed = name not in ("Pow", "Sqrt", "Rsqrt", "Log", "Log2", "Log10", "Acosh")
    arrays = [rng.uniform(0.2, 0.9, s) * rng.choice([1, -1 if signed else 1], s) for s in ((3, 1, 4), (2, 1))]
    arrays[0] *= {"Acosh": 9, "Relu6": 9, "ClipByValue": 120}.get(name, 1)
    check_gradients(lambda *xs: run(name, *xs), arrays[: len(ROWS[name].inputs)], order=2, tolerance=1e-5)


def test_gradients_where_the_formula_breaks_down(backend):
    assert tk.grad(lambda x: tk.pow(x, 0))([0.0]).tolist() == [0]
    assert tk.grad(lambda x: tk.pow(x, 2))([0.0, -3.0]).tolist() == [0, -6]
    assert tk.grad(lambda y: tk.pow([0.0], y))([2.0]).tolist() == [0]
    assert [g.item() for g in tk.grads(tk.maximum)([1.0, 1.0])] == [1, 0]
    assert tk.grad(tk.elu)([1000.0]).tolist() == tk.grad(tk.softplus)([1000.0]).tolist() == [1]
    assert tk.grad(lambda x: tk.where(tk.greater(x, 0), x, INF))([1.0, -1.0]).tolist() == [1, 0]
    assert tk.grad(lambda x: tk.mul(x, np.uint8([200])))([1.0]).tolist() == [200]


def test_gradients_pass_through_complex_numbers():
    def f(a, b):
        z = tk.complex(a, b)
        return tk.add(tk.abs(tk.add(tk.exp(z), tk.mul(z, tk.conj(z)))), tk.imag(tk.div(1j, tk.mul(z, a))))

    point, step = np.array([0.6, -0.8]), 1e-2
    for got, offset in zip(tk.grads(f)(list(point)), np.eye(2) * step, strict=True):
        numeric = (f(*(point + offset)).item() - f(*(point - offset)).item()) / (2 * step)
        assert got.item() == pytest.approx(numeric, rel=5e-3)
