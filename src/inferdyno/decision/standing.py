"""What each deployment can do, on the workloads and loads that all of them ran."""

from collections import defaultdict

import msgspec

from inferdyno.cost import usd_per_million_tokens
from inferdyno.decision.curves import pool
from inferdyno.results import CellResult, DeploymentResult
from inferdyno.spec import Cache, Load, Shape
from inferdyno.stats import Estimate, geometric_mean

# What was sent: each prompt group with the digest of its files, and the cache mode.
Scenario = tuple[frozenset[tuple[Shape, str | None]], Cache]
# For each scenario and load, its trials: each the cells of all prompt groups at one level.
Tests = dict[tuple[Scenario, Load, float | None], list[list[CellResult]]]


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
    # The cells that were compared, and how many others could not be.
    cells: list[CellResult]
    left_out_cells: int


def survey(
    deployments: list[DeploymentResult], cells: list[CellResult], barred: dict[str, str]
) -> Field:
    """`barred` has the deployments that are out whatever their speed, each with its reason."""
    excluded = barred | {d.name: d.error.partition("\n")[0] for d in deployments if d.error}
    ranked = [result for result in cells if result.cell.ranked] or cells
    excluded |= _unable([each for each in deployments if each.name not in excluded], ranked)
    deployments = [each for each in deployments if each.name not in excluded]
    measured: dict[str, list[CellResult]] = {each.name: [] for each in deployments}
    for result in ranked:
        measured.get(result.deployment, []).append(result)
    tests = {name: _tests(own) for name, own in measured.items()}
    common = set.intersection(*map(set, tests.values())) if tests else set()
    standings, compared = [], []
    for deployment in deployments:
        own = {test: trials for test, trials in tests[deployment.name].items() if test in common}
        compared += [cell for trials in own.values() for trial in trials for cell in trial]
        outcome = _stand(deployment, own)
        if isinstance(outcome, str):
            excluded[deployment.name] = outcome
        else:
            standings.append(outcome)
    standings.sort(key=lambda each: -each.output_tokens_per_s.value)
    return Field(standings, excluded, compared, sum(map(len, measured.values())) - len(compared))


def _unable(deployments: list[DeploymentResult], cells: list[CellResult]) -> dict[str, str]:
    """An engine that cannot run a test must not take it out of the others' comparison."""
    unable = {
        each.name: f"it cannot run {skipped.cell.workload} fairly: {skipped.reason}"
        for each in deployments
        for skipped in reversed(each.skipped)
        if skipped.cell.ranked
    }
    if len(unable) < len(deployments):
        return unable
    ran = {result.deployment for result in cells}
    return {name: reason for name, reason in unable.items() if name not in ran}


def _tests(cells: list[CellResult]) -> Tests:
    trials: dict[object, list[CellResult]] = defaultdict(list)
    for result in cells:
        cell, load = result.cell, result.cell.load
        trials[cell.workload, cell.cache, load.without_level(), load.level].append(result)
    tests: Tests = defaultdict(list)
    for trial in trials.values():
        cell = trial[0].cell
        scenario = (
            frozenset((each.cell.shape, each.cell.files_digest) for each in trial),
            cell.cache,
        )
        # Two searches are the same test, whichever levels each came to try.
        level = None if cell.load.search else cell.load.level
        tests[scenario, cell.load.without_level(), level].append(trial)
    return tests


def _stand(deployment: DeploymentResult, tests: Tests) -> Standing | str:
    if not tests:
        return "no test was run by all: they differ in prompts, lengths, cache or load"
    scenarios: dict[Scenario, list[list[CellResult]]] = defaultdict(list)
    for (scenario, _, _), trials in tests.items():
        scenarios[scenario] += trials
    rates, labels = [], []
    for trials in scenarios.values():
        points = [(pool(trial), trial[0].cell) for trial in trials]
        qualifying = [
            (rate, c) for p, c in points if p.sustained and (rate := p.output_tokens_per_s)
        ]
        if not qualifying:
            return _why_none_qualifies(trials)
        rate, cell = max(qualifying, key=lambda pair: pair[0].value)
        rates.append(rate)
        labels.append(msgspec.structs.replace(cell, group=None).label)
    throughput = geometric_mean(rates)
    return Standing(
        deployment=deployment.name,
        output_tokens_per_s=throughput,
        usd_per_million_output_tokens=usd_per_million_tokens(
            deployment.spec.price, throughput.value
        ),
        best_cells=labels,
    )


def _why_none_qualifies(trials: list[list[CellResult]]) -> str:
    eligible = [trial for trial in trials if all(result.eligible for result in trial)]
    if not eligible:
        result = next(each for each in trials[0] if not each.eligible)
        check = next(check for check in result.checks if check.verdict == "fail")
        return f"no eligible cell; at {result.cell.label}, {check.reason}"
    lightest = min(eligible, key=lambda trial: trial[0].achieved.peak_concurrency)
    result = next((each for each in lightest if not each.sustained), lightest[0])
    misses = "; ".join(
        f"{target.target} could not be measured"
        if target.measured_ms is None
        else f"{target.target} is {target.measured_ms:,.1f} ms against {target.limit_ms:,g} ms"
        for target in result.slo
        if not target.met
    )
    return f"misses the targets at every load; at {result.cell.label}, {misses or 'its queue grew'}"
