"""`tensorkit align` with each model and loss, with masks, and on volumes."""

import os
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import tifffile
import zarr
from pictures import command, tree
from scipy import ndimage

import tensorkit as tk
from tensorkit.batch import UsageError, align_images, process_volume

pytestmark = pytest.mark.filterwarnings("ignore:.* does not keep the")
PHOTO = skimage.data.camera()[80:240, 160:320]
INSIDE = (slice(5, -5),) * 3


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def scene():
    smooth = ndimage.gaussian_filter(np.random.default_rng(0).random((48, 48, 48)), 2)
    return np.uint16(4000 * (smooth - smooth.min()) / np.ptp(smooth))


def printed_matrix(capsys):
    return np.array(capsys.readouterr().out.split("transform:")[1].split(), float)


def error(found, expected):
    return np.abs(np.asarray(found, float) - expected).mean()


def test_a_similarity_between_two_modalities(capsys):
    matrix = [1.05, -0.1, 9, 0.1, 1.05, -3, 0, 0]
    fixed = tk.image.transform(
        PHOTO[..., None], matrix, "bilinear", output_shape=(120, 120), dtype="uint8"
    ).numpy()[..., 0]
    tk.io.write_image("moving.png", PHOTO)
    tk.io.write_image("fixed.png", 255 - fixed)
    assert (
        command("align", "moving.png", "fixed.png", "-o", "out.png", "--model", "similarity", "--loss", "MI")
        == 0
    )
    np.testing.assert_allclose(printed_matrix(capsys), matrix, atol=0.2)
    assert error(tk.io.read_image("out.png").squeeze(), fixed) < 2


def test_masks_choose_which_of_two_motions_counts(capsys):
    fixed = np.hstack([PHOTO[4:132, 3:67], PHOTO[:128, 73:137]])
    tk.io.write_image("moving.png", PHOTO)
    tk.io.write_image("fixed.png", fixed)
    for is_left, shift in ((True, [3, 4]), (False, [9, 0])):
        tk.io.write_image("mask.png", np.uint8(np.tile((np.arange(128) < 64) == is_left, (128, 1))))
        words = "--model", "translation", "--fixed-mask", "mask.png"
        assert command("align", "moving.png", "fixed.png", "-o", "out.png", *words) == 0
        np.testing.assert_allclose(printed_matrix(capsys)[[2, 5]], shift, atol=0.1)
    assert command("align", "moving.png", "fixed.png", "-o", "out.png", "--moving-mask", "mask.png") == 2
    assert "mask.png is 128x128, and moving.png is 160x160" in capsys.readouterr().err


def test_a_dense_field_for_an_image(capsys):
    y, x = np.indices(PHOTO.shape)
    fixed = ndimage.map_coordinates(
        PHOTO, [y + 3 * np.sin(x / 30), x + 2 * np.cos(y / 25)], order=1, mode="nearest"
    )
    tk.io.write_image("moving.png", np.dstack([PHOTO] * 3))
    tk.io.write_image("fixed.png", fixed)
    assert command("align", "moving.png", "fixed.png", "-o", "out.png", "--model", "dense") == 0
    assert capsys.readouterr().out == "out.png written\n"
    assert error(tk.io.read_image("out.png")[5:-5, 5:-5, 1], fixed[5:-5, 5:-5]) < error(PHOTO, fixed) / 4


def test_a_dense_field_beyond_its_own_reach():
    tk.io.write_image("moving.png", PHOTO)
    tk.io.write_image("fixed.png", np.rot90(PHOTO).copy())
    assert align_images("moving.png", "fixed.png", "out.png", model="dense").converged
    assert error(tk.io.read_image("out.png")[5:-5, 5:-5, 0], np.rot90(PHOTO)[5:-5, 5:-5]) < 1


def test_volumes_of_other_formats_units_and_axis_orders(scene, capsys):
    stated = {"axes": "ZCYX", "unit": "um", "spacing": 0.5, "Labels": ["a", "b"] * 48}
    tifffile.imwrite(
        "moving.tif", np.stack([scene, scene // 2], 1), imagej=True, resolution=(2, 2), metadata=stated
    )
    fixed = scene[4::2, 2:42, 5:]
    np.save("fixed.npy", np.float32(fixed.T))
    words = "--fixed-axes", "xyz", "--fixed-voxel-size", "500x500x1000", "nm"
    assert command("align", "moving.tif", "fixed.npy", "-o", "out.zarr", *words) == 0
    np.testing.assert_allclose(printed_matrix(capsys), [1, 0, 0, 5, 0, 1, 0, 2, 0, 0, 2, 4], atol=0.1)
    group = zarr.open_group("out.zarr")
    assert (group["0"].shape, group["0"].dtype) == ((2, *fixed.shape), "u2")
    assert error(group["0"][0][INSIDE], fixed[INSIDE]) < 10 > error(group["0"][1][INSIDE], fixed[INSIDE] // 2)
    (image,) = group.attrs["ome"]["multiscales"]
    assert image["datasets"][0]["coordinateTransformations"][0]["scale"] == [1, 1000, 500, 500]
    assert image["axes"][-1]["unit"] == "nanometer"
    assert [channel["label"] for channel in group.attrs["ome"]["omero"]["channels"]] == ["a", "b"]


@pytest.mark.parametrize(
    "dtype", [">i2", *(pytest.param(name, marks=pytest.mark.slow) for name in ("u4", "f8"))]
)
def test_a_masked_volume_keeps_its_dtype(scene, dtype):
    fixed = scene[2:42, 1:41, 3:43].copy()
    expected, fixed[:, :, :15] = fixed.copy(), scene[:40, :40, :15]
    np.save("moving.npy", scene.astype(dtype))
    np.save("fixed.npy", fixed)
    tifffile.imwrite("mask.tif", np.uint8(np.broadcast_to(np.arange(40) >= 15, fixed.shape)))
    assert align_images(
        "moving.npy", "fixed.npy", "out.npy", model="translation", fixed_mask="mask.tif"
    ).converged
    result = np.load("out.npy")
    assert result.dtype == np.dtype(dtype).newbyteorder("=") and error(result, expected) < 10


def test_a_dense_field_for_a_volume(scene):
    z, y, x = np.indices(scene.shape)
    fixed = ndimage.map_coordinates(
        scene, [z + np.sin(x / 12), y + 1.5 * np.cos(z / 12), x], order=1, mode="nearest"
    )
    np.save("moving.npy", scene)
    np.save("fixed.npy", fixed)
    assert align_images("moving.npy", "fixed.npy", "out.tif", model="dense").converged
    assert error(tifffile.imread("out.tif")[INSIDE], fixed[INSIDE]) < error(scene, fixed) / 4


def test_channels_of_one_slice_are_aligned_as_an_image():
    for name, part in (("moving.tif", PHOTO), ("fixed.tif", PHOTO[4:132, 3:131])):
        tifffile.imwrite(name, np.stack([part, part // 2]), imagej=True, metadata={"axes": "CYX"})
    tk.io.write_image("mask.png", np.full((128, 128), 255, np.uint8))
    assert align_images("moving.tif", "fixed.tif", "out.tif", fixed_mask="mask.png").transform.shape == (8,)
    assert error(tifffile.imread("out.tif"), tifffile.imread("fixed.tif")) < 0.5


def test_one_page_is_an_image_whatever_its_stated_shape():
    tifffile.imwrite("moving.tif", PHOTO[None, ..., None])
    tk.io.write_image("fixed.png", PHOTO[4:132, 3:131])
    assert align_images("moving.tif", "fixed.png", "out.png", model="translation").converged


def test_unrelated_volumes_give_no_output(scene, capsys):
    np.save("moving.npy", scene[:24, :24, :24])
    np.save("fixed.npy", scene[24:, 24:, 24:])
    assert command("align", "moving.npy", "fixed.npy", "-o", "out.npy", "--model", "translation") == 1
    assert "could not be aligned" in capsys.readouterr().err and not os.path.exists("out.npy")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a.npy b.npy -o out.npy --model homography", "is for images"),
        ("a.npy b.npy -o out.png", "must end in .npy"),
        ("a.npy a.npy -o b.npy --fixed-mask b.npy", "would overwrite the input"),
        ("a.npy b.npy -o out.npy --moving-mask b.npy", "b.npy is 9x8x8, and a.npy is 8x8x8"),
        ("sized.tif b.npy -o out.npy", "give it with --fixed-voxel-size"),
        ("sized.tif b.npy -o out.npy --fixed-voxel-size 2", "as in --fixed-voxel-size 2x0.5x0.5um"),
        ("a.npy b.npy -o out.npy --moving-axes tyx", "one volume is aligned at a time"),
        ("a.npy flat.tif -o out.npy", "has only one slice"),
        ("a.npy flat.png -o out.npy", "is a PNG image"),
    ],
)
def test_refusals_change_nothing(tmp_path, capsys, words, message):
    np.save("a.npy", np.ones((8, 8, 8), "u1"))
    np.save("b.npy", np.ones((9, 8, 8), "u1"))
    process_volume("a.npy", "sized.tif", voxel_size="1um")
    for name in ("flat.tif", "flat.png"):
        tk.io.write_image(name, PHOTO)
    before = tree(tmp_path)
    assert command("align", *words.split()) == 2
    assert message in capsys.readouterr().err and tree(tmp_path) == before


def test_volumes_too_large_for_memory_are_refused_unread():
    zarr.create_array("huge.zarr", shape=(10**5,) * 3, chunks=(8,) * 3, dtype="u1", zarr_format=2)
    Path("huge.zarr/0.0.0").write_text("reading this would fail")
    with pytest.raises(UsageError, match="GB of memory, and there is"):
        align_images("huge.zarr", "huge.zarr", "out.zarr")
