import errno
import os
import stat
import subprocess
import sys

import pytest

from tensorkit.system import atomic, extras

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions, links and limits")


@pytest.fixture(params=["nameless", "named", "copied"])
def folder(request, tmp_path, monkeypatch):
    """Each way that a file can come by its name."""

    def no_links(*args, **kwargs):
        raise OSError(errno.EPERM, "no hard links")

    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    if request.param == "copied":
        monkeypatch.setattr(os, "link", no_links)
    return tmp_path


def write(path, data):
    with atomic.atomic_file(path) as file:
        file.write(data)


def test_a_file_appears_only_when_whole(folder):
    path = folder / ("n" * 100)
    with atomic.atomic_file(path) as file:
        file.write(b"whole")
        file.flush()
        assert not path.exists()
    assert path.read_bytes() == b"whole"
    assert list(folder.iterdir()) == [path]


def test_an_interruption_keeps_the_old_file(folder):
    write(folder / "a", b"old")
    with pytest.raises(KeyboardInterrupt), atomic.atomic_file(folder / "a") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {"a": b"old"}


@posix
def test_permissions_and_links_are_as_with_open(folder):
    write(folder / "a", b"1")
    (folder / "plain").write_bytes(b"1")
    assert (folder / "a").stat().st_mode == (folder / "plain").stat().st_mode
    (folder / "a").chmod(0o640)
    (folder / "link").symlink_to("a")
    write(folder / "link", b"2")
    assert (folder / "link").is_symlink()
    assert (folder / "a").read_bytes() == b"2"
    assert stat.S_IMODE((folder / "a").stat().st_mode) == 0o640


@posix
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write(tmp_path / "pipe", b"through")
    assert os.read(reader, 99) == b"through"
    os.close(reader)


def test_errors_name_the_file_that_was_asked_for(folder):
    with pytest.raises(FileNotFoundError) as caught:
        write(folder / "missing" / "a", b"")
    assert caught.value.filename == str(folder / "missing" / "a")
    with pytest.raises(OSError, match="the disk is full") as caught, atomic.atomic_file(folder / "a"):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert caught.value.errno == errno.ENOSPC
    assert not list(folder.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has nameless files")
def test_a_killed_writer_leaves_nothing(tmp_path):
    script = (
        "import os, sys; from tensorkit.system.atomic import atomic_file\n"
        "with atomic_file(sys.argv[1]) as f: f.write(b'x'); f.flush(); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "a"]).returncode == -9
    assert not list(tmp_path.iterdir())


def test_a_missing_package_gives_a_command_that_names_the_packages(monkeypatch):
    monkeypatch.setitem(extras.EXTRAS, "toy", ("absent_one", "absent_two"))
    assert extras.require("os.path", "f") is os.path
    with pytest.raises(ImportError, match=r"(?s)^f: needs absent_one, .* -m pip install absent_one$"):
        extras.require("absent_one.inner", "f")
    with pytest.raises(ImportError, match=r"(?s)the toy extra.* -m pip install absent_one absent_two$"):
        extras.require("absent_one", "f", "toy")
