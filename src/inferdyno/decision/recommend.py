"""The recommendation: who qualifies, who is picked, and why."""

import math
from typing import Literal

import msgspec
from msgspec.structs import replace

from inferdyno.decision.caveats import caveats_on_contest, caveats_on_pick, listed
from inferdyno.decision.changes import Explanation, explain
from inferdyno.decision.curves import Curve
from inferdyno.decision.gate import Gate
from inferdyno.decision.picks import Pick, picks_of
from inferdyno.decision.reasons import headline_for, headline_for_no_pick, reasons_for
from inferdyno.decision.standing import Contest, Standing, survey
from inferdyno.decision.traits import Traits, distinctive, traits_of
from inferdyno.results.cells import CellResult
from inferdyno.results.deployments import DeploymentResult
from inferdyno.spec import Cost

_MOST_EXPLAINED = 40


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
    contest = survey(deployments, curves, barred, cost)
    by_cost = sorted(
        contest.standings,
        key=lambda s: (s.usd_per_month or math.inf, -(s.tokens_per_s_per_usd_an_hour or 0)),
    )
    standings = {each.deployment: each for each in by_cost}
    ranked = {each.name: each for each in deployments if each.name in standings}
    unverified = {name for name in standings if gates[name].status == "unverified"}
    has_targets = any(cell.slo for cell in cells)
    picks = picks_of(contest.standings, deployments, unverified)
    picked = {pick.deployment for pick in picks}
    picks = [
        replace(
            pick,
            reasons=reasons_for(pick, standings[pick.deployment], picked, gates, has_targets),
            caveats=caveats_on_pick(ranked[pick.deployment], gates[pick.deployment], pick),
        )
        for pick in picks
    ]
    names = picks[0].deployments if picks else []
    best = list(standings)[:_MOST_EXPLAINED]
    return Recommendation(
        deployments=names,
        unverified=[name for name in names if name in unverified],
        basis="cost" if picks and picks[0].role != "leader" else "throughput",
        headline=headline_for(
            picks[0], unverified, has_targets, _doubt(picks[0], contest, deployments)
        )
        if picks
        else headline_for_no_pick(contest),
        picks=picks,
        caveats=caveats_on_contest(contest, list(ranked.values()), cells) if picks else [],
        standings=by_cost,
        differs=distinctive({name: traits_of(each) for name, each in ranked.items()}),
        explanations=explain(
            [each for name, each in ranked.items() if name in best], contest.points
        ),
        excluded=contest.excluded,
    )


def _doubt(pick: Pick, contest: Contest, deployments: list[DeploymentResult]) -> str | None:
    """Of another that would win at a load that not all ran, or might at one that it did not."""
    best = picks_of(contest.at_any_load, deployments, ())[0] if contest.left_out_points else pick
    if pick.deployment not in best.deployments:
        rival = next(each for each in contest.at_any_load if each.deployment == best.deployment)
        return (
            f"at the loads that all ran, and {rival.deployment} does better at"
            f" {listed(rival.best_cells)}"
        )
    behind = {name: lead.value for name, lead in pick.margins.items() if name not in pick.tied_with}
    if unsettled := [
        each.deployment
        for each in contest.standings
        if each.search_headroom > behind.get(each.deployment, math.inf)
    ]:
        return f"at the loads tried, but the search of {listed(unsettled)} stopped too soon"
    return None
