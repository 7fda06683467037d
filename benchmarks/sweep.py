"""A search for cliffs: the headline ops over channels, dtypes, sizes, angles, fill modes and strides.

Run it also with TENSORKIT_NUM_THREADS=1, which the peers follow, and with TENSORKIT_ISA=avx2.
"""

import itertools
import sys
from collections.abc import Iterator
from typing import Any

from harness.cases import Case
from harness.report import main

CHANNELS = (1, 2, 3, 4, 5, 8, 17)
FILL_MODES = ("constant", "reflect", "wrap", "nearest")


def case(op: str, shape: tuple[int, ...], dtype: str = "float32", **options: Any) -> Case:
    words = [op, "x".join(map(str, shape)), dtype, *(f"{name}={value}" for name, value in options.items())]
    return Case(" ".join(words), op, shape, dtype, **options)


def odd(channels: int) -> tuple[int, ...]:
    return (1, 479, 641, channels) if channels <= 5 else (1, 239, 321, channels)


def cases() -> Iterator[Case]:
    for channels, dtype in itertools.product(CHANNELS, ("float32", "uint8")):
        _, height, width, _ = shape = odd(channels)
        yield case("resize", shape, dtype, size=(height * 5 // 8, width * 5 // 8))
        yield case("resize", shape, dtype, size=(height * 7 // 4, width * 7 // 4))
        yield case("warp", shape, dtype, tilt=0.05)
        yield case("dilate", shape, dtype, flat=True)
    for channels in CHANNELS:
        yield case("dilate", odd(channels))
        yield case("pool", (1, 21, 43, 45, channels))
        yield case("pool", (1, 20, 42, 46, channels), window=2, stride=2)
    for channels in (1, 3, 8):
        yield case("resize", odd(channels), gradient=True, size=(301, 403))
        yield case("warp", odd(channels), gradient=True, degrees=45)
        yield case("dilate", odd(channels), gradient=True, stride=2)
        yield case("pool", (1, 21, 43, 45, channels), gradient=True, stride=2)
    for channels, dtype in itertools.product((1, 3), ("float32", "uint8")):
        large, small = (1, 1000, 1400, channels), (1, 64, 64, channels)
        for size in ((500, 700), (111, 155), (2000, 2800)):
            yield case("resize", large, dtype, size=size)
        for degrees in (45, 90):
            yield case("warp", large, dtype, degrees=degrees)
        for fill_mode in FILL_MODES[1:]:
            yield case("warp", odd(channels), dtype, degrees=45, fill_mode=fill_mode)
        yield case("warp", odd(channels), dtype, interpolation="nearest")
        yield case("dilate", odd(channels), dtype, flat=True, window=31)
        yield case("dilate", odd(channels), dtype, flat=True, dilation=2)
        yield case("resize", small, dtype, size=(48, 48))
        yield case("resize", small, dtype, size=(100, 100))
        yield case("warp", small, dtype)
        yield case("dilate", small, dtype, flat=True)
    yield case("resize", odd(3), "uint16", size=(300, 400))
    yield case("warp", odd(3), "uint16")
    yield case("dilate", odd(3), "uint16", flat=True, window=5)
    yield case("dilate", odd(3), stride=2)
    yield case("dilate", odd(3), dilation=3)
    yield case("dilate", odd(3), flat=True, window=7, stride=3)
    yield case("dilate", (1, 64, 64, 3))
    yield case("pool", (1, 16, 16, 16, 1))
    yield case("pool", (1, 64, 64, 64, 1), window=4, stride=4)
    yield case("pool", (1, 33, 33, 33, 1), window=7)


if __name__ == "__main__":
    sys.exit(main(list(cases()), __doc__, least=0.9, rounds=3, seconds=0.015))
