"""Fuzzes the image file parsers: mutates valid files, reads each, and writes what it read in another format.

    python tests/helpers/file_fuzzing.py --list
    python tests/helpers/file_fuzzing.py --parser tiff --seconds 600 --seed 1

A run fails on a crash, a hang, a MemoryError or an unclear error, and then leaves the input in `--folder`.
It needs tensorkit, NumPy, imagecodecs, Pillow, pillow-heif, simplejpeg and tifffile.
"""

import argparse
import collections
import faulthandler
import functools
import io
import logging
import random
import re
import struct
import sys
import tempfile
import time
import traceback
import warnings
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import other_formats
import tifffile
from pictures import encoded

import tensorkit as tk
from tensorkit.batch import Grey, Strip
from tensorkit.batch.steps import apply_steps
from tensorkit.io import FORMATS, ImageError, Page, profiles, read_metadata, read_pages, write_pages
from tensorkit.io.model import RefusedError

MAX_PIXELS = 2**20
STEPS = [[], [], [Grey()], [Strip()]]  # these two parse metadata too
EDGES = [
    0,
    1,
    2,
    3,
    4,
    5,
    6,
    7,
    8,
    12,
    16,
    32,
    127,
    128,
    255,
    256,
    2**15,
    2**16 - 1,
    2**31 - 1,
    2**31,
    2**32 - 1,
]
TAGS = [*range(254, 260), 262, 266, 270, 273, 274, *range(277, 285), 296, 317, 320, *range(322, 326), 330]
TAGS += [
    338,
    339,
    347,
    513,
    514,
    530,
    700,
    32997,
    32998,
    33628,
    33629,
    34377,
    34412,
    34665,
    34675,
    34853,
    40965,
]
RGB = np.random.default_rng(0).integers(0, 256, (20, 24, 3), np.uint8)
GRAY = RGB[..., 0].copy()
XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF>'
    b'<rdf:Description tiff:Orientation="6" tiff:ImageWidth="24" '
    b"tiff:XResolution='300/1' tiff:YResolution='150/1' GPano:FullPanoWidthPixels='9' hdrgm:Version='1'>"
    b"<exif:PixelYDimension>20</exif:PixelYDimension><tiff:ResolutionUnit>3</tiff:ResolutionUnit>"
    b"<xmp:Thumbnails><rdf:Alt/></xmp:Thumbnails><mwg-rs:Regions/></rdf:Description></rdf:RDF></x:xmpmeta>"
)
RESOURCES = b"".join(
    b"8BIM" + struct.pack(">H2sI", number, b"\1a", 16) + bytes(range(16))
    for number in (1005, 1028, 1036, 2000)
)


def directory(order, entries, link=0):
    table = b"".join(struct.pack(order + "HHI" + ("H2x" if e[1] == 3 else "I"), *e) for e in sorted(entries))
    return struct.pack(order + "H", len(entries)) + table + struct.pack(order + "I", link)


def exif_block(order):
    inner = [(37396, 3, 2, 5), (40962, 3, 1, 24), (40963, 4, 1, 20), (41486, 5, 1, 8)]
    top = [(274, 3, 1, 6), (282, 5, 1, 8), (283, 5, 1, 16), (296, 3, 1, 3), (34665, 4, 1, 24), (271, 2, 4, 0)]
    mark = b"II" if order == "<" else b"MM"
    head = mark + struct.pack(order + "HI4I", 42, 108, 300, 1, 150, 1) + directory(order, inner)
    thumbnail = directory(order, [(513, 4, 1, 186), (514, 4, 1, 4)])
    return head + thumbnail + directory(order, top, 78) + b"\xff\xd8\xff\xd9"


def bare_tiff(tags, data):
    entries = [(tag, 4, 1, value) for tag, value in {273: 8, 279: len(data), **tags}.items()]
    return b"II*\0" + struct.pack("<I", 8 + len(data)) + data + directory("<", entries)


def segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def jpeg_with(*segments, pixels=RGB, **options):
    data = bytes(imagecodecs.jpeg8_encode(pixels, 80, **options))
    return data[:20] + b"".join(segments) + data[20:]


def png_with(*chunks, pixels=RGB):
    data = bytes(imagecodecs.png_encode(pixels))
    return data[:33] + b"".join(chunks) + data[33:]


def flat_jpeg(marker, scans, interval=0):
    """16x8 of grey, with one Huffman code a table. imagecodecs writes no such scans."""
    tables = [segment(0xC4, bytes([kind, 1]) + bytes(16)) for kind in (0, 0x10)]
    head = [segment(0xDB, b"\0" + b"\1" * 64), segment(marker, b"\x08\0\x08\0\x10\1\1\x11\0"), *tables]
    head.append(segment(0xDD, struct.pack(">H", interval)))
    body = [segment(0xDA, b"\1\1\0" + bytes([*band, 0])) + data for band, data in scans]
    return b"".join([b"\xff\xd8", *head, *body, b"\xff\xd9"])


def jpegs():
    profile = imagecodecs.cms_profile("srgb")[:24] + bytes(12) + imagecodecs.cms_profile("srgb")[36:]
    yield jpeg_with(
        segment(0xE1, b"Exif\0\0" + exif_block("<")),
        segment(0xE1, b"http://ns.adobe.com/xap/1.0/\0" + XMP),
        segment(0xE2, b"ICC_PROFILE\0\1\2" + profile[:200]),
        segment(0xE2, b"ICC_PROFILE\0\2\2" + profile[200:]),
        segment(0xED, b"Photoshop 3.0\0" + RESOURCES),
        segment(0xFE, b"comment"),
    )
    yield jpeg_with(b"stray", segment(0xEE, b"Adobe" + bytes(6) + b"\7"), segment(0xE2, b"MPF\0"))
    yield jpeg_with(pixels=GRAY)[:-2] + b"trailer" * 3
    yield jpeg_with(pixels=GRAY.astype(np.uint16), bitspersample=12)
    yield bytes(imagecodecs.jpeg8_encode(np.dstack([RGB, GRAY]), colorspace="CMYK", outcolorspace="CMYK"))
    yield flat_jpeg(0xC2, [((0, 0), b"\x3f"), ((1, 63), b"\x3f")])
    yield flat_jpeg(0xC0, [((0, 63), b"\x3f\xff\xd0\x3f")], interval=1)


def pngs():
    block = exif_block(">")
    yield png_with(
        chunk(b"iCCP", b"p\0\0" + zlib.compress(b"profile")),
        chunk(b"pHYs", struct.pack(">IIB", 100, 200, 1)),
        chunk(b"eXIf", block),
        chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(XMP)),
        chunk(b"tEXt", b"exif:PixelXDimension\x0024"),
        chunk(b"gAMA", bytes(4)),
    )
    raw = zlib.compress(b"\nexif\n%d\n%s" % (len(block), block.hex().encode()))
    yield png_with(chunk(b"zTXt", b"Raw profile type exif\0\0" + raw), chunk(b"tRNS", bytes(2)), pixels=GRAY)
    yield png_with(chunk(b"acTL", bytes(8)), chunk(b"PLTE", bytes(768)), pixels=RGB.astype(np.uint16))


def webps():
    metadata = tk.io.Metadata(exif=exif_block("<"), xmp=XMP, icc_profile=b"profile")
    for pixels in (RGB, np.dstack([RGB, GRAY])):
        for quality in (None, 50):
            for page in (pixels, Page(pixels, metadata)):
                write_pages(out := io.BytesIO(), [page], format="webp", quality=quality)
                yield out.getvalue()


def tiffs():
    def written(*pages, **file_options):
        with tifffile.TiffWriter(out := io.BytesIO(), **file_options) as writer:
            for pixels, options in pages:
                writer.write(pixels, **options)
        return out.getvalue()

    stack = np.stack([GRAY] * 5)
    for pixels, options in [
        (RGB, {"rowsperstrip": 7, "resolution": (3, 4)}),
        (RGB, {"tile": (16, 16), "compression": "lzw", "predictor": True}),
        (RGB, {"compression": "jpeg"}),
        (RGB, {"photometric": "cielab"}),
        (RGB.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate", "compression": "zlib"}),
        (np.dstack([RGB, GRAY]) / np.float32(255), {"photometric": "rgb", "extrasamples": ["assocalpha"]}),
        (np.dstack([RGB, GRAY]), {"photometric": "separated", "compression": "packbits"}),
        (GRAY, {"colormap": np.tile(np.arange(256, dtype=np.uint16), (3, 1))}),
        (GRAY > 99, {}),
        (stack, {"truncate": True}),
        (stack, {"volumetric": True, "tile": (2, 16, 16)}),
    ]:
        yield written((pixels, options))
    yield written((stack, {"truncate": True}), imagej=True, byteorder=">")
    yield written((RGB, {"subifds": 1}), (RGB[::2], {"subfiletype": 1}), (GRAY, {}), bigtiff=True)
    yield written((RGB[::2], {"subifds": 1, "subfiletype": 1}), (RGB, {}))
    metadata = tk.io.Metadata(exif=exif_block("<"), xmp=XMP, icc_profile=b"profile", dpi=(1, 2))
    write_pages(out := io.BytesIO(), [Page(RGB, metadata)] * 2, format="tiff")
    yield out.getvalue()
    if np.__version__ >= "2":  # the codecs that unpack bits need it
        yield bare_tiff({256: 8, 257: 8, 258: 12, 262: 0}, bytes(range(96)))
        yield bare_tiff({256: 8, 257: 8, 259: 4}, b"\xff\0\x10\x01")
    yield bare_tiff({256: 8, 257: 8, 258: 8, 262: 6, 277: 3}, bytes(range(96)))
    old = jpeg_with()
    yield bare_tiff({256: 24, 257: 20, 258: 8, 259: 6, 262: 6, 277: 3, 513: 8, 514: len(old)}, old)


def avifs():
    yield encoded(RGB, "avif", exif=exif_block("<"), xmp=XMP, icc_profile=profiles.adobe_rgb(), speed=10)
    yield encoded(np.dstack([RGB, GRAY]), "avif", speed=10)
    yield imagecodecs.avif_encode(GRAY.astype(np.uint16), bitspersample=10, transfer=16, speed=10)
    yield other_formats.cropped_avif(RGB, 20, 10, -2, 1)


def heics():
    yield other_formats.heic(
        RGB, exif=b"Exif\0\0" + exif_block(">"), xmp=XMP, icc_profile=profiles.adobe_rgb()
    )
    yield other_formats.heic(
        np.dstack([RGB, GRAY]) * np.uint16(257), color_primaries=9, transfer_characteristics=18
    )
    sony = b"II*\0\x08\0\0\0" + directory("<", [(271, 2, 4, int.from_bytes(b"SONY", "little"))])
    yield other_formats.heic(GRAY, exif=b"Exif\0\0" + sony + bytes(70_000))
    yield other_formats.heic(np.zeros((70, 100, 3), np.uint8), GRAY, tile_size=64, thumbnails=[16])


def bmps():
    palette, rows = RGB[0, :16].tolist(), RGB.tobytes()[:96]
    for size, bits in [(12, 1), (16, 4), (40, 8), (64, 24), (108, 16), (40, 32)]:
        yield other_formats.bmp(6, 4, bits, rows, size=size, palette=palette)
    for bits, compression in [(8, 1), (4, 2)]:
        runs = b"\2\1\0\4\1\2\3\4\0\0\0\2\1\1\3\5\0\1"
        yield other_formats.bmp(6, 4, bits, runs, compression=compression, palette=palette)
    masks = (0x3FF00000, 0xFFC00, 0x3FF, 0xC0000000)
    yield other_formats.bmp(6, -4, 32, rows, size=124, compression=3, masks=masks, profile=b"profile")


def gifs():
    yield other_formats.gif_with(GRAY // 64, transparency=1, comment=b"comment", interlace=False)
    yield other_formats.gif_with(RGB // 128, profile=b"profile", xmp=XMP)


def change_field(data, rng):
    """Overwrite a number in the headers, so that all offsets stay right."""
    size = rng.choice([1, 1, 2, 4])
    at = rng.randrange(min(len(data), rng.choice([64, 512, 2048])) + 1)
    number = rng.choice([*EDGES, *range(40), len(data)]) % 256**size
    return data[:at] + number.to_bytes(size, rng.choice(["little", "big"])) + data[at + size :]


def change_boxes(data, rng):
    """Rename a box, a reference or an item's kind, or change a field."""
    names = rb"clap|irot|imir|ispe|colr|nclx|pixi|auxC|auxl|dimg|thmb|cdsc"
    names += rb"|grid|iden|av01|hvc1|Exif|mime|idat|iref|moov|mdat"
    if rng.random() < 0.7 or not (places := [found.start() for found in re.finditer(names, data)]):
        return change_field(data, rng)
    at = rng.choice(places)
    return data[:at] + rng.choice(names.split(b"|")) + data[at + 4 :]


def change_bytes(data, rng):
    at = rng.randrange(len(data) + 1)
    span = rng.choice([1, 1, 2, 4, 8, 64, 512])
    number = rng.choice([*EDGES, len(data), at])
    middle = rng.choice(
        [
            rng.randbytes(span),
            bytes(span),
            b"",
            data[at : at + span] * rng.choice([2, 3, 200]),
            (number % 256**span).to_bytes(span, rng.choice(["little", "big"])),
        ]
    )
    return data[:at] + middle + (b"" if rng.random() < 0.05 else data[at + span :])


def change_parts(parts, rng, change):
    """Drop, repeat, move or change one part."""
    part = parts.pop(at := rng.randrange(len(parts)))
    how = rng.randrange(6)
    if how < 2:
        parts.insert(rng.randrange(len(parts) + 1), part)
    if how in (1, 2, 3, 4):
        parts.insert(at, part if how == 1 else change(part))
    return parts


def change_directory(data, rng):
    """Change one field of something that looks like an entry."""
    order = ">" if data[:2] == b"MM" else "<"
    word = "Q" if b"+" in data[2:4] else "I"
    tags = b"|".join(re.escape(struct.pack(order + "H", tag)) for tag in TAGS)
    kinds = rb"[\1-\x12]\0" if order == "<" else rb"\0[\1-\x12]"
    places = [found.start() for found in re.finditer(b"(?:%s)%s" % (tags, kinds), data)] or [0]
    size = struct.calcsize(word)
    number = rng.choice([*EDGES, *range(10), rng.randrange(len(data) + 1), max(rng.choice(places) - 2, 0)])
    value = (4 + size, word, number) if rng.random() < 0.5 else (4 + size, "H", number % 2**16)
    link = (4 + 2 * size, word, number)
    fields = [(0, "H", rng.choice(TAGS)), (2, "H", rng.randrange(19)), (4, word, number), value, value, link]
    offset, layout, number = rng.choice(fields)
    at, new = rng.choice(places) + offset, struct.pack(order + layout, number)
    return data[:at] + new + data[at + len(new) :]


def change_segments(data, rng):
    def change(part):
        marker = rng.choice([0xC0, 0xC2, 0xC3, 0xC9, 0xDA, 0xDC, 0xDD, 0xE1, *part[1:2] * 12])
        is_scan = part[1:2] == b"\xda"
        return change_bytes(part, rng) if is_scan else segment(marker, change_bytes(part[4:], rng)[:65000])

    return data[:2] + b"".join(change_parts(re.split(rb"(?=\xff[\xc0-\xfe])", data[2:]), rng, change))


def change_chunks(data, rng, is_png):
    """Lengths and checksums stay right, so that the change gets past them."""
    at, parts = 8 if is_png else 12, []
    while at + 8 <= len(data):
        length, name = (
            struct.unpack_from(">I4s", data, at) if is_png else struct.unpack_from("<4sI", data, at)[::-1]
        )
        parts.append((name, data[at + 8 : at + 8 + length]))
        at += 8 + length + (4 if is_png else length % 2)

    def change(part):
        name = rng.choice([b"ANMF", b"VP8L", b"fcTL", b"iTXt", b"zTXt", *part[:1] * 25])
        return name, change_bytes(part[1], rng)

    parts = change_parts(parts or [(b"none", b"")], rng, change)
    if is_png:
        return data[:8] + b"".join(chunk(*part) for part in parts)
    body = b"".join(
        struct.pack("<4sI", name, len(part)) + part + bytes(len(part) % 2) for name, part in parts
    )
    return b"RIFF" + struct.pack("<I", len(body) + 4) + b"WEBP" + body


def change_markup(data, rng):
    words = [b"", b"0", b"1/0", b"nan", b"1e999", b"1e-320", b"-1", b"9" * 5000, b"\\1", b"\xff", b"<", b"'"]

    def change(part):
        return rng.choice([*words, part * 3000 if len(part) < 100 else part])

    return b"".join(change_parts(re.split(rb"""(?=[< ])|(?<=[>"'])|(?=["'])""", data), rng, change))


def change_resources(data, rng):
    return b"".join(change_parts(re.split(rb"(?=8BIM)", data), rng, lambda part: change_bytes(part, rng)))


def in_jpeg(resources):
    exif = segment(0xE1, b"Exif\0\0" + exif_block("<"))
    return jpeg_with(exif, segment(0xED, b"Photoshop 3.0\0" + resources[:65000]))


def in_png(packet):
    exif = exif_block("<").replace(
        b"\x1a\x01\x05", b"\x10\x01\x05"
    )  # no resolution, so that the XMP's is read
    return png_with(chunk(b"eXIf", exif), chunk(b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + packet))


# By name: the valid inputs, the change that knows their structure, and what makes a file of one.
PARSERS = {
    "avif": (avifs, change_boxes, bytes),
    "bmp": (bmps, change_field, bytes),
    "exif": (lambda: map(exif_block, "<>"), change_directory, lambda data: png_with(chunk(b"eXIf", data))),
    "gif": (gifs, change_field, bytes),
    "heic": (heics, change_boxes, bytes),
    "jpeg": (jpegs, change_segments, bytes),
    "photoshop": (lambda: [RESOURCES], change_resources, in_jpeg),
    "png": (pngs, functools.partial(change_chunks, is_png=True), bytes),
    "tiff": (tiffs, change_directory, bytes),
    "webp": (webps, functools.partial(change_chunks, is_png=False), bytes),
    "xmp": (lambda: [XMP], change_markup, in_png),
}


def is_clear(error):
    """A refusal in words, or a library's complaint about what it reads. A slip in our own code is neither."""
    cause = error.__cause__
    if isinstance(cause, RefusedError):
        return True
    frames = traceback.extract_tb(cause.__traceback__)
    is_ours = Path(tk.__file__).parent in Path(frames[-1].filename).parents
    is_worded = isinstance(cause, ValueError | OSError) and not isinstance(cause, UnicodeError)
    return error.cause.startswith("the file is damaged: ") and (is_worded or not is_ours)


def read_and_rewrite(path, format, steps=()):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", category=RuntimeWarning, module="tensorkit")
        try:
            pages = [page for page, _ in zip(read_pages(path, max_pixels=MAX_PIXELS), range(8), strict=False)]
            read_metadata(path, page=0)
            pages = [apply_steps(page, steps, None) for page in pages]
            write_pages(
                out := io.BytesIO(), pages if format == "tiff" else pages[:1], format=format, allow_loss=True
            )
        except RefusedError:  # by a step
            return "refused"
        except ImageError as error:
            if not is_clear(error):
                raise
            return "refused"
        (again := path.with_suffix(".out")).write_bytes(out.getvalue())
        assert next(read_pages(again)).pixels.shape[:2] == pages[0].pixels.shape[:2]
        again.unlink()
    return "rewritten"


def fuzz(name, seed, path, more, each_seconds=None):
    """Counts the outcomes of inputs, while `more(count)`. Each is at `path` while it is tried."""
    make, change, wrap = PARSERS[name]
    rng, valid, outcomes = random.Random(seed), list(make()), collections.Counter()
    for data in valid:
        path.write_bytes(wrap(data))
        assert read_and_rewrite(path, "tiff") == "rewritten"
    while more(outcomes.total()):
        data = rng.choice(valid)
        for _ in range(rng.choice([1, 1, 2, 3, 6])):
            data = (change if rng.random() < 0.75 else change_bytes)(data, rng)[: 2**20]
        path.write_bytes(wrap(data))
        if each_seconds:  # a thread of C, which also ends a hang inside a codec
            faulthandler.dump_traceback_later(each_seconds, exit=True)
        outcomes[read_and_rewrite(path, rng.choice(FORMATS), rng.choice(STEPS))] += 1
    if each_seconds:
        faulthandler.cancel_dump_traceback_later()
    path.unlink()
    return outcomes


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--list", action="store_true", help="print the parsers' names")
    choice.add_argument("--parser", choices=PARSERS)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--each-seconds", type=float, default=10, help="the time limit for one input")
    parser.add_argument("--megabytes", type=int, default=1024, help="the address space that inputs may add")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()))
    options = parser.parse_args()
    if options.list:
        print(*PARSERS, sep="\n")
        return
    import resource

    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + options.megabytes * 2**20,) * 2)
    faulthandler.enable()
    logging.disable()
    options.folder.mkdir(parents=True, exist_ok=True)
    path = options.folder / f"fuzz-{options.parser}-{options.seed}.bin"
    print(f"An input that fails is left at {path}", file=sys.stderr, flush=True)
    end = time.monotonic() + options.seconds
    outcomes = fuzz(
        options.parser, options.seed, path, lambda _: time.monotonic() < end, options.each_seconds
    )
    print(
        f"{options.parser}: {outcomes['rewritten']:,} rewritten, {outcomes['refused']:,} refused, no failure"
    )


if __name__ == "__main__":
    main()
