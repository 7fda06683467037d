import runpy
from pathlib import Path

import pytest
from PIL import Image
from skimage import data

import tensorkit as tk

main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "align.py"))["main"]


@pytest.fixture(autouse=True)
def _backend_restored():
    before = tk.get_backend()
    yield
    tk.set_backend(before)


def test_it_recovers_the_warp_of_a_given_photo_on_the_c_kernels(tmp_path, capsys):
    Image.fromarray(data.coffee()[::3, ::3]).save(tmp_path / "café.png")
    assert main([str(tmp_path / "café.png"), "-o", str(tmp_path / "out.png")]) == 0
    rows = {tuple(line.split()[:2]) for line in capsys.readouterr().out.splitlines()}
    kernels = ["Transform", "TransformMatrixGrad", "ResizeBilinear", "ResizeBilinearGrad"]
    assert rows >= {(name, "cpu") for name in kernels}
    with Image.open(tmp_path / "out.png") as picture:
        assert picture.size == (400, 134)


def test_a_missing_photo_is_a_usage_error(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([str(tmp_path / "none.jpg")])
    assert "none.jpg" in capsys.readouterr().err
