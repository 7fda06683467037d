"""examples/straighten.py. The window's test needs a display, such as `xvfb-run` gives."""

import importlib.util
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import tensorkit as tk

tkinter = pytest.importorskip("tkinter")


@pytest.fixture(scope="module")
def straighten():
    spec = importlib.util.spec_from_file_location("app", Path(__file__).parents[2] / "examples/straighten.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize(("channels", "dtype"), [(1, "uint16"), (2, "uint8"), (3, "uint8"), (4, "uint16")])
def test_an_upright_frame_saves_exactly_its_pixels(straighten, tmp_path, rng, channels, dtype):
    pixels = rng.integers(1, np.iinfo(dtype).max, (40, 60, channels), dtype)
    tk.io.write_image(tmp_path / "in.png", pixels)
    photo = straighten.load(tmp_path / "in.png")
    assert (photo.draft.shape, photo.draft.dtype) == ((40, 60, 3), np.uint8)
    straighten.save(photo, straighten.START, tmp_path / "out.png")
    np.testing.assert_array_equal(tk.io.read_image(tmp_path / "out.png"), pixels[4:36, 6:54])


def test_dragging_a_corner_redraws_off_the_ui_thread(straighten, tmp_path, rng, monkeypatch):
    try:
        app = straighten.App()
    except tkinter.TclError:
        pytest.skip("needs a display")
    errors, threads, warp = [], set(), tk.image.transform
    app.worker.on_error = errors.append
    monkeypatch.setattr(
        tk.image, "transform", lambda *a, **k: threads.add(threading.get_ident()) or warp(*a, **k)
    )

    def settle():
        app.update()
        while app.worker.busy:
            time.sleep(0.005)
            app.update()

    def drag(corner, to):
        x, y = app.handles()[corner].astype(int)
        app.source.event_generate("<Button-1>", x=x, y=y)
        x, y = (app.source.origin + np.multiply(to, app.source.extent)).astype(int)
        app.source.event_generate("<B1-Motion>", x=x, y=y)
        settle()

    try:
        tk.io.write_image(tmp_path / "in.png", rng.integers(0, 255, (200, 400, 3), "uint8"))
        app.open(tmp_path / "in.png")
        settle()
        assert app.status["text"].startswith("320 x 160")
        first = app.result.picture
        drag(1, (1, 0.1))
        assert app.status["text"].startswith("360 x 16") and app.result.picture is not first
        assert len(threads) == 1 and threading.get_ident() not in threads
        drag(1, (0.3, 0.8))
        assert "no dent" in app.status["text"] and app.save_button.instate(["disabled"])
        assert not errors
        (tmp_path / "bad.jpg").write_bytes(b"not a photo")
        app.open(tmp_path / "bad.jpg")
        settle()
        assert "bad.jpg" in str(errors[0])
    finally:
        app.destroy()
