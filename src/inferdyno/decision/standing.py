"""What each deployment can do, on the workloads and loads that all of them ran."""

from collections import Counter, defaultdict

import msgspec

from inferdyno.decision.curves import Curve, ranked_points
from inferdyno.decision.points import Point, TestKey
from inferdyno.results.deployments import DeploymentResult
from inferdyno.stats import Estimate, geometric_mean

_NOT_THE_SAME = "its prompts, lengths, cache mode or load are not those of any other"


class Standing(msgspec.Struct, frozen=True, kw_only=True):
    """A deployment that qualifies, at its best load on each workload."""

    deployment: str
    # Geometric means over the workloads, so that no one of them decides by its scale.
    output_tokens_per_s: Estimate
    usd_per_million_output_tokens: float | None
    tokens_per_s_per_usd_an_hour: float | None
    ttft_ms: Estimate | None
    tpot_ms: Estimate | None
    e2e_ms: Estimate | None
    best_cells: list[str]


class Field(msgspec.Struct, frozen=True):
    standings: list[Standing]
    # The others, each with its reason.
    excluded: dict[str, str]
    # The points that were compared, and how many others could not be.
    points: list[Point]
    left_out_points: int


def survey(
    deployments: list[DeploymentResult], curves: list[Curve], barred: dict[str, str]
) -> Field:
    """`barred` has the deployments that are out whatever their speed, each with its reason."""
    excluded = barred | {d.name: d.error.partition("\n")[0] for d in deployments if d.error}
    ranked = [p for p in ranked_points(curves) if p.output_tokens_per_s or not p.eligible]
    excluded |= _unable([each for each in deployments if each.name not in excluded], ranked)
    measured: dict[str, list[Point]] = {d.name: [] for d in deployments if d.name not in excluded}
    for point in ranked:
        measured.get(point.deployment, []).append(point)
    tests = {name: dict.fromkeys(point.key for point in own) for name, own in measured.items()}
    common = _common_tests(tests)
    standings, compared, left_out = [], [], 0
    for name, own in measured.items():
        if not own:
            excluded[name] = "it has no throughput to rank"
        elif not (common and common <= tests[name].keys()):
            excluded[name] = "it did not run the test that is ranked" if common else _NOT_THE_SAME
        else:
            shared = [point for point in own if point.key in common]
            compared += shared
            left_out += len(own) - len(shared)
            if isinstance(outcome := _stand(name, shared), str):
                excluded[name] = outcome
            else:
                standings.append(outcome)
    standings.sort(key=lambda each: -each.output_tokens_per_s.value)
    return Field(standings, excluded, compared, left_out)


def best_of(points: list[Point]) -> Point | None:
    """The highest throughput that is eligible and meets the targets."""
    rates = [(p.output_tokens_per_s, p) for p in points if p.output_tokens_per_s and p.sustained]
    return max(rates, key=lambda pair: pair[0].value)[1] if rates else None


def _common_tests(tests: dict[str, dict[TestKey, None]]) -> set[TestKey]:
    """Those that all ran. With none, those of the largest party that shares one."""
    runners = Counter(test for own in tests.values() for test in own)
    entrants = sum(map(bool, tests.values()))
    for test, count in runners.most_common(1):
        if count > 1 or entrants == 1:
            return set.intersection(*(set(own) for own in tests.values() if test in own))
    return set()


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


def _stand(name: str, points: list[Point]) -> Standing | str:
    scenarios: dict[int, list[Point]] = defaultdict(list)
    for point in points:
        scenarios[point.scenario].append(point)
    best = []
    for own in scenarios.values():
        if (found := best_of(own)) is None:
            return _why_none_qualifies(own)
        best.append(found)

    def overall(figure: str) -> Estimate | None:
        estimates = [getattr(point, figure) for point in best]
        return geometric_mean(estimates) if all(estimates) else None

    throughput, a_dollar = overall("output_tokens_per_s"), overall("tokens_a_dollar")
    assert throughput
    return Standing(
        deployment=name,
        output_tokens_per_s=throughput,
        usd_per_million_output_tokens=a_dollar and 1e6 / a_dollar.value,
        tokens_per_s_per_usd_an_hour=a_dollar and a_dollar.value / 3600,
        ttft_ms=overall("ttft_ms"),
        tpot_ms=overall("tpot_ms"),
        e2e_ms=overall("e2e_ms"),
        best_cells=[point.test for point in best],
    )


def _why_none_qualifies(points: list[Point]) -> str:
    if not (eligible := [point for point in points if point.eligible]):
        return f"no eligible cell; {points[0].why_not}"
    lightest = min(eligible, key=lambda point: point.load.level)
    return f"misses the targets at every load; {lightest.why_not}"
