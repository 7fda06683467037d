"""image.register_dense and image.register_dense3d."""

import numpy as np
import pytest
import skimage.data
from scenes import bent, field_error, grey, motion3d, organ, other_modality, read_at
from support import running_on

import tensorkit as tk
from tensorkit import image

PHOTO = grey("immunohistochemistry")[:160, :192]
TRUTH = bent(PHOTO.shape, 8)
FIXED = read_at(PHOTO, TRUTH)
OWN = image.grid(PHOTO.shape).numpy()


def local_correlation(a, b):
    a, b = (x - image.box_blur(x, 9) for x in (a, b))
    return -tk.mean(
        image.box_blur(a * b, 9) / tk.sqrt(image.box_blur(a * a, 9) * image.box_blur(b * b, 9) + 1)
    )


LOSSES = {
    "ncc": ("ncc", np.sqrt(FIXED.clip(0)) * np.linspace(1, 2, 192)),
    "mse": ("mse", FIXED),
    "mi": ("mi", other_modality(FIXED)),
    "tiny squares": (lambda a, b: tk.mean((a - b) ** 2) * 1e-6, FIXED),
    "sum of sizes": (lambda a, b: tk.sum(tk.abs(a + b - 255)), 255 - FIXED),
    "ssim": (lambda a, b: -image.ssim(a, b, 255), FIXED),
    "local correlation": (local_correlation, FIXED * 0.5),
}


@pytest.mark.parametrize("name", LOSSES)
def test_every_loss(name):
    loss, fixed = LOSSES[name]
    found = image.register_dense(PHOTO, fixed, loss)
    assert field_error(found, TRUTH) < 0.35
    assert (found.positions.shape, found.positions.dtype) == (TRUTH.shape, np.float32)


@pytest.mark.parametrize("name", ["gravel", "astronaut"])
@pytest.mark.parametrize("loss", ["ncc", "mse"])
def test_shifts_of_a_tenth_of_the_image(name, loss):
    photo = grey(name)
    for truth in (image.grid(photo.shape).numpy() + np.float32([-18, 18]), bent(photo.shape, 25)):
        assert field_error(image.register_dense(photo, read_at(photo, truth), loss), truth) < 0.7


def test_a_stereo_pair_with_the_defaults():
    left, right, disparity = skimage.data.stereo_motorcycle()
    truth = image.grid(disparity.shape).numpy() - disparity.clip(0, 1e3)[..., None] * [1, 0]
    assert field_error(image.register_dense(right, left), truth, np.isfinite(disparity)) < 3


def test_more_smoothness_gives_a_smoother_field(rng):
    noisy = FIXED + rng.normal(0, 10, FIXED.shape)
    fields = [image.register_dense(PHOTO, noisy, smoothness=s).positions.numpy() for s in (0.1, 1, 10)]
    roughness = [np.abs(np.diff(x, 2, 0)).mean() for x in fields]
    assert roughness[0] > 2 * roughness[1] > 4 * roughness[2]
    (a, b), (c, d) = np.gradient(fields[1][..., 1]), np.gradient(fields[1][..., 0])
    assert (a * d - b * c).min() > 0.3  # nothing folds


def test_it_goes_on_from_a_matrix_or_a_field():
    photo = grey("grass")
    matrix = image.rotation_matrix(100, (100, 110))
    numbers = image.matrix_to_3x3(matrix).numpy()
    truth = bent((120, 140), 4) @ numbers[:2, :2].T + numbers[:2, 2]
    fixed = read_at(photo, truth)
    assert not image.register_dense(photo, fixed).converged
    for initial in (matrix, truth + bent((120, 140), 2, seed=1) - image.grid((120, 140)).numpy()):
        assert field_error(image.register_dense(photo, fixed, initial=initial), truth) < 0.3


@pytest.mark.parametrize("loss", ["ncc", "mi", LOSSES["tiny squares"][0]])
def test_the_field_is_filled_in_under_a_mask(loss):
    allowed = np.ones(PHOTO.shape, bool)
    allowed[60:80, 70:95] = False
    found = image.register_dense(PHOTO, np.where(allowed, FIXED, np.nan), loss, fixed_mask=allowed)
    assert field_error(found, TRUTH, ~allowed) < 1
    found = image.register_dense(np.where(allowed, PHOTO, 1e6), FIXED, loss, moving_mask=allowed)
    assert field_error(found, TRUTH) < 0.4


def test_says_why_it_did_not_converge(rng):
    stripes = np.sin(OWN[..., 0] / 3) + rng.normal(0, 0.02, PHOTO.shape)
    for found, message in [
        (image.register_dense(grey("camera")[:160, :192], PHOTO), "not alike"),
        (image.register_dense(grey("gravel")[:160, :192], PHOTO, "mi"), "not alike"),
        (image.register_dense(0 * PHOTO, 0 * PHOTO), "too little detail"),
        (image.register_dense(stripes, stripes), "too little detail"),
        (image.register_dense(PHOTO, PHOTO, initial=OWN + 1000), "overlap too little"),
        (image.register_dense(PHOTO, FIXED, lambda a, b: tk.mean(a) * np.nan), "not finite"),
        (image.register_dense(PHOTO, FIXED, lambda a, b: tk.mean(b)), "does not depend"),
    ]:
        assert not found.converged
        assert message in found.message
        assert np.isfinite(found.positions.numpy()).all()


def test_a_field_that_tears_to_lay_one_coin_on_another_has_not_converged():
    coins = skimage.data.coins()
    own = image.grid(coins.shape).numpy()
    found = image.register_dense(coins, read_at(coins, own + 60 * np.sin(own[..., ::-1] / 101)))
    assert found.score > 0.6
    assert not found.converged
    assert "torn" in found.message


def test_information_does_not_tear_the_field_on_coarse_levels():
    coins = image.resize(skimage.data.coins().astype(np.float32), (256, 324)).numpy()
    own = image.grid(coins.shape).numpy()
    truth = own + 6.4 * np.sin(own[..., ::-1] * 7 / 256)
    assert field_error(image.register_dense(coins, read_at(np.abs(coins - 110), truth), "mi"), truth) < 1


def test_a_mask_may_be_a_small_part_of_the_image():
    photo, mask = skimage.data.gravel(), np.zeros((512, 512), bool)
    mask[200:260, 200:260] = True
    truth = bent(photo.shape, 2)
    assert field_error(image.register_dense(photo, read_at(photo, truth), fixed_mask=mask), truth, mask) < 0.3


def test_an_earlier_result_is_a_start():
    shifted = PHOTO[:, 60:]
    found = image.register(PHOTO, shifted, "translation")
    for register in (image.register, image.register_dense, image.register_dense):
        found = register(PHOTO, shifted, initial=found)
    assert field_error(found, OWN[:, 60:]) < 0.1


@pytest.mark.parametrize("name", LOSSES)
def test_an_image_stays_on_itself(name):
    fixed = 255 - PHOTO if name == "sum of sizes" else PHOTO
    assert field_error(image.register_dense(PHOTO, fixed, LOSSES[name][0]), OWN) < 0.1


def test_a_batch_goes_onto_one_image():
    found = image.register_dense(np.stack([PHOTO, PHOTO[::-1]])[..., None], FIXED)
    assert (found.converged.tolist(), found.positions.shape) == ([True, False], (2, *TRUTH.shape))
    assert image.register_dense(np.zeros((0, 32, 32, 3)), FIXED).positions.shape == (0, *TRUTH.shape)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["numpy", "opencl"])
def test_runs_on_the_other_backends(name):
    photo, truth = PHOTO[:64, :64], bent((64, 64), 2)
    with running_on(name), tk.profile() as p:
        found = image.register_dense(photo, read_at(photo, truth))
    assert field_error(found, truth) < 0.35
    assert {record.backend for record in p.kernels} == {name}


@pytest.mark.parametrize("loss", ["ncc", "mi", LOSSES["tiny squares"][0]])
def test_a_volume(loss):
    body = organ()
    truth = bent(body.shape, 3)
    fixed = read_at(body, truth)
    found = image.register_dense3d(body, other_modality(fixed) if loss == "mi" else fixed, loss)
    assert field_error(found, truth, fixed > 1) < 0.4


def test_thick_slices_after_a_rigid_registration():
    body, spacings = organ(), {"moving_spacing": 0.5, "fixed_spacing": (1, 0.5, 0.5)}
    turn = motion3d([10, 0, 30], [1, 2, 0], body.shape)
    truth = (bent(body.shape, 2) @ turn[:3, :3].T + turn[:3, 3])[::2]
    fixed = read_at(body, truth)
    rigid = image.register3d(body, fixed, **spacings)
    found = image.register_dense3d(body, fixed, initial=rigid.transform, **spacings)
    assert field_error(found, truth, fixed > 1) < 0.4


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"smoothness": 0}, ValueError, "smoothness must be from"),
        ({"smoothness": np.nan}, ValueError, "smoothness must be"),
        ({"loss": "l2"}, ValueError, "loss must be"),
        ({"loss": lambda a, b: a - b}, TypeError, "loss must return a Tensor that holds one float"),
        ({"initial": OWN[1:]}, ValueError, "initial must be a matrix, or positions of shape"),
        ({"initial": OWN * np.nan}, ValueError, "initial must be finite"),
        ({"moving": PHOTO * np.nan}, ValueError, "moving must be finite"),
        ({"max_iterations": 0}, ValueError, "max_iterations must be at least 1"),
    ],
)
def test_bad_input_is_named(options, error, message):
    with pytest.raises(error, match="register_dense: " + message):
        image.register_dense(**{"moving": PHOTO, "fixed": FIXED, **options})
