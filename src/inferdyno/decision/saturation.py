"""Where more load stops paying (the knee), and where it stops buying anything (the wall)."""

from statistics import median
from typing import NamedTuple

# Levels closer than this differ too little to show a plateau through noise.
_CLEARLY_MORE_LOAD = 1.4
_FLAT = 1.15
_CLIMBING = 1.2
_DROPPING = 0.01
_NOISE = 0.05


class Level(NamedTuple):
    load: float
    throughput: float
    latency: float | None
    failed_share: float = 0.0


def find_wall(levels: list[Level]) -> float | None:
    """The last load before requests are dropped, or the first past which only latency grows."""
    served = _without_drops(levels)
    for level in served:
        beyond = [each for each in served if each.load >= _CLEARLY_MORE_LOAD * level.load]
        if not beyond:
            break
        # The median forgives one lucky cell; the last guards against a late rise.
        reached = max(
            median(each.throughput for each in beyond), beyond[-1].throughput / (1 + _NOISE)
        )
        climbs = (beyond[-1].latency or 0) >= _CLIMBING * (level.latency or 0)
        if reached <= _FLAT * level.throughput and climbs:
            return level.load
    return served[-1].load if served and served[-1] is not levels[-1] else None


def find_knee(levels: list[Level]) -> float | None:
    """The load of greatest power, which is throughput over latency (Kleinrock, 1979)."""
    wall = find_wall(levels)
    within = [each for each in _without_drops(levels) if each.load <= (wall or each.load)]
    powers = [each.throughput / (each.latency or 1) for each in within]
    near_best = (e for e, p in zip(within, powers, strict=True) if p >= (1 - _NOISE) * max(powers))
    knee = next(near_best, None)
    return knee.load if knee and (wall or knee is not within[-1]) else None


def _without_drops(levels: list[Level]) -> list[Level]:
    """A level that dropped requests says nothing of the throughput that its load can have."""
    return [each for each in levels if each.failed_share <= _DROPPING]
