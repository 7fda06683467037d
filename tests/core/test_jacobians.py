"""vjp, jvp and jacobian. tests/ops/test_gradients.py takes jvp through every op."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import check_gradients

import tensorkit as tk
from tensorkit.core import context


def test_a_pullback_runs_again_without_calling_f(backend):
    calls, source = [], np.array([1.0, 2.0], "float32")
    scale = tk.Variable(3.0)
    y, pullback = tk.vjp(lambda x: calls.append(x) or scale * x * x, source)
    source[:], _ = 100, scale.assign(100)
    assert not context.tapes
    assert [pullback(dy).tolist() for dy in ([1, 0], [0, 1], [1, 0])] == [[6, 0], [0, 12], [6, 0]]
    assert (y.tolist(), len(calls)) == ([3, 12], 1)


def several(p):
    product = p["a"] * p["b"][0]
    return {"twice": (product, product), "same": p["a"], "constants": [tk.ones(3), tk.ones(2), product > 0]}


def test_arguments_and_results_nest():
    x = {"a": [1.0, 2.0], "b": (tk.tensor(3.0), None)}
    _, pullback = tk.vjp(several, x)
    dx = pullback({"constants": [np.ones(3), np.ones(2), None], "same": [1, 1], "twice": [[1, 0], [10, 10]]})
    assert (dx["a"].tolist(), dx["b"][0].item(), dx["b"][1]) == ([34, 31], 31, None)
    y, dy = tk.jvp(several, x, {"b": [10.0, None], "a": [1.0, 0.0]})
    assert [each.tolist() for each in (y["twice"][0], *dy["twice"], dy["same"])] == [
        [3, 6],
        [13, 20],
        [13, 20],
        [1, 0],
    ]
    assert [(each.dtype, each.tolist()) for each in dy["constants"]] == [
        ("float32", [0] * n) for n in (3, 2, 2)
    ]
    assert tk.jvp(several, x, {"a": None, "b": (1.0, None)})[1]["twice"][0].tolist() == [1, 2]
    blocks = tk.jacobian(several)(x)
    assert blocks["twice"][1]["a"].tolist() == [[3, 0], [0, 3]]
    assert blocks["twice"][1]["b"][0].tolist() == [1, 2]
    assert blocks["constants"][0]["a"].tolist() == [[0, 0]] * 3


def test_a_pullback_holds_only_what_its_rules_need():
    held = {}

    def f(x):
        needed, unused = x + 1, x + 2
        held.update(x=weakref.ref(x), needed=weakref.ref(needed), unused=weakref.ref(unused))
        tk.sin(unused)
        return tk.sin(needed)

    _, pullback = tk.vjp(f, 1.0)
    pullback(1.0)
    assert [name for name, ref in held.items() if ref() is not None] == ["needed"]
    del pullback
    assert held["needed"]() is None


def test_threads_share_a_pullback():
    _, pullback = tk.vjp(lambda p: tk.concat(list(p.values())), {i: [0.0] for i in range(50)})

    def run(scale):
        return [dx.item() for dx in pullback(np.arange(50) * scale).values()]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(40))) == [[i * scale for i in range(50)] for scale in range(40)]


def curve(x):
    return tk.sin(x[:, None] * x[::-1]) * tk.norm(x)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, v: tk.vjp(curve, x)[1](v[:, None] * v),
        lambda x, v: tk.jvp(curve, x, v)[1],
        lambda x, v: tk.jvp(lambda x: tk.jvp(curve, x, v)[1], x, v * v)[1],
        lambda x, v: tk.jvp(lambda u: curve(u) * v, x, x)[0],
        lambda x, v: tk.jacobian(lambda u: curve(u * v))(x),
        lambda x, v: tk.jacobian(lambda u: curve(u * v)[0, :2])(x),
    ],
)
def test_each_can_be_differentiated(f, rng):
    check_gradients(f, rng.uniform(0.5, 1, (2, 3)), order=2)


def test_a_pullback_made_earlier_can_be_differentiated():
    _, pullback = tk.vjp(lambda x: x * x, [1.0, 2.0])
    assert tk.grad(lambda dy: pullback(dy) ** 2)([1.0, 1.0]).tolist() == [8, 32]


def test_a_variable_trains_through_a_tangent():
    w = tk.Variable(3.0)
    _, gradients = tk.train.SGD(w).compute_gradients(lambda: tk.jvp(lambda x: (w * x) ** 2, 2.0, 1.0)[1])
    assert gradients["0"].item() == 4 * 3 * 2


@pytest.mark.parametrize("outputs", [1, 4])
def test_the_jacobian_of_a_product_takes_the_fewer_passes(backend, rng, outputs):
    a, x = rng.standard_normal((outputs, 3), "float32"), rng.standard_normal((3, 2), "float32")
    with tk.profile() as p:
        got = tk.jacobian(lambda x: tk.tanh(tk.matmul(a, x)))(tk.tensor(x))
    want = np.einsum("ij,ik,jl->ijkl", 1 - np.tanh(a @ x) ** 2, a, np.eye(2))
    assert (got.shape, got.dtype, got.device == "opencl") == (want.shape, "float32", backend == "opencl")
    assert_allclose(got, want, atol=1e-5)
    assert sum(k.name == "TanhGrad" for k in p.kernels) == {1: 2, 4: 1 + 6}[outputs]


def test_the_hessian_and_its_products(rng):
    a, x, v = rng.standard_normal((3, 3)), tk.from_numpy(rng.standard_normal(3)), rng.standard_normal(3)
    slope = tk.grad(lambda x: tk.sum(x[:, None] * a * x) + tk.sum(tk.exp(x)))
    want = a + a.T + np.diag(np.exp(x.numpy()))
    assert_allclose(tk.jacobian(slope)(x), want, rtol=1e-12)
    assert_allclose(tk.jvp(slope, x, v)[1], want @ v, rtol=1e-12)
    assert_allclose(tk.vjp(slope, x)[1](v), want @ v, rtol=1e-12)


def test_jacobians_of_scalars_and_of_nothing():
    assert tk.jacobian(tk.square)(3.0).tolist() == 6
    assert tk.jacobian(lambda x: x[:0])([1.0, 2.0]).shape == (0, 2)
    assert tk.jacobian(lambda x: tk.ones(3) * tk.sum(x))(tk.zeros((2, 0))).shape == (3, 2, 0)
    assert tk.jacobian(tk.argmax)([1.0, 2.0]).tolist() == [0, 0]


def test_dtypes():
    assert tk.jvp(lambda x: x * x, np.array(0.1), tk.ones((), "float64"))[1].item() == 0.2
    half = tk.ones(2, "float16")
    assert tk.jvp(lambda x: tk.cast(x, "float32"), half, [1, 2])[1].dtype == "float32"
    for repeats in (1, 2):
        assert tk.jacobian(lambda x, n=repeats: tk.tile(tk.cast(x, "float32"), [n]))(half).dtype == "float16"


def test_complex_numbers():
    z, t = 1 + 2j, 3 - 1j
    assert tk.jvp(lambda z: z * z, z, t)[1].item() == 2 * z * t
    assert tk.jvp(tk.conj, z, t)[1].item() == t.conjugate()
    assert tk.jvp(tk.abs, 3 + 4j, t)[1].item() == pytest.approx((3 * 3 - 4 * 1) / 5)
    assert tk.vjp(lambda z: z * z, z)[1](t).item() == (2 * z).conjugate() * t
    assert_allclose(tk.jacobian(lambda z: tk.abs(z) * tk.ones(3))(3 + 4j), [0.6 + 0.8j] * 3, rtol=1e-6)
    assert_allclose(tk.jacobian(lambda x: tk.exp(x * 1j))(0.5), 1j * np.exp(0.5j), rtol=1e-6)
    assert tk.jacobian(lambda x: tk.sum(x * [z, t, 1]))([1.0, 1.0, 1.0]).tolist() == [z, t, 1]


def test_a_masked_nan_reaches_no_tangent():
    def f(x):
        return tk.where(x > 0, tk.sqrt(x), 0)

    assert tk.jvp(f, [-1.0, 0.0, 4.0], [1.0, 1.0, 1.0])[1].tolist() == [0, 0, 0.25]
    for repeats in (1, 2):
        got = tk.jacobian(lambda x, n=repeats: tk.tile(tk.sqrt(x), [n]))([0.0, 4.0])
        assert got.tolist() == [[np.inf, 0], [0, 0.25]] * repeats


def with_rule(rule):
    return tk.custom_grad(lambda x: (x * 2, rule))


def test_jvp_follows_a_custom_gradient():
    assert tk.jvp(with_rule(lambda dy: dy[::-1] * 5), [1.0, 1.0], [1.0, 2.0])[1].tolist() == [10, 5]
    assert tk.jvp(with_rule(lambda dy: [None]), 1.0, 1.0)[1].item() == 0


def test_a_rule_that_leaves_the_tape_loses_no_tangent_in_silence(registries):
    tk.register_kernel(
        "Twice", "numpy", lambda plan, x: x * 2, inputs=["x"], plan=lambda x: tk.Plan(x.shape, x.dtype, None)
    )
    tk.register_gradient("Twice", "x", lambda dy, call: dy.numpy() * 2)
    for f in (with_rule(lambda dy: dy.numpy() * 2), lambda x: tk.engine.run_kernel("Twice", {"x": x})):
        with pytest.raises(TypeError, match=r"^jvp: the gradient of .* would lose the tangent"):
            tk.jvp(lambda x, f=f: f(x) + x, 1.0, 1.0)
        assert tk.jacobian(lambda x, f=f: f(x * [1.0, 3.0]))(1.0).tolist() == [2, 6]
    assert not context.tapes


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tk.vjp(1.0, 1.0), "vjp: f must be a function"),
        (lambda: tk.vjp(tk.neg, [1, 2]), "vjp: inputs must have a float or complex dtype"),
        (lambda: tk.vjp(lambda x: [x, 1.0], 1.0), "vjp: f must return a Tensor, or .* got float"),
        (lambda: tk.vjp(tk.neg, 1.0)[1]([1.0]), r"vjp: dy must have the shape of f's result, \(\)"),
        (lambda: tk.vjp(tk.neg, 1.0)[1](None), "vjp: dy must not be None"),
        (lambda: tk.vjp(lambda x: (x, x), 1.0)[1](1.0), "vjp: dy must be a list or a tuple"),
        (lambda: tk.vjp(lambda x: (x, x), 1.0)[1]([1.0]), "vjp: dy must have 2 entries"),
        (lambda: tk.jvp(len, {"a": 1.0}, 1.0), "jvp: tangent must be a dict"),
        (
            lambda: tk.jvp(len, {"a": 1.0}, {"b": 1.0}),
            r"jvp: tangent must have the keys \['a'\], got \['b'\]",
        ),
        (lambda: tk.jvp(len, {"a": 1.0}, {"a": [1.0]}), r"jvp: tangent\['a'\] must have the shape of x"),
        (lambda: tk.jvp(tk.neg, 1.0, 1j), "jvp: tangent must be real"),
        (lambda: tk.jacobian(tk.neg)(1j), "jacobian: a complex result of a complex x"),
        (lambda: tk.jacobian(tk.neg)(tk.ones((1,) * 17)), "jacobian: .*at most 32 axes"),
        (lambda: tk.jacobian(tk.neg)(tk.ones(2**21)), "jacobian: a float32 result of shape"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises((TypeError, ValueError, MemoryError), match=f"^{message}"):
        call()
    assert not context.tapes
