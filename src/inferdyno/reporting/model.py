"""The one computed model behind every form of report."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import msgspec

from inferdyno.decision.curves import Curve, curves_of, split_baseline
from inferdyno.decision.gate import Gate, gates_of
from inferdyno.decision.recommend import Recommendation, recommend
from inferdyno.errors import DamagedRunError, InputError, suggest
from inferdyno.metrics.summary import Summary
from inferdyno.quality.summary import TaskResult, read_quality
from inferdyno.records import Manifest
from inferdyno.results import (
    CellResult,
    DeploymentResult,
    Paths,
    deployment_results,
    find_manifests,
    read_cells,
)
from inferdyno.spec import Slo
from inferdyno.store.manifest import read_manifest


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """`--json` prints this."""

    name: str
    # True if no request, check, gate or deployment failed.
    ok: bool
    folders: list[str]
    # None for a lone bench or eval, where there is nothing to choose between.
    recommendation: Recommendation | None
    deployments: list[DeploymentResult]
    cells: list[CellResult]
    curves: list[Curve]
    quality: list[TaskResult]
    gates: dict[str, Gate]
    # Why each run that could not be opened was left out.
    unreadable: list[str]


def report(runs: Paths, *, slo: Slo | None = None, baseline: str | None = None) -> Report:
    """Rebuild the figures of stored runs from their samples, and compare their deployments.

    `slo` is in seconds. Without it, the strictest of the runs' own targets apply to all.
    `baseline` is a deployment, or `deployment@level`, for the throughput multipliers.
    """
    opened, unreadable = [], []
    for path in find_manifests(runs):
        try:
            opened.append((path.parent, read_manifest(path)))
        except DamagedRunError as error:
            unreadable.append(str(error))
    if not opened:
        raise DamagedRunError("\n".join(unreadable))
    if slo is None:
        limits = [pair for _, manifest in opened for pair in manifest.slo.items()]
        slo = {target: min(v for t, v in limits if t == target) for target, _ in limits}
    return _build(opened, slo, {}, unreadable, baseline)


def report_on_run(folder: Path, manifest: Manifest, known: Mapping[str, Summary]) -> Report:
    """`known` holds summaries that were just computed, by the path of their samples."""
    return _build([(folder, manifest)], manifest.slo, known, [])


def _build(
    runs: list[tuple[Path, Manifest]],
    slo: Slo,
    known: Mapping[str, Summary],
    unreadable: list[str],
    baseline: str | None = None,
) -> Report:
    deployments, timed, cells = [], [], []
    quality: list[TaskResult] = []
    for (folder, manifest), distinct in zip(runs, _distinct_names(runs), strict=True):
        names = dict(zip(manifest.deployments, distinct, strict=True))
        deployments += (own := deployment_results(manifest, names))
        timed += [] if manifest.command == "eval" else own
        for name, record in manifest.deployments.items():
            cells += read_cells(folder, names[name], record.spec, record.cells, slo, known)
        scored, damage = read_quality(folder, manifest, names)
        quality, unreadable = quality + scored, unreadable + damage
    first, known_names = runs[0][1], {each.name for each in deployments}
    if baseline and (named := split_baseline(baseline, known_names)[0]) not in known_names:
        raise InputError(
            f"--baseline: no deployment '{named}'; {suggest(named or '', known_names)}"
        )
    baseline = baseline or first.baseline if len(runs) == 1 else baseline
    gates = gates_of(deployments, quality, baseline)
    lone = len(runs) == 1 and first.command != "run"
    failed = unreadable or any(d.error for d in deployments) or not all(c.eligible for c in cells)
    answered = len(quality) == sum(len(each.quality_tasks) for each in deployments)
    held = not any(each.failed or (each.gate and each.gate.verdict == "fail") for each in quality)
    return Report(
        name=first.name if len(runs) == 1 else f"{len(runs)} runs",
        ok=bool(cells or quality) and answered and held and not failed,
        folders=[str(folder) for folder, _ in runs],
        recommendation=None if lone or not timed else recommend(timed, cells, gates),
        deployments=deployments,
        cells=cells,
        curves=curves_of(cells, baseline),
        quality=quality,
        gates=gates,
        unreadable=unreadable,
    )


def _distinct_names(runs: list[tuple[Path, Manifest]]) -> list[list[str]]:
    """Where runs share a deployment's name, their folders tell them apart."""
    uses = Counter(name for _, manifest in runs for name in manifest.deployments)
    taken: Counter[str] = Counter()
    names: list[list[str]] = []
    for folder, manifest in runs:
        names.append([])
        for name in manifest.deployments:
            full = f"{folder.resolve().name}/{name}" if uses[name] > 1 else name
            taken[full] += 1
            names[-1].append(full if taken[full] == 1 else f"{full} ({taken[full]})")
    return names
