import copy
import math
import pickle
from collections import namedtuple

import numpy as np
import pytest

import tensorkit as tk
from tensorkit.train import SGD, Adagrad, Adam, Momentum, RMSProp, clip_by_global_norm


def average(history, kept):
    return sum((1 - kept) * kept**age * g for age, g in enumerate(reversed(history)))


def velocity(history, kept):
    return average(history, kept) / (1 - kept)


def normalised(gs):
    return [g / (np.sqrt(average([h * h for h in gs[: i + 1]], 0.8)) + 0.01) for i, g in enumerate(gs)]


# Each optimizer, and its direction in closed form from all the gradients so far.
RULES = {
    "sgd": (SGD, {}, lambda gs: gs[-1]),
    "momentum": (Momentum, {"momentum": 0.7}, lambda gs: velocity(gs, 0.7)),
    "nesterov": (Momentum, {"nesterov": True}, lambda gs: gs[-1] + 0.9 * velocity(gs, 0.9)),
    "adagrad": (
        Adagrad,
        {"initial_accumulator": 0.5, "epsilon": 0.01},
        lambda gs: gs[-1] / (np.sqrt(0.5 + sum(g * g for g in gs)) + 0.01),
    ),
    "rmsprop": (RMSProp, {"decay": 0.8, "epsilon": 0.01}, lambda gs: normalised(gs)[-1]),
    "rmsprop momentum": (
        RMSProp,
        {"decay": 0.8, "epsilon": 0.01, "momentum": 0.5},
        lambda gs: velocity(normalised(gs), 0.5),
    ),
    "adam": (
        Adam,
        {"beta1": 0.6, "beta2": 0.8, "epsilon": 0.01},
        lambda gs: (
            (average(gs, 0.6) / (1 - 0.6 ** len(gs)))
            / (np.sqrt(average([g * g for g in gs], 0.8) / (1 - 0.8 ** len(gs))) + 0.01)
        ),
    ),
}


@pytest.mark.parametrize("decay", [0, 0.5])
@pytest.mark.parametrize("name", RULES)
def test_each_rule_with_a_changing_learning_rate(backend, rng, name, decay):
    kind, options, direction = RULES[name]
    want, history = rng.standard_normal((2, 3)), []
    w = tk.Variable(want)
    optimizer = kind({"w": w}, **options, weight_decay=decay)
    for step in range(5):
        history.append(rng.standard_normal((2, 3)))
        optimizer.learning_rate = 0.1 / (step + 1)
        optimizer.apply_gradients({"w": history[-1]})
        want = want - 0.1 / (step + 1) * (direction(history) + decay * want)
    np.testing.assert_allclose(w.numpy(), want, atol=1e-6)
    assert optimizer.steps == 5


def line_fit(kind, options):
    x, w, b = np.linspace(-1, 1, 9, dtype="float32"), tk.Variable(0.0), tk.Variable([0.0])
    return kind({"w": w, "b": b}, 0.05, **options), lambda: tk.mean((w * x + b - (2 * x - 1)) ** 2)


@pytest.mark.parametrize("name", RULES)
def test_training_resumes_from_a_file_bit_for_bit(tmp_path, name):
    first, loss = line_fit(*RULES[name][:2])
    start = first.minimize(loss).item()
    first.learning_rate = 0.03
    first.minimize(loss)
    state = first.get_state()
    rest = [first.minimize(loss).item() for _ in range(5)]
    tk.save_tensors(tmp_path / "state", state)
    second, loss = line_fit(*RULES[name][:2])
    second.set_state(tk.load_tensors(tmp_path / "state"))
    assert [second.minimize(loss).item() for _ in range(5)] == rest
    assert rest[-1] < start


def test_a_state_of_format_1_still_loads():
    w = tk.Variable([0.0])
    optimizer = Adam({"w": w}, beta1=0.5, beta2=0.5, epsilon=0)
    optimizer.set_state(
        {
            "version": 1,
            "steps": 99,
            "learning_rate": 0.5,
            "variable/w": [7.0],
            "mean/w": [4.0],
            "mean_square/w": [4.0],
        }
    )
    optimizer.apply_gradients([[2.0]])
    assert (w.tolist(), optimizer.steps) == ([7 - 0.5 * 3 / 2], 100)


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_trains_the_copied_variables(name, duplicate):
    w = tk.Variable([1.0])
    optimizer = RULES[name][0]([w], 0.1, **RULES[name][1], weight_decay=0.5)
    optimizer.apply_gradients([[1.0]])
    twin, twin_optimizer = duplicate((w, optimizer))
    for each in (optimizer, twin_optimizer):
        each.apply_gradients([[3.0]])
    assert twin is not w
    assert twin.tolist() == w.tolist()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "format 2: upgrade"),
        ({"velocity/w": 0.0}, r"unknown \['velocity/w'\]"),
        ({"mean_square/b": [0.0, 0.0]}, "'mean_square/b': values must have the variable's shape"),
        ({"steps": -1}, "steps must be at least 0"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(change, cause):
    optimizer, loss = line_fit(Adam, {})
    old = optimizer.get_state()
    optimizer.minimize(loss)
    before = repr(optimizer.get_state())
    with pytest.raises(ValueError, match=f"^set_state: .*{cause}"):
        optimizer.set_state(old | change)
    assert repr(optimizer.get_state()) == before


@pytest.mark.parametrize("gradients", [[1.0], [1.0, [1.0, 1.0]], {"w": 1.0}, {"w": 1.0, "b": None}, 1.0])
def test_bad_gradients_change_nothing(gradients):
    optimizer, _ = line_fit(Adam, {})
    before = repr(optimizer.get_state())
    with pytest.raises((ValueError, TypeError), match=r"^apply_gradients: "):
        optimizer.apply_gradients(gradients)
    assert repr(optimizer.get_state()) == before


def test_an_unused_variable_gets_zeros():
    w, unused = tk.Variable(2.0), tk.Variable([1.0])
    loss, gradients = SGD({"w": w, "unused": unused}).compute_gradients(lambda: w * w)
    assert (loss.item(), gradients["w"].item(), gradients["unused"].tolist(), w.item()) == (4, 4, [0], 2)


Layer = namedtuple("Layer", "w b")


def nested_model():
    one, two, three, four = (tk.Variable(v) for v in ([1.0, 2.0], 3.0, 4.0, [[5.0]]))
    return {"layers": [Layer(one, two), {"b": three}], "head": four}


def test_nested_variables_have_nested_gradients_and_dotted_names():
    model = nested_model()
    optimizer = Momentum(model, 0.25)
    first = model["layers"][0]
    assert optimizer.variables is not model
    assert optimizer.variables["layers"][0].w is first.w
    _, gradients = optimizer.compute_gradients(lambda: tk.sum(first.w * first.w * first.b))
    assert (gradients["layers"][0].w.tolist(), gradients["layers"][0].b.item()) == ([6, 12], 5)
    assert (gradients["layers"][1]["b"].item(), gradients["head"].tolist()) == (0, [[0]])
    optimizer.apply_gradients(gradients)
    assert (first.w.tolist(), first.b.item()) == ([-0.5, -1], 1.75)
    assert {"variable/layers.0.w", "velocity/layers.1.b", "variable/head"} < optimizer.get_state().keys()
    twin = pickle.loads(pickle.dumps(optimizer))
    assert repr((twin.variables, twin.get_state())) == repr((model, optimizer.get_state()))


@pytest.mark.parametrize(
    "gradients",
    [
        {"head": [[5.0]], "layers": [{"b": 3.0, "w": [1.0, 2.0]}, {"b": 4.0}]},
        {"layers.0.w": [1.0, 2.0], "layers.0.b": 3.0, "layers.1.b": 4.0, "head": [[5.0]]},
        [[([1.0, 2.0], 3.0), [4.0]], [[5.0]]],
    ],
)
def test_nested_gradients_go_by_name_or_in_order(gradients):
    model = nested_model()
    SGD(model, 1.0).apply_gradients(gradients)
    (w, b), last = model["layers"]
    assert (w.tolist(), b.item(), last["b"].item(), model["head"].item()) == ([0, 0], 0, 0, 0)


@pytest.mark.parametrize(
    ("gradients", "cause"),
    [
        ({"a": [1.0]}, "there are 2 variables in 'a', got 1"),
        ({"a": tk.ones(2)}, "gradients in 'a' must be a dict or a list"),
        ({"a": [1.0, 1.0], "a.1": 1.0}, "there are two gradients for 'a.1'"),
        ({"a": {0: 1.0, "x": 1.0}}, r".*missing \['a.1'\], unknown \['a.x'\]"),
    ],
)
def test_gradients_that_nest_otherwise_are_refused(gradients, cause):
    with pytest.raises((TypeError, ValueError), match=f"^apply_gradients: {cause}"):
        SGD({"a": [tk.Variable(0.0), tk.Variable(0.0)]}).apply_gradients(gradients)


def test_a_list_keeps_its_numbered_names():
    w, b = tk.Variable(1.0), tk.Variable(2.0)
    for variables in ([w, b], Layer(w, b), iter((w, b))):
        optimizer = SGD(variables)
        assert list(optimizer.variables) == list(optimizer.compute_gradients(lambda: w * b)[1]) == ["0", "1"]
    assert SGD(w).variables["0"] is w


@pytest.mark.parametrize(
    ("size", "limit", "dtype"),
    [
        *[(1, limit, "float32") for limit in (0, 1e-30, 1, 12.9, 13, 14, 1e39, 1e300, math.inf)],
        *[(2.7e37, limit, "float32") for limit in (1e-20, 1, 1e38, 3.45e38, 1e39)],
        *[(1e-30, limit, "float32") for limit in (0, 1e-33, 1, 1e30)],
        *[(1.4e307, limit, "float64") for limit in (1e-200, 1, 1.7e308, math.inf)],
        (1e-300, 1e-301, "float64"),
        (5000, 1, "float16"),
    ],
)
def test_clipping_over_the_whole_range(backend, size, limit, dtype):
    a, b = (tk.tensor(np.array(v) * size, dtype=dtype) for v in ([3.0, -4.0], 12.0))
    clipped = clip_by_global_norm({"a": [a], "b": (b, tk.zeros((0, 2)))}, limit)
    (got_a,), (got_b, empty) = clipped["a"], clipped["b"]
    assert (got_a.dtype, got_b.dtype, empty.shape, empty.dtype) == (dtype, dtype, (0, 2), "float32")
    got = [*got_a.tolist(), got_b.item()]
    if limit / 13 >= size:
        assert got == [*a.tolist(), b.item()]
    else:
        np.testing.assert_allclose(got, np.array([3, -4, 12]) / 13 * limit, rtol=4 * np.finfo(dtype).eps)


def test_clipping_keeps_small_values_beside_huge_ones():
    np.testing.assert_allclose(clip_by_global_norm(tk.tensor([1e30, 1e-30]), 1e29), [1e29, 1e-31], rtol=1e-6)


@pytest.mark.parametrize("limit", [0, 1, math.inf])
def test_clipping_keeps_zeros_and_spreads_what_is_not_finite(backend, limit):
    assert clip_by_global_norm(tk.zeros(2), limit).tolist() == [0, 0]
    for bad in (math.inf, -math.inf, math.nan):
        assert np.isnan(tk.concat(clip_by_global_norm([tk.ones(2), tk.tensor([0, bad])], limit))).all()


def test_clipping_of_other_leaves():
    z, n, wide = clip_by_global_norm((tk.tensor([3 + 4j]), 12, tk.zeros(1, "float64")), 6.5)
    assert (z.tolist(), n.item(), n.dtype, wide.dtype) == ([1.5 + 2j], 6, "float32", "float64")
    assert clip_by_global_norm({}, 1) == {}
    assert clip_by_global_norm({"w": [6.0, 8.0]}, 5)["w"].tolist() == [3, 4]


def test_clipping_has_a_gradient():
    def slope(x, limit):
        return tk.grad(lambda x: clip_by_global_norm(x, limit)[0])(x).numpy()

    np.testing.assert_allclose(slope([3.0, 4.0], 1), [16 / 125, -12 / 125], rtol=1e-6)
    assert slope([3.0, 4.0], 1e30).tolist() == slope([0.0, 0.0], 1).tolist() == [1, 0]


def test_clipping_on_a_device_never_waits_for_it(backend):
    gradients = [tk.ones(5), tk.ones((2, 2))]
    with tk.profile() as p:
        clip_by_global_norm(gradients, 1)
    assert "download" not in {record.direction for record in p.transfers}
    assert backend != "opencl" or {record.backend for record in p.kernels} == {"opencl"}


def dropout_run():
    model = {"layers": [{"w": tk.Variable(tk.random.normal((4, 4)))} for _ in range(2)]}
    optimizer = Adam(model, 0.05, weight_decay=0.1)

    def loss():
        x = tk.random.uniform((3, 4)) + tk.random.integers((3, 1), 0, 2)  # leaves half a draw over
        for layer in model["layers"]:
            x = tk.random.dropout(tk.tanh(x @ layer["w"]), 0.25)
        return tk.sum(x * x)

    def train(steps):
        for _ in range(steps):
            optimizer.apply_gradients(clip_by_global_norm(optimizer.compute_gradients(loss)[1], 1.0))
        return {name: x.tobytes() for name, x in optimizer.get_state().items()}

    return optimizer, train


@pytest.mark.parametrize("seed", [None, 3])
def test_a_resumed_run_with_dropout_equals_an_unbroken_one(backend, tmp_path, seed):
    try:
        tk.random.set_seed(seed)
        optimizer, train = dropout_run()
        train(3)
        tk.save_tensors(tmp_path / "state", {**optimizer.get_state(), "random": tk.random.get_state()})
        unbroken = train(3)

        tk.random.set_seed(99)
        optimizer, train = dropout_run()
        state = tk.load_tensors(tmp_path / "state")
        stream = state.pop("random")
        optimizer.set_state(state)
        assert train(3) != unbroken
        optimizer.set_state(state)
        tk.random.set_state(stream)
        assert train(3) == unbroken
    finally:
        tk.random.set_seed(None)


W = tk.Variable([1.0, 2.0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Adam(0.01), "Adam: the first argument is a dict or a list of the variables"),
        (lambda: SGD([]), "SGD: there must be at least one variable"),
        (lambda: SGD([W, W]), "SGD: .*each must be given once"),
        (lambda: SGD([tk.tensor(1.0)]), "SGD: variable '0' must be a tk.Variable"),
        (lambda: SGD([tk.Variable(1)]), "SGD: variable '0' must be float32 or float64"),
        (lambda: SGD({"a": [W, None]}), "SGD: variable 'a.1' must be a tk.Variable"),
        (lambda: SGD({"a": [W], "a.0": tk.Variable(1.0)}), "SGD: two entries have the name 'a.0'"),
        (lambda: SGD({"a": {0.5: W}}), "SGD: the keys of a nested dict must be strings or integers"),
        (lambda: Adam([W], weight_decay=-1), "Adam: weight_decay must be at least 0"),
        (lambda: clip_by_global_norm([W], -1), "clip_by_global_norm: limit must be at least 0"),
        (lambda: clip_by_global_norm([W], math.nan), "clip_by_global_norm: limit must be at least 0"),
        (lambda: clip_by_global_norm([W, None], 1), "clip_by_global_norm: "),
        (lambda: SGD([W], -1), "SGD: learning_rate must be at least 0"),
        (lambda: SGD([W], float("nan")), "SGD: learning_rate must be at least 0"),
        (lambda: Adam([W], beta2=1), "Adam: beta2 must be at least 0 and below 1"),
        (lambda: SGD([W]).minimize(tk.sum(W)), "minimize: f must be a function"),
        (lambda: SGD([W]).minimize(lambda: W * W), "minimize: the loss must be one number"),
        (lambda: SGD([W]).minimize(lambda: tk.tensor(1.0)), "minimize: the loss depends on none"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=f"^{message}"):
        call()
