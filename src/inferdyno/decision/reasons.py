"""A pick in words: the headline, and how it stands against the others."""

from inferdyno.decision.caveats import listed
from inferdyno.decision.gate import Gate
from inferdyno.decision.picks import Pick, Role
from inferdyno.decision.standing import NOT_COMPARABLE, Contest, Standing
from inferdyno.stats import Ratio

_MERITS = {
    "fleet": ("the lowest monthly cost at the demand", ""),
    "cheapest": ("the lowest cost", "tokens a dollar"),
    **dict.fromkeys(("leader", "single"), ("the highest throughput", "throughput")),
}
_PREFERENCES = {
    "quality": "it alone needs no further check of its answers",
    "latency": "its answers come soonest",
}


def headline_for(pick: Pick, unverified: set[str], has_targets: bool, doubt: str | None) -> str:
    names = [f"{n} (quality unverified)" if n in unverified else n for n in pick.deployments]
    merit = _MERITS[pick.role][0] + " within the latency targets" * has_targets
    if doubt:
        return f"No clear choice: {names[0]} has {merit} {doubt}."
    if pick.tied_with:
        return f"A tie between {listed(names)} for {merit}."
    if not pick.margins:
        priced = "priced " * (pick.role != "leader")
        return f"Ship {names[0]}: the only {priced}deployment that qualifies."
    if next(iter(pick.margins.values())).interval is None and pick.role != "fleet":
        return f"{names[0]} leads for {merit}, with no interval to tell by how much."
    return f"Ship {names[0]}: {merit}."


def headline_for_no_pick(contest: Contest) -> str:
    unranked = contest.excluded and set(contest.excluded.values()) <= set(NOT_COMPARABLE)
    return "Nothing can be ranked." if unranked else "Nothing qualifies."


def reasons_for(
    pick: Pick, standing: Standing, picked: set[str], gates: dict[str, Gate], has_targets: bool
) -> list[str]:
    """It is set against the runner-up, and against the other picks."""
    rivals = [name for place, name in enumerate(pick.margins) if place == 0 or name in picked]
    reasons = [_describe(standing, has_targets)]
    reasons += [_compare(name, pick.margins[name], pick.role) for name in rivals]
    if pick.role == "fleet" and standing.api_usd_per_month:
        reasons.append(f"The same demand costs ${standing.api_usd_per_month:,.0f} through the API.")
    if pick.preferred_for:
        reasons.append(f"Of those that tie, {_PREFERENCES[pick.preferred_for]}.")
    if (gate := gates[pick.deployment]).status == "pass":
        reasons.append(f"It passes the quality gate: {gate.reason}.")
    safe = next((name for name in pick.margins if gates[name].status != "unverified"), None)
    if safe and gate.status == "unverified":
        reasons.append(f"The best that needs no further check of its answers is {safe}.")
    return reasons


def _describe(standing: Standing, has_targets: bool) -> str:
    text = f"It gives {standing.output_tokens_per_s.value:,.1f} output tokens/s"
    if cost := standing.usd_per_million_output_tokens:
        text += f" at ${cost:,.{2 if cost >= 0.1 else 4}f} a million"
    text += ", within the targets" if has_targets else ""
    over = "geometric mean of " if len(standing.best_cells) > 1 else ""
    return f"{text} ({over}{', '.join(standing.best_cells)})."


def _compare(other: str, margin: Ratio, role: Role) -> str:
    if role == "fleet":
        return f"The monthly bill of {other} is {margin.value:.2f} times its own."
    unit, doubt = _MERITS[role][1], "no interval"
    if margin.interval:
        doubt = f"95% interval {margin.interval[0]:.2f} to {margin.interval[1]:.2f}"
    ending = ", which does not tell them apart" if margin.verdict == "tie" else ""
    return f"It has {margin.value:.2f} times the {unit} of {other} ({doubt}){ending}."
