"""What each deployment costs, here and elsewhere, and what a demand would take."""

from collections.abc import Callable

from inferdyno.cost import HOURS_A_MONTH, BreakEven, Tariff, months_old
from inferdyno.decision.caveats import OLD_PRICE_MONTHS
from inferdyno.decision.quotes import Quote
from inferdyno.records import Instance
from inferdyno.reporting.blocks import Block, Line, Lines, Table, tabulate, without_empty
from inferdyno.reporting.model import Report
from inferdyno.reporting.text import count, dollars, hourly, large, tenths

_MOST_QUOTES = 200
_Columns = dict[str, Callable[[Quote], str | None]]


def costs(report: Report) -> list[Block]:
    quotes = report.quotes
    if len(quotes) > _MOST_QUOTES:
        cheapest = sorted(
            quotes, key=lambda each: (not each.own, each.usd_per_million_output_tokens)
        )
        quotes = sorted(cheapest[:_MOST_QUOTES], key=lambda each: each.scenario)
    if not quotes:
        return []
    where: _Columns = {
        "deployment": lambda q: q.deployment,
        "at": lambda q: q.test,
        "on": lambda q: (share_of(q.tariff) or "its own price") + " *" * (not q.own),
    }
    notes = _assumptions(report) + _sources(quotes)
    if len(quotes) < len(report.quotes):
        notes.append(f"These are the cheapest {len(quotes)} of {len(report.quotes):,}.")
    return without_empty(
        [
            _table(
                "Cost, at the best load" + " within the targets" * bool(report.slo),
                quotes,
                where | _UNIT_COSTS,
            ),
            _table(
                f"To serve {report.cost.demand}", [q for q in quotes if q.fleet], where | _FLEET
            ),
            _table(
                _against_the_api(report), [q for q in quotes if q.break_even], where | _BREAK_EVEN
            ),
            Lines([Line(note, "faint") for note in notes]),
        ]
    )


def share_of(tariff: Tariff | None) -> str | None:
    if not (tariff and (instance := tariff.instance).name):
        return None
    return f"{tariff.accelerators}/{instance.accelerators} of " * tariff.is_a_share + instance.name


def age_of(instance: Instance) -> str:
    if (months := months_old(instance)) is None:
        return "undated"
    return f"{instance.date}, {months} month{'s' * (months != 1)} old"


def source_of(instance: Instance) -> str:
    return "; ".join(filter(None, (instance.terms, instance.source)))


def _table(title: str, quotes: list[Quote], columns: _Columns) -> Table:
    return tabulate(
        title,
        quotes,
        columns,
        labels=("deployment", "at", "on"),
        tone=lambda q: "" if q.own else "faint",
    )


def _if_shared(quote: Quote, text: str) -> str | None:
    return text if quote.tariff.is_a_share else None


def _if_reached(even: BreakEven, volume: float) -> str:
    return large(volume) if even.share_of_capacity <= 1 else "never"


def _age(quote: Quote) -> str | None:
    months = quote.tariff.months_old
    return f"{months} months" if months and months > OLD_PRICE_MONTHS else None


_UNIT_COSTS: _Columns = {
    "$ an hour": lambda q: hourly(q.tariff.usd_per_hour),
    "tok/s a $/h": lambda q: tenths(q.tokens_per_s_per_usd_an_hour),
    "$/M tok": lambda q: dollars(q.usd_per_million_output_tokens),
    "$/1,000 requests": lambda q: dollars(q.usd_per_thousand_requests),
    "whole instance|$/h": lambda q: _if_shared(q, hourly(q.tariff.instance.usd_per_hour)),
    "whole instance|$/M": lambda q: _if_shared(q, dollars(q.usd_per_million_on_whole_instance)),
    "old price": _age,
}
_FLEET: _Columns = {
    "replicas": lambda q: q.fleet and count(q.fleet.replicas),
    "instances": lambda q: q.fleet and count(q.fleet.instances),
    "$ a month": lambda q: q.fleet and dollars(q.fleet.usd_per_month),
    "by the API": lambda q: q.fleet and dollars(q.fleet.api_usd_per_month),
}
_BREAK_EVEN: _Columns = {
    "requests a month": lambda q: (e := q.break_even) and _if_reached(e, e.requests_a_month),
    "output tokens": lambda q: (e := q.break_even) and _if_reached(e, e.output_tokens_a_month),
    "of its capacity": lambda q: q.break_even and f"{q.break_even.share_of_capacity:,.0%}",
}


def _against_the_api(report: Report) -> str:
    price = report.cost.api_price
    rates = f"{hourly(price.input)} in and {hourly(price.output)} out" if price else ""
    return f"Where one instance breaks even with an API at {rates} a million"


def _assumptions(report: Report) -> list[str]:
    cost, quotes = report.cost, report.quotes
    notes = {
        f"Every cost assumes {cost.utilization:.0%} of the measured throughput.": cost.utilization
        < 1,
        "There are no latency targets, so this is at the highest throughput.": not report.slo,
        "* Not measured there: the same accelerators at another provider's price.": not all(
            each.own for each in quotes
        ),
        "A share of an instance costs that little only while the rest does useful work.": any(
            each.tariff.is_a_share for each in quotes
        ),
        f"A month is {HOURS_A_MONTH} hours of even demand, on whole instances.": cost.demand
        or cost.api_price,
        "Where the size or rate of requests is not known, neither is a fleet or a break-even.": any(
            (cost.demand and not each.fleet) or (cost.api_price and not each.break_even)
            for each in quotes
        ),
    }
    return [note for note, applies in notes.items() if applies]


def _sources(quotes: list[Quote]) -> list[str]:
    tariffs = [each.tariff for each in quotes if each.tariff.instance.name]
    return list(
        dict.fromkeys(
            f"{t.instance.name}: {hourly(t.instance.usd_per_hour)} an hour ({age_of(t.instance)});"
            f" {source_of(t.instance)}"
            for t in tariffs
        )
    )
