"""Options and paths as people type them, and as Windows shells pass them on."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import text_fuzzing
from pictures import command, encoded, noise, pixels, tree

import tensorkit as tk
from tensorkit import batch
from tensorkit.batch.spelling import SpellingError, memory_size
from tensorkit.cli import arguments, paths, values, words

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX names, links or signals")
PNG = encoded(noise((8, 12, 3)), "png")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(PNG)


@pytest.mark.parametrize(
    ("parse", "expected", "spellings"),
    [
        (values.image_size, (0.5, (), ""), "50%|50 %| 50%%|'50%'|50,0%|50 Percent|\uff15\uff10\uff05"),
        (values.image_size, (0.125, (), ""), "12.5%|12,5 %|1/8"),
        (
            values.image_size,
            (None, (1920, 1080), ""),
            "1920X1080|1920 \xd7 1080|1920*1080|1,920x1,080|1920px x 1080px|1920x1080 pixels|1920,1080",
        ),
        (values.image_size, (None, (800, None), ""), "800x|800 x|800px x"),
        (
            values.volume_size,
            (None, (4, 256, 256), ""),
            "4x256x256|4,256,256|(4, 256, 256)|4 \xd7 256 \xd7 256",
        ),
        (values.longer_side, 1600, "1600|1,600|1 600|1600px|1600x1600|1600.0"),
        (values.angle, (-7.5, ""), "-7.5|\u22127.5|\u20137,5|-7.5\xb0|-7.5 deg|-75e-1"),
        (values.sigma, 0.125, "0.125|0,125|.125|+0.125 px"),
        (values.footprint, (2.5, ""), "disk:2.5|Disk: 2,5|disc 2.5|disk(2.5)"),
        (values.footprint, ((3, 5), ""), "5x3|5,3|5 X 3"),
        (values.quality, 85, "85|85%|85.0"),
        (
            values.pixel_count,
            1_500_000,
            "1.5M|1,5m|1.5 MP|1.5 megapixels|1500k|1,500,000|1.500.000|1.5e6|1500x1000",
        ),
        (values.pixel_count, 1_001_000, "1.001M|1_001_000|1001,000|10,01,000"),
        (memory_size, 3 << 29, "1.5G|1,5 GB|1.5GiB|1.5Gi|1.5 gigabytes|1536m|1 536 Mo|1,610,612,736"),
        (lambda text: values.choice(tk.io.FORMATS, text), "jpeg", "jpeg|JPG|.jpg|*.JPG|image/jpeg"),
        (lambda text: values.choice(("nearest",), text), "nearest", "Nearest|nearest-neighbour|NN"),
    ],
)
def test_spellings_with_one_meaning(parse, expected, spellings):
    for text in spellings.split("|"):
        assert parse(text) == expected, text


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (values.pixel_count, "1,500k", "write 1500 or 1.500"),
        (memory_size, "1,024M", "write 1024 or 1.024"),
        (values.sigma, "1,250", "write 1250 or 1.250"),
        (values.longer_side, "2.000", "for thousands, write 2000"),
        (values.image_size, "0.5", "write 50%"),
        (values.image_size, "1,5", "write 150%"),
        (values.image_size, "800", "800x for a width"),
        (values.image_size, "2\xb2x4", "expected 50%"),
        (values.image_size, "8.5x11", "expected 50%"),
        (values.volume_size, "2x", "write 200%"),
        (values.longer_side, "800x600", "the longer side"),
        (values.quality, "0.9", "did you mean 90"),
        (values.pixel_count, "1,2,3", "expected a number of pixels"),
        (memory_size, "-1G", "such as 256M"),
        (values.count, "9" * 5000, "at most 100 characters"),
    ],
)
def test_other_spellings_are_refused_with_the_remedy(parse, text, message):
    with pytest.raises(SpellingError, match=message):
        parse(text)


@pytest.mark.parametrize(
    ("typed", "note", "shape"),
    [
        ("--resize 2x", "write 200%", (1, 2)),
        ("--resize x2", "write 200%", (2, 3)),
        ("--resize 0.5x", "taken as 50%", (4, 6)),
        ("--resize 0.5%", "did you mean 50%", (1, 1)),
        ("--rotate 1.5708", "write 90", (8, 12)),
        ("--dilate 1", "changes nothing", (8, 12)),
        ("--erode 2,5", "2 wide and 5 high", (8, 12)),
        ("--expand", "does nothing without --rotate", (8, 12)),
    ],
)
def test_a_likely_slip_gets_a_note(capsys, typed, note, shape):
    put("a.png")
    assert command("batch", "a.png", "-o", "out", "--quiet", *typed.split()) == 0
    assert note in capsys.readouterr().err and pixels("out/a.png").shape[:2] == shape


@pytest.mark.parametrize(
    "typed",
    [
        "batch a -o out --resize 24 x 16 --rotate -7,5\xb0 --max-pixels 2 MP",
        "Batch a \u2013o out \u2014resize=24x16 \u2013\u2013ROTATE \u22127.5 --max_pixels 2M",
        "batch a -O out -resize '24x16' --rotate -75e-1 --method Linear --max-pixels 2e6",
    ],
)
def test_restyled_and_split_options(typed):
    args = arguments.parse(arguments.parser(), typed.split())
    assert [make(args) for make in args.steps] == [batch.Resize(width=24, height=16), batch.Rotate(-7.5)]
    assert (args.inputs, args.output, args.max_pixels) == (["a"], "out", 2_000_000)


def test_a_file_is_never_taken_for_part_of_an_option():
    put("x/a.png", "\u2013o")
    args = arguments.parse(arguments.parser(), ["batch", "--fit", "24", "x", "\u2013o", "-o", "out"])
    assert args.inputs == ["x", "\u2013o"]


@pytest.mark.parametrize(
    ("passed", "meant"),
    [
        (["in", "-o", 'my out"'], ["in", "-o", "my out"]),
        (['my in" -o out --fit 9'], ["my in", "-o", "out", "--fit", "9"]),
        (['my in" -o my', 'out"', "--fit", "9"], ["my in", "-o", "my out", "--fit", "9"]),
        (['my in" -o my', "out --fit 9"], ["my in", "-o", "my out", "--fit", "9"]),
        (['in" -o out"'], ["in", "-o", "out"]),
        (["'my", "in'", "-o", "\u201cout\u201d"], ["my in", "-o", "out"]),
        (["'90s", "-o", "kids'"], ["'90s", "-o", "kids'"]),
        (["in", "-o", '12" prints'], ["in", "-o", '12" prints']),
    ],
)
def test_quotes_that_a_windows_shell_leaves(passed, meant):
    assert words.unquoted(passed) == meant


@posix
@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("in/*.png", ["in/a.png", "in/b[1].png"]),
        ("in/?.{png,jpg}", ["in/a.png", "in/c.jpg"]),
        ("in/[ac].*", ["in/a.png", "in/c.jpg"]),
        ("in/b[1]*", ["in/b[1].png"]),
        ("in/**/d.png", ["in/x [2]/d.png"]),
        ("in/x [2]/*", ["in/x [2]/d.png"]),
        ("odd/*.png", ["odd/*.png"]),
        ("o*", ["odd"]),
        ("%PHOTOS%/a.png", ["in/a.png"]),
        ("$env:PHOTOS/c.*", ["in/c.jpg"]),
        ("~/a.png\r", ["in/a.png"]),
    ],
)
def test_patterns(monkeypatch, pattern, expected):
    put(
        "in/a.png",
        "in/b[1].png",
        "in/c.jpg",
        "in/.e.png",
        "in/x [2]/d.png",
        "odd/*.png",
        "odd/a.png",
        "out/a.png",
    )
    os.symlink("..", "in/x [2]/.up")
    os.symlink(".", "in/loop")
    monkeypatch.setenv("HOME", "in")
    monkeypatch.setenv("PHOTOS", "in")
    assert paths.matches(pattern, excluded="out") == expected


def test_every_command_expands_its_paths(tmp_path, monkeypatch, capsys):
    put("home/in/a.png", "home/in/b.png")
    np.save("home/scan 1.npy", np.ones((2, 2, 2)))
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    assert command("batch", '~/in/*.png" -o ~/out"') == 0
    assert command("volume", "~/scan*.npy", "~/out/v.npy") == 0
    assert set(tree(Path("home/out"))) == {"a.png", "b.png", "v.npy"}
    for typed, message in [
        ("align ~/in/*.png ~/in/a.png -o c.png", "matches 2 names"),
        ("batch ~/*.gif -o out", "none matches"),
        ("volume ~/scan* *.zarr", "cannot have a wildcard"),
    ]:
        assert command(*typed.split()) == 2 and message in capsys.readouterr().err
    assert os.listdir() == ["home"]
    put("~/a.png")
    assert paths.output("~/new") == "~/new"
    with pytest.raises(batch.UsageError, match="is a URL"):
        paths.output("scheme://out.zarr")


@pytest.mark.parametrize(("method", "interpolation"), [("nearest", "nearest"), ("bicubic", "bilinear")])
def test_only_method_nearest_governs_rotation(method, interpolation):
    put("a.png")
    assert command("batch", "a.png", "-o", "out", "--rotate", "10", "--method", method) == 0
    expected = tk.image.rotate(pixels("a.png"), 10, interpolation=interpolation)
    np.testing.assert_array_equal(pixels("out/a.png"), expected)


@posix
def test_a_signal_that_a_library_swallows_still_stops_the_job(monkeypatch):
    def advance(self, done, total):
        if done == 1:
            with pytest.raises(KeyboardInterrupt):
                signal.raise_signal(signal.SIGTERM)

    np.save("in.npy", noise((20, 20, 20)))
    monkeypatch.setattr("tensorkit.cli.terminal.Terminal.advance", advance)
    assert command("volume", "in.npy", "out.npy", "--max-memory", "20K") == 128 + signal.SIGTERM
    assert os.listdir() == ["in.npy"]


@posix
@pytest.mark.parametrize("inputs", [20, pytest.param(150, marks=pytest.mark.slow)])
def test_the_parsers_survive_fuzzing(inputs):
    line = [sys.executable, text_fuzzing.__file__, "--inputs", str(inputs), "--seed", str(inputs)]
    variables = {**os.environ, "PYTHONPATH": str(Path(tk.__file__).parents[1])}
    done = subprocess.run(line, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.splitlines() == [f"{name}: {inputs} inputs" for name in text_fuzzing.PARSERS]


def test_an_unknown_option_points_to_its_commands_help(capsys):
    assert command("batch", "in", "-o", "out", "--crop", "9x9") == 2
    assert capsys.readouterr().err.endswith("arguments: --crop 9x9\nSee `tensorkit batch --help`.\n")
