import weakref
from collections import OrderedDict, namedtuple

import numpy as np
import pytest

import tensorkit as tk


def test_an_unused_input_gets_zeros(backend):
    used, unused = tk.grads(lambda a, b: a * 3)([[1.0], np.ones((2, 2))])
    assert (used.tolist(), unused.tolist()) == ([3], [[0, 0], [0, 0]])


def test_comparisons_and_integers_stop_the_gradient_quietly():
    assert tk.grad(lambda x: x > 0)([1.0]).tolist() == [0]
    assert tk.grad(lambda x: tk.cast(tk.cast(x, "int32"), "float32") * x)([2.5]).tolist() == [2]


def test_one_tensor_passed_twice_or_closed_over_is_kept_apart():
    x = tk.tensor(3.0)
    assert [g.item() for g in tk.grads(lambda a, b: a * b * b)([x, x])] == [9, 18]
    assert tk.grad(lambda a: a * x)(x).item() == 3


def test_an_inner_gradient_does_not_confuse_the_outer_variable():
    assert tk.grad(lambda x: x * tk.grad(lambda y: x + y)(x))(1.0).item() == 1
    assert tk.grad(tk.grad(tk.grad(lambda x: x * x * x * x)))(2.0).item() == 48


def test_only_the_gradients_asked_for_are_computed():
    with tk.profile() as p:
        tk.grad(lambda m: tk.image.transform(np.ones((3, 3, 1)), m, "bilinear"))(np.ones(8))
    assert {k.name for k in p.kernels if "Grad" in k.name} == {"TransformMatrixGrad"}


def test_the_tape_keeps_only_what_was_declared():
    alive = {}

    def f(x):
        resized, pooled = x + 1, x + 2
        alive.update(resized=weakref.ref(resized), pooled=weakref.ref(pooled))
        y = tk.image.resize_bilinear(resized, (1, 1)) + tk.max_pool(pooled, 2, 2, "valid")
        del resized, pooled
        alive.update({name: ref() is not None for name, ref in alive.items()})
        return y

    tk.grad(f)(np.ones((2, 2, 1)))
    assert alive == {"resized": False, "pooled": True}


def test_a_gradient_has_its_inputs_dtype():
    x = tk.tensor([1.0], dtype="float16")
    assert tk.grad(lambda x: x * tk.tensor([2.0], dtype="float64"))(x).dtype == "float16"


def test_an_error_inside_leaves_no_tape_behind():
    with pytest.raises(ZeroDivisionError):
        tk.grad(lambda x: 1 / 0)(1.0)
    assert tk.grad(lambda x: x * x)(2.0).item() == 4


def test_custom_grad_to_second_order():
    @tk.custom_grad
    def softplus_times(x, scale):
        e = tk.exp(x)
        return tk.log1p(e) * scale, lambda dy: (dy * scale * e / (1 + e), None)

    assert [g.item() for g in tk.grads(softplus_times)([0.0, 4.0])] == [2, 0]
    assert tk.grad(tk.grad(lambda x: softplus_times(x, 4.0)))(0.0).item() == pytest.approx(1)


Layer = namedtuple("Layer", "w b")


def test_the_gradient_of_a_dict_nests_as_it_does(backend):
    x = tk.tensor([1.0, 2.0])
    layers = [Layer(2.0, 3.0), OrderedDict(w=np.full(2, 5.0), b=None)]
    parameters = {"x": x, "again": (x, tk.Variable(1.0)), "layers": layers, "row": [1.0, 1.0], "none": []}

    def f(p):
        first, second = p["layers"]
        assert (second["b"], p["none"]) == (None, [])
        return (p["x"] * first.w + first.b) * second["w"] + p["again"][0] ** 2 * p["row"] + x

    want = {
        "x": tk.tensor([10.0, 20.0]),
        "again": (tk.tensor([2.0, 8.0]), tk.tensor(0.0)),
        "layers": [Layer(tk.tensor(25.0), tk.tensor(15.0)), OrderedDict(w=tk.tensor([5.0, 14.0]), b=None)],
        "row": tk.tensor([1.0, 8.0]),
        "none": [],
    }
    assert repr(tk.grad(f)(parameters, [1.0, 2.0])) == repr(want)
    scale, nested = tk.grads(lambda scale, p: scale * f(p))([1.0, parameters], [1.0, 2.0])
    assert (scale.item(), repr(nested)) == (27 + 2 * 41, repr(want))


def test_a_bare_list_is_one_tensor_unless_it_holds_a_dict():
    for x in ([1.0, 2.0], (1.0, 2.0), Layer(1.0, 2.0), [tk.tensor(1.0), tk.tensor(2.0)]):
        assert tk.grad(tk.square)(x).tolist() == [2, 4]
    first, second = tk.grad(lambda p: p[0]["w"] * p[1])([{"w": 2.0}, 3.0])
    assert (first["w"].item(), second.item()) == (3, 2)
    assert tk.grad(lambda p: tk.ones(2))({}) == {}


def test_no_leaf_narrows_beside_a_float64_one():
    parameters = {"a": [np.array([0.1])], "b": {"c": tk.ones(1, "float64")}}
    assert tk.grad(lambda p: p["a"][0] * p["b"]["c"])(parameters)["b"]["c"].item() == 0.1


def test_aux_comes_back_as_it_is():
    aux = object()

    def f(x):
        return x * x, aux

    nine, six = tk.tensor(9.0), tk.tensor(6.0)
    assert repr(tk.grad(f, has_aux=True)(3.0)) == repr((six, aux))
    assert repr(tk.grads(f, has_aux=True)([3.0])) == repr(([six], aux))
    assert repr(tk.value_and_grad(f, has_aux=True)(3.0)) == repr(((nine, aux), six))
    assert repr(tk.value_and_grads(f, True)([1.5], 2.0)) == repr(((nine / 4, aux), [six]))


def test_an_outer_gradient_passes_through_aux_and_through_nested_gradients():
    def outer(x):
        gradient, aux = tk.grad(lambda p: (p["x"] ** 3, {"fourth": p["x"] ** 4}), has_aux=True)({"x": x})
        with pytest.raises(TypeError, match="would lose the gradient"):
            np.sinc(aux["fourth"])
        return gradient["x"] + aux["fourth"]

    assert tk.grad(outer)(2.0).item() == 12 + 32


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: tk.grad(tk.neg)([1, 2]),
            TypeError,
            "grad: inputs must have a float or complex dtype, got int32",
        ),
        (lambda: tk.grad(lambda x: 1.0)(1.0), TypeError, "grad: f must return a Tensor, got float"),
        (
            lambda: tk.grad(tk.neg)([1.0, 2.0], [1.0]),
            ValueError,
            r"dy must have the shape of f's result, \(2,\)",
        ),
        (lambda: tk.grad(len)({"a": [{"n": 1}]}), TypeError, "^grad: 'a.0.n': inputs must have a float"),
        (lambda: tk.grad(len)({"a": "relu"}), TypeError, "^grad: 'a': "),
        (lambda: tk.grad(len)([tk.ones(1), tk.ones(2)]), ValueError, "^grad: .*put several in a dict"),
        (lambda: tk.grad(lambda x: (x, 1))(1.0), TypeError, "got tuple: has_aux=True allows a pair"),
        (lambda: tk.grad(tk.neg, has_aux=True)([1.0, 2.0]), TypeError, r"a pair \(Tensor, aux\), got Tensor"),
        (lambda: tk.grad(lambda x: (1, x), has_aux=True)(1.0), TypeError, r"got \(int, Tensor\)"),
        (lambda: tk.grad(tk.neg, "yes"), TypeError, "^grad: has_aux must be True or False"),
        (lambda: tk.grads(tk.neg)(tk.ones(2)), TypeError, "grads: the inputs must be a list or a tuple"),
        (lambda: tk.custom_grad(lambda x: x)(1.0), TypeError, r"must return \(value, gradient function\)"),
        (
            lambda: tk.grad(tk.custom_grad(lambda x: (x, lambda dy: [])))(1.0),
            ValueError,
            "must give 1 gradients",
        ),
    ],
)
def test_misuse_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_result_in_place_of_a_function_is_named():
    with pytest.raises(TypeError, match=r"^grad: f must be a function, got Tensor"):
        tk.grad(tk.square(2.0))(2.0)
