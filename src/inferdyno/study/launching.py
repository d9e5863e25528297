"""Launching an engine on this machine, for as long as it is measured."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from inferdyno.engines import ENGINES, UNKNOWN, recognise
from inferdyno.engines.protocol import LOOPBACK, Engine, Launch, Site
from inferdyno.evidence.facts import record_facts
from inferdyno.evidence.nvml import NvmlGpus, processes_on
from inferdyno.evidence.pages import Pages
from inferdyno.evidence.prometheus import PrometheusPage
from inferdyno.evidence.sampler import Source
from inferdyno.evidence.server_metrics import ServerMetrics
from inferdyno.evidence.witness import Witness
from inferdyno.records import LaunchRecord
from inferdyno.redaction import Redactor
from inferdyno.spec import Api, Deployment
from inferdyno.store.folder import RunFolder
from inferdyno.study import readiness
from inferdyno.study.access import expand_variables, masked_variables, route_of
from inferdyno.study.progress import Lane
from inferdyno.study.serving import Served, cards_of, dialects_for, endpoint_of
from inferdyno.targets import programs
from inferdyno.targets.gpus import variables_for
from inferdyno.targets.local import LocalHost, LocalProcess
from inferdyno.targets.network import Network
from inferdyno.targets.process_tree import SCRATCH_PREFIX
from inferdyno.targets.weights import WeightsShelf

_POLL_S = 0.05
_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
}
_Answer = TypeVar("_Answer")


@dataclass
class Launcher:
    deployment: Deployment
    # It comes with the GPUs that were chosen, and the launch fills in the rest.
    record: LaunchRecord
    network: Network
    shelf: WeightsShelf
    # Of the whole study: an engine inherits the keys of the other deployments too.
    secrets: tuple[str, ...]
    lane: Lane
    on_tick: Callable[[], None]

    def __post_init__(self) -> None:
        self._engine = ENGINES[self.deployment.engine or ""]
        self._redact = Redactor(self.secrets)
        self._pages = Pages(route_of(self.deployment, f"http://{LOOPBACK}:{self.network.port}"))
        self._deadline = time.monotonic() + self.deployment.start_timeout
        self._background = ThreadPoolExecutor(1)

    @contextmanager
    def launch(self, folder: RunFolder, api: Api) -> Iterator[Served]:
        with (
            self._background,  # Closed last: a request that it waits for ends with the engine.
            TemporaryDirectory(prefix=SCRATCH_PREFIX, ignore_cleanup_errors=True) as scratch,
            folder.create(f"logs/{folder.new_stem(self.lane.name)}.log") as log,
        ):
            self.record.log, process = log.record, None
            host = LocalHost(folder.path, Path(scratch), log, self._redact)
            described = self._describe(host)
            program, env = self._prepare(host, described)
            gpus, began = NvmlGpus(self.record.gpus), time.monotonic()
            try:
                command = [*program, *described.arguments]
                with host.start(command, env, self._engine.shutdown_s) as process:
                    self._wait_for(partial(readiness.health, self._engine, self._pages), process)
                    began += self._import_model(host, program, described.after, env)
                    engine = self._wait_until_ready(described, api, process)
                    self.record.startup_s = round(time.monotonic() - began, 2)
                    gpus.claim(process.process_ids)
                    self._note_ports(process)
                    yield self._wait_for(partial(self._serve, engine, host, gpus, process), process)
            finally:
                self._note_ending(process)

    def _describe(self, host: LocalHost) -> Launch:
        def run_step(what: str, command: list[str]) -> None:
            self.lane.doing(what)
            env = _NO_TELEMETRY | expand_variables(self.deployment.env)
            host.run(what, command, env, self._tick)

        self.record.weights, folders = self.shelf.prepare(
            self.deployment, self._engine, host.scratch, run_step
        )
        for each in self.record.weights:
            each.name = self._redact(each.name)
        site = Site(
            port=self.network.port,
            metrics_port=self.network.metrics_port,
            scratch=host.scratch,
            gpus=len(self.record.gpus),
            folders=folders,
        )
        return self._engine.launch(self.deployment, site)

    def _prepare(self, host: LocalHost, described: Launch) -> tuple[list[str], dict[str, str]]:
        """The start of every command of the engine's program, and its variables."""
        deployment, engine, record = self.deployment, self._engine, self.record
        path = programs.find_program(deployment, engine) or engine.program
        env = _NO_TELEMETRY | variables_for(deployment, record.gpus)
        env |= {"HF_HUB_OFFLINE": "1"} if self.network.entry else {}
        env |= described.env
        own = deployment.env | described.address_env
        inherited = {k: v for k, v in os.environ.items() if k.startswith(engine.variable_prefixes)}
        record.command = list(map(self._redact, [path, *described.arguments]))
        # As written, since ${NAME} is how a value is kept out of files.
        record.env = masked_variables(inherited | env | own, self._redact)
        record.config = {name: self._redact(text) for name, text in described.config.items()}
        record.url, record.confined = self._pages.route.url, bool(self.network.entry)
        record.engine = engine.name
        record.engine_version = engine.package and programs.package_version(path, engine.package)
        for name, text in described.config.items():
            (host.scratch / name).write_text(text)
        self.lane.doing(f"starting {engine.name}")
        for gpu in record.gpus:
            if processes_on(gpu.index):
                self.lane.notify(f"other processes are already on its GPU {gpu.index}")
        program, env = [*self.network.entry, path], programs.activated(deployment) | env
        env |= expand_variables(own)
        self._import_model(host, program, described.before, env)
        return program, env

    def _import_model(
        self, host: LocalHost, program: list[str], arguments: list[str], env: dict[str, str]
    ) -> float:
        """The seconds that it took, which are no part of starting up."""
        began = time.monotonic()
        if arguments:
            host.run("importing the model", [*program, *arguments], env, self._tick)
        return time.monotonic() - began

    def _wait_until_ready(self, described: Launch, api: Api, process: LocalProcess) -> Engine:
        """The engine that answers, which for a custom command is the one that is recognised."""
        engine, model, dialects = self._engine, described.served_model, [self._engine.dialect]
        if model is None:
            cards = cards_of(self.deployment, self._pages, self._redact)
            engine, names = recognise(cards), [card["id"] for card in cards]
            named, dialects = self.deployment.model or "", dialects_for(engine)
            model = named if named in names or not names else names[0]
        self.record.served_model, self.record.engine = self._redact(model), engine.name
        self._model = model
        timeout_s = self.deployment.start_timeout
        ask = partial(readiness.first_answer, engine, self._pages, dialects, api, model, timeout_s)
        if (answer := self._wait_for(ask, process)).status != 200:
            cause = answer.complaint(self._redact)
            raise process.failure(f"the first request got HTTP {answer.status}: {cause}")
        return engine

    def _note_ports(self, process: LocalProcess) -> None:
        self.record.open_ports = [] if self.network.entry else process.open_ports(self.network.port)
        if self.record.open_ports:
            why = f"; {self.network.refusal}" if self.network.refusal else ""
            ports = ", ".join(self.record.open_ports)
            self.lane.notify(f"other machines can reach the engine at {ports}{why}")

    def _note_ending(self, process: LocalProcess | None) -> None:
        self.record.stopped_cleanly = process.stopped_cleanly if process else None
        if self.record.open_ports is None and readiness.health(self._engine, self._pages):
            self.record.stopped_cleanly = False
            self.lane.notify(f"its server at {self.record.url} is still up, and must be stopped")

    def _serve(
        self, engine: Engine, host: LocalHost, gpus: NvmlGpus, process: LocalProcess
    ) -> Served:
        log = (host.folder / host.log.record.path).read_text(errors="replace")
        record_facts(self.record, engine, self._pages, log, self._redact)
        page = PrometheusPage(self._pages)
        if self._engine.metrics_on_own_port:
            page = PrometheusPage.at(f"http://{LOOPBACK}:{self.network.metrics_port}")
        metrics = ServerMetrics(page, engine.metrics_lag_s[0])
        sources: list[Source] = [metrics] if metrics.exist() else []
        sources += [gpus] if gpus.gpus else []
        witness = Witness(self._pages, engine.health_path, engine.reset_cache_path, sources)
        endpoint = endpoint_of(self.deployment, self._pages, self._model, engine, self.secrets)
        dialects = dialects_for(engine) if self._engine is UNKNOWN else [engine.dialect]
        return Served(engine, endpoint, dialects, witness, process.check_alive)

    def _wait_for(self, ask: Callable[[], _Answer | None], process: LocalProcess) -> _Answer:
        """It asks in a thread, so that a death or a deadline is noticed during a slow reply."""
        while True:
            asking = self._background.submit(ask)
            while not wait([asking], _POLL_S).done:
                process.check_alive()
                self._tick(process)
            if (answer := asking.result()) is not None:
                return answer
            process.check_alive(_POLL_S)
            self._tick(process)

    def _tick(self, process: LocalProcess) -> None:
        self.on_tick()
        if time.monotonic() > self._deadline:
            limit_s = self.deployment.start_timeout
            raise process.failure(f"not ready within {limit_s:g} s (start_timeout)")
