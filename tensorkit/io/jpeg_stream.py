"""A JPEG's segments and scans, and telling a writer's quirks from damage.

libjpeg reports only the first flaw that it meets, so a harmless one would hide a hole after it.
A stream that fails is therefore rebuilt without its harmless flaws, and decoded again.
"""

from __future__ import annotations

import itertools
import re
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tensorkit.core.dtypes import Array
from tensorkit.core.plan import ceil_div
from tensorkit.io.model import RefusedError, Warn, truncated

APP0, APP1, APP2, APP13, APP14, COMMENT = 0xE0, 0xE1, 0xE2, 0xED, 0xEE, 0xFE
START, END, SCAN = 0xD8, 0xD9, 0xDA
FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
SCALABLE = (0xC0, 0xC1, 0xC2)  # Huffman-coded DCT frames
JFIF = b"JFIF\0"

_LINE_COUNT, _RESTART_INTERVAL = 0xDC, 0xDD
_TABLES = (0xC4, 0xCC, 0xDB, _RESTART_INTERVAL)
_SEQUENTIAL, _PROGRESSIVE, _ARITHMETIC = (0xC0, 0xC1, 0xC9), (0xC2, 0xCA), range(0xC9, 0xD0)
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_RESTART = re.compile(rb"\xff([\xd0-\xd7])")
_EXTRANEOUS = re.compile(r"(\d+) extraneous bytes before marker 0x(\w\w)")
_READ_AHEAD = 8  # bytes in libjpeg's bit buffer, by which its count of extraneous ones may be short
_MAX_SCANS = 1000  # each is a pass over the whole image, and encoders write about ten
_SCAN_HEADER_BYTES = (6, 8, 10, 12)  # for one to four components
_BLOCK, _COEFFICIENTS = 8, 64


class Segment(NamedTuple):
    marker: int
    at: int
    body: bytes

    @property
    def end(self) -> int:
        return self.at + 4 + len(self.body)


class Frame(NamedTuple):
    marker: int
    bits: int
    height: int
    width: int
    components: bytes  # three bytes each: identifier, sampling factors, quantization table

    @property
    def channels(self) -> int:
        return len(self.components) // 3


def packed(marker: int, body: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def segments(data: bytes) -> Iterator[Segment]:
    """Each whole segment, skipping stray bytes and scan data. A start or an end after a scan is the last."""
    at = 2
    scanned = False
    while found := _MARKER.search(data, at):
        at, marker = found.start(), found[0][1]
        if marker in (START, END):
            if scanned:
                yield Segment(marker, at, b"")
                return
            at += 2
            continue
        end = at + 2 + max(int.from_bytes(data[at + 2 : at + 4], "big"), 2)
        if end > len(data):
            yield Segment(START, at, b"")  # whatever this is, the image ends here
            return
        yield Segment(marker, at, data[at + 4 : end])
        scanned |= marker == SCAN
        at = end


def header(data: bytes) -> list[Segment]:
    """The segments up to and including the first scan's header."""
    found = []
    for segment in segments(data):
        found.append(segment)
        if segment.marker == SCAN:
            return found
    raise truncated()


def frame_of(data: bytes, head: list[Segment]) -> Frame:
    segment = next((s for s in head if s.marker in FRAMES), None)
    if segment is None or len(segment.body) < 6 or len(segment.body) < 6 + 3 * segment.body[5]:
        raise ValueError("it has no whole frame header")
    bits, height, width, channels = struct.unpack_from(">BHHB", segment.body)
    if not height:  # scanners may give it after the scan
        height = next(
            (int.from_bytes(s.body[:2], "big") for s in segments(data) if s.marker == _LINE_COUNT), 0
        )
    has_one_scan = segment.marker in _SEQUENTIAL and head[-1].body[:1] == bytes([channels])
    if not has_one_scan and sum(s.marker == SCAN for s in segments(data)) > _MAX_SCANS:
        raise RefusedError(f"it has more than {_MAX_SCANS:,} scans")
    return Frame(segment.marker, bits, height, width, segment.body[6 : 6 + 3 * channels])


def decoded(
    data: bytes, frame: Frame, strict: Callable[[bytes], Array], lenient: Callable[[bytes], Array], warn: Warn
) -> Array:
    """The pixels, from `strict` if it can. It raises ValueError for any flaw, and `lenient` fills in grey."""
    flaw = ""
    if frame.bits == 8:
        try:
            return strict(data)
        except ValueError as error:
            flaw = str(error)
    stream, scans, has_end = _rebuilt(data, frame)
    if not has_end and not (frame.bits == 8 and _can_be_whole(frame, scans)):
        raise truncated()
    if frame.bits != 8:
        return lenient(stream)
    try:
        pixels = strict(stream)
    except ValueError as error:
        found = _EXTRANEOUS.search(str(error))
        if found and _is_padding(int(found[1]), int(found[2], 16), frame, stream, scans, has_end):
            pixels = lenient(stream)
        elif not has_end:
            raise truncated() from error
        elif re.search("Corrupt|Inconsistent|Premature", str(error)):
            raise
        else:  # such as sampling factors that TurboJPEG has no name for
            return lenient(stream)
    warn(f"read despite a flaw: {flaw if has_end else 'it has no end marker'}")
    return pixels


class _Scan(NamedTuple):
    header: bytes
    data: bytes


def _rebuilt(data: bytes, frame: Frame) -> tuple[bytes, list[_Scan], bool]:
    """A stream of only what decoding needs, its scans, and whether the file marks the image's end."""
    parts = [b"\xff\xd8"]
    scans: list[_Scan] = []
    found = [*segments(data), Segment(START, len(data), b"")]
    for (marker, at, body), following in itertools.pairwise(found):
        if marker in (START, END):
            break
        if marker == SCAN:
            if len(body) not in _SCAN_HEADER_BYTES:
                raise ValueError("a scan's header has the wrong length")
            if frame.marker in _SEQUENTIAL:
                body = body[:-3] + b"\0\x3f\0"  # unused here, and some encoders leave zeros
            scans.append(_Scan(body, data[at + 4 + len(body) : following.at].rstrip(b"\xff")))
            parts += [packed(SCAN, body), scans[-1].data]
            if frame.marker in _SEQUENTIAL and body[0] == frame.channels:
                # The only scan. What follows is an end marker, a trailer, or the rest of a damaged scan.
                after = data[following.at :]
                has_end = following.marker == END or (
                    after.endswith(b"\xff\xd9") and b"\xff\xd8" not in after
                )
                return b"".join([*parts, b"\xff\xd9"]), scans, has_end
        elif marker in FRAMES and not scans:
            parts.append(packed(marker, body[:1] + struct.pack(">H", frame.height) + body[3:]))
        elif marker in _TABLES:
            parts.append(packed(marker, body))
        elif marker == APP0 and body.startswith(JFIF):  # it implies YCbCr
            parts.append(packed(marker, JFIF + struct.pack(">BBBHHH", 1, 1, 0, 1, 1, 0)))
        elif marker == APP14 and body.startswith(b"Adobe") and len(body) >= 12:
            transform = body[11] and (2 if frame.channels == 4 else 1)  # as libjpeg takes unknown ones
            parts.append(packed(marker, body[:11] + bytes([transform])))
    has_end = any(s.marker == END for s in found)
    if has_end and not _has_every_scan(frame, scans):
        raise ValueError("some of its scans are missing")
    return b"".join([*parts, b"\xff\xd9"]), scans, has_end


def _has_every_scan(frame: Frame, scans: list[_Scan]) -> bool:
    """Whether the scans give the last bit of every coefficient of every component."""
    done: set[tuple[int, int]] = set()
    for scan in scans:
        first, last, bits = scan.header[-3:] if frame.marker in _PROGRESSIVE else (0, _COEFFICIENTS - 1, 0)
        if not bits & 0xF:
            done.update((component, k) for component in scan.header[1:-3:2] for k in range(first, last + 1))
    return len(done) >= len(set(frame.components[::3])) * _COEFFICIENTS


def _can_be_whole(frame: Frame, scans: list[_Scan]) -> bool:
    """Whether libjpeg would notice missing data. An arithmetic decoder takes any early end for zeros."""
    return frame.marker not in _ARITHMETIC and _has_every_scan(frame, scans)


def _is_padding(
    count: int, marker: int, frame: Frame, stream: bytes, scans: list[_Scan], has_end: bool
) -> bool:
    """Whether `count` bytes that the decoder left before a marker are padding or a trailer.

    Damage inside a scan also leaves bytes over, as the decoder loses its place and finishes early.
    Padding is a few bytes or one byte repeated, and none of that run may have been decoded as pixels.
    """
    if marker != END:
        # The decoder said nothing of the rest, so check what can be seen of it.
        is_restart = 0xD0 <= marker <= 0xD7
        runs = [
            _run_length(piece)
            for s in scans
            for piece in (_RESTART.split(s.data)[::2] if is_restart else [s.data])
        ]
        padded = count < _READ_AHEAD or any(count <= run <= count + _READ_AHEAD for run in runs)
        return (
            padded
            and has_end
            and _has_every_scan(frame, scans)
            and _has_every_restart(frame, stream, scans[0])
        )
    run = _run_length(scans[-1].data)
    if run > count + 2 * _READ_AHEAD:
        return False
    return count < _READ_AHEAD or run >= count or not has_end


def _run_length(data: bytes) -> int:
    """How many times the last byte repeats."""
    return len(data) - len(data.rstrip(data[-1:]))


def _has_every_restart(frame: Frame, stream: bytes, scan: _Scan) -> bool:
    intervals = [int.from_bytes(s.body, "big") for s in header(stream) if s.marker == _RESTART_INTERVAL]
    if not intervals or not intervals[-1] or scan.header[0] != frame.channels:
        return True
    factors = frame.components[1::3] if frame.channels > 1 else b"\x11"
    across = ceil_div(frame.width, _BLOCK * max(factor >> 4 for factor in factors))
    down = ceil_div(frame.height, _BLOCK * max(factor & 0xF for factor in factors))
    expected = [bytes([0xD0 + i % 8]) for i in range(ceil_div(across * down, intervals[-1]) - 1)]
    return _RESTART.findall(scan.data)[: len(expected)] == expected
