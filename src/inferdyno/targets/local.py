"""An engine as processes on this machine."""

import os
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from inferdyno.engines.protocol import LOOPBACK, Launch, Objection, Site
from inferdyno.evidence.nvml import NvmlGpus, processes_on
from inferdyno.evidence.sampler import Source
from inferdyno.host import Workplace
from inferdyno.records import Gpu
from inferdyno.targets import gpus, programs
from inferdyno.targets.network import Network, open_network
from inferdyno.targets.process_tree import stop_leftovers
from inferdyno.targets.processes import LocalHost, LocalProcess
from inferdyno.targets.protocol import NO_TELEMETRY, Order, Running, Target, Workshop
from inferdyno.variables import expand_variables, masked_variables

_SHOWN_PORT = 8000


class Local(Target):
    def objections(self, order: Order) -> Iterator[Objection]:
        yield from ()

    def lacks(self, order: Order) -> Iterator[Objection]:
        yield from programs.objections(order.deployment, order.engine)
        yield from gpus.objections(order.deployment)
        if order.deployment.confine:
            with open_network(confine=True) as network:
                if network.refusal:
                    yield "confine", network.refusal

    def render(self, order: Order) -> str:
        deployment, engine, chosen = order.deployment, order.engine, gpus.presumed(order.deployment)
        site = Site(
            port=_SHOWN_PORT, metrics_port=_SHOWN_PORT + 1, scratch=Path(), gpus=len(chosen)
        )
        described = engine.launch(deployment, site)
        env = _variables(order, described, chosen) | deployment.env | described.address_env
        program = programs.find_program(deployment, engine) or programs.program_name(
            deployment, engine
        )
        assignments = [f"{name}={value}" for name, value in env.items()]
        lines = ["# `run` picks the ports, GPUs and folder, and downloads the model first."]
        lines += [
            f"printf %s {shlex.quote(text)} > {name}" for name, text in described.config.items()
        ]
        steps = (described.before, described.arguments, described.after)
        return "\n".join(
            lines + [shlex.join(["env", *assignments, program, *s]) for s in steps if s]
        )

    @contextmanager
    def start(self, order: Order, shop: Workshop) -> Iterator[Running]:
        # Workers on a Ray cluster could not follow it in.
        by_default, asked = (
            order.engine.opens_ports and not order.client.ray,
            order.deployment.confine,
        )
        host = LocalHost(shop.folder, shop.scratch, shop.log, shop.redact)
        with (
            open_network(by_default if asked is None else asked) as network,
            _Launch(order, shop, host, network).start() as running,
        ):
            yield running

    def remove_leftovers(self, folder: Path) -> None:
        stop_leftovers(folder)


def warn_of_company(shop: Workshop) -> None:
    for gpu in shop.record.gpus:
        if processes_on(gpu.index):
            shop.notify(f"other processes are already on its GPU {gpu.index}")


def _variables(order: Order, described: Launch, chosen: list[Gpu]) -> dict[str, str]:
    return NO_TELEMETRY | gpus.variables_for(order.deployment, chosen) | described.env


@dataclass(frozen=True)
class _Launch:
    order: Order
    shop: Workshop
    host: LocalHost
    network: Network

    @contextmanager
    def start(self) -> Iterator[Running]:
        described, process = self._describe(), None
        program, env = self._prepare(described)
        watched, began = NvmlGpus(self.shop.record.gpus), time.monotonic()

        def once_ready() -> list[Source]:
            assert process
            watched.claim(process.process_ids)
            self._note_ports(process)
            return [watched] if watched.gpus else []

        try:
            command = [*program, *described.arguments]
            with self.host.start(command, env, self.order.engine.shutdown_s) as process:
                yield Running(
                    described=described,
                    process=process,
                    began=began,
                    url=f"http://{LOOPBACK}:{self.network.port}",
                    metrics_url=f"http://{LOOPBACK}:{self.network.metrics_port}",
                    workplace=Workplace(entry=self.network.entry),
                    once_listening=lambda: self._import_model(program, described.after, env),
                    once_ready=once_ready,
                )
        finally:
            self.shop.record.stopped_cleanly = process.stopped_cleanly if process else None

    def _describe(self) -> Launch:
        deployment, engine, shop = self.order.deployment, self.order.engine, self.shop

        def run_step(what: str, command: list[str]) -> None:
            shop.doing(what)
            self.host.run(what, command, NO_TELEMETRY | expand_variables(deployment.env), shop.tick)

        shop.record.weights, folders = shop.shelf.prepare(
            deployment, engine, shop.scratch, run_step
        )
        for each in shop.record.weights:
            each.name = shop.redact(each.name)
        site = Site(
            port=self.network.port,
            metrics_port=self.network.metrics_port,
            scratch=shop.scratch,
            gpus=len(shop.record.gpus),
            folders=folders,
        )
        return engine.launch(deployment, site)

    def _prepare(self, described: Launch) -> tuple[list[str], dict[str, str]]:
        """The start of every command of the engine's program, and its variables."""
        deployment, engine = self.order.deployment, self.order.engine
        record, redact = self.shop.record, self.shop.redact
        path = programs.find_program(deployment, engine) or engine.program
        env = _variables(self.order, described, record.gpus)
        env |= {"HF_HUB_OFFLINE": "1"} if self.network.entry else {}
        own = deployment.env | described.address_env
        inherited = {k: v for k, v in os.environ.items() if k.startswith(engine.variable_prefixes)}
        record.command = list(map(redact, [path, *described.arguments]))
        # As written, since ${NAME} is how a value is kept out of files.
        record.env = masked_variables(inherited | env | own, redact)
        record.config = {name: redact(text) for name, text in described.config.items()}
        record.confined = bool(self.network.entry)
        record.engine_version = engine.package and programs.package_version(path, engine.package)
        for name, text in described.config.items():
            (self.shop.scratch / name).write_text(text)
        self.shop.doing(f"starting {engine.name}")
        warn_of_company(self.shop)
        program, env = [*self.network.entry, path], programs.activated(deployment) | env
        env |= expand_variables(own)
        self._import_model(program, described.before, env)
        return program, env

    def _import_model(self, program: list[str], arguments: list[str], env: dict[str, str]) -> float:
        began = time.monotonic()
        if arguments:
            self.host.run("importing the model", [*program, *arguments], env, self.shop.tick)
        return time.monotonic() - began

    def _note_ports(self, process: LocalProcess) -> None:
        record, network = self.shop.record, self.network
        record.open_ports = [] if network.entry else process.open_ports(network.port)
        if record.open_ports:
            why = f"; {network.refusal}" if network.refusal else ""
            self.shop.notify(
                f"other machines can reach the engine at {', '.join(record.open_ports)}{why}"
            )
