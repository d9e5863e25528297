"""Is a mean of paired differences, each from -1 to 1, above a limit?"""

import math
from bisect import bisect_left

from inferdyno.stats import Values

# Each bound holds 95 times in 100, and only one of them decides any verdict.
_Z = 1.645
# Made-up pairs, half of them 1 and half -1, as in Bonett and Price's interval (2012). Without
# them, twenty equal pairs would prove equality. They add two; four keeps a rare loss from passing.
_ADDED_PAIRS = 4
MOST_ITEMS_SUGGESTED = 1_000_000


def bounds(differences: Values, count: int | None = None) -> tuple[float, float]:
    """With `count`, what so many differences just like these would give."""
    count = count or len(differences)
    total = count + _ADDED_PAIRS
    mean = float(differences.mean()) * count / total
    squares = (float((differences**2).mean()) * count + _ADDED_PAIRS) / total
    margin = _Z * math.sqrt((squares - mean**2) / total)
    return max(-1.0, mean - margin), min(1.0, mean + margin)


def more_to_settle(differences: Values, limit: float) -> int | None:
    """How many more like these would put `limit` outside the bounds. None if too many."""

    def is_settled(more: int) -> bool:
        low, high = bounds(differences, len(differences) + more)
        return low > limit if differences.mean() > limit else high < limit

    more = bisect_left(range(MOST_ITEMS_SUGGESTED), True, key=is_settled)
    return more if more < MOST_ITEMS_SUGGESTED else None


def share_interval(share: float, count: int) -> tuple[float, float]:
    """Wilson's 95% interval. For scores between 0 and 1 it errs on the wide side."""
    weight = 1.96**2 / count
    margin = math.sqrt(weight * share * (1 - share) + weight**2 / 4)
    low, high = ((share + weight / 2 + sign * margin) / (1 + weight) for sign in (-1, 1))
    return max(0.0, low), min(1.0, high)
