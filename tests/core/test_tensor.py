"""The Tensor's operators, conversions and methods."""

import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorkit as tk

ARITHMETIC = [getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")]
COMPARISONS = [getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")]
BITWISE = [operator.and_, operator.or_, operator.xor]
A, B = np.float32([[1.5, 2], [3, 0.25]]), np.float32([[2, 2], [0.5, 4]])


def same(got, want):
    assert isinstance(got, tk.Tensor)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    assert_allclose(got, want, rtol=1e-6)


@pytest.mark.parametrize("op", [*ARITHMETIC, *COMPARISONS, operator.matmul])
def test_operators_take_a_tensor_on_either_side(op):
    for other in (tk.tensor(B), B, B.tolist()):
        same(op(tk.tensor(A), other), op(A, B))
        same(op(other, tk.tensor(A)), op(B, A))


@pytest.mark.parametrize("op", [*ARITHMETIC, *COMPARISONS])
@pytest.mark.parametrize("number", [2, 2.0, np.float32(2), np.float64(2), np.int64(2)])
def test_operators_take_numbers(op, number):
    same(op(tk.tensor(A), number), op(A, 2))
    same(op(number, tk.tensor(A)), op(2, A))


def test_repeated_operators_follow_the_tape_the_profile_and_the_backend():
    a, b = tk.tensor(A), tk.tensor(B)
    for _ in range(3):
        same(a * b, A * B)
        same(tk.grad(lambda x: x * b)(a), B)
        with tk.use_backend("numpy"), tk.profile() as p:
            same(a * b, A * B)
        assert [(record.name, record.backend) for record in p.kernels] == [("Multiply", "numpy")]
        assert (a[:0] * b[:0]).shape == (0, 2)
        with pytest.raises(ValueError, match=r"^mul: "):
            a * tk.zeros(3)


def test_python_numbers_are_weak():
    x = tk.tensor([255], dtype="uint8")
    assert (x + 1).dtype == (1 + x).dtype == np.uint8
    assert (0.1 * tk.tensor([1], dtype="float64")).tolist() == [0.1]
    assert (np.float64(0.1) * tk.tensor([1], dtype="float64")).tolist() == [0.1]


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "int32", "int64"])
def test_bit_operators(dtype, rng):
    limits = np.iinfo(dtype)
    a, b = rng.integers(limits.min, limits.max, (2, 70), dtype, endpoint=True)
    shifts = np.arange(70).astype(dtype)
    for op, right in [*((op, b) for op in BITWISE), (operator.lshift, shifts), (operator.rshift, shifts)]:
        for got in (op(tk.tensor(a), right), op(a, tk.tensor(right)), op(tk.tensor(a), tk.tensor(right))):
            assert_array_equal(got.numpy(), op(a, right), strict=True)
    assert_array_equal((~tk.tensor(a)).numpy(), ~a, strict=True)
    assert_array_equal((5 | tk.tensor(a)).numpy(), 5 | a, strict=True)


def test_bit_operators_are_logic_on_bools_and_refuse_floats():
    a, b = np.array([0, 0, 1, 1], bool), np.array([0, 1, 0, 1], bool)
    for op in BITWISE:
        same(op(tk.tensor(a), b), op(a, b))
        with pytest.raises(TypeError, match="integer"):
            op(tk.tensor(A), 1)
    same(~tk.tensor(a), ~a)
    with pytest.raises(TypeError, match="operator ~"):
        ~tk.tensor(A)


def test_unary_operators_and_divmod():
    x = tk.tensor(A - 2)
    for op in (operator.neg, operator.pos, abs):
        same(op(x), op(A - 2))
    assert [part.tolist() for part in (*divmod(tk.tensor(7), 2), *divmod(-7, tk.tensor(2)))] == [3, 1, -4, 1]


def test_an_array_on_the_left_stays_on_the_tape():
    same(tk.grad(lambda x: B * x + B @ x)(A), B + B.T @ np.ones_like(A))


def test_other_types_get_their_turn():
    class Unit:
        def __rmul__(self, other):
            return "mine"

    x = tk.tensor(A)
    assert x * Unit() == "mine"
    assert operator.eq(x, None) is False
    assert (x != "text") is True
    with pytest.raises(TypeError, match="unsupported operand"):
        x + None


def test_tensors_never_change():
    x = before = tk.tensor([1, 2])
    x += 1
    assert (before.tolist(), x.tolist()) == ([1, 2], [2, 3])
    with pytest.raises(TypeError, match="never change"):
        x[0] = 5
    with pytest.raises(AttributeError):
        x.shape = (2, 1)


@pytest.mark.parametrize("arguments", [(), ([1, 2],), (A, (9, 9)), (A, "float32")])
def test_the_class_is_no_constructor(arguments):
    with pytest.raises(TypeError, match=r"tk\.tensor"):
        tk.Tensor(*arguments)


def test_python_protocols(backend):
    x = tk.tensor([[1, 2], [3, 4], [5, 6]])
    assert len(x) == 3
    assert [row.tolist() for row in x] == [row.tolist() for row in reversed(x)][::-1] == x.tolist()
    assert 4 in x
    assert 7 not in x
    assert {x: 1}[x] == 1
    assert (int(tk.tensor(2.7)), float(x[0, :1]), complex(tk.tensor(2j)), bool(tk.tensor([0]))) == (
        2,
        1,
        2j,
        0,
    )
    assert "abc"[x[0, 0]] == "b"
    assert f"{tk.tensor(0.126):.2f}" == "0.13"
    assert round(tk.tensor(2.5)) == 2
    assert round(tk.tensor(0.126), 2) == 0.13
    for convert, error in (
        (bool, ValueError),
        (int, ValueError),
        (float, ValueError),
        (operator.index, TypeError),
    ):
        with pytest.raises(error, match=r"shape \(3, 2\)"):
            convert(x)
    for convert in (len, iter, operator.index):
        with pytest.raises(TypeError):
            convert(tk.tensor(1.0))


def test_repr():
    assert repr(tk.tensor([[1, 2], [3, 4]])) == "Tensor([[1, 2],\n        [3, 4]], dtype=int32)"
    assert repr(tk.tensor(1.5)) == f"{tk.tensor(1.5)}" == "Tensor(1.5, dtype=float32)"
    assert repr(tk.zeros((0, 3))) == "Tensor([], shape=(0, 3), dtype=float32)"
    assert repr(tk.zeros(5000)) == "Tensor([0., 0., 0., ..., 0., 0., 0.], shape=(5000,), dtype=float32)"


def test_repr_names_a_device(backend):
    assert ("device='opencl'" in repr(tk.tensor(1))) == (backend == "opencl")


@pytest.mark.parametrize(
    "method",
    [
        *(operator.attrgetter(name) for name in ("T", "real", "imag")),
        *(
            operator.methodcaller(name)
            for name in ("flatten", "squeeze", "transpose", "round", "conj", "sum")
        ),
        *(
            operator.methodcaller(name, axis=-1, keepdims=True)
            for name in ("sum", "mean", "prod", "max", "min", "var", "std")
        ),
        *(operator.methodcaller(name, 2) for name in ("cumsum", "cumprod")),
        lambda x: x.reshape(3, -1).reshape((2, 3)).astype("float16"),
        lambda x: x.transpose(1, 0, 2).transpose((2, 0, 1)),
        lambda x: x.clip(0.2, 0.5) + x.clip(max=0.4) + x.clip(0.6),
        lambda x: (x > 0.5).any(0) & (x > 0.1).all(0),
        lambda x: (x.argmax(2) - x.argmin()).astype("int32"),
    ],
)
def test_methods_agree_with_numpy(method, rng):
    a = rng.random((2, 1, 3), np.float32)
    same(method(tk.tensor(a)), method(a))


def test_methods_that_arrays_lack():
    x = tk.tensor(A[None])
    same(x.mT, A.T[None])
    same((-x).abs().sqrt().log().exp(), np.sqrt(A[None]))
    assert x.nbytes == 16


def test_a_list_of_tensors_does_not_lose_a_gradient():
    assert tk.sum([tk.tensor(1.0), tk.tensor(2.0)]).item() == 3
    with pytest.raises(TypeError, match=r"^sum: .*tk\.stack"):
        tk.grad(lambda x: tk.sum([x, x]))(1.0)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64"])
def test_floats_beyond_an_integer_dtype_convert_as_in_cast(dtype):
    values = np.array([[1e30, -1e30, 300.7], [np.nan, -1.5, np.inf]], "float32").T
    x = tk.tensor(values, dtype=dtype)
    assert (x.dtype, x.tolist()) == (dtype, tk.cast(values, dtype).tolist())
    assert tk.tensor(np.float32(1e30), dtype=dtype).tolist() == np.iinfo(dtype).max
