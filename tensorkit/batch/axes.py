"""Which axes of a stored array are depth, height and width."""

from __future__ import annotations

from collections.abc import Sequence

_SPATIAL = {"z", "y", "x", "depth", "height", "width", "slice", "row", "col", "column"}
_SPATIAL |= {"lat", "latitude", "lon", "longitude", "lev", "level"}
_SEPARATE = {"c", "ch", "chan", "channel", "band", "color", "colour", "rgb", "rgba", "s", "sample"}
_SEPARATE |= {"t", "time", "timepoint", "wavelength", "component", "batch", "scene"}


def _plain(name: str | None) -> str:
    return (name or "").strip().lower().removesuffix("^")  # Neuroglancer's mark of a channel axis


def is_separate(name: str | None) -> bool:
    """Whether an axis of this name holds channels or time points, which no step may mix."""
    return _plain(name) in _SEPARATE or _plain(name).removesuffix("s") in _SEPARATE


def spatial_first(names: Sequence[str | None]) -> tuple[int, ...]:
    """The stored axes in the order that steps see them: three to work on, then those kept apart.

    The three are the most surely spatial ones, in their stored order. Without names they are the first.
    """
    doubts = [0 if _plain(name) in _SPATIAL else 2 if is_separate(name) else 1 for name in names]
    ranked = sorted(range(len(names)), key=doubts.__getitem__)
    if len(names) < 3 or (len(names) > 4 and doubts[ranked[2]] == doubts[ranked[3]] == 1):
        raise ValueError("a volume must be DHW or DHWC, or a Zarr array that names its axes")
    return (*sorted(ranked[:3]), *sorted(ranked[3:]))


def is_width_first(names: Sequence[str | None]) -> bool:
    return [_plain(name) for name in names[:3]] == ["x", "y", "z"]
