"""Enough of a cell's samples to draw them, and to pool them with another cell's."""

import msgspec
import numpy as np

from inferdyno.metrics.columns import Columns
from inferdyno.records import GpuReading, Reading, ServerReading
from inferdyno.stats import Values, quantiles

_POINTS = 101
# Pooled percentiles are exact up to this many requests a group, and within 0.05% of rank beyond.
_POINTS_TO_POOL = 2001
_REQUESTS_DRAWN = 80
_READINGS_DRAWN = 80
_IDLE_UTILIZATION = 0.05

Series = list[tuple[float, float]]


class Sketch(msgspec.Struct, frozen=True):
    # For each figure: its values in order, or evenly spaced quantiles of them.
    values: dict[str, list[float]]
    # Seconds at which it was sent, had its first token and ended; and whether it succeeded.
    requests: list[tuple[float, float, float, bool]]
    # What the server and its GPUs reported, by the second.
    readings: dict[str, Series] = {}


def sketch_of(samples: Columns, ordered: dict[str, Values], to_pool: bool) -> Sketch:
    """`ordered` has each figure's sorted values. Requests come from the first repeat."""
    most = _POINTS_TO_POOL if to_pool else _POINTS
    first_repeat = np.flatnonzero(samples.repeat == 0)
    drawn = first_repeat[:: -(-len(first_repeat) // _REQUESTS_DRAWN) or 1]
    drawn = drawn[np.argsort(samples.sent_us[drawn])]
    ended = samples.ended_us[drawn]
    moments = (samples.sent_us[drawn], np.fmin(samples.first_token_us[drawn], ended), ended)
    return Sketch(
        {
            name: (each if len(each) <= most else quantiles(each, np.linspace(0, 1, most))).tolist()
            for name, each in ordered.items()
            if len(each)
        },
        list(zip(*((m / 1e6).tolist() for m in moments), samples.ok[drawn].tolist(), strict=True)),
    )


def series_of(readings: list[Reading]) -> dict[str, Series]:
    """GPU load is the mean of the GPUs that ever worked."""
    during = [each for each in readings if each.moment == "during"]
    server = [each for each in during if isinstance(each, ServerReading)]
    series = {
        name: [(r.at_us / 1e6, value) for r in server if (value := getattr(r, name)) is not None]
        for name in ("running", "waiting", "kv_used")
    }
    loads: dict[int, Series] = {}
    for each in during:
        if isinstance(each, GpuReading) and each.utilization is not None:
            loads.setdefault(each.index, []).append((each.at_us / 1e6, each.utilization))
    worked = [own for own in loads.values() if max(v for _, v in own) > _IDLE_UTILIZATION]
    series["gpu"] = [
        (together[0][0], sum(value for _, value in together) / len(together))
        for together in zip(*(worked or loads.values()), strict=False)
    ]
    return {
        name: points[:: -(-len(points) // _READINGS_DRAWN)]
        for name, points in series.items()
        if points
    }
