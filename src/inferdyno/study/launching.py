"""Launching an engine on its target, for as long as it is measured."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from inferdyno.engines import UNKNOWN, recognise
from inferdyno.engines.protocol import Engine, Launch
from inferdyno.evidence.facts import record_facts
from inferdyno.evidence.pages import Pages
from inferdyno.evidence.prometheus import PrometheusPage
from inferdyno.evidence.sampler import Source
from inferdyno.evidence.server_metrics import ServerMetrics
from inferdyno.evidence.witness import Witness
from inferdyno.records import LaunchRecord
from inferdyno.redaction import Redactor
from inferdyno.spec import Api
from inferdyno.store.folder import RunFolder
from inferdyno.study import readiness
from inferdyno.study.access import route_of
from inferdyno.study.progress import Lane
from inferdyno.study.serving import Served, cards_of, dialects_for, endpoint_of
from inferdyno.targets import TARGETS
from inferdyno.targets.process_tree import SCRATCH_PREFIX
from inferdyno.targets.protocol import Order, Process, Running, Workshop
from inferdyno.targets.weights import WeightsShelf

_POLL_S = 0.05


@dataclass
class Launcher:
    order: Order
    record: LaunchRecord
    shelf: WeightsShelf
    # Of the whole study: an engine inherits the keys of the other deployments too.
    secrets: tuple[str, ...]
    lane: Lane
    on_tick: Callable[[], None]

    def __post_init__(self) -> None:
        self.deployment, self._engine = self.order.deployment, self.order.engine
        self._redact = Redactor(self.secrets)
        self._deadline = time.monotonic() + self.deployment.start_timeout
        self._background = ThreadPoolExecutor(1)

    @contextmanager
    def launch(self, folder: RunFolder, api: Api) -> Iterator[Served]:
        with (
            self._background,  # Closed last: a request that it waits for ends with the engine.
            TemporaryDirectory(prefix=SCRATCH_PREFIX, ignore_cleanup_errors=True) as scratch,
            folder.create(f"logs/{folder.new_stem(self.lane.name)}.log") as log,
        ):
            self.record.log, self.record.engine = log.record, self._engine.name
            shop = Workshop(
                folder=folder.path, scratch=Path(scratch), log=log, record=self.record,
                shelf=self.shelf, redact=self._redact, doing=self.lane.doing,
                notify=self.lane.notify, tick=self._tick,
            )  # fmt: skip
            try:
                with TARGETS[self.deployment.target.kind].start(self.order, shop) as running:
                    served = self._bring_up(running, api, folder.path / log.record.path)
                    self._redact.prompts_are_sent = True
                    yield served
            finally:
                self._note_a_survivor()

    def _bring_up(self, running: Running, api: Api, log: Path) -> Served:
        self._pages, process = Pages(route_of(self.deployment, running.url)), running.process
        self.record.url = running.load_url or self._pages.route.url
        self._wait_for(partial(readiness.health, self._engine, self._pages), process)
        began = running.began + running.once_listening()
        engine = self._wait_until_ready(running.described, api, process)
        self.record.startup_s = round(time.monotonic() - began, 2)
        return self._wait_for(
            partial(self._serve, engine, running, running.once_ready(), log), process
        )

    def _wait_until_ready(self, described: Launch, api: Api, process: Process) -> Engine:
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

    def _note_a_survivor(self) -> None:
        """A command may have left its server in a container, or with a daemon."""
        unseen = self.record.url and self.record.open_ports is None
        if unseen and readiness.health(self._engine, self._pages):
            self.record.stopped_cleanly = False
            self.lane.notify(f"its server at {self.record.url} is still up, and must be stopped")

    def _serve(self, engine: Engine, running: Running, gpus: list[Source], log: Path) -> Served:
        record_facts(
            self.record, engine, self._pages, log.read_text(errors="replace"), self._redact
        )
        page = PrometheusPage(self._pages)
        if self._engine.metrics_on_own_port:
            page = PrometheusPage.at(running.metrics_url)
        metrics = ServerMetrics(page, engine.metrics_lag_s[0])
        sources: list[Source] = [metrics, *gpus] if metrics.exist() else gpus
        witness = Witness(self._pages, engine.health_path, engine.reset_cache_path, sources)
        endpoint = endpoint_of(self.deployment, self._pages, self._model, engine, self.secrets)
        if running.load_url:
            # This machine's proxy means nothing in a cluster.
            route = replace(route_of(self.deployment, running.load_url), proxy=None)
            endpoint = replace(endpoint, route=route)
        dialects = dialects_for(engine) if self._engine is UNKNOWN else [engine.dialect]
        check_alive = running.process.check_alive
        return Served(engine, endpoint, dialects, witness, check_alive, running.workplace)

    def _wait_for[Answer](self, ask: Callable[[], Answer | None], process: Process) -> Answer:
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

    def _tick(self, process: Process) -> None:
        self.on_tick()
        if time.monotonic() > self._deadline:
            limit_s = self.deployment.start_timeout
            raise process.failure(f"not ready within {limit_s:g} s (start_timeout)")
