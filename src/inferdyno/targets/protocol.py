"""What inferdyno needs of a place to run an engine. A target knows no engine's flags."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from inferdyno.engines.protocol import Engine, Launch, Objection
from inferdyno.errors import DeploymentError
from inferdyno.evidence.sampler import Source
from inferdyno.host import Workplace
from inferdyno.records import Instance, LaunchRecord
from inferdyno.redaction import Redactor
from inferdyno.spec import Client, Deployment
from inferdyno.store.files import AppendedFile
from inferdyno.targets.weights import WeightsShelf

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
}


@dataclass(frozen=True, kw_only=True)
class Order:
    """One deployment to be started."""

    study: str
    name: str
    deployment: Deployment
    engine: Engine
    client: Client
    instance: Instance | None
    # Those that the load's workers read.
    files: tuple[Path, ...] = ()


class Process(Protocol):
    def check_alive(self, within_s: float = 0) -> None:
        """Raises DeploymentError if it has died, or does within so many seconds."""

    def failure(self, cause: str) -> DeploymentError:
        """With the end of its log."""


@dataclass(frozen=True, kw_only=True)
class Workshop:
    """What a target works with, for one launch."""

    folder: Path
    scratch: Path
    log: AppendedFile
    # It comes with the GPUs that were chosen, and the target fills in what it observes.
    record: LaunchRecord
    shelf: WeightsShelf
    redact: Redactor
    doing: Callable[[str], None]
    notify: Callable[[str], None]
    # To be called often while waiting. It raises when time or the budget runs out.
    tick: Callable[[Process], None]


@dataclass(frozen=True, kw_only=True)
class Running:
    described: Launch
    process: Process
    # On the monotonic clock.
    began: float
    # From this machine.
    url: str
    metrics_url: str
    # Where the load's workers run, and the address from there if that is another.
    workplace: Workplace = field(default_factory=Workplace)
    load_url: str | None = None
    # It gives the seconds that it took, which are no part of starting up.
    once_listening: Callable[[], float] = float
    # It brings the log up to date, and gives what there is to read of the GPUs.
    once_ready: Callable[[], list[Source]]


class Target(Protocol):
    def objections(self, order: Order) -> Iterator[Objection]:
        """What is wrong wherever inferdyno runs."""

    def lacks(self, order: Order) -> Iterator[Objection]:
        """What this machine lacks."""

    def render(self, order: Order) -> str:
        """What `start` would run or apply. It starts nothing, and asks no one."""

    def start(self, order: Order, shop: Workshop) -> AbstractContextManager[Running]:
        """Whatever it starts is gone when the context ends, however that ends."""

    def remove_leftovers(self, folder: Path) -> None:
        """What a killed run in this folder left behind."""
