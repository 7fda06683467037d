"""The files at both ends of a volume job: their axes and metadata, and what must not be lost."""

import errno
import json
import os
import shutil
import signal
import threading
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal
from pictures import command, noise, tree

from tensorkit.batch import AvgPool, MaxPool, Resize3d, UsageError, process_volume

pytestmark = pytest.mark.filterwarnings("ignore:.* does not keep the")
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX links or signals")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def halved(values, names):
    for axis, name in enumerate(names):
        if name.lower() in "zyx":
            values = np.maximum(*(values.take(range(i, values.shape[axis], 2), axis) for i in (0, 1)))
    return values


@pytest.mark.parametrize(
    ("names", "kind"), [("czyx", "v3"), ("TZYX", "xarray"), ("zcyx", "v3"), ("zyxc", "v3"), ("tczyx", "ome")]
)
def test_channels_and_time_are_never_mixed(names, kind):
    values, source = noise([6 if name.lower() in "zyx" else 2 for name in names], "u2"), "in.zarr/0"
    options = {"zarr_format": 2, "order": "F"} if kind != "v3" else {"dimension_names": list(names)}
    attributes = {"_ARRAY_DIMENSIONS": list(names)} if kind == "xarray" else {}
    chunks = [6 if name.lower() in "zyx" else 1 for name in names]
    zarr.create_array(source, data=values, chunks=chunks, attributes=attributes, **options)
    if kind == "ome":
        image = {"axes": [{"name": name} for name in names], "datasets": [{"path": "0"}]}
        Path("in.zarr/.zattrs").write_text(json.dumps({"multiscales": [image]}))
    expected = halved(values, names)
    for output in ("out.npy", "out.zarr"):
        assert process_volume(source, output, [MaxPool(2)]) == expected.shape
    result = zarr.open_array("out.zarr")
    assert_array_equal(np.load("out.npy"), expected)
    assert_array_equal(result[...], expected)
    assert (
        "".join(result.metadata.dimension_names if kind == "v3" else result.attrs["_ARRAY_DIMENSIONS"])
        == names
    )


@pytest.mark.parametrize(("names", "window"), [("cyx", "1x2x2"), ("yxc", "2x2x1"), ("tcyx", "1x2x2")])
def test_with_two_spatial_axes_steps_leave_the_third(capsys, names, window):
    zarr.create_array("in.zarr", data=(values := noise([4] * len(names))), dimension_names=list(names))
    for spelling in (window, "1x2x2", "2"):
        assert command("volume", "in.zarr", "out.npy", "--max-pool", spelling) == 0
        assert_array_equal(np.load("out.npy"), halved(values, names))
    stored_size = "x".join("2" if side == "2" else "4" for side in window.split("x"))
    for size in (stored_size, "1x2x2", "50%"):
        assert command("volume", "in.zarr", "out.npy", "--resize", size) == 0
        assert np.load("out.npy").shape == halved(values, names).shape
    assert command("volume", "in.zarr", "out.npy", "--avg-pool=3x2x2") == 2
    assert "never mix times or channels: write 1x2x2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("version", "dtype", "fill"), [(3, "f4", np.nan), (3, "i2", -9999), (2, "f8", -1.5), (2, "u1", None)]
)
def test_the_fill_value_is_kept(version, dtype, fill):
    options = {"shape": (4, 2, 2), "chunks": (2, 2, 2), "zarr_format": version}
    zarr.create_array("in.zarr", dtype=dtype, fill_value=fill, **options)[:2] = 5
    process_volume("in.zarr/" + {2: ".zarray", 3: "zarr.json"}[version], "out.zarr", [AvgPool(2)])
    result = zarr.open_array("out.zarr")
    np.testing.assert_equal([result.fill_value, result[...].ravel().tolist()], [fill, [5, fill or 0]])


def test_a_shard_is_not_held_whole():
    values = noise((32, 256, 256), "f4")
    zarr.create_array("in.zarr", data=values, chunks=(32, 32, 32), shards=values.shape, compressors=None)
    steps = [Resize3d(size=(1, 8, 8), method="nearest")]  # one slice, across every chunk
    process_volume("in.zarr", "out.npy", steps)  # loads the modules, which are not data
    tracemalloc.start()
    try:
        process_volume("in.zarr", "out.npy", steps, max_memory="3M")
        assert tracemalloc.get_traced_memory()[1] < 3 << 20
    finally:
        tracemalloc.stop()
    assert_array_equal(np.load("out.npy"), values[16:17, 16::32, 16::32])


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("zarr.json", lambda text: ""),
        ("zarr.json", lambda text: "[]"),
        ("zarr.json", lambda text: '{"zarr_format": 3, "node_type": "array"}'),
        ("zarr.json", lambda text: text.replace("zstd", "unknown")),
        (".zarray", lambda text: text[:40]),
        (".zarray", lambda text: json.dumps({**json.loads(text), "chunks": [0, 2, 2]})),
        (".zarray", lambda text: json.dumps({**json.loads(text), "compressor": {"id": "pickle"}})),
        (".zattrs", lambda text: '{"_ARRAY_DIMENSIONS": ["c", "z", "y", "x"]}'),
    ],
)
def test_damaged_metadata_is_an_error_that_names_the_array(name, edit):
    zarr.create_array("scan.zarr", data=noise((2, 2, 2)), zarr_format=3 if name == "zarr.json" else 2)
    path = Path("scan.zarr", name)
    path.write_text(edit(path.read_text()))
    with pytest.raises(ValueError, match=r"^scan\.zarr: its Zarr metadata is damaged"):
        process_volume("scan.zarr", "out.npy")


@posix
def test_a_chunk_that_links_to_nothing_is_not_read_as_the_fill_value():
    zarr.create_array("in.zarr", shape=(2, 2, 2), dtype="u1", zarr_format=2)
    os.symlink("elsewhere", "in.zarr/0.0.0")
    with pytest.raises(ValueError, match="links to a file that is missing"):
        process_volume("in.zarr", "out.npy")


@pytest.mark.parametrize("change", ["replace", "rewrite", "delete", "chunk", "folder"])
def test_an_input_that_changes_gives_no_mixture(change):
    ones = np.ones((16, 16, 16), "f4")
    source = "in.zarr" if change in ("chunk", "folder") else "in.npy"
    np.save("in.npy", ones)
    np.save("new.npy", 2 * ones)
    os.utime("in.npy", (0, 0))
    array = zarr.create_array("in.zarr", data=ones, chunks=(4, 16, 16))
    act = {
        "replace": lambda: os.replace("new.npy", "in.npy"),
        "rewrite": lambda: np.save("in.npy", 2 * ones),
        "delete": lambda: os.unlink("in.npy"),
        "chunk": lambda: array.__setitem__(-1, 2),
        "folder": lambda: shutil.rmtree("in.zarr"),
    }[change]
    with pytest.raises(ValueError, match=f"^{source}: it changed during the job"):
        process_volume(
            source, "out.npy", max_memory="40K", jobs=1, progress=lambda done, _: done == 1 and act()
        )
    assert not os.path.exists("out.npy")


@pytest.mark.parametrize("stray", ["notes.txt", "2020", "c/0/notes.txt", "labels/zarr.json"])
@pytest.mark.parametrize("when", ["before", "during"])
def test_an_output_that_holds_other_files_is_not_replaced(stray, when):
    def add(*counts):
        Path("out.zarr", stray).parent.mkdir(exist_ok=True)
        Path("out.zarr", stray).write_text("mine")

    np.save("in.npy", noise((2, 2, 2)))
    zarr.create_array("out.zarr", data=np.ones((2, 2, 2)))
    if when == "before":
        add()
    with pytest.raises(UsageError, match="no part of a Zarr array"):
        process_volume("in.npy", "out.zarr", progress=add if when == "during" else pytest.fail)
    assert Path("out.zarr", stray).read_text() == "mine" and zarr.open_array("out.zarr")[...].all()
    assert sorted(os.listdir()) == ["in.npy", "out.zarr"]


def test_a_write_protected_chunk_keeps_its_array(tmp_path, monkeypatch):
    np.save("in.npy", noise((2, 2, 2)))
    zarr.create_array("out.zarr", data=np.ones((2, 2, 2)), zarr_format=2)
    before = tree(tmp_path)
    monkeypatch.setattr(os, "access", lambda path, mode: not path.endswith("0.0.0"))  # root ignores modes
    with pytest.raises(PermissionError, match="write-protected"):
        process_volume("in.npy", "out.zarr")
    assert tree(tmp_path) == before


@posix
def test_a_linked_output_stays_a_link_and_keeps_its_settings():
    np.save("in.npy", values := noise((2, 2, 2)))
    zarr.create_array("real.zarr", data=np.ones((3, 3, 3)))
    Path("real.zarr/.DS_Store").write_text("view")
    os.chmod("real.zarr", 0o750)
    os.symlink("real.zarr", "out.zarr")
    process_volume("in.npy", "out.zarr")
    assert_array_equal(zarr.open_array("real.zarr")[...], values)
    assert os.path.islink("out.zarr") and os.stat("real.zarr").st_mode & 0o777 == 0o750
    assert Path("real.zarr/.DS_Store").read_text() == "view"


def test_two_jobs_for_one_output_both_finish():
    np.save("in.npy", values := noise((4, 4, 4)))
    process_volume(
        "in.npy", "out.zarr", progress=lambda *_: process_volume("in.npy", "out.zarr", [MaxPool(2)])
    )
    assert_array_equal(zarr.open_array("out.zarr")[...], values)


@pytest.mark.parametrize(("renames", "side"), [(1, 3), (2, 2)])
def test_ctrl_c_while_the_folders_are_swapped(monkeypatch, renames, side):
    def rename(old, new, real=os.rename):
        real(old, new)
        done.append(new)
        if len(done) == renames:
            raise KeyboardInterrupt

    np.save("in.npy", np.ones((2, 2, 2)))
    zarr.create_array("out.zarr", data=np.ones((3, 3, 3)))
    done = []
    monkeypatch.setattr(os, "rename", rename)
    with pytest.raises(KeyboardInterrupt):
        process_volume("in.npy", "out.zarr")
    assert zarr.open_array("out.zarr")[...].sum() == side**3 and sorted(os.listdir()) == [
        "in.npy",
        "out.zarr",
    ]


@posix
def test_ctrl_c_while_a_chunk_is_written(monkeypatch):
    async def interrupted(store, key, value, real=zarr.storage.LocalStore.set):
        if key.startswith("c/"):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            time.sleep(0.1)
        await real(store, key, value)
        if key.startswith("c/"):
            written.release()

    np.save("in.npy", np.ones((2, 2, 2)))
    written = threading.Semaphore(0)
    monkeypatch.setattr(zarr.storage.LocalStore, "set", interrupted)
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            process_volume("in.npy", "out.zarr")
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert written.acquire(timeout=60) and os.listdir() == ["in.npy"]


def test_a_zarr_result_that_cannot_fit_is_refused_before_any_work():
    np.save("in.npy", noise((4, 4, 4)))
    with pytest.raises(OSError, match="uncompressed") as caught:
        process_volume("in.npy", "new/out.zarr", [Resize3d(size=[10**6] * 3)], progress=pytest.fail)
    assert caught.value.errno == errno.ENOSPC and os.listdir() == ["in.npy"]


def test_uint64_labels():
    np.save("in.npy", labels := np.arange(2**62, 2**62 + 8, dtype="u8").reshape(2, 2, 2))
    for step in (MaxPool(2), Resize3d(0.5, method="nearest")):
        process_volume("in.npy", "out.npy", [step])
        assert (np.load("out.npy").dtype, np.load("out.npy").item()) == ("u8", 2**62 + 7)
    np.save("in.npy", labels := 2 * labels)
    process_volume("in.npy", "out.npy")
    assert_array_equal(np.load("out.npy"), labels)
    with pytest.raises(ValueError, match=r"only below 2\^63"):
        process_volume("in.npy", "out.npy", [MaxPool(2)])


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_files_of_each_version_with_a_second_array(version):
    with open("in.npy", "wb") as file:
        for values in (first := noise((2, 3, 4)), noise((5,))):
            np.lib.format.write_array(file, values, version)
    with pytest.warns(UserWarning, match="only the first is read"):
        process_volume("in.npy", "out.npy")
    assert_array_equal(np.load("out.npy"), first)


def test_notes_on_what_may_not_be_meant():
    np.save("in.npy", noise((2, 8, 8, 8)))
    with pytest.warns(UserWarning, match="if channels come first"):
        process_volume("in.npy", "out.npy", [MaxPool(2)])
    zarr.create_array(
        "in.zarr", data=noise((4, 4, 4)), dimension_names=list("xyz"), attributes={"resolution": 8}
    )
    with pytest.warns(UserWarning) as notes:
        process_volume("in.zarr", "out.zarr", [MaxPool((1, 2, 2))])
    assert ["stored as x, y, z" in str(notes[0].message), "'resolution'" in str(notes[1].message)] == [
        True
    ] * 2


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.png", "is a PNG image"), ("slices", "such as TIFF slices"), ("in.npz", "unzip it")],
)
def test_other_kinds_of_volume_are_refused_by_name(name, message):
    os.mkdir("slices")
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    tifffile.imwrite("slices/0.tif", noise((2, 8, 8)))
    np.savez("in.npz", noise((2, 8, 8)))
    with pytest.raises(UsageError, match=message):
        process_volume(name, "out.npy")
