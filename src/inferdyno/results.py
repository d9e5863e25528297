"""Stored runs, read back as figures. Everything that is shown or decided starts here."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec

from inferdyno.checks import CUT_SHORT, is_eligible
from inferdyno.cost import usd_per_million_tokens
from inferdyno.errors import DamagedRunError, InputError
from inferdyno.metrics.columns import to_columns
from inferdyno.metrics.summary import Summary, summarize
from inferdyno.records import CellRecord, Check, ClientRecord, DeploymentRecord, LaunchRecord
from inferdyno.spec import Cell, Deployment, Slo
from inferdyno.store.files import read_samples
from inferdyno.store.manifest import MANIFEST

Paths = str | Path | Iterable[str | Path]


class CellResult(Summary, frozen=True, kw_only=True):
    deployment: str
    cell: Cell
    source: Literal["measured"] = "measured"
    usd_per_million_output_tokens: float | None
    eligible: bool
    checks: list[Check]
    client: ClientRecord | None

    @property
    def meets_slo(self) -> bool:
        return all(target.met for target in self.slo)


class DeploymentResult(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    spec: Deployment
    launches: list[LaunchRecord]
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


def deployment_result(name: str, record: DeploymentRecord) -> DeploymentResult:
    finished = sum(cell.finished for cell in record.cells)
    error = record.error
    if error is None and finished < record.planned_cells:
        error = f"only {finished} of its {record.planned_cells} cells were measured"
    return DeploymentResult(name=name, spec=record.spec, launches=record.launches, error=error)


def read_cell(
    folder: Path, name: str, deployment: Deployment, record: CellRecord, slo: Slo
) -> CellResult:
    """Rebuilds the figures from the samples. A damaged file gives none, and says why."""
    checks = record.checks if record.finished else [CUT_SHORT]
    try:
        samples = to_columns(read_samples(folder, record.samples))
    except DamagedRunError as error:
        samples = to_columns([])
        checks = [Check(name="intact", verdict="fail", reason=str(error), remedy="run it again")]
    return cell_result(name, deployment, record, summarize(samples, record.cell, slo), checks)


def cell_result(
    name: str, deployment: Deployment, record: CellRecord, summary: Summary, checks: list[Check]
) -> CellResult:
    return CellResult(
        **msgspec.structs.asdict(summary),
        deployment=name,
        cell=record.cell,
        usd_per_million_output_tokens=usd_per_million_tokens(
            deployment.price, summary.output_tokens_per_s
        ),
        eligible=is_eligible(checks),
        checks=checks,
        client=record.client,
    )
