"""What tells one way of running an engine on Kubernetes from another."""

from collections.abc import Iterator
from typing import Protocol

from inferdyno.engines.protocol import Objection
from inferdyno.targets.cluster.kubectl import Object
from inferdyno.targets.container import Container
from inferdyno.targets.protocol import Order


class Resource(Protocol):
    kind: str
    # Added to its name, for that of the Service in front of it.
    service_suffix: str = ""
    # Prints the engine's own log, where that is not its container's output.
    log_command: tuple[str, ...] = ()

    def manifests(self, order: Order, container: Container, job_uid: str) -> list[Object]:
        """The one that takes accelerators comes last."""

    def objections(self, order: Order) -> Iterator[Objection]:
        yield from ()

    def not_ready(self, resource: Object) -> str | None:
        """Why, though its pods are. Raises DeploymentError if it never will be."""
        return None
