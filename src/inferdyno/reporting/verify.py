"""Are stored runs whole, unchanged and eligible?"""

from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from inferdyno.checks import CUT_SHORT
from inferdyno.checks.delivery import missing_requests
from inferdyno.errors import DamagedRunError
from inferdyno.records import CellRecord, Manifest, StoredFile
from inferdyno.results.deployments import why_unfinished
from inferdyno.results.finding import Paths, find_manifests
from inferdyno.store.files import check_seal, read_samples
from inferdyno.store.manifest import MANIFEST, read_manifest


class Verification(msgspec.Struct, frozen=True, kw_only=True):
    ok: bool
    runs: int
    cells: int
    problems: list[str]


def verify(runs: Paths) -> Verification:
    """Check every checksum, that no request is missing, and the checks stored with each cell."""
    manifests, cells, problems = find_manifests(runs), 0, []
    for path in manifests:
        try:
            manifest = read_manifest(path)
        except DamagedRunError as error:
            problems.append(str(error))
            continue
        cells += sum(len(r.cells) + len(r.imported) for r in manifest.deployments.values())
        problems += [f"{path.parent}: {each}" for each in _problems_of(path.parent, manifest)]
        problems += _damage_to_earlier_results(path)
    return Verification(ok=not problems, runs=len(manifests), cells=cells, problems=problems)


def _problems_of(folder: Path, manifest: Manifest) -> Iterator[str]:
    if not any(r.cells or r.answers or r.imported for r in manifest.deployments.values()):
        yield "nothing was measured"
    tasks = manifest.quality.tasks if manifest.quality else {}
    yield from _damage(folder, [each.labels for each in tasks.values()])
    for name, record in manifest.deployments.items():
        for each in record.imported:
            failed = [check for check in each.checks if check.verdict == "fail"]
            yield from (f"{name}, {each.cell.label}: {c.name}: {c.reason}" for c in failed)
        if error := why_unfinished(record):
            yield f"{name}: {error.splitlines()[0]}"
        elif unscored := [task for task in tasks if task not in record.scores]:
            yield f"{name}: it has no scores for {', '.join(unscored)}"
        yield from _damage(folder, [*(a.file for a in record.answers), *record.scores.values()])
        for cell in record.cells:
            yield from (f"{name}, {cell.cell.label}: {p}" for p in _cell_problems(folder, cell))
        logs = [launch.log for launch in record.launches if launch.log]
        yield from _damage(
            folder, [*logs, *(file for cell in record.cells for file in cell.files[1:])]
        )


def _damage_to_earlier_results(path: Path) -> Iterator[str]:
    for earlier in sorted(path.parent.glob("manifest-*.json")) if path.name == MANIFEST else ():
        try:
            records = read_manifest(earlier).deployments.values()
        except DamagedRunError as error:
            yield str(error)
            continue
        files = [file for record in records for cell in record.cells for file in cell.files]
        yield from (f"{earlier}: {damage}" for damage in _damage(path.parent, files))


def _damage(folder: Path, files: list[StoredFile]) -> Iterator[str]:
    for stored in files:
        try:
            check_seal(folder, stored)
        except DamagedRunError as error:
            yield str(error)


def _cell_problems(folder: Path, record: CellRecord) -> Iterator[str]:
    for check in record.checks if record.finished else [CUT_SHORT]:
        if check.verdict == "fail":
            yield f"{check.name}: {check.reason}"
    try:
        batches = read_samples(folder, record.samples)
        indexes = np.fromiter(
            (sample.index for batch in batches for sample in batch if not sample.turn), np.float64
        )
    except DamagedRunError as error:
        yield str(error)
        return
    ran_to_its_end = record.client and not record.client.stopped_early
    if ran_to_its_end and (missing := missing_requests(record.cell, indexes)):
        yield missing
