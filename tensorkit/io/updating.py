"""Keeping metadata true of the pixels. A size, an orientation or a resolution may stand in several places."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace

from tensorkit.io import exif, photoshop, png, profiles, xmp
from tensorkit.io.model import (
    EXTENDED_XMP,
    PHOTOSHOP,
    WHITE_IS_ZERO_DISPLAY,
    Color,
    Dpi,
    Metadata,
    Native,
    Source,
    Stored,
    Warn,
)

_WIDTHS = ("tiff:ImageWidth", "exif:ImageWidth", "exif:PixelXDimension", "exif:ExifImageWidth")
_HEIGHTS = (
    "tiff:ImageLength",
    "tiff:ImageHeight",
    "exif:ImageLength",
    "exif:PixelYDimension",
    "exif:ExifImageLength",
)
# Previews of the old pixels, and pointers to the images and video that followed the main one.
_XMP_PREVIEWS = (
    r"x[ma]p:Thumbnails|G?Container:Directory|hdrgm:\w{1,40}|G?Camera:(?:MotionPhoto|MicroVideo)\w{0,40}"
)
_XMP_POSITIONS = (
    r"exif:(?:Subject(?:Area|Location)|FocalPlane[XY]Resolution)|mwg-rs:Regions|MP:RegionInfo"
    r"|Iptc4xmpExt:ImageRegion|GPano:\w{1,40}Pixels|GDepth:\w{1,40}"
)
_XMP_CHANNELS = (
    r"photoshop:(?:ColorMode|ICCProfile)"
    r"|tiff:(?:BitsPerSample|SamplesPerPixel|PhotometricInterpretation|YCbCr\w{1,40})"
)
_EMBEDDED_IMAGE = re.compile(rb"GDepth:Data|GImage:Data|x[ma]pGImg:image")


def upright(stored: Stored) -> tuple[Metadata, int]:
    """A file's metadata as it is once the image is upright, and the orientation that is yet to be applied."""
    metadata = stored.metadata
    block, orientation = exif.without_orientation(metadata.exif)
    orientation = stored.turned or orientation
    dpi = metadata.dpi or embedded_dpi(metadata)
    metadata = replace(metadata, exif=block, dpi=dpi)
    if orientation:
        metadata = _with_properties(metadata, {"tiff:Orientation": "1", "exif:Orientation": "1"})
    if orientation >= exif.FIRST_TRANSPOSED and dpi:
        dpi = dpi[1], dpi[0]
        metadata = _with_dpi(metadata, dpi)
    if orientation and _orientation(metadata):  # a damaged block's parts can overlap, so that edits misfire
        metadata = replace(metadata, exif=None)
    if metadata.exif or metadata.xmp or any(native.key == PHOTOSHOP for native in metadata._native):
        size = (stored.height, stored.width) if orientation <= 1 else None
        metadata = replace(metadata, _source=Source(size, dpi))
    return metadata, 1 if stored.turned else orientation or 1


def moved(metadata: Metadata) -> Metadata:
    """Record that pixels have changed places, which a writer cannot tell if the size is the same."""
    return replace(metadata, _source=Source(None, metadata._source and metadata._source.dpi))


def recolored(metadata: Metadata, color: Color, profile: bytes | None) -> Metadata:
    """The metadata for pixels in another color space, less all that describes the old channels."""
    natives = (
        n._replace(data=photoshop.without_channels(n.data)) if n.key == PHOTOSHOP else n
        for n in metadata._native
        if n.key != WHITE_IS_ZERO_DISPLAY
    )
    return replace(
        metadata,
        color=color,
        icc_profile=profile,
        exif=metadata.exif and exif.without_channels(metadata.exif),
        xmp=metadata.xmp and xmp.without(metadata.xmp, _XMP_CHANNELS),
        _native=tuple(natives),
    )


def profile_of(metadata: Metadata) -> bytes | None:
    """The ICC profile. A camera that is set to Adobe RGB embeds none, and says so only in its EXIF."""
    is_adobe = not metadata.icc_profile and metadata.color == "rgb" and exif.is_adobe_rgb(metadata.exif)
    return profiles.adobe_rgb() if is_adobe else metadata.icc_profile


def stripped(metadata: Metadata) -> Metadata:
    """Only what decides how the pixels look: their color space and their size on paper."""
    kept = (*png.COLOR_CHUNK_BYTES, WHITE_IS_ZERO_DISPLAY)
    natives = tuple(native for native in metadata._native if native.key in kept)
    return replace(metadata, icc_profile=profile_of(metadata), exif=None, xmp=None, _native=natives)


def for_pixels(metadata: Metadata, height: int, width: int, warn: Warn) -> Metadata:
    """The metadata to write beside new pixels of this size."""
    source = metadata._source
    orientation = 0
    if metadata.exif:
        block = exif.bare(metadata.exif)
        orientation = exif.without_orientation(block)[1]
        metadata = replace(metadata, exif=exif.for_new_pixels(block, height, width))
    sizes = dict.fromkeys(_WIDTHS, str(width)) | dict.fromkeys(_HEIGHTS, str(height))
    metadata = _with_properties(metadata, sizes)
    metadata = replace(metadata, xmp=metadata.xmp and xmp.without(metadata.xmp, _XMP_PREVIEWS))
    metadata = _with_resources(metadata, None, False)
    if metadata.dpi and not (source and source.dpi == metadata.dpi):
        metadata = _with_dpi(metadata, metadata.dpi)
    if source and source.size != (height, width):
        metadata = _without_positions(metadata, warn)
    if metadata.xmp and not any(native.label == EXTENDED_XMP for native in metadata._native):
        metadata = replace(metadata, xmp=xmp.without(metadata.xmp, "xmpNote:HasExtendedXMP"))
    if _orientation(metadata) != orientation:
        warn("the damaged EXIF is left out")
        metadata = replace(metadata, exif=None)
    return metadata


def _orientation(metadata: Metadata) -> int:
    return exif.without_orientation(metadata.exif)[1]


def embedded_dpi(metadata: Metadata) -> Dpi | None:
    """The resolution that the EXIF or the XMP gives."""
    return exif.dpi_of_block(metadata.exif) or _xmp_dpi(metadata.xmp or b"")


def _xmp_dpi(packet: bytes) -> Dpi | None:
    with suppress(ValueError, ArithmeticError):
        ratios = [(xmp.get(packet, f"tiff:{axis}Resolution") or "").partition("/") for axis in "XY"]
        across, down = (float(above) / float(below or 1) for above, _, below in ratios)
        return exif.in_dpi(across, down, int(xmp.get(packet, "tiff:ResolutionUnit") or exif.INCH))
    return None


def _with_dpi(metadata: Metadata, dpi: Dpi) -> Metadata:
    across, down = ("{}/{}".format(*exif.rational(n)) for n in dpi)
    values = {"XResolution": across, "YResolution": down, "ResolutionUnit": str(exif.INCH)}
    named = {f"{prefix}:{name}": value for prefix in ("tiff", "exif") for name, value in values.items()}
    metadata = replace(metadata, dpi=dpi, exif=metadata.exif and exif.with_dpi(metadata.exif, dpi))
    return _with_resources(_with_properties(metadata, named), dpi, False)


def _with_properties(metadata: Metadata, values: dict[str, str]) -> Metadata:
    """Set properties in the XMP, and in the PNG text chunks of the same names that ImageMagick writes."""

    def updated(native: Native) -> Native:
        keyword = native.data.partition(b"\0")[0].decode("latin-1") if native.key == b"tEXt" else ""
        return native._replace(data=f"{keyword}\0{values[keyword]}".encode()) if keyword in values else native

    packet = metadata.xmp and xmp.updated(metadata.xmp, values)
    return replace(metadata, xmp=packet, _native=tuple(map(updated, metadata._native)))


def _with_resources(metadata: Metadata, dpi: Dpi | None, have_moved: bool) -> Metadata:
    natives = (
        n._replace(data=photoshop.updated(n.data, dpi, have_moved)) if n.key == PHOTOSHOP else n
        for n in metadata._native
    )
    return replace(metadata, _native=tuple(n for n in natives if n.key != PHOTOSHOP or n.data))


def _without_positions(metadata: Metadata, warn: Warn) -> Metadata:
    block = metadata.exif and exif.without_positions(metadata.exif)
    packet = metadata.xmp and xmp.without(metadata.xmp, _XMP_POSITIONS)
    natives = metadata._native
    if any(n.label == EXTENDED_XMP and _EMBEDDED_IMAGE.search(n.data) for n in natives):
        natives = tuple(n for n in natives if n.label != EXTENDED_XMP)
    has_paths = any(n.key == PHOTOSHOP and photoshop.has_paths(n.data) for n in natives)
    result = replace(metadata, exif=block, xmp=packet, _native=natives)
    if has_paths or result != metadata:
        warn("metadata tied to the old pixel grid, such as subject areas, regions and paths, is left out")
    return _with_resources(result, None, True)
