"""Fourier transforms along the last axis, and the framing and windows that go with them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorkit.core import checks, limits
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import COMPLEX64, FLOAT32, FLOAT64, INT64, Array
from tensorkit.core.jacobians import vjp
from tensorkit.core.plan import Plan, Spec, spec_of
from tensorkit.core.registry import gradient, plan
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike, placed, placeholder, tensor, wrap
from tensorkit.geometry.layout import Copies, Frames, Walk, copy
from tensorkit.ops.arguments import as_indices, composed, floats, like, operand
from tensorkit.ops.elementwise.one_pass import takes_one_pass
from tensorkit.ops.layout.rearrange import pad

_FEW_COSINES = 4096


@composed
def fft(input: TensorLike) -> Tensor:
    """The discrete Fourier transform along the last axis.

    Args:
        input: Real or complex signals `[..., n]`.

    Returns:
        A complex64 tensor of the shape of `input`.

    >>> tk.real(tk.spectral.fft([1.0, 2.0])).tolist()
    [3.0, -1.0]
    """
    return run_kernel("FFT", {"input": input})


@composed
def ifft(input: TensorLike) -> Tensor:
    """The inverse discrete Fourier transform along the last axis.

    It divides by the length, and so undoes `fft`.

    Args:
        input: Real or complex spectra `[..., n]`.

    Returns:
        A complex64 tensor of the shape of `input`.

    >>> tk.real(tk.spectral.ifft([3.0, -1.0])).tolist()
    [1.0, 2.0]
    """
    return run_kernel("IFFT", {"input": input})


@composed
def rfft(input: TensorLike, fft_length: int | None = None) -> Tensor:
    """The discrete Fourier transform of real signals, without the negative frequencies.

    Args:
        input: Real signals `[..., n]`.
        fft_length: The length that they are first cut to, or padded to with zeros. None stands for n.

    Returns:
        A complex64 tensor `[..., fft_length // 2 + 1]`.

    >>> tk.real(tk.spectral.rfft([1.0, 1.0, 1.0, 1.0])).tolist()
    [4.0, 0.0, 0.0]
    """
    x = operand(input, "input", least_rank=1)
    if fft_length is not None:
        x = _with_length(x, checks.integer(fft_length, "fft_length", 1))
    return run_kernel("RFFT", {"input": x})


@composed
def irfft(input: TensorLike, fft_length: int | None = None) -> Tensor:
    """The inverse of `rfft`: real signals from half of their spectra.

    Args:
        input: Spectra `[..., n]`, which are cut, or padded with zeros, to `fft_length // 2 + 1` terms.
        fft_length: The number of samples to give. None stands for `2 * (n - 1)`.

    Returns:
        A float32 tensor `[..., fft_length]`.

    >>> tk.spectral.irfft([4.0, 0.0, 0.0]).tolist()
    [1.0, 1.0, 1.0, 1.0]
    """
    x = operand(input, "input", least_rank=1)
    if fft_length is None and x.shape[-1] < 2:
        raise ValueError(f"input must have 2 or more terms unless fft_length is given, got shape {x.shape}")
    length = checks.integer(2 * (x.shape[-1] - 1) if fft_length is None else fft_length, "fft_length", 1)
    return run_kernel("IRFFT", {"input": _with_length(x, length // 2 + 1)}, {"fft_length": length})


def _with_length(x: Tensor, length: int, pad_value: float = 0) -> Tensor:
    """Cut or pad the end of the last axis."""
    if length <= x.shape[-1]:
        return x if length == x.shape[-1] else x[..., :length]
    return pad(x, [*[(0, 0)] * (x.ndim - 1), (0, length - x.shape[-1])], pad_value)


def _length(input: Spec) -> int:
    if not input.ndim or not input.shape[-1]:
        raise ValueError(f"input must have a last axis that is not empty, got shape {input.shape}")
    return input.shape[-1]


@plan("FFT", "fft", "input")
@plan("IFFT", "ifft", "input")
def _plan_complex(input: Spec) -> Plan[None]:
    _length(input)
    return Plan(input.shape, COMPLEX64, None)


@plan("RFFT", "rfft", "input")
def _plan_real(input: Spec) -> Plan[None]:
    checks.real(input, "input")
    return Plan((*input.shape[:-1], _length(input) // 2 + 1), COMPLEX64, None)


@plan("IRFFT", "irfft", "input")
def _plan_real_inverse(input: Spec, fft_length: Any) -> Plan[None]:
    length = checks.integer(fft_length, "fft_length", 1)
    if _length(input) != length // 2 + 1:
        raise ValueError(f"{length} samples take {length // 2 + 1} terms, got shape {input.shape}")
    return Plan((*input.shape[:-1], length), FLOAT32, None)


@gradient("FFT", "input")
def _fft_gradient(dy: Tensor, call: Saved) -> Tensor:
    return ifft(dy) * dy.shape[-1]


@gradient("IFFT", "input")
def _ifft_gradient(dy: Tensor, call: Saved) -> Tensor:
    return fft(dy) / dy.shape[-1]


def _term_weights(length: int) -> Tensor:
    """What `irfft` weighs each term by. All but the first and a middle one stand for their mirror too."""
    terms = np.arange(length // 2 + 1)
    return wrap((np.where(2 * terms % length, 2, 1) / length).astype(FLOAT32))


@gradient("RFFT", "input")
def _rfft_gradient(dy: Tensor, call: Saved) -> Tensor:
    length = call.input.shape[-1]
    return irfft(dy / _term_weights(length), length)


@gradient("IRFFT", "input")
def _irfft_gradient(dy: Tensor, call: Saved) -> Tensor:
    return rfft(dy) * _term_weights(dy.shape[-1])


@composed
def frame(
    signal: TensorLike, frame_length: int, frame_step: int, pad_end: bool = False, pad_value: float = 0
) -> Tensor:
    """Cut the last axis into frames, which may overlap.

    Args:
        signal: Samples along the last axis, `[..., samples]`.
        frame_length: The number of samples in a frame.
        frame_step: The number of samples from the start of one frame to that of the next.
        pad_end: Whether frames that run past the end are filled up, and not dropped.
        pad_value: The padding value for those frames.

    Returns:
        A tensor `[..., frames, frame_length]` in the dtype of `signal`.

    >>> tk.signal.frame([1, 2, 3, 4, 5], 3, 2).tolist()
    [[1, 2, 3], [3, 4, 5]]
    """
    x = operand(signal, "signal", least_rank=1)
    length = checks.integer(frame_length, "frame_length", 1)
    step, size = checks.integer(frame_step, "frame_step", 1), x.shape[-1]
    starts = range(0, size if checks.flag(pad_end, "pad_end") else size - length + 1, step)
    limits.check_output(spec_of((max(len(starts), 1), length), INT64))
    x = _with_length(x, max(starts[-1] + length, size), pad_value) if starts else x
    return run_kernel("Frame", {"x": x}, {"count": len(starts), "length": length, "step": min(step, size)})


@plan("Frame", "frame", "x")
def _plan_frames(x: Spec, count: Any, length: Any, step: Any) -> Plan[Copies]:
    count, length = checks.integer(count, "count", 0), checks.integer(length, "length", 1)
    if not x.ndim:
        raise ValueError("x must have rank 1 or more, got shape ()")
    step = checks.integer(step, "step", min(count, 1), x.shape[-1])
    if count and (count - 1) * step + length > x.shape[-1]:
        raise ValueError(f"{count} frames of {length}, {step} apart, do not fit shape {x.shape}")
    copies = copy(0, (math.prod(x.shape[:-1]), count, length), Walk(0, (x.shape[-1], step, 1)))
    return Plan((*x.shape[:-1], count, length), x.dtype, Copies(copies))


@gradient("Frame", "x")
def _frames_gradient(dy: Tensor, call: Saved) -> Tensor:
    *batch, count, length = dy.shape
    step = int(call.attrs["step"])
    # Frames are made of whole blocks, which are added much faster than single samples.
    block, used = math.gcd(length, step), (count - 1) * step + length if count else 0
    places = np.arange(count)[:, None] * (step // block) + np.arange(length // block)
    inputs = {
        "dy": dy.reshape(*batch, *places.shape, block),
        "indices": as_indices(places, used),
        "x": placeholder(spec_of((*batch, used // block, block), dy.dtype)),
    }
    sums = run_kernel("GatherV2Grad", inputs, {"axis": len(batch)})
    return _with_length(sums.reshape(*batch, used), call.x.shape[-1])


def _cosine_window(window_length: int, level: float) -> Tensor:
    length = checks.integer(window_length, "window_length", 1)
    limits.check_output(spec_of((length,), FLOAT64))
    if length == 1:
        return tensor([1.0])
    period = length - length % 2
    rising = level - (1 - level) * _cosines(period // 2 + 1, period)
    return placed(np.concatenate([rising, rising[-2::-1][: length - len(rising)]], dtype=FLOAT32), None)


def _cosines(count: int, period: int) -> Array:
    """`cos(2 pi i / period)`. Many come from few, by the rule for a sum of angles."""
    fine = 2 * np.pi * np.arange(min(count, _FEW_COSINES)) / period
    if count <= _FEW_COSINES:
        return np.asarray(np.cos(fine))
    coarse = 2 * np.pi * np.arange(0, count, _FEW_COSINES)[:, None] / period
    cosines = np.cos(coarse) * np.cos(fine)
    cosines -= np.sin(coarse) * np.sin(fine)
    return np.asarray(cosines.reshape(-1)[:count])


@composed
def hann_window(window_length: int) -> Tensor:
    """A Hann window: periodic for an even length and symmetric for an odd one.

    Args:
        window_length: The number of samples, 1 or more.

    Returns:
        A float32 vector `[window_length]`.

    >>> tk.signal.hann_window(4).tolist()
    [0.0, 0.5, 1.0, 0.5]
    """
    return _cosine_window(window_length, 0.5)


@composed
def hamming_window(window_length: int) -> Tensor:
    """A Hamming window: periodic for an even length and symmetric for an odd one.

    Args:
        window_length: The number of samples, 1 or more.

    Returns:
        A float32 vector `[window_length]`.

    >>> tk.signal.hamming_window(3)
    Tensor([0.08, 1.  , 0.08], dtype=float32)
    """
    return _cosine_window(window_length, 0.54)


@composed
def stft(
    signal: TensorLike,
    frame_length: int,
    frame_step: int,
    fft_length: int | None = None,
    window_fn: Callable[[int], TensorLike] | None = hann_window,
) -> Tensor:
    """The short-time Fourier transform: the `rfft` of each windowed `frame`.

    Args:
        signal: Real samples along the last axis, `[..., samples]`.
        frame_length: The number of samples in a frame.
        frame_step: The number of samples from the start of one frame to that of the next.
        fft_length: The length of each transform. None stands for the least power of two that holds a frame.
        window_fn: A function from `frame_length` to the window that multiplies each frame, or None for no
            window.

    Returns:
        A complex64 tensor `[..., frames, fft_length // 2 + 1]`.

    >>> tk.signal.stft(np.ones(10), 4, 2).shape
    (4, 3)
    """
    x = floats(signal, "signal", least_rank=1)
    length, step = (
        checks.integer(frame_length, "frame_length", 1),
        checks.integer(frame_step, "frame_step", 1),
    )
    limits.check_output(spec_of((length,), INT64))
    size = (
        1 << (length - 1).bit_length() if fft_length is None else checks.integer(fft_length, "fft_length", 1)
    )
    if window_fn is None:
        return rfft(frame(x, length, step), size)
    window = like(window_fn(length), "the window", x)
    checks.shape_is(window._spec, "the window", (length,))
    fits = x.dtype is window.dtype is FLOAT32 and length <= min(size, x.shape[-1])
    if fits and takes_one_pass(x, window):  # which stores no frames
        attrs = {"step": min(step, x.shape[-1]), "fft_length": size}
        return run_kernel("STFT", {"signal": x, "window": window}, attrs)
    return _stft_by_steps(x, window, step, size)


def _stft_by_steps(signal: Tensor, window: Tensor, step: int, fft_length: int) -> Tensor:
    return rfft(frame(signal, window.size, step) * window, fft_length)


@plan("STFT", "stft", ("signal", "window"))
def _plan_short_time(signal: Spec, window: Spec, step: Any, fft_length: Any) -> Plan[Frames]:
    if not signal.dtype is window.dtype is FLOAT32:
        raise TypeError(f"signal and window must be float32, got {signal.dtype} and {window.dtype}")
    checks.rank(window, "window", 1)
    samples = _length(signal)
    length = checks.integer(window.size, "the window's length", 1, samples)
    g = Frames(checks.integer(step, "step", 1, samples), checks.integer(fft_length, "fft_length", length))
    return Plan((*signal.shape[:-1], (samples - length) // g.step + 1, g.fft_length // 2 + 1), COMPLEX64, g)


@gradient("STFT", ("signal", "window"), ("signal", "window"))
def _short_time_gradient(dy: Tensor, call: Saved) -> tuple[Tensor, Tensor]:
    _, pullback = vjp(lambda inputs: _stft_by_steps(**inputs, **call.attrs), call.inputs)
    found = pullback(dy)
    return found["signal"], found["window"]
