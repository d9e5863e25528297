"""One deployment's cells: which are still to do, and the record of each as it is measured."""

from collections.abc import Callable
from contextlib import nullcontext

from msgspec.structs import replace

from inferdyno.checks import is_eligible, run_checks
from inferdyno.checks.evidence import Evidence
from inferdyno.decision.search import Trial, next_level
from inferdyno.engines import ENGINES
from inferdyno.engines.protocol import Engine
from inferdyno.measuring.session import Session
from inferdyno.metrics.columns import to_columns
from inferdyno.metrics.gpus import gpu_figures, occupancy
from inferdyno.metrics.server import server_figures
from inferdyno.metrics.summary import Summary, summarize
from inferdyno.records import CellRecord, Manifest, SkippedCell
from inferdyno.results.cells import read_cells
from inferdyno.results.summaries import keep_summary
from inferdyno.spec import Cell, Study
from inferdyno.store.files import read_readings, read_samples
from inferdyno.store.folder import RunFolder
from inferdyno.study.cells import at_level
from inferdyno.study.fairness import why_unfair
from inferdyno.study.resume import setup_of, timestamp

# An engine's sockets close a moment before its process is seen to have ended.
DYING_S = 1.0


class Ledger:
    def __init__(
        self, study: Study, name: str, plan: dict[str, Cell], folder: RunFolder, manifest: Manifest
    ) -> None:
        self.name, self.record = name, manifest.deployments[name]
        self.latest: Summary | None = None
        self._study, self._plan, self._folder, self._manifest = study, plan, folder, manifest
        self.pending = {key: cell for key, cell in plan.items() if self.next_cell(key)}
        self.record.cells_left = len(self.pending)
        self._company: set[str] = set()
        if engine := study.deployments[name].engine:
            self.skip_unfair(ENGINES[engine])

    def skip_unfair(self, engine: Engine) -> None:
        for fingerprint, cell in list(self.pending.items()):
            if reason := why_unfair(engine, cell):
                self.record.skipped.append(SkippedCell(cell=cell, reason=reason))
                self.strike_off(fingerprint)

    def note_company(self, others: list[str]) -> None:
        self._company.update(others)

    def next_cell(self, fingerprint: str) -> Cell | None:
        """The planned cell if it is not stored; for a search, its next trial."""
        planned = self._plan[fingerprint]
        stored = [each for each in self.record.cells if each.fingerprint == fingerprint]
        if not planned.load.search:
            return None if stored else planned
        path, spec, slo = self._folder.path, self.record.spec, self._study.slo
        trials = []
        for result in read_cells(path, self.name, spec, stored, slo):
            pressures = [t.measured_ms / t.limit_ms for t in result.slo if t.measured_ms]
            trials.append(
                Trial(result.cell.load.level, result.sustained, max(pressures, default=None))
            )
        level = next_level(trials, planned.load.search == "concurrency", planned.load.search_limit)
        return at_level(planned, level) if level else None

    def share(self, fingerprint: str) -> bool:
        """With a precision target, a cell that another has measured already takes its samples."""
        cell = self._plan[fingerprint]
        for other in self.record.cells if cell.precision else ():
            if _what_it_measures(other.cell) == _what_it_measures(cell) and _is_enough(other, cell):
                shared_with = other.shared_with or other.cell.label
                twin = replace(other, cell=cell, fingerprint=fingerprint, shared_with=shared_with)
                self.record.cells.append(twin)
                return True
        return False

    def measure(
        self, fingerprint: str, cell: Cell, session: Session, check_alive: Callable[[float], None]
    ) -> None:
        """The manifest is large, so only a cell's start saves it. Save it after the last."""
        folder = self._folder
        stem = folder.new_stem(f"{self.name} {cell.label}")
        self._company.clear()
        with (
            folder.create(f"samples/{stem}.jsonl") as samples,
            folder.create(f"samples/{stem}.unmeasured.jsonl") as unmeasured,
            folder.create(f"readings/{stem}.jsonl")
            if session.takes_readings
            else nullcontext() as readings,
        ):
            record = CellRecord(
                cell=cell,
                fingerprint=fingerprint,
                setup=setup_of(self._study, self.name),
                launch=len(self.record.launches) - 1,
                started=timestamp(),
                samples=samples.record,
                unmeasured=unmeasured.record,
                readings=readings.record if readings else None,
            )
            self.record.cells.append(record)
            folder.save(self._manifest)
            client = session.measure(record, samples, unmeasured, readings)
        record.beside = sorted(self._company)
        columns = to_columns(read_samples(folder.path, record.samples))
        summary = self.latest = summarize(columns, cell, self._study.slo)
        check_alive(DYING_S if summary.requests.failed or record.healthy_after is False else 0)
        taken = [read_readings(folder.path, record.readings)]
        record.checks = run_checks(
            Evidence(
                self.record.spec, self.record.launches[-1], record, client, columns, summary,
                server_figures(taken), gpu_figures(taken, occupancy(summary)),
            )
        )  # fmt: skip
        record.summary = keep_summary(folder, summary)
        record.client, record.finished, record.successes = client, True, summary.requests.ok

    def strike_off(self, fingerprint: str) -> None:
        del self.pending[fingerprint]
        self.record.cells_left = len(self.pending)

    def put_in_order(self) -> None:
        place = {fingerprint: number for number, fingerprint in enumerate(self._plan)}
        # Not in place: a list is empty while it is sorted, and another thread may be saving it.
        self.record.cells = sorted(
            self.record.cells, key=lambda each: (place[each.fingerprint], each.cell.load.level)
        )


def _what_it_measures(cell: Cell) -> object:
    return cell.shape, cell.cache, cell.load.without_level(), cell.load.level, cell.repeat


def _is_enough(stored: CellRecord, cell: Cell) -> bool:
    """It stopped because it was precise, or it ran at least as long as `cell` may."""
    ours, theirs = cell.load, stored.cell.load
    if not (stored.finished and is_eligible(stored.checks) and ours.requests and theirs.requests):
        return False
    # One of several groups stops sooner, since only their pooled figure has to be precise.
    was_precise = stored.successes < theirs.requests and stored.cell.groups <= cell.groups
    return was_precise or stored.successes >= ours.requests
