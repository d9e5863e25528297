"""The best deployments by one merit: a winner, or a tie."""

from collections.abc import Callable, Collection
from typing import Literal

import msgspec

from inferdyno.decision.standing import Standing
from inferdyno.results.deployments import DeploymentResult
from inferdyno.stats import Estimate, Ratio, ratio

Role = Literal["fleet", "cheapest", "leader", "single"]


class Pick(msgspec.Struct, frozen=True, kw_only=True):
    role: Role
    # Of the role "single".
    accelerator: str | None = None
    deployment: str
    # Those that the measurements cannot tell from it.
    tied_with: list[str]
    # Why it is named before them, if there is a reason.
    preferred_for: Literal["quality", "latency"] | None
    # Its merit over that of each other candidate, the best first.
    margins: dict[str, Ratio]
    reasons: list[str] = []
    caveats: list[str] = []

    @property
    def deployments(self) -> list[str]:
        return [self.deployment, *self.tied_with]


def picks_of(
    standings: list[Standing], deployments: list[DeploymentResult], unverified: Collection[str]
) -> list[Pick]:
    """The first is the recommendation: the cheapest, at the demand if any; or else the fastest."""
    priced = [each for each in standings if each.usd_per_million_output_tokens]
    billed = sorted(
        (e for e in priced if e.usd_per_month), key=lambda e: -_tokens_a_dollar(e).value
    )
    picks = [_pick("fleet", None, billed, _months_a_dollar, unverified)] if billed else []
    picks += [_pick("cheapest", None, priced, _tokens_a_dollar, unverified)] if priced else []
    picks += [_pick("leader", None, standings, _throughput, unverified)] if standings else []
    alone = {each.name: each.accelerator for each in deployments if each.accelerators == 1}
    for kind in dict.fromkeys(alone.get(each.deployment) for each in standings):
        own = [each for each in standings if alone.get(each.deployment) == kind]
        picks += [_pick("single", kind, own, _throughput, unverified)] if kind else []
    return picks


def _pick(
    role: Role,
    accelerator: str | None,
    candidates: list[Standing],
    merit: Callable[[Standing], Estimate],
    unverified: Collection[str],
) -> Pick:
    ranked = sorted(candidates, key=lambda each: -merit(each).value)
    tied = [each for each in ranked if ratio(merit(ranked[0]), merit(each)).verdict == "tie"]
    safe = [each for each in tied if each.deployment not in unverified] or tied
    quickest = next((each for each in safe if _is_quickest(each, safe)), None)
    first = quickest or safe[0]
    return Pick(
        role=role,
        accelerator=accelerator,
        deployment=first.deployment,
        tied_with=[each.deployment for each in tied if each is not first],
        preferred_for=(
            "latency"
            if quickest and len(safe) > 1
            else "quality"
            if len(safe) == 1 < len(tied)
            else None
        ),
        margins={e.deployment: ratio(merit(first), merit(e)) for e in ranked if e is not first},
    )


def _is_quickest(standing: Standing, rivals: list[Standing]) -> bool:
    ours = standing.e2e_ms
    return all(
        ours and each.e2e_ms and ratio(ours, each.e2e_ms).verdict == "lower"
        for each in rivals
        if each is not standing
    )


def _throughput(standing: Standing) -> Estimate:
    return standing.output_tokens_per_s


def _tokens_a_dollar(standing: Standing) -> Estimate:
    assert standing.usd_per_million_output_tokens
    return standing.output_tokens_per_s.with_value(1e6 / standing.usd_per_million_output_tokens)


def _months_a_dollar(standing: Standing) -> Estimate:
    assert standing.usd_per_month
    return Estimate(1 / standing.usd_per_month)
