"""Every gradient in the registry and of every public op, against finite differences.

A new kernel or op fails here until gradient_cases.py has a line for it.
"""

import functools
import inspect
from unittest import mock

import numpy as np
import pytest
from gradient_cases import CASES, INDEX_INPUTS, KERNELS_WITHOUT_GRADIENT, OPS_WITHOUT_GRADIENT, between
from support import check_gradients

import tensorkit as tk
from tensorkit.core import registry

BUILT_IN = list(registry.kernels.values())  # before any test adds its own
INPUTS = [
    (kernel.name, name)
    for kernel in BUILT_IN
    for name in kernel.inputs
    if kernel.name not in KERNELS_WITHOUT_GRADIENT and name not in (*kernel.shape_only, *INDEX_INPUTS)
]
OPS = {
    name: op
    for module in (tk, tk.image, tk.linalg, tk.losses, tk.random, tk.signal, tk.spectral)
    for name in module.__all__
    if inspect.isfunction(op := getattr(module, name)) and op.__module__.startswith("tensorkit.ops.")
}


def names_in(case):
    """The op of a case, or the names that its lambda or wrapper uses."""
    if case.op.__name__ == "<lambda>":
        return [name for name in case.op.__code__.co_names if name in OPS] or ["index"]
    return [case.op.__name__]


every_case = pytest.mark.parametrize("index", range(len(CASES)), ids=[names_in(case)[0] for case in CASES])


def inputs_of(case):
    rng = np.random.default_rng(1)
    given = [between(-1, 1, x) if type(x) is tuple else x for x in case.inputs]
    return [rng.uniform(*x) if isinstance(x, between) else x for x in given]


@functools.cache
def rules_checked_by(index):
    """Check a case, and give the (kernel, input) of each rule that took part."""
    case, used = CASES[index], set()

    def spy(kernel, rule, dy, call):
        used.update((kernel, name if name in registry.gradients[kernel] else "*") for name in call.wanted)
        return rule(dy, call)

    spies = {
        kernel: {name: g._replace(rule=functools.partial(spy, kernel, g.rule)) for name, g in table.items()}
        for kernel, table in registry.gradients.items()
    }
    coarse = {"step": 3e-3, "tolerance": 5e-3} if case.single else {}
    with mock.patch.dict(registry.gradients, spies), tk.use_backend("numpy"):
        check_gradients(case, inputs_of(case), case.order, **coarse)
    return used


@every_case
def test_gradient_matches_finite_differences(index):
    rules_checked_by(index)


@every_case
def test_jvp_is_the_transpose_of_the_gradient(index, rng):
    """Forward mode differentiates each rule at `dy = 0`, so a rule that treats zeros apart fails here."""
    case = CASES[index]
    xs = dict(enumerate(tk.from_numpy(np.asarray(x, np.float64)) for x in inputs_of(case)))
    tangents = {i: rng.standard_normal(x.shape) for i, x in xs.items()}
    with tk.use_backend("numpy"):
        y, forward = tk.jvp(lambda xs: case(*xs.values()), xs, tangents)
        dy = rng.standard_normal(y.shape)
        backward = tk.grad(lambda xs: case(*xs.values()))(xs, dy)
    want = sum(np.vdot(backward[i], tangents[i]) for i in xs)
    tolerance = 1e-4 if case.single else 1e-9
    assert np.vdot(forward, dy) == pytest.approx(want, rel=tolerance, abs=tolerance)


def test_every_input_of_every_kernel_has_a_rule_that_a_case_checks():
    assert not [(kernel, name) for kernel, name in INPUTS if name not in registry.gradients.get(kernel, ())]
    assert not set(INPUTS).difference(*map(rules_checked_by, range(len(CASES))))


def test_no_rule_is_exempt():
    declared = {(k.name, name) for k in BUILT_IN for name in registry.gradients.get(k.name, ())}
    assert declared <= set(INPUTS)
    assert KERNELS_WITHOUT_GRADIENT.issubset(kernel.name for kernel in BUILT_IN)


def test_every_public_op_has_a_case():
    covered = {name.removeprefix("complex_") for case in CASES for name in names_in(case)} | {"complex"}
    assert set(OPS) - covered == OPS_WITHOUT_GRADIENT


def test_a_wrong_rule_fails():
    wrong = registry.gradients["Sin"]["x"]._replace(rule=lambda dy, call: dy * tk.cos(call.x) * 1.0001)
    index = next(i for i, case in enumerate(CASES) if case.op is tk.sin)
    with mock.patch.dict(registry.gradients["Sin"], x=wrong), pytest.raises(AssertionError):
        rules_checked_by.__wrapped__(index)


@every_case
def test_no_result_keeps_a_borrowed_array(index):
    case = CASES[index]
    arrays = [np.array(x, np.float32) for x in inputs_of(case)]
    with tk.use_backend("numpy"):
        out = case.op(*arrays, **case.options)
    for y in out if isinstance(out, list | tuple) else [out]:
        assert not any(np.shares_memory(np.asarray(y), array) for array in arrays if isinstance(y, tk.Tensor))
