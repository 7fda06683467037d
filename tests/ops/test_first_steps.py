"""What users of other libraries type first gives the right result, or an error with the remedy."""

import pathlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorkit as tk

IMAGE = np.random.default_rng(0).random((6, 7, 4), np.float32)


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: tk.image.resize("photo.jpg", (2, 2)), "tk.io.read_image"),
        (lambda: tk.image.resize(pathlib.Path("photo.jpg"), (2, 2)), "tk.io.read_image"),
        (lambda: tk.image.transform(IMAGE, np.eye(3)), "matrix_from_3x3"),
        (lambda: tk.image.transform(IMAGE, np.eye(2, 3)), "matrix_from_3x3"),
        (lambda: tk.image.rgb_to_grayscale(IMAGE), r"image\[..., :3\]"),
        (lambda: tk.train.Adam({"w": tk.ones(2)}), "trainable=True"),
        (lambda: tk.grad(lambda x, w: x * w)(1.0, 2.0), r"tk.grads\(f\)"),
    ],
)
def test_a_slip_is_given_its_remedy(call, remedy):
    with pytest.raises((TypeError, ValueError), match=remedy):
        call()


def test_a_functions_own_type_error_is_left_as_it_is():
    with pytest.raises(TypeError) as caught:
        tk.grad(lambda x: x + "text")(1.0, 2.0)
    assert not hasattr(caught.value, "__notes__")


def test_resizing_takes_the_spellings_of_sampling():
    for short in ("linear", "cubic"):
        assert_array_equal(
            tk.image.resize(IMAGE, (3, 9), short), tk.image.resize(IMAGE, (3, 9), f"bi{short}")
        )
    assert_array_equal(tk.image.resize3d(IMAGE, (3, 9, 2), "linear"), tk.image.resize3d(IMAGE, (3, 9, 2)))
