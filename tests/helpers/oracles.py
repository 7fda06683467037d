"""Output sizes and source indices along one axis, from their definitions, in loops and exact fractions.

The NumPy kernels share tensorkit/geometry with the compiled ones, so a fault there passes every comparison
of backends. This file is the second opinion: it imports nothing of tensorkit's, nor NumPy.
"""

import math
from fractions import Fraction

HALF = Fraction(1, 2)


def round_half_up(value):
    return math.floor(value + HALF)


def clamp(value, size):
    return min(max(value, 0), size - 1)


def window_sources(size, taps, stride, dilation, pad, rounding=None):
    """For each output, the input that each tap reads, or None for padding. Empty if no window fits.

    `pad` is "valid", "same", an integer or (before, after).
    """
    span = 1 + dilation * (taps - 1)
    if pad == "same":
        starts = range(0, size, stride)
        overhang = max(starts[-1] + span - size, 0)
        before, outputs = math.floor(overhang * HALF), len(starts)  # an odd pixel goes at the end
    else:
        before, after = (0, 0) if pad == "valid" else (pad, pad) if isinstance(pad, int) else pad
        moves = Fraction(before + size + after - span, stride)
        if moves < 0:
            return []
        to_integer = {None: math.floor, "floor": math.floor, "round": round_half_up, "ceil": math.ceil}
        outputs = 1 + to_integer[rounding](moves)
    windows = []
    for output in range(outputs):
        places = [output * stride + tap * dilation - before for tap in range(taps)]
        windows.append([place if 0 <= place < size else None for place in places])
    return windows


def resize_positions(size, out, mode):
    """Where each output lies, with the first input's centre at 0."""
    if mode == "half_pixel_centers":
        return [(output + HALF) * Fraction(size, out) - HALF for output in range(out)]
    if mode == "align_corners":
        return [output * Fraction(size - 1, max(out - 1, 1)) for output in range(out)]
    assert mode == "legacy"
    return [output * Fraction(size, out) for output in range(out)]


def nearest_sources(size, out, mode):
    """The input that each output copies. A tie goes to the later one, and the legacy mode rounds down."""
    to_integer = math.floor if mode == "legacy" else round_half_up
    return [clamp(to_integer(position), size) for position in resize_positions(size, out, mode)]


def linear_weights(size, out, mode):
    """For each output, the weight of each input: a triangle about its position, held inside the image."""
    positions = [clamp(position, size) for position in resize_positions(size, out, mode)]
    return [[max(1 - abs(position - source), 0) for source in range(size)] for position in positions]


def area_weights(size, out):
    """For each output, the share of its extent that each input covers."""
    extent = Fraction(size, out)
    return [
        [max(min((o + 1) * extent, i + 1) - max(o * extent, i), 0) / extent for i in range(size)]
        for o in range(out)
    ]


def warp_position(matrix, x, y):
    """The (x, y) that an output pixel reads, or None on the horizon."""
    a = [Fraction(entry) for entry in matrix]
    k = a[6] * x + a[7] * y + 1
    return ((a[0] * x + a[1] * y + a[2]) / k, (a[3] * x + a[4] * y + a[5]) / k) if k else None


def filled_position(position, size, fill_mode):
    """A position after the fill mode has moved it. Only "constant" leaves any outside the image."""
    if fill_mode == "constant":
        return position
    if fill_mode == "reflect":  # about the image's two edges, in turn
        while not -HALF <= position <= size - HALF:
            edge = -HALF if position < 0 else size - HALF
            position = 2 * edge - position
    elif fill_mode == "wrap" and size > 1:
        # TensorFlow's rule: it counts laps of size - 1, and then moves by laps of size.
        laps = math.floor(abs(position) / (size - 1))
        if position < 0:
            position += (laps + 1) * size
        elif position > size - 1:
            position -= laps * size
    return clamp(position, size)


def warp_taps(position, size, fill_mode, interpolation):
    """The (input, weight) pairs of a position along one axis. The input None is the fill value."""
    position = filled_position(position, size, fill_mode)
    if interpolation == "nearest":
        taps = [(round_half_up(position), 1)]
    else:
        taps = [(at, 1 - abs(position - at)) for at in {math.floor(position), math.ceil(position)}]
    return [(at if 0 <= at < size else None, weight) for at, weight in taps]
