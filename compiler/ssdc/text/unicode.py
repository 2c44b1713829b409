"""What `tokenizers` knows of Unicode, found by asking it.

Its parts follow several versions of Unicode, none of which need be Python's.
"""

from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from tokenizers import Regex, normalizers, pre_tokenizers

# The characters of the other planes are all unassigned or all private, so one stands for the rest.
_CODES = np.r_[:0xD800, 0xE000:0x34001, 0xE0000:0xE1001, 0xF0000].astype("<u4")
_HANGUL = range(0xAC00, 0xD7A4)  # syllables, which are composed by arithmetic
_FIRST_MARK, _LAST_MARK = "\u0334", "\u0345"  # in the order of the marks on one character


@cache
def matched_by(pattern: str) -> list[int]:
    """The code points at which a class of characters begins and ends, in turns."""
    others = normalizers.Replace(Regex(f"(?:{pattern})+"), "").normalize_str(_letters())
    return _edges(~np.isin(_CODES, np.frombuffer(others.encode("utf-32-le"), "<u4")))


@cache
def digits() -> list[int]:
    """As `matched_by`, for the pre-tokenizer Digits."""
    pieces = pre_tokenizers.Digits(individual_digits=False).pre_tokenize_str(_letters())
    return _edges(np.repeat(np.arange(len(pieces)) % 2 == 1, [len(text) for text, _ in pieces]))


@cache
def composition() -> tuple[list[tuple[int, int, str]], list[tuple[int, int, int]]]:
    """For NFC: each character with its order as a mark and its parts; and the pairs that join."""
    apart, together = normalizers.NFD().normalize_str, normalizers.NFC().normalize_str
    letters = [letter for letter in _letters()[1:] if ord(letter) not in _HANGUL]
    # Only a mark changes places with one of the two beside it.
    probes = apart("\0".join(_LAST_MARK + letter + _FIRST_MARK for letter in letters)).split("\0")
    changed = [
        letter
        for letter, probe in zip(letters, probes, strict=True)
        if probe != _LAST_MARK + letter + _FIRST_MARK
    ]
    parts = {letter: apart(letter) for letter in changed if apart(letter) != letter}
    marks = apart("".join(letter for letter in changed if letter not in parts))
    orders = {marks[0]: 1}
    for earlier, later in pairwise(marks):
        orders[later] = orders[earlier] + (apart(later + earlier) != later + earlier)
    pairs = [
        (ord(first), ord(whole[-1]), ord(letter))
        for letter, whole in parts.items()
        if together(whole) == letter and len(first := together(whole[:-1])) == 1
    ]
    return [(ord(each), orders.get(each, 0), parts.get(each, "")) for each in changed], pairs


def _letters() -> str:
    return str(_CODES.tobytes(), "utf-32-le")


def _edges(is_member: NDArray[np.bool_]) -> list[int]:
    return [int(code) for code in _CODES[np.flatnonzero(np.diff(is_member, prepend=False))]]
