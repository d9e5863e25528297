"""Groups of runs that differ only in runtime, parameters and load."""

from collections import defaultdict
from collections.abc import Collection

import msgspec

from inferdyno.decision.curves import Curve
from inferdyno.decision.frontier import Frontier, Merit, frontier_of, latencies_to_show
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


def groups_of(
    deployments: list[DeploymentResult], curves: list[Curve], slo: Slo, barred: Collection[str]
) -> list[Group]:
    """Those that are `barred` are listed, and on no frontier."""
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
            frontier=_frontier([each for each in points if each.deployment not in barred], slo),
        )
        for (model, revision, hardware, scenario), points in members.items()
    ]


def _frontier(points: list[Point], slo: Slo) -> Frontier | None:
    """Within a group requests are of one size, so their rate says all that tokens do."""
    counted = all(point.requests_per_s or not point.eligible for point in points)
    merit: Merit = "requests_per_s" if counted else "output_tokens_per_s"
    latencies = latencies_to_show(points, slo)
    return frontier_of(points, latencies[0], merit) if latencies else None
