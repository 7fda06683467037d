"""Short Fourier transforms in C, against NumPy."""

import numpy as np
import pytest
from untuned import equal, on_each_isa, run

import tensorkit as tk

pytestmark = on_each_isa


@pytest.mark.parametrize("length", [*range(1, 17), 35, 60, 64, 143, 169, 700, 1001, 1024])
def test_fourier_transforms(target, rng, length):
    z = rng.normal(size=(11, 2 * length)).astype("float32").view("complex64")
    wide, half = z.astype("complex128"), z[:, : length // 2 + 1]
    for kernel, op, x, want in [
        ("FFT", tk.spectral.fft, z, np.fft.fft(wide)),
        ("FFT", tk.spectral.fft, z.real, np.fft.fft(wide.real)),
        ("IFFT", tk.spectral.ifft, z, np.fft.ifft(wide)),
        ("RFFT", tk.spectral.rfft, z.real, np.fft.rfft(wide.real)),
        ("IRFFT", lambda x: tk.spectral.irfft(x, length), half, np.fft.irfft(half.astype("D"), length)),
    ]:
        np.testing.assert_allclose(run(target, kernel, op, x), want, rtol=2e-7, atol=1e-12)
        spoiled = x.copy()
        spoiled[3, -1] = np.inf
        equal(run(target, kernel, op, spoiled), run("numpy", kernel, op, spoiled))
