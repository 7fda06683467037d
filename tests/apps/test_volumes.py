"""Volume jobs. Small budgets cut even these small volumes along every axis."""

import errno
import os
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pictures import command, command_line, noise, tree

import tensorkit as tk
from tensorkit.batch import AvgPool, Blur3d, MaxPool, Resize3d, process_volume

pytestmark = pytest.mark.filterwarnings("ignore:the last .* fill no window")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def on_the_whole(volume, steps):
    x = tk.from_numpy(volume.reshape(*volume.shape[:3], -1))
    for step in steps:
        if isinstance(step, Resize3d):
            x = tk.image.resize3d(x, step.size, step.method, antialias=step.antialias)
        elif isinstance(step, Blur3d):
            x = tk.image.gaussian_blur3d(x, step.sigma)
        else:
            pool = tk.avg_pool3d if isinstance(step, AvgPool) else tk.max_pool3d
            x = pool(x, step.size, step.strides or step.size, step.pad)
    return x.numpy().reshape(*x.shape[:3], *volume.shape[3:])


def triples(least, most):
    return st.tuples(*[st.integers(least, most)] * 3)


STEPS = st.one_of(
    *(
        st.builds(pool, triples(1, 4), strides=st.none() | triples(1, 3), pad=st.just("same"))
        for pool in (AvgPool, MaxPool)
    ),
    st.builds(Blur3d, st.tuples(*[st.sampled_from([0, 0.4, 1])] * 3)),
    st.builds(
        Resize3d,
        size=triples(4, 20),
        method=st.sampled_from(["trilinear", "nearest"]),
        antialias=st.booleans(),
    ),
)


@settings(max_examples=25)
@given(
    sides=triples(4, 20),
    channels=st.sampled_from([(), (1,), (3,)]),
    dtype=st.sampled_from(["f4", "u1", ">u2", "i2", "f8"]),
    order=st.sampled_from("CF"),
    steps=st.lists(STEPS, min_size=1, max_size=2),
    share=st.sampled_from([1, 3, 10]),
)
def test_blocks_give_the_bits_of_the_whole(sides, channels, dtype, order, steps, share):
    native = noise((*sides, *channels), np.dtype(dtype).newbyteorder("="))
    np.save("in.npy", native.astype(dtype, order=order))
    budget = 10_000 * share
    while True:
        try:
            shape = process_volume("in.npy", "out.npy", steps, max_memory=budget)
            break
        except tk.batch.UsageError as error:
            assert "max_memory must be at least" in str(error)
            budget *= 4
    result, expected = np.load("out.npy"), on_the_whole(native, steps)
    assert (shape, result.dtype) == (expected.shape, expected.dtype)
    assert_array_equal(result, expected)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("words", "steps"),
    [
        ("--avg-pool 2", [AvgPool(2)]),
        ("--max-pool 3x1x2 --stride 2 --pad same", [MaxPool((3, 1, 2), strides=2, pad="same")]),
        (
            "--resize 40% --antialias --avg-pool 1x2x2",
            [Resize3d(size=(12, 16, 20), antialias=True), AvgPool((1, 2, 2))],
        ),
        ("--resize 50x9x7 --method nearest", [Resize3d(size=(50, 9, 7), method="nearest")]),
        ("--resize 31x20x25 --antialias", [Resize3d(size=(31, 20, 25), antialias=True)]),
        ("--blur 0.5x1x0,7 --max-pool 2", [Blur3d((0.5, 1, 0.7)), MaxPool(2)]),
        ("", []),
    ],
)
def test_the_command(order, words, steps):
    np.save("in.npy", volume := np.asarray(noise((31, 40, 50, 2), "f4"), order=order))
    assert command("volume", "in.npy", "new/out.npy", "--max-memory", "200K", *words.split()) == 0
    assert_array_equal(np.load("new/out.npy"), on_the_whole(volume, steps))


@pytest.mark.parametrize(
    "step",
    [AvgPool(2), MaxPool(2), *(Resize3d(size=(4, 20, 70), antialias=a) for a in (False, True))],
    ids=repr,
)
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_halving_which_has_kernels_of_its_own(step, dtype):
    np.save("in.npy", volume := noise((8, 40, 140, 3), dtype))
    process_volume("in.npy", "out.npy", [step], max_memory="20K")
    assert_array_equal(np.load("out.npy"), on_the_whole(volume, [step]))


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_both_ways(version):
    volume, steps = noise((33, 30, 41, 2), "u2"), [AvgPool(3, strides=2)]
    zarr.create_array(
        "in.zarr", data=volume, chunks=(8, 16, 16, 1), zarr_format=version, attributes={"by": "me"}
    )
    np.save("in.npy", volume)
    for source, target in (("in.zarr", "out.npy"), ("in.npy", "out.zarr"), ("in.zarr", "out.zarr/")):
        process_volume(source, target, steps, max_memory="150k", progress=(progress := Mock()))
        result = np.load(target) if target == "out.npy" else zarr.open(target)
        assert_array_equal(result[...], on_the_whole(volume, steps))
        assert progress.call_args.args == (progress.call_count,) * 2 and progress.call_count > 2
    assert (result.metadata.zarr_format, dict(result.attrs)) == (version, {"by": "me"})
    assert sorted(os.listdir()) == ["in.npy", "in.zarr", "out.npy", "out.zarr"]


@pytest.mark.parametrize("dtype", ["i1", "u4", "?"])
def test_dtypes_that_tensors_lack_are_kept(dtype):
    np.save("in.npy", volume := noise((2, 2, 2), "u1").astype(dtype))
    process_volume("in.npy", "out.npy", [MaxPool(2)])
    assert (np.load("out.npy").dtype, np.load("out.npy").item()) == (dtype, volume.max())


@pytest.mark.parametrize(
    ("dtype", "order"),
    [
        ("f4", "C"),
        ("u1", "F"),
        pytest.param("i2", "C", marks=pytest.mark.slow),
        pytest.param(">f8", "F", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("step", [AvgPool(2), MaxPool(3, strides=1), Resize3d(1.3), Blur3d(0.6)], ids=repr)
def test_arrays_stay_within_the_budget(dtype, order, step):
    np.save("in.npy", np.ones((30, 70, 80), dtype, order))
    process_volume("in.npy", "out.npy", [step])  # loads the kernels' modules, which are not data
    tracemalloc.start()
    try:
        process_volume("in.npy", "out.npy", [step], max_memory="1M")
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_a_remainder_is_reported(capsys):
    np.save("in.npy", np.ones((5, 4, 4), "f4"))
    script = command_line("volume", "in.npy", "out.npy", "--avg-pool", "2")
    job = subprocess.run(script, capture_output=True, text=True, check=True)
    assert job.stderr.startswith("note: the last 1 of the depth fill no window")
    assert job.stdout.startswith("out.npy written, 2x2x2")


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("in.npy ./in.npy", 2, "would overwrite the input"),
        ("in.zarr in.zarr/inner.zarr", 2, "would overwrite the input"),
        ("group.zarr/0 group.zarr", 2, "would overwrite the input"),
        ("in.npy group.zarr", 2, "is not replaced"),
        ("in.npy papers.zarr", 2, "is not replaced"),
        ("in.npy out.png", 2, "must end in"),
        ("group.zarr out.npy", 2, "name an array in it"),
        ("papers.zarr out.npy", 2, "not a Zarr array"),
        ("missing.npy out.npy", 2, "no such file"),
        ("flat.npy out.npy", 2, "DHW or DHWC"),
        ("objects.npy out.npy", 2, "a volume of object"),
        ("in.npy out.npy --avg-pool 9", 2, "does not fit"),
        ("in.npy out.npy --avg-pool 2x2", 2, "expected 2 or 1x2x2"),
        ("in.npy out.npy --blur=-1", 2, "sigma must"),
        ("in.npy out.npy --blur 1x2", 2, "or 0.5x2x2"),
        ("in.npy out.npy --axes tzyx", 2, "names 4 axes, and it has 3"),
        ("in.npy out.npy --axes zzx", 2, "none twice"),
        ("in.npy out.tif --levels 2", 2, "must end in .zarr"),
        ("in.npy out.zarr --levels 5", 2, "at most 4"),
        ("in.npy out.tif --voxel-size 1x2um", 2, "one number above 0, or 3"),
        ("in.npy out.tif --voxel-size 2s", 2, "such as 2x0.5x0.5um"),
        ("in.npy out.npy --resize 0%", 2, "above 0"),
        ("in.npy out.npy --max-memory lots", 2, "such as 256M"),
        ("in.zarr out.npy --max-memory 256", 2, "must be at least 13K"),
        ("in.npy out.npy --resize 999999x999999x999999", 1, "the disk is too full"),
        ("cut.npy out.npy", 1, "cut.npy: the file is truncated"),
        ("papers.zarr/thesis out.npy", 1, "not a .npy file"),
        ("rotten.zarr out.zarr", 1, "rotten.zarr: a chunk is damaged"),
    ],
)
def test_errors_change_nothing(tmp_path, capsys, words, status, message):
    np.save("in.npy", volume := np.ones((8, 8, 8), "f4"))
    np.save("flat.npy", volume[0])
    np.save("objects.npy", volume.astype(object))
    Path("cut.npy").write_bytes(Path("in.npy").read_bytes()[:-1])
    zarr.create_array("in.zarr", data=volume)
    zarr.create_group("group.zarr").create_array("0", data=volume)
    shutil.copytree("in.zarr", "rotten.zarr")
    Path("rotten.zarr/c/0/0/0").write_bytes(b"rot")
    Path("papers.zarr").mkdir()
    Path("papers.zarr/thesis").write_text("years of work")
    before = tree(tmp_path)
    assert command("volume", *words.split()) == status
    assert message in capsys.readouterr().err
    assert tree(tmp_path) == before


@pytest.mark.parametrize("output", ["out.npy", "out.zarr"])
def test_a_job_that_fails_midway_keeps_the_old_output(tmp_path, output):
    def full(done, total):
        raise OSError(errno.ENOSPC, "")

    np.save("in.npy", noise((20, 20, 20)))
    process_volume("in.npy", output, [AvgPool(4)])
    before = tree(tmp_path)
    with pytest.raises(OSError, match="the disk is full"):
        process_volume("in.npy", output, [AvgPool(2)], max_memory="20K", progress=full)
    assert tree(tmp_path) == before


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has nameless files")
@pytest.mark.parametrize("output", ["out.npy", pytest.param("out.zarr", marks=pytest.mark.slow)])
def test_a_killed_job_leaves_no_output_and_a_rerun_no_litter(output):
    np.save("in.npy", noise((20, 20, 20)))
    script = (
        "import os, sys, tensorkit as tk\n"
        "def die(*counts): os.kill(os.getpid(), 9)\n"
        "tk.batch.process_volume('in.npy', sys.argv[1], max_memory='20K', progress=die)"
    )
    assert subprocess.run([sys.executable, "-c", script, output]).returncode == -9
    assert len(os.listdir()) == 1 + output.endswith("zarr") and not os.path.exists(output)
    process_volume("in.npy", output)
    assert sorted(os.listdir()) == ["in.npy", output]
