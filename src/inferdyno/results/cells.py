"""The figures of each cell, from its samples."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from inferdyno.checks import CUT_SHORT, is_eligible, worst_of_each
from inferdyno.errors import DamagedRunError
from inferdyno.metrics.columns import Columns, to_columns
from inferdyno.metrics.gpus import (
    GpuFigures,
    gpu_figures,
    joules_per_output_token,
    occupancy,
    serving_gpus,
)
from inferdyno.metrics.server import ServerFigures, server_figures
from inferdyno.metrics.sketch import series_of
from inferdyno.metrics.summary import Figures, Summary, summarize_repeats, with_shared_ttft
from inferdyno.records import CellRecord, Check, ClientRecord, StoredFile
from inferdyno.results.summaries import kept_summary
from inferdyno.spec import Cell, Deployment, Slo
from inferdyno.store.files import read_readings, read_samples

_READERS = 3


class CellResult(Figures, frozen=True, kw_only=True):
    deployment: str
    cell: Cell
    source: Literal["measured", "imported"] = "measured"
    # What its publisher called it.
    run_id: str | None = None
    repeats: int = 1
    # The cell whose samples these also are.
    shared_with: str | None = None
    usd_per_million_output_tokens: float | None = None
    joules_per_output_token: float | None = None
    # None where the server publishes no metrics.
    server: ServerFigures | None = None
    gpus: list[GpuFigures] = msgspec.field(default_factory=list)
    eligible: bool
    checks: list[Check]
    # None if the cell was cut short, or imported.
    client: ClientRecord | None = None

    @property
    def meets_slo(self) -> bool:
        return all(target.met for target in self.slo)

    @property
    def queue_growing(self) -> bool:
        return bool(self.achieved and self.achieved.queue_growing)

    @property
    def sustained(self) -> bool:
        """A queue that is still growing would have missed any target, given time."""
        return self.eligible and self.meets_slo and not (self.slo and self.queue_growing)


def read_cells(
    folder: Path,
    name: str,
    deployment: Deployment,
    records: list[CellRecord],
    slo: Slo,
    other_targets: bool = False,
) -> list[CellResult]:
    """One result for each cell, repeats together. No kept summary holds for `other_targets`."""
    repeats: dict[Cell, list[CellRecord]] = defaultdict(list)
    for record in records:
        repeats[replace(record.cell, repeat=0)].append(record)
    results = []
    same_ttft: dict[object, dict[str, Columns]] = defaultdict(dict)
    for cell, own in repeats.items():
        checks = worst_of_each([each.checks if each.finished else [CUT_SHORT] for each in own])
        alone = len(own) == 1 and not (cell.ttft_key or own[0].shared_with)
        summary = kept_summary(folder, own[0], slo) if alone and not other_targets else None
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
    if summary.sketch and readings and readings[0]:
        summary = replace(summary, sketch=replace(summary.sketch, readings=series_of(readings[0])))
    return CellResult(
        **msgspec.structs.asdict(summary),
        deployment=name,
        cell=replace(repeats[0].cell, repeat=0),
        repeats=len(repeats),
        shared_with=repeats[0].shared_with,
        joules_per_output_token=joules_per_output_token(serving_gpus(gpus, deployment), summary),
        server=server_figures(readings),
        gpus=gpus,
        eligible=is_eligible(checks),
        checks=checks,
        client=repeats[-1].client,
    )


def _read(folder: Path, records: list[CellRecord]) -> tuple[list[Columns], list[Check]]:
    """A damaged file gives no samples, and a failed check that says why."""
    files = [each.samples for each in records]
    try:
        if len(files) == 1:
            return [_columns(folder, files[0])], []
        # Checksums and NumPy, which are half of the work, let other threads run.
        with ThreadPoolExecutor(_READERS) as pool:
            return list(pool.map(partial(_columns, folder), files)), []
    except DamagedRunError as error:
        return [to_columns([])], [_not_intact(error)]


def _columns(folder: Path, stored: StoredFile) -> Columns:
    try:
        return to_columns(read_samples(folder, stored))
    except msgspec.ValidationError as error:
        raise DamagedRunError(f"{stored.path} holds damaged gaps: {error}") from None


def _not_intact(error: DamagedRunError) -> Check:
    return Check(name="intact", verdict="fail", reason=str(error), remedy="run it again")
