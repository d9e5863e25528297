"""Efficient frontiers: the points that no other beats on both latency and worth."""

from collections import defaultdict
from typing import Literal

import msgspec

from inferdyno.decision.points import Point
from inferdyno.spec import Slo
from inferdyno.stats import Estimate, ratio

Merit = Literal["output_tokens_per_s", "requests_per_s", "usd_per_million_output_tokens"]
_MERITS: tuple[Merit, ...] = (
    "output_tokens_per_s", "requests_per_s", "usd_per_million_output_tokens",
)  # fmt: skip
# A cell of two waves has an interval so wide that it would hide every point after it.
_BEYOND_NOISE = 1.5
_STATISTICS = ("p95", "p90", "p99", "p50", "mean")


class Mark(msgspec.Struct, frozen=True):
    deployment: str
    test: str
    load: str
    latency_ms: float
    value: float
    efficient: bool


class Frontier(msgspec.Struct, frozen=True):
    scenario: int
    # As in ttft_p95.
    latency: str
    merit: Merit
    # Every eligible point that has both figures, the quickest first.
    marks: list[Mark]


def frontiers_of(points: list[Point], slo: Slo) -> list[Frontier]:
    scenarios: dict[int, list[Point]] = defaultdict(list)
    for point in points:
        scenarios[point.scenario].append(point)
    frontiers = (
        frontier_of(own, latency, merit)
        for own in scenarios.values()
        for latency in latencies_to_show(own, slo)
        for merit in _MERITS
    )
    return [each for each in frontiers if each and len(each.marks) > 1]


def latencies_to_show(points: list[Point], slo: Slo) -> list[str]:
    """The wait for the first token, and the pace after it: by the targets, or else a tail."""

    def known(target: str) -> int:
        return sum(bool(point.latency(target)) for point in points)

    def best_known(figures: tuple[str, ...]) -> str | None:
        targets = [target for target in slo if target.startswith(figures)]
        tails = [f"{figure}_{statistic}" for figure in figures for statistic in _STATISTICS]
        found = max([*targets, *tails], key=known)
        return found if known(found) else None

    first, pace = best_known(("ttft",)), best_known(("e2e", "tpot"))
    one_token = all(
        p.output_tokens_per_s and p.requests_per_s
        and p.output_tokens_per_s.value < 1.5 * p.requests_per_s.value
        for p in points
    )  # fmt: skip
    return [each for each in (first, None if first and one_token else pace) if each]


def frontier_of(points: list[Point], latency: str, merit: Merit) -> Frontier | None:
    """A slower point must gain more than noise over every quicker one that is on the frontier."""
    by_cost = merit == "usd_per_million_output_tokens"
    known = [
        (ms, worth, point)
        for point in points
        if point.eligible
        and (ms := point.latency_estimate(latency))
        and (worth := point.tokens_a_dollar if by_cost else getattr(point, merit))
    ]
    known.sort(key=lambda each: (each[0].value, -each[1].value))
    # Each step is a point, and those that cannot be told from it.
    steps: list[list[int]] = []
    quickest_of_step = None
    for index, (wait, worth, _) in enumerate(known):
        gain = _verdict(worth, known[steps[-1][0]][1]) if steps else "higher"
        as_quick = bool(quickest_of_step and _verdict(wait, quickest_of_step) == "tie")
        if gain == "higher":
            steps[len(steps) - as_quick :] = [[index]]
            quickest_of_step = quickest_of_step if as_quick else wait
        elif gain == "tie" and as_quick:
            steps[-1].append(index)
    efficient = {index for step in steps for index in step}
    marks = [
        Mark(
            p.deployment,
            p.test,
            p.load.label,
            ms.value,
            1e6 / w.value if by_cost else w.value,
            i in efficient,
        )
        for i, (ms, w, p) in enumerate(known)
    ]
    return Frontier(points[0].scenario, latency, merit, marks) if marks else None


def _verdict(ours: Estimate, theirs: Estimate) -> str:
    if 1 / _BEYOND_NOISE < (times := ours.value / theirs.value) < _BEYOND_NOISE:
        return ratio(ours, theirs).verdict
    return "higher" if times > 1 else "lower"
