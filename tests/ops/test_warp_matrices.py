"""The matrix helpers and image.rotate."""

import numpy as np
import pytest
import skimage.data
import skimage.transform
from scipy import ndimage
from support import check_gradients, check_kernel, random_array, running_on

import tensorkit as tk
from tensorkit import image

SOURCE = np.array([(3.0, 4), (50, 2), (47, 38), (1, 41)])
TARGET = np.array([(5.0, 1), (44, 6), (52, 40), (-2, 36)])
WARP = np.array([1.1, 0.2, 3, -0.1, 0.9, -2, 0.002, -0.001])


def lands_at(matrix, x, y):
    """Where the pixel (x, y) of a picture is after the warp."""
    dot = np.zeros((40, 40, 1), np.float32)
    dot[y, x] = 1
    warped = image.transform(dot, matrix, "bilinear").numpy()[..., 0]
    return tuple(round(float(v), 3) for v in ndimage.center_of_mass(warped)[::-1])


def test_helpers_are_named_for_what_happens_to_the_picture():
    assert lands_at(image.shift_matrix((3, -2)), 10, 20) == (13, 18)
    assert lands_at(image.scale_matrix((2, 3), center=(5, 5)), 10, 8) == (15, 14)
    assert lands_at(image.rotation_matrix(90, center=(20, 20)), 30, 20) == (20, 10)  # right turns to up
    shift, scale = image.shift_matrix((3, 0)), image.scale_matrix(2)
    assert lands_at(image.compose_matrices(shift, scale), 5, 5) == (16, 10)
    assert lands_at(image.compose_matrices(scale, shift), 5, 5) == (13, 10)
    assert lands_at(image.invert_matrix(shift), 5, 5) == (2, 5)
    assert image.compose_matrices().tolist() == [1, 0, 0, 0, 1, 0, 0, 0]


def test_a_homography_reads_each_source_point_at_its_target():
    matrix = image.matrix_to_3x3(image.homography_matrix(SOURCE, TARGET)).numpy()
    np.testing.assert_allclose(skimage.transform.ProjectiveTransform(matrix)(TARGET), SOURCE, atol=1e-4)


def test_compose_and_invert_match_numpy():
    matrix = np.append(WARP, 1).reshape(3, 3)
    np.testing.assert_allclose(
        image.invert_matrix(WARP).numpy(), image.matrix_from_3x3(np.linalg.inv(matrix)).numpy(), rtol=1e-6
    )
    identity = image.compose_matrices(WARP, image.invert_matrix(WARP))
    np.testing.assert_allclose(image.matrix_to_3x3(identity).numpy(), np.eye(3), atol=1e-6)
    assert image.matrix_from_3x3([[1, 2, 3], [4, 5, 6]]).tolist() == [1, 2, 3, 4, 5, 6, 0, 0]


def test_matrices_are_the_inverses_of_opencvs():
    cv2 = pytest.importorskip("cv2")
    for ours, theirs in [
        (image.rotation_matrix(25, (10, 7)), cv2.getRotationMatrix2D((10, 7), 25, 1)),
        (image.homography_matrix(SOURCE, TARGET), cv2.getPerspectiveTransform(*np.float32([SOURCE, TARGET]))),
    ]:
        converted = image.invert_matrix(image.matrix_from_3x3(theirs))
        np.testing.assert_allclose(ours.numpy(), converted.numpy(), rtol=1e-5, atol=1e-7)


HELPERS = {
    "rotation": (image.rotation_matrix, [np.array(90.0), np.array([3.0, 4])]),
    "scale": (image.scale_matrix, [np.array([1.5, 0.7]), np.array([3.0, 4])]),
    "shift": (image.shift_matrix, [np.array([1.5, 0.7])]),
    "homography": (image.homography_matrix, [SOURCE, TARGET]),
    "compose": (image.compose_matrices, [WARP, WARP * 0.9]),
    "invert": (image.invert_matrix, [WARP]),
    "to 3x3": (image.matrix_to_3x3, [WARP]),
    "from 3x3": (image.matrix_from_3x3, [np.append(WARP, 2).reshape(3, 3)]),
}


@pytest.mark.parametrize("name", HELPERS)
def test_helpers_take_batches_and_have_gradients(name):
    helper, arguments = HELPERS[name]
    first, *rest = arguments
    batch = helper(np.stack([first, first * 1.1]), *rest).numpy()
    assert batch.dtype == np.float32
    np.testing.assert_array_equal(batch, [helper(first, *rest).numpy(), helper(first * 1.1, *rest).numpy()])
    value, _ = tk.value_and_grad(lambda x: helper(x, *rest))(tk.from_numpy(first))
    np.testing.assert_allclose(value.numpy(), batch[0], rtol=1e-6)
    check_gradients(helper, arguments, order=2, step=1e-7, tolerance=1e-5)
    check_gradients(helper, [np.stack([first, first * 1.1]), *rest], step=1e-7, tolerance=1e-5)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "int32"])
def test_quarter_turns_only_move_pixels(backend, rng, dtype):
    x = rng.integers(0, 256, (5, 8, 3)).astype(dtype)
    for turns in (-1, 0, 1, 2, 3, 400001):
        got = image.rotate(x, 90 * turns, expand=True).numpy()
        np.testing.assert_array_equal(got, np.rot90(x, turns), strict=True)
    mask = x[..., 0] > 128
    got = image.rotate(mask, 90, interpolation="nearest", expand=True).numpy()
    np.testing.assert_array_equal(got, np.rot90(mask), strict=True)


def test_rotate_matches_scipy(backend):
    x = skimage.data.camera()[100:175, 200:301].astype(np.float32)
    want = ndimage.rotate(x, 17, reshape=False, order=1, mode="grid-constant", cval=9)
    np.testing.assert_allclose(image.rotate(x, 17, fill_value=9).numpy(), want, atol=0.01)
    assert image.rotate(x, 17, expand=True).numpy().sum() == pytest.approx(x.sum(), rel=1e-3)


def test_rotate_takes_an_angle_per_image(target, rng):
    x = random_array(rng, (2, 9, 12, 3), "uint8")
    check_kernel(target, lambda: image.rotate(x, [10, -40]), atol=1)
    np.testing.assert_array_equal(image.rotate(x, [10, -40]).numpy()[1], image.rotate(x[1], -40).numpy())


def test_rotate_has_gradients_for_the_image_and_the_angle(rng):
    with running_on("numpy"):
        check_gradients(image.rotate, [rng.random((6, 9)), np.array(17.0)])
        check_gradients(image.rotate, [rng.random((2, 6, 9, 3)), np.array([17.0, -50])])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: image.invert_matrix([1, 2, 0, 2, 4, 0, 0, 0]), "invert_matrix: matrix is singular"),
        (lambda: image.invert_matrix(np.eye(3)), r"invert_matrix: matrix must have shape \(8,\)"),
        (lambda: image.homography_matrix([(0, 0), (1, 1), (2, 2), (0, 1)], TARGET), "source lie on one line"),
        (lambda: image.homography_matrix(SOURCE, TARGET[[0, 1, 2, 2]]), "target lie on one line"),
        (lambda: image.matrix_from_3x3(np.eye(3)[::-1]), "matrix_from_3x3: eight numbers cannot hold"),
        (lambda: image.scale_matrix(0), "scale_matrix: factor cannot be 0"),
        (lambda: image.rotate(np.zeros((4, 4)), np.nan), "rotate: degrees must be finite"),
        (lambda: image.rotate(np.zeros((4, 4)), [1, 2]), "rotate: degrees must be one angle or one per"),
        (lambda: image.rotate(np.zeros((4, 4)), 1, fill_mode="edge"), "rotate: fill_mode must be one of"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda t: image.shift_matrix((t, 0)),
        lambda t: image.rotation_matrix(10, center=(t, 0)),
        lambda t: image.invert_matrix([1, 0, t, 0, 1, 0, 0, 0]),
        lambda t: image.rotate(np.ones((2, 3, 3, 1)), [t, t]),
    ],
)
def test_a_gradient_is_not_lost_inside_a_list(call):
    assert call(tk.tensor(2.0)).tolist() == call(2.0).tolist()
    with pytest.raises(TypeError, match=r"^\w+: a list of tensors would lose their gradients"):
        tk.grad(call)(2.0)
