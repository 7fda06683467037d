"""A float64 value narrows only where no float64 is in play."""

import inspect
import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorkit as tk

FINE = 1 + 2.0**-40  # float32 rounds it to 1
RNG = np.random.default_rng(0)


def values(*shape):
    return RNG.uniform(0.2, 0.8, shape)


def double(values):
    return tk.tensor(values, dtype="float64")


def near(x):
    """Values that float32 cannot tell from `x`'s, half of them above it."""
    return x * (1 + 2.0**-40 * np.resize([1, 0, -1], x.shape))


V, W, M, IMAGE, VOLUME = values(4), values(4), values(4, 4), values(1, 4, 4, 2), values(1, 3, 3, 3, 1)
WARP, SQUARE = np.array([1, 0.1, 0.3, 0.1, 1, 0.2, 0, 0]), np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) + 0.1
BOXES = np.array([[0.1, 0.1, 0.7, 0.7], [0.2, 0.2, 0.9, 0.9]])
PAIRS = (
    "add sub mul div div_no_nan floor_div mod pow squared_difference maximum minimum atan2 dot outer_product"
)
TESTS = "equal not_equal less less_equal greater greater_equal setdiff1d"
LOSSES = "absolute_difference mean_squared_error huber_loss hinge_loss log_loss sigmoid_cross_entropy"

# Each op's arguments. The float64 arrays among them, also inside lists, are its operands.
CASES = {
    **dict.fromkeys(PAIRS.split(), (V, W)),
    **dict.fromkeys(TESTS.split(), (V, near(V))),
    **dict.fromkeys(["searchsorted", "lower_bound", "upper_bound"], (np.sort(V), near(np.sort(V)))),
    **dict.fromkeys(["add_n", "concat", "stack", "hstack", "vstack"], ([V, W],)),
    **dict.fromkeys(["hypot", "logaddexp"], (V, W)),
    "isclose": (V, near(V), 0, 0),
    "diff": (V, 1, 0, values(), W),
    "layer_norm": (M, V, W),
    **{f"losses.{name}": (V, W, values(4)) for name in LOSSES.split()},
    "losses.compute_weighted_loss": (V, W),
    "losses.cosine_distance": (M, values(4, 4), 1, values(4, 1)),
    "losses.softmax_cross_entropy": (M, values(4, 4), V),
    "prelu": (-V, W),
    "where": ([True, False, True, False], V, W),
    "clip_by_value": (np.array([0.1, 0.5, 0.9]), np.full(3, 0.3), np.full(3, 0.7)),
    "matmul": (M, V),
    "einsum": ("ij,j,i->i", M, V, W),
    "meshgrid": (V, W),
    "tensor_scatter_update": (V, [[1], [3]], values(2)),
    "batch_norm": (M, V, W, values(4), values(4)),
    "moving_average": (V, W, values(), values() + 2),
    "basic_lstm_cell": (values(), values(3, 4), V, values(2, 2), values(2, 1), values(2, 1)),
    "conv1d": (values(1, 4, 2), values(2, 2, 1), 1, "valid"),
    "conv2d": (IMAGE, values(2, 2, 2, 1), 1, "valid"),
    "depthwise_conv2d": (IMAGE, values(2, 2, 2, 1), 1, "valid"),
    "separable_conv2d": (IMAGE, values(2, 2, 2, 1), values(1, 1, 2, 1), 1, "valid"),
    "conv2d_transpose": (IMAGE, values(2, 2, 1, 2), (1, 5, 5, 1), 1, "valid"),
    "conv3d": (VOLUME, values(2, 2, 2, 1, 1), 1, "valid"),
    "conv3d_transpose": (VOLUME, values(2, 2, 2, 1, 1), (1, 4, 4, 4, 1), 1, "valid"),
    "dilation2d": (IMAGE, values(2, 2, 2), 1, "valid"),
    "erosion2d": (IMAGE, values(2, 2, 2), 1, "valid"),
    "avg_pool3d_grad": (values(1, 2, 2, 2, 1), VOLUME, 2, 1, "valid"),
    "image.transform": (IMAGE, WARP, "bilinear"),
    "image.sample": (IMAGE, values(1, 5, 2) * 3),
    "image.transform3d": (VOLUME, values(3, 4) / 2),
    "image.ssim": (values(11, 12), values(11, 12), 1),
    "image.rotate": (IMAGE, values() * 40),
    "image.crop_and_resize": (IMAGE, BOXES, [0, 0], (3, 3)),
    "image.non_max_suppression": (BOXES, np.array([0.5, 0.5 * FINE]), 2),
    "image.non_max_suppression_padded": (BOXES, np.array([0.5, 0.5 * FINE]), 2),
    "image.non_max_suppression_with_score": (BOXES, np.array([0.5, 0.5 * FINE]), 2),
    "image.rotation_matrix": (values(), values(2)),
    "image.scale_matrix": (values(2), values(2)),
    "image.homography_matrix": (SQUARE, SQUARE + values(4, 2) / 4),
    "image.compose_matrices": (WARP, WARP * 0.9),
    "linalg.gram_schmidt": ([V, W],),
}
# These have one operand of values, beside indices, masks or shapes, or else give float32 whatever they take.
OTHERS = """bitwise_and logical_and logical_or logical_xor gather gather_nd scatter_nd unsorted_segment_sum
bincount dense_bincount confusion_matrix in_top_k boolean_mask broadcast_args complex signal.stft
take take_along_axis image.dilate3d image.erode3d image.opening3d image.closing3d
image.dilate image.erode image.opening image.closing
image.register image.register3d image.register_dense image.register_dense3d"""


def op_named(name):
    space, _, last = name.rpartition(".")
    return getattr(getattr(tk, space) if space else tk, last)


def test_every_op_with_several_operands_is_swept():
    found = set()
    for space in ("", "image.", "linalg.", "losses.", "random.", "signal.", "spectral."):
        for name in (getattr(tk, space[:-1]) if space else tk).__all__:
            if inspect.isfunction(op := op_named(space + name)):
                parameters = [p for p in inspect.signature(op).parameters.values() if "TensorLike" in str(p)]
                is_list = any(
                    p.kind is p.VAR_POSITIONAL or "Sequence[TensorLike" in str(p) for p in parameters
                )
                if len(parameters) > 1 or is_list:
                    found.add(space + name)
    assert found - CASES.keys() - set(OTHERS.split()) == set()


def call(name, forms):
    """The op's results, with each operand in turn given the next of `forms`."""

    def given(argument):
        if isinstance(argument, list):
            return [given(item) for item in argument]
        return next(forms)(argument) if isinstance(argument, np.ndarray | np.float64) else argument

    out = op_named(name)(*map(given, CASES[name]))
    return [y.numpy() for y in (out if isinstance(out, list | tuple) else [out])]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("plain", [np.asarray, lambda x: np.asarray(x).tolist()], ids=["arrays", "lists"])
def test_one_float64_tensor_keeps_the_other_operands_float64(name, plain):
    counter = itertools.count()
    want = call(name, (double for _ in counter))
    for place in range(next(counter)):
        got = call(name, itertools.chain([plain] * place, [double], itertools.repeat(plain)))
        for y, expected in zip(got, want, strict=True):
            assert_array_equal(y, expected, f"operand {place} is the tensor", strict=True)


def test_keyword_operands_and_numpy_scalars():
    x = double([0.0])
    assert tk.batch_norm(x, 0, 1, offset=np.float64(FINE), variance_epsilon=0).item() == FINE
    assert tk.stack([x[0], FINE, np.float64(FINE)]).tolist() == [0, FINE, FINE]
    assert tk.pad(x, [(1, 0)], np.float64(FINE)).tolist() == [FINE, 0]
    assert tk.clip_by_value(tk.tensor([0.0]), FINE, x + 2).item() == FINE
    assert tk.linspace(x[0], np.array(FINE), 2, dtype="float64").tolist() == [0, FINE]
    assert (np.array([FINE]).astype(">f8") - x).item() == FINE
    assert tk.tensor([x + FINE]).tolist() == tk.sum([x + FINE], 1, True).tolist() == [[FINE]]


def test_large_integers_beside_float64():
    assert tk.losses.absolute_difference([2**24 + 1], double([2**24])).item() == 1
    assert tk.batch_norm(double([2**24]), [2**24 + 1], [1], variance_epsilon=0).item() == -1


def test_alone_it_gives_float32():
    for y in (tk.add(V, W), tk.stack([V, W]), tk.matmul(M, V), tk.exp(0.1), tk.tensor(V) * W, tk.norm(V)):
        assert y.dtype == np.float32


@pytest.mark.parametrize("other", [np.array([FINE]), [FINE], FINE])
def test_run_kernel(other):
    for _ in range(2):  # the second call is cached
        assert tk.engine.run_kernel("Add", {"a": other, "b": double([0])}).item() == FINE
        assert tk.engine.run_kernel("Add", {"a": other, "b": tk.zeros(1)}).dtype == np.float32
        assert tk.engine.run_kernel("Cast", {"x": other}, {"dtype": "float64"}).item() == FINE


@pytest.mark.parametrize("form", [float, np.float64, np.array, lambda x: [x]])
def test_casts_round_once(backend, form):
    assert tk.cast(form(0.2), "float64").item() == 0.2
    assert tk.cast(form(1_700_000_001.0), "int64").item() == 1_700_000_001
    assert tk.cast(form(1 - 1e-12), "uint8").item() == 0
    assert tk.cast(form(1e-60), "bool").item() is True
    assert tk.cast(form(1 + 2.0**-11 + 2.0**-40), "float16").item() == 1 + 2.0**-10


def test_a_dtype_option_keeps_the_digits():
    image = np.full((2, 2, 1), FINE)
    assert tk.image.resize_bilinear(image, (1, 1), dtype="float64").item() == FINE
    ramp, shift = np.array([[[0.0], [1.0]]]), [1, 0, 0.1, 0, 1, 0, 0, 0]
    assert tk.image.transform(ramp, shift, "bilinear", dtype="float64")[0, 0].item() == 0.1
    assert tk.Variable([0], "float64").assign(np.array([FINE])).item() == FINE


def test_values_placed_among_integers():
    assert tk.searchsorted([1_700_000_001, 1_700_000_002], 1_700_000_001.5).item() == 1
    assert tk.searchsorted(double([0.1, 0.2, 0.3]), 0.2).item() == 1
    assert tk.searchsorted([0.1, 0.2, 0.3], 0.2, "right").item() == 2


@pytest.mark.parametrize("dy", [np.array([FINE]), [FINE]])
def test_cotangents(dy):
    x = double([1.0])
    assert tk.grad(tk.clone)(x, dy).item() == FINE
    value, gradient = tk.value_and_grad(tk.custom_grad(lambda x: (dy, lambda _: [dy])))(x)
    assert value.item() == gradient.item() == FINE
    assert tk.grads(tk.mul)([x, dy])[0].item() == FINE
    w = tk.Variable(x)
    tk.train.SGD([w], 1).apply_gradients([dy])
    assert w.item() == 1 - FINE
