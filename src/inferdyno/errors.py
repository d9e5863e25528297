"""Every error that inferdyno raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class InferdynoError(Exception):
    """Its message is complete, and is shown without a traceback."""


class InputError(InferdynoError):
    """A study, option or file is wrong. Nothing was measured."""


class DeploymentError(InferdynoError):
    """One deployment did not start, or died. The others can still run."""


class WorkerLostError(InferdynoError):
    """One of the load's workers died, or the line to it broke."""


class DamagedRunError(InferdynoError):
    """A stored run cannot be read."""


def suggest(wrong: str, valid: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest valid one, or else all."""
    names = list(valid)
    nearest = get_close_matches(wrong[:100], names, n=1)
    return f"did you mean '{nearest[0]}'?" if nearest else f"valid: {', '.join(names)}"
