"""The recommendation, the ranking, and what changed between deployments."""

from collections.abc import Callable
from dataclasses import replace

from inferdyno.decision.changes import Effect, Explanation
from inferdyno.decision.curves import Curve
from inferdyno.decision.picks import Pick
from inferdyno.decision.recommend import Recommendation
from inferdyno.decision.standing import Standing
from inferdyno.decision.traits import Difference
from inferdyno.reporting.blocks import (
    Block,
    Card,
    Cards,
    Line,
    Lines,
    Section,
    Table,
    Tone,
    tabulate,
    without_empty,
)
from inferdyno.reporting.model import Report
from inferdyno.reporting.text import (
    assignments,
    dollars,
    figure_name,
    hourly,
    interval,
    margin,
    number,
    tenths,
    value_of,
)

MOST_RANKED = 50
_MOST_EXCLUDED = 20
_ROLES = {
    "fleet": "Lowest monthly cost",
    "cheapest": "Lowest cost a token",
    "leader": "Performance leader",
}


def recommendation(report: Report) -> Section | None:
    if not (advice := report.recommendation):
        return None
    standings = {each.deployment: each for each in advice.standings}
    # One deployment may have several roles. What holds for all of them is said once.
    cards: dict[object, Card] = {}
    said: set[tuple[str, Line]] = set()
    for pick in advice.picks:
        card, key = (
            _card(pick, standings[pick.deployment], report),
            (pick.role in ("fleet", "cheapest") and pick.role, *pick.deployments),
        )
        fresh = [line for line in card.lines if (pick.deployment, line) not in said]
        said |= {(pick.deployment, line) for line in fresh}
        if earlier := cards.get(key):
            card, fresh = replace(card, role=f"{earlier.role}; {card.role}"), earlier.lines + fresh
        cards[key] = replace(card, lines=fresh)
    lines = [Line(f"Not {name}: {reason}") for name, reason in advice.excluded.items()]
    if len(lines) > _MOST_EXCLUDED:
        rest = f"{len(lines) - _MOST_EXCLUDED:,} more are not ranked: JSON has the reason of each."
        lines[_MOST_EXCLUDED:] = [Line(rest)]
    lines += [Line(caveat, "faint") for caveat in advice.caveats]
    blocks = without_empty([Cards(list(cards.values())), Lines(lines)])
    return Section(advice.headline, blocks, anchor="recommendation")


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
    more = len(advice.standings) - MOST_RANKED
    return tabulate(
        f"{'Ranking by' if brief else 'By'} {advice.basis}, each at its best shared load",
        advice.standings[:MOST_RANKED],
        {name: text for name, text in columns.items() if not (brief and name in long)},
        labels=("deployment", "quality"),
        prose=("at", "what differs"),
        tone=lambda s: "good" if s.deployment in advice.deployments else "",
        bars="tok/s a $/h" if advice.basis == "cost" else "output tok/s",
        note=f"{more:,} more rank below these." if more > 0 else "",
    )


def alone(report: Report) -> Table | None:
    """What one user sees, on the prompts of the first workload that is ranked."""
    advice, ranked = report.recommendation, [each for each in report.curves if each.ranked]
    if not (advice and ranked):
        return None
    names = [each.deployment for each in advice.standings[:MOST_RANKED]]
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


def changes(advice: Recommendation | None) -> Section:
    explanations = advice.explanations if advice else []
    parts: list[Block] = [
        Section(
            f"{each.deployment} against {each.against}",
            without_empty([Lines([Line(_explained(each))]), _effects_table(each.effects)]),
            folded=len(explanations) > 8,
        )
        for each in explanations
    ]
    return Section("What changed", parts, anchor="changes")


def change_lines(explanations: list[Explanation]) -> Lines:
    """With the effects at the last test, which has the heaviest load."""
    lines = []
    for each in explanations:
        last = [effect for effect in each.effects if effect.test == each.effects[-1].test]
        ratios = ", ".join(
            f"{figure_name(e.figure)} {e.ratio.value:.2f}×" + _noise(e) for e in last
        )
        effects = f" At {last[0].test}: {ratios}." if last else ""
        lines.append(Line(f"{each.deployment} against {each.against}. {_explained(each)}{effects}"))
    return Lines(lines)


def _noise(effect: Effect) -> str:
    return " (within noise)" if effect.ratio.verdict == "tie" else ""


def _explained(explanation: Explanation) -> str:
    found = explanation.differences
    what = "; ".join(map(difference, found))
    if explanation.cause:
        return f"They differ in one thing: {what}."
    if len(found) > 1:
        return f"They differ in {len(found)} things, so none can be named as a cause: {what}."
    return f"What is known to differ, which may not be all: {what or 'nothing'}."


def difference(found: Difference) -> str:
    return f"{found.what} {found.after or 'unset'} (was {found.before or 'unset'})"


def _effects_table(effects: list[Effect]) -> Table:
    """A row for each test, and a ratio for each figure."""
    tests: dict[str, dict[str, Effect]] = {}
    for effect in effects:
        tests.setdefault(effect.test, {})[effect.figure] = effect

    def ratio_of(figure: str) -> Callable[[str], str | None]:
        def text(test: str) -> str | None:
            if (effect := tests[test].get(figure)) is None:
                return None
            doubt = f" ({interval(effect.ratio)})" if effect.ratio.interval else ""
            return f"{effect.ratio.value:.2f}×{doubt}" + " ≈" * (effect.ratio.verdict == "tie")

        return text

    figures = dict.fromkeys(effect.figure for effect in effects)
    columns = {"test": lambda test: test} | {figure_name(each): ratio_of(each) for each in figures}
    ties = any(effect.ratio.verdict == "tie" for effect in effects)
    return tabulate("", list(tests), columns, labels=["test"], note="≈ within noise" * ties)


def _card(pick: Pick, standing: Standing, report: Report) -> Card:
    usd, tie = standing.usd_per_million_output_tokens, ", ".join(pick.tied_with[:3])
    tie += f" and {len(pick.tied_with) - 3:,} more" if len(pick.tied_with) > 3 else ""
    figure, unit = tenths(standing.output_tokens_per_s.value), "output tokens/s"
    if pick.role == "cheapest":
        figure, unit = dollars(usd), "a million output tokens"
    elif pick.role == "fleet":
        figure, unit = dollars(standing.usd_per_month), f"a month at {report.cost.demand}"
    unverified = report.gates[pick.deployment].status == "unverified"
    tones: tuple[tuple[list[str], Tone], ...] = ((pick.reasons, ""), (pick.caveats, "faint"))
    return Card(
        _ROLES.get(pick.role, f"Best on one {pick.accelerator}"),
        pick.deployment,
        " ".join(["(quality unverified)"] * unverified + [f"tied with {tie}"] * bool(tie)),
        figure,
        unit,
        [Line(text, tone) for texts, tone in tones for text in texts],
    )
