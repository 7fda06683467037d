"""Awkward image files, made and read back by libraries other than the code under test."""

import io
import itertools
import struct
import sys
import time

import numpy as np
import tifffile
from PIL import Image, ImageCms

from tensorkit.batch import process_images
from tensorkit.cli import main
from tensorkit.io import read_pages

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="6" dc:title="T"/></x:xmpmeta>'


def noise(shape, dtype=np.uint8, seed=0):
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return rng.random(shape).astype(dtype)
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def smooth(height, width, channels=3):
    """Gradients, which survive lossy compression."""
    y, x = np.mgrid[:height, :width]
    planes = [x / width, y / height, (x + y) / (width + height), 0.3 * x / width][:channels]
    return (40 + 170 * np.stack(planes, axis=2)).astype(np.uint8)


def encoded(image, format, **options):
    buffer = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(buffer, format, **options)
    return buffer.getvalue()


def opened(path):
    with Image.open(path) as image:
        image.getexif().get_ifd(0x8769)
        image.getexif().get_ifd(0x8825)
        image.load()
    return image


def pixels(path):
    return np.asarray(opened(path))


def camera_exif(orientation, endian="<"):
    exif = Image.Exif()
    exif.endian = endian
    exif.update({271: "Maker", 274: orientation, 33432: "Owner"})
    exif[0x8769] = {36867: "2020:01:02 03:04:05", 33434: 0.25, 40962: 4, 40963: 2}
    exif[0x8825] = {1: "N", 2: (1.0, 2.0, 3.0)}
    return exif.tobytes()


def _profile(kind, space, connection, tags):
    d50 = struct.pack(">3i", 63190, 65536, 54061)
    tags = {b"wtpt": b"XYZ " + bytes(4) + d50, **tags}
    table, data, start = struct.pack(">I", len(tags)), b"", 132 + 12 * len(tags)
    for name, body in tags.items():
        table += struct.pack(">4sII", name, start + len(data), len(body))
        data += body + bytes(-len(body) % 4)
    header = struct.pack(
        ">I4xI4s4s4s12x4s28x", start + len(data), 0x02100000, kind, space, connection, b"acsp"
    )
    return (header + d50).ljust(128, b"\0") + table + data


def _press_profile():
    """Inks that are far from ideal, so that ignoring the profile shows."""
    corners = [
        (
            255 * (1 - 0.3 * c) * (1 - 0.4 * m) * (1 - 0.1 * y) * (1 - k),
            128 - 30 * c + 50 * m,
            128 - 40 * c + 70 * y,
        )
        for c, m, y, k in itertools.product((0, 1), repeat=4)
    ]
    ramp, identity = bytes(range(256)), struct.pack(">9i", *(65536 * np.eye(3, dtype=int).ravel()))
    table = (
        b"mft1"
        + bytes([0, 0, 0, 0, 4, 3, 2, 0])
        + identity
        + 4 * ramp
        + np.uint8(corners).tobytes()
        + 3 * ramp
    )
    return _profile(b"prtr", b"CMYK", b"Lab ", {b"A2B0": table, b"A2B1": table})


PRESS = _press_profile()
LINEAR_GRAY = _profile(b"mntr", b"GRAY", b"XYZ ", {b"kTRC": b"curv" + struct.pack(">4xIH", 1, 256)})


def through_press(cmyk_image):
    profiles = io.BytesIO(PRESS), io.BytesIO(SRGB)
    flags = ImageCms.Flags.BLACKPOINTCOMPENSATION
    return np.asarray(ImageCms.profileToProfile(cmyk_image, *profiles, 1, "RGB", flags=flags))


def assert_near(actual, expected, within):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    assert np.abs(actual.astype(float) - expected).max() <= within


def tree(folder):
    """Every file under a folder, hidden ones too, with its bytes."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def command(*words):
    """The command's exit status, from this process."""
    try:
        return main([str(word) for word in words])
    except SystemExit as stop:
        return stop.code


def command_line(*words):
    return [sys.executable, "-m", "tensorkit", *map(str, words)]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def read_with_notes(folder, data, **options):
    """The pages of a file with these bytes, and what the reader said of it, as one string."""
    (folder / "in").write_bytes(data)
    notes = []
    pages = list(read_pages(folder / "in", warn=notes.append, **options))
    return pages, "\n".join(notes)


def processed(folder, data, *steps, **options):
    """The file that a job makes of one with these bytes, and the job's notes as one string."""
    name = "a.png"  # the contents decide the format
    (folder / name).write_bytes(data)
    outcomes = []
    process_images(folder / name, folder / "out", steps, progress=lambda o, _: outcomes.append(o), **options)
    (outcome,) = outcomes
    assert outcome.status == "written", outcome.cause
    return outcome.target, "\n".join(outcome.notes)


def tiff_bytes(array, **options):
    tifffile.imwrite(buffer := io.BytesIO(), array, **options)
    return buffer.getvalue()
