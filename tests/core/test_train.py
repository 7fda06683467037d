import copy
import pickle

import numpy as np
import pytest

import tensorkit as tk
from tensorkit.train import SGD, Adagrad, Adam, Momentum, RMSProp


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


@pytest.mark.parametrize("name", RULES)
def test_each_rule_with_a_changing_learning_rate(backend, rng, name):
    kind, options, direction = RULES[name]
    want, history = rng.standard_normal((2, 3)), []
    w = tk.Variable(want)
    optimizer = kind({"w": w}, **options)
    for step in range(5):
        history.append(rng.standard_normal((2, 3)))
        optimizer.learning_rate = 0.1 / (step + 1)
        optimizer.apply_gradients({"w": history[-1]})
        want = want - 0.1 / (step + 1) * direction(history)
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
    optimizer = RULES[name][0]([w], 0.1, **RULES[name][1])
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


W = tk.Variable([1.0, 2.0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Adam(0.01), "Adam: the first argument is a dict or a list of the variables"),
        (lambda: SGD([]), "SGD: there must be at least one variable"),
        (lambda: SGD([W, W]), "SGD: .*each must be given once"),
        (lambda: SGD([tk.tensor(1.0)]), "SGD: variable '0' must be a tk.Variable"),
        (lambda: SGD([tk.Variable(1)]), "SGD: variable '0' must be float32 or float64"),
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
