"""The figures of a cell as a whole: its rates, and the load that it really carried."""

import msgspec
import numpy as np

from inferdyno.metrics.columns import Columns
from inferdyno.metrics.latency import first_arrival_tokens
from inferdyno.spec import Load
from inferdyno.stats import Values

_FEWEST_REQUESTS_FOR_A_TREND = 20
_GROWING = 1.5


class Steady(msgspec.Struct, frozen=True):
    """Rates while the load was full: without the filling and the draining."""

    seconds: float
    output_tokens_per_s: float
    requests_per_s: float


class Achieved(msgspec.Struct, frozen=True):
    peak_concurrency: int
    # While there were still requests to send.
    mean_concurrency: float | None
    scheduled_rate: float | None
    rate: float | None
    # At a steady rate, latency kept rising: the server was falling behind.
    queue_growing: bool = False


def total_seconds(samples: Columns) -> float:
    return float(samples.ended_us.max() - samples.sent_us.min()) / 1e6 if len(samples) else 0.0


def steady_state(samples: Columns, load: Load) -> Steady | None:
    """From the first success, or the ramp's end, to the last send."""
    ok = samples.ok
    if not ok.any():
        return None
    start = max(float(samples.ended_us[ok].min()), (load.ramp or 0) * 1e6)
    end = _load_begins_to_drain_us(samples)
    # Over less than one request's life, the figure would depend on where the window fell.
    if end - start < max(1.0, float((samples.ended_us - samples.sent_us)[ok].mean())):
        return None
    first = np.fmin(samples.first_token_us, samples.finished_us)[ok]
    last = np.fmin(samples.last_token_us, samples.finished_us)[ok]
    at_first = np.nan_to_num(first_arrival_tokens(samples))[ok]
    tokens = (at_first * ((first > start) & (first <= end))).sum()
    tokens += (
        (samples.output_tokens[ok] - at_first) * _share_within(first, last, start, end)
    ).sum()
    requests = _share_within(samples.sent_us[ok], samples.ended_us[ok], start, end).sum()
    seconds = (end - start) / 1e6
    return Steady(seconds, float(tokens) / seconds, float(requests) / seconds)


def achieved_load(samples: Columns, load: Load) -> Achieved:
    if not len(samples):
        return Achieved(0, None, None, None)
    sends, ends = np.sort(samples.sent_us), np.sort(samples.ended_us)
    in_flight = np.arange(1, len(sends) + 1) - np.searchsorted(ends, sends, side="right")
    # A closed loop is full from its last slot's first send.
    start = max(float(sends[min(load.concurrency or 1, len(sends)) - 1]), (load.ramp or 0) * 1e6)
    end = _load_begins_to_drain_us(samples)
    busy_us = (samples.ended_us.clip(start, end) - samples.sent_us.clip(start, end)).sum()
    opening = samples.turn == 0
    return Achieved(
        peak_concurrency=max(1, int(in_flight.max())),
        mean_concurrency=float(busy_us) / (end - start) if end > start else None,
        scheduled_rate=_rate_of(samples.due_us[opening], samples.due_us[opening]),
        rate=_rate_of(samples.sent_us[opening], samples.due_us[opening]),
        queue_growing=bool(load.rate and not (load.ramp or load.speed)) and _latency_rises(samples),
    )


def _latency_rises(samples: Columns) -> bool:
    """The last quarter against the second, since the first finds an empty server."""
    opening = samples.ok & (samples.turn == 0)
    latencies = (samples.ended_us - samples.due_us)[opening][np.argsort(samples.due_us[opening])]
    if len(latencies) < _FEWEST_REQUESTS_FOR_A_TREND:
        return False
    _, second, _, last = np.array_split(latencies, 4)
    # The quickest of the late ones, so that a few long answers are not taken for a queue.
    return bool(np.median(last) > _GROWING * np.median(second) and last.min() > np.median(second))


def _load_begins_to_drain_us(samples: Columns) -> float:
    """The last send of whichever worker ran out of requests first."""
    workers = range(int(samples.worker.max()) + 1)
    sends = (
        samples.sent_us[(samples.worker == worker) & (samples.turn == 0)] for worker in workers
    )
    return float(min((each.max() for each in sends if len(each)), default=0))


def _rate_of(moments_us: Values, due_us: Values) -> float | None:
    span_s = float(moments_us.max() - due_us.min()) / 1e6
    return (len(moments_us) - 1) / span_s if span_s > 0 and len(moments_us) > 1 else None


def _share_within(starts: Values, ends: Values, start: float, end: float) -> Values:
    """How much of each stretch lies in the window. An instant counts as a microsecond."""
    starts = np.minimum(starts, ends - 1)
    share: Values = (ends.clip(start, end) - starts.clip(start, end)) / (ends - starts)
    return share
