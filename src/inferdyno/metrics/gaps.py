"""The gaps between arrivals, from their JSON straight into an array.

A million answers hold a hundred million gaps. Making a Python integer of each takes longer than
all else that a report does.
"""

from itertools import chain

import msgspec
import numpy as np
from numpy.typing import NDArray

Gaps = NDArray[np.uint32]
_LONGEST_GAP_US = 2**32 - 1
_WORD_BYTES = 8


def read_gaps(lists: bytes, count: int) -> tuple[Gaps, NDArray[np.intp]]:
    """Of a JSON array of `count` lists: all their numbers in a row, and how many each has."""
    characters = np.frombuffer(lists, np.uint8)
    places = np.flatnonzero(characters - ord("0") > 9)
    # Each bracket or comma after the first, and the number of digits just before it.
    marks, digits = characters.take(places[1:]), places[1:] - places[:-1]
    digits -= 1
    closing = np.flatnonzero(marks == ord("]"))[:-1]
    plain = np.count_nonzero(marks == ord(",")) == len(marks) - 2 * count - 1
    if not plain or len(closing) != count or digits.max() > _WORD_BYTES:
        return _read_any(lists)
    # Two marks with no number stand between lists, and one closes an empty list.
    lengths = closing - np.append(0, closing[:-1] + 2) - (digits[closing] == 0)
    words = np.ndarray(len(lists), "<u8", bytes(_WORD_BYTES) + lists, strides=1)[places[1:]]
    return _values_of(words, digits.astype(np.uint8))[digits > 0], lengths


def _values_of(words: NDArray[np.uint64], digits: NDArray[np.uint8]) -> Gaps:
    """Each word is eight characters, the last `digits` of them a number. It works in place."""
    others = 8 * (_WORD_BYTES - digits)
    words >>= others
    words <<= others
    # Eight digits become four pairs, then two fours, then one number.
    for width, kept in ((1, 0x0F0F0F0F0F0F0F0F), (2, 0x00FF00FF00FF00FF), (4, 0x0000FFFF0000FFFF)):
        words &= kept
        words *= (10**width << 8 * width) + 1
        words >>= 8 * width
    return words.astype(np.uint32)


def _read_any(lists: bytes) -> tuple[Gaps, NDArray[np.intp]]:
    """With a gap of 100 s or more, or a negative one, or spaces between them."""
    decoded = msgspec.json.decode(lists, type=list[list[int]])
    gaps = np.fromiter(chain.from_iterable(decoded), np.float64).clip(0, _LONGEST_GAP_US)
    return gaps.astype(np.uint32), np.fromiter(map(len, decoded), np.intp)
