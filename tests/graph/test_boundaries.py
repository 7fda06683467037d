"""What goes into a compiled function and what comes out of it."""

import collections
import dataclasses
import functools
import types

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorkit as tk

BESIDE_FLOAT64 = {
    "add_n": lambda a, w: tk.add_n([w, a]),
    "stack": lambda a, w: tk.stack([a, w]),
    "outer": lambda a, w: tk.outer_product(a, w),
    "meshgrid": lambda a, w: tk.meshgrid(a, w)[0],
    "kernel": lambda a, w: tk.engine.run_kernel("Add", {"a": a, "b": w}),
    "gradient": lambda a, w: tk.grads(tk.mul)([a, w])[0],
    "matrix": lambda a, w: tk.image.rotation_matrix(w[0], a),
    "integers": lambda a, w: tk.tensor(a, dtype="int32"),
    "copy": lambda a, w: tk.tensor(a),
    "stopped": lambda a, w: tk.stop_gradient(a) + w,
    "nested": lambda a, w: tk.compile(tk.add)(np.array([1 / 3, 0]), w),
}


@pytest.mark.parametrize("name", BESIDE_FLOAT64)
def test_ops_take_a_float64_array_as_they_do_without_compiling(name):
    f, a, w = BESIDE_FLOAT64[name], np.array([2.0**24 + 1, 1 / 3]), tk.tensor([1, 2], dtype="float64")
    assert_array_equal(tk.compile(f)(a, w).numpy(), f(a, w).numpy(), strict=True)


def test_each_call_gets_a_result_of_its_own():
    @dataclasses.dataclass(frozen=True, slots=True)
    class Result:
        y: tk.Tensor
        more: types.SimpleNamespace

    @tk.compile
    def f(x):
        return Result(x + 1, types.SimpleNamespace(z=[x * 2], notes=collections.Counter("a"))), x - 1

    first, _ = f(tk.scalar(1.0))
    first.more.notes["a"] += 1
    second, last = f(tk.scalar(5.0))
    assert [y.item() for y in (first.y, first.more.z[0], second.y, second.more.z[0], last)] == [
        2,
        2,
        6,
        10,
        4,
    ]
    assert second.more.notes == {"a": 1}
    assert tk.grad(lambda x: f(x)[0].more.z[0])(1.0).item() == 2


def test_an_argument_that_is_returned_is_not_that_of_an_earlier_call():
    fast, first = tk.compile(lambda options: options), types.SimpleNamespace(gain=2)
    fast(first)
    first.gain = 3
    assert fast(types.SimpleNamespace(gain=2)).gain == 2


def test_a_result_that_one_call_would_use_up_is_refused():
    def generator(x):
        yield x

    async def coroutine(x):
        return x

    for f in (generator, coroutine, lambda x: [zip("ab", "cd", strict=True)]):
        with pytest.raises(TypeError, match=r"tk\.compile cannot return a (generator|coroutine|zip)"):
            tk.compile(f)(tk.ones(2))


@pytest.mark.parametrize("read", [float, np.asarray, tk.unique, lambda x: tk.leaky_relu(tk.ones(2), x)])
def test_a_shared_array_is_never_baked_in(read):
    shared = tk.from_numpy(np.ones(1, "float32"))
    with pytest.raises(TypeError, match=r"tk\.compile cannot read"):
        tk.compile(lambda: read(shared))()


@pytest.mark.parametrize("under_a_gradient", [False, True])
def test_a_copy_of_a_shared_array_is_a_copy(under_a_gradient):
    live, v, found = np.ones(2, "float32"), tk.Variable([0.0, 0.0], device="cpu"), []
    shared = tk.from_numpy(live)

    @tk.compile
    def f(x):
        v.assign(tk.tensor(shared))
        return x, tk.tensor(shared, (2, 1))

    def call(x):
        y, copy = f(x)
        found.append(copy)
        return y

    (tk.grad(call) if under_a_gradient else call)(tk.ones(2))
    live[:] = 5
    assert (found[0].tolist(), v.tolist()) == ([[1], [1]], [1, 1])


@pytest.mark.parametrize(
    "bind", [lambda m: m, lambda m: m.__call__, lambda m: functools.partial(type(m).__call__, m)]
)
def test_the_object_of_a_bound_method_is_compared_like_an_argument(bind):
    traces = []

    class Model:
        def __call__(self, x):
            traces.append(1)
            return x * self.gain

    model, found = Model(), []
    model.fast = tk.compile(bind(model))
    for model.gain in (2, 3, 2):
        found.append(model.fast(tk.ones(())).item())
    assert (found, len(traces)) == ([2, 3, 2], 2)
