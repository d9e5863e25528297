"""Which prices and assumptions a report uses: those asked for, else the runs' own."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from inferdyno.catalog.prices import by_name, price_list, read_prices
from inferdyno.cost import read_demand
from inferdyno.errors import InputError, suggest
from inferdyno.records import Instance, Manifest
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
        # An assumption holds for all deployments or for none, or it would decide their ranks.
        stored = [msgspec.to_builtins(each.cost) for each in manifests]
        agreed = {k: v for k, v in stored[0].items() if all(each.get(k) == v for each in stored)}
        asked = {name: value for name, value in changes.items() if value is not None}
        self.cost = _checked(agreed | msgspec.to_builtins(asked, enc_hook=str))
        self._built_in = price_list()
        known = self._built_in | by_name(each for m in manifests for each in m.prices)
        self._own = read_prices(Path(str(asked["prices"])), known) if "prices" in asked else {}
        self.offers = known | self._own
        self._prices = dict(price) if isinstance(price, Mapping) else {}
        if isinstance(price, int | float | str):
            self._prices[EVERY_DEPLOYMENT] = price

    def list_for(self, manifest: Manifest) -> dict[str, Instance]:
        return self._built_in | by_name(manifest.prices) | self._own

    def check_names(self, deployments: list[str]) -> None:
        for name in self._prices.keys() - {EVERY_DEPLOYMENT, *deployments}:
            raise InputError(f"--price: no deployment '{name}'; {suggest(name, deployments[:50])}")

    def applied_to(self, deployment: DeploymentResult) -> DeploymentResult:
        price = self._prices.get(deployment.name, self._prices.get(EVERY_DEPLOYMENT))
        try:
            if isinstance(price, str):
                return repriced(deployment, price, self.offers)
            if price is not None:
                return repriced(deployment, msgspec.convert({"usd_per_hour": price}, Price), {})
        except (InputError, msgspec.ValidationError) as error:
            raise InputError(f"--price: {deployment.name}: {error}") from None
        return deployment


def _checked(written: dict[str, object]) -> Cost:
    try:
        cost = msgspec.convert(written, Cost)
        if cost.demand:
            read_demand(cost.demand)
    except msgspec.ValidationError as error:
        raise InputError(f"cost: {error}") from None
    except InputError as error:
        raise InputError(f"--demand: {error}") from None
    return cost
