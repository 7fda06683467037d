"""Small HEIC, AVIF, BMP and GIF files, for the tests and the fuzzer."""

import io
import re
import struct

import numpy as np
from pictures import encoded


def heic(pixels, *others, premultiplied=False, **options):
    """uint16 is stored in 10 bits."""
    import pillow_heif

    file = pillow_heif.HeifFile()
    for image in (pixels, *others):
        channels = np.atleast_3d(image).shape[2]
        mode = {1: "L", 3: "RGB", 4: "RGBa" if premultiplied else "RGBA"}[channels]
        if image.dtype == np.uint16:
            mode = "I;16" if channels == 1 else f"{mode};16"
        file.add_frombytes(mode, image.shape[1::-1], image.tobytes())
    file.save(out := io.BytesIO(), **{"quality": 95, "enc_params": {"preset": "ultrafast"}, **options})
    return out.getvalue()


def cropped_avif(pixels, *aperture, **options):
    """`aperture` is a width, a height and the centre's offsets. Its box takes the place of a profile's."""
    data = bytearray(encoded(pixels, "avif", icc_profile=bytes(28), speed=10, **options))
    at, start, links = data.index(b"colrprof"), data.index(b"ipco"), data.index(b"ipma") + 15
    index = len(re.findall(b"ispe|pixi|av1C|colr", data[start : at + 4]))
    data[at : at + 36] = b"clap" + b"".join(struct.pack(">iI", number, 1) for number in aperture)
    data[data.index(index, links)] |= 0x80  # it must be marked essential
    return bytes(data)


def bmp(width, height, bits, rows, *, size=40, compression=0, palette=(), masks=(), profile=b""):
    """`rows` are as stored, and `palette` is RGB."""
    table = b"".join(bytes(color[::-1]) + bytes(size != 12) for color in palette)
    if size == 12:
        header = struct.pack("<I4H", size, width, height, 1, bits)
    else:
        numbers = size, width, height, 1, bits, compression, len(rows), 11811, 5906, len(palette), 0
        header = struct.pack("<IiiHH6I", *numbers)[:size] + struct.pack(f"<{len(masks)}I", *masks)
        header = header.ljust(size, b"\0")
    if profile:
        place = struct.pack("<3I", size + len(table) + len(rows), len(profile), 0)
        header = header[:56] + b"DEBM" + header[60:112] + place
    return b"BM" + struct.pack("<I4xI", 0, 14 + len(header + table)) + header + table + rows + profile


def gif_with(pixels, *, profile=b"", xmp=b"", **options):
    """Pillow writes neither a profile nor XMP."""
    data, blocks = encoded(pixels, "gif", **options), b""
    if profile:
        pieces = [profile[at : at + 255] for at in range(0, len(profile), 255)]
        blocks += b"!\xff\x0bICCRGBG1012" + b"".join(bytes([len(p)]) + p for p in pieces) + b"\0"
    if xmp:
        blocks += b"!\xff\x0bXMP DataXMP" + xmp + b"\1" + bytes(range(255, -1, -1)) + b"\0"
    return data[:-1] + blocks + b";"
