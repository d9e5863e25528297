"""Groups of runs that differ only in runtime, parameters and load."""

from collections import defaultdict

import msgspec

from inferdyno.decision.curves import Curve
from inferdyno.decision.frontier import Frontier, frontier_of, latencies_to_show
from inferdyno.decision.points import Point
from inferdyno.results.deployments import DeploymentResult
from inferdyno.spec import Slo


class Group(msgspec.Struct, frozen=True, kw_only=True):
    """One model build, on one accelerator setup, with one request shape."""

    model: str | None
    revision: str | None
    hardware: str | None
    scenario: int
    deployments: list[str]
    frontier: Frontier | None


def groups_of(deployments: list[DeploymentResult], curves: list[Curve], slo: Slo) -> list[Group]:
    setups = {each.name: (each.model, each.revision, each.hardware) for each in deployments}
    members: dict[tuple[str | None, str | None, str | None, int], list[Point]] = defaultdict(list)
    for curve in curves:
        members[*setups[curve.deployment], curve.scenario] += curve.points
    return [
        Group(
            model=model,
            revision=revision,
            hardware=hardware,
            scenario=scenario,
            deployments=list(dict.fromkeys(point.deployment for point in points)),
            frontier=_frontier(points, slo),
        )
        for (model, revision, hardware, scenario), points in members.items()
    ]


def _frontier(points: list[Point], slo: Slo) -> Frontier | None:
    """Within a group requests are of one size, so their rate says all that tokens do."""
    counted = all(point.requests_per_s or not point.eligible for point in points)
    for latency in latencies_to_show(points, slo):
        return frontier_of(points, latency, "requests_per_s" if counted else "output_tokens_per_s")
    return None
