"""Latency targets. They count from when a request was due, and a failure misses them."""

import math
from collections.abc import Mapping

import msgspec
import numpy as np

from inferdyno.metrics import latency
from inferdyno.metrics.columns import Columns, Mask
from inferdyno.spec import Slo
from inferdyno.stats import PERCENTILES, Percentiles, Values, describe

# Stands for a failed request's latency; interpolating with infinity would give NaN.
_ENDLESS_MS = 1e100
# Up to this share of requests may lack a figure, as when two tokens met in one read.
_NEGLIGIBLE_SHARE = 0.05


class TargetResult(msgspec.Struct, frozen=True):
    target: str
    limit_ms: float
    # Null where failures decide it, or the figure cannot be measured.
    measured_ms: float | None
    met: bool


def judge_targets(samples: Columns, slo: Slo) -> tuple[list[TargetResult], Mask]:
    """Each target's verdict, and which requests were within every limit."""
    results, good = [], samples.ok.copy()
    for target, limit_s in slo.items():
        figure, _, statistic = target.partition("_")
        values, applies = _latencies(samples, figure)
        values = np.where(samples.ok, values, _ENDLESS_MS)
        unmeasured = np.isnan(values) & applies
        if unmeasured.sum() > _NEGLIGIBLE_SHARE * applies.sum():
            values[unmeasured] = _ENDLESS_MS
        limit_ms = limit_s * 1e3
        good &= ~applies | (values <= limit_ms)
        distribution = describe(values[applies])
        measured = getattr(distribution, statistic) if distribution else math.nan
        # A figure that should exist and was not measured is no proof of meeting the target.
        met = measured <= limit_ms or (bool(len(samples)) and not applies.any())
        shown = measured if measured < math.sqrt(_ENDLESS_MS) else None
        results.append(TargetResult(target, limit_ms, shown, met))
    return results, good


def judge_published(
    figures: Mapping[str, Percentiles], slo: Slo, one_token: bool
) -> list[TargetResult]:
    """Where a percentile was not published, a higher one within the limit proves it."""
    results = []
    for target, limit_s in slo.items():
        figure, _, statistic = target.partition("_")
        known, limit_ms = figures.get(f"{figure}_ms"), limit_s * 1e3
        higher = [] if statistic == "mean" else [name for name in PERCENTILES if name > statistic]
        bounds = [getattr(known, name, None) for name in (statistic, *higher)]
        met = any(each is not None and each <= limit_ms for each in bounds)
        results.append(
            TargetResult(target, limit_ms, bounds[0], met or (one_token and figure == "tpot"))
        )
    return results


def _latencies(samples: Columns, figure: str) -> tuple[Values, Mask]:
    """The values, and the requests to which a target on them applies."""
    if figure == "tpot":
        only_one_token = (samples.output_tokens <= 1) | (
            (samples.output_tokens == 2) & (samples.chunks == 1)
        )
        return latency.tpot_ms(samples), ~(samples.ok & only_one_token)
    values = latency.ttft_ms(samples) if figure == "ttft" else latency.e2e_ms(samples)
    return latency.from_due_ms(samples, values), np.ones(len(samples), np.bool_)
