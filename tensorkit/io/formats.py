"""Telling the formats apart."""

from __future__ import annotations

import os

from tensorkit.io.bmp import HEADER_SIZES
from tensorkit.io.model import Format, ReadFormat
from tensorkit.system.atomic import PathLike

FORMATS = ("jpeg", "png", "tiff", "webp")
HEAD_BYTES = 256  # enough for a HEIF file's list of brands
NOT_AN_IMAGE = "it is not a JPEG, PNG, TIFF, WebP, HEIC, AVIF, BMP or GIF image"

_EXTENSIONS: dict[str, Format] = {
    ".jpg": "jpeg",
    ".jpeg": "jpeg",
    ".jpe": "jpeg",
    ".jfif": "jpeg",
    ".tif": "tiff",
    ".tiff": "tiff",
    ".png": "png",
    ".webp": "webp",
}
READ_ONLY_EXTENSIONS: dict[str, ReadFormat] = {
    ".avif": "avif",
    ".avifs": "avif",
    ".bmp": "bmp",
    ".gif": "gif",
    ".heic": "heic",
    ".heics": "heic",
    ".heif": "heic",
    ".hif": "heic",
}
_AVIF_BRANDS = frozenset({b"avif", b"avis"})
_HEIF_BRANDS = frozenset({b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"})


def detect_format(path: PathLike) -> ReadFormat | None:
    """Identify an image file's format from its first bytes, whatever its name.

    Args:
        path: The file to look at.

    Returns:
        "jpeg", "png", "tiff" or "webp"; "avif", "bmp", "gif" or "heic", which are read but not written;
        or None for any other file.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tk.io.write_image(f"{folder}/a.jpg", np.uint8([[7]]), format="png")
    ...     tk.io.detect_format(f"{folder}/a.jpg")
    'png'
    """
    with open(path, "rb", buffering=0) as file:
        return format_of_bytes(file.read(HEAD_BYTES))


def format_of_bytes(head: bytes) -> ReadFormat | None:
    if head.startswith(b"\xff\xd8\xff"):
        return "jpeg"
    if head.startswith(b"\x89PNG\r\n\x1a\n"):
        return "png"
    if head.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return "tiff"
    if head.startswith((b"GIF87a", b"GIF89a")):
        return "gif"
    if head.startswith(b"BM") and len(head) >= 18 and int.from_bytes(head[14:18], "little") in HEADER_SIZES:
        return "bmp"
    if head[4:8] == b"ftyp":
        brands = {head[at : at + 4] for at in range(8, min(int.from_bytes(head[:4], "big"), len(head)), 4)}
        return "avif" if brands & _AVIF_BRANDS else "heic" if brands & _HEIF_BRANDS else None
    return "webp" if head.startswith(b"RIFF") and head[8:12] == b"WEBP" else None


def format_for_name(path: PathLike) -> Format | None:
    """Give the format that a file of this name is written in, by its extension in any letter case.

    Args:
        path: A file name. The file need not exist.

    Returns:
        "jpeg", "png", "tiff" or "webp", or None for any other extension.

    >>> tk.io.format_for_name("holiday/Beach.JPG")
    'jpeg'
    """
    return _EXTENSIONS.get(os.path.splitext(path)[1].lower())
