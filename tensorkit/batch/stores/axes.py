"""What a volume's axes are: their names, their kinds, and how far apart their values lie."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from tensorkit.batch.spelling import SpellingError, normalized, number
from tensorkit.batch.stores import units

Kind: TypeAlias = Literal["space", "time", "channel", "other", "unknown"]

_SPATIAL = {"z", "y", "x", "depth", "height", "width", "slice", "row", "col", "column"}
_SPATIAL |= {"lat", "latitude", "lon", "longitude", "lev", "level"}
_CHANNELS = {"c", "ch", "chan", "channel", "band", "color", "colour", "rgb", "rgba", "s", "sample"}
_CHANNELS |= {"wavelength", "component"}
_KEPT_APART: dict[Kind, set[str]] = {
    "channel": _CHANNELS,
    "time": {"t", "time", "timepoint"},
    "other": {"batch", "scene"},
}
_LETTERS = {"depth": "z", "height": "y", "width": "x", "d": "z", "h": "y", "w": "x"}
_LETTERS |= {"time": "t", "channel": "c", "channels": "c"}
_MOST_AXES = 5
_LARGEST = 1e30  # of a step or an origin, so that no scaling overflows


class Axis(NamedTuple):
    name: str | None = None
    kind: Kind = "unknown"
    step: float | None = None  # the voxel size or the time step, if it is known
    unit: str | None = None
    origin: float = 0.0  # the position of the first value's centre

    @classmethod
    def named(cls, name: str | None) -> Axis:
        word = _plain(name)
        kinds = (kind for kind, words in _KEPT_APART.items() if {word, word.removesuffix("s")} & words)
        return cls(name, "space" if word in _SPATIAL else next(kinds, "unknown"))

    @property
    def is_separate(self) -> bool:
        """Whether it holds channels, time points or their like, which no step may mix."""
        return self.kind not in ("space", "unknown")

    @property
    def letter(self) -> str:
        return _LETTERS.get(_plain(self.name), _plain(self.name))

    def measured(self, step: Any, unit: Any = None, origin: Any = 0) -> Axis:
        """With what a file states. A step that is no positive number, or is 1 of no unit, says nothing."""
        size, unit, origin = real(step) or 0, units.named(unit), real(origin) or 0.0
        if size < 1 / _LARGEST or (size == 1 and not unit and not origin):
            return self
        return self._replace(step=units.tidy(size), unit=unit, origin=units.tidy(origin))

    def resampled(self, stride: float, first: float) -> Axis:
        """The axis whose values lie at this one's indices `first`, `first + stride` and so on."""
        if self.step is None:
            return self
        step, origin = self.step * stride, self.origin + self.step * first
        return self._replace(step=units.tidy(step), origin=units.tidy(origin))


class Channel(NamedTuple):
    name: str = ""
    color: str | None = None  # as RRGGBB
    window: tuple[float, float] | None = None  # the values that are shown as black and as full color


class Description(NamedTuple):
    """What a store says of its array."""

    axes: tuple[Axis, ...]
    channels: tuple[Channel, ...] = ()  # one for each index of the channel axis, or none
    is_image: bool = False  # a TIFF or an OME-Zarr image, and not a bare array
    notes: tuple[str, ...] = ()  # of what the store holds beside the array

    @classmethod
    def of_names(cls, names: Sequence[str | None]) -> Description:
        return cls(tuple(map(Axis.named, names)))

    def renamed(self, letters: str, shape: tuple[int, ...]) -> Description:
        """With the axes that the user names. What is known of an axis goes with its name."""
        if len(letters) != len(shape):
            raise ValueError(f"axes {letters!r} names {len(letters)} axes, and it has {len(shape)}")
        known = {axis.letter: axis for axis in self.axes}
        axes = tuple(known.get(letter, Axis.named(letter))._replace(name=letter) for letter in letters)
        counts = [n for axis, n in zip(axes, shape, strict=True) if axis.kind == "channel"]
        return self._replace(axes=axes, channels=self.channels if len(self.channels) in counts else ())


def real(value: Any) -> float | None:
    """A number from a file's metadata, or None if it is none of a usable size."""
    try:
        return float(value) if abs(float(value)) < _LARGEST else None
    except (TypeError, ValueError, OverflowError):
        return None


def _plain(name: str | None) -> str:
    return (name or "").strip().lower().removesuffix("^")  # Neuroglancer's mark of a channel axis


def ranked(axes: Sequence[Axis]) -> list[int]:
    """The indices of the axes, with the most surely spatial first."""
    return sorted(range(len(axes)), key=lambda at: {"space": 0, "unknown": 1}.get(axes[at].kind, 2))


def spatial_first(axes: Sequence[Axis]) -> tuple[list[int], list[int]]:
    """The indices of up to three axes that steps work on, and of those kept apart.

    The first are the most surely spatial ones, in their stored order. Without names they are the first three.
    """
    order = ranked(axes)
    kinds = [axes[at].kind for at in order]
    is_unclear = len(axes) > 4 and kinds[2] == kinds[3] == "unknown"
    if is_unclear or (len(axes) < 3 and kinds != ["space"] * 2):
        raise ValueError("a volume must be DHW or DHWC, unless the file or --axes names its axes")
    spatial = sorted(at for at in order[:3] if not axes[at].is_separate)
    return spatial, [at for at in range(len(axes)) if at not in spatial]


def spatial_letters(axes: Sequence[Axis]) -> str:
    """Which of z, y and x each spatial axis is: by its name if all have one of those, or by its place."""
    letters, by_place = [axis.letter for axis in axes], "zyx"[3 - len(axes) :]
    return "".join(letters) if sorted(letters) == sorted(by_place) else by_place


def listed(axes: Sequence[Axis]) -> str:
    return ", ".join(axis.name or "?" for axis in axes)


def axis_letters(text: str) -> str:
    """Such as "tzcyx", from "TZCYX", "t, z, c, y, x" or "depth height width"."""
    words = re.findall(r"[^ ,;()\[\]'\"-]+", normalized(text))
    letters = [_LETTERS.get(word, word) for word in (words[0] if len(words) == 1 else words)]
    is_known = {"y", "x"} <= set(letters) <= set("tczyxs")
    if not is_known or not len(set(letters)) == len(letters) <= _MOST_AXES:
        raise SpellingError(
            f"expected up to five axes such as zyx or tzcyx, with y and x, and none twice, got {text!r}"
        )
    return "".join(letters)


def voxel_size(text: str) -> tuple[tuple[float, ...], str | None]:
    """The sizes and their unit, from "2x0.5x0.5um", "2, 0.5, 0.5" or "1 mm". The last unit is everyone's."""
    word = normalized(text).strip("()[]")
    parts = re.split(r"(?<![pio])x|\*|by|;", word)
    if len(parts) == 1 and (word.count(",") == 2 or ", " in word):
        parts = word.split(",")
    sizes: list[float] = []
    unit = None
    for part in reversed(parts):
        match = re.fullmatch(r"(.*?) ?([^\W\d]*)", part.strip())
        assert match  # every part is optional
        own, size = units.named(match[2]), number(match[1])
        unit = unit if sizes else own
        size_in_unit = units.converted(float(size or 0), own or unit, unit) or 0
        if len(parts) > 3 or size_in_unit < 1 / _LARGEST or (own and not units.is_length(own)):
            raise SpellingError(f"expected a voxel size such as 2x0.5x0.5um, with depth first, got {text!r}")
        sizes.insert(0, size_in_unit)
    return tuple(sizes), unit


def in_one_unit(axes: Sequence[Axis]) -> list[float] | None:
    """The axes' steps in the last one's unit, or None unless all are known and can be compared."""
    steps = [axis.step and units.converted(axis.step, axis.unit, axes[-1].unit) for axis in axes]
    return [step for step in steps if step] if all(steps) else None
