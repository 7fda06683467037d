"""NumPy's functions and ufuncs on tensors whose gradient is being taken."""

import functools
import inspect
import threading
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from processes import run_python
from scipy import special

import tensorkit as tk
from tensorkit.core import interop
from tensorkit.ops import numpy_calls, operators
from tensorkit.ops.numpy_calls import layout, numbers, products, table, ufuncs  # noqa: F401

RNG = np.random.default_rng(0)
X, A = RNG.uniform(0.5, 2.5, (2, 2, 3, 4))
NAMES = {"np": np, "special": special, "A": A, "inf": np.inf, "nan": np.nan}

# Each line is a call, on `x` of the shape of `X`, its matrix `m`, its vector `v` and its number `s`.
CALLS = """
np.sum(x); np.sum(x, (0, -1), None, None, True); np.sum(x, (), dtype=float, where=True); np.sum(s, 0)
np.sum(x, 1, initial=2); np.prod(x, 1); np.prod(m, initial=s); np.mean(x, 1, keepdims=True); np.mean(a=x)
np.max(x, (0, 1)); np.amax(x, 1, initial=2); np.min(x, -1, None, True); np.amin(x[:, :0], 1, initial=s)
np.ptp(x, 1); np.var(x, 1); np.var(x, ddof=1); np.std(x, (0, 2), None, None, 2, True); np.std(x)
np.average(x); np.average(x, 1, [1, 2, 3]); np.average(A, -1, v, True)
np.average(x, weights=x, keepdims=True); np.cumsum(x); np.cumsum(x, 1); np.cumsum(s); np.cumprod(m)
np.cumprod(x, -1, float); np.trace(x, 1, 2, 1); np.nansum(np.where(A > 2, nan, x), 1)
np.nanmean(np.where(A > 2, nan, x), (1, 2), keepdims=True); np.linalg.norm(x)
np.linalg.norm(x, keepdims=True); np.linalg.norm(m, "fro"); np.linalg.norm(m, 1); np.linalg.norm(m, -1)
np.linalg.norm(m, inf); np.linalg.norm(x, -inf, (2, 0), True); np.linalg.norm(x, None, 1)
np.linalg.norm(v, 0); np.linalg.norm(v, -2); np.linalg.norm(x, 3, 1, True); np.linalg.norm(v, -inf)
np.bincount([0, 3, 3, 1], v); np.bincount([0, 3, 3, 1], weights=v, minlength=6); np.where(A > 1, x, 0)
np.where(x > 1, 1.5, m); np.where(np.floor(A), x, A); np.where([0, 1e-60, 0, 2], v, s)
np.where(np.floor(x), x, -x); np.where(x > 1, [s, s, 1, s], x); np.clip(x, 1, 2); np.clip(x, None, 2)
np.clip(x, 2, 1); np.clip(A, m, s + 1); np.clip(x, a_min=v, a_max=None); np.round(x); np.round(x, 1)
np.around(x * 20, -1); np.nan_to_num(np.where(A > 2, inf, x), True, 0, 7); np.real(x); np.imag(x)
np.angle(x - 1.5, True); np.copy(x); np.full_like(x, s); np.full_like(x, v, shape=(2, 4)); np.linspace(s, 3)
np.linspace(v, m, 4, False, True, axis=-1); np.linspace(0, s, 1); np.linspace(0, s, 0); np.reshape(x, (4, -1))
np.reshape(x, (4, 6), order="F"); np.ravel(x, "K"); np.transpose(x, (1, -1, 0)); np.transpose(x)
np.swapaxes(x, 0, 2); np.moveaxis(x, [0, 1], [-1, 0]); np.squeeze(x[:1], ()); np.squeeze(x[:1])
np.expand_dims(m, (0, -1)); np.expand_dims(m, 1); np.atleast_1d(s); np.atleast_2d(v, s)
np.atleast_3d(s, v, m, x); np.broadcast_to(v, (2, 4), subok=True); np.broadcast_arrays(v, A, s)
np.meshgrid(v); np.meshgrid(v, m, [1, 2]); np.meshgrid(v, v[1:], indexing="ij", sparse=True); np.flip(x)
np.flip(x, (0, 2)); np.fliplr(x); np.flipud(x); np.rot90(m); np.rot90(x, 2); np.rot90(x, -1, (2, 0))
np.rot90(x, 4); np.roll(x, 5); np.roll(x, (1, 2), (1, 2)); np.tile(x, 2); np.tile(v, (2, 1, 2)); np.tile(s, 3)
np.repeat(x, 2); np.repeat(x, [1, 0, 2], axis=1); np.concatenate([x, A], 1)
np.concatenate((x, v, s), axis=None); np.concatenate(x); np.append(x, s)
np.concatenate([v, [1, 2]], dtype=float); np.append(m, [v], 0); np.stack([x, A], -1); np.stack([s, 1, 0.1])
np.stack(x, 1); np.stack([v, [s, 0, 1, s]]); np.hstack([s, v]); np.hstack([m, m]); np.vstack([v, m])
np.dstack([v, v]); np.dstack([m, m]); np.column_stack([m.T, v]); np.split(x, 2, -1); np.split(x, [1, 2], 1)
np.split(v, [3, 1, 9]); np.split(v, [-1]); np.array_split(v, 3); np.array_split(v, 6); np.hsplit(v, 2)
np.hsplit(x, 3); np.vsplit(x, [1]); np.dsplit(x, 2); np.delete(x, [0, -1], 2); np.delete(x, slice(1, 9, 2))
np.pad(x, 1); np.pad(m, (1, 2), constant_values=7)
np.pad(m, [(1, 0), (2, 1)], constant_values=[(1, 2), (3, s)]); np.pad(m, [(1,), (2,)], "edge")
np.pad(m, 5, "reflect"); np.pad(m, (0, 9), mode="symmetric"); np.pad(v, 6, "wrap"); np.diag(v); np.diag(v, -2)
np.diag(v, 1); np.diag(m, 1); np.diagonal(x, 0, 1, 2); np.tril(x); np.triu(m, k=1); np.take(x, [-1, 3])
np.take(x, 1, 2, None, "raise"); np.take_along_axis(x, np.argsort(x, 1), 1); np.sort(x)
np.sort(x, None, "heapsort"); np.diff(x); np.diff(x, 2, 1, s, append=x); np.unique(np.tile(v, 2))
np.unique(np.tile(m, (2, 1)), False, True, True, 0); np.unique(x, return_index=True); np.setdiff1d(x, [7])
np.dot(m, v); np.dot(x, x.mT); np.dot(A, v); np.dot(2, x); np.dot(v, [s, s, 1, 2]); np.inner(x, m)
np.inner(s, m); np.vdot(m, m.T); np.outer(m, v); np.kron(m, x); np.tensordot(x, m); np.tensordot(v, m, 0)
np.tensordot(x, A, ([2, 0], [2, 0])); np.tensordot(x, m, (1, 0))
np.einsum("bij,kj->bik", x, m, optimize=True); np.einsum(x, [..., 30, 2], m, [0, 2])
np.einsum(x, [0, 1, 2], [2, 0], dtype=float); np.fft.fftshift(x); np.fft.ifftshift(x, 1); np.hypot(x, v)
np.hypot(2, x); np.log2(x); np.log10(x); np.logaddexp(A, x); np.reciprocal(x); np.exp2(x); np.deg2rad(x)
np.radians(x); np.rad2deg(x); np.degrees(x); np.fabs(x - 1); np.positive(x); np.trunc(x - 2)
np.float_power(A, x); np.float_power(x, 2); np.divmod(x, v); np.divmod(3, x); np.fmin(x, 1)
np.fmax(np.where(A > 2, nan, x), v); special.erf(x); special.expit(x); special.log_expit(x)
np.add(x, 1, dtype=float); np.sin(x, where=True, casting="same_kind", order="K"); np.matmul(m, v, dtype=float)
np.add.reduce(x); np.add.reduce(x, None); np.multiply.reduce(x, (0, 1), keepdims=True)
np.maximum.reduce(x, 1); np.minimum.reduce(array=x, initial=1); np.logaddexp.reduce(x, -1)
np.add.accumulate(x); np.add.outer(2, v); np.multiply.accumulate(x, axis=2); np.subtract.outer(m, v)
np.hypot.outer([1, 2], m); np.power.outer(v, 2)
"""
CALLS_OF_NUMPY_2 = """
np.astype(x, float); np.matrix_transpose(x); np.linalg.matrix_transpose(x); np.linalg.diagonal(x, offset=1)
np.linalg.trace(x); np.linalg.vector_norm(x, axis=(2, 0), ord=1, keepdims=True)
np.linalg.matrix_norm(x, ord=1); np.linalg.outer(v, v); np.linalg.matmul(m, v)
np.linalg.tensordot(m, m.T, axes=1); np.unstack(x, axis=1); np.clip(x, max=2); np.std(x, correction=1)
np.sort(x, stable=True); np.vecdot(x, v); np.matvec(x, v); np.vecmat(v, x.mT); np.concat([x, x])
np.reshape(x, shape=-1, copy=True)
"""
IN_SINGLE_PRECISION = """
np.fft.fft(x); np.fft.fft(x, 5, 1, "ortho"); np.fft.ifft(x, 2, norm="forward"); np.fft.rfft(x, axis=1)
np.fft.irfft(x * 1j + 1, norm="ortho"); np.fft.irfft(x, 5, 0); np.fft.fft2(x); np.fft.ifft2(x, (2, 5))
np.fft.fftn(x, norm="forward"); np.fft.ifftn(x, (3, 3), (2, 0)); np.fft.rfft2(x); np.fft.rfftn(x, axes=(2, 1))
np.fft.irfft2(np.fft.rfft2(x), (3, 4)); np.fft.irfftn(np.fft.rfftn(x)); np.vdot(x * 1j + 1, x + 2j)
np.angle(x + 1j); np.linalg.norm(m + 1j, 1, 0); np.sum(x, dtype=np.float64); np.round(x + 1.26j, 1)
"""
WITHOUT_GRADIENT = """
np.shape(x); np.ndim(x); np.size(x, 1); np.zeros_like(x); np.ones_like(x, int, shape=3); np.full_like(x, 2.5)
np.argmax(x); np.argmin(x, 1, keepdims=True); np.argsort(x, 0); np.all(x, 1); np.any(np.floor(x), (0, 1))
np.count_nonzero(np.floor(x), 1); np.isclose(x, 1, atol=0.5); np.searchsorted(np.sort(v), x, "right")
np.greater.outer(v, v); np.logical_and(x, 0); np.logical_or(x, 0); np.logical_xor(x, x > 1); np.logical_not(x)
np.sum(x, dtype=np.int64)
"""


def lines(text):
    return [call.strip() for call in text.replace("\n", ";").split(";") if call.strip()]


ALL_CALLS = lines(CALLS) + lines(CALLS_OF_NUMPY_2) * (np.lib.NumpyVersion(np.__version__) >= "2.2.0")
if not hasattr(np.ndarray, "mT"):
    ALL_CALLS = [call.replace("x.mT", "x.transpose(0, 2, 1)") for call in ALL_CALLS]


def evaluate(call, x):
    return eval(call, {**NAMES, "x": x, "m": x[1], "v": x[0, 1], "s": x[0, 0, 0]})


def parts(out):
    return list(out) if isinstance(out, list | tuple) else [out]


def followed(call, x):
    """What a call gives while the gradient of `x` is being taken."""
    seen = []
    tk.grad(lambda x: seen.append(evaluate(call, x)) or x)(tk.from_numpy(x))
    return seen[0]


def total(out):
    """A number that weighs every element of every result differently."""
    halves = [half for y in parts(out) for half in ([y.real, y.imag] if y.dtype.kind == "c" else [y])]
    rng = np.random.default_rng(1)
    return sum((y * rng.standard_normal(y.shape)).sum() for y in halves if y.dtype.kind == "f")


@functools.cache
def served_by(call, dtype="float64"):
    """Check a call against NumPy's own values and their slope. Gives the functions that it reached."""
    x, tolerance = X.astype(dtype), 1e-7 if dtype == "float64" else 1e-4
    with mock.patch.object(table, "call", wraps=table.call) as spy:
        got, want = followed(call, x), evaluate(call, X)
    assert type(got) is (type(want) if isinstance(want, list | tuple) else tk.Tensor)
    for y, expected in zip(parts(got), parts(want), strict=True):
        assert y.shape == expected.shape
        assert dtype != "float64" or y.dtype == expected.dtype or expected.dtype.kind == "i"
        assert_allclose(np.asarray(y), expected, rtol=tolerance, atol=tolerance)
    direction = np.random.default_rng(2).standard_normal(X.shape)
    slope = (total(evaluate(call, X + 1e-6 * direction)) - total(evaluate(call, X - 1e-6 * direction))) / 2e-6
    dx = tk.grad(lambda x: total(evaluate(call, x)))(tk.from_numpy(x))
    assert_allclose(np.sum(dx.numpy() * direction), slope, rtol=10 * tolerance, atol=10 * tolerance)
    return {args[0] for args, _ in spy.call_args_list}


@pytest.mark.parametrize("call", ALL_CALLS)
def test_a_call_means_what_numpy_means_and_carries_the_gradient(call):
    served_by(call)


@pytest.mark.parametrize("call", lines(IN_SINGLE_PRECISION))
def test_complex_calls(call):
    served_by(call, "float32")


def test_every_entry_is_checked():
    reached = set().union(*map(served_by, ALL_CALLS))
    reached.update(*(served_by(call, "float32") for call in lines(IN_SINGLE_PRECISION)))
    unchecked = {entry.name for f, entry in table.TABLE.items() if entry.has_gradient and f not in reached}
    text = CALLS + CALLS_OF_NUMPY_2 + WITHOUT_GRADIENT
    assert {name for name in unchecked if f"np.{name}(" not in CALLS_OF_NUMPY_2} == set()
    assert [e.name for e in table.TABLE.values() if not e.has_gradient and f".{e.name}(" not in text] == []
    assert [name for name in ufuncs.OPS if f".{name}(" not in text] == []


def test_every_op_that_numpy_also_has_is_served():
    spaces = [(tk, np), (tk, np.linalg), (tk.linalg, np.linalg), (tk.spectral, np.fft)]
    shared = [getattr(theirs, name, None) for ours, theirs in spaces for name in ours.__all__]
    # Only these functions ask their arguments' types. Ufuncs are found by name.
    missing = {f.__name__ for f in shared if type(f) is type(np.sum) and f not in table.TABLE}
    assert missing == {"histogram", "qr"}  # edges that we lack, and LAPACK's signs
    assert {f.__name__ for f in shared if isinstance(f, np.ufunc)} <= {*operators._UFUNCS, *ufuncs.OPS}


def test_entries_have_numpys_parameter_names():
    for function, entry in table.TABLE.items():
        if not entry.positional and entry.name not in ("einsum", "pad"):  # these take **kwargs
            theirs = set(inspect.signature(function).parameters)
            ours = inspect.signature(entry.serve).parameters.values()
            assert {p.name for p in ours if p.default is p.empty} <= theirs, entry.name


@pytest.mark.parametrize("call", ALL_CALLS + lines(WITHOUT_GRADIENT))
def test_outside_a_gradient_the_result_is_numpys(call):
    want = evaluate(call, X)
    x = tk.from_numpy(X)
    got = [evaluate(call, x)]
    tk.grad(lambda other: got.append(evaluate(call, x)) or other)(1.0)
    for out in got:
        assert type(out) is type(want)
        for y, expected in zip(parts(out), parts(want), strict=True):
            assert_allclose(y, expected, rtol=1e-12)


@pytest.mark.parametrize("call", [*lines(WITHOUT_GRADIENT), "np.where(x)", "np.array_equal(x, x)"])
def test_a_result_without_a_gradient_is_numpys(call):
    got, want = followed(call, X), evaluate(call, X)
    assert type(got) is type(want)
    assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("call", ALL_CALLS + lines(WITHOUT_GRADIENT))
def test_the_predicate_alone_keeps_a_call_in_tensors(call):
    """No value is read, unless the result's shape depends on it or the op looks at its range."""
    may_read = ("unique", "setdiff1d", "bincount", "norm", "np.var", "np.std")
    reading = mock.patch.object(tk.Tensor, "numpy", autospec=True, side_effect=tk.Tensor.numpy)
    always = {"stays_in_tensors": lambda values, has_gradient=True: True}
    with (
        mock.patch.multiple(numpy_calls, **always),
        mock.patch.multiple(layout, **always),
        mock.patch.multiple(table, **always),
        mock.patch.multiple(ufuncs, **always),
        mock.patch.object(numpy_calls, "call_numpy", side_effect=AssertionError("NumPy got the call")),
        reading as spy,
    ):
        got = evaluate(call, tk.from_numpy(X))
    assert not spy.called or any(name in call for name in may_read)
    for y, expected in zip(parts(got), parts(evaluate(call, X)), strict=True):
        assert np.shape(y) == np.shape(expected)
        assert_allclose(np.asarray(y), expected, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        *(
            (f"np.{name}(x, where=A > 1)", "with this where=")
            for name in ("sum", "mean", "var", "add.reduce")
        ),
        ("np.exp(x, where=A > 1, out=None)", "with this where="),
        ("np.sum(x, 0, None, np.zeros((3, 4)))", "with this out="),
        ("np.dot(m, v, np.zeros(3))", "with this out="),
        ("np.ravel(x, 'F')", "with this order="),
        ("np.take(x, [99], mode='wrap')", "with this mode="),
        ("np.stack([x, x], casting='no')", "with this casting="),
        ("np.pad(x, 1, 'mean')", "with mode='mean'"),
        ("np.pad(x, 1, 'reflect', reflect_type='odd')", "with this reflect_type="),
        ("np.sum(x, dtype=complex)", "with dtype=complex128"),
        ("np.linalg.norm(m, 2)", "with ord=2, which needs singular values"),
        ("np.fft.fft(x)", "in float64"),
        ("np.matmul(m, m, axes=[(0, 1), (1, 0), (0, 1)])", "with this axes="),
        *((call, ": use a tensorkit op") for call in ("np.subtract.reduce(x)", "np.add.reduceat(v, [0, 2])")),
        *((call, ": use a tensorkit op") for call in ("np.linalg.qr(m)", "np.cbrt(x)", "np.median(x)")),
    ],
)
@pytest.mark.filterwarnings("ignore:'where' used")
def test_what_cannot_be_honoured_is_refused(call, cause):
    with pytest.raises(TypeError, match=rf"^numpy\.[\w.]+ would lose the gradient ?{cause}"):
        followed(call, X)


def test_a_refused_call_writes_nothing():
    out = np.zeros(X.shape)
    for write in (
        lambda x: np.add(out, x, out=out),
        lambda x: np.clip(x, 0, 1, out=out),
        lambda x: np.copyto(out, x),
    ):
        with pytest.raises(TypeError, match="would lose the gradient"):
            tk.grad(write)(X)
    assert not out.any()


@pytest.mark.parametrize(
    "call",
    lines("""
    np.sum(x, 3); np.stack([x, m]); np.split(v, 3); np.array_split(v, 0); np.vsplit(v, 2); np.pad(x, -1)
    np.pad(x, 1, "edge", constant_values=1); np.pad(x[:0], 1, "wrap"); np.diag(x); np.dot(m, m)
    np.sort(x, 0, "x"); np.linalg.norm(x, 1); np.linalg.norm(m, 3); np.linalg.norm(v, "fro")
    np.average(x, weights=v); np.max(x[:0]); np.rot90(x, 1, (0, 0)); np.expand_dims(x, (0, 0))
    np.take(x, [24]); np.reshape(x, 5); np.bincount([0, -1], v[:2]); np.concatenate([x * 1j], dtype="float32")
    np.tensordot(x, x, 1); np.einsum(x, [0, 1, 52]); np.linspace(0, s, -1)
    """),
)
def test_what_numpy_refuses_is_refused_in_its_name(call):
    with pytest.raises((ValueError, TypeError, IndexError)):
        evaluate(call, X)
    with pytest.raises((ValueError, TypeError, IndexError), match=r"^numpy\.[\w.]+: "):
        followed(call, X)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_narrow_floats_keep_their_dtype(dtype):
    for call in lines("""
        np.clip(x, 0, 1.5); np.where(x > 1, x, 0.5); np.std(x, ddof=1); np.average(x); np.nanmean(x)
        np.round(x, 1); np.sum(x, initial=1.5); np.pad(x, 1, constant_values=0.5); np.linalg.norm(v, -1)
        np.hypot(x, 2.0)
    """):
        got, want = followed(call, X.astype(dtype)), evaluate(call, X.astype(dtype))
        assert got.dtype == dtype, call
        assert_allclose(got.numpy(), want, rtol=4 * np.finfo(dtype).eps)


def test_a_number_beyond_float16_is_no_infinity():
    assert followed("np.dot(s, 2.0**17)", np.full(X.shape, 0.25, "float16")).item() == 2**15


def test_second_derivatives_and_variables(backend):
    assert tk.grad(tk.grad(lambda x: np.sum(np.stack([x, x]) ** 3)))(2.0).item() == 24
    w, seen = tk.Variable([1.0, 2.0]), []

    def loss():
        inference = threading.Thread(target=lambda: seen.append(np.sum(w)))
        inference.start()
        inference.join()
        assert interop.stays_in_tensors(w)
        return np.dot(np.copy(w), np.float32([1, 3]))

    tk.train.SGD([w], 1).minimize(loss)
    assert w.tolist() == [0, -1]
    assert type(seen[0]) is np.float32  # another thread's use of the variable is outside the gradient


def test_the_table_is_loaded_by_the_first_call_that_needs_it():
    script = """
        import numpy as np, tensorkit as tk
        np.sum(tk.ones(2))
        print("tensorkit.ops.numpy_calls.table" in sys.modules, tk.grad(np.sum)([1.0]).tolist())
    """
    assert run_python(script).strip() == "False [1.0]"
