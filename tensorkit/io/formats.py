"""Telling the formats apart."""

from __future__ import annotations

import os

from tensorkit.system.atomic import PathLike

FORMATS = ("jpeg", "png", "tiff", "webp")

_EXTENSIONS = {
    **dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif"), "jpeg"),
    **dict.fromkeys((".tif", ".tiff"), "tiff"),
    ".png": "png",
    ".webp": "webp",
}


def detect_format(path: PathLike) -> str | None:
    """The format that a file's first bytes show: "jpeg", "png", "tiff", "webp" or None."""
    with open(path, "rb", buffering=0) as file:
        return format_of_bytes(file.read(12))


def format_of_bytes(head: bytes) -> str | None:
    if head.startswith(b"\xff\xd8\xff"):
        return "jpeg"
    if head.startswith(b"\x89PNG\r\n\x1a\n"):
        return "png"
    if head.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return "tiff"
    return "webp" if head.startswith(b"RIFF") and head[8:12] == b"WEBP" else None


def format_for_name(path: PathLike) -> str | None:
    """The format that a file name's extension stands for, if any.

    >>> tk.io.format_for_name("holiday/Beach.JPG")
    'jpeg'
    """
    return _EXTENSIONS.get(os.path.splitext(path)[1].lower())
