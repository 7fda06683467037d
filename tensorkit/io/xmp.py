"""Editing XMP properties, in attribute or element form. All other bytes of the packet stay as they are.

Properties go by their customary prefixes, such as `tiff:`. Each function takes linear time.
"""

from __future__ import annotations

import re
from collections.abc import Mapping


def _simple(name: str) -> re.Pattern[bytes]:
    """Matches what leads up to a property's plain value, and the value."""
    lead = rb"""(\s%s\s*=\s*["']|<%s(?:\s[^<>]*)?(?<!/)>)""" % (name.encode(), name.encode())
    return re.compile(lead + rb"""([^"'<>]*)""")


def get(packet: bytes, name: str) -> str | None:
    found = _simple(name).search(packet)
    return found[2].decode("latin-1").strip() if found else None


def updated(packet: bytes, values: Mapping[str, str]) -> bytes:
    """The packet with new values for those of the properties that it has."""
    for name, value in values.items():
        if name.encode() in packet:
            packet = _simple(name).sub(rb"\g<1>" + value.encode(), packet)
    return packet


def without(packet: bytes, names: str) -> bytes:
    """The packet less the properties, plain or structured, that the regular expression `names` matches."""
    pattern = names.encode()
    packet = re.sub(rb"""\s(?:%s)\s*=\s*(?:"[^"<]*"|'[^'<]*')""" % pattern, b"", packet)
    opening = re.compile(rb"<(%s)(?=[\s/>])[^<>]*>" % pattern)
    kept = []
    at = 0
    while found := opening.search(packet, at):
        end = found.end()
        if not found[0].endswith(b"/>"):
            closing = re.compile(rb"</%s\s*>" % re.escape(found[1])).search(packet, end)
            if not closing:
                break
            end = closing.end()
        kept.append(packet[at : found.start()])
        at = end
    return b"".join([*kept, packet[at:]])
