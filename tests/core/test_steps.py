"""A bound kernel is data: its steps can be joined with others', and run in memory that the caller chose."""

import weakref

import numpy as np
import pytest
from support import BACKENDS, running_on

import tensorkit as tk
from tensorkit.core import dispatch, registry
from tensorkit.core.dtypes import FLOAT32
from tensorkit.core.plan import spec_of
from tensorkit.core.steps import Builder, Check, Function, Step, chain, single

RNG = np.random.default_rng(0)
PAIR = spec_of((2,), FLOAT32)
WINDOW = {"strides": 1, "pad": "same"}


def floats(*shape):
    return RNG.random(shape, FLOAT32)


# A call of each kind that the C backend does in several steps, or chooses by its values.
CALLS = {
    "passes": ("Sum", {"x": floats(3, 5, 70)}, {"axis": (0, 2)}),
    "split sum": ("BatchMatMul", {"a": floats(4, 9000), "b": floats(9000, 4)}, {}),
    "swapped operands": ("BatchMatMul", {"a": floats(1, 40), "b": floats(30, 40)}, {"transpose_b": True}),
    "repeated channels": (
        "DepthwiseConv2dNative",
        {"x": floats(6, 6, 2), "filter": floats(3, 3, 2, 2)},
        WINDOW,
    ),
    "flat filter": ("Dilation2D", {"x": floats(20, 20, 1), "filter": np.ones((7, 7, 1), FLOAT32)}, WINDOW),
    "uneven filter": ("Dilation2D", {"x": floats(20, 20, 1), "filter": floats(7, 7, 1)}, WINDOW),
    "checked indices": ("GatherV2", {"x": floats(5, 3), "indices": np.int32([4, 0])}, {}),
}


@pytest.mark.parametrize("name", BACKENDS)
@pytest.mark.parametrize("kind", CALLS)
def test_a_program_runs_in_given_memory(kind, name):
    kernel, arrays, attrs = CALLS[kind]
    backend = registry.backend(name)
    with running_on(name):
        inputs = {label: tk.tensor(array) for label, array in arrays.items()}
        call, expected = (
            dispatch.resolve(kernel, inputs, attrs, name),
            tk.engine.run_kernel(kernel, inputs, attrs),
        )
    program = call.program
    assert call.backend is backend
    assert any(isinstance(step, Step) and isinstance(step.launch, Function) for step in program.steps) == (
        name == "numpy"
    )

    def dirty(spec):
        array = np.full(spec.nbytes, 0x7F, "uint8").view(spec.dtype).reshape(spec.shape)
        return (
            array if backend.device == "cpu" else (tk.tensor(array, dtype=spec.dtype, device=name) * 1)._data
        )

    given = {slot: dirty(spec) for slot, spec in program.written.items()}
    out = program.execute(dict(enumerate(x._data for x in inputs.values())) | given)
    assert out is given[program.result]
    np.testing.assert_array_equal(tk.Tensor(out, expected._spec), expected)


def test_programs_join_and_name_their_temporaries():
    double, subtract = single(Function(lambda x: 2 * x, PAIR), 1), single(Function(np.subtract, PAIR), 2)
    seen, build = [], Builder(2)
    a, b = build.inputs
    quadrupled = build.add(chain([double, double]), b)
    build.check(seen.append, quadrupled)
    program = build.program(
        build.add(subtract, quadrupled, build.add(subtract, a, build.constant(np.float32([1, 1]))))
    )
    assert [type(step) for step in program.steps] == [Step, Step, Check, Step, Step]
    assert list(program.temporaries.values()) == [PAIR] * 3
    assert program.runner()(np.float32([1, 2]), np.float32([10, 20])).tolist() == [40, 79]
    assert seen[0].tolist() == [40, 80]
    with pytest.raises(RuntimeError, match="takes 2 inputs, got 1"):
        build.add(subtract, a)


def test_a_temporary_is_freed_after_its_last_reader():
    made, alive = [], []

    def increment(x):
        alive.append(sum(ref() is not None for ref in made))
        out = x + 1
        made.append(weakref.ref(out))
        return out

    assert chain([single(Function(increment, PAIR), 1)] * 4).runner()(np.float32([0, 1])).tolist() == [4, 5]
    assert alive == [0, 1, 1, 1]
