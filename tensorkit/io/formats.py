"""Telling the formats apart."""

from __future__ import annotations

import os

from tensorkit.io.model import Format
from tensorkit.system.atomic import PathLike

FORMATS = ("jpeg", "png", "tiff", "webp")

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


def detect_format(path: PathLike) -> Format | None:
    """Identify an image file's format from its first bytes, whatever its name.

    Args:
        path: The file to look at.

    Returns:
        "jpeg", "png", "tiff" or "webp", or None for any other file.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tk.io.write_image(f"{folder}/a.jpg", np.uint8([[7]]), format="png")
    ...     tk.io.detect_format(f"{folder}/a.jpg")
    'png'
    """
    with open(path, "rb", buffering=0) as file:
        return format_of_bytes(file.read(12))


def format_of_bytes(head: bytes) -> Format | None:
    if head.startswith(b"\xff\xd8\xff"):
        return "jpeg"
    if head.startswith(b"\x89PNG\r\n\x1a\n"):
        return "png"
    if head.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return "tiff"
    return "webp" if head.startswith(b"RIFF") and head[8:12] == b"WEBP" else None


def format_for_name(path: PathLike) -> Format | None:
    """Give the format that a file name's extension stands for, in any letter case.

    Args:
        path: A file name. The file need not exist.

    Returns:
        "jpeg", "png", "tiff" or "webp", or None for any other extension.

    >>> tk.io.format_for_name("holiday/Beach.JPG")
    'jpeg'
    """
    return _EXTENSIONS.get(os.path.splitext(path)[1].lower())
