"""A length is a number of tokens, or a distribution of them."""

import hashlib
import math
from statistics import NormalDist

from msgspec.structs import asdict, replace

from inferdyno.spec import MAX_TOKENS, Length, Shape, Spread

_NEARLY = 1.05
_NORMAL = NormalDist()


def draw_length(length: Length, key: str) -> int:
    """The same `key` always draws the same length."""
    if isinstance(length, int):
        return length
    chance = (int.from_bytes(hashlib.sha256(key.encode()).digest()[:6]) + 0.5) / 2**48
    least, most = length.min or 1, length.max or MAX_TOKENS
    if length.mean is None:
        return least + int(chance * (most - least + 1))
    # Log-normal, as real lengths are: never negative, and with a long tail.
    variance = math.log1p(((length.stddev or 0) / length.mean) ** 2)
    drawn = length.mean * math.exp(math.sqrt(variance) * _NORMAL.inv_cdf(chance) - variance / 2)
    return min(most, max(least, round(drawn)))


def usual_length(length: Length) -> int:
    if isinstance(length, int):
        return length
    return length.mean or ((length.min or 1) + (length.max or 1)) // 2


def are_nearly_the_same(ours: Shape, theirs: Shape) -> bool:
    """Other tools report the mean length that they reached, and not the one that was asked for."""

    def are_near(a: Length | None, b: Length | None) -> bool:
        return 1 / _NEARLY <= usual_length(a) / usual_length(b) <= _NEARLY if a and b else a == b

    lengths = {"input_tokens": ours.input_tokens, "output_tokens": ours.output_tokens}
    return (
        are_near(ours.input_tokens, theirs.input_tokens)
        and are_near(ours.output_tokens, theirs.output_tokens)
        and replace(theirs, api=ours.api, **lengths) == ours
    )


def scale_length(length: Length, factor: float) -> Length:
    if isinstance(length, Spread):
        return Spread(**{k: v and scale_tokens(v, factor) for k, v in asdict(length).items()})
    return scale_tokens(length, factor)


def scale_tokens(tokens: int, factor: float) -> int:
    """An answer of several tokens keeps at least two, and so keeps its TPOT."""
    return max(min(tokens, 2), round(tokens * factor))
