"""Fourier transforms, as passes of src_c/kernels/spectral/fft.c.

A short row is one line. A long one is taken as a matrix, whose columns are transformed and then its rows
(the four-step method). A length with a large prime factor becomes a convolution (Bluestein's method).
"""

from __future__ import annotations

import itertools
import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorkit.backends.cpu.boundary import launch
from tensorkit.backends.cpu.doubts import unless
from tensorkit.core.dtypes import COMPLEX64, FLOAT32, FLOAT64, INT64, Array
from tensorkit.core.plan import Plan, ceil_div, spec_of
from tensorkit.core.registry import binder
from tensorkit.core.steps import Program, chain
from tensorkit.geometry.layout import Frames

_RADICES, _QUICK_RADICES = (4, 2, 3, 5, 7, 11, 13), (4, 2, 3, 5)
_LONGEST = 2560  # line
_LONGEST_ALONE = 64  # with too few rows to fill the lanes
_SHORTEST_MATRIX = 2048
_LONGEST_CONVOLUTION = 1 << 20  # whose tables the call cache can hold
_MOST_BETWEEN = 1 << 24  # terms of a buffer between two passes
_LANES = 8


class _Pass(NamedTuple):
    """`reads` and `writes` are the distances between lines and between a line's terms."""

    lines: int
    length: int
    sign: int
    reads: tuple[int, int]
    writes: tuple[int, int]
    tables: dict[str, Array]


def _radices(length: int, among: tuple[int, ...] = _RADICES) -> list[int] | None:
    found = []
    for radix in among:
        while length % radix == 0:
            found.append(radix)
            length //= radix
    return found if length == 1 else None


def _quick_length(least: int) -> int:
    return next(n for n in itertools.count(least) if _radices(n, _QUICK_RADICES) is not None)


def _roots(powers: Array, order: int, sign: int) -> Array:
    roots: Array = np.exp(sign * 2j * np.pi * powers / order)
    parts = roots.view(FLOAT64)
    parts[abs(parts) < 1e-12] = 0  # so that quarter turns are exact
    return roots


def _is_one_line(length: int, rows: int) -> bool:
    return length <= (_LONGEST if rows >= _LANES else _LONGEST_ALONE)


def _columns(height: int, width: int, sign: int, **tables: Array) -> _Pass:
    return _Pass(width, height, sign, (1, width), (1, width), tables)


def _by_factors(length: int, rows: int, sign: int) -> list[_Pass] | None:
    if _is_one_line(length, rows):
        return [_Pass(1, length, sign, (0, 1), (0, 1), {})]
    height = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
    if length < _SHORTEST_MATRIX or (width := length // height) > _LONGEST:
        return None
    return [
        _columns(height, width, sign, twists=_roots(np.arange(width), length, sign)),
        _Pass(height, width, sign, (width, 1), (1, height), {}),
    ]


def _by_convolution(length: int, rows: int, sign: int, terms: int, out_terms: int) -> list[_Pass] | None:
    """Term k is c(k) times the sum of x(n) c(n) / c(k - n), where c(n) is the root to the power n² / 2."""
    least = terms + out_terms - 1
    is_line = _is_one_line(least, rows)
    if not is_line and not _SHORTEST_MATRIX <= least <= min(_LONGEST_CONVOLUTION, _MOST_BETWEEN // rows):
        return None
    height = 1 if is_line else _quick_length(math.isqrt(least))
    width = _quick_length(ceil_div(least, height))
    size, chirp = height * width, _roots(np.arange(length, dtype=INT64) ** 2 % (2 * length), 2 * length, sign)
    taps = np.concatenate([chirp[:out_terms], np.zeros(size - least), chirp[terms - 1 : 0 : -1]]).conj()
    spectrum = (np.fft.fft(taps) / size).reshape(width, height).T.flatten()
    tables = {"spectrum": spectrum, "back_turns": _roots(np.arange(width), width, 1)}
    before, after = chirp[:terms], chirp[:out_terms]
    if is_line:
        return [_Pass(1, width, -1, (0, 1), (0, 1), {**tables, "before": before, "after": after})]
    return [
        _columns(height, width, -1, before=before, twists=_roots(np.arange(width), size, -1)),
        _Pass(
            height,
            width,
            -1,
            (width, 1),
            (width, 1),
            {**tables, "twists": _roots(np.arange(height), size, 1)},
        ),
        _columns(height, width, 1, after=after),
    ]


def _transform(name: str, plan: Plan[Frames | None]) -> Program | None:
    (x, *window), sign = plan.inputs, 1 if name.startswith("I") else -1
    rows, out_terms = math.prod(plan.shape[:-1]), plan.shape[-1]
    terms = (window[0] if window else x).shape[-1]
    length = plan.geometry.fft_length if plan.geometry else max(terms, out_terms)
    if x.dtype not in (FLOAT32, COMPLEX64):
        return None
    if _radices(length) is None:
        passes = _by_convolution(length, rows, sign, terms, out_terms)
    else:
        passes = _by_factors(length, rows, sign)
    if not passes or (len(passes) > 1 and rows * length > _MOST_BETWEEN):
        return None
    programs, source = [], x
    for each in passes:
        is_first, is_last, size = each is passes[0], each is passes[-1], each.lines * each.length
        target = spec_of(plan.shape, plan.dtype) if is_last else spec_of((rows, size, 2), FLOAT64)
        tables: dict[str, Any] = dict.fromkeys(("before", "spectrum", "back_turns", "twists", "after"))
        for label, table in {
            **each.tables,
            "turns": _roots(np.arange(each.length), each.length, each.sign),
        }.items():
            tables[label] = table.view(FLOAT64)
        width = terms if is_first else size
        walk = {"signals": 1, "frames": rows, "samples": rows * width, "hop": width}
        if is_first and plan.geometry:
            frames, hop = plan.shape[-2], plan.geometry.step
            walk = {"signals": rows // frames, "frames": frames, "samples": x.shape[-1], "hop": hop}
        inputs = {"x": source, "window": window[0]} if is_first and window else {"x": source}
        programs.append(
            launch(
                "fft_pass",
                target,
                inputs,
                {
                    **tables,
                    **dict.fromkeys({"window"} - inputs.keys()),
                    "radices": np.array(_radices(each.length), INT64),
                },
                **walk,
                lines=each.lines,
                length=each.length,
                divisor=length if is_last and sign > 0 else 1,
                half=0 if length % 2 else length // 2,
                is_half=is_first and name == "IRFFT",
                terms=width,
                bytes=x.dtype.itemsize if is_first else 16,
                line=each.reads[0],
                step=each.reads[1],
                out_is_half=is_last and x.dtype is FLOAT32,
                out_terms=out_terms if is_last else size,
                out_bytes=plan.dtype.itemsize if is_last else 16,
                out_line=each.writes[0],
                out_step=each.writes[1],
            )
        )
        source = target
    return unless(lambda y, *_: math.isnan(y.item(0).real), name, plan, chain(programs))


for _name in ("FFT", "RFFT", "IFFT", "IRFFT", "STFT"):
    binder("cpu", _name)(partial(_transform, _name))
