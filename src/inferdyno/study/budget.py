"""The time and money that one invocation may spend."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from inferdyno.cost import Tariff
from inferdyno.errors import InferdynoError
from inferdyno.spec import Budget


class BudgetSpentError(InferdynoError):
    """Ends the study as an interrupt would, but with a report."""


@dataclass
class _Rental:
    usd_per_hour: float
    began: float
    ended: float | None = None


class Meter:
    """A deployment costs its whole instance, from the start of its launch until it has stopped."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._began = time.monotonic()
        self._rentals: list[_Rental] = []

    @contextmanager
    def spending(self, tariff: Tariff | None) -> Iterator[None]:
        self.check()
        rental = _Rental(tariff.instance.usd_per_hour if tariff else 0.0, time.monotonic())
        self._rentals.append(rental)
        try:
            yield
        finally:
            rental.ended = time.monotonic()

    def check(self) -> None:
        seconds, usd = self._budget.time, self._budget.usd
        if seconds and time.monotonic() - self._began >= seconds:
            raise BudgetSpentError(f"the budget of {seconds:g} s ran out")
        if usd and self._spent_usd() >= usd:
            raise BudgetSpentError(f"the budget of ${usd:g} ran out")

    def share_spent(self) -> float:
        """Of the time or of the money, whichever is more."""
        elapsed_s, budget = time.monotonic() - self._began, self._budget
        return max(
            elapsed_s / (budget.time or math.inf), self._spent_usd() / (budget.usd or math.inf)
        )

    def _spent_usd(self) -> float:
        now = time.monotonic()
        return sum(r.usd_per_hour * ((r.ended or now) - r.began) / 3600 for r in self._rentals)
