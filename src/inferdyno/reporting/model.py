"""The one computed model behind every form of report."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import msgspec

from inferdyno.decision.recommend import Recommendation, recommend
from inferdyno.errors import DamagedRunError
from inferdyno.records import Manifest
from inferdyno.results import (
    CellResult,
    DeploymentResult,
    Paths,
    deployment_result,
    find_manifests,
    read_cell,
)
from inferdyno.spec import Slo
from inferdyno.store.manifest import read_manifest


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """`--json` prints this."""

    name: str
    # True if no request, check or deployment failed.
    ok: bool
    folders: list[str]
    # None for a lone bench, where there is nothing to choose between.
    recommendation: Recommendation | None
    deployments: list[DeploymentResult]
    cells: list[CellResult]
    # Why each run that could not be opened was left out.
    unreadable: list[str]


def report(runs: Paths, *, slo: Slo | None = None) -> Report:
    """Rebuild the figures of stored runs from their samples, and compare their deployments.

    `slo` is in seconds. Without it, the strictest of the runs' own targets apply to all.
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
    return _build(opened, slo, {}, unreadable)


def report_on_run(folder: Path, manifest: Manifest, known: Mapping[str, CellResult]) -> Report:
    """`known` holds results that were just computed, by the path of their samples."""
    return _build([(folder, manifest)], manifest.slo, known, [])


def _build(
    runs: list[tuple[Path, Manifest]],
    slo: Slo,
    known: Mapping[str, CellResult],
    unreadable: list[str],
) -> Report:
    deployments, cells = [], []
    for (folder, manifest), names in zip(runs, _distinct_names(runs), strict=True):
        for name, record in zip(names, manifest.deployments.values(), strict=True):
            deployments.append(deployment_result(name, record))
            cells += [
                known.get(cell.samples.path) or read_cell(folder, name, record.spec, cell, slo)
                for cell in record.cells
            ]
    first = runs[0][1]
    lone_bench = len(runs) == 1 and first.command == "bench"
    failed = unreadable or any(d.error for d in deployments) or not all(c.eligible for c in cells)
    return Report(
        name=first.name if len(runs) == 1 else f"{len(runs)} runs",
        ok=not failed,
        folders=[str(folder) for folder, _ in runs],
        recommendation=None if lone_bench else recommend(deployments, cells),
        deployments=deployments,
        cells=cells,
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
