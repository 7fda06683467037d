"""Making ICC profiles, with Little CMS, for colors that a file describes in some other way."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorkit.core.dtypes import Array
from tensorkit.io.model import Color, Warn, library

SPACES = {"gray": b"GRAY", "rgb": b"RGB ", "cmyk": b"CMYK"}

_HEADER_BYTES = 128
_RELATIVE_COLORIMETRIC = 1
_RAMP = np.linspace(0, 1, 1024)
_D65, _C = (0.3127, 0.329), (0.31, 0.316)
_SRGB, _UNSPECIFIED, _PQ, _HLG = 1, 2, 16, 18
_P3 = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
# By the code points of ITU-T H.273: white, and the x and y of red, green and blue.
_PRIMARIES = {
    **dict.fromkeys((0, _SRGB, _UNSPECIFIED), (_D65, (0.64, 0.33, 0.3, 0.6, 0.15, 0.06))),
    4: (_C, (0.67, 0.33, 0.21, 0.71, 0.14, 0.08)),
    5: (_D65, (0.64, 0.33, 0.29, 0.6, 0.15, 0.06)),
    **dict.fromkeys((6, 7), (_D65, (0.63, 0.34, 0.31, 0.595, 0.155, 0.07))),
    8: (_C, (0.681, 0.319, 0.243, 0.692, 0.145, 0.049)),
    9: (_D65, (0.708, 0.292, 0.17, 0.797, 0.131, 0.046)),
    11: ((0.314, 0.351), _P3),
    12: (_D65, _P3),
    22: (_D65, (0.63, 0.34, 0.295, 0.605, 0.155, 0.077)),
}
_ADOBE_PRIMARIES, _ADOBE_GAMMA = (0.64, 0.33, 0.21, 0.71, 0.15, 0.06), 563 / 256
_DIFFUSE_WHITE_NITS, _HLG_PEAK_NITS = 203, 1000  # ITU-R BT.2408
_KNEE = 0.5  # of diffuse white. Brighter light is squeezed into what is left of an ordinary screen's range.


def _srgb_light(signal: Array) -> Array:
    return np.where(signal > 0.04045, ((signal + 0.055) / 1.055) ** 2.4, signal / 12.92)


def _tone_mapped(nits: Array) -> Array:
    light = nits / _DIFFUSE_WHITE_NITS
    excess = np.maximum(light - _KNEE, 0)
    mapped: Array = np.minimum(light, _KNEE) + excess / (1 + excess / (1 - _KNEE))
    return mapped


def _pq_light(signal: Array) -> Array:
    root = signal ** (32 / 2523)
    return _tone_mapped(
        10_000 * (np.maximum(root - 107 / 128, 0) / ((2413 - 2392 * root) / 128)) ** (8192 / 1305)
    )


def _hlg_light(signal: Array) -> Array:
    scene = np.where(
        signal > 0.5, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12, signal**2 / 3
    )
    return _tone_mapped(_HLG_PEAK_NITS * scene**1.2)


# By code point. The curves of video cameras count as sRGB's, as a decoder that ignores them would show them.
_CURVES: dict[int, Callable[[Array], Array]] = {
    **dict.fromkeys((0, 1, _UNSPECIFIED, 6, 7, 11, 12, 13, 14, 15), _srgb_light),
    4: lambda signal: signal**2.2,
    5: lambda signal: signal**2.8,
    8: lambda signal: signal,
    _PQ: _pq_light,
    17: lambda signal: signal**2.6,
    _HLG: _hlg_light,
}


def _made(kind: str, **options: Any) -> bytes:
    profile: bytes = library("imagecodecs").cms_profile(kind, **options)
    # Little CMS stamps it with the time, which would make equal images into different files.
    return profile[:24] + b"\x07\xd0\0\x01\0\x01" + bytes(6) + profile[36:]


def _of_curve(is_gray: bool, light: Array, white: tuple[float, ...], primaries: tuple[float, ...]) -> bytes:
    table = np.rint(light * 65535).astype(np.uint16)
    if is_gray:
        return _made("gray", whitepoint=(0.3457, 0.3585, 1), transferfunction=table)  # D50
    with_luminance = [n for at in (0, 2, 4) for n in (*primaries[at : at + 2], 1)]
    return _made("rgb", whitepoint=(*white, 1), primaries=with_luminance, transferfunction=table)


@functools.cache
def srgb() -> bytes:
    return _made("srgb")


@functools.cache
def adobe_rgb() -> bytes:
    return _of_curve(False, _RAMP**_ADOBE_GAMMA, _D65, _ADOBE_PRIMARIES)


def of_code_points(primaries: int, transfer: int, is_gray: bool, warn: Warn) -> bytes | None:
    """The profile for an nclx or CICP description, or None for sRGB."""
    if primaries not in _PRIMARIES or transfer not in _CURVES:
        warn(
            f"its color space, of primaries {primaries} and transfer {transfer}, is unknown and taken as sRGB"
        )
        return None
    if _CURVES[transfer] is _srgb_light and (is_gray or _PRIMARIES[primaries] == _PRIMARIES[_SRGB]):
        return None
    profile = _of_curve(is_gray, _CURVES[transfer](_RAMP), *_PRIMARIES[primaries])
    if transfer in (_PQ, _HLG) and not is_gray:  # a viewer that knows HDR goes by this tag
        profile = _with_tag(profile, b"cicp", b"cicp" + bytes([0, 0, 0, 0, primaries, transfer, 0, 1]))
    return profile


def _with_tag(profile: bytes, name: bytes, body: bytes) -> bytes:
    (count,) = struct.unpack_from(">I", profile, _HEADER_BYTES)
    end = _HEADER_BYTES + 4 + 12 * count
    profile += bytes(-len(profile) % 4)
    tags = [*struct.iter_unpack(">4sII", profile[_HEADER_BYTES + 4 : end]), (name, len(profile), len(body))]
    table = b"".join(struct.pack(">4sII", tag, at + 12, size) for tag, at, size in tags)
    rest = profile[4:_HEADER_BYTES] + struct.pack(">I", count + 1) + table + profile[end:] + body
    return struct.pack(">I", 4 + len(rest)) + rest


@functools.lru_cache(8)
def recast(profile: bytes, color: Color) -> bytes | None:
    """A profile for grey or RGB pixels that shows greys as `profile` does. None if sRGB's will do."""
    space = next((name for name in ("gray", "rgb") if SPACES[name] == profile[16:20]), None)
    if space == color:
        return profile
    if space is None:
        return None
    ramp = np.rint(_RAMP * 65535).astype(np.uint16)[None]
    try:
        shown = library("imagecodecs").cms_transform(
            ramp if space == "gray" else np.dstack([ramp] * 3),
            profile,
            srgb(),
            colorspace=space,
            outcolorspace="rgb",
            intent=_RELATIVE_COLORIMETRIC,
            flags=0x0100,  # no optimization, which would bend the darkest greys
        )
    except RuntimeError:  # viewers ignore a profile that they cannot read
        return None
    signal = shown[0, :, 1] / 65535
    if np.abs(signal - _RAMP).max() < 1 / 255:
        return None
    return _of_curve(color == "gray", _srgb_light(signal), *_PRIMARIES[_SRGB])
