"""The time and money that one invocation may spend."""

import time

from inferdyno.errors import InferdynoError
from inferdyno.spec import Budget, Price


class BudgetSpentError(InferdynoError):
    """Ends the study as an interrupt would, but with a report."""


class Meter:
    """A deployment costs its price from the start of its launch until the next one begins."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._began = self._since = time.monotonic()
        self._spent_usd = self._usd_per_hour = 0.0

    def begin(self, price: Price | None) -> None:
        self._spent_usd, self._since = self._usd_so_far(), time.monotonic()
        self._usd_per_hour = price.usd_per_hour if price else 0.0
        self.check()

    def check(self) -> None:
        seconds, usd = self._budget.time, self._budget.usd
        if seconds and time.monotonic() - self._began >= seconds:
            raise BudgetSpentError(f"the budget of {seconds:g} s ran out")
        if usd and self._usd_so_far() >= usd:
            raise BudgetSpentError(f"the budget of ${usd:g} ran out")

    def _usd_so_far(self) -> float:
        return self._spent_usd + self._usd_per_hour * (time.monotonic() - self._since) / 3600
