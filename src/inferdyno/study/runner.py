"""Running a study: for each deployment bring it up, measure its cells, and take it down."""

import threading
import time
from collections import ChainMap
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

from inferdyno.catalog.prices import by_name
from inferdyno.cost import tariff_of
from inferdyno.errors import DeploymentError, InputError
from inferdyno.host import observe_host
from inferdyno.measuring.crew import open_crew
from inferdyno.measuring.session import Session
from inferdyno.metrics.summary import Summary
from inferdyno.records import Command, DeploymentRecord, Gpu, LaunchRecord, Manifest
from inferdyno.reporting.model import Report, report_on_run
from inferdyno.spec import Cell, Study
from inferdyno.store.folder import RunFolder, hold_folder
from inferdyno.study.access import secrets_of
from inferdyno.study.budget import BudgetSpentError, Meter
from inferdyno.study.exam import Exam
from inferdyno.study.foresight import Configs, expected_setup, why_too_large
from inferdyno.study.launching import Launcher
from inferdyno.study.ledger import Ledger
from inferdyno.study.marking import Marking, quality_record
from inferdyno.study.orders import order_for
from inferdyno.study.progress import Lane, OnProgress, Tracker
from inferdyno.study.resume import open_manifest, plan_of, timestamp
from inferdyno.study.serving import Served, reach
from inferdyno.study.side_by_side import run_side_by_side
from inferdyno.study.signals import interrupted_once
from inferdyno.study.tasks import papers_of
from inferdyno.targets import TARGETS
from inferdyno.targets.gpus import choose_gpus
from inferdyno.targets.weights import WeightsShelf
from inferdyno.version import VERSION


class Referee(Protocol):
    def goes_first(self, cell: Cell) -> bool: ...

    def judge(self, cell: Cell, summary: Summary) -> None:
        """Raises DeploymentError to end the deployment there."""


@dataclass
class Shared:
    """What the studies of one search have in common."""

    meter: Meter
    configs: Configs = field(default_factory=Configs)
    # Hashing a model's weights may take longer than a trial.
    shelf: WeightsShelf = field(default_factory=WeightsShelf)


def run_study(
    study: Study,
    out: Path,
    command: Command,
    on_progress: OnProgress | None,
    time_limit_s: float | None = None,
    shared: Shared | None = None,
    referee: Referee | None = None,
) -> Report:
    """With `time_limit_s`, a level that would probably overrun it is left out."""
    plan = {name: {} for name in study.deployments} if command == "eval" else plan_of(study)
    papers = papers_of(study)
    with interrupted_once(), hold_folder(out) as folder:
        for target in TARGETS.values():
            target.remove_leftovers(out)
        quality = quality_record(folder, study.quality, papers) if study.quality else None
        manifest = open_manifest(folder, study, plan, command, quality)
        shared = shared or Shared(Meter(study.budget))
        for name, record in manifest.deployments.items():
            record.model_config = shared.configs.of(study.deployments[name])
        ledgers = {name: Ledger(study, name, own, folder, manifest) for name, own in plan.items()}
        exams = {name: Exam(study, name, papers, folder, manifest) for name in plan}
        left = {name: ChainMap(ledgers[name].pending, exams[name].pending) for name in plan}
        waiting = {name: own for name, own in left.items() if own}
        if command == "eval" and not waiting:
            # Whatever is at that URL now would get the scores of what was there before.
            raise InputError(
                f"{out} holds all these answers; choose another folder, or use `inferdyno score`"
            )
        total = sum(len(plan[name]) + len(exams[name].pending) for name in plan)
        marking = Marking(folder, manifest, papers, lambda name, task: exams[name].is_open(task))
        runner = _Runner(
            study, folder, manifest, ledgers, exams, marking, Tracker(waiting, total, on_progress),
            shared.meter, shared.shelf, time_limit_s and time.monotonic() + time_limit_s, referee,
        )  # fmt: skip
        marking.score_what_is_answered()
        deployments = {name: study.deployments[name] for name in waiting}
        with suppress(BudgetSpentError):
            if study.side_by_side:
                run_side_by_side(deployments, runner.run_deployment, runner.stop)
            else:
                for name, deployment in deployments.items():
                    runner.run_deployment(name, choose_gpus(deployment, []) or [])
        folder.save(manifest)
        return report_on_run(out, manifest)


@dataclass
class _Runner:
    study: Study
    folder: RunFolder
    manifest: Manifest
    ledgers: dict[str, Ledger]
    exams: dict[str, Exam]
    marking: Marking
    tracker: Tracker
    meter: Meter
    shelf: WeightsShelf
    deadline: float | None
    referee: Referee | None
    # Only the main thread hears of an interrupt. This passes it on.
    stop: threading.Event = field(default_factory=threading.Event)

    @cached_property
    def _secrets(self) -> tuple[str, ...]:
        return tuple({s for each in self.study.deployments.values() for s in secrets_of(each)})

    def run_deployment(self, name: str, gpus: list[Gpu]) -> None:
        ledger, deployment = self.ledgers[name], self.study.deployments[name]
        record, lane = ledger.record, self.tracker.begin_deployment(name)
        tariff = tariff_of(deployment, by_name(self.manifest.prices))
        setup = expected_setup(deployment, record.model_config) if deployment.engine else None
        if setup and (cause := why_too_large(setup, deployment, ledger.pending.values())):
            lane.notify(f"it will probably not fit: {cause}")
        try:
            with self.meter.spending(tariff), self._session(lane, gpus) as up:
                self._measure_cells(ledger, lane, *up)
                # Last, so that its prompts are in no cache while anything is timed.
                self.exams[name].sit(up[0], lane, up[1].check_alive)
                if deployment.engine:
                    lane.doing("stopping")
        except BudgetSpentError as error:
            left = f"{record.cells_left} of its cells" if record.cells_left else "quality tasks"
            record.error = f"{error}, with {left} left"
            raise
        except DeploymentError as error:
            if self.manifest.command != "run":
                raise
            record.error = str(error)
            lane.doing("failed")
        finally:
            ledger.put_in_order()
            # A bench that found no server leaves its folder free for the next try.
            if record.cells or record.answers or self.manifest.command == "run":
                self.folder.save(self.manifest)
        if self.study.quality:
            self.marking.score_what_is_answered()
            self.folder.save(self.manifest)
        self.tracker.end_deployment(name)

    @contextmanager
    def _session(self, lane: Lane, gpus: list[Gpu]) -> Iterator[tuple[Session, Served]]:
        ledger, client = self.ledgers[lane.name], self.study.client
        deployment, record = self.study.deployments[lane.name], ledger.record
        observed = LaunchRecord(
            started=timestamp(), host=observe_host(), inferdyno=VERSION, gpus=gpus
        )

        def tick() -> None:
            self.meter.check()
            if self.stop.is_set():
                raise KeyboardInterrupt
            ledger.note_company(self.tracker.others_than(lane.name))
            lane.tick()

        def tick_while_up() -> None:
            served.check_alive(0)
            tick()

        with ExitStack() as stack:
            # Early where it can be: a Ray cluster may be away, and a worker takes time to start.
            early = stack.enter_context(open_crew(client)) if client.ray or deployment.url else None
            record.launches.append(observed)
            if deployment.url:
                lane.doing("connecting")
                served = reach(deployment, observed)
            else:
                order = order_for(self.study, lane.name, by_name(self.manifest.prices))
                launcher = Launcher(order, observed, self.shelf, self._secrets, lane, tick)
                api = next(
                    iter((ledger.pending | self.exams[lane.name].pending).values())
                ).shape.api
                served = stack.enter_context(launcher.launch(self.folder, api))
                self.tracker.started_in(observed.startup_s or 0)
            _check_unchanged(record)
            crew = early or stack.enter_context(open_crew(client, served.workplace))
            session = Session(
                crew, served.endpoint, served.dialects, served.witness, self.study.slo, lane,
                tick_while_up,
            )  # fmt: skip
            yield session, served

    def _measure_cells(self, ledger: Ledger, lane: Lane, session: Session, served: Served) -> None:
        ledger.skip_unfair(served.engine)
        if self.manifest.command == "bench" and not ledger.pending:
            raise DeploymentError(ledger.record.skipped[0].reason)
        pending, referee = list(ledger.pending.items()), self.referee
        if referee:
            pending.sort(key=lambda each: not referee.goes_first(each[1]))
        for fingerprint, planned in pending:
            if not (ledger.share(fingerprint) or self._would_overrun(ledger, planned)):
                while cell := ledger.next_cell(fingerprint):
                    self.meter.check()
                    ledger.measure(fingerprint, cell, session, served.check_alive)
                    if referee and ledger.latest:
                        referee.judge(cell, ledger.latest)
            lane.end_cell()
            ledger.strike_off(fingerprint)
        self.folder.save(self.manifest)

    def _would_overrun(self, ledger: Ledger, cell: Cell) -> bool:
        if self.deadline is None or not ledger.record.cells:
            return False
        last = ledger.record.cells[-1]
        e2e_ms = ledger.latest and ledger.latest.e2e_ms
        if e2e_ms is None:
            return True
        # At worst the server takes requests one by one, and the last wave drains that slowly.
        growth = cell.load.level / last.cell.load.level
        return (
            time.monotonic() + (cell.load.duration or 0) + e2e_ms.mean / 1e3 * growth
            > self.deadline
        )


def _check_unchanged(record: DeploymentRecord) -> None:
    """Cells of two different builds must not pass for one deployment's."""
    now = _build_of(record.launches[-1])
    for launch in {each.launch for each in record.cells} | {e.launch for e in record.answers}:
        for what, then in _build_of(record.launches[launch]).items():
            if then and now[what] and then != now[what]:
                raise DeploymentError(
                    f"its {what} is now {now[what]}, and its stored results are of {then}; "
                    "choose another folder"
                )


def _build_of(launch: LaunchRecord) -> dict[str, str | None]:
    return {
        "revision": ", ".join(filter(None, (each.revision for each in launch.weights))),
        "image": launch.placement.image_digest if launch.placement else None,
        "model": launch.weights[0].name if launch.weights else launch.served_model,
        "engine's version": launch.engine_version,
    }
