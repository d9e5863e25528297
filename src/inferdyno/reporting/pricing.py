"""Which prices and assumptions a report uses: those asked for, else the runs' own."""

import re
from collections.abc import Mapping
from pathlib import Path

import msgspec

from inferdyno.catalog.prices import by_name, price_list, read_prices
from inferdyno.cost import read_demand
from inferdyno.errors import InputError, suggest
from inferdyno.readers.options import read_options
from inferdyno.records import Manifest
from inferdyno.results.deployments import DeploymentResult, repriced
from inferdyno.spec import Cost, Price

EVERY_DEPLOYMENT = "*"


class Pricing:
    def __init__(
        self,
        manifests: list[Manifest],
        changes: Mapping[str, object],
        price: Mapping[str, float | str] | float | str | None = None,
    ) -> None:
        # One price and one assumption hold for all, or the age of a run would decide its rank.
        oldest_first = sorted(manifests, key=lambda each: each.created)
        stored = {k: v for m in oldest_first for k, v in msgspec.to_builtins(m.cost).items()}
        asked = {name: value for name, value in changes.items() if value is not None}
        self.cost: Cost = read_options(stored | asked, Cost)
        if self.cost.demand:
            try:
                read_demand(self.cost.demand)
            except InputError as error:
                raise InputError(f"--demand: {error}") from None
        self.prices = price_list() | by_name(each for m in oldest_first for each in m.prices)
        if "prices" in asked:
            self.prices |= read_prices(Path(str(asked["prices"])), self.prices)
        self._prices = dict(price) if isinstance(price, Mapping) else {}
        if isinstance(price, int | float | str):
            self._prices[EVERY_DEPLOYMENT] = price

    def check_names(self, deployments: list[str]) -> None:
        for name in self._prices.keys() - {EVERY_DEPLOYMENT, *deployments}:
            raise InputError(f"--price: no deployment '{name}'; {suggest(name, deployments[:50])}")

    def applied_to(self, deployment: DeploymentResult) -> DeploymentResult:
        price = self._prices.get(deployment.name, self._prices.get(EVERY_DEPLOYMENT))
        if price is None:
            return deployment
        if not (isinstance(price, str) and re.search(r"[A-Za-z]", price)):
            dollars = {"usd_per_hour": str(price).strip().removeprefix("$")}
            return repriced(deployment, read_options(dollars, Price, "price"), {})
        try:
            return repriced(deployment, price, self.prices)
        except InputError as error:
            raise InputError(f"--price: {deployment.name}: {error}") from None
