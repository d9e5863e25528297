"""A deployment's figures on one workload as the load rises, with prompt groups pooled."""

from collections import defaultdict
from statistics import fmean

import msgspec
from msgspec.structs import replace

from inferdyno.decision.saturation import Level, find_knee, find_wall
from inferdyno.results import CellResult
from inferdyno.spec import Cache, Load
from inferdyno.stats import Estimate, weighted_mean

_CLIENT_CHECKS = ("load_reached", "client_kept_up")


class Point(msgspec.Struct, frozen=True, kw_only=True):
    load: Load
    # All output tokens over all time, as if each group had sent the same number of requests.
    output_tokens_per_s: Estimate | None
    # The plain mean of the groups' rates, which short prompts dominate. For comparison only.
    mean_of_groups_tokens_per_s: float | None
    ttft_ms: Estimate | None
    tpot_ms: Estimate | None
    e2e_ms: Estimate | None
    failed_share: float
    # Eligible, within the targets and keeping up, in every group.
    sustained: bool
    client_limited: bool
    # Throughput over the baseline's.
    multiplier: float | None = None


class Curve(msgspec.Struct, frozen=True, kw_only=True):
    deployment: str
    workload: str
    cache: Cache
    groups: int
    points: list[Point]
    # Labels of loads. Each is None if the sweep did not reach it.
    knee: str | None
    wall: str | None
    # The highest load that was sustained, where there are targets.
    capacity: str | None


def curves_of(cells: list[CellResult], baseline: str | None) -> list[Curve]:
    """`baseline` is a deployment, or `deployment@level`. Without it each curve is its own."""
    sweeps: dict[tuple[str, str, Cache, Load], dict[float, list[CellResult]]] = {}
    for result in cells:
        cell = result.cell
        key = result.deployment, cell.workload, cell.cache, cell.load.without_level()
        sweeps.setdefault(key, defaultdict(list))[cell.load.level].append(result)
    curves = {key: _curve(levels) for key, levels in sweeps.items()}
    name, level = split_baseline(baseline, {result.deployment for result in cells})
    return [
        _relative_to(curve, curves.get((name or key[0], *key[1:])), level)
        for key, curve in curves.items()
        if curve.points
    ]


def split_baseline(baseline: str | None, names: set[str]) -> tuple[str | None, float | None]:
    name, _, level = (baseline or "").rpartition("@")
    if baseline in names or not name or not level.replace(".", "", 1).isdecimal():
        return baseline, None
    return name, float(level)


def pool(groups: list[CellResult]) -> Point:
    def mean(figure: str) -> Estimate | None:
        estimates = [each.intervals.get(figure) for each in groups]
        return (
            weighted_mean([(1.0, each) for each in estimates if each]) if all(estimates) else None
        )

    rates = [each.intervals.get("output_tokens_per_s") for each in groups]
    paces = [
        (each.output_tokens / each.requests.ok, rate.inverse())
        for each, rate in zip(groups, rates, strict=True)
        if rate
    ]
    failed = sum(each.requests.failed for each in groups)
    checks = [check for each in groups for check in each.checks if check.verdict == "fail"]
    return Point(
        load=groups[0].cell.load,
        output_tokens_per_s=weighted_mean(paces).inverse() if all(rates) else None,
        mean_of_groups_tokens_per_s=(
            fmean(each.output_tokens_per_s or 0 for each in groups)
            if groups[0].cell.group
            else None
        ),
        ttft_ms=mean("ttft_ms"),
        tpot_ms=mean("tpot_ms"),
        e2e_ms=mean("e2e_ms"),
        failed_share=failed / max(1, failed + sum(each.requests.ok for each in groups)),
        sustained=all(each.sustained for each in groups),
        client_limited=not failed and any(check.name in _CLIENT_CHECKS for check in checks),
    )


def _curve(levels: dict[float, list[CellResult]]) -> Curve:
    first = next(iter(levels.values()))[0]
    whole = [
        groups
        for _, groups in sorted(levels.items())
        if len({each.cell.group for each in groups}) == first.cell.groups
        and all(each.client for each in groups)
    ]
    points = [pool(groups) for groups in whole]
    labels = {point.load.level: point.load.label for point in points}
    of_the_server = [
        Level(
            point.load.level,
            point.output_tokens_per_s.value if point.output_tokens_per_s else 0.0,
            point.e2e_ms.value if point.e2e_ms else None,
            point.failed_share,
        )
        for point in points
        if not point.client_limited
    ]
    sustained = [point.load.label for point in points if point.sustained and first.slo]
    return Curve(
        deployment=first.deployment,
        workload=first.cell.workload,
        cache=first.cell.cache,
        groups=first.cell.groups,
        points=points,
        knee=labels.get(find_knee(of_the_server) or 0),
        wall=labels.get(find_wall(of_the_server) or 0),
        capacity=sustained[-1] if sustained else None,
    )


def _relative_to(curve: Curve, baseline: Curve | None, level: float | None) -> Curve:
    candidates = [p for p in (baseline.points if baseline else ()) if level in (None, p.load.level)]
    if not candidates or not (unit := candidates[0].output_tokens_per_s):
        return curve
    points = [
        replace(point, multiplier=rate.value / unit.value)
        if (rate := point.output_tokens_per_s)
        else point
        for point in curve.points
    ]
    return replace(curve, points=points)
