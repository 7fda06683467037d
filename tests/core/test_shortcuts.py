"""A repeated call of an op skips its Python, and still gives what the op would."""

import copy
import inspect
import math
import pickle
import sys
import weakref
from functools import partial

import numpy as np
import pytest

import tensorkit as tk
from tensorkit.core import registry, shortcuts
from tensorkit.system.extension import native

pytestmark = pytest.mark.skipif(not native, reason="shortcuts are in the C extension")
ENOUGH = shortcuts.CALLS_BEFORE + 3  # the first calls may import a backend, which drops the counts


@pytest.fixture(autouse=True)
def on_the_host():
    with tk.use_backend("cpu"):
        tk.empty_cache()
        yield


def warm(call):
    for _ in range(ENOUGH):
        out = call()
    return out


def runs_an_op(call):
    """Whether a call enters the Python of any op."""
    frames = []
    previous = sys.getprofile()
    sys.setprofile(lambda frame, event, _: frames.append(frame))
    try:
        call()
    finally:
        sys.setprofile(previous)
    modules = [frame.f_globals["__name__"] for frame in frames if frame.f_code.co_name != "<lambda>"]
    return any(name.startswith(("tensorkit.ops", "tensorkit.core.dispatch")) for name in modules)


def bits(result):
    parts = result if isinstance(result, list | tuple) else [result]
    return type(result), [(x.shape, x.dtype, x.tobytes()) for x in parts]


CALLS = [
    lambda x: x + x,
    lambda x: 2.5 * x,
    lambda x: x[1:, ::-1, None],
    lambda x: x.T,
    lambda x: x.sum(axis=(0,), keepdims=True),
    lambda x: tk.stack([x, x], 1),
    lambda x: tk.split(x, 2),
    lambda x: tk.topk(x, 2),
    lambda x: tk.einsum("ij,kj->ik", x, x),
    lambda x: tk.cast(x, np.float64),
    lambda x: tk.reshape(x.numpy(), [-1]),
    lambda x: tk.losses.mean_squared_error(x, tk.flip(x)),
    lambda x: tk.image.resize_bilinear(x[..., None], (3, 5)),
    lambda x: tk.eye(3),
    lambda x: x[:0] + 1,
    lambda x: tk.unstack(x),
]


@pytest.mark.parametrize("backend", ["cpu", "numpy"])
@pytest.mark.parametrize("call", CALLS)
def test_a_shortcut_computes_from_the_values_of_each_call(call, backend):
    first, second = map(tk.tensor, np.random.default_rng(0).normal(size=(2, 4, 6)))
    with tk.use_backend(backend):
        expected = bits(call(second))
        warm(lambda: call(first))
        assert not runs_an_op(lambda: call(first))
        assert bits(call(second)) == expected


def test_equal_numbers_of_other_types_and_signs_are_other_calls():
    flags, ones = tk.tensor([True]), tk.ones(1)
    for _ in range(ENOUGH):
        assert [(flags * one).dtype for one in (1, 1.0, True)] == [
            tk.mul.__wrapped__(flags, one).dtype for one in (1, 1.0, True)
        ]
        assert [(1 / (ones * zero)).item() for zero in (0.0, -0.0)] == [math.inf, -math.inf]
        assert tk.sum(tk.ones((2, 3)), axis=1).shape == (2,)
        assert tk.sum(tk.ones((2, 3)), keepdims=1).shape == (1, 1)


def test_an_edited_list_array_or_variable_is_read_again():
    x, shape, addends = tk.range(6), [2, 3], [1, 1, 1, 1, 1, 1]
    array, variable = np.ones(6, "int32"), tk.Variable([1.0])
    view, same = warm(lambda: tk.reshape(array, shape)), warm(lambda: tk.cast(array, "int32"))
    warm(lambda: (x + addends, x + array, variable * 2))
    shape.reverse()
    addends[0] = array[0] = 7
    variable.assign([4.0])
    assert tk.reshape(array, shape).shape == (3, 2)
    assert (x + addends)[0] == (x + array)[0] == 7
    assert (variable * 2).item() == 8
    assert view[0, 0] == same[0] == 1


def test_a_constant_result_is_not_shared():
    first, second = warm(lambda: tk.eye(2)), tk.eye(2)
    assert not np.shares_memory(first.numpy(), second.numpy())


def test_an_operand_that_is_returned_stays_itself():
    x = tk.ones(2)
    assert warm(lambda: tk.cast(x, "float32")) is x


def test_an_op_that_reads_values_reads_each_call_s():
    warm(lambda: tk.setdiff1d(tk.tensor([1, 2, 3]), tk.tensor([1])))
    assert tk.setdiff1d(tk.tensor([5, 5, 6]), tk.tensor([5])).values.tolist() == [6]


@pytest.mark.parametrize("pick", [lambda x, mask: x[mask], tk.boolean_mask])
@pytest.mark.parametrize("given", [tk.tensor, np.array])
def test_a_mask_has_a_shortcut_for_each_count(pick, given):
    values = np.arange(6, dtype="float32").reshape(3, 2)
    x, masks = tk.tensor(values), [np.array([n & 1, n & 2, n & 4], bool) for n in range(8)]
    for _ in range(ENOUGH):
        for mask in masks:
            assert bits(pick(x, given(mask))) == bits(tk.tensor(values[mask]))
    assert not runs_an_op(partial(pick, x, given(masks[3])))


def test_a_draw_has_a_shortcut_that_draws_afresh():
    first = warm(lambda: tk.random.normal([4]))
    assert any(type(entry) is native.Shortcut for entry in registry.calls.shortcuts.values())
    assert tk.random.normal([4]).tolist() != first.tolist()


def test_a_tiny_result_is_never_overwritten_while_it_can_be_reached():
    x, y = tk.ones((2, 2)), tk.zeros((2, 2))
    warm(lambda: x + x)
    for hold in (
        lambda t: t,
        tk.Tensor.numpy,
        lambda t: t.reshape(4),
        lambda t: memoryview(t.numpy()),
        np.from_dlpack,
    ):
        held = hold(x + x)
        assert (y + y).tolist() == [[0, 0], [0, 0]]
        assert (np.asarray(held) == 2).all()
    weak = weakref.ref((x + x).numpy().base)
    assert (y + y).numpy().base is not weak() is None


@pytest.mark.parametrize(
    "spoil",
    [
        lambda a: a.resize(4, refcheck=False),
        lambda a: a.resize((2, 1), refcheck=False),
        lambda a: a.setflags(False),
    ],
)
def test_a_tiny_array_that_was_changed_in_place_is_not_used_again(spoil):
    x = tk.ones((2, 2))
    spoil(warm(lambda: x + x).numpy().base)
    again = (x + x).numpy().base
    assert again.tolist() == [[2, 2], [2, 2]] and again.flags.writeable


def test_a_failed_test_of_values_goes_back_to_the_op():
    zeros, large = tk.zeros(100), tk.tensor([1e20] + [0.0] * 99)
    warm(lambda: tk.losses.mean_squared_error(zeros, zeros))
    assert tk.losses.mean_squared_error(zeros, large).item() == pytest.approx(1e38)
    warm(lambda: tk.euclidean_norm(zeros + 1))
    assert tk.euclidean_norm(large).item() == pytest.approx(1e20)


def test_an_error_keeps_its_words():
    x = tk.range(3)
    warm(lambda: tk.take(x, tk.tensor([1])))
    with pytest.raises(IndexError, match=r"^take: index 5 is out of range for an axis of size 3$"):
        tk.take(x, tk.tensor([5]))
    with pytest.raises(TypeError, match="missing 1 required positional argument"):
        tk.take(x)


def test_tapes_traces_profiles_and_backends_see_every_call():
    x = tk.tensor([3.0])
    warm(lambda: tk.square(x))
    assert tk.grad(tk.square)(x).item() == 6
    assert tk.compile(tk.square)(x + 1).item() == 16
    for backend in ("cpu", "numpy"):
        with tk.use_backend(backend):
            assert runs_an_op(lambda: tk.square(x)) == (backend == "numpy")
            with tk.profile() as profile:
                tk.square(x)
        assert [kernel.backend for kernel in profile.kernels] == [backend]


def test_a_replaced_kernel_runs_at_every_call(monkeypatch):
    x, calls = tk.tensor([3.0]), iter(range(1000))
    warm(lambda: tk.square(x))
    monkeypatch.setattr(registry, "_replacements", {})
    try:
        tk.register_kernel("Square", "cpu", lambda plan, x: x * 0 + next(calls))
        assert [tk.square(x).item() for _ in range(ENOUGH)] == list(range(ENOUGH))
    finally:
        registry.forget_calls()


def test_the_table_is_bounded_and_emptied(monkeypatch):
    monkeypatch.setattr(shortcuts, "MAX_KEYS", 8)
    x = tk.ones(1)
    for number in range(50):
        assert warm(lambda: x * number).item() == number  # noqa: B023
    assert 0 < len(registry.calls.shortcuts) <= 8
    tk.empty_cache()
    assert not registry.calls.shortcuts


def test_memory_can_be_counted_during_a_rehearsal():
    counts = []

    @shortcuts.with_shortcuts
    def op(x):
        counts.append(tk.memory()["tensors"])  # as another thread might
        return x + x

    x = tk.ones(2)
    warm(lambda: op(x))
    counts.clear()
    assert op(x).tolist() == [2, 2]
    assert not counts  # the count did not spoil the shortcut


def test_arguments_too_long_or_deep_for_a_key_still_count():
    x = tk.zeros(200)
    for last in (1.0, 2.0):
        assert warm(lambda: x + ([0.0] * 199 + [last]))[-1] == last  # noqa: B023
        assert warm(lambda: tk.neg([[[[[[last]]]]]])).item() == -last  # noqa: B023


def test_every_op_of_the_top_namespace_is_marked():
    functions = [value for value in vars(tk).values() if inspect.isfunction(value)]
    ops = [op for op in functions if op.__module__.startswith("tensorkit.ops.")]
    assert ops and [op.__name__ for op in ops if type(op) is not native.Op] == []


def test_an_op_passes_for_its_function():
    assert inspect.isfunction(tk.add) and tk.add.__doc__.startswith("Add")
    assert list(inspect.signature(tk.add).parameters) == ["a", "b"]
    assert pickle.loads(pickle.dumps(tk.image.resize)) is copy.deepcopy(tk.image.resize) is tk.image.resize
    method = tk.ones(2).sum
    assert method.__call__().item() == tk.sum.__call__(x=[1, 1]).item() == 2
