"""Image jobs on formats that are read but not written."""

import sys
from pathlib import Path

import pytest
from other_formats import heic
from pictures import command, encoded, noise, opened, smooth, tree
from PIL import Image

from tensorkit.batch import process_images

PHOTO = smooth(16, 24)
FRAMES = [Image.fromarray(noise((4, 4), seed=n)) for n in range(2)]
ANIMATION = encoded(FRAMES[0], "gif", save_all=True, append_images=FRAMES[1:])


@pytest.fixture(autouse=True)
def _in_a_folder_of_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


def put(name, format):
    if format == "heic":
        pytest.importorskip("pillow_heif")
    Path("in", name).write_bytes(heic(PHOTO) if format == "heic" else encoded(PHOTO, format))


@pytest.mark.parametrize("format", ["avif", "bmp", "gif", "heic"])
def test_they_need_a_format(format, capsys):
    put(name := f"a.{format.upper()}", format)
    put("b.png", "png")
    assert command("batch", "in", "-o", "walked") == 0 and set(tree(Path("walked"))) == {"b.png"}
    assert (
        f"passed over, as {format.upper()} cannot be written: choose a format (--format)"
        in capsys.readouterr().err
    )
    assert command("batch", f"in/{name}", "in/b.png", "-o", "named") == 1
    assert "--format" in capsys.readouterr().err and set(tree(Path("named"))) == {"b.png"}
    assert command("batch", "in", "-o", "out", "--format", "jpg", "--resize", "50%") == 0
    assert opened("out/a.jpg").size == (12, 8)


def test_they_give_way_to_an_input_with_the_same_stem():
    files = {
        "a.avif": "avif",
        "a.jpg": "jpeg",
        "b.bmp": "bmp",
        "b.gif": "gif",
        "c.bmp": "png",
        "d.jpg": "avif",
    }
    for name, format in files.items():
        put(name, format)
    report = process_images("in", "out", format="jpeg")
    assert set(tree(Path("out"))) == {"a.avif.jpg", "a.jpg", "b.bmp.jpg", "b.gif.jpg", "c.bmp.jpg", "d.jpg"}
    assert list(report.notes.values()) == [3]
    Path("out/a.avif.jpg").unlink()
    report = process_images("in", "out", format="jpeg", skip_existing=True)
    assert (report.written, report.skipped) == (1, 5)


def test_one_whose_spare_name_is_taken_fails_alone():
    for name, format in {"a.bmp": "bmp", "a.png": "png", "a.bmp.png": "png"}.items():
        put(name, format)
    report = process_images("in", "out", format="png")
    assert report.written == 2 and [Path(failure.source).name for failure in report.failed] == ["a.bmp"]


def test_an_animation_is_passed_over_in_a_folder_and_fails_when_named():
    Path("in/a.gif").write_bytes(ANIMATION)
    report = process_images("in", "out", format="png")
    assert report.passed_over == 1 and "animation" in next(iter(report.notes))
    assert "animation of 2 frames" in process_images("in/a.gif", "out", format="png").failed[0].cause
    assert not tree(Path("out"))


def test_a_damaged_one_fails():
    Path("in/a.heic").write_bytes(b"<html>")
    Path("in/._a.heic").write_bytes(b"\0\5\x16\7")
    (failure,) = process_images("in", "out", format="png").failed
    assert "it is not a JPEG" in failure.cause


def test_without_the_heic_extra_the_rest_go_on(monkeypatch):
    put("a.heic", "heic")
    put("b.bmp", "bmp")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    report = process_images("in", "out", format="png")
    (note,) = report.notes
    assert report.written == 1 and note.startswith("passed over, as it needs") and "pillow-heif" in note
    assert "pip install" in process_images("in/a.heic", "out", format="png").failed[0].cause
