"""einops on tensors, after `import tensorkit.einops`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from processes import run_python
from support import check_gradients

import tensorkit as tk

einops = pytest.importorskip("einops")
pytest.importorskip("tensorkit.einops")

X = np.random.default_rng(0).uniform(0.5, 1.5, (2, 4, 6))


def packed(x):
    joined, shapes = einops.pack([x, x[:, 0] * 2, x[:, 0, 0]], "b *")
    return einops.unpack(joined * joined, shapes, "b *")[1]


CALLS = {
    "rearrange": lambda x: einops.rearrange(x, "b (h p) (w q) -> b (h w) 1 (q p)", p=2, q=3),
    "ellipsis": lambda x: einops.rearrange(x, "b ... -> ... b"),
    "nothing": lambda x: einops.rearrange(x, "... -> ..."),
    "list": lambda x: einops.rearrange([x, x * x], "n b h w -> b h (w n)"),
    **{
        name: lambda x, name=name: einops.reduce(x, "b (h 2) w -> h b", name)
        for name in ("sum", "mean", "max", "min", "prod")
    },
    "repeat": lambda x: einops.repeat(x, "b h w -> n w (h 2) b 1", n=3),
    "einsum": lambda x: einops.einsum(x, x, "... row k, ... column k -> ... row column"),
    "einsum after an array": lambda x: einops.einsum(X, x, "b i k, b j k -> i j"),
    "pack": packed,
}


@pytest.mark.parametrize("name", CALLS)
def test_values_and_gradients(name):
    f = CALLS[name]
    y = tk.value_and_grad(f)(tk.from_numpy(X))[0]
    assert_allclose(y.numpy(), f(X), rtol=1e-12)
    assert y.shape == f(X).shape
    check_gradients(lambda x: tk.value_and_grad(f)(x)[0], [X], order=2)


def test_results_are_tensors_on_the_same_device(backend):
    x = tk.tensor(X)
    for name in CALLS.keys() - {"einsum after an array"}:
        y = CALLS[name](x)
        assert (type(y), y.device, y.dtype) == (tk.Tensor, x.device, x.dtype), name
        assert_allclose(y.numpy(), CALLS[name](X), rtol=1e-5)


def test_the_rest_of_einops():
    x, w = tk.tensor([[0, 1], [2, 3]]), tk.Variable(X)
    assert einops.parse_shape(w, "b _ w") == {"b": 2, "w": 6}
    assert einops.reduce(x, "a b -> a", "all").tolist() == [False, True]
    assert einops.reduce(x > 2, "a b -> a", "any").tolist() == [False, True]
    assert einops.reduce(w, "b h w -> b", tk.logsumexp).shape == (2,)
    assert_array_equal(einops.asnumpy(x), x.numpy(), strict=True)
    with pytest.raises(NotImplementedError, match="non-floating"):
        einops.reduce(x, "a b -> a", "mean")
    with pytest.raises(einops.EinopsError):
        einops.rearrange(x, "(a 3) b -> a b")


def test_it_can_be_imported_after_einops_has_refused_a_tensor():
    script = """
        import tensorkit as tk
        assert "einops" not in sys.modules
        import einops
        try:
            einops.rearrange(tk.ones((2, 3)), "a b -> b a")
        except (RuntimeError, einops.EinopsError) as error:
            print("unknown to einops" in str(error))
        import tensorkit.einops
        print(einops.rearrange(tk.ones((2, 3)), "a b -> b a").shape)
    """
    assert run_python(script).split("\n")[:2] == ["True", "(3, 2)"]


def test_without_einops_the_error_says_what_to_install():
    script = """
        sys.modules["einops"] = None
        try:
            import tensorkit.einops
        except ImportError as error:
            print(error)
    """
    message = run_python(script)
    assert message.startswith("tensorkit.einops: needs einops")
    assert "-m pip install" in message
