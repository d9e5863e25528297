"""Stored runs, read back as figures. Everything that is shown or decided starts here."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from inferdyno.checks import CUT_SHORT, is_eligible, worst_of_each
from inferdyno.cost import usd_per_million_tokens
from inferdyno.errors import DamagedRunError, InputError
from inferdyno.metrics.columns import Columns, to_columns
from inferdyno.metrics.gpus import (
    GpuFigures,
    gpu_figures,
    joules_per_output_token,
    occupancy,
    serving_gpus,
)
from inferdyno.metrics.server import ServerFigures, server_figures
from inferdyno.metrics.summary import Summary, summarize_repeats, with_shared_ttft
from inferdyno.records import (
    CellRecord,
    Check,
    ClientRecord,
    LaunchRecord,
    Manifest,
    SkippedCell,
)
from inferdyno.spec import Cell, Deployment, Slo
from inferdyno.store.files import read_readings, read_samples
from inferdyno.store.manifest import MANIFEST, read_manifest

Paths = str | Path | Iterable[str | Path]


class CellResult(Summary, frozen=True, kw_only=True):
    deployment: str
    cell: Cell
    source: Literal["measured"] = "measured"
    repeats: int
    # The cell whose samples these also are.
    shared_with: str | None
    usd_per_million_output_tokens: float | None
    joules_per_output_token: float | None
    # None where the server publishes no metrics.
    server: ServerFigures | None
    gpus: list[GpuFigures]
    eligible: bool
    checks: list[Check]
    # None if the cell was cut short.
    client: ClientRecord | None

    @property
    def meets_slo(self) -> bool:
        return all(target.met for target in self.slo)

    @property
    def sustained(self) -> bool:
        """A queue that is still growing would have missed any target, given time."""
        return self.eligible and self.meets_slo and not (self.slo and self.achieved.queue_growing)


class DeploymentResult(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    spec: Deployment
    launches: list[LaunchRecord]
    skipped: list[SkippedCell]
    # None and empty where its run has no quality gate.
    quality_baseline: str | None = None
    quality_tasks: tuple[str, ...] = ()
    # Why it has fewer results than were planned, if it has.
    error: str | None


def find_manifests(paths: Paths) -> list[Path]:
    """Each path is a manifest, a run folder, or a folder with runs somewhere below it."""
    found: dict[Path, Path] = {}
    for path in map(Path, [paths] if isinstance(paths, str | Path) else paths):
        manifests = [path] if path.is_file() else sorted(path.rglob(MANIFEST))
        if not manifests:
            cause = f"holds no run (no {MANIFEST})" if path.exists() else "does not exist"
            raise InputError(f"{path} {cause}")
        found |= {manifest.resolve(): manifest for manifest in manifests}
    return list(found.values())


def find_gated_run(path: str | Path) -> Path:
    """The manifest of one run that holds answers."""
    manifest, *others = find_manifests(path)
    if others or manifest.name != MANIFEST:
        raise InputError(f"{path}: name the folder of one run")
    if read_manifest(manifest).quality is None:
        raise InputError(f"{path} holds no answers, since its study has no `quality` block")
    return manifest


def deployment_results(manifest: Manifest, names: Mapping[str, str]) -> list[DeploymentResult]:
    """`names` has what the report calls each deployment."""
    quality, results = manifest.quality, []
    for name, record in manifest.deployments.items():
        unmeasured = f"{record.cells_left} of its cells were not measured"
        results.append(
            DeploymentResult(
                name=names[name],
                spec=record.spec,
                launches=record.launches,
                skipped=record.skipped,
                quality_baseline=names[quality.baseline] if quality else None,
                quality_tasks=tuple(quality.tasks) if quality else (),
                error=record.error or (unmeasured if record.cells_left else None),
            )
        )
    return results


def read_cells(
    folder: Path,
    name: str,
    deployment: Deployment,
    records: list[CellRecord],
    slo: Slo,
    known: Mapping[str, Summary],
) -> list[CellResult]:
    """One result for each cell, repeats together. `known` has summaries by their samples' path."""
    repeats: dict[Cell, list[CellRecord]] = defaultdict(list)
    for record in records:
        repeats[replace(record.cell, repeat=0)].append(record)
    results = []
    same_ttft: dict[object, dict[str, Columns]] = defaultdict(dict)
    for cell, own in repeats.items():
        checks = worst_of_each([each.checks if each.finished else [CUT_SHORT] for each in own])
        summary = known.get(own[0].samples.path) if len(own) == 1 and not cell.precision else None
        if summary is None:
            parts, damage = _read(folder, own)
            checks, summary = damage or checks, summarize_repeats(parts, cell, slo)
            if cell.ttft_key and is_eligible(checks):
                same_ttft[cell.ttft_key] |= zip((r.samples.path for r in own), parts, strict=True)
        results.append((own, summary, checks))
    cells = []
    for own, summary, checks in results:
        cell = own[0].cell
        others = dict(same_ttft.get(cell.ttft_key, {}))
        ours = [others.pop(each.samples.path) for each in own if each.samples.path in others]
        if ours and others and cell.shares_ttft:
            summary = with_shared_ttft(summary, ours, list(others.values()), cell, slo)
        cells.append(_cell_result(folder, name, deployment, own, summary, checks))
    return cells


def _cell_result(
    folder: Path,
    name: str,
    deployment: Deployment,
    repeats: list[CellRecord],
    summary: Summary,
    checks: list[Check],
) -> CellResult:
    try:
        readings = [read_readings(folder, each.readings) for each in repeats]
    except DamagedRunError as error:
        readings, checks = [], [_not_intact(error)]
    gpus = gpu_figures(readings, occupancy(summary))
    return CellResult(
        **msgspec.structs.asdict(summary),
        deployment=name,
        cell=replace(repeats[0].cell, repeat=0),
        repeats=len(repeats),
        shared_with=repeats[0].shared_with,
        usd_per_million_output_tokens=usd_per_million_tokens(
            deployment.price, summary.output_tokens_per_s
        ),
        joules_per_output_token=joules_per_output_token(serving_gpus(gpus, deployment), summary),
        server=server_figures(readings),
        gpus=gpus,
        eligible=is_eligible(checks),
        checks=checks,
        client=repeats[-1].client,
    )


def _read(folder: Path, records: list[CellRecord]) -> tuple[list[Columns], list[Check]]:
    """A damaged file gives no samples, and a failed check that says why."""
    try:
        return [to_columns(read_samples(folder, each.samples)) for each in records], []
    except DamagedRunError as error:
        return [to_columns([])], [_not_intact(error)]


def _not_intact(error: DamagedRunError) -> Check:
    return Check(name="intact", verdict="fail", reason=str(error), remedy="run it again")
