"""image.register."""

import tracemalloc

import numpy as np
import pytest
import skimage.data
from scenes import corner_error, corners, grey, other_modality, warped
from scipy import ndimage
from support import running_on

import tensorkit as tk
from tensorkit import image

PHOTOS = ["astronaut", "camera", "brick", "gravel", "immunohistochemistry"]  # all 512x512


def homography(rng, shape, distance):
    angles = rng.uniform(0, 2 * np.pi, 4)
    moved = corners(shape) + distance * np.stack([np.cos(angles), np.sin(angles)], 1)
    return image.homography_matrix(moved, corners(shape))


@pytest.fixture(scope="module")
def small():
    return image.resize(skimage.data.astronaut(), (150, 170)).numpy()


@pytest.mark.parametrize("name", PHOTOS)
def test_recovers_a_homography_to_a_twentieth_of_a_pixel(name):
    photo = getattr(skimage.data, name)()
    truth = homography(np.random.default_rng(PHOTOS.index(name)), photo.shape, 15)
    assert corner_error(image.register(photo, warped(photo, truth)), truth, photo.shape) < 0.05
    darker = warped(photo, image.invert_matrix(truth)) * 0.6 + 20
    assert corner_error(image.register(darker, photo), truth, photo.shape) < 0.05


TRUTHS = {
    "translation": [1, 0, 4.3, 0, 1, -6.1, 0, 0],
    "rigid": image.rotation_matrix(6, (70, 90)).tolist(),
    "similarity": [1.05, 0.06, -7, -0.06, 1.05, 2, 0, 0],
    "affine": [1.04, 0.03, -4, -0.02, 0.97, 5, 0, 0],
    "homography": [1.04, 0.03, -4, -0.02, 0.97, 5, 2e-4, -1e-4],
}
LOSSES = {"ncc": "ncc", "mse": "mse", "mi": "mi", "function": lambda a, b: tk.mean(tk.sqrt((a - b) ** 2 + 4))}


@pytest.mark.parametrize("model", TRUTHS)
@pytest.mark.parametrize("loss", LOSSES)
def test_every_model_with_every_loss(small, model, loss):
    found = image.register(small, warped(small, TRUTHS[model]), model, LOSSES[loss])
    assert corner_error(found, TRUTHS[model], small.shape) < 0.1
    a, b, _, c, d, _, g, h = found.transform.tolist()
    if model != "homography":
        assert g == h == 0
    if model in ("rigid", "translation"):
        np.testing.assert_allclose([a, b, a * a + b * b], [d, -c, 1], atol=1e-6)
    if model == "similarity":
        np.testing.assert_allclose([a, b], [d, -c], atol=1e-6)
    if model == "translation":
        assert (a, b) == (1, 0)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["ncc", "function"])
@pytest.mark.parametrize("name", ["numpy", "opencl"])
def test_runs_on_the_other_backends(small, name, loss):
    fixed = warped(small, TRUTHS["homography"])
    with running_on(name), tk.profile() as p:
        found = image.register(small, fixed, loss=LOSSES[loss])
    assert corner_error(found, TRUTHS["homography"], small.shape) < 0.1
    assert {record.backend for record in p.kernels} == {name}


def test_copes_with_uneven_light_and_a_covered_part(rng):
    photo = skimage.data.astronaut()[::2, ::2, 1]
    truth = homography(rng, photo.shape, 8)
    moving = warped(photo, image.invert_matrix(truth)) * np.linspace(0.5, 1, 256) + 30
    moving[60:130, 90:170] = skimage.data.gravel()[:70, :80]
    assert corner_error(image.register(moving, photo), truth, photo.shape) < 0.15


def test_a_loss_of_the_callers_can_match_dark_with_bright(small):
    found = image.register(
        255 - small, warped(small, TRUTHS["affine"]), "affine", lambda a, b: tk.mean((a + b - 255) ** 2)
    )
    assert corner_error(found, TRUTHS["affine"], small.shape) < 0.1


def test_a_loss_sees_no_pixel_from_outside(small):
    moving = np.maximum(small, 100)
    fixed = image.transform(moving, image.shift_matrix((12, -9)), "bilinear")  # black where `moving` ends
    darkest = []

    def loss(a, b):
        assert a.shape == b.shape
        assert (a.ndim, a.dtype) == (3, np.float32)
        darkest.append(b.numpy().min())
        return tk.mean((a - b) ** 2)

    assert image.register(moving, fixed, "translation", loss).converged
    assert darkest[-1] > 99


def test_finds_a_far_shift_and_a_crop():
    photo = skimage.data.camera()[::2, ::2]
    found = image.register(photo[:200, :180], photo[50:, 70:], "rigid")
    assert corner_error(found, [1, 0, 70, 0, 1, 50, 0, 0], (206, 186)) < 0.05
    found = image.register(photo, photo[30:130, 90:190], "translation")
    assert corner_error(found, [1, 0, 90, 0, 1, 30, 0, 0], (100, 100)) < 0.05


def test_starts_from_an_initial_guess(small):
    truth, guess = (image.rotation_matrix(degrees, (85, 75)) for degrees in (120, 116))
    fixed = warped(small, truth)
    assert not image.register(small, fixed, "rigid", initial=image.shift_matrix((0, 0))).converged
    assert corner_error(image.register(small, fixed, "rigid", initial=guess), truth, small.shape) < 0.05


@pytest.mark.parametrize("side", [32, pytest.param(128, marks=pytest.mark.slow)])
def test_unrelated_images_do_not_converge(side):
    photos = [image.resize(getattr(skimage.data, name)(), (side, side)).numpy() for name in PHOTOS]
    for i, model in enumerate(TRUTHS):
        found = image.register(photos[i - 1], photos[i], model)
        assert found.converged is False
        assert np.isfinite(found.transform.numpy()).all()
    assert not image.register(photos[1], photos[2], loss=LOSSES["function"]).converged


def test_says_why_it_did_not_converge(small):
    flat, stripes = np.full((64, 64), 7.0), np.tile(np.sin(np.arange(64) / 3), (64, 1))
    fixed = warped(small, TRUTHS["homography"])
    for found, message in [
        (image.register(flat, flat), "no detail"),
        (image.register(flat, small), "not alike"),
        (image.register(stripes, stripes, "translation"), "too little detail"),
        (image.register(small, small, initial=[1, 0, 500, 0, 1, 0, 0, 0]), "overlap too little"),
        (image.register(small, small, initial=[0] * 8), "overlap too little"),
        (image.register(small, fixed, max_iterations=1), "not settled"),
        (image.register(small, fixed, loss=lambda a, b: tk.mean(a) * np.nan), "not finite"),
        (image.register(small, small[1:], loss=lambda a, b: tk.mean(b)), "does not depend"),
    ]:
        assert not found.converged
        assert message in found.message


@pytest.mark.parametrize("loss", ["ncc", "mse", lambda a, b: tk.mean((a - b) ** 2)])
def test_an_image_registers_onto_itself_at_any_scale(small, loss):
    for scale in (1, 1e-6, 1e6):
        x = small * np.float32(scale)
        assert corner_error(image.register(x, x, loss=loss), [1, 0, 0, 0, 1, 0, 0, 0], x.shape) < 1e-2


def test_a_batch_goes_onto_one_image(small):
    found = image.register(np.stack([small[3:140, 2:160], small[::-1][3:140, 2:160]]), small, "translation")
    assert found.converged.tolist() == [True, False]
    np.testing.assert_allclose(found.transform.numpy()[0], [1, 0, -2, 0, 1, -3, 0, 0], atol=0.02)
    assert image.register(np.zeros((0, 32, 32, 3)), small).transform.shape == (0, 8)


GREY = np.eye(32, dtype=np.float32)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"model": "elastic"}, ValueError, "model must be one of"),
        ({"loss": "l1"}, ValueError, "loss must be 'ncc', 'mse', 'mi' or a function"),
        ({"moving_mask": GREY[1:]}, ValueError, r"moving_mask must have its image's shape \(32, 32\)"),
        ({"fixed_mask": 0 * GREY}, ValueError, "fixed_mask leaves no pixel"),
        ({"fixed": GREY * 1j}, TypeError, "fixed must be real"),
        ({"loss": lambda a, b: a - b}, TypeError, "loss must return a Tensor that holds one float"),
        ({"moving": GREY[:8]}, ValueError, "moving must be at least 32 pixels"),
        ({"fixed": np.where(GREY, np.nan, 0)}, ValueError, "fixed must be finite"),
        ({"initial": np.eye(3)}, ValueError, "initial must be eight finite numbers"),
        ({"max_iterations": 0}, ValueError, "max_iterations must be at least 1"),
        (
            {"moving": np.ones((2, 32, 32, 1)), "fixed": np.ones((3, 32, 32, 1))},
            ValueError,
            "moving and fixed",
        ),
    ],
)
def test_bad_input_is_named(options, error, message):
    with pytest.raises(error, match="register: " + message):
        image.register(**{"moving": GREY, "fixed": GREY, **options})


def texture(seed):
    noise = image.gaussian_blur(np.random.default_rng(seed).normal(size=(160, 160)), 3).numpy()
    return 120 + 30 * noise / np.abs(noise).max()


RADIUS = np.hypot(*np.mgrid[-63.5:64, -63.5:64]) / 64
FRAME = np.pad(np.ones((108, 108)), 10)
FRAMES = {
    "black": lambda x: x * FRAME,
    "white": lambda x: np.where(FRAME, x, 255),
    "round": lambda x: x * (RADIUS < 0.9),
    "vignette": lambda x: x * np.cos(0.7 * RADIUS) ** 4,
}


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("loss", ["ncc", "mse"])
def test_a_frame_that_stays_put_gives_no_wrong_answer(frame, loss):
    scene, framed = texture(0), FRAMES[frame]
    still = framed(scene[:128, :128])
    for x, y in [(7, 3), (1, 0), (25, 20)]:
        found = image.register(still, framed(scene[y : y + 128, x : x + 128]), "translation", loss)
        assert not found.converged or np.abs(found.transform.numpy()[[2, 5]] - [x, y]).max() < 0.5
    assert not image.register(still, framed(texture(1)[:128, :128]), "translation", loss).converged
    assert image.register(still, still, "translation", loss).converged


@pytest.mark.parametrize("shift", [0, 4])
def test_shapes_on_a_noisy_background_still_converge(rng, shift):
    scene = np.zeros((140, 140))
    scene[30:70, 40:60] = scene[80:110, 50:120] = 200
    moving, fixed = (scene[:128, at : at + 128] + rng.normal(0, 4, (128, 128)) for at in (0, shift))
    assert (
        corner_error(image.register(moving, fixed, "rigid"), [1, 0, shift, 0, 1, 0, 0, 0], (128, 128)) < 0.1
    )


@pytest.mark.parametrize("loss", LOSSES)
def test_masks_leave_out_a_rim_and_whatever_it_holds(loss):
    scene, field = texture(0), RADIUS < 0.9
    moving, fixed = (
        np.where(field, x, rim) for x, rim in ((scene[:128, :128], 0), (scene[3:131, 7:135], np.nan))
    )
    found = image.register(
        moving, fixed, "rigid", LOSSES[loss], moving_mask=field, fixed_mask=field * np.uint8(255)
    )
    assert corner_error(found, [1, 0, 7, 0, 1, 3, 0, 0], field.shape) < 0.1


def test_a_mask_chooses_between_two_motions():
    near, far, is_left = grey("gravel")[:160, :200], grey("grass")[:160, :200], np.indices((150, 190))[1] < 70
    moving = np.where(is_left, near[:150, :190], far[:150, :190])
    fixed = np.where(is_left, near[4:154, 2:192], far[1:151, 8:198])
    for mask, shift in ((is_left, (2, 4)), (~is_left, (8, 1))):
        found = image.register(moving, fixed, "translation", fixed_mask=mask)
        np.testing.assert_allclose(found.transform.numpy()[[2, 5]], shift, atol=0.05)


def test_a_mask_of_scattered_dead_pixels(rng):
    photo = grey("camera")
    fixed, alive = warped(photo, TRUTHS["affine"]), rng.random(photo.shape) > 0.3
    found = image.register(photo, np.where(alive, fixed, 255), "affine", fixed_mask=alive)
    assert corner_error(found, TRUTHS["affine"], photo.shape) < 0.3


def test_each_image_of_a_batch_has_its_mask():
    scene = texture(0)
    masks = np.stack([RADIUS < 0.9, FRAME > 0])
    fixed = np.stack([scene[3:131, 7:135], scene[5:133, 1:129]]) * masks
    found = image.register(scene[:128, :128], fixed[..., None], "translation", fixed_mask=masks)
    np.testing.assert_allclose(found.transform.numpy()[:, [2, 5]], [[7, 3], [1, 5]], atol=0.05)


@pytest.mark.parametrize("degrees", [5, 140])
def test_mutual_information_matches_two_modalities(rng, degrees):
    photo, truth = grey("astronaut"), image.rotation_matrix(degrees, (120, 135))
    fixed = other_modality(warped(photo, truth)) + rng.normal(0, 4, photo.shape)
    assert corner_error(image.register(photo, fixed, "rigid", "mi"), truth, photo.shape) < 0.3
    assert not image.register(grey("camera"), fixed, "rigid", "mi").converged


@pytest.mark.parametrize(
    ("model", "degrees", "zoom"),
    [("rigid", 77, 1), ("rigid", -178, 1), ("similarity", 215, 0.6), ("similarity", -60, 1.5)],
)
def test_any_rotation_is_found(model, degrees, zoom):
    photo, turn = grey("camera"), image.rotation_matrix(degrees, (140, 115))
    truth = image.compose_matrices(turn, image.scale_matrix(zoom, (128, 128)))
    assert corner_error(image.register(photo, warped(photo, truth), model), truth, photo.shape) < 0.3


@pytest.mark.parametrize("name", ["immunohistochemistry", "grass"])
@pytest.mark.parametrize("off", [(0, 0), (9, -14), (-12, 6)])
def test_tiles_that_overlap_by_a_tenth(rng, name, off):
    photo = grey(name, 1)
    left, right = (x + rng.normal(0, 3, x.shape) for x in (photo[:260, :260], photo[7:267, 234:494]))
    found = image.register(left, right, "translation", initial=[1, 0, 234 + off[0], 0, 1, 7 + off[1], 0, 0])
    assert corner_error(found, [1, 0, 234, 0, 1, 7, 0, 0], right.shape) < 0.1


def test_an_initial_matrix_may_hold_a_large_zoom():
    photo = grey("camera", 1)
    truth = np.float32([4, 0, 1.5, 0, 4, 1.5, 0, 0])
    small = photo.reshape(128, 4, 128, 4).mean((1, 3))
    found = image.register(photo, small, "similarity", initial=np.add(truth, [0, 0, 9, 0, 0, -7, 0, 0]))
    assert corner_error(found, truth, small.shape) < 0.3


def test_a_pattern_that_repeats_needs_a_guess():
    y, x = np.indices((140, 140))
    board = np.float32(np.sin(x / 3) * np.sin(y / 3))
    pair = board[:128, :128], board[2:130, 1:129]
    assert "more than one place" in image.register(*pair, "translation").message
    found = image.register(*pair, "translation", initial=image.shift_matrix((0, 0)))
    assert corner_error(found, [1, 0, 1, 0, 1, 2, 0, 0], (128, 128)) < 0.05


def test_detail_in_one_place_does_not_fix_the_far_corners(rng):
    scene = np.zeros((260, 260))
    scene[30:70, 30:70] = grey("gravel")[:40, :40] - 120
    moving, fixed = (
        ndimage.gaussian_filter(scene, 1.5)[at : at + 256, :256] + rng.normal(0, 2, (256, 256))
        for at in (0, 3)
    )
    assert (
        corner_error(image.register(moving, fixed, "translation"), [1, 0, 0, 0, 1, 3, 0, 0], fixed.shape)
        < 0.3
    )
    assert "too little detail to fix a warp of model 'homography'" in image.register(moving, fixed).message


def test_noise_on_stripes_or_a_ring_is_no_detail(rng):
    stripes, ring = np.sin(np.indices((128, 128))[1] ** 1.3 / 12), np.exp(-(((RADIUS - 0.5) * 12) ** 2))
    for scene, model in ((stripes, "translation"), (ring, "rigid")):
        found = image.register(*(scene + rng.normal(0, 0.1, scene.shape) for _ in range(2)), model)
        assert not found.converged
        assert "too little detail" in found.message


def test_a_long_strip_is_turned_in_little_memory(rng):
    strip = ndimage.gaussian_filter(rng.random((32, 4000)), 2)
    tracemalloc.start()
    try:
        assert image.register(strip, strip[::-1, ::-1], "rigid").converged
        assert tracemalloc.get_traced_memory()[1] < 60e6
    finally:
        tracemalloc.stop()
