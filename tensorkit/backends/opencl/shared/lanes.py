"""How the image kernels split their work into items (see opencl/shared/lanes.cl)."""

from __future__ import annotations

from typing import NamedTuple

from tensorkit.backends.opencl.runtime import device

_PLENTY_PER_UNIT = 1 << 13  # four times the items that a compute unit holds at once


class Lanes(NamedTuple):
    """An item has `size` adjacent channels, and a pixel is `chunks` items."""

    size: int
    chunks: int
    channels: int  # the channel count to build in, or 0 to pass it at run time

    @property
    def defines(self) -> dict[str, int]:
        return {"LANES": self.size, "CHANNELS": self.channels}


def specialising() -> bool:
    return device.current().specialises


def channel_lanes(channels: int) -> Lanes:
    """Four channels to an item where they divide evenly, and else one."""
    if not specialising():
        return Lanes(1, channels, 0)
    count = 4 if channels % 4 == 0 else 1
    return Lanes(count, channels // count, channels if channels <= 4 else 0)


def pixel_lanes(channels: int) -> Lanes:
    """A small pixel goes whole, which shares the work of finding it."""
    if specialising() and channels <= 4:
        return Lanes(channels, 1, channels)
    return channel_lanes(channels)._replace(channels=0)


def prefetch(nbytes: int, groups: int) -> dict[str, int]:
    """The `Prefetch` of opencl/shared/prefetch.cl, for an input that so many work-groups read in order."""
    return {"share": nbytes // max(groups, 1), "size": nbytes}


def rows_per_item(rows: int) -> int:
    """A GPU needs several reads in flight from each item to keep its memory busy."""
    return rows if specialising() else 1


def turns_per_item(items: int, most: int) -> int:
    """How many of `items` one takes in a loop, sharing its set-up, while enough are left to fill a GPU."""
    return min(max(items // (_PLENTY_PER_UNIT * device.current().compute_units), 1), most)
