"""Reading numbers and amounts as people type them.

A spelling with one meaning is accepted. One with two is refused, with the ways to write each.
"""

from __future__ import annotations

import re
from fractions import Fraction

MAX_LENGTH = 100  # of a value; it also bounds the time that the patterns take
_MAX_DIGITS = 18  # so that every number fits in 64 bits

_TO_ASCII = {
    **{0xFF01 + i: 0x21 + i for i in range(94)},  # the full-width forms of East Asian keyboards
    **dict.fromkeys(map(ord, "\u2212\u2010\u2011\u2012\u2013\u2014"), "-"),  # the minus sign and dashes
    **dict.fromkeys(map(ord, "\xd7\u2715\u2716\u2a2f\u0445\u0425"), "x"),  # times signs, and Cyrillic kha
    **dict.fromkeys(map(ord, "\u2018\u2019"), "'"),
    **dict.fromkeys(map(ord, "\u201c\u201d"), '"'),
    **dict.fromkeys(map(ord, "\u200b\u200e\u200f\u202a\u202c\ufeff")),  # invisible, and pasted along
}
_GROUPED = re.compile(r"[1-9]\d{0,2}(?P<mark>[,._' ])\d{3}(?:(?P=mark)\d{3})*(?P<fraction>[.,]\d+)?")
_MEMORY = re.compile(r"(.*?) ?(?:([kmgt])(?:i?b|i|o|bytes?)?|(kilo|mega|giga|tera)bytes?|b|bytes?)?")


class SpellingError(ValueError):
    """A refusal that already says how to write the value."""


def normalized(text: str) -> str:
    """`text` in lower case, with ASCII signs and single spaces, and without surrounding quotes."""
    if len(text) > MAX_LENGTH:
        raise SpellingError(f"a value has at most {MAX_LENGTH} characters, got {len(text):,}")
    return " ".join(text.translate(_TO_ASCII).lower().split()).strip("'\" ")


def number(text: str, whole: bool = False) -> Fraction | None:
    """The exact value of normalized text, or None if it is no number.

    A comma may be a decimal comma or separate thousands. With `whole` the number must be an integer,
    which settles what "1,600" means.
    """
    sign = -1 if text.startswith("-") else 1
    digits = text[text.startswith(("+", "-")) :].strip()
    if not whole and re.fullmatch(r"[1-9]\d*,\d{3}", digits):
        readings = digits.replace(",", ""), digits.replace(",", ".")
        raise SpellingError(f"{digits!r} has two meanings: write {' or '.join(readings)}")
    if whole and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", digits):
        raise SpellingError(f"{digits!r} is unclear: for thousands, write {digits.replace('.', '')}")
    if whole and re.fullmatch(r"[1-9]\d*(?:,\d\d+)*,\d{3}", digits):  # also India's 1,00,000
        digits = digits.replace(",", "")
    if (grouped := _GROUPED.fullmatch(digits)) and not re.fullmatch(r"\d+\.\d+", digits):
        if (grouped["fraction"] or "").startswith(grouped["mark"]):
            return None
        digits = digits.replace(grouped["mark"], "")
    digits = digits.replace(",", ".")
    if not re.fullmatch(r"(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?", digits):
        return None
    value = sign * Fraction(digits)
    if abs(value) >= 10**_MAX_DIGITS:
        raise SpellingError(f"{text!r} is too large")
    return None if whole and value.denominator != 1 else value


def memory_size(text: str) -> int:
    """The bytes in an amount such as "256M", "1.5 GB" or "2GiB". Each unit is 1024 of the one before."""
    match = _MEMORY.fullmatch(normalized(text))
    assert match  # every part is optional
    prefix = (match[2] or match[3] or " ")[0]
    amount = number(match[1], whole=prefix == " ")
    if amount is None or amount <= 0:
        raise SpellingError(f"expected a size such as 256M or 2G, got {text!r}")
    return max(int(amount * 1024 ** " kmgt".index(prefix)), 1)
