"""Reading and writing JPEG, PNG, TIFF and WebP files, and reading HEIC, AVIF, BMP and GIF.

Needs the `batch` extra, and for HEIC the `heic` extra.
"""

from tensorkit.io.formats import FORMATS, detect_format, format_for_name
from tensorkit.io.model import MAX_PIXELS, ImageError, Metadata, Page
from tensorkit.io.reading import read_image, read_metadata, read_pages
from tensorkit.io.writing import write_image, write_pages

__all__ = [
    "FORMATS",
    "MAX_PIXELS",
    "ImageError",
    "Metadata",
    "Page",
    "detect_format",
    "format_for_name",
    "read_image",
    "read_metadata",
    "read_pages",
    "write_image",
    "write_pages",
]
