"""Fourier transforms in C, against NumPy."""

import numpy as np
import pytest
from untuned import equal, on_each_isa, run

import tensorkit as tk

pytestmark = on_each_isa


ONE_LINE, MATRICES = [*range(1, 17), 35, 60, 64, 143, 169, 700, 1001, 1024, 2560], [3003, 4096, 7 * 625]
CONVOLUTIONS = [17, 34, 233, 1398, 2053, 4099, 2 * 2053]


@pytest.mark.parametrize("length", [*ONE_LINE, *MATRICES, *CONVOLUTIONS])
def test_fourier_transforms(target, rng, length):
    z = rng.normal(size=(11 if length < 3000 else 4, 2 * length)).astype("float32").view("complex64")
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


@pytest.mark.parametrize("length", [16, 34, 4096, 4106])
def test_the_ends_of_a_real_signals_spectrum_are_real(target, rng, length):
    x = rng.normal(size=(9, length)).astype("float32")
    spectrum = run(target, "RFFT", tk.spectral.rfft, x).copy()
    assert not spectrum[:, [0, -1]].imag.any()
    want = run(target, "IRFFT", tk.spectral.irfft, spectrum)
    spectrum[:, [0, -1]] += 1e30j
    equal(run(target, "IRFFT", tk.spectral.irfft, spectrum), want)


@pytest.mark.parametrize(
    ("shape", "length", "step", "size"),
    [
        ((300,), 16, 8, 16),
        ((2, 3, 205), 13, 5, 16),
        ((3, 40), 7, 99, 7),
        ((2, 500), 30, 9, 34),
        ((2, 9000), 4000, 2100, 4096),
    ],
)
def test_short_time_transforms_equal_their_steps(target, rng, shape, length, step, size):
    x, window = rng.normal(size=shape).astype("float32"), tk.signal.hann_window(length).numpy()
    frames = np.lib.stride_tricks.sliding_window_view(x, length, -1)[..., ::step, :] * window
    got = run(target, "STFT", lambda x: tk.signal.stft(x, length, step, size), x)
    equal(got, run(target, "RFFT", lambda x: tk.spectral.rfft(x, size), frames))
    np.testing.assert_allclose(got, np.fft.rfft(frames.astype("d"), size), rtol=2e-7, atol=1e-12)
    x[..., 3] = np.nan
    got = run(target, "STFT", lambda x: tk.signal.stft(x, length, step, size), x)
    assert np.isnan(got[..., 0, :]).all() and np.isfinite(got[..., 1:, :]).all()
