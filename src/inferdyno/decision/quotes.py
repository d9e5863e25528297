"""What each deployment would cost on each workload, where it is and on other providers."""

from collections import defaultdict
from collections.abc import Mapping

import msgspec

from inferdyno.cost import Bill, bill_for, tariffs_for
from inferdyno.decision.curves import Curve, ranked_points
from inferdyno.decision.points import Point
from inferdyno.decision.standing import best_of, work_of
from inferdyno.records import Instance
from inferdyno.results.deployments import DeploymentResult
from inferdyno.spec import Cost

_MOST_OTHERS = 5


class Quote(Bill, frozen=True, kw_only=True):
    """At the load with the highest throughput that meets the targets."""

    deployment: str
    scenario: int
    test: str
    # False for another provider's instance with the same accelerators.
    own: bool


def quotes_of(
    deployments: list[DeploymentResult],
    curves: list[Curve],
    prices: Mapping[str, Instance],
    cost: Cost,
) -> list[Quote]:
    tests: dict[tuple[int, str], list[Point]] = defaultdict(list)
    for point in ranked_points(curves):
        tests[point.scenario, point.deployment].append(point)
    offers = {
        (kind, count): tariffs_for(kind, count, prices)[: _MOST_OTHERS + 1]
        for kind, count in {(each.accelerator, each.accelerators) for each in deployments}
        if kind and count
    }
    by_name, quotes = {each.name: each for each in deployments}, []
    for (scenario, name), points in sorted(tests.items(), key=lambda pair: pair[0][0]):
        best, deployment = best_of(points), by_name.get(name)
        if not (best and deployment):
            continue
        own = deployment.tariff
        others = offers.get((deployment.accelerator or "", deployment.accelerators or 0), [])
        others = [each for each in others if not own or each.instance.name != own.instance.name]
        quotes += [
            Quote(
                **msgspec.structs.asdict(bill_for(work_of(best), tariff, cost)),
                deployment=name,
                scenario=scenario,
                test=best.test,
                own=tariff is own,
            )
            for tariff in filter(None, (own, *others[:_MOST_OTHERS]))
        ]
    return quotes
