"""The weights of the grey conversion."""

from __future__ import annotations

import numpy as np

# TensorFlow's (0.2989, 0.587, 0.114), as fractions of 2**LUMA_BITS that add up to 1. So a grey pixel keeps
# its value, and the sum for 16-bit values is exact in 32 bits.
LUMA_BITS = 16
LUMA_WEIGHTS = np.array([19591, 38473, 7472], np.int32)
LUMA = LUMA_WEIGHTS / 2**LUMA_BITS
