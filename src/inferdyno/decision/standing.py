"""What each deployment can do, on the workloads and loads that all of them ran."""

from collections import defaultdict

import msgspec
from msgspec.structs import replace

from inferdyno.cost import usd_per_million_tokens
from inferdyno.results import CellResult, DeploymentResult
from inferdyno.spec import Cache, Load, Shape
from inferdyno.stats import Estimate, geometric_mean

Scenario = tuple[Shape, Cache]


class Standing(msgspec.Struct, frozen=True, kw_only=True):
    """A deployment that qualifies, at its best load on each workload."""

    deployment: str
    # Geometric means over the workloads, so that no one of them decides by its scale.
    output_tokens_per_s: Estimate
    usd_per_million_output_tokens: float | None
    best_cells: list[str]


class Field(msgspec.Struct, frozen=True):
    standings: list[Standing]
    # The others, each with its reason.
    excluded: dict[str, str]
    left_out_cells: int


def survey(deployments: list[DeploymentResult], cells: list[CellResult]) -> Field:
    excluded = {each.name: each.error.partition("\n")[0] for each in deployments if each.error}
    measured: dict[str, list[CellResult]] = {d.name: [] for d in deployments if not d.error}
    for cell in cells:
        measured.get(cell.deployment, []).append(cell)
    tests = [{_test_of(cell) for cell in own} for own in measured.values()]
    common = set.intersection(*tests) if tests else set()
    standings, left_out = [], 0
    for deployment in deployments:
        if deployment.error:
            continue
        comparable = [cell for cell in measured[deployment.name] if _test_of(cell) in common]
        left_out += len(measured[deployment.name]) - len(comparable)
        outcome = _stand(deployment, comparable)
        if isinstance(outcome, str):
            excluded[deployment.name] = outcome
        else:
            standings.append(outcome)
    standings.sort(key=lambda each: -each.output_tokens_per_s.value)
    return Field(standings, excluded, left_out)


def _test_of(result: CellResult) -> tuple[Scenario, Load]:
    """How long a load ran does not change what it measures."""
    cell = result.cell
    return (cell.shape, cell.cache), replace(cell.load, requests=None, duration=None, warmup=None)


def _stand(deployment: DeploymentResult, cells: list[CellResult]) -> Standing | str:
    if not cells:
        return "no test was run by all: they differ in prompts, lengths, cache or load"
    scenarios: dict[Scenario, list[CellResult]] = defaultdict(list)
    for cell in cells:
        scenarios[_test_of(cell)[0]].append(cell)
    best = []
    for levels in scenarios.values():
        qualifying = [cell for cell in levels if cell.eligible and cell.meets_slo]
        if not qualifying:
            return _why_none_qualifies(levels)
        best.append(max(qualifying, key=lambda cell: cell.output_tokens_per_s or 0))
    throughput = geometric_mean([cell.throughput for cell in best if cell.throughput])
    return Standing(
        deployment=deployment.name,
        output_tokens_per_s=throughput,
        usd_per_million_output_tokens=usd_per_million_tokens(
            deployment.spec.price, throughput.value
        ),
        best_cells=[cell.cell.label for cell in best],
    )


def _why_none_qualifies(levels: list[CellResult]) -> str:
    eligible = [cell for cell in levels if cell.eligible]
    if not eligible:
        check = next(check for check in levels[0].checks if check.verdict == "fail")
        return f"no eligible cell; at {levels[0].cell.label}, {check.reason}"
    lightest = min(eligible, key=lambda cell: cell.achieved.peak_concurrency)
    misses = "; ".join(
        f"{target.target} could not be measured"
        if target.measured_ms is None
        else f"{target.target} is {target.measured_ms:,.1f} ms against {target.limit_ms:,g} ms"
        for target in lightest.slo
        if not target.met
    )
    return f"misses the targets at every load; at {lightest.cell.label}, {misses}"
