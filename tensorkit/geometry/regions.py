"""Masks whose regions are labelled or measured."""

from __future__ import annotations

from typing import NamedTuple


class Masks(NamedTuple):
    """Always three axes: an image has depth 1. Each channel of each batch entry is a mask of its own."""

    batch: int
    depth: int
    height: int
    width: int
    channels: int


class Slices(NamedTuple):
    """Masks as stacks of rows or planes, each of `size` pixels."""

    batch: int
    slices: int
    size: int
    channels: int


class Labelling(NamedTuple):
    masks: Masks
    connectivity: int  # along how many axes a neighbour may be one step off


class Distances(NamedTuple):
    masks: Masks
    spacing: tuple[float, ...]  # of the three axes
