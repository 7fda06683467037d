"""The numbers of a fused kernel, none of which is ever written into its source."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.opencl.runtime.arguments import divisor_bytes
from tensorkit.core.dtypes import FLOAT32

# A device need take only 1024 bytes of parameters, and the pointers may fill 192 of them.
_PASSED_WORDS = 192


class Numbers:
    """Each method takes in one, and gives the expression that reads it."""

    def __init__(self, wide: bool) -> None:
        self._wide = wide
        self._data = bytearray()

    @property
    def passed(self) -> bytes:
        """The kernel's `numbers`, which a GPU reads as cheaply as its own code."""
        return bytes(self._data[: 4 * _PASSED_WORDS])

    @property
    def table(self) -> bytes:
        return bytes(self._data[4 * _PASSED_WORDS :])

    def real(self, value: float) -> str:
        return f"as_float({self._words(np.array(value, FLOAT32).tobytes())})"

    def index(self, value: int) -> str:
        words = self._words(np.array(value, np.int64 if self._wide else np.int32).tobytes())
        return f"as_long((uint2)({words}))" if self._wide else f"as_int({words})"

    def divisor(self, value: int) -> str:
        return f"(Divisor)({self._words(divisor_bytes(value))})"

    def _words(self, data: bytes) -> str:
        first = len(self._data) // 4
        self._data += data
        return ", ".join(
            f"numbers.words[{at}]" if at < _PASSED_WORDS else f"table[{at - _PASSED_WORDS}]"
            for at in range(first, len(self._data) // 4)
        )
