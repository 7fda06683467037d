"""Generators, threads and `with` blocks may interleave in any order, and no gradient is lost."""

import contextvars
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorkit as tk
from tensorkit.core import context

blocks = pytest.mark.parametrize(
    "block", [lambda: tk.use_backend("cpu"), tk.profile], ids=["backend", "profile"]
)


def isolated(f):
    return contextvars.copy_context().run(f)


def on_a_thread(f, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(f, *arguments).result()


def batches(block):
    with block():
        yield tk.tensor(1.0)
        yield tk.tensor(2.0)


@blocks
def test_a_block_that_ends_inside_a_gradient_does_not_stop_the_recording(block):
    def scenario():
        loader = batches(block)
        next(loader)
        return tk.grad(lambda x: tk.add_n([batch * x for batch in loader]) + x * x)(3.0).item()

    assert isolated(scenario) == 8


def test_a_block_that_begins_inside_a_gradient_outlives_it():
    def scenario():
        before, loader = tk.get_backend(), batches(lambda: tk.use_backend("numpy"))
        assert tk.grad(lambda x: x * next(loader))(3.0).item() == 1
        assert tk.get_backend() == "numpy"
        list(loader)
        assert (tk.get_backend(), context.tapes) == (before, set())

    isolated(scenario)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_blocks_may_end_in_any_order(order):
    def scenario():
        before = tk.get_backend()
        managers = [tk.use_backend("cpu"), tk.profile(), tk.use_backend("numpy")]
        _, profile, _ = (manager.__enter__() for manager in managers)
        still_open = {0, 1, 2}
        for ending in order:
            managers[ending].__exit__(None, None, None)
            still_open.remove(ending)
            assert tk.get_backend() == ("numpy" if 2 in still_open else "cpu" if 0 in still_open else before)
            seen = len(profile.kernels)
            tk.neg([1.0])
            assert len(profile.kernels) - seen == (1 in still_open)

    isolated(scenario)


@blocks
def test_a_generator_may_end_on_another_thread(block):
    def scenario():
        loader = batches(block)
        next(loader)
        return [batch.item() for batch in on_a_thread(list, loader)]

    assert isolated(scenario) == [2]


def test_work_that_is_handed_to_other_threads_is_recorded():
    def f(x):
        with ThreadPoolExecutor(3) as pool:
            return tk.add_n(list(pool.map(lambda power: x**power, (1, 2, 3))))

    assert tk.grad(f)(2.0).item() == 1 + 4 + 12
    assert tk.grad(tk.grad(f))(2.0).item() == 2 + 12
    assert tk.grad(lambda x: on_a_thread(tk.grad(f), x))(2.0).item() == 2 + 12
    with pytest.raises(TypeError, match="would lose the gradient"):
        tk.grad(lambda x: on_a_thread(np.sinc, x))(2.0)


def test_a_loss_may_use_its_variables_on_other_threads():
    w = tk.Variable(3.0)
    _, gradients = tk.train.SGD([w]).compute_gradients(lambda: w + on_a_thread(lambda: w * w))
    assert gradients["0"].item() == 7


def test_another_threads_own_use_of_a_variable_is_not_refused_and_adds_nothing():
    w = tk.Variable(3.0)

    def loss():
        assert on_a_thread(lambda: float(np.sinc(w * 0))) == 1
        assert on_a_thread(lambda: tk.train.SGD([w]).compute_gradients(lambda: 5 * w)[1]["0"].item()) == 5
        return w * w

    assert tk.train.SGD([w]).compute_gradients(loss)[1]["0"].item() == 6


def test_a_gradient_uses_the_values_that_its_kernel_read_from_a_variable(registries):
    w = tk.Variable(2.0)

    def multiply_while_assigning(plan, x, w_values):
        assigner = threading.Thread(target=w.assign, args=(5.0,))
        assigner.start()
        assigner.join()
        return x * w_values

    tk.register_kernel(
        "RacedProduct",
        "numpy",
        multiply_while_assigning,
        inputs=["x", "w"],
        plan=lambda x, w: tk.Plan((), x.dtype, None),
    )
    tk.register_gradient("RacedProduct", "x", lambda dy, call: dy * call.w, save="w")
    value, gradient = tk.value_and_grad(lambda x: tk.engine.run_kernel("RacedProduct", {"x": x, "w": w}))(1.0)
    assert (value.item(), gradient.item(), w.item()) == (2, 2, 5)


def test_counting_memory_holds_no_tuple_that_is_being_built():
    """It would make `tuple` fail with a SystemError."""
    paused, built = threading.Event(), threading.Event()

    def pause(frame, event, function):
        if event == "c_return" and getattr(function, "__module__", None) == "gc":
            paused.set()
            built.wait(60)

    def count():
        sys.setprofile(pause)
        tk.memory()

    def items():
        yield []
        counter.start()
        assert paused.wait(60)

    counter = threading.Thread(target=count)
    try:
        assert tuple(items()) == ([],)
    finally:
        built.set()
        counter.join()
