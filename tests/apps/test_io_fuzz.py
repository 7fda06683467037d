import file_fuzzing
import pytest

from tensorkit.io import ImageError


@pytest.mark.parametrize("name", file_fuzzing.PARSERS)
def test_mutated_files_are_rewritten_or_clearly_refused(tmp_path, name):
    if name == "heic":
        pytest.importorskip("pillow_heif")
    outcomes = file_fuzzing.fuzz(name, 0, tmp_path / "input.bin", lambda count: count < 60)
    assert outcomes["rewritten"]
    assert outcomes["refused"] or name in ("exif", "photoshop", "xmp")  # bad metadata costs no pixels


def test_a_slip_in_a_parser_fails_the_run_and_leaves_the_input(tmp_path, monkeypatch):
    monkeypatch.setattr("tensorkit.io.png.COLOR_CHUNK_BYTES", None)
    with pytest.raises(ImageError):
        file_fuzzing.fuzz("png", 0, tmp_path / "input.bin", lambda count: True)
    assert (tmp_path / "input.bin").exists()
