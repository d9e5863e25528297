"""Running a study: for each deployment bring it up, measure its cells, and take it down."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from inferdyno.checks import Evidence, run_checks
from inferdyno.errors import DeploymentError
from inferdyno.host import observe_host
from inferdyno.measuring.crew import Crew, open_crew
from inferdyno.measuring.session import Session
from inferdyno.metrics.columns import to_columns
from inferdyno.metrics.summary import summarize
from inferdyno.records import CellRecord, LaunchRecord, Manifest
from inferdyno.reporting.model import Report, report_on_run
from inferdyno.results import CellResult, cell_result
from inferdyno.spec import Cell, Study
from inferdyno.store.files import read_samples
from inferdyno.store.folder import RunFolder, hold_folder
from inferdyno.study.progress import OnProgress, Tracker
from inferdyno.study.resume import Plan, open_manifest, plan_of, setup_of, timestamp
from inferdyno.study.serving import Served, launch, reach
from inferdyno.study.signals import interrupted_once
from inferdyno.targets.process_tree import stop_leftovers
from inferdyno.version import VERSION

# An engine's sockets close a moment before its process is seen to have ended.
_DYING_S = 1.0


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
        stored = {(n, c.fingerprint) for n, d in manifest.deployments.items() for c in d.cells}
        pending = {
            name: left
            for name, cells in plan.items()
            if (left := {key: cell for key, cell in cells.items() if (name, key) not in stored})
        }
        waiting = {name: list(cells.values()) for name, cells in pending.items()}
        tracker = Tracker(waiting, sum(map(len, plan.values())), on_progress)
        deadline = time_limit_s and time.monotonic() + time_limit_s
        runner = _Runner(study, plan, folder, manifest, tracker, deadline)
        for name, cells in pending.items():
            runner.run_deployment(name, cells)
        folder.save(manifest)
        return report_on_run(out, manifest, known=runner.results)


@dataclass
class _Runner:
    study: Study
    plan: Plan
    folder: RunFolder
    manifest: Manifest
    tracker: Tracker
    deadline: float | None
    # By the path of their samples, so that the report need not read them again.
    results: dict[str, CellResult] = field(default_factory=dict)

    def run_deployment(self, name: str, cells: dict[str, Cell]) -> None:
        record = self.manifest.deployments[name]
        self.tracker.begin_deployment(name)
        try:
            with open_crew(self.study.client) as crew, self._bring_up(name, cells) as served:
                self._measure_cells(name, cells, crew, served)
                if self.study.deployments[name].engine:
                    self.tracker.doing("stopping")
        except DeploymentError as error:
            if self.manifest.command == "bench":
                raise
            record.error = str(error)
            self.tracker.doing("failed")
        finally:
            order = list(self.plan[name])
            record.cells.sort(key=lambda cell: order.index(cell.fingerprint))
            # A bench that found no server leaves its folder free for the next try.
            if record.cells or self.manifest.command == "run":
                self.folder.save(self.manifest)
        self.tracker.end_deployment()

    @contextmanager
    def _bring_up(self, name: str, cells: dict[str, Cell]) -> Iterator[Served]:
        deployment, record = self.study.deployments[name], self.manifest.deployments[name]
        earlier = {record.launches[cell.launch].served_model for cell in record.cells}
        observed = LaunchRecord(started=timestamp(), host=observe_host(), inferdyno=VERSION)
        record.launches.append(observed)
        with ExitStack() as stack:
            if deployment.url:
                self.tracker.doing("connecting")
                served = reach(deployment, observed)
            else:
                self.tracker.doing(f"starting {deployment.engine}")
                api = next(iter(cells.values())).shape.api
                starting = launch(name, deployment, api, self.folder, observed, self.tracker.tick)
                served = stack.enter_context(starting)
                self.tracker.started_in(observed.startup_s or 0)
            if other := earlier - {observed.served_model}:
                raise DeploymentError(
                    f"it now serves {observed.served_model}, and its stored cells are of "
                    f"{other.pop()}; choose another folder"
                )
            yield served

    def _measure_cells(self, name: str, cells: dict[str, Cell], crew: Crew, served: Served) -> None:
        def on_tick() -> None:
            served.check_alive(0)
            self.tracker.tick()

        session = Session(crew, served.endpoint, served.dialects, self.tracker, on_tick)
        previous = None
        for fingerprint, cell in cells.items():
            if previous and self._would_overrun(previous, cell):
                self.manifest.deployments[name].planned_cells -= 1
                continue
            previous = self._measure_cell(name, fingerprint, cell, session, served)
            self.tracker.end_cell()

    def _measure_cell(
        self, name: str, fingerprint: str, cell: Cell, session: Session, served: Served
    ) -> CellResult:
        deployment, folder = self.manifest.deployments[name], self.folder
        stem = f"samples/{folder.new_stem(f'{name} {cell.label}')}"
        with (
            folder.create(f"{stem}.jsonl") as samples,
            folder.create(f"{stem}.unmeasured.jsonl") as unmeasured,
        ):
            record = CellRecord(
                cell=cell,
                fingerprint=fingerprint,
                setup=setup_of(self.study, name),
                launch=len(deployment.launches) - 1,
                started=timestamp(),
                samples=samples.record,
                unmeasured=unmeasured.record,
            )
            deployment.cells.append(record)
            folder.save(self.manifest)
            client = session.measure(record, samples, unmeasured)
        columns = to_columns(read_samples(folder.path, record.samples))
        summary = summarize(columns, cell, self.study.slo)
        served.check_alive(_DYING_S if summary.requests.failed else 0)
        record.checks = run_checks(Evidence(deployment.spec, record, client, columns, summary))
        record.client, record.finished, record.successes = client, True, summary.requests.ok
        folder.save(self.manifest)
        result = cell_result(name, deployment.spec, record, summary, record.checks)
        self.results[record.samples.path] = result
        return result

    def _would_overrun(self, previous: CellResult, cell: Cell) -> bool:
        if self.deadline is None:
            return False
        if previous.e2e_ms is None:
            return True
        # At worst the server takes requests one by one, and the last wave drains that slowly.
        growth = (cell.load.concurrency or 1) / (previous.cell.load.concurrency or 1)
        worst_s = (cell.load.duration or 0) + previous.e2e_ms.mean / 1e3 * growth
        return time.monotonic() + worst_s > self.deadline
