"""Image jobs, through the command line."""

import errno
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import tomllib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import skimage.data
import tifffile
from numpy.testing import assert_array_equal
from pictures import (
    PRESS,
    SRGB,
    assert_near,
    camera_exif,
    command,
    command_line,
    encoded,
    noise,
    opened,
    pixels,
    smooth,
    tree,
    wait_until,
)
from PIL import Image, ImageOps

import tensorkit as tk
from tensorkit import batch
from tensorkit.cli.arguments import parser
from tensorkit.system import extras
from tensorkit.system.atomic import PARTIAL_SUFFIX

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's names, links or signals")
PNG = encoded(noise((6, 8, 3)), "png")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(files):
    for name, data in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(data)


def halved(image):
    return image.resize((image.width // 2, image.height // 2), Image.Resampling.BILINEAR)


def test_a_folder_of_awkward_files(capsys):
    palette = Image.fromarray(np.uint8([[0, 1], [0, 1]]))
    palette.putpalette([200, 0, 0, 0, 0, 100])
    ink = Image.frombytes("CMYK", (48, 32), smooth(32, 48, 4).tobytes())
    pages = [Image.fromarray(noise((4 + 2 * i, 6), seed=i)) for i in range(5)]
    deep = np.uint16([[[0, 1000, 65535]] * 2] * 2)
    red_and_clear = np.uint8([[[255, 0, 0, 255], [0, 255, 0, 0]]] * 2)
    tagged = {"exif": camera_exif(6), "icc_profile": SRGB, "dpi": (300, 300)}
    put({
        "in/turned.JPG": encoded(smooth(32, 64), "jpeg", **tagged),
        "in/print/cmyk.jpg": encoded(ink, "jpeg", icc_profile=PRESS),
        "in/palette.png": encoded(palette, "png"),
        "in/clear palette.png": encoded(palette, "png", transparency=1),
        "in/alpha.webp": encoded(red_and_clear, "webp", lossless=True, exact=True),
        "in/d\xe9j\xe0 vu/deep.png": imagecodecs.png_encode(deep),
        "in/deep.tif": imagecodecs.tiff_encode(deep),
        "in/book.tiff": encoded(pages[0], "tiff", save_all=True, append_images=pages[1:]),
        "in/fax.tif": encoded(np.ones((2, 2), bool), "tiff"),
        "in/really a png.jpg": PNG,
        "in/no extension": PNG,
        "in/half.jpg": encoded(noise((64, 64, 3)), "jpeg")[:1800],
        "in/empty.png": b"",
        "in/notes.txt": b"words",
        "in/._turned.JPG": b"\0\5\x16\7",
        "in/camera.NEF": encoded(pages[0], "tiff"),
    })  # fmt: skip
    before = tree(Path("in"))
    assert command("batch", "in", "-o", "out", "--resize", "50%") == 1
    out, err = capsys.readouterr()
    assert out.startswith("11 written, 3 passed over (not images), 2 failed, in ")
    assert sorted(err.replace("\\", "/").splitlines()) == [
        "failed: in/empty.png: the file is empty",
        "failed: in/half.jpg: the file is truncated",
        "note: in/camera.NEF: passed over, as .nef images are not supported",
    ]
    assert tree(Path("in")) == before
    assert set(before) - set(tree(Path("out"))) == {
        "half.jpg",
        "empty.png",
        "notes.txt",
        "._turned.JPG",
        "camera.NEF",
    }
    assert len(tree(Path("out"))) == 11

    turned = opened("out/turned.JPG")
    assert_near(turned, halved(ImageOps.exif_transpose(opened("in/turned.JPG"))), 8)
    assert (turned.size, turned.info["icc_profile"], turned.info["dpi"]) == ((16, 32), SRGB, (300, 300))
    assert 274 not in turned.getexif() and turned.getexif()[271] == "Maker"
    cmyk = opened("out/print/cmyk.jpg")
    assert (cmyk.mode, cmyk.info["icc_profile"]) == ("CMYK", PRESS)
    assert_near(cmyk, halved(ink), 4)
    assert pixels("out/palette.png").tolist() == [[[100, 0, 50]]]
    assert pixels("out/clear palette.png").tolist() == [[[200, 0, 0, 128]]]
    assert pixels("out/alpha.webp").tolist() == [[[255, 0, 0, 128]]]
    for name in ("out/d\xe9j\xe0 vu/deep.png", "out/deep.tif"):
        assert imagecodecs.imread(name).ravel().tolist() == [0, 1000, 65535]
    with tifffile.TiffFile("out/book.tiff") as book:
        for page, original in zip(book.pages, pages, strict=True):
            assert_near(page.asarray(), halved(original), 1)
    assert pixels("out/fax.tif").tolist() == [[255]]
    assert opened("out/really a png.jpg").format == opened("out/no extension").format == "PNG"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--resize 50% --rotate 7 --dilate 3", lambda i, x: i.dilate(i.rotate(i.resize(x, (10, 15)), 7), 3)),
        (
            "--dilate 3 --rotate -7 --resize 50%",
            lambda i, x: i.resize(i.rotate(i.dilate(x, 3), -7), (10, 15)),
        ),
        (
            "--resize 9x4 --resize x8 --method area",
            lambda i, x: i.resize(i.resize(x, (4, 9), "area"), (8, 18), "area"),
        ),
        ("--fit 100 --fit 6", lambda i, x: i.resize(x, (4, 6))),
        ("--rotate 90 --expand", lambda i, x: np.rot90(x)),
        ("--erode 5x3 --blur 1.5", lambda i, x: i.gaussian_blur(i.erode(x, (3, 5)), 1.5)),
        ("--opening 2 --closing disk:2", lambda i, x: i.closing(i.opening(x, 2), i.disk(2))),
    ],
)
def test_steps_are_the_ops_in_the_order_given(words, expected):
    put({"a.png": encoded(image := noise((20, 30, 3)), "png")})
    assert command("batch", "a.png", "-o", "out", *words.split()) == 0
    assert_array_equal(pixels("out/a.png"), expected(tk.image, image))


@pytest.mark.parametrize("dtype", ["i1", "i2", "u4", "f2", "f4", "f8"])
def test_scientific_samples_keep_their_dtype(dtype):
    tifffile.imwrite("a.tif", np.array([[10, 20], [100, 110]], dtype))
    assert command("batch", "a.tif", "-o", "out", "--resize", "50%") == 0
    result = tifffile.imread("out/a.tif")
    assert (result.dtype, result.tolist()) == (dtype, [[60]])


def test_corners_are_black_or_transparent_and_dilation_brightens_cmyk():
    ink = Image.new("CMYK", (9, 9), (0, 0, 0, 255))
    ink.putpixel((4, 4), (0, 0, 0, 0))
    put({"in/ink.tif": encoded(ink, "tiff"), "in/a.png": encoded(np.full((9, 9, 4), 255, np.uint8), "png")})
    assert command("batch", "in", "-o", "out", "--dilate", "3") == 0
    assert (pixels("out/ink.tif")[..., 3] == 0).sum() == 9
    assert command("batch", "in", "-o", "out", "--rotate", "45") == 0
    assert opened("out/ink.tif").convert("RGB").getpixel((0, 0)) == (0, 0, 0)
    white = pixels("out/a.png")
    assert white[0, 0, 3] == 0 and (white[white[..., 3] > 0, :3] == 255).all()


def test_converting(capsys):
    put(
        {
            "in/a.PNG": PNG,
            "in/b.2020": PNG,
            "in/c.jpeg": PNG,
            "in/clear.png": encoded(noise((4, 4, 4)), "png"),
        }
    )
    assert command("batch", "in", "-o", "out", "--format", "jpg") == 1
    assert "clear.png: JPEG cannot hold transparency" in capsys.readouterr().err
    assert command("batch", "in", "-o", "out", "--format", "jpeg", "--allow-loss") == 0
    assert "laid on white" in capsys.readouterr().err
    assert {name: data[:2] for name, data in tree(Path("out")).items()} == dict.fromkeys(
        ["a.jpg", "b.2020.jpg", "c.jpeg", "clear.jpg"], b"\xff\xd8"
    )


def test_the_pixel_limit_holds_for_inputs_and_results(capsys):
    put({"a.png": PNG})
    assert command("batch", "a.png", "-o", "out", "--max-pixels", "47") == 1
    assert "8x6 pixels is past the limit of 47: raise max_pixels (--max-pixels)" in capsys.readouterr().err
    assert command("batch", "a.png", "-o", "out", "--resize", "9999999%") == 1
    assert "would pass the limit of 250,000,000" in capsys.readouterr().err
    assert command("batch", "a.png", "-o", "out", "--max-pixels", "0.048k") == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a -o a", "would overwrite the input"),
        ("a -o a --skip-existing", "would overwrite the input"),
        ("a/x.png -o b/../a", "would overwrite the input"),
        ("a b -o out", "would both be written to"),
        ("a/x.png b/x.png -o out", "would both be written to"),
        ("b -o out --format webp", "would both be written to"),
        ("b c -o out", "both a folder and the output"),
        ("b -o c", "exists and is not a file"),
        ("a -o a/sub", "inside an input folder"),
        ("a -o notes/deeper", "must be a folder"),
        ("a/x.png -o y.png", "the output is a folder"),
        ("a missing -o out", "missing: no such file"),
        ("a -o out --resize 50", "expected 50%"),
        ("a -o out --resize 0%", "above 0"),
        ("a -o out --resize 0x5", "at least 1"),
        ("a -o out --rotate nan", "finite"),
        ("a -o out --blur -1", "sigma"),
        ("a -o out --dilate 0", "expected 3"),
        ("a -o out --dilate disk:99999", "radius"),
        ("a -o out --quality 101", "at most 100"),
        ("a -o out --jobs 0", "above 0"),
        ("a -o out --jobs 2 --scheduler x", "for one machine"),
    ],
)
def test_usage_errors_come_before_any_work(tmp_path, capsys, words, message):
    put(
        dict.fromkeys(
            ["a/0.png", "a/x.png", "a/sub/x.png", "b/x.png", "b/x.tif", "c/x.png/y.png", "notes"], PNG
        )
    )
    before = tree(tmp_path)
    assert command("batch", *words.split()) == 2
    assert message in capsys.readouterr().err
    assert tree(tmp_path) == before and not Path("out").exists()


@linux
@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_output_that_is_another_name_of_an_input(link, capsys):
    put({"in/a.png": PNG, "in/b.png": PNG, "out/other": b""})
    link(os.path.abspath("in/b.png"), "out/a.png")
    assert command("batch", "in", "-o", "out") == 2
    assert "out/a.png would overwrite the input in/b.png" in capsys.readouterr().err


@linux
def test_names_that_differ_in_case_clash_only_on_a_disk_that_folds_it(monkeypatch):
    put({"in/a.png": PNG, "in/A.png": PNG})
    assert command("batch", "in", "-o", "out") == 0
    assert len(tree(Path("out"))) == 2
    monkeypatch.setattr("tensorkit.batch.planning._same_on_disk", lambda folder: True)
    assert command("batch", "in", "-o", "out") == 2


@linux
def test_odd_names_links_and_pipes(capsys):
    names = [
        "-dash.png",
        "new\nline.png",
        "50%s {0} [x]*'\".png",
        os.fsdecode(b"\xff.png"),
        "n" * 251 + ".png",
    ]
    put({**{f"in/{name}": PNG for name in names}, "in/\x1b[31m.png": b"x", "elsewhere/a.png": PNG})
    os.symlink(".", "in/loop")
    os.symlink("../elsewhere", "in/linked")
    os.symlink("nowhere", "in/dead.png")
    os.mkfifo("in/pipe.png")
    assert command("batch", "in", "in/", "-o", "out") == 1
    assert set(tree(Path("out"))) == {*names, "linked/a.png"}
    err = capsys.readouterr().err
    assert "failed: in/\\x1b[31m.png: it is not a JPEG" in err and "failed: in/dead.png: No such file" in err


def test_an_output_inside_the_input_is_not_walked(capsys):
    put({"in/a.png": PNG})
    assert command("batch", "in", "-o", "in/small") == 0
    put({"in/b.png": PNG, "in/small/a.png": b"kept", f"in/small/.old{PARTIAL_SUFFIX}": PNG})
    os.utime(f"in/small/.old{PARTIAL_SUFFIX}", (0, 0))
    assert command("batch", "in", "-o", "in/small", "--skip-existing") == 0
    assert "1 written, 1 skipped, 0 failed" in capsys.readouterr().out
    assert (
        set(tree(Path("in/small"))) == {"a.png", "b.png"} and Path("in/small/a.png").read_bytes() == b"kept"
    )


def test_a_note_that_repeats_is_counted(capsys):
    put({f"in/{i}.gif": b"GIF89a" for i in range(10)})
    assert command("batch", "in", "-o", "out") == 0
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 4 and "for 7 more" in lines[3] and "--format" in lines[3]


def test_files_run_at_once_and_share_the_cores():
    put({f"in/{i}.png": PNG for i in range(4)})
    before, together, seen = tk.get_num_threads(), threading.Barrier(2, timeout=120), []

    def step(image):
        together.wait()
        seen.append((tk.get_num_threads(), tk.get_backend()))
        return 255 - image.numpy()

    with tk.use_backend("numpy"):
        report = batch.process_images(Path("in"), Path("out"), [step], jobs=2)
    assert (report.written, report.failed) == (4, [])
    assert all(threads <= max(before // 2, 1) and backend == "numpy" for threads, backend in seen)
    assert tk.get_num_threads() == before
    assert_array_equal(pixels("out/0.png"), 255 - pixels("in/0.png"))


@linux
@pytest.mark.parametrize(
    "number",
    [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.slow)] if sys.platform == "linux" else [],
)
def test_a_stopped_job_leaves_only_whole_files_and_can_go_on(number):
    put({f"in/{i:02}.png": encoded(noise((60, 60, 3), seed=i), "png") for i in range(40)})
    words = ["batch", "in", "--resize", "400%", "--jobs", "2", "-o"]
    job = subprocess.Popen(
        command_line(*words, "out"),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # a shell's background jobs ignore it
    )
    wait_until(lambda: Path("out/02.png").exists() or job.poll() is not None)
    job.send_signal(number)
    err = job.communicate()[1]
    assert job.returncode == {signal.SIGKILL: -9, signal.SIGINT: 130}[number] and b"Traceback" not in err
    assert command(*words, "unbroken") == 0
    left, whole = tree(Path("out")), tree(Path("unbroken"))
    assert 0 < len(left) < 40 and left.items() <= whole.items()
    assert command(*words, "out", "--skip-existing") == 0
    assert tree(Path("out")) == whole


@pytest.mark.parametrize("format", tk.io.FORMATS)
def test_a_full_disk_stops_the_job(monkeypatch, capsys, format):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    put({"in/a.png": PNG})
    monkeypatch.setattr(os, "fsync", full)
    assert command("batch", "in", "-o", "out", "--format", format) == 1
    assert capsys.readouterr().err.endswith(": the disk is full\n")
    assert tree(Path("out")) == {}


@linux
def test_a_write_that_the_system_cuts_short_leaves_nothing():
    import resource

    put(
        {f"in/big.{format}": encoded(noise((200, 200, 3)), format) for format in tk.io.FORMATS}
        | {"in/a.png": PNG}
    )
    job = subprocess.run(
        command_line("batch", "in", "-o", "out"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)),
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert job.returncode == 1 and job.stderr.count("would pass the size limit") == 4
    assert set(tree(Path("out"))) == {"a.png"}


@linux
@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        *(f"batch in -o disk --format {format}" for format in tk.io.FORMATS),
        "volume in.npy disk/a.npy",
        "volume in.npy disk/a.zarr",
    ],
)
def test_a_disk_that_is_really_full(words):
    """The disk is a tmpfs of 64 kB that only the job can see."""
    Path("disk").mkdir()
    mounted = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        'mount -t tmpfs -o size=64k tmpfs disk && "$@"; s=$?; ls -A disk; exit $s',
        "-",
    ]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"]).returncode:
        pytest.skip("mounting is not allowed here")
    put({"in/a.png": encoded(noise((400, 400, 3)), "png")})
    np.save("in.npy", noise((60, 60, 60)))
    job = subprocess.run([*mounted, *command_line(*words.split())], capture_output=True, text=True)
    assert (job.returncode, job.stdout) == (1, "")
    note = r"note: the result may not fit on the disk: .*\n" * words.endswith(".zarr")  # it might compress
    assert re.fullmatch(note + r"tensorkit \w+: error: disk/a\.\w+: the disk is (too )?full.*\n", job.stderr)


def test_align(capsys):
    scene = skimage.data.astronaut()[:200, 100:340]
    sideways = np.ascontiguousarray(np.rot90(scene[:190, :230]))
    put({
        "moving.jpg": encoded(sideways, "jpeg", quality=98, exif=camera_exif(6), icc_profile=SRGB),
        "fixed.png": imagecodecs.png_encode(scene[4:164, 7:207].sum(axis=2, dtype=np.uint16)),
        "other.png": encoded(skimage.data.brick()[:160, :200], "png"),
    })  # fmt: skip
    assert command("align", "moving.jpg", "fixed.png", "-o", "new/aligned.png", "--model", "rigid") == 0
    numbers = np.array(capsys.readouterr().out.split("transform:")[1].split(), float)
    assert_near(numbers, [1, 0, 7, 0, 1, 4, 0, 0], 0.05)
    assert np.abs(pixels("new/aligned.png") - scene[4:164, 7:207].astype(float)).mean() < 3
    assert opened("new/aligned.png").info["icc_profile"] == SRGB
    assert command("align", "moving.jpg", "other.png", "-o", "no.png", "--model", "translation") == 1
    assert "could not be aligned" in capsys.readouterr().err and not Path("no.png").exists()
    for output in ("fixed.png", "./moving.jpg", "a.gif"):
        assert command("align", "moving.jpg", "fixed.png", "-o", output) == 2


@pytest.mark.parametrize("package", ["imagecodecs", "simplejpeg", "tifffile"])
def test_a_missing_extra_gives_the_command_that_installs_it(monkeypatch, capsys, package):
    put({"in/a.jpg": encoded(smooth(8, 8), "jpeg"), "in/a.tif": encoded(smooth(8, 8), "tiff")})
    monkeypatch.setitem(sys.modules, package, None)
    assert command("batch", "in", "-o", "out") == 1
    last = capsys.readouterr().err.splitlines()[-1]
    assert shlex.split(last)[1:] == ["-m", "pip", "install", *extras.EXTRAS["batch"]]


def test_the_extra_is_that_of_the_project():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    listed = project["optional-dependencies"]
    assert list(extras.EXTRAS["batch"]) == listed["batch"] and set(listed["batch"]) <= set(listed["test"])


@pytest.mark.parametrize("name", [[], ["batch"], ["volume"], ["align"], ["info"]])
def test_help_has_examples_that_parse(capsys, name):
    assert command(*name, "--help") == 0
    examples = [
        line.split()[1:] for line in capsys.readouterr().out.splitlines() if line.startswith("  tensorkit ")
    ]
    assert examples and all(parser().parse_args(words).command for words in examples)


def test_info(capsys):
    assert command("info") == 0
    out = capsys.readouterr().out
    assert tk.__version__ in out and f"tifffile: {tifffile.__version__}" in out


def test_slips_in_the_steps_are_named(tmp_path):
    tk.io.write_image(source := tmp_path / "a.png", noise((4, 4, 3)))
    with pytest.raises(batch.UsageError, match="steps must be a list"):
        batch.process_images(source, tmp_path / "out", batch.Resize(0.5))
    with pytest.raises(batch.UsageError, match=r"Grey is a class: write Grey\(\.\.\.\)"):
        batch.process_images(source, tmp_path / "out", [batch.Grey])
    (failure,) = batch.process_images(source, tmp_path / "out", [lambda image: None]).failed
    assert failure.cause == "a step must return an image, got None"


def test_photos_of_different_sizes_share_pooled_memory_only_during_a_job(tmp_path):
    def held():
        return tk.memory()["pooled_bytes"]

    for side in (500, 400):
        tk.io.write_image(tmp_path / f"{side}.png", np.zeros((side, side), np.uint8))
    with tk.use_backend("cpu"):
        tk.empty_cache()
        batch.process_images(tmp_path / "500.png", tmp_path / "out", [batch.Dilate(3)])
        before = held()
        batch.process_images(tmp_path / "400.png", tmp_path / "out", [batch.Dilate(3)])
        assert held() == before > 0
        tk.image.dilate(np.zeros((400, 400), np.uint8), 3)
        assert held() > before
