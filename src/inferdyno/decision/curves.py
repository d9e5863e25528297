"""A deployment's figures on one workload as the load rises."""

from collections import defaultdict

import msgspec
from msgspec.structs import replace

from inferdyno.decision.points import Point, pool
from inferdyno.decision.saturation import Level, find_knee, find_wall
from inferdyno.decision.scenarios import number_scenarios
from inferdyno.results.cells import CellResult
from inferdyno.spec import Cache, Load, Shape


class Curve(msgspec.Struct, frozen=True, kw_only=True):
    deployment: str
    workload: str
    cache: Cache
    scenario: int
    # Of its first prompt group.
    shape: Shape
    groups: int
    ranked: bool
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
    whole = {key: trials for key, levels in sweeps.items() if (trials := _whole_trials(levels))}
    scenarios = number_scenarios([trials[0] for trials in whole.values()])
    curves = {key: _curve(whole[key], n) for key, n in zip(whole, scenarios, strict=True)}
    name, level = split_baseline(baseline, {result.deployment for result in cells})
    return [
        _relative_to(curve, curves.get((name or key[0], *key[1:])), level)
        for key, curve in curves.items()
    ]


def ranked_points(curves: list[Curve]) -> list[Point]:
    """Without diagnostics, unless there is nothing else."""
    ranked = [curve for curve in curves if curve.ranked] or curves
    return [point for curve in ranked for point in curve.points]


def split_baseline(baseline: str | None, names: set[str]) -> tuple[str | None, float | None]:
    name, _, level = (baseline or "").rpartition("@")
    if baseline in names or not name or not level.replace(".", "", 1).isdecimal():
        return baseline, None
    return name, float(level)


def _whole_trials(levels: dict[float, list[CellResult]]) -> list[list[CellResult]]:
    """The levels at which every prompt group ran to its end."""
    return [
        groups
        for _, groups in sorted(levels.items())
        if len({each.cell.group for each in groups}) == groups[0].cell.groups
        and all(each.client or each.source == "imported" for each in groups)
    ]


def _curve(trials: list[list[CellResult]], scenario: int) -> Curve:
    first, points = trials[0][0], [pool(groups, scenario) for groups in trials]
    labels = {point.load.level: point.load.label for point in points if point.load.level}
    of_the_server = [
        Level(
            point.load.level,
            point.output_tokens_per_s.value if point.output_tokens_per_s else 0.0,
            point.latency("e2e_mean") or point.latency("e2e_p50") or point.latency("e2e_p95"),
            point.failed_share,
        )
        for point in points
        if not point.client_limited and (point.output_tokens_per_s or point.failed)
    ]
    sustained = [point.load.label for point in points if point.sustained and first.slo]
    return Curve(
        deployment=first.deployment,
        workload=first.cell.workload,
        cache=first.cell.cache,
        scenario=scenario,
        shape=first.cell.shape,
        groups=first.cell.groups,
        ranked=any(groups[0].cell.ranked for groups in trials),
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
