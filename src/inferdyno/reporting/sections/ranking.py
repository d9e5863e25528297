"""The deployments that qualify, side by side."""

from collections.abc import Callable

from inferdyno.decision.curves import Curve
from inferdyno.decision.standing import Standing
from inferdyno.reporting.blocks import (
    Table,
    tabulate,
)
from inferdyno.reporting.model import Report
from inferdyno.reporting.text import (
    assignments,
    dollars,
    hourly,
    margin,
    number,
    tenths,
    value_of,
)

_MOST_RANKED = 50


def ranking(report: Report, brief: bool = False) -> Table | None:
    if not ((advice := report.recommendation) and advice.standings):
        return None
    deployments = {each.name: each for each in report.deployments}
    leader = next(pick for pick in advice.picks if pick.role == "leader")
    places = {each.deployment: place for place, each in enumerate(advice.standings, 1)}

    def price(standing: Standing) -> str | None:
        tariff = deployments[standing.deployment].tariff
        return tariff and hourly(tariff.usd_per_hour)

    def behind(standing: Standing) -> str | None:
        lead = leader.margins.get(standing.deployment)
        return lead and f"{lead.value:.2f}×"

    unpriced = "unpriced" if advice.basis == "cost" else None
    columns: dict[str, Callable[[Standing], str | None]] = {
        "#": lambda s: str(places[s.deployment]),
        "deployment": lambda s: s.deployment,
        "$ a month": lambda s: dollars(s.usd_per_month),
        "$/M tok": lambda s: dollars(s.usd_per_million_output_tokens),
        "tok/s a $/h": lambda s: tenths(s.tokens_per_s_per_usd_an_hour),
        "$ an hour": lambda s: price(s) or unpriced,
        "output tok/s": lambda s: tenths(s.output_tokens_per_s.value),
        "±": lambda s: margin(s.output_tokens_per_s),
        "leader's lead": behind,
        "mean, ms|TTFT": lambda s: value_of(s.ttft_ms),
        "mean, ms|TPOT": lambda s: value_of(s.tpot_ms),
        "mean, ms|E2E": lambda s: value_of(s.e2e_ms),
        "quality": lambda s: report.gates[s.deployment].status,
        "at": lambda s: ", ".join(s.best_cells),
        "what differs": lambda s: assignments(advice.differs[s.deployment]),
    }
    long = ("mean, ms|TTFT", "mean, ms|TPOT", "mean, ms|E2E", "at")
    more = len(advice.standings) - _MOST_RANKED
    return tabulate(
        f"{'Ranking by' if brief else 'By'} {advice.basis}, each at its best shared load",
        advice.standings[:_MOST_RANKED],
        {name: text for name, text in columns.items() if not (brief and name in long)},
        labels=("deployment", "quality"),
        prose=("at", "what differs"),
        tone=lambda s: "good" if s.deployment in advice.deployments else "",
        bars="tok/s a $/h" if advice.basis == "cost" else "output tok/s",
        note=f"{more:,} more rank below these." if more > 0 else "",
    )


def one_user(report: Report) -> Table | None:
    """What one user sees, on the prompts of the first workload that is ranked."""
    advice, ranked = report.recommendation, [each for each in report.curves if each.ranked]
    if not (advice and ranked):
        return None
    names = [each.deployment for each in advice.standings[:_MOST_RANKED]]
    points = [
        point
        for curve in sorted(report.curves, key=lambda each: not each.ranked)
        if curve.deployment in names and _prompts_of(curve) == _prompts_of(ranked[0])
        for point in curve.points
        if point.load.concurrency == 1 and point.eligible
    ]

    def median(figure: str) -> Callable[[str], str]:
        """A column is of one workload: the first that has the figure."""
        known = [(p, own.p50) for p in points if (own := p.percentiles.get(figure)) and own.p50]
        same = {p.deployment: p50 for p, p50 in known[::-1] if p.scenario == known[0][0].scenario}
        return lambda name: number(same.get(name))

    columns = {
        "deployment": lambda name: name,
        "TTFT, ms": median("ttft_ms"),
        "E2E, ms": median("e2e_ms"),
        "decode, tok/s": median("decode_tokens_per_s"),
        "prefill, tok/s": median("prefill_tokens_per_s"),
    }
    title = f"One request at a time, {ranked[0].cache} cache: medians"
    names = [name for name in names if any(point.deployment == name for point in points)]
    return tabulate(title, names, columns, labels=["deployment"], bars="decode, tok/s")


def _prompts_of(curve: Curve) -> object:
    shape = curve.shape
    return curve.cache, curve.groups, shape.prompts, shape.trace, shape.mix, shape.input_tokens
