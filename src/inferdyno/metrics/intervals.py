"""The headline figures with their errors.

Requests in flight together rise and fall together, so they are not independent samples.
Batches are: whole repeats where there are several, and otherwise runs of whole waves.
"""

import numpy as np
from numpy.typing import NDArray

from inferdyno.metrics import latency, traffic
from inferdyno.metrics.columns import Columns
from inferdyno.stats import Estimate, Values, ratio_from_batches

_MOST_BATCHES = 20


def estimate_figures(samples: Columns, wave: int, ran_to_plan: bool = False) -> dict[str, Estimate]:
    """Throughput, and the mean of each latency, where they exist.

    The first wave meets an empty server, and so differs from the rest in every run alike. If
    the cell `ran_to_plan` that is part of the figure. If it stopped early, it is error.
    """
    if not samples.ok.any():
        return {}
    batch, count = _batches(samples, wave)
    skip = int(ran_to_plan and wave > 1 and count > 2 and not samples.repeat.any())

    def with_error(value: float, amounts: Values, sizes: Values) -> Estimate:
        return ratio_from_batches(value, amounts[skip:], sizes[skip:])

    def totals(values: Values) -> Values:
        return np.bincount(batch, values, count + 1)[:count].astype(np.float64)

    if not samples.repeat.any() and np.isnan(samples.due_us).all():
        # By Little's law a closed loop's time is its requests' time over its slots. That does
        # not depend on which side of a batch's edge a group of requests happened to end.
        spans_us = totals(samples.ended_us - samples.sent_us)
    else:
        ends_us = np.zeros(count + 1)
        np.maximum.at(ends_us, batch, samples.ended_us)
        spans_us = np.diff(ends_us[:count], prepend=samples.sent_us.min())
    tokens = samples.output_tokens * samples.ok
    estimates = {}
    if seconds := traffic.total_seconds(samples):
        rate = float(tokens.sum()) / seconds
        estimates["output_tokens_per_s"] = with_error(rate, totals(tokens), spans_us)
    for figure in (latency.ttft_ms, latency.tpot_ms, latency.e2e_ms):
        values = figure(samples)
        known = samples.ok & (values > 0)
        if known.any():
            sums, counts = totals(np.where(known, values, 0)), totals(known.astype(np.float64))
            estimates[figure.__name__] = with_error(float(values[known].mean()), sums, counts)
    return estimates


def _batches(samples: Columns, wave: int) -> tuple[NDArray[np.intp], int]:
    """Each request's batch, and their number. What is left over is in one batch more."""
    if samples.repeat.any():
        return samples.repeat.astype(np.intp), int(samples.repeat.max()) + 1
    size = wave * max(1, -(-len(samples) // (wave * _MOST_BATCHES)))
    batch = np.empty(len(samples), np.intp)
    batch[np.argsort(samples.ended_us)] = np.arange(len(samples)) // size
    return batch, len(samples) // size
