"""Which ops go into a convolution or a product, and which stay out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorkit as tk
from tensorkit.core import registry
from tensorkit.geometry.epilogue import CONVOLUTION
from tensorkit.graph import compiled

_rng = np.random.default_rng(0)
X, W, D, B = (
    _rng.standard_normal(shape, "float32") for shape in [(2, 6, 6, 6), (3, 3, 6, 6), (3, 3, 6, 1), (6,)]
)
BORDER = [(0, 0), (1, 2), (4, 0), (0, 0)]


def conv(x, pad="same", strides=1):
    return tk.conv2d(x, W, strides, pad)


def kernels_of(f, backend="cpu"):
    """The kernels of `f` compiled, whose results must be the eager ones."""
    with tk.use_backend(backend):
        fast, x = tk.compile(f), tk.tensor(X)
        results = fast(x), f(x)
        with tk.profile() as profile:
            fast(x)
    for got, want in zip(*(y if isinstance(y, tuple) else (y,) for y in results), strict=True):
        assert got.shape == want.shape
        assert_allclose(got.numpy(), want.numpy(), 1e-5, 1e-4)
    return [record.name for record in profile.kernels]


def hard_swish(order):
    return lambda x: order(y := conv(x) + B, tk.relu6(y + 3))


CASES = {
    "block": (lambda x: tk.relu(conv(x) + B + x), ["Fused(Conv2D, Add, Relu)"]),
    "two branches": (
        lambda x: tk.relu(tk.relu(conv(x) + B) + (tk.depthwise_conv2d(x, D, 1, "same") + B)),
        ["Fused(Conv2D, Add, Relu)", "Fused(DepthwiseConv2dNative, Add, Relu)"],
    ),
    "dense": (lambda x: tk.prelu(x @ W[0, 0] + B, 0.5), ["Fused(BatchMatMul, Add, Prelu)"]),
    "reshaped": (lambda x: tk.relu(conv(x).reshape(-1, 6) + B).reshape(-1), ["Fused(Conv2D, Add, Relu)"]),
    "reshaped across columns": (lambda x: conv(x).reshape(-1, 3) + B[:3], ["Conv2D", "Add"]),
    "bias along another axis": (lambda x: conv(x) + B[:, None], ["Conv2D", "Add"]),
    "broadcast further": (lambda x: conv(x) + np.stack([X, X]), ["Conv2D", "Add"]),
    "added to itself": (lambda x: (y := conv(x)) + y, ["Conv2D", "Add"]),
    "as the slopes": (lambda x: tk.prelu(B, conv(x)), ["Conv2D", "Prelu"]),
    "also returned": (lambda x: (y := conv(x) + B, tk.relu(y)), ["Fused(Conv2D, Add)", "Relu"]),
    "swish": (
        lambda x: (y := conv(x) + B) * tk.sigmoid(y),
        ["Fused(Conv2D, Add)", "Fused(Sigmoid, Multiply)"],
    ),
    "residual of a formula": (
        lambda x: tk.relu(conv(x) + B + tk.exp(x)),
        ["Fused(Conv2D, Add)", "Fused(Exp, Add, Relu)"],
    ),
    "hard swish": (hard_swish(lambda y, g: y * g / 6), ["Fused(Conv2D, Add, Relu6, Multiply, RealDiv)"]),
    "scaled gate": (hard_swish(lambda y, g: g * 0.2 * y), ["Fused(Conv2D, Add, Relu6, Multiply)"]),
    "scaled input": (hard_swish(lambda y, g: 0.2 * y * g), ["Fused(Conv2D, Add, Relu6, Multiply)"]),
    "no scale": (hard_swish(lambda y, g: g * y), ["Fused(Conv2D, Add, Relu6, Multiply)"]),
    "no product": (hard_swish(lambda y, g: y - g), ["Fused(Conv2D, Add)", "Fused(Add, Relu6, Sub)"]),
    "padded": (lambda x: conv(tk.pad(x, BORDER), "valid", 2), ["Fused(PadV2, Conv2D)"]),
    "padded twice": (
        lambda x: tk.relu(tk.depthwise_conv2d(tk.pad(x, BORDER), D, 2, "same")),
        ["Fused(PadV2, DepthwiseConv2dNative, Relu)"],
    ),
    "padded with ones": (lambda x: conv(tk.pad(x, BORDER, 1)), ["PadV2", "Conv2D"]),
    "padded batch": (lambda x: conv(tk.pad(x, [(1, 0), *BORDER[1:]])), ["PadV2", "Conv2D"]),
    "residual padded in front": (
        lambda x: conv(x) + tk.pad(x @ W[0, 0, :, :4], [(0, 0)] * 3 + [(1, 1)]),
        ["BatchMatMul", "PadV2", "Fused(Conv2D, Add)"],
    ),
    "float64": (lambda x: tk.relu(conv(x.astype("float64"))), ["Cast", "Conv2D", "Relu"]),
}


@pytest.mark.parametrize("backend", ["cpu", "numpy"])
@pytest.mark.parametrize("case", CASES)
def test_what_is_taken_in(case, backend):
    f, names = CASES[case]
    assert kernels_of(f, backend) == names


def test_a_backend_that_declines_keeps_the_ops(monkeypatch):
    registry.backend("cpu")
    monkeypatch.setitem(registry.binders, (CONVOLUTION, "cpu"), lambda plan: None)
    assert kernels_of(lambda x: tk.relu(conv(x) + B)) == ["Conv2D", "Fused(Add, Relu)"]


@pytest.mark.parametrize(
    ("name", "kernels"),
    [("Conv2D", ["Conv2D", "Fused(Add, Relu)"]), ("Relu", ["Fused(Conv2D, Add)", "Relu"])],
)
def test_a_replaced_kernel_runs(registries, name, kernels):
    registry.replace_binder(
        name, "cpu", lambda plan: registry.python_program(name, plan, lambda x, *_: x * np.float32(2))
    )
    assert kernels_of(lambda x: tk.relu(conv(x) + B)) == kernels


def test_variables_are_read_at_each_call():
    w, b = tk.Variable(W), tk.Variable(B)

    def f(x):
        return tk.relu(tk.conv2d(x, w, 1, "same") + b)

    fast = tk.compile(f)
    fast(X)
    w.assign(-W)
    b.assign(2 * B)
    assert_allclose(fast(X).numpy(), f(X).numpy(), 1e-5, 1e-4)


def test_packed_weights_are_shared_within_a_trace_and_counted_against_the_cache(monkeypatch):
    w = tk.ones((256, 256))

    def recurrent(x):
        for _ in range(10):
            x = tk.relu(x @ w)
        return x

    monkeypatch.setattr(compiled, "MAX_BYTES", 3.5 * w.nbytes)
    fast = tk.compile(recurrent)
    with tk.use_backend("cpu"):
        for rows in range(4, 12):
            fast(tk.zeros((rows, 256)))
    assert len(fast._traces) == 4  # the newest, and three more that each hold one copy
