"""-0.0 and 0.0 are a tie in every op that orders values.

Kernels that compare floats by their bits, as integers, put -0.0 below 0.0 unless they take care.
"""

import numpy as np
import pytest
from support import ALL_TARGETS, results_on

import tensorkit as tk
from tensorkit import image

SHAPE = (2, 20, 70, 3)  # rows long enough for the vector loops


def gradient(op, *arguments):
    return tk.grad(lambda x: tk.sum(op(x, *arguments)))


def along_each_axis(op):
    return lambda x: [op(x, axis) for axis in (None, 0, 1, 3)]


# The kernel that must run on the target, and a call that shows which element won.
CASES = {
    "argmax": ("ArgMax", along_each_axis(tk.argmax)),
    "argmin": ("ArgMin", along_each_axis(lambda x, axis: tk.argmin(-x, axis))),
    "max": ("Max", gradient(tk.max, 1)),
    "min": ("Min", gradient(lambda x: tk.min(-x, 1))),
    "maximum": ("Maximum", gradient(lambda x: tk.maximum(x, tk.reverse(x, 2)))),
    "minimum": ("Minimum", gradient(lambda x: tk.minimum(x, tk.reverse(x, 2)))),
    "clip_by_value": ("ClipByValue", gradient(tk.clip_by_value, 0, 1)),
    "max_pool": ("MaxPoolWinners", gradient(tk.max_pool, 3, 1, "same")),
    "max_pool_with_argmax": ("MaxPoolWinners", lambda x: tk.max_pool_with_argmax(x, 2, 2, "valid").indexes),
    "dilation2d": ("Dilation2DWinners", gradient(tk.dilation2d, np.full((3, 3, 3), -0.0, "f"), 1, "same")),
    "dilate": ("FlatMorphology", gradient(image.dilate, 7)),
    "erode": ("FlatMorphology", gradient(lambda x: image.erode(-x, image.disk(2)))),
    "topk": ("GatherV2", lambda x: tk.topk(x, 2).indices),
}


@pytest.mark.parametrize("target", ALL_TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_the_sign_of_a_zero_picks_no_winner(name, target, rng):
    kernel, f = CASES[name]
    signed = rng.choice(np.float32([-1, -0.0, 0.0]), SHAPE)
    signed.flat[0] = -0.0
    got, want = (results_on(target, lambda x=x: f(tk.tensor(x)), [kernel]) for x in (signed, signed + 0))
    for part, wanted in zip(got, want, strict=True):
        np.testing.assert_array_equal(part, wanted)


def test_searches_take_the_zeros_for_one_value(backend):
    zeros = np.float32([-0.0, 0.0, -0.0])
    assert tk.unique(zeros).indices.tolist() == [0, 0, 0]
    assert tk.setdiff1d(zeros, zeros[1:2]).values.tolist() == []
    assert tk.lower_bound(zeros, zeros).tolist() == [0, 0, 0]
    assert tk.upper_bound(zeros, zeros).tolist() == [3, 3, 3]
    assert tk.in_top_k([[-0.0, 0.0]], [0]).tolist() == [True]


@pytest.mark.parametrize("target", [target for target in ALL_TARGETS if target != "opencl"])
@pytest.mark.parametrize("name", ["sin", "tan", "expm1", "log1p"])
def test_a_function_of_float64_keeps_the_sign_of_a_zero(name, target):
    x = np.tile([-0.0, 0.0, -0.5, 0.5], 9)
    (got,) = results_on(target, lambda: getattr(tk, name)(tk.from_numpy(x)))
    np.testing.assert_array_equal(np.signbit(got), np.signbit(x))
