"""The sizes and samples of an image job's steps."""

import pickle

import numpy as np
import pytest
from pictures import encoded, pixels, processed

from tensorkit.batch import Resize, Rotate, process_images


@pytest.mark.parametrize(
    "step",
    [Rotate(45, expand=True), Resize(1e6), Resize(1e308), lambda x: np.tile(x, (100, 1, 1))],
    ids=["rotate", "resize", "overflow", "function"],
)
def test_the_limit_bounds_results(tmp_path, step):
    (tmp_path / "a.png").write_bytes(encoded(np.zeros((1, 500_000), np.uint8), "png"))
    (failure,) = process_images(tmp_path / "a.png", tmp_path / "out", [step], max_pixels=10**6).failed
    assert "would pass the limit of 1,000,000 pixels" in failure.cause


@pytest.mark.parametrize("degrees", [0, 7, 90, -133, 180])
def test_a_rotations_size_is_known_beforehand(degrees):
    step = Rotate(degrees, expand=True)
    assert step._size(5, 12) == step(np.zeros((5, 12))).shape


def test_nearest_rotation_keeps_labels(tmp_path):
    labels = encoded(np.uint8([[0, 10], [20, 10]]).repeat(8, 0).repeat(8, 1), "png")
    path, _ = processed(tmp_path, labels, Rotate(10, interpolation="nearest"))
    assert np.unique(pixels(path)).tolist() == [0, 10, 20]
    old = Rotate(10)
    del vars(old)["interpolation"]
    assert pickle.loads(pickle.dumps(old)) == Rotate(10, interpolation="bilinear")
