"""The headline, a card for each pick, and why the others are out."""

from dataclasses import replace

from inferdyno.decision.picks import Pick
from inferdyno.decision.standing import Standing
from inferdyno.reporting.blocks import (
    Card,
    Cards,
    Line,
    Lines,
    Section,
    Tone,
    without_empty,
)
from inferdyno.reporting.model import Report
from inferdyno.reporting.text import (
    dollars,
    tenths,
)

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
