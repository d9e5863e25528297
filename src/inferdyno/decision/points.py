"""One deployment at one load on one workload, with its prompt groups pooled."""

from statistics import fmean

import msgspec

from inferdyno.decision.limits import mean_lengths
from inferdyno.results.cells import CellResult
from inferdyno.spec import Load
from inferdyno.stats import (
    PERCENTILE_SHARES,
    PERCENTILES,
    Distribution,
    Estimate,
    Percentiles,
    estimate,
    percentile_errors,
    pooled_quantiles,
    weighted_mean,
)

FIGURES = ("ttft_ms", "tpot_ms", "e2e_ms", "decode_tokens_per_s", "prefill_tokens_per_s")
_CLIENT_CHECKS = ("load_reached", "client_kept_up")


class Point(msgspec.Struct, frozen=True, kw_only=True):
    """Each group weighs the same, as if all had sent the same number of requests."""

    deployment: str
    # Its workload, cache mode and load.
    test: str
    # The same for all points of a report that sent the same prompts in the same cache mode.
    scenario: int
    load: Load
    run_id: str | None
    ok: int | None
    failed: int | None
    # All output tokens over all time.
    output_tokens_per_s: Estimate | None
    requests_per_s: Estimate | None
    # The plain mean of the groups' rates, which short prompts dominate. For comparison only.
    mean_of_groups_tokens_per_s: float | None
    input_tokens_a_request: float | None
    usd_per_million_output_tokens: float | None
    # Means.
    ttft_ms: Estimate | None
    tpot_ms: Estimate | None
    e2e_ms: Estimate | None
    percentiles: dict[str, Percentiles]
    # Relative standard errors, by names such as ttft_p95. Empty for an import.
    latency_errors: dict[str, float]
    eligible: bool
    # Eligible, within the targets and keeping up, in every group.
    sustained: bool
    why_not: str | None
    client_limited: bool
    # Throughput over the baseline's.
    multiplier: float | None = None

    @property
    def failed_share(self) -> float:
        return self.failed / (self.failed + (self.ok or 0)) if self.failed else 0.0

    @property
    def tokens_a_dollar(self) -> Estimate | None:
        rate, usd = self.output_tokens_per_s, self.usd_per_million_output_tokens
        return rate.with_value(1e6 / usd) if rate and usd else None

    @property
    def key(self) -> TestKey:
        """Two searches are the same test, whichever levels each came to try."""
        level = None if self.load.search else self.load.level
        return self.scenario, self.load.without_level(), level

    def latency(self, target: str) -> float | None:
        """As in ttft_p95."""
        figure, _, statistic = target.partition("_")
        return getattr(self.percentiles.get(f"{figure}_ms"), statistic, None)

    def latency_estimate(self, target: str) -> Estimate | None:
        """A percentile is known no better than the mean, whose error counts drift too."""
        mean: Estimate | None = getattr(self, f"{target.partition('_')[0]}_ms")
        if not (value := self.latency(target)):
            return None
        if not mean or mean.relative_error is None:
            return Estimate(value)
        error = max(mean.relative_error, self.latency_errors.get(target, 0))
        return estimate(value, error, mean.degrees_of_freedom)


TestKey = tuple[int, Load, float | None]


def pool(groups: list[CellResult], scenario: int) -> Point:
    first, cell = groups[0], groups[0].cell
    tokens_per_s, requests_per_s = _rates(groups)
    counts = [each.requests for each in groups]
    failed = sum(n.failed or 0 for n in counts) if first.requests.failed is not None else None
    checks = [check for each in groups for check in each.checks if check.verdict == "fail"]
    inputs = [tokens for each in groups if (tokens := mean_lengths(each)[0])]
    usd, own_rate = first.usd_per_million_output_tokens, first.output_tokens_per_s
    return Point(
        deployment=first.deployment,
        test=cell.test,
        scenario=scenario,
        load=cell.load,
        run_id=first.run_id,
        ok=sum(n.ok or 0 for n in counts) if first.requests.ok is not None else None,
        failed=failed,
        output_tokens_per_s=tokens_per_s,
        requests_per_s=requests_per_s,
        mean_of_groups_tokens_per_s=(
            fmean(each.output_tokens_per_s or 0 for each in groups) if cell.group else None
        ),
        input_tokens_a_request=fmean(inputs) if len(inputs) == len(groups) else None,
        usd_per_million_output_tokens=(
            usd * (own_rate / tokens_per_s.value) if usd and own_rate and tokens_per_s else None
        ),
        ttft_ms=_mean(groups, "ttft_ms"),
        tpot_ms=_mean(groups, "tpot_ms"),
        e2e_ms=_mean(groups, "e2e_ms"),
        percentiles={name: found for name in FIGURES if (found := _percentiles(groups, name))},
        latency_errors=_latency_errors(groups),
        eligible=not checks,
        sustained=all(each.sustained for each in groups),
        why_not=_why_not(groups),
        client_limited=not failed and any(check.name in _CLIENT_CHECKS for check in checks),
    )


def _rates(groups: list[CellResult]) -> tuple[Estimate | None, Estimate | None]:
    """Of tokens and of requests."""
    rates = [each.intervals.get("output_tokens_per_s") for each in groups]
    if len(groups) == 1:
        rate, requests = rates[0], groups[0].requests_per_s
        return rate, (rate or Estimate(requests)).with_value(requests) if requests else None
    paces = [
        (rate.value / each.requests_per_s, rate.inverse())
        for each, rate in zip(groups, rates, strict=True)
        if rate and each.requests_per_s
    ]
    if len(paces) < len(groups):
        return None, None
    rate = weighted_mean(paces).inverse()
    return rate, rate.with_value(rate.value / fmean(tokens for tokens, _ in paces))


def _mean(groups: list[CellResult], figure: str) -> Estimate | None:
    estimates = [each.intervals.get(figure) for each in groups]
    if len(groups) == 1:
        return estimates[0]
    return weighted_mean([(1.0, each) for each in estimates if each]) if all(estimates) else None


def _percentiles(groups: list[CellResult], figure: str) -> Percentiles | None:
    own = [getattr(each, figure) for each in groups]
    if len(groups) == 1 or not all(own):
        return own[0] if len(groups) == 1 else None
    values = [each.sketch.values[figure] for each in groups if each.sketch]
    return Distribution(fmean(d.mean for d in own), *pooled_quantiles(values, PERCENTILE_SHARES))


def _latency_errors(groups: list[CellResult]) -> dict[str, float]:
    errors: dict[str, float] = {}
    count = sum(each.requests.ok or 0 for each in groups)
    for figure in ("ttft", "tpot", "e2e"):
        values = [each.sketch.values.get(f"{figure}_ms", ()) for each in groups if each.sketch]
        if values and all(values):
            names = (f"{figure}_{name}" for name in PERCENTILES)
            errors.update(zip(names, percentile_errors(values, count), strict=True))
    return errors


def _why_not(groups: list[CellResult]) -> str | None:
    for result in groups:
        for check in result.checks:
            if check.verdict == "fail":
                return f"at {result.cell.label}, {check.reason}"
    if (late := next((each for each in groups if not each.sustained), None)) is None:
        return None
    misses = "; ".join(
        f"{target.target} is not known"
        if target.measured_ms is None
        else f"{target.target} is {target.measured_ms:,.1f} ms against {target.limit_ms:g} ms"
        for target in late.slo
        if not target.met
    )
    return f"at {late.cell.label}, {misses or 'its queue grew'}"
