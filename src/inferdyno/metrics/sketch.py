"""Enough of a cell's samples to draw them, and to pool them with another cell's."""

from collections.abc import Sequence

import msgspec
import numpy as np

from inferdyno.metrics.columns import Columns
from inferdyno.records import GpuReading, Reading, ServerReading
from inferdyno.stats import Values, quantiles

_SHARES = np.linspace(0, 1, 101)
# Pooled percentiles are exact up to this many requests a group, and within 0.05% of rank beyond.
_SHARES_TO_POOL = np.linspace(0, 1, 2001)
_REQUESTS_DRAWN = 80
_READINGS_DRAWN = 80
_IDLE_UTILIZATION = 0.05

Series = Sequence[tuple[float, float]]


class Sketch(msgspec.Struct, frozen=True):
    """In tuples, which the garbage collector need not walk: a report holds millions of values."""

    # For each figure: its values in order, or evenly spaced quantiles of them.
    values: dict[str, tuple[float, ...]]
    # Seconds at which it was sent, had its first token and ended; and whether it succeeded.
    requests: tuple[tuple[float, float, float, bool], ...]
    # What the server and its GPUs reported, by the second.
    readings: dict[str, Series] = {}


def sketch_of(samples: Columns, ordered: dict[str, Values], to_pool: bool) -> Sketch:
    """`ordered` has each figure's sorted values. Requests come from the first repeat."""
    shares = _SHARES_TO_POOL if to_pool else _SHARES
    first_repeat = np.flatnonzero(samples.repeat == 0)
    drawn = first_repeat[:: -(-len(first_repeat) // _REQUESTS_DRAWN) or 1]
    drawn = drawn[np.argsort(samples.sent_us[drawn])]
    ended = samples.ended_us[drawn]
    moments = (samples.sent_us[drawn], np.fmin(samples.first_token_us[drawn], ended), ended)
    return Sketch(
        {
            name: tuple((each if len(each) <= len(shares) else quantiles(each, shares)).tolist())
            for name, each in ordered.items()
            if len(each)
        },
        tuple(zip(*((m / 1e6).tolist() for m in moments), samples.ok[drawn].tolist(), strict=True)),
    )


def series_of(readings: list[Reading]) -> dict[str, Series]:
    """GPU load is the mean of the GPUs that ever worked."""
    during = [each for each in readings if each.moment == "during"]
    server = [each for each in during if isinstance(each, ServerReading)]
    series = {name: _thinned(_points(server, name)) for name in ("running", "waiting", "kv_used")}
    gpus = [
        each for each in during if isinstance(each, GpuReading) and each.utilization is not None
    ]
    loads = [
        _points([each for each in gpus if each.index == index], "utilization")
        for index in dict.fromkeys(each.index for each in gpus)
    ]
    worked = [own for own in loads if max(v for _, v in own) > _IDLE_UTILIZATION] or loads
    series["gpu"] = _thinned(worked[0] if len(worked) == 1 else _means(worked))
    return {name: points for name, points in series.items() if points}


def _points(readings: Sequence[Reading], name: str) -> Series:
    return [(r.at_us / 1e6, value) for r in readings if (value := getattr(r, name)) is not None]


def _means(several: list[Series]) -> Series:
    return [
        (together[0][0], sum(value for _, value in together) / len(together))
        for together in zip(*several, strict=False)
    ]


def _thinned(points: Series) -> Series:
    return tuple(points[:: -(-len(points) // _READINGS_DRAWN) or 1])
