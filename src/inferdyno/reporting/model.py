"""The one computed model behind every form of report."""

from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from inferdyno.cost import usd_per_million_tokens
from inferdyno.decision.autoscaling import ScalingAdvice, scaling_advice
from inferdyno.decision.curves import Curve, curves_of, ranked_points, split_baseline
from inferdyno.decision.frontier import Frontier, frontiers_of
from inferdyno.decision.gate import Gate, gates_of
from inferdyno.decision.limits import Limit, limits_of
from inferdyno.decision.quotes import Quote, quotes_of
from inferdyno.decision.recommend import Recommendation, recommend
from inferdyno.decision.registry import Group, groups_of
from inferdyno.errors import DamagedRunError, InputError, suggest
from inferdyno.quality.summary import TaskResult, read_quality
from inferdyno.readers.options import read_options
from inferdyno.records import Manifest
from inferdyno.reporting.pricing import Pricing
from inferdyno.results.cells import CellResult, read_cells
from inferdyno.results.deployments import DeploymentResult, deployment_results
from inferdyno.results.finding import Paths, find_manifests
from inferdyno.results.imported import imported_result
from inferdyno.results.naming import Runs, deployment_names, run_names
from inferdyno.spec import ApiPrice, Cost, Slo
from inferdyno.store.manifest import read_manifest


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """`--json` prints this."""

    name: str
    # True if no request, check, gate or deployment failed.
    ok: bool
    folders: list[str]
    slo: Slo
    cost: Cost
    # None for a lone bench or eval, where there is nothing to choose between.
    recommendation: Recommendation | None
    deployments: list[DeploymentResult]
    cells: list[CellResult]
    curves: list[Curve]
    frontiers: list[Frontier]
    groups: list[Group]
    quotes: list[Quote]
    scaling: list[ScalingAdvice]
    limits: list[Limit]
    quality: list[TaskResult]
    gates: dict[str, Gate]
    # Why each run that could not be opened was left out.
    unreadable: list[str]


def report(
    runs: Paths,
    *,
    slo: Mapping[str, float | str] | None = None,
    baseline: str | None = None,
    price: Mapping[str, float | str] | float | str | None = None,
    prices: str | Path | None = None,
    utilization: float | str | None = None,
    demand: str | None = None,
    api_price: ApiPrice | str | None = None,
) -> Report:
    """Rebuild the figures of stored runs from their samples, and compare their deployments.

    `slo` is in seconds, or has units. Without it, the runs' strictest targets apply to all.
    `baseline` is a deployment, or `deployment@level`, for the throughput multipliers.
    `price` is dollars an hour or an instance's name: for all deployments, or by their names.
    The rest replace the keys of the study's `cost` block.
    """
    opened, unreadable = [], []
    for path in find_manifests(runs):
        try:
            opened.append((path.parent, read_manifest(path)))
        except DamagedRunError as error:
            unreadable.append(str(error))
    if not opened:
        raise DamagedRunError("\n".join(unreadable))
    limits = [pair for _, manifest in opened for pair in manifest.slo.items()]
    strictest = {target: min(v for t, v in limits if t == target) for target in dict(limits)}
    targets: Slo = strictest if slo is None else read_options(slo, Slo, "slo")
    changes = {
        "prices": prices,
        "utilization": utilization,
        "demand": demand,
        "api_price": api_price,
    }
    pricing = Pricing([manifest for _, manifest in opened], changes, price)
    return _build(opened, targets, pricing, unreadable, baseline)


def report_on_run(folder: Path, manifest: Manifest) -> Report:
    return _build([(folder, manifest)], manifest.slo, Pricing([manifest], {}), [])


def _build(
    runs: Runs,
    slo: Slo,
    pricing: Pricing,
    unreadable: list[str],
    baseline: str | None = None,
) -> Report:
    deployments, timed, cells, limits = [], [], [], []
    quality: list[TaskResult] = []
    run_ids = run_names([folder for folder, _ in runs])
    names_by_run = deployment_names(runs, run_ids)
    pricing.check_names([name for names in names_by_run for name in names.values()])
    for (folder, manifest), run, names in zip(runs, run_ids, names_by_run, strict=True):
        own = deployment_results(manifest, names, run, pricing.prices)
        deployments += (own := [pricing.applied_to(each) for each in own])
        retargeted = slo != manifest.slo
        timed += [] if manifest.command == "eval" else own
        for deployment, record in zip(own, manifest.deployments.values(), strict=True):
            results = read_cells(
                folder, deployment.name, record.spec, record.cells, slo, retargeted
            )
            results += [imported_result(each, deployment.name, slo) for each in record.imported]
            cells += [_priced(each, deployment, pricing.cost) for each in results]
            limits += limits_of(deployment, results)
        scored, damage = read_quality(folder, manifest, names)
        quality, unreadable = quality + scored, unreadable + damage
    first, known_names = runs[0][1], {each.name for each in deployments}
    if baseline and (named := split_baseline(baseline, known_names)[0]) not in known_names:
        raise InputError(
            f"--baseline: no deployment '{named}'; {suggest(named or '', known_names)}"
        )
    baseline = baseline or (first.baseline if len(runs) == 1 else None)
    gates, curves = gates_of(deployments, quality, baseline), curves_of(cells, baseline)
    lone = len(deployments) == 1 and first.command != "run"
    failed = unreadable or any(d.error for d in deployments) or not all(c.eligible for c in cells)
    answered = len(quality) == sum(len(each.quality_tasks) for each in deployments)
    held = not any(each.failed or (each.gate and each.gate.verdict == "fail") for each in quality)
    # A cheaper way to wrong answers is no offer.
    barred = {name for name, gate in gates.items() if gate.status == "fail"}
    sound = [each for each in timed if each.name not in barred]
    return Report(
        name=first.name if len(runs) == 1 else f"{len(runs):,} runs",
        ok=bool(cells or quality) and answered and held and not failed,
        folders=[str(folder) for folder, _ in runs],
        slo=slo,
        cost=pricing.cost,
        recommendation=None
        if lone or not timed
        else recommend(timed, cells, curves, gates, pricing.cost),
        deployments=deployments,
        cells=cells,
        curves=curves,
        frontiers=frontiers_of(
            [p for p in ranked_points(curves) if p.deployment not in barred], slo
        ),
        groups=groups_of(timed, curves, slo, barred),
        quotes=quotes_of(sound, curves, pricing.prices, pricing.cost),
        scaling=scaling_advice(curves, slo),
        limits=limits,
        quality=quality,
        gates=gates,
        unreadable=unreadable,
    )


def _priced(result: CellResult, deployment: DeploymentResult, cost: Cost) -> CellResult:
    usd = usd_per_million_tokens(deployment.tariff, result.output_tokens_per_s, cost)
    return replace(result, usd_per_million_output_tokens=usd)
