"""Parsers for the values of options. Each raises `SpellingError` for text that it cannot read."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from tensorkit.batch.spelling import SpellingError, normalized, number

_PIXEL_UNIT = r" ?(?:px|pixels?|voxels?)$"
_PIXEL_COUNT = re.compile(r"(.*?) ?(?:(k)(?:ilo)?|(m)(?:ega|illion)?|(g)(?:iga)?)? ?(?:p|px|pix|pixels?)?")
# A Windows batch file needs the sign doubled, and its lines get pasted at a prompt.
_PERCENTAGE = r"(.*?) ?(?:%%?|percent|pct)"
_LARGEST_LIKELY_FACTOR = 10  # "4x" may well mean four times, and "64x" hardly does
_RADIAN_TOLERANCE = 0.005

_ALIASES = {
    "nearest": ("nearestneighbor", "nearestneighbour", "nn"),
    "bilinear": ("linear",),
    "trilinear": ("linear",),
    "bicubic": ("cubic",),
    "translation": ("translate", "shift"),
    "rigid": ("euclidean",),
    "homography": ("projective", "perspective"),
    "dense": ("deformable", "nonrigid"),
    "mi": ("mutualinformation",),
    "jpeg": ("jpg", "jpe", "jfif"),
    "tiff": ("tif",),
}


class Size(NamedTuple):
    """The value of --resize: a scale, or sides in the order typed, of which one may be None."""

    scale: float | None = None
    sides: tuple[int | None, ...] = ()
    note: str = ""  # what else the text may have been meant as


def _wrong(text: str, expected: str, hint: str = "") -> SpellingError:
    return SpellingError(f"expected {expected}, got {text!r}" + (f": {hint}" if hint else ""))


def _length(word: str, whole: bool = False) -> Fraction | None:
    return number(re.sub(_PIXEL_UNIT, "", word.strip()), whole)


def _split_sides(word: str) -> list[str]:
    """At each times sign, though not at the x of "px" or "pixels"."""
    return re.split(r"(?<![pio])x|\*|by", word)


def _percent(scale: Fraction) -> str:
    return f"{float(100 * scale):g}%"


def count(text: str) -> int:
    value = number(normalized(text), whole=True)
    if value is None or value < 1:
        raise _wrong(text, "a whole number above 0")
    return int(value)


def quality(text: str) -> int:
    word = normalized(text).rstrip("% ")
    if (value := number(word)) is not None and 0 < value < 1:
        raise _wrong(text, "1 to 100", f"did you mean {math.ceil(100 * value)}?")
    return count(word)


def sides(text: str, counts: Sequence[int], expected: str) -> tuple[int, ...]:
    """Whole numbers above 0, with times signs or commas between them."""
    word = normalized(text)
    if len(parts := _split_sides(word)) == 1:
        parts = word.strip("()[]").split(",")
    lengths = [_length(part, whole=True) or 0 for part in parts]
    if len(lengths) not in counts or min(lengths) < 1:
        raise _wrong(text, expected)
    return tuple(map(int, lengths))


def longer_side(text: str) -> int:
    lengths = {_length(part, whole=True) or 0 for part in _split_sides(normalized(text))}
    if len(lengths) > 1 or min(lengths) < 1:
        raise _wrong(text, "the length of the longer side, a whole number above 0")
    return int(min(lengths))


def window(text: str) -> tuple[int, ...]:
    """(depth, height, width), from one number or three."""
    return (sides(text, (1, 3), "2 or 1x2x2") * 3)[:3]


def sigma(text: str) -> float:
    if (value := _length(normalized(text))) is None:
        raise _wrong(text, "a finite number of pixels, such as 1.5")
    return float(value)


def sigmas(text: str) -> tuple[float, ...]:
    """(depth, height, width), from one number or three."""
    word = normalized(text).strip("()[]")
    parts = word.split(",") if word.count(",") == 2 and "x" not in word else _split_sides(word)
    lengths = [float(length) for length in map(_length, parts) if length is not None]
    if len(lengths) != len(parts) or len(parts) not in (1, 3):
        raise _wrong(text, "a number of voxels such as 1.5, or 0.5x2x2")
    return tuple(lengths * 3)[:3]


def angle(text: str) -> tuple[float, str]:
    """The degrees, and a note if the number looks like radians."""
    match = re.fullmatch(r"(.*?) ?(?:([\xb0\xba\u02da]|deg|degrees?)|(rad|radians?))?", normalized(text))
    if not match or (value := number(match[1])) is None:
        raise _wrong(text, "a finite number of degrees, such as 90 or -7.5")
    if match[3]:
        return math.degrees(value), ""
    for degrees in (-180, -90, -45, 45, 90, 180):
        if not match[2] and abs(value - math.radians(degrees)) < _RADIAN_TOLERANCE:
            return float(value), f"--rotate is in degrees: for {match[1]} radians, write {degrees}"
    return float(value), ""


def pixel_count(text: str) -> int:
    """From a number such as "500M" or "12 megapixels", or a size such as "8000x6000"."""
    word, expected = normalized(text), "a number of pixels such as 500M"
    if len(_split_sides(word)) > 1:
        return math.prod(sides(text, (2,), expected))
    match = _PIXEL_COUNT.fullmatch(word)
    assert match  # every part is optional
    prefix = match[2] or match[3] or match[4] or " "
    pixels = int((number(match[1], whole=prefix == " ") or 0) * 1000 ** " kmg".index(prefix))
    if pixels < 1:
        raise _wrong(text, expected)
    return pixels


def footprint(text: str) -> tuple[float | tuple[int, int], str]:
    """A disk's radius, or a rectangle's (height, width) from text that has the width first; and a note."""
    word, expected = normalized(text), "3, 5x3 or disk:4"
    one_pixel = f"the shape {text} is one pixel and changes nothing: 3 or disk:1 reaches its neighbours"
    if match := re.fullmatch(r"dis[kc] ?[:=(]? ?(.*?)\)?", word):
        if (radius := _length(match[1])) is None:
            raise _wrong(text, expected)
        return float(radius), one_pixel if 0 <= radius < 1 else ""
    width, height = (sides(text, (1, 2), expected) * 2)[:2]
    if re.fullmatch(r"\d+,5", word):  # or a half, with a decimal comma
        return (height, width), f"the shape {text} is a rectangle, {width} wide and {height} high"
    return (height, width), one_pixel if width == height == 1 else ""


def odd_window(text: str) -> tuple[tuple[int, int], str]:
    """A median's (height, width), from text that has the width first; and a note."""
    expected = "an odd size such as 3 or 5x3"
    width, height = (sides(text, (1, 2), expected) * 2)[:2]
    if not width % 2 or not height % 2:
        raise _wrong(text, expected)
    one_pixel = f"--median {text} is one pixel and changes nothing: it is a size, and 3 is a radius of 1"
    return (height, width), one_pixel if width == height == 1 else ""


def threshold(text: str) -> tuple[float | None, float | None, str]:
    """A level or a fraction of white, or neither for Otsu's; and a note."""
    word, expected = normalized(text), "a level such as 128, a percentage such as 50%, or otsu"
    if word in ("otsu", "otsu's", "otsus", "auto"):
        return None, None, ""
    percentage = re.fullmatch(_PERCENTAGE, word)
    if (value := number(percentage[1] if percentage else word)) is None:
        raise _wrong(text, expected)
    if percentage:
        if not 0 <= value <= 100:
            raise _wrong(text, "a percentage from 0 to 100")
        return None, float(value / 100), ""
    if re.fullmatch(r"[1-9]\d{0,2}\.000", word):
        raise SpellingError(f"{word!r} has two meanings: write {value}000 or {value}")
    note = f"--threshold {text} is a level, which suits float images: for any depth, write {_percent(value)}"
    return float(value), None, note if 0 < value < 1 else ""


def _scale(text: str, expected: str) -> Size | None:
    """A percentage, a fraction, or a factor such as "0.5x" that cannot be a number of pixels."""
    word = normalized(text)
    if match := re.fullmatch(_PERCENTAGE, word):
        if (percentage := number(match[1])) is None:
            raise _wrong(text, expected)
        note = f"--resize {text} keeps under a hundredth of each side: did you mean {_percent(percentage)}?"
        return Size(float(percentage / 100), note=note if 0 < percentage < 1 else "")
    if match := re.fullmatch(r"([1-9]) ?/ ?([1-9]\d?)", word):
        return Size(int(match[1]) / int(match[2]))
    if match := re.fullmatch(r"x? ?(\d*[.,]\d{1,2}|0?[.,]\d+) ?x?", word):
        factor = number(match[1])
        if factor and word.count("x") == 1:
            return Size(float(factor), note=f"--resize {text} is taken as {_percent(factor)}")
    return None


def image_size(text: str) -> Size:
    """A scale, or (width, height)."""
    word, expected = normalized(text), "50%, 800x600, 800x or x600"
    if size := _scale(text, expected):
        return size
    # "800,600" is two sides, and "1,5" is more likely a decimal comma.
    parts = word.split(",") if re.fullmatch(r"[1-9]\d+, ?[1-9]\d+", word) else _split_sides(word)
    if len(parts) == 1 and (value := _length(word)):
        if value.denominator != 1 or value <= _LARGEST_LIKELY_FACTOR:
            raise _wrong(text, expected, f"to scale by that factor, write {_percent(value)}")
        raise _wrong(text, expected, f"write {value}x for a width, or {value}% for a scale")
    given = [_length(part, whole=True) for part in parts if part.strip()]
    if len(parts) != 2 or not given or None in given:
        raise _wrong(text, expected)
    width, height = (int(_length(part, whole=True) or 0) if part.strip() else None for part in parts)
    note = ""
    if len(given) == 1 and 0 < (side := width or height or 0) <= _LARGEST_LIKELY_FACTOR:
        result = f"{side} pixel{'s' * (side > 1)} {'wide' if width else 'high'}"
        note = f"--resize {text} makes each image {result}: to scale by {side}, write {100 * side}%"
    return Size(sides=(width, height), note=note)


def volume_size(text: str) -> Size:
    """A scale, or (depth, height, width)."""
    expected = "50% or 64x256x256"
    if size := _scale(text, expected):
        return size
    if match := re.fullmatch(r"x? ?(\d|\d?\.\d{1,3}) ?x?", normalized(text)):
        raise _wrong(text, expected, f"to scale by that factor, write {_percent(Fraction(match[1]))}")
    return Size(sides=sides(text, (3,), expected))


def choice(options: Sequence[str], text: str) -> str:
    """The option that `text` names, in any case or by an alias. A format may be written as ".JPG"."""
    word = re.sub(r"^\*?\.|^image/|[-_ ]", "", normalized(text))
    for option in options:
        if word == option or word in _ALIASES.get(option, ()):
            return option
    raise _wrong(text, f"one of {', '.join(options)}")
