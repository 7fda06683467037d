"""Voxel sizes, time steps and channels, as ImageJ, OME-XML and plain TIFF state them."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree import ElementTree

import numpy as np

from tensorkit.batch.stores import units
from tensorkit.batch.stores.axes import Axis, Channel, Description, real

_RESOLUTION_UNITS = {2: "inch", 3: "centimeter", 4: "millimeter", 5: "micrometer"}
_SCREEN_DPI = (1, 72, 96)  # what programs write when they know no better
_NOT_IN_XML = re.compile("[\0-\x1f\ud800-\udfff\ufffe\uffff]")
_IMAGEJ_UNITS = {"micrometer": "micron", "angstrom": "\\u00C5", "inch": "inch", "microsecond": "us"}

Measures = dict[str, tuple[Any, ...]]  # by an axis's letter: its step, unit and origin


def described(tiff: Any, series: Any, axes: Sequence[Axis], shape: Sequence[int]) -> Description:
    """`axes` with what the file says of them."""
    count = next((n for axis, n in zip(axes, shape, strict=True) if axis.name == "c"), 0)
    count = count or next((n for axis, n in zip(axes, shape, strict=True) if axis.name == "s"), 1)
    channels: Sequence[Channel] = ()
    measures = _from_resolution(series.keyframe)
    if series.kind == "ome":
        measures, channels = _from_ome(_ome_pixels(tiff.ome_metadata, tiff.series.index(series)))
    elif tiff.is_imagej:
        measures = _from_imagej(tiff.imagej_metadata, series.keyframe)
        channels = _imagej_channels(tiff.imagej_metadata, count)
    elif series.kind == "shaped":
        stated = tiff.shaped_metadata[0]
        measures |= {letter: found for letter, found in _ome_steps(stated).items() if found[0]}
        names = stated["Channel"].get("Name") if isinstance(stated.get("Channel"), dict) else None
        channels = [Channel(str(name)) for name in names] if isinstance(names, list) else ()
    elif series.kind == "lsm":
        sizes = {letter: real(tiff.lsm_metadata.get(f"VoxelSize{letter.upper()}")) for letter in "zyx"}
        measures = {letter: (size and size * 1e6, "um") for letter, size in sizes.items()}
        measures["t"] = tiff.lsm_metadata.get("TimeIntervall"), "s"
    is_useful = len(channels) == count and any(channel != Channel() for channel in channels)
    measured = tuple(axis.measured(*measures.get(axis.name or "", (None,))) for axis in axes)
    return Description(measured, tuple(channels) if is_useful else (), is_image=True)


def _pixel_size(page: Any, letter: str) -> float | None:
    ratio = page.tags.valueof(f"{letter.upper()}Resolution")
    count, length = map(real, ratio) if isinstance(ratio, tuple) and len(ratio) == 2 else (0, 0)
    return length / count if count and length else None


def _from_resolution(page: Any) -> Measures:
    code = page.tags.valueof("ResolutionUnit", 2)
    unit, width = _RESOLUTION_UNITS.get(code) if isinstance(code, int) else None, _pixel_size(page, "x")
    if not unit or not width or (unit == "inch" and round(1 / width) in _SCREEN_DPI):
        return {}
    return {letter: (_pixel_size(page, letter), unit) for letter in "yx"}


def _from_imagej(stated: Mapping[str, Any], page: Any) -> Measures:
    def unit(key: str) -> str:  # ImageJ escapes what is not ASCII, as Java does
        text = str(stated.get(key, stated.get("unit", "")))
        return re.sub(r"\\u([0-9A-Fa-f]{4})", lambda found: chr(int(found[1], 16)), text)

    steps = {"z": real(stated.get("spacing", 1)), "y": _pixel_size(page, "y"), "x": _pixel_size(page, "x")}
    measures: Measures = {"t": (stated.get("finterval"), unit("tunit") if "tunit" in stated else "s")}
    plain = {} if "unit" in stated else _from_resolution(page)
    for letter, step in steps.items():
        size = abs(step or 0)  # a stack that was taken downwards has a negative spacing
        origin = -size * (real(stated.get(f"{letter}origin")) or 0)
        measures[letter] = size, unit(f"{letter}unit"), origin
    return measures | plain


def _imagej_channels(stated: Mapping[str, Any], count: int) -> list[Channel]:
    """ImageJ labels each plane. Labels that repeat with the channels are their names."""
    labels = stated.get("Labels", [])
    labels = [labels] if isinstance(labels, str) else list(labels)
    is_repeated = labels and labels == labels[:count] * (len(labels) // count)
    names = labels[:count] if is_repeated else [""] * min(count, int(stated.get("channels", 1)))
    tables = stated.get("LUTs", [])
    tops = [bytes(table[:, -1]).hex().upper() for table in tables if np.shape(table) == (3, 256)]
    colors = tops if len(tops) == len(names) else [None] * len(names)
    return [Channel(str(name), color) for name, color in zip(names, colors, strict=True)]


def _ome_pixels(xml: str, index: int) -> ElementTree.Element:
    """tifffile makes a series of each image that has planes in a TIFF."""
    images = ElementTree.fromstring(xml).iterfind("{*}Image/{*}Pixels")
    return [pixels for pixels in images if pixels.find("{*}TiffData") is not None][index]


def _ome_steps(stated: Mapping[str, Any]) -> Measures:
    keys = {letter: (f"PhysicalSize{letter.upper()}", "um") for letter in "zyx"}
    keys["t"] = "TimeIncrement", "s"
    return {letter: (stated.get(key), stated.get(f"{key}Unit", unit)) for letter, (key, unit) in keys.items()}


def _from_ome(pixels: ElementTree.Element) -> tuple[Measures, list[Channel]]:
    measures = _ome_steps(pixels.attrib)
    first = next((p.attrib for p in pixels.iterfind("{*}Plane") if p.get("TheZ") == "0"), {})
    for letter in "zyx":
        key, (step, unit) = f"Position{letter.upper()}", measures[letter]
        origin = units.converted(
            real(first.get(key)) or 0, units.named(first.get(f"{key}Unit")), units.named(unit)
        )
        measures[letter] = step, unit, origin
    channels = []
    for entry in pixels.iterfind("{*}Channel"):
        rgba = real(entry.get("Color"))
        channels.append(Channel(entry.get("Name", ""), f"{int(rgba) % 2**32 >> 8:06X}" if rgba else None))
    return measures, channels


def for_imagej(description: Description, shape: Sequence[int]) -> dict[str, Any]:
    """The options of tifffile's `write` for an ImageJ hyperstack."""
    axes = {axis.name: axis for axis in description.axes}
    stated: dict[str, Any] = {}
    for letter in "xyz":
        if axis := axes.get(letter):
            unit = _imagej_unit(axis.unit) if axis.unit else "pixel"
            if letter == "x" or unit != stated["unit"]:
                stated["unit" if letter == "x" else f"{letter}unit"] = unit
            if axis.step and axis.origin:
                stated[f"{letter}origin"] = -axis.origin / axis.step
    if "z" in axes and axes["z"].step:
        stated["spacing"] = axes["z"].step
    if (time := axes.get("t")) and time.unit:
        stated |= {"finterval": time.step, "tunit": _imagej_unit(time.unit)}
    if channels := description.channels:
        planes = math.prod(n for name, n in zip(axes, shape, strict=True) if name in ("t", "z"))
        if any(channel.name for channel in channels):
            stated["Labels"] = [_printable(channel.name) for channel in channels] * planes
        if len(channels) > 1 and all(channel.color for channel in channels):
            stated |= {"mode": "composite", "LUTs": [_ramp(channel.color or "") for channel in channels]}
    return {"metadata": stated, "resolution": tuple(1 / (axes[letter].step or 1) for letter in "xy")}


def _imagej_unit(unit: str) -> str:
    return _IMAGEJ_UNITS.get(unit) or units.symbol(unit)


def _ramp(color: str) -> Any:
    return np.outer(list(bytes.fromhex(color)), np.arange(256) / 255).round().astype(np.uint8)


def _printable(name: str) -> str:
    return _NOT_IN_XML.sub(" ", name)


def for_ome(description: Description, shape: Sequence[int], has_planes: bool) -> dict[str, Any]:
    """The options of tifffile's `write` for OME-XML, or without planes for its own JSON."""
    stated: dict[str, Any] = {}
    planes: dict[str, Any] = {}
    counts = [n for axis, n in zip(description.axes, shape, strict=True) if axis.name in ("t", "z", "c")]
    is_placed = has_planes and any(axis.origin for axis in description.axes)
    for at, axis in enumerate(description.axes):
        letter = str(axis.name).upper()
        if axis.step and axis.kind == "time" and axis.unit:
            stated |= {"TimeIncrement": axis.step, "TimeIncrementUnit": units.symbol(axis.unit)}
        elif axis.step and axis.kind == "space":
            unit = units.symbol(axis.unit) if axis.unit else "pixel"
            stated |= {f"PhysicalSize{letter}": axis.step, f"PhysicalSize{letter}Unit": unit}
            if is_placed:
                indices = (
                    np.indices(counts)[at].ravel().tolist() if letter == "Z" else [0] * math.prod(counts)
                )
                planes[f"Position{letter}"] = [units.tidy(axis.origin + i * axis.step) for i in indices]
                planes[f"Position{letter}Unit"] = [unit] * len(indices)
    if channels := description.channels:
        stated["Channel"] = {"Name": [_printable(channel.name) for channel in channels]}
        if all(channel.color for channel in channels):
            rgba = [bytes.fromhex(f"{channel.color}FF") for channel in channels]
            stated["Channel"]["Color"] = [int.from_bytes(color, signed=True) for color in rgba]
    return {"metadata": stated | ({"Plane": planes} if planes else {})}
