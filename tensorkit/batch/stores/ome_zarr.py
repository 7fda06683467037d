"""OME-Zarr's metadata. Versions 0.1 to 0.5 are read, and 0.4 and 0.5 are written."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tensorkit.batch.stores.axes import Axis, Channel, Description, Kind, real
from tensorkit.system.version import __version__

_KINDS: dict[str, Kind] = {"space": "space", "time": "time", "channel": "channel"}
_WRITER = "tensorkit.batch.process_volume"
_COLORS = ("FF0000", "00FF00", "0000FF", "00FFFF", "FF00FF", "FFFF00")


def metadata(attributes: Mapping[str, Any]) -> Any:
    """Version 0.5 moved everything under one key."""
    return attributes.get("ome", attributes)


def level_paths(attributes: Mapping[str, Any]) -> list[str]:
    """Where the first image's arrays are, from the largest."""
    paths = [dataset["path"] for dataset in metadata(attributes)["multiscales"][0]["datasets"]]
    if not paths or not all(isinstance(path, str) for path in paths):
        raise ValueError("its multiscales name no arrays")
    if any(path.startswith("/") or ".." in path.split("/") or re.search(r"[\\:\0]", path) for path in paths):
        raise ValueError("its multiscales name an array outside it")
    return paths


def description(attributes: Mapping[str, Any], path: str, shape: tuple[int, ...]) -> Description:
    """Of the array at `path` in a group. Raises if the group does not list it, or is damaged."""
    ome = metadata(attributes)
    listed = ((image, level) for image in ome["multiscales"] for level in image["datasets"])
    image, level = {level["path"]: (image, level) for image, level in listed}[path]
    # The axes were fixed before version 0.3, and bare names in it.
    entries = image.get("axes", "tczyx"[-len(shape) :])
    entries = [{"name": entry} if isinstance(entry, str) else entry for entry in entries]
    if len(entries) != len(shape) or not all(isinstance(entry["name"], str) for entry in entries):
        raise ValueError(f"its axes are not the names of {len(shape)} axes")
    notes: tuple[str, ...] = ()
    try:
        moves = [move for each in (level, image) for move in each.get("coordinateTransformations") or ()]
        steps, origins = _composed(moves, len(shape))
    except (TypeError, ValueError, KeyError):
        steps, origins = [0.0] * len(shape), [0.0] * len(shape)
        notes = ("its scales are damaged, so its voxel size is not known",)
    axes = []
    for entry, step, origin in zip(entries, steps, origins, strict=True):
        axis = Axis.named(entry["name"])
        if kind := entry.get("type"):
            axis = axis._replace(kind=_KINDS.get(kind, "other"))
        axes.append(axis if axis.kind == "channel" else axis.measured(step, entry.get("unit"), origin))
    channels = _channels(ome.get("omero"))
    counts = [n for axis, n in zip(axes, shape, strict=True) if axis.kind == "channel"] or [1]
    return Description(tuple(axes), channels if [len(channels)] == counts else (), notes=notes)


def _composed(moves: Sequence[Any], rank: int) -> tuple[list[float], list[float]]:
    steps, origins = [1.0] * rank, [0.0] * rank
    for move in moves:
        if (kind := move["type"]) not in ("scale", "translation"):
            continue
        values = [value for value in map(real, move[kind]) if value is not None]
        if len(values) != rank:
            raise ValueError(f"its {kind} is not {rank} numbers")
        for at, value in enumerate(values):
            if kind == "scale":
                steps[at], origins[at] = steps[at] * value, origins[at] * value
            else:
                origins[at] += value
    return steps, origins


def _channels(omero: Any) -> tuple[Channel, ...]:
    """They only say how to show the image, so damage here costs no pixels."""
    try:
        return tuple(map(_channel, omero["channels"]))
    except (TypeError, KeyError, AttributeError):
        return ()


def _channel(entry: Any) -> Channel:
    color = re.fullmatch("#?([0-9A-F]{6})", str(entry.get("color")).upper())
    start, end = (real((entry.get("window") or {}).get(key)) for key in ("start", "end"))
    window = None if start is None or end is None else (start, end)
    return Channel(str(entry.get("label") or ""), color[1] if color else None, window)


def attributes(
    levels: Sequence[Sequence[Axis]],
    channels: Sequence[Channel],
    ranges: Sequence[tuple[float, float]],
    zarr_format: int,
) -> dict[str, Any]:
    """A group's attributes, from each level's axes, and each channel's least and greatest value."""
    image = {
        "name": "image",
        "axes": [_axis_entry(axis) for axis in levels[0]],
        "datasets": [
            {"path": str(level), "coordinateTransformations": _moves(axes)}
            for level, axes in enumerate(levels)
        ],
        "type": "mean",
        "metadata": {"method": _WRITER, "version": __version__},
    }
    ome: dict[str, Any] = {"multiscales": [image]}
    if channels:
        colors = _COLORS if len(channels) > 1 else ("FFFFFF",)
        shown = [
            _channel_entry(channel, colors[at % len(colors)], *ranges[at])
            for at, channel in enumerate(channels)
        ]
        ome["omero"] = {"channels": shown, "rdefs": {"model": "color"}}
    if zarr_format == 2:
        image["version"] = "0.4"
        return ome
    return {"ome": {"version": "0.5", **ome}}


def _axis_entry(axis: Axis) -> dict[str, Any]:
    return {"name": axis.name, "type": axis.kind, **({"unit": axis.unit} if axis.unit else {})}


def _moves(axes: Sequence[Axis]) -> list[dict[str, Any]]:
    return [
        {"type": "scale", "scale": [axis.step or 1.0 for axis in axes]},
        {"type": "translation", "translation": [axis.origin for axis in axes]},
    ]


def _channel_entry(channel: Channel, color: str, least: float, most: float) -> dict[str, Any]:
    start, end = channel.window or (least, most)
    window = {"min": min(least, start), "max": max(most, end), "start": start, "end": end}
    return {"label": channel.name, "color": channel.color or color, "window": window, "active": True}


def own_levels(attributes: Mapping[str, Any]) -> list[str]:
    """The arrays of a group that this library wrote and whose attributes have not grown. Otherwise none."""
    try:
        ome = metadata(attributes)
        (image,) = ome["multiscales"]
        is_bare = {*attributes, *ome} <= {"ome", "version", "multiscales", "omero"}
        return level_paths(attributes) if is_bare and image["metadata"]["method"] == _WRITER else []
    except (TypeError, ValueError, KeyError, AttributeError):
        return []
