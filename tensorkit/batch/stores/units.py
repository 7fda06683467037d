"""Units of length and time. They go by OME-Zarr's names, and each format has its own spellings."""

from __future__ import annotations

# By name: the size in metres or seconds, OME-XML's symbol, and other spellings.
_LENGTHS = {
    "picometer": (1e-12, "pm"),
    "angstrom": (1e-10, "\xc5", "\u212b", "a", "\xe5ngstr\xf6m"),
    "nanometer": (1e-9, "nm"),
    "micrometer": (1e-6, "\xb5m", "\u03bcm", "um", "micron"),
    "millimeter": (1e-3, "mm"),
    "centimeter": (1e-2, "cm"),
    "inch": (0.0254, "in", "inches"),
    "foot": (0.3048, "ft", "feet"),
    "meter": (1.0, "m"),
    "kilometer": (1e3, "km"),
}
_TIMES = {
    "picosecond": (1e-12, "ps"),
    "nanosecond": (1e-9, "ns"),
    "microsecond": (1e-6, "\xb5s", "\u03bcs", "us", "usec"),
    "millisecond": (1e-3, "ms", "msec"),
    "second": (1.0, "s", "sec"),
    "minute": (60.0, "min"),
    "hour": (3600.0, "h", "hr"),
    "day": (86400.0, "d"),
}
_UNITS = _LENGTHS | _TIMES
_NAMES = {str(word).lower(): name for name, (_, *words) in _UNITS.items() for word in (name, *words)}
_NO_UNIT = ("", "pixel", "px", "voxel", "frame", "reference frame", "unit", "none")


def named(spelling: object) -> str | None:
    """The name of a unit, or None for no unit. One that is not known keeps its spelling."""
    text = spelling.strip() if isinstance(spelling, str) else ""
    word = text.lower().replace("metre", "meter")
    if word.removesuffix("s") in _NO_UNIT and word != "s":
        return None
    return _NAMES.get(word) or _NAMES.get(word.removesuffix("s")) or text


def is_length(unit: str | None) -> bool:
    return unit in _LENGTHS


def is_time(unit: str | None) -> bool:
    return unit in _TIMES


def symbol(unit: str) -> str:
    return str(_UNITS[unit][1])


def converted(value: float, unit: str | None, to: str | None) -> float | None:
    """`value` in another unit, or None if the two cannot be compared."""
    if unit == to:
        return value
    for table in (_LENGTHS, _TIMES):
        if unit in table and to in table:
            return tidy(value * float(table[unit][0]) / float(table[to][0]))
    return None


def tidy(value: float) -> float:
    """Without the last digits, which arithmetic leaves on numbers such as 0.3."""
    return float(f"{value:.14g}")
