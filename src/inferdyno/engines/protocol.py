"""What inferdyno needs to know of an engine. An engine describes, and runs nothing."""

from collections.abc import Iterator
from typing import Protocol

import msgspec

from inferdyno.engines.dialect import Dialect
from inferdyno.spec import Deployment

LOOPBACK = "127.0.0.1"
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
}

# The keys that lead to the fault within a deployment, and its cause.
Objection = tuple[tuple[str, ...], str]


class Launch(msgspec.Struct, frozen=True, kw_only=True):
    arguments: list[str]
    env: dict[str, str]
    served_model: str


class Engine(Protocol):
    program: str
    install_hint: str
    health_path: str
    # Inherited variables that begin so can change how it runs.
    variable_prefixes: tuple[str, ...]
    dialect: Dialect
    # The neutral settings that it can honour.
    settings: frozenset[str]

    def objections(self, deployment: Deployment) -> Iterator[Objection]:
        """Values and combinations that it cannot honour."""

    def launch(self, deployment: Deployment, port: int) -> Launch: ...

    def version_command(self, program: str) -> list[str]:
        """A command whose output holds a line that starts with `version:`."""


def flags(values: dict[str, object]) -> list[str]:
    """Command-line flags for the values that are set."""
    return [str(part) for pair in values.items() if pair[1] is not None for part in pair]
