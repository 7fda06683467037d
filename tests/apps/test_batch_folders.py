"""What an image job does to the folders and the process that it shares with others."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest
import threadpoolctl
from pictures import encoded, noise, tree

import tensorkit as tk
from tensorkit import batch
from tensorkit.system import atomic, partials
from tensorkit.system.extension import native

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX links")
PNG = encoded(noise((4, 4, 3)), "png")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(PNG)


def test_a_folder_that_cannot_be_made_fails_only_its_own_files(monkeypatch):
    def mkdir(path, *options, real=os.mkdir):
        if os.path.basename(path) == "a":  # root ignores modes
            raise PermissionError(errno.EACCES, "Permission denied", path)
        real(path, *options)

    put("in/a/1.png", "in/a/sub/2.png", "in/b/3.png")
    monkeypatch.setattr(os, "mkdir", mkdir)
    report = batch.process_images("in", "out")
    cause = f"its output folder cannot be made: {os.path.join('out', 'a')}: Permission denied"
    assert [failure.cause for failure in report.failed] == [cause] * 2
    assert set(tree(Path("out"))) == {"b/3.png"}


@posix
def test_each_link_is_followed_once():
    put(*(f"in/{i}/a.png" for i in range(4)))
    links = [(i, j) for i in range(4) for j in range(4) if i != j]
    for i, j in links:
        os.symlink(f"../{j}", f"in/{i}/to{j}")
    report = batch.process_images("in", "out")
    assert set(tree(Path("out"))) == {f"{i}/a.png" for i in range(4)} | {f"{i}/to{j}/a.png" for i, j in links}
    assert ["already followed" in note for note in report.notes] == [True]


@posix
def test_links_above_the_input_or_into_the_output_are_not_followed():
    put("in/a.png", "beside/b.png", "out/old/c.png")
    os.symlink("..", "in/up")
    os.symlink("../out/old", "in/results")
    assert batch.process_images("in", "out").total == 1


def test_only_the_partial_files_of_dead_writers_are_removed(monkeypatch):
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as dead:
        pass
    with monkeypatch.context() as patch:
        patch.setattr(os, "getpid", lambda: dead.pid)
        abandoned = partials.partial_name("out/x")
    elsewhere, ancient, visible = (
        f"out/{name}{partials.PARTIAL_SUFFIX}" for name in (".0-1-a", ".0-1-b", "mine")
    )
    put("a.png", abandoned, elsewhere, ancient, visible)
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    with atomic.atomic_file("out/slow") as file:
        for name in (file.name, ancient, visible):
            os.utime(name, (0, 0))
        batch.process_images("a.png", "out")
    assert {f"out/{name}" for name in os.listdir("out")} == {"out/a.png", "out/slow", elsewhere, visible}


@pytest.mark.skipif(not native or not native.HAS_OPENMP, reason="the limit is OpenMP's")
def test_a_job_neither_keeps_nor_lifts_a_threadpoolctl_limit():
    put("a.png")
    before, seen = tk.get_num_threads(), []
    tk.set_num_threads(2)
    try:
        with threadpoolctl.threadpool_limits(1):
            batch.process_images("a.png", "out", [lambda x: seen.append(tk.get_num_threads()) or x])
            seen.append(tk.get_num_threads())
        assert (seen, tk.get_num_threads()) == ([1, 1], 2)
    finally:
        tk.set_num_threads(before)
