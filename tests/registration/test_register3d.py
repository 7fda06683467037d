"""image.register3d."""

import numpy as np
import pytest
from scenes import corner_error3d, motion3d, organ, other_modality, warped3d

import tensorkit as tk
from tensorkit import image

BODY = organ()
SHEAR = np.eye(4) + np.pad([[0.03, 0.04, 0], [0, -0.04, 0.02], [0.02, 0, 0]], (0, 1))
TRUTHS = {
    "translation": motion3d([0, 0, 0], [2.3, -3.1, 1.4], BODY.shape),
    "rigid": motion3d([8, -5, 10], [2.3, -3.1, 1.4], BODY.shape),
    "similarity": motion3d([8, -5, 10], [1, 2, -1], BODY.shape, 1.08),
    "affine": motion3d([4, -5, 6], [1, 2, -1], BODY.shape) @ SHEAR,
}


@pytest.mark.parametrize("model", TRUTHS)
def test_every_model(model):
    found = image.register3d(BODY, warped3d(BODY, TRUTHS[model]) * 300 - 1000, model)
    assert corner_error3d(found, TRUTHS[model], BODY.shape) < 0.15
    assert (found.transform.shape, found.transform.dtype) == ((3, 4), np.float32)


@pytest.mark.parametrize("loss", ["mse", "mi", lambda a, b: tk.mean(tk.abs(a - b))])
def test_every_loss(loss):
    fixed = warped3d(BODY, TRUTHS["rigid"])
    found = image.register3d(BODY, other_modality(fixed) if loss == "mi" else fixed, loss=loss)
    assert corner_error3d(found, TRUTHS["rigid"], BODY.shape) < 0.3


@pytest.mark.parametrize("unit", [1, 1e-7])
def test_thick_slices_of_another_shape_move_rigidly_in_the_spacings_unit(unit):
    spacing, shape = np.array([3, 0.8, 0.8]), (17, 64, 60)
    truth = TRUTHS["rigid"] @ np.diag([*spacing[::-1], 1])
    fixed = np.int16(1000 * warped3d(BODY, truth, shape))
    found = image.register3d(BODY, fixed, moving_spacing=unit, fixed_spacing=spacing * unit)
    assert corner_error3d(found, truth, shape) < 0.3
    turn = found.transform.numpy()[:, :3] / spacing[::-1]
    np.testing.assert_allclose(turn @ turn.T, np.eye(3), atol=1e-5)
    aligned = image.transform3d(BODY * 1000, found.transform, output_shape=shape)
    assert np.abs(aligned.numpy() - fixed).mean() < 15
    back = image.register3d(fixed, BODY, moving_spacing=spacing * unit, fixed_spacing=unit)
    assert corner_error3d(back, np.linalg.inv(truth), BODY.shape) < 0.3


@pytest.mark.parametrize(("degrees", "loss"), [([100, -80, 40], "ncc"), ([0, 0, 180], "mi")])
def test_any_rotation_is_found(degrees, loss):
    truth = motion3d(degrees, [2, -3, 1], BODY.shape)
    fixed = warped3d(BODY, truth)
    found = image.register3d(BODY, other_modality(fixed) if loss == "mi" else fixed, loss=loss)
    assert corner_error3d(found, truth, BODY.shape) < 0.3


def test_a_crop_is_found_anywhere_and_from_a_guess():
    crop, truth = BODY[22:50, 8:36, 10:40], motion3d([0, 0, 0], [10, 8, 22], BODY.shape)
    assert corner_error3d(image.register3d(BODY, crop), truth, crop.shape) < 0.1
    guess = motion3d([3, 0, -2], [12, 6, 21], crop.shape)
    for initial in (guess, guess[:3]):
        assert corner_error3d(image.register3d(BODY, crop, initial=initial), truth, crop.shape) < 0.1


def test_masks_channels_and_batches():
    fixed, allowed = warped3d(BODY, TRUTHS["rigid"]), np.ones(BODY.shape, bool)
    allowed[:, :24] = False
    batch = np.stack([np.where(allowed, x, np.nan) for x in (fixed, organ(seed=1))])[..., None].repeat(2, -1)
    found = image.register3d(BODY, batch, fixed_mask=allowed)
    assert (found.converged.tolist(), found.transform.shape) == ([True, False], (2, 3, 4))
    np.testing.assert_allclose(found.transform.numpy()[0], TRUTHS["rigid"][:3], atol=0.15)


def test_a_ball_does_not_fix_a_rotation(rng):
    ball = np.exp(-((np.linalg.norm(np.indices((40,) * 3) - 19.5, axis=0) / 11) ** 6))
    moving, fixed = (x + rng.normal(0, 0.02, x.shape) for x in (ball, np.roll(ball, 2, 0)))
    assert "too little detail" in image.register3d(moving, fixed).message
    assert image.register3d(moving, fixed, "translation").converged


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "homography"}, "model must be one of"),
        ({"moving": BODY[0]}, "moving must have rank"),
        ({"fixed": BODY[:4]}, "fixed must be at least 8 voxels"),
        ({"moving_spacing": (1, 1)}, "moving_spacing must be one size above 0"),
        ({"fixed_spacing": (1, 0, 1)}, "fixed_spacing must be one size above 0"),
        ({"fixed_spacing": 1e-6}, "the spacings must be in one unit"),
        ({"initial": np.ones((4, 4))}, "initial must be a finite affine"),
        ({"moving_mask": BODY[0]}, "moving_mask must have its image's shape"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match="register3d: " + message):
        image.register3d(**{"moving": BODY, "fixed": BODY, **options})
