"""Fourier transforms."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.core.dtypes import FLOAT16, FLOAT32, Array
from tensorkit.core.plan import Plan
from tensorkit.geometry.layout import Frames


def _widened(x: Array) -> Array:
    """NumPy 2 would scale a float16 signal by a float16 factor."""
    return x.astype(FLOAT32) if x.dtype == FLOAT16 else x


kernel("FFT")(lambda plan, x: np.fft.fft(_widened(x)))
kernel("IFFT")(lambda plan, x: np.fft.ifft(_widened(x)))
kernel("RFFT")(lambda plan, x: np.fft.rfft(_widened(x)))
kernel("IRFFT")(lambda plan, x: np.fft.irfft(_widened(x), plan.shape[-1]))


@kernel("STFT")
def _short_time(plan: Plan[Frames], signal: Array, window: Array) -> Array:
    frames = np.lib.stride_tricks.sliding_window_view(signal, window.size, -1)[..., :: plan.geometry.step, :]
    return np.fft.rfft(frames * window, plan.geometry.fft_length)
