"""Dask arrays, and jobs on a cluster of worker processes on loopback."""

import os
import socket
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from pictures import camera_exif, command, encoded, noise, tree

import tensorkit as tk
from tensorkit import batch

HEIGHTS = noise((3, 2, 2), "f4")

CALLS = [
    (tk.avg_pool, (3, 2, "same")),
    (tk.avg_pool, (2, 3, 7, "ceil")),
    (tk.max_pool, ((4, 2), (1, 5), "valid")),
    (tk.dilation2d, (HEIGHTS, 2, "same", (3, 2))),
    (tk.erosion2d, (HEIGHTS, 1, "same")),
    (tk.image.dilate, (tk.image.disk(4),)),
    (tk.image.erode, ((2, 5),)),
    (tk.image.opening, (4,)),
    (tk.image.closing, (5,)),
    (tk.image.gaussian_blur, ((2.2, 0.6),)),
    (tk.image.gaussian_blur3d, ((0.4, 2.2, 0.6),)),
    (tk.image.box_blur, ((5, 4),)),
    (tk.image.box_blur, ((2, 50),)),
    (tk.image.box_blur, ((12, 3),)),
    (tk.image.median_filter, ((5, 3),)),
    (tk.image.dilate3d, (tk.image.ball(2),)),
    (tk.image.erode3d, ((2, 5, 4),)),
    (tk.image.opening3d, (2,)),
    (tk.image.closing3d, (tk.image.ball(1),)),
    (tk.avg_pool3d, (3, (1, 2, 3), "same")),
    (tk.max_pool3d, (2, 2, "valid")),
    (tk.image.resize3d, ((7, 9, 30),)),
]


@pytest.mark.parametrize(("op", "args"), CALLS, ids=[op.__name__ for op, _ in CALLS])
def test_a_dask_array_gives_the_bits_of_the_whole(op, args):
    x = noise((4, 23, 19, 2), "f4")
    lazy = batch.map_windowed(op, da.from_array(x, ((3, 1), (9, 1, 13), 7, 1)), *args)
    expected = op(x, *args).numpy()
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    assert lazy.npartitions > 4
    assert_array_equal(lazy.compute(scheduler="sync"), expected)


@pytest.mark.parametrize(
    ("op", "shape"),
    [(tk.conv2d, (3, 4, 2, 5)), (tk.depthwise_conv2d, (3, 3, 2, 2)), (tk.conv3d, (2, 3, 3, 2, 3))],
)
def test_convolutions(op, shape):
    x, filter = noise((4, 13, 11, 2), "f4"), tk.tensor(noise(shape, "f4"))
    lazy = batch.map_windowed(op, da.from_array(x, 5), filter, strides=2, pad="same")
    assert_allclose(lazy.compute(scheduler="sync"), op(x, filter, 2, "same"), rtol=1e-5)


def test_results_without_channels_and_their_names():
    x = noise((20, 20))
    lazy = da.from_array(x, 8)
    three, five = (batch.map_windowed(tk.image.dilate, lazy, size) for size in (3, 5))
    assert_array_equal(
        (five - three).compute(), tk.image.dilate(x, 5).numpy() - tk.image.dilate(x, 3).numpy()
    )
    with pytest.raises(ValueError, match="map_windowed: op must be one of"):
        batch.map_windowed(tk.image.rotate, lazy, 7)
    with pytest.raises(ValueError, match=r"map_windowed: .*does not fit"):
        batch.map_windowed(tk.avg_pool, lazy, 21, 1, "valid")


@pytest.fixture(scope="module")
def client():
    import distributed

    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    options["scheduler_kwargs"] = {
        "dashboard_address": "127.0.0.1:0"
    }  # its status pages would take port 8787
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """The job starts in a folder that is not the workers'."""
    monkeypatch.chdir(tmp_path)
    Path("in/sub").mkdir(parents=True)
    for i in range(40):
        format = tk.io.FORMATS[i % 4]
        Path(f"in/sub/{i}.{format}").write_bytes(
            encoded(noise((50, 70, 3), seed=i), format, exif=camera_exif(6))
        )
    Path("in/half.jpg").write_bytes(Path("in/sub/0.jpeg").read_bytes()[:1500])


def killer(client, at):
    """A progress function that kills one of the workers, and a check that it did."""
    client.wait_for_workers(2)
    victim, calls = next(iter(client.run(os.getpid).values())), []

    def progress(*state):
        calls.append(state)
        if len(calls) == at:
            os.kill(victim, 9)

    return (
        progress,
        lambda: len(calls) > 3 * at and victim not in client.run(os.getpid, on_error="ignore").values(),
    )


@pytest.mark.slow
def test_the_command_on_a_cluster(client, photos, capsys):
    words = ["batch", "in", "--resize", "50%", "--rotate", "7", "--dilate", "3", "-o"]
    remote = ["--scheduler", client.scheduler.address]
    assert command(*words, "here") == command(*words, "there", *remote) == 1
    assert capsys.readouterr().err.count("half.jpg: the file is truncated") == 2
    assert tree(Path("there")) == tree(Path("here")) and len(tree(Path("here"))) == 40
    np.save("in.npy", noise((30, 40, 50), "u2"))
    assert command("volume", "in.npy", "in.zarr", "--max-memory", "1M") == 0
    words = ["--resize", "80%", "--avg-pool", "2", "--max-memory", "900K"]
    assert (
        command("volume", "in.npy", "here.npy", *words)
        == command("volume", "in.zarr", "there.npy", *words, *remote)
        == 0
    )
    assert Path("there.npy").read_bytes() == Path("here.npy").read_bytes()
    lazy = batch.map_windowed(tk.avg_pool3d, da.from_zarr(os.path.abspath("in.zarr")), 3, 2, "same")
    assert_array_equal(
        client.compute(lazy).result(),
        tk.avg_pool3d(np.load("in.npy")[..., None], 3, 2, "same").numpy()[..., 0],
    )


@pytest.mark.slow
def test_a_worker_killed_midway_changes_no_image(client, photos):
    steps = [batch.Resize(3), batch.Rotate(7)]
    batch.process_images("in", "here", steps)
    progress, was_killed = killer(client, at=5)
    report = batch.process_images("in", "there", steps, scheduler=client, progress=progress)
    assert was_killed() and (report.written, len(report.failed)) == (40, 1)
    assert tree(Path("there")) == tree(Path("here"))


@pytest.mark.slow
def test_a_worker_killed_midway_changes_no_voxel(client, tmp_path):
    np.save(source := tmp_path / "in.npy", volume := noise((80, 40, 40, 1), "f4"))
    progress, was_killed = killer(client, at=3)
    options = {"max_memory": "60K", "scheduler": client, "progress": progress}
    batch.process_volume(source, tmp_path / "out.npy", [batch.AvgPool(2)], **options)
    assert was_killed()
    assert_array_equal(np.load(tmp_path / "out.npy"), tk.avg_pool3d(volume, 2, 2, "valid"))


@pytest.mark.slow
def test_a_pyramid_from_a_tiff_on_a_cluster(client, tmp_path):
    tifffile.imwrite(
        source := tmp_path / "in.tif", noise((6, 2, 40, 40), "u2"), imagej=True, compression="zlib"
    )
    options = {"steps": [batch.Blur3d(0.5)], "levels": 3, "max_memory": "200K"}
    batch.process_volume(source, tmp_path / "here.zarr", jobs=1, **options)
    batch.process_volume(source, tmp_path / "there.zarr", scheduler=client, **options)
    assert tree(tmp_path / "there.zarr") == tree(tmp_path / "here.zarr")


@pytest.mark.slow
def test_a_scheduler_that_does_not_answer(photos, monkeypatch, capsys):
    monkeypatch.setattr("tensorkit.batch.workers._CONNECT_SECONDS", 0.3)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        assert (
            command("batch", "in", "-o", "out", "--scheduler", "tcp://{}:{}".format(*held.getsockname())) == 1
        )
    assert "no Dask scheduler answers" in capsys.readouterr().err and not Path("out").exists()
