"""The recommendation, with its reasons."""

import math
from typing import Literal

import msgspec
from msgspec.structs import replace

from inferdyno.decision.caveats import caveats_on_field, caveats_on_pick, listed
from inferdyno.decision.changes import Explanation, explain
from inferdyno.decision.curves import Curve
from inferdyno.decision.gate import Gate
from inferdyno.decision.picks import Pick, Role, picks_of
from inferdyno.decision.standing import NOT_COMPARABLE, Field, Standing, survey
from inferdyno.decision.traits import Traits, distinctive, traits_of
from inferdyno.results.cells import CellResult
from inferdyno.results.deployments import DeploymentResult
from inferdyno.spec import Cost
from inferdyno.stats import Ratio

_MOST_EXPLAINED = 40
_MERITS = {
    "fleet": ("the lowest monthly cost at the demand", ""),
    "cheapest": ("the lowest cost", "tokens a dollar"),
    **dict.fromkeys(("leader", "single"), ("the highest throughput", "throughput")),
}
_PREFERENCES = {
    "quality": "it alone needs no further check of its answers",
    "latency": "its answers come soonest",
}


class Recommendation(msgspec.Struct, frozen=True, kw_only=True):
    # One name; several for a tie; none if nothing qualifies.
    deployments: list[str]
    # Those of them whose answers are not known to hold.
    unverified: list[str]
    basis: Literal["cost", "throughput"]
    headline: str
    picks: list[Pick]
    # Of the comparison as a whole. Each pick has its own too.
    caveats: list[str]
    standings: list[Standing]
    # What sets each of them apart from the others.
    differs: dict[str, Traits]
    explanations: list[Explanation]
    excluded: dict[str, str]


def recommend(
    deployments: list[DeploymentResult],
    cells: list[CellResult],
    curves: list[Curve],
    gates: dict[str, Gate],
    cost: Cost,
) -> Recommendation:
    """The cheapest deployment that meets the targets and the gate; unpriced, the fastest."""
    barred = {
        each.name: f"it fails the quality gate: {gates[each.name].reason}"
        for each in deployments
        if gates[each.name].status == "fail"
    }
    field = survey(deployments, curves, barred, cost)
    by_cost = sorted(
        field.standings,
        key=lambda s: (s.usd_per_month or math.inf, -(s.tokens_per_s_per_usd_an_hour or 0)),
    )
    standings = {each.deployment: each for each in by_cost}
    ranked = {each.name: each for each in deployments if each.name in standings}
    unverified = {name for name in standings if gates[name].status == "unverified"}
    has_targets = any(cell.slo for cell in cells)
    picks = picks_of(field.standings, deployments, unverified)
    picked = {pick.deployment for pick in picks}
    picks = [
        replace(
            pick,
            reasons=_reasons(pick, standings[pick.deployment], picked, gates, has_targets),
            caveats=caveats_on_pick(ranked[pick.deployment], gates[pick.deployment], pick.role),
        )
        for pick in picks
    ]
    names = picks[0].deployments if picks else []
    best = list(standings)[:_MOST_EXPLAINED]
    return Recommendation(
        deployments=names,
        unverified=[name for name in names if name in unverified],
        basis="cost" if picks and picks[0].role != "leader" else "throughput",
        headline=_headline(picks[0], unverified, has_targets, _doubt(picks[0], field, deployments))
        if picks
        else _nothing(field),
        picks=picks,
        caveats=caveats_on_field(field, list(ranked.values()), cells) if picks else [],
        standings=by_cost,
        differs=distinctive({name: traits_of(each) for name, each in ranked.items()}),
        explanations=explain([each for name, each in ranked.items() if name in best], field.points),
        excluded=field.excluded,
    )


def _nothing(field: Field) -> str:
    unranked = field.excluded and set(field.excluded.values()) <= set(NOT_COMPARABLE)
    return "Nothing can be ranked." if unranked else "Nothing qualifies."


def _doubt(pick: Pick, field: Field, deployments: list[DeploymentResult]) -> str | None:
    """Of another that would win at a load that not all ran, or might at one that it did not."""
    best = picks_of(field.at_any_load, deployments, ())[0] if field.left_out_points else pick
    if pick.deployment not in best.deployments:
        rival = next(each for each in field.at_any_load if each.deployment == best.deployment)
        return (
            f"at the loads that all ran, and {rival.deployment} does better at"
            f" {listed(rival.best_cells)}"
        )
    behind = {name: lead.value for name, lead in pick.margins.items() if name not in pick.tied_with}
    if unsettled := [
        each.deployment
        for each in field.standings
        if each.search_headroom > behind.get(each.deployment, math.inf)
    ]:
        return f"at the loads tried, but the search of {listed(unsettled)} stopped too soon"
    return None


def _headline(pick: Pick, unverified: set[str], has_targets: bool, doubt: str | None) -> str:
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


def _reasons(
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
