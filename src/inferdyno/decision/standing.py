"""What each deployment can do, on the workloads and loads that all of them ran."""

import math
from collections import Counter, defaultdict
from itertools import combinations_with_replacement
from typing import Any

import msgspec

from inferdyno.cost import Tariff, Work, bill_for
from inferdyno.decision.curves import Curve, ranked_points
from inferdyno.decision.points import Point, TestKey
from inferdyno.decision.search import is_narrow
from inferdyno.results.deployments import DeploymentResult
from inferdyno.spec import Cost
from inferdyno.stats import Estimate, geometric_mean

_MOST_PLANS = 30
_NOT_THE_SAME = "its prompts, lengths, cache mode or load are not those of any other"
_NO_THROUGHPUT = "it has no throughput to rank"
NOT_COMPARABLE = (_NOT_THE_SAME, _NO_THROUGHPUT)


class Standing(msgspec.Struct, frozen=True, kw_only=True):
    """A deployment that qualifies, at its best load on each workload."""

    deployment: str
    # Geometric means over the workloads, so that no one of them decides by its scale.
    output_tokens_per_s: Estimate
    usd_per_million_output_tokens: float | None
    tokens_per_s_per_usd_an_hour: float | None
    # Of whole instances, to serve the demand; and of the same through an API.
    usd_per_month: float | None
    api_usd_per_month: float | None
    ttft_ms: Estimate | None
    tpot_ms: Estimate | None
    e2e_ms: Estimate | None
    best_cells: list[str]
    # How many times that throughput it may have, at loads that a search left untried.
    search_headroom: float


class Contest(msgspec.Struct, frozen=True):
    standings: list[Standing]
    # The others, each with its reason.
    excluded: dict[str, str]
    # The points that were compared, and how many others could not be.
    points: list[Point]
    left_out_points: int
    # As `standings`, had each been allowed every load that it ran on the same workloads.
    at_any_load: list[Standing]


def survey(
    deployments: list[DeploymentResult], curves: list[Curve], barred: dict[str, str], cost: Cost
) -> Contest:
    """`barred` has the deployments that are out whatever their speed, each with its reason."""
    excluded = barred | {d.name: d.brief_error for d in deployments if d.error}
    ranked = [p for p in ranked_points(curves) if p.output_tokens_per_s or not p.eligible]
    excluded |= _unable([each for each in deployments if each.name not in excluded], ranked)
    measured: dict[str, list[Point]] = {d.name: [] for d in deployments if d.name not in excluded}
    for point in ranked:
        measured.get(point.deployment, []).append(point)
    entrants = {name: own for name, own in measured.items() if any(p.eligible for p in own)}
    common = _tests_to_rank([frozenset(p.key for p in own) for own in entrants.values()])
    scenarios, tariffs = {test[0] for test in common}, {d.name: d.tariff for d in deployments}
    standings, at_any_load, compared, left_out = [], [], [], 0
    for name, own in measured.items():
        if name not in entrants:
            excluded[name] = _why_none_qualifies(own) if own else _NO_THROUGHPUT
        elif not (common and common <= {point.key for point in own}):
            excluded[name] = "it did not run every test that is ranked" if common else _NOT_THE_SAME
        else:
            shared = [point for point in own if point.key in common]
            compared += shared
            left_out += len(own) - len(shared)
            outcome = widest = _stand(shared, tariffs[name], cost)
            if narrowed := len(shared) < len(own):
                widest = _stand([p for p in own if p.scenario in scenarios], tariffs[name], cost)
            at_any_load += [widest] if isinstance(widest, Standing) else []
            if isinstance(outcome, Standing):
                standings.append(outcome)
            else:
                excluded[name] = _why_none_qualifies(outcome, narrowed)
    standings.sort(key=lambda each: -each.output_tokens_per_s.value)
    return Contest(standings, excluded, compared, left_out, at_any_load)


def work_of(point: Point) -> Work:
    assert point.output_tokens_per_s
    requests_per_s = point.requests_per_s and point.requests_per_s.value
    return Work(point.output_tokens_per_s.value, requests_per_s, point.input_tokens_a_request)


def best_of(points: list[Point]) -> Point | None:
    """The highest throughput that is eligible and meets the targets."""
    rates = [(p.output_tokens_per_s, p) for p in points if p.output_tokens_per_s and p.sustained]
    return max(rates, key=lambda pair: pair[0].value)[1] if rates else None


def _tests_to_rank(tests: list[frozenset[TestKey]]) -> frozenset[TestKey]:
    """Those that make the most results comparable, so that one short run narrows no one's sweep."""
    plans = Counter(tests)
    usual = [plan for plan, _ in plans.most_common(_MOST_PLANS)]
    runners = Counter(test for own in tests for test in own).most_common(1)
    candidates = [a & b for a, b in combinations_with_replacement(usual, 2)]
    candidates += [frozenset.intersection(*(p for p in plans if test in p)) for test, _ in runners]

    def worth(candidate: frozenset[TestKey]) -> tuple[int, int]:
        party = sum(count for plan, count in plans.items() if candidate <= plan)
        return party * len(candidate) * (party > 1 or len(tests) == 1), len(candidate)

    best = max(dict.fromkeys(candidates), key=worth, default=frozenset())
    return best if worth(best)[0] else frozenset()


def _unable(deployments: list[DeploymentResult], points: list[Point]) -> dict[str, str]:
    """An engine that cannot run a test must not take it out of the others' comparison."""
    unable = {
        each.name: f"it cannot run {skipped.cell.workload} fairly: {skipped.reason}"
        for each in deployments
        for skipped in reversed(each.skipped)
        if skipped.cell.ranked
    }
    if len(unable) < len(deployments):
        return unable
    ran = {point.deployment for point in points}
    return {name: reason for name, reason in unable.items() if name not in ran}


def _stand(points: list[Point], tariff: Tariff | None, cost: Cost) -> Standing | list[Point]:
    """Or the points of a workload on which none qualifies."""
    scenarios: dict[int, list[Point]] = defaultdict(list)
    for point in points:
        scenarios[point.scenario].append(point)
    best = []
    for own in scenarios.values():
        if (found := best_of(own)) is None:
            return own
        best.append(found)

    def overall(figure: str) -> Estimate | None:
        estimates = [getattr(point, figure) for point in best]
        return geometric_mean(estimates) if all(estimates) else None

    throughput, a_dollar = overall("output_tokens_per_s"), overall("tokens_a_dollar")
    assert throughput
    fleets = (
        [bill_for(work_of(p), tariff, cost).fleet for p in best] if tariff and cost.demand else []
    )

    def monthly(figure: str) -> float | None:
        bills: list[Any] = [getattr(each, figure, None) for each in fleets]
        return geometric_mean(list(map(Estimate, bills))).value if bills and all(bills) else None

    headroom = math.prod(map(_headroom, scenarios.values(), best, strict=True))
    return Standing(
        deployment=points[0].deployment,
        output_tokens_per_s=throughput,
        usd_per_million_output_tokens=a_dollar and 1e6 / a_dollar.value,
        tokens_per_s_per_usd_an_hour=a_dollar and a_dollar.value / 3600,
        usd_per_month=monthly("usd_per_month"),
        api_usd_per_month=monthly("api_usd_per_month"),
        ttft_ms=overall("ttft_ms"),
        tpot_ms=overall("tpot_ms"),
        e2e_ms=overall("e2e_ms"),
        best_cells=[point.test for point in best],
        search_headroom=headroom ** (1 / len(best)),
    )


def _headroom(points: list[Point], best: Point) -> float:
    """A search closes in on its own targets. Under others it may have stopped far too soon."""
    if not best.load.search:
        return 1.0
    tried = sorted((p for p in points if p.key == best.key), key=lambda p: p.load.level)
    good = [point for point in tried if point.sustained][-1]
    bad = next((point for point in tried if point.load.level > good.load.level), None)
    beyond = bad.load.level if bad else best.load.search_limit
    if is_narrow(good.load.level, beyond, best.load.search == "concurrency"):
        return 1.0
    if bad and bad.eligible and bad.output_tokens_per_s:
        return max(1.0, work_of(bad).output_tokens_per_s / work_of(best).output_tokens_per_s)
    # Throughput grows no faster than the load.
    return beyond / good.load.level


def _why_none_qualifies(points: list[Point], narrowed: bool = False) -> str:
    if not (eligible := [point for point in points if point.eligible]):
        return f"no eligible cell; {points[0].why_not}"
    lightest = min(eligible, key=lambda point: point.load.level)
    loads = "every load that the others ran" if narrowed else "every load"
    return f"misses the targets at {loads}; {lightest.why_not}"
