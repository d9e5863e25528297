"""The next load to try, in a search for the highest that meets the targets."""

import math
from typing import NamedTuple

MOST_STEPS = 10
_FIRST_CONCURRENCY, _FIRST_RATE, _LOWEST_RATE = 4.0, 1.0, 1 / 16
_CLOSE_ENOUGH = 1.05


class Trial(NamedTuple):
    level: float
    sustained: bool
    # The worst latency over its limit, where that was measured.
    pressure: float | None


def next_level(trials: list[Trial], whole: bool, highest: float) -> float | None:
    """None once the search is over. `whole` is for concurrency, which has no fractions."""
    if not trials:
        return min(highest, _FIRST_CONCURRENCY if whole else _FIRST_RATE)
    bad = min((t for t in trials if not t.sustained), default=None)
    good = max(
        (t for t in trials if t.sustained and (not bad or t.level < bad.level)), default=None
    )
    if good and bad:
        if is_narrow(good.level, bad.level, whole):
            return None
        level = _between(good, bad)
    elif good:
        # Past saturation latency grows about as the load does, and before it more slowly.
        level = min(highest, good.level * min(8, max(3, 1.3 / (good.pressure or 0.1))))
    else:
        level = max(1 if whole else _LOWEST_RATE, min(t.level for t in trials) / 4)
    level = round(level) if whole else float(f"{level:.3g}")
    if whole and good and bad:
        level = min(bad.level - 1, max(good.level + 1, level))
    return None if len(trials) >= MOST_STEPS or level in (t.level for t in trials) else level


def is_narrow(low: float, high: float, whole: bool) -> bool:
    """No level between the two is worth trying."""
    return high <= _CLOSE_ENOUGH * low or (whole and high - low <= 1)


def _between(good: Trial, bad: Trial) -> float:
    """Where the latency would reach its limit, kept well inside the bracket."""
    share = 0.5
    if good.pressure and bad.pressure and good.pressure < 1 < bad.pressure:
        rise = math.log(bad.pressure / good.pressure)
        # A steeper rise is a cliff, which may be anywhere between the two.
        if rise <= 2 * math.log(bad.level / good.level):
            share = -math.log(good.pressure) / rise
    return float(good.level * (bad.level / good.level) ** min(0.75, max(0.25, share)))
