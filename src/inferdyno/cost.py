"""What a deployment costs an hour, a token, and a month at a given demand."""

import math
import re
from collections.abc import Mapping
from datetime import date
from typing import final

import msgspec
from msgspec.structs import replace

from inferdyno.catalog.accelerators import is_of_kind, is_surely
from inferdyno.catalog.prices import instance_named
from inferdyno.errors import InputError
from inferdyno.records import Instance
from inferdyno.spec import ApiPrice, Cost, Deployment

HOURS_A_MONTH = 730
_SECONDS = {
    "s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hr": 3600, "hour": 3600,
    "d": 86_400, "day": 86_400, "month": HOURS_A_MONTH * 3600,
}  # fmt: skip
_MULTIPLES = {"": 1, "k": 1e3, "m": 1e6, "million": 1e6, "b": 1e9, "billion": 1e9}
_DEMAND = re.compile(
    rf"([1-9]\d{{0,2}}(?:,\d{{3}})+|\d{{1,15}}(?:\.\d+)?) ?({'|'.join(_MULTIPLES)}) ?"
    rf"(|req|requests?|(?:output )?tok(?:ens)?) ?(?:/|per |an? ) ?({'|'.join(_SECONDS)})"
)


@final
class Tariff(msgspec.Struct, frozen=True, kw_only=True):
    """What one replica pays."""

    # Its share of the instance.
    usd_per_hour: float
    # With no name, where the deployment has a price of its own.
    instance: Instance
    accelerators: int | None = None
    replicas_an_instance: int = 1
    months_old: int | None = None

    @property
    def is_a_share(self) -> bool:
        return self.accelerators != self.instance.accelerators


class Work(msgspec.Struct, frozen=True):
    """What one replica gets through, at a load that meets the targets."""

    output_tokens_per_s: float
    requests_per_s: float | None
    input_tokens_a_request: float | None


@final
class Fleet(msgspec.Struct, frozen=True):
    replicas: int
    instances: int
    # Of whole instances.
    usd_per_month: float
    api_usd_per_month: float | None


@final
class BreakEven(msgspec.Struct, frozen=True):
    """The monthly volume at which an API costs as much as one whole instance."""

    requests_a_month: float
    output_tokens_a_month: float
    # Of what the instance can serve. Above 1, the API is cheaper at every volume.
    share_of_capacity: float


class Bill(msgspec.Struct, frozen=True, kw_only=True):
    tariff: Tariff
    tokens_per_s_per_usd_an_hour: float
    usd_per_million_output_tokens: float
    # If the rest of the instance stands idle.
    usd_per_million_on_whole_instance: float
    usd_per_thousand_requests: float | None
    fleet: Fleet | None
    break_even: BreakEven | None


def on_instance(
    deployment: Deployment, prices: Mapping[str, Instance], launched: bool
) -> Deployment:
    """With the hardware that its instance implies. Raises InputError if the two disagree.

    An engine that is launched gets one accelerator. Any other server is taken to use them all.
    """
    hardware = deployment.hardware
    if not hardware.instance:
        return deployment
    instance = instance_named(hardware.instance, prices)
    name, kind, stated = instance.name, instance.accelerator, hardware.accelerator
    if deployment.price:
        raise InputError(
            f"{name} has a price, and so has the deployment; drop one. To change the instance's,"
            " use a file of `prices`"
        )
    if stated and not (kind and (is_of_kind(stated, kind) or is_of_kind(kind, stated))):
        raise InputError(f"{name} has {kind or 'no accelerator'}, and not {stated}")
    count = hardware.count or deployment.settings.tensor_parallel
    count = count or (instance.accelerators and (1 if launched else instance.accelerators))
    if kind and count and count > (instance.accelerators or 0):
        raise InputError(f"{name} has {instance.accelerators} × {kind}, and not {count}")
    if kind:
        hardware = replace(hardware, accelerator=stated or kind, accelerators=count)
    return replace(deployment, hardware=replace(hardware, instance=name))


def tariff_of(deployment: Deployment, prices: Mapping[str, Instance]) -> Tariff | None:
    """None without a price: an unpriced deployment is not a free one."""
    if deployment.price:
        return tariff_on(Instance(name="", usd_per_hour=deployment.price.usd_per_hour), None)
    instance = prices.get(deployment.hardware.instance or "")
    return tariff_on(instance, deployment.claimed_gpus) if instance else None


def tariff_on(instance: Instance, accelerators: int | None) -> Tariff | None:
    """None if the instance is too small."""
    whole = instance.accelerators or 1
    used = accelerators if accelerators and instance.accelerators else whole
    if used > whole:
        return None
    return Tariff(
        usd_per_hour=instance.usd_per_hour * used / whole,
        instance=instance,
        accelerators=instance.accelerators and used,
        replicas_an_instance=whole // used,
        months_old=months_old(instance),
    )


def months_old(instance: Instance) -> int | None:
    if instance.date is None:
        return None
    today, (year, month) = date.today(), map(int, instance.date.split("-"))
    return max(0, (today.year - year) * 12 + today.month - month)


def tariffs_for(kind: str, accelerators: int, prices: Mapping[str, Instance]) -> list[Tariff]:
    """Every instance that is known to have enough of that very card, the cheapest first."""
    suitable = [i for i in prices.values() if i.accelerator and is_surely(kind, i.accelerator)]
    tariffs = filter(None, (tariff_on(instance, accelerators) for instance in suitable))
    return sorted(tariffs, key=lambda each: each.usd_per_hour)


def usd_per_million_tokens(
    tariff: Tariff | None, tokens_per_s: float | None, cost: Cost
) -> float | None:
    if tariff is None or not tokens_per_s:
        return None
    return _usd_each(tariff.usd_per_hour, tokens_per_s, cost) * 1e6


def bill_for(work: Work, tariff: Tariff, cost: Cost) -> Bill:
    tokens_per_s, requests_per_s = work.output_tokens_per_s, work.requests_per_s
    share, whole = tariff.usd_per_hour, tariff.instance.usd_per_hour
    api_usd_a_token = _api_usd_an_output_token(work, cost.api_price)
    return Bill(
        tariff=tariff,
        tokens_per_s_per_usd_an_hour=tokens_per_s * cost.utilization / share,
        usd_per_million_output_tokens=_usd_each(share, tokens_per_s, cost) * 1e6,
        usd_per_million_on_whole_instance=_usd_each(whole, tokens_per_s, cost) * 1e6,
        usd_per_thousand_requests=requests_per_s and _usd_each(share, requests_per_s, cost) * 1e3,
        fleet=_fleet(work, tariff, cost, api_usd_a_token) if cost.demand else None,
        break_even=_break_even(work, tariff, cost, api_usd_a_token) if api_usd_a_token else None,
    )


def read_demand(text: str) -> tuple[float, bool]:
    """The amount a second, and whether it is of output tokens, and not of requests."""
    found = _DEMAND.fullmatch(" ".join(text.lower().replace("rps", "/s").split()))
    if not found or not (amount := float(found[1].replace(",", ""))):
        raise InputError(
            f"expected a rate, as in 50/s, 2M requests/day or 9000 tokens/s, found '{text[:60]}'"
        )
    return amount * _MULTIPLES[found[2]] / _SECONDS[found[4]], "tok" in found[3]


def _usd_each(usd_per_hour: float, per_s: float, cost: Cost) -> float:
    return usd_per_hour / (per_s * cost.utilization * 3600)


def _api_usd_an_output_token(work: Work, price: ApiPrice | None) -> float | None:
    """With the input tokens that go with it."""
    if price is None or not work.requests_per_s or work.input_tokens_a_request is None:
        return None
    input_per_s = work.input_tokens_a_request * work.requests_per_s
    return (price.output + price.input * input_per_s / work.output_tokens_per_s) / 1e6


def _fleet(work: Work, tariff: Tariff, cost: Cost, api_usd_a_token: float | None) -> Fleet | None:
    wanted, in_tokens = read_demand(cost.demand or "")
    if not (capacity := work.output_tokens_per_s if in_tokens else work.requests_per_s):
        return None
    # Rounded, so that a demand of exactly three replicas does not come to four.
    replicas = max(1, math.ceil(round(wanted / (capacity * cost.utilization), 9)))
    instances = math.ceil(replicas / tariff.replicas_an_instance)
    tokens_a_month = wanted / capacity * work.output_tokens_per_s * _SECONDS["month"]
    return Fleet(
        replicas,
        instances,
        instances * tariff.instance.usd_per_hour * HOURS_A_MONTH,
        api_usd_a_token and api_usd_a_token * tokens_a_month,
    )


def _break_even(work: Work, tariff: Tariff, cost: Cost, api_usd_a_token: float) -> BreakEven:
    tokens = tariff.instance.usd_per_hour * HOURS_A_MONTH / api_usd_a_token
    seconds = tokens / work.output_tokens_per_s
    available = _SECONDS["month"] * tariff.replicas_an_instance * cost.utilization
    return BreakEven(seconds * (work.requests_per_s or 0), tokens, seconds / available)
