"""Running a study: for each deployment bring it up, measure its cells, and take it down."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from inferdyno.errors import DeploymentError
from inferdyno.host import observe_host
from inferdyno.measuring.crew import open_crew
from inferdyno.measuring.session import Session
from inferdyno.records import LaunchRecord, Manifest
from inferdyno.reporting.model import Report, report_on_run
from inferdyno.spec import Cell, Study
from inferdyno.store.folder import RunFolder, hold_folder
from inferdyno.study.budget import BudgetSpentError, Meter
from inferdyno.study.ledger import Ledger
from inferdyno.study.progress import OnProgress, Tracker
from inferdyno.study.resume import open_manifest, plan_of, timestamp
from inferdyno.study.serving import Served, launch, reach
from inferdyno.study.signals import interrupted_once
from inferdyno.targets.process_tree import stop_leftovers
from inferdyno.version import VERSION


def run_study(
    study: Study,
    out: Path,
    command: Literal["run", "bench"],
    on_progress: OnProgress | None,
    time_limit_s: float | None = None,
) -> Report:
    """With `time_limit_s`, a level that would probably overrun it is left out."""
    plan = plan_of(study)
    with interrupted_once(), hold_folder(out) as folder:
        stop_leftovers(out)
        manifest = open_manifest(folder, study, plan, command)
        ledgers = [Ledger(study, name, cells, folder, manifest) for name, cells in plan.items()]
        waiting = {each.name: list(each.pending.values()) for each in ledgers if each.pending}
        tracker = Tracker(waiting, sum(map(len, plan.values())), on_progress)
        deadline = time_limit_s and time.monotonic() + time_limit_s
        runner = _Runner(study, folder, manifest, tracker, Meter(study.budget), deadline)
        with suppress(BudgetSpentError):
            for ledger in ledgers:
                if ledger.pending:
                    runner.run_deployment(ledger)
        folder.save(manifest)
        known = {path: summary for each in ledgers for path, summary in each.summaries.items()}
        return report_on_run(out, manifest, known)


@dataclass
class _Runner:
    study: Study
    folder: RunFolder
    manifest: Manifest
    tracker: Tracker
    meter: Meter
    deadline: float | None

    def run_deployment(self, ledger: Ledger) -> None:
        record, deployment = ledger.record, self.study.deployments[ledger.name]
        self.tracker.begin_deployment(ledger.name)
        try:
            self.meter.begin(deployment.price)
            with open_crew(self.study.client) as crew, self._bring_up(ledger) as served:

                def on_tick() -> None:
                    served.check_alive(0)
                    self._tick()

                session = Session(
                    crew, served.endpoint, served.dialects, self.study.slo, self.tracker, on_tick
                )
                self._measure_cells(ledger, session, served)
                if deployment.engine:
                    self.tracker.doing("stopping")
        except BudgetSpentError as error:
            record.error = f"{error}, with {record.cells_left} of its cells left"
            raise
        except DeploymentError as error:
            if self.manifest.command == "bench":
                raise
            record.error = str(error)
            self.tracker.doing("failed")
        finally:
            ledger.put_in_order()
            # A bench that found no server leaves its folder free for the next try.
            if record.cells or self.manifest.command == "run":
                self.folder.save(self.manifest)
        self.tracker.end_deployment()

    def _tick(self) -> None:
        self.meter.check()
        self.tracker.tick()

    @contextmanager
    def _bring_up(self, ledger: Ledger) -> Iterator[Served]:
        deployment, record = self.study.deployments[ledger.name], ledger.record
        earlier = {record.launches[cell.launch].served_model for cell in record.cells}
        observed = LaunchRecord(started=timestamp(), host=observe_host(), inferdyno=VERSION)
        record.launches.append(observed)
        with ExitStack() as stack:
            if deployment.url:
                self.tracker.doing("connecting")
                served = reach(deployment, observed)
            else:
                self.tracker.doing(f"starting {deployment.engine}")
                api = next(iter(ledger.pending.values())).shape.api
                starting = launch(ledger.name, deployment, api, self.folder, observed, self._tick)
                served = stack.enter_context(starting)
                self.tracker.started_in(observed.startup_s or 0)
            if other := earlier - {observed.served_model}:
                raise DeploymentError(
                    f"it now serves {observed.served_model}, and its stored cells are of "
                    f"{other.pop()}; choose another folder"
                )
            yield served

    def _measure_cells(self, ledger: Ledger, session: Session, served: Served) -> None:
        for fingerprint, planned in list(ledger.pending.items()):
            if not (ledger.share(fingerprint) or self._would_overrun(ledger, planned)):
                while cell := ledger.next_cell(fingerprint):
                    self.meter.check()
                    ledger.measure(fingerprint, cell, session, served.check_alive)
            ledger.strike_off(fingerprint)
            self.tracker.end_cell()

    def _would_overrun(self, ledger: Ledger, cell: Cell) -> bool:
        if self.deadline is None or not ledger.record.cells:
            return False
        last = ledger.record.cells[-1]
        e2e_ms = ledger.summaries[last.samples.path].e2e_ms
        if e2e_ms is None:
            return True
        # At worst the server takes requests one by one, and the last wave drains that slowly.
        growth = cell.load.level / last.cell.load.level
        return (
            time.monotonic() + (cell.load.duration or 0) + e2e_ms.mean / 1e3 * growth
            > self.deadline
        )
