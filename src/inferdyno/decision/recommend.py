"""The recommendation, with its reasons."""

from collections.abc import Callable
from typing import Literal

import msgspec

from inferdyno.decision.gate import Gate
from inferdyno.decision.standing import Field, Standing, survey
from inferdyno.results import CellResult, DeploymentResult
from inferdyno.stats import NOISE, Estimate, Ratio, ratio

_GATED = ("pass", "unverified")


class Recommendation(msgspec.Struct, frozen=True, kw_only=True):
    # One name; several for a tie; none if nothing qualifies.
    deployments: list[str]
    # Those of them whose answers are not known to hold.
    unverified: list[str]
    basis: Literal["cost", "throughput"]
    headline: str
    reasons: list[str]
    caveats: list[str]
    standings: list[Standing]
    excluded: dict[str, str]


def recommend(
    deployments: list[DeploymentResult], cells: list[CellResult], gates: dict[str, Gate]
) -> Recommendation:
    """The cheapest deployment that meets the targets and the gate; unpriced, the fastest."""
    barred = {
        each.name: f"it fails the quality gate: {gates[each.name].reason}"
        for each in deployments
        if gates[each.name].status == "fail"
    }
    field = survey(deployments, cells, barred)
    priced = [each for each in field.standings if each.usd_per_million_output_tokens]
    merit = _tokens_a_dollar if priced else _throughput
    ranked = sorted(priced or field.standings, key=lambda each: -merit(each).value)
    margins = {each.deployment: ratio(merit(ranked[0]), merit(each)) for each in ranked[1:]}
    picks = [each.deployment for each in ranked[:1]]
    picks += [name for name, margin in margins.items() if margin.verdict == "tie"]
    has_targets = any(cell.slo for cell in cells)

    unverified = [
        each.deployment for each in ranked if gates[each.deployment].status == "unverified"
    ]
    marked = {name: f"{name} (quality unverified)" for name in unverified}

    reasons = [_describe(each, has_targets) for each in ranked[:1]]
    unit = "tokens a dollar" if priced else "throughput"
    reasons += [_compare(picks[0], name, margin, unit) for name, margin in margins.items()]
    if field.standings and field.standings[0].deployment not in picks:
        leader = field.standings[0]
        name = marked.get(leader.deployment, leader.deployment)
        reasons.append(f"The highest throughput is that of {name}: {_speed(leader)}.")
    reasons += [_on_quality(name, gates[name]) for name in picks if gates[name].status in _GATED]
    safe = next((each.deployment for each in ranked if each.deployment not in unverified), None)
    if safe and safe not in picks:
        reasons.append(f"The best that needs no further check of its answers is {safe}.")
    return Recommendation(
        deployments=picks,
        unverified=[name for name in picks if name in unverified],
        basis="cost" if priced else "throughput",
        headline=_headline(
            [marked.get(name, name) for name in picks],
            list(margins.values()),
            bool(priced),
            has_targets,
        ),
        reasons=reasons,
        caveats=_caveats(field, deployments) if picks else [],
        standings=[*ranked, *(each for each in field.standings if each not in ranked)],
        excluded=field.excluded,
    )


def _on_quality(name: str, gate: Gate) -> str:
    outcome = "passes the quality gate" if gate.status == "pass" else "is unverified"
    return f"{name} {outcome}: {gate.reason}."


def _throughput(standing: Standing) -> Estimate:
    return standing.output_tokens_per_s


def _tokens_a_dollar(standing: Standing) -> Estimate:
    assert standing.usd_per_million_output_tokens
    return standing.output_tokens_per_s.with_value(1e6 / standing.usd_per_million_output_tokens)


def _headline(picks: list[str], margins: list[Ratio], priced: bool, has_targets: bool) -> str:
    if not picks:
        return "Nothing qualifies."
    merit = "the lowest cost" if priced else "the highest throughput"
    merit += " within the latency targets" if has_targets else ""
    if len(picks) > 1:
        return f"A tie between {', '.join(picks[:-1])} and {picks[-1]} for {merit}."
    if margins and margins[0].interval is None:
        return f"{picks[0]} leads for {merit}, but on too few requests to tell."
    if not margins:
        return f"Ship {picks[0]}: the only {'priced ' if priced else ''}deployment that qualifies."
    return f"Ship {picks[0]}: {merit}."


def _speed(standing: Standing) -> str:
    return f"{standing.output_tokens_per_s.value:,.1f} output tokens/s"


def _describe(standing: Standing, has_targets: bool) -> str:
    text = f"{standing.deployment} gives {_speed(standing)}"
    if cost := standing.usd_per_million_output_tokens:
        text += f" at ${cost:,.{2 if cost >= 0.1 else 4}f} a million"
    text += ", within the targets" if has_targets else ""
    over = "geometric mean of " if len(standing.best_cells) > 1 else ""
    return f"{text} ({over}{', '.join(standing.best_cells)})."


def _compare(winner: str, other: str, margin: Ratio, unit: str) -> str:
    if margin.interval:
        doubt = f"95% interval {margin.interval[0]:.2f} to {margin.interval[1]:.2f}"
    else:
        doubt = f"too few requests for an interval, so cannot tell; under {NOISE:.0%} is a tie"
    ending = ", which does not tell them apart" if margin.verdict == "tie" else ""
    return f"{winner} has {margin.value:.2f} times the {unit} of {other} ({doubt}){ending}."


def _caveats(field: Field, deployments: list[DeploymentResult]) -> list[str]:
    cells = field.cells

    def names(where: Callable[[CellResult], bool]) -> str:
        return ", ".join(dict.fromkeys(cell.deployment for cell in cells if where(cell)))

    gated = any(each.quality_baseline for each in deployments)
    caveats = [] if gated else ["Answer quality was not checked: there is no `quality` block."]
    unpriced = [s.deployment for s in field.standings if not s.usd_per_million_output_tokens]
    if len(unpriced) == len(field.standings):
        caveats.append("No deployment that qualifies has a price, so cost played no part.")
    elif unpriced:
        caveats.append(f"Not ranked by cost, for want of a price: {', '.join(unpriced)}.")
    if not any(cell.slo for cell in cells):
        caveats.append("There are no latency targets (slo), so any latency was accepted.")
    if doubtful := names(lambda cell: not cell.eligible and cell.deployment not in field.excluded):
        caveats.append(f"Cells that failed a check were left out for: {doubtful}.")
    if estimated := names(lambda cell: "tokens_estimated" in cell.warnings):
        caveats.append(f"Token counts are the client's estimates for: {estimated}.")
    if thin := names(lambda c: any(t.target.partition("_")[2] in c.too_few_for for t in c.slo)):
        caveats.append(
            f"Some targets were judged on too few requests for their percentile: {thin}."
        )
    if flattered := names(
        lambda c: any(k.name == "natural_stop" and k.verdict == "warn" for k in c.checks)
    ):
        caveats.append(f"A forced length may flatter the speculation of: {flattered}.")
    if random := [each.name for each in deployments if each.spec.settings.random_weights]:
        caveats.append(f"The weights were random, so no answer is a real one: {', '.join(random)}.")
    if crowded := names(lambda c: any(check.name == "host_unshared" for check in c.checks)):
        caveats.append(f"Measured side by side, sharing the machine's CPUs: {crowded}.")
    if field.left_out_cells:
        caveats.append(f"{field.left_out_cells} cells that not every deployment ran were left out.")
    return caveats
