"""What a compiled function promises: it is traced seldom, and never gives a stale or different answer."""

import array
import collections
import copy
import dataclasses
import gc
import pickle
import random
import tracemalloc
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import tensorkit as tk
from tensorkit.graph import compiled


def counted(f):
    """`f` compiled, and a list that grows at each trace."""
    traces = []

    def counting(*args, **kwargs):
        traces.append(1)
        return f(*args, **kwargs)

    return tk.compile(counting), traces


def kernels(f, *args):
    f(*args)
    with tk.profile() as profile:
        f(*args)
    return [kernel.name for kernel in profile.kernels]


@tk.compile
def doubled(x):
    """Twice as much."""
    return x * 2


def test_one_trace_for_each_shape_dtype_and_value():
    fast, traces = counted(lambda x, k=1: x * k + 1)
    calls = [((3,), "float32", 2), ((4,), "float32", 2), ((3,), "int32", 2), ((3,), "int32", 2.0)]
    calls += [((3,), "float32", 0.0), ((3,), "float32", -0.0), ((3,), "float32", float("nan"))]
    for turn in range(3):
        for shape, dtype, k in calls:
            x = tk.fill(shape, turn, dtype)
            got, wanted = fast(x, k), x * k + 1
            assert got.dtype == wanted.dtype
            assert_array_equal(got, wanted)
    assert len(traces) == len(calls)


def test_the_backend_is_part_of_the_key():
    fast = tk.compile(lambda x: x * 2 + 1)
    for backend in ("cpu", "numpy", "cpu"):
        with tk.use_backend(backend), tk.profile() as profile:
            fast(tk.ones(4, device="cpu"))
        assert profile.kernels[-1][:2] == ("Fused(Multiply, Add)", backend)


def test_nested_arguments_and_results(backend):
    Pair = collections.namedtuple("Pair", "low high")

    @tk.compile
    def f(tree, *, name):
        return {name: Pair(tree["a"][0] + 1, [tree["b"] * 2, None, "text", 3]), "same": tree["b"]}

    for turn in range(2):
        out = f({"a": (np.float32([turn]),), "b": tk.tensor([2.0 + turn])}, name="out")
        assert (out["out"].low.tolist(), out["out"].high[0].tolist()) == ([turn + 1], [4 + 2 * turn])
        assert (out["out"].high[1:], out["same"].tolist()) == ([None, "text", 3], [2 + turn])


def test_no_result_changes_later(backend):
    v = tk.Variable(np.zeros(50_000))

    @tk.compile
    def f(x):
        v.assign(x)
        return tk.exp(x * 0) * x, x, x.reshape(2, -1), x[np.arange(2)]

    given = np.ones(50_000, "float32")
    first = f(given)
    given[:] = 2
    assert float(v.max()) == 1
    f(given)
    assert [float(y.max()) for y in first] == [1] * 4


def test_variables_are_read_and_assigned_in_order(backend):
    def make():
        a, b = tk.Variable([1.0, 2.0]), tk.Variable([10, 20])

        def f(x):
            nonlocal a
            before = a * 1
            a += x
            b.assign(tk.cast(a, "int32") + b)
            return before, a * b, a.assign(a * 0.5) + 0

        return f, a, b

    (f, a, b), (g, c, d) = make(), make()
    fast = tk.compile(g)
    for turn in range(3):
        x = tk.fill(2, turn + 1.0)
        assert [y.tolist() for y in fast(x)] == [y.tolist() for y in f(x)]
        for variable in (a, c):
            variable.assign(variable + 3)
        assert (c.tolist(), d.tolist()) == (a.tolist(), b.tolist())


def test_a_variable_as_an_argument_and_as_a_result():
    fast = tk.compile(lambda v, x: v.assign(v + x))
    first, second = tk.Variable(1.0), tk.Variable(10.0)
    assert [fast(v, tk.scalar(1.0)) is v for v in (first, second, first)] == [True] * 3
    assert (first.item(), second.item()) == (3, 11)


def test_a_failed_call_assigns_nothing():
    v = tk.Variable(0.0)
    fast = tk.compile(lambda i: v.assign(v + 1) + tk.gather(tk.range(3.0), i))
    assert fast(tk.scalar(2)).item() == 3
    with pytest.raises(IndexError, match=r"^gather: index 3"):
        fast(tk.scalar(3))
    assert v.item() == 1


def test_a_shared_array_is_read_at_each_call_and_a_plain_one_is_frozen():
    live, frozen = np.ones(4, "float32"), np.ones(4, "float32")
    shared = tk.from_numpy(live).reshape(2, 2)
    fast = tk.compile(lambda x: (x + tk.sum(shared * 2), x + frozen))
    fast(tk.zeros(4))
    live[:] = frozen[:] = 5
    assert [y.tolist() for y in fast(tk.zeros(4))] == [[40] * 4, [1] * 4]


def test_the_attributes_of_an_argument_are_compared():
    @dataclasses.dataclass
    class Options:
        gain: float

    class Layer:
        def __init__(self):
            self.options, self.steps = Options(2), [1]

        @tk.compile
        def __call__(self, x):
            return x * self.options.gain + self.steps[-1]

    layer, x = Layer(), tk.ones(())
    assert layer(x).item() == 3
    layer.options.gain = 5
    assert layer(x).item() == 6
    layer.steps.append(2)
    assert (layer(x).item(), Layer()(x).item()) == (7, 3)
    fast, traces = counted(lambda x, options: x * options.gain)
    assert [fast(x, Options(gain)).item() for gain in (2, 3, 2)] == [2, 3, 2]
    assert len(traces) == 2
    layer.steps = list(range(20_000))
    with pytest.raises(TypeError, match="more than 10,000 items"):
        layer(x)


def test_a_function_that_changes_an_object_does_so_at_every_call():
    @tk.compile
    def alternate(state, x):
        state.sign = -state.sign
        return x * state.sign

    state = types.SimpleNamespace(sign=1)
    assert [alternate(state, tk.ones(())).item() for _ in range(4)] == [-1, 1, -1, 1]


def test_other_kinds_of_array_are_read_at_each_call():
    picture, numbers = Image.new("L", (2, 1)), array.array("f", [0, 0])
    fast = tk.compile(tk.add)
    assert fast(picture, numbers).tolist() == [[0, 0]]
    picture.putpixel((0, 0), 5)
    numbers[1] = 2
    assert fast(picture, numbers).tolist() == [[5, 2]]


def test_arguments_that_a_call_uses_up():
    with pytest.raises(TypeError, match="from an iterator"):
        tk.compile(next)(iter([tk.ones(2)]))
    for generator in (np.random.default_rng(0), np.random.RandomState(0), random.Random(0)):
        with pytest.raises(TypeError, match="draw from a generator"):
            tk.compile(lambda generator: tk.scalar(generator.random()))(generator)
    fast, own = tk.compile(lambda seed: tk.random.normal(2, seed=seed)), np.random.default_rng(0)
    assert_array_equal([fast(own), fast(own)], tk.random.normal((2, 2), seed=0))


def test_a_float64_array_narrows_only_where_it_would_without_compiling():
    wide, third = tk.Variable([0.0], "float64"), np.array([1 / 3])

    def f(x):
        return tk.exp(x), tk.add(wide, x), tk.cast(x, "float64"), tk.cast(tk.reshape(x, ()), "float64")

    for got, wanted in zip(tk.compile(f)(third), f(third), strict=True):
        assert (got.dtype, got.tolist()) == (wanted.dtype, wanted.tolist())


READS = {
    "item": lambda x: x.sum().item(),
    "numpy": lambda x: x.numpy(),
    "bool": lambda x: x if x.sum() > 0 else -x,
    "asarray": lambda x: np.asarray(x * 2),
    "a list": lambda x: tk.tensor([x[0], x[1]]),
    "a size": lambda x: tk.zeros(tk.argmax(x)),
    "a bound": lambda x: x[: tk.argmax(x)],
    "an option": lambda x: tk.leaky_relu(x, x[0]),
    "a number": lambda x: tk.random.uniform(2, 0, x[0]),
    "a mask": lambda x: x[x > 0],
    "a mask in a list": lambda x: x[[x[0] > 9, False]],
    "unique": lambda x: tk.unique(x),
    "pickle": lambda x: pickle.dumps(x),
    "dlpack": lambda x: np.from_dlpack(x),
}


@pytest.mark.parametrize("source", ["argument", "variable", "random"])
@pytest.mark.parametrize("read", READS)
def test_a_value_is_never_baked_in(read, source):
    v = tk.Variable([1.0, 2.0])
    choose = {"argument": lambda x: x, "variable": lambda x: v, "random": lambda x: tk.random.normal(2)}[
        source
    ]
    with pytest.raises(TypeError, match=r"tk\.compile cannot read.*outside"):
        tk.compile(lambda x: READS[read](choose(x)))(tk.tensor([1.0, 2.0]))
    assert (v * 2).tolist() == [2, 4]


def test_constants_can_be_read_and_traced_tensors_printed():
    def f(x):
        assert repr(x) == "Tensor(<traced by tk.compile>, shape=(), dtype=float32)"
        return x + (tk.ones(5000) * 2).numpy().sum() + tk.sum(tk.ones(5000)).item(), tk.ones(5000)

    total, ones = tk.compile(f)(tk.ones(()))
    assert (total.item(), ones.tolist()) == (15001, [1] * 5000)


def test_a_long_chain_of_constants_is_not_computed_from_its_start_at_each_use():
    def f(x):
        weights = tk.ones(2000)
        for _ in range(100):
            weights = weights + 1
            x = x + tk.max(weights)
        return x

    with tk.use_backend("cpu"), tk.profile() as profile:
        assert tk.compile(f)(tk.zeros(())).item() == sum(range(2, 102))
    assert len(profile.kernels) < 500


def test_a_traced_tensor_that_was_kept_says_so(backend):
    kept = []
    tk.compile(lambda x: kept.extend([x + 1, tk.ones(5000) * 2]))(tk.ones(3))
    uses = [lambda x: x * 2, lambda x: x.numpy(), lambda x: x.reshape(-1, 1), lambda x: tk.cast(x, "bool")]
    for use in [*uses, doubled, lambda x: tk.compile(lambda: x + 1)()]:
        with pytest.raises(TypeError, match=r"made while tk\.compile traced"):
            use(kept[0])
        assert np.min(np.asarray(use(kept[1]))) >= 1


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda tree: tk.Variable(0.0), "making of a variable"),
        (lambda tree: tree.update(x=tree["x"] + 1), "change to a dict"),
        (lambda tree: tk.random.normal(2, seed=np.random.default_rng(0)), "making of a random generator"),
    ],
)
def test_what_a_replay_could_not_repeat_is_refused(f, cause):
    with pytest.raises(TypeError, match=cause):
        tk.compile(f)({"x": tk.ones(2)})


def test_random_ops_draw_from_the_same_streams(backend):
    def run(prepare):
        own = np.random.default_rng(3)

        def f(x):
            tk.random.normal(3)  # unused, but it moves the stream on
            draws = [
                tk.random.uniform(4),
                tk.random.truncated_normal(4, seed=own),
                tk.random.integers(4, 0, 99),
            ]
            draws += [tk.random.multinomial(x, 4), tk.random.dropout(x, 0.5), tk.random.normal(2, seed=1)]
            return [*draws, tk.random.get_state()]

        tk.random.set_seed(5)
        f = prepare(f)
        found = [[y.tolist() for y in f(tk.range(8.0))] for _ in range(3)]
        restarted = prepare(lambda: (tk.random.set_seed(2), tk.random.normal(2))[1])
        return [*found, restarted().tolist(), restarted().tolist(), tk.random.normal(2).tolist()]

    try:
        wanted = run(lambda f: f)
        assert run(tk.compile) == wanted
        assert wanted[0][0] != wanted[1][0]
    finally:
        tk.random.set_seed(None)


@pytest.mark.parametrize("name", ["SGD", "Momentum", "Adagrad", "RMSProp", "Adam"])
@pytest.mark.slow_on_opencl
def test_a_training_step_follows_the_eager_one(name, backend):
    if backend == "opencl" and name != "Adam":
        pytest.skip("each builds several kernels, and differs from Adam only in its formula")

    def train(prepare):
        rng = np.random.default_rng(0)
        w = {"hidden": tk.Variable(rng.normal(size=(6, 8))), "out": [tk.Variable(rng.normal(size=(8, 3)))]}
        optimizer = getattr(tk.train, name)(w, weight_decay=0.01)

        @prepare
        def step(optimizer, x, y):
            def loss():
                return tk.losses.softmax_cross_entropy(
                    y, tk.random.dropout(tk.tanh(x @ w["hidden"]), 0.25) @ w["out"][0]
                )

            optimizer.minimize(loss)
            value, gradients = optimizer.compute_gradients(loss)
            optimizer.apply_gradients(tk.train.clip_by_global_norm(gradients, 0.5))
            return value

        tk.random.set_seed(1)
        losses = []
        for turn in range(12):
            optimizer.learning_rate = 0.05 / (1 + turn)
            x, y = (
                rng.normal(size=(16, 6)).astype("float32"),
                np.eye(3, dtype="float32")[rng.integers(0, 3, 16)],
            )
            losses.append(step(optimizer, x, y).item())
            if turn == 6:
                optimizer.set_state(pickle.loads(pickle.dumps(optimizer.get_state())))
        tk.random.set_seed(None)
        return losses, optimizer.get_state()

    traces = []

    def prepare(f):
        fast, found = counted(f)
        traces.append(found)
        return fast

    (losses, state), (wanted, wanted_state) = train(prepare), train(lambda f: f)
    assert_allclose(losses, wanted, 1e-4)
    assert (state["steps"].item(), traces) == (24, [[1]])
    for key, value in wanted_state.items():
        assert_allclose(state[key], value, 1e-3, 1e-5, err_msg=key)


def test_a_learning_rate_can_be_set_inside_but_not_read():
    w = tk.Variable(0.0)
    optimizer = tk.train.SGD([w])

    @tk.compile
    def step(rate):
        optimizer.learning_rate = rate
        optimizer.apply_gradients([-1.0])

    for rate in (1, 10, 1):
        step(rate)
    assert (w.item(), optimizer.learning_rate, optimizer.steps) == (12, 1, 3)
    for read in (lambda: optimizer.steps, lambda: optimizer.learning_rate, optimizer.get_state):
        with pytest.raises(TypeError, match=r"tk\.compile cannot read"):
            tk.compile(read)()


def test_gradients_of_any_order_from_one_trace():
    fast, traces = counted(lambda x: x**3 * tk.stop_gradient(x))
    x = tk.scalar(2.0)
    assert [f(x).item() for f in (fast, tk.grad(fast), tk.grad(tk.grad(fast)), tk.grad(fast))] == [
        16,
        24,
        24,
        24,
    ]
    assert len(traces) == 1


def test_custom_gradients_inside_and_outside():
    @tk.custom_grad
    def odd(x):
        y = tk.exp(x)
        return y, lambda dy: dy * odd(x) * y * 3

    def f(x):
        return odd(x * 0.5) + x

    fast = tk.compile(f)
    for value in (0.5, -1.0):
        x = tk.scalar(value)
        for order in (tk.grad, lambda f: tk.grad(tk.grad(f))):
            assert_allclose([order(fast)(x), tk.compile(order(f))(x)], [order(f)(x)] * 2, 1e-6)


def test_no_gradient_is_lost_through_a_closure():
    state, v = {}, tk.Variable(3.0)
    fast = tk.compile(lambda x: x * tk.square(state["w"]))

    def f(w):
        state["w"] = w
        return fast(tk.scalar(5.0))

    assert [tk.grad(f)(w).item() for w in (1.0, 2.0)] == [10, 20]
    of_variable = tk.compile(lambda: v * v)
    assert of_variable().item() == 9
    assert tk.train.SGD([v]).compute_gradients(of_variable)[1]["0"].item() == 6


def test_a_users_kernel_runs_at_every_call(registries):
    calls = []

    def kernel(plan, x):
        calls.append(1)
        return x + len(calls)

    tk.register_kernel(
        "Counted", "numpy", kernel, inputs=["x"], plan=lambda x: tk.Plan(x.shape, x.dtype, None)
    )
    fast = tk.compile(lambda x: x * 2 + tk.engine.run_kernel("Counted", {"x": tk.zeros(2)}))
    assert [fast(tk.ones(2)).tolist() for _ in range(2)] == [[3, 3], [4, 4]]
    tk.register_kernel("Multiply", "cpu", lambda plan, a, b: a * b * 100)
    assert fast(tk.ones(2)).tolist() == [203, 203]
    slope = tk.compile(tk.grad(lambda x: tk.engine.run_kernel("Counted", {"x": x})))
    for factor in (2, 3):
        tk.register_gradient("Counted", "x", lambda dy, call, factor=factor: dy / factor)
        assert slope(tk.ones(())).item() == np.float32(1 / factor)


def test_compiled_functions_nest_and_use_threads():
    def f(x):
        with ThreadPoolExecutor(2) as pool:
            return sum(pool.map(doubled, [x, x + 1]))

    fast = tk.compile(f)
    assert [fast(tk.scalar(value)).item() for value in (1.0, 2.0)] == [6, 10]


def test_another_thread_is_not_traced():
    v = tk.Variable(2.0)

    def f(x):
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(lambda: (v * 2).item()).result() == 4
        return x

    assert tk.compile(f)(tk.ones(())).item() == 1


def test_an_error_while_tracing_leaves_nothing_open():
    fast = tk.compile(lambda a, b: a + b)
    with pytest.raises(ValueError, match=r"^add: shapes \(2,\) and \(3,\)"):
        fast(tk.ones(2), tk.ones(3))
    assert tk.Variable(1.0).item() == 1
    with pytest.raises(TypeError, match=r"^compile: f must be a function"):
        tk.compile(3)


def test_the_cache_is_bounded_and_keeps_what_is_used(monkeypatch):
    fast, traces = counted(lambda x, k: x + k)
    for k in range(1, 100):
        assert (fast(tk.ones(()), 0).item(), fast(tk.ones(()), k).item()) == (1, 1 + k)
    assert (len(traces), len(fast._traces)) == (100, compiled.MAX_TRACES)
    monkeypatch.setattr(compiled, "MAX_BYTES", 1 << 20)
    large = tk.compile(lambda x, k: x + np.full(100_000, k, "float32"))
    for k in range(8):
        large(tk.ones(()), k)
    assert len(large._traces) == 3
    tk.empty_cache()
    assert not large._traces


def test_reference_counting_frees_a_compiled_function():
    gc.disable()
    try:
        weights = tk.ones(100)
        alive = weakref.ref(weights._data)
        fast = tk.compile(lambda x, weights=weights: tk.sum(tk.tanh(x) * weights + 1))
        fast(tk.ones(100))
        del fast, weights
        assert alive() is None
    finally:
        gc.enable()


def test_it_can_be_pickled_and_keeps_its_name():
    assert pickle.loads(pickle.dumps(doubled)) is copy.deepcopy(doubled) is doubled
    assert (doubled.__name__, doubled.__doc__) == ("doubled", "Twice as much.")
    assert pickle.loads(pickle.dumps(tk.compile(tk.relu)))(tk.tensor([-1.0, 1.0])).tolist() == [0, 1]


def test_what_is_fused(backend):
    x = tk.ones((40, 50))

    def layer_norm(x):
        centred = x - tk.mean(x, -1, keepdims=True)
        return centred * tk.rsqrt(tk.mean(centred * centred, -1, keepdims=True) + 1e-5)

    def wasteful(x):
        tk.cumsum(x)
        return tk.softmax(x) + tk.softmax(x) * tk.exp(tk.scalar(2.0))

    assert kernels(tk.compile(lambda x: tk.cast(tk.sqrt(x[1:] - x[:-1]) * 9, "uint8")), x) == [
        "Fused(Sub, StridedSlice, Sqrt, Multiply, Cast)"
    ]
    assert len(kernels(tk.compile(layer_norm), x)) == 1
    assert len(kernels(tk.compile(lambda x: tk.exp(x + x[0]).reshape(-1, 8) * 2 + 1), x)) == 1
    assert len(kernels(tk.compile(tk.value_and_grad(lambda x: x * tk.sigmoid(x * 2))), x)) == 1
    assert kernels(tk.compile(wasteful), x) == ["Softmax", "Fused(Multiply, Add)"]


@pytest.mark.parametrize(
    ("f", "count"),
    [
        (lambda x: x / tk.sqrt(tk.mean(x * x, -1)[..., None] + 1e-6), 1),
        (lambda x: tk.exp(x) / tk.broadcast_to(tk.max(x, -1)[:, None], x.shape), 1),
        (tk.grad(lambda x: tk.log(tk.sum(tk.exp(x), -1))), 1),
        (lambda x: tk.exp(tk.broadcast_to(tk.sum(x, -1)[:, None], (40, 3))), 2),
        (lambda x: x - tk.broadcast_to(tk.sum(x, -1), x.shape), 2),  # along the other axis
        (lambda x: x - tk.sum(x, -1)[::-1, None], 2),
    ],
)
def test_a_row_s_result_goes_back_over_the_row_however_it_is_spelt(backend, rng, f, count):
    x = tk.tensor(rng.uniform(0.5, 2, (40, 40)), dtype="float32")
    fast = tk.compile(f)
    assert len(kernels(fast, x)) == count
    np.testing.assert_allclose(fast(x).numpy(), f(x).numpy(), rtol=1e-4)


def test_a_whole_slice_of_an_argument_is_still_a_copy():
    array = np.ones(5, "float32")
    fast = tk.compile(lambda x: x[None])
    results = [fast(tk.from_numpy(array)) for _ in range(2)]
    array[:] = 7
    assert [y.tolist() for y in results] == [[[1.0] * 5]] * 2


@pytest.mark.parametrize(
    ("f", "arrays"),
    [
        (lambda x: tk.tanh(x * x + 1) / (x + 2), 1),
        (lambda x: tk.mean(tk.abs(x[1:] - x[:-1]) ** 1.5), 0),
        (lambda x: tk.softmax(tk.softmax(tk.softmax(tk.softmax(x)))), 3),
    ],
)
def test_a_chain_needs_little_more_than_its_result(f, arrays):
    x = tk.ones((1000, 1000), device="cpu")
    tk.empty_cache()
    tracemalloc.start()
    try:
        with tk.use_backend("cpu"):
            tk.compile(f)(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < (arrays + 0.25) * x.nbytes


def test_a_large_formula_on_the_cpu_takes_its_small_operands_ready_made():
    f = tk.compile(lambda x, spread: tk.abs(x) / (spread + 1))
    with tk.use_backend("cpu"):
        assert kernels(f, tk.ones((1 << 15, 3)), tk.ones(3)) == ["Add", "Fused(Abs, RealDiv)"]
        assert len(kernels(f, tk.ones((50, 3)), tk.ones(3))) == 1
