"""What each GPU did during a cell, and the energy that a token took."""

from collections import Counter
from statistics import fmean

import msgspec

from inferdyno.metrics.server import Gauge, gauge_of
from inferdyno.metrics.summary import Summary
from inferdyno.records import GpuReading, Reading
from inferdyno.spec import Deployment

_BUSY_UTILIZATION = 0.05
# The driver updates its energy counter about ten times a second.
_SHORTEST_ENERGY_SPAN_US = 2_000_000
FEWEST_READINGS = 2


class GpuFigures(msgspec.Struct, frozen=True, kw_only=True):
    index: int
    readings: int
    # It worked for some of the time in which requests were in flight, and not just once.
    busy: bool
    utilization: Gauge | None
    memory_mib: Gauge | None
    power_w: float | None
    # For each reason, the share of readings at which it held the clock down.
    throttled: dict[str, float] | None
    # The most at any reading.
    other_processes: int | None
    other_memory_mib: float | None


def occupancy(summary: Summary) -> float:
    """At most, the share of the cell for which a request was in flight."""
    in_flight_s = summary.requests.ok * summary.e2e_ms.mean / 1e3 if summary.e2e_ms else 0.0
    return min(1.0, in_flight_s / summary.seconds) if summary.seconds else 0.0


def gpu_figures(repeats: list[list[Reading]], occupied: float) -> list[GpuFigures]:
    runs = [[each for each in run if isinstance(each, GpuReading)] for run in repeats]
    indexes = sorted({each.index for run in runs for each in run})
    return [
        _of_one(index, [[each for each in run if each.index == index] for run in runs], occupied)
        for index in indexes
    ]


def serving_gpus(gpus: list[GpuFigures], deployment: Deployment) -> list[GpuFigures]:
    """Empty where that is not known: an exporter lists its host's other GPUs too."""
    if not deployment.hardware.dcgm or deployment.hardware.gpus or len(gpus) == 1:
        return gpus
    busy = [each for each in gpus if each.busy]
    return next((each for each in (gpus, busy) if len(each) == deployment.claimed_gpus), [])


def joules_per_output_token(gpus: list[GpuFigures], summary: Summary) -> float | None:
    """All that the GPUs drew, prefill and idle time included."""
    powers = [each.power_w for each in gpus]
    if None in powers or not (summary.output_tokens_per_s and any(each.busy for each in gpus)):
        return None
    return sum(filter(None, powers)) / summary.output_tokens_per_s


def _of_one(index: int, runs: list[list[GpuReading]], occupied: float) -> GpuFigures:
    everything = [each for run in runs for each in run]
    during = [each for each in everything if each.moment == "during"]
    reasons = [each.throttled for each in during if each.throttled is not None]
    counts = Counter(reason for held in reasons for reason in held)
    seen = [each for each in everything if each.other_processes is not None]
    others_mib = [each.other_memory_mib for each in seen]
    utilization = gauge_of([each.utilization for each in during])
    return GpuFigures(
        index=index,
        readings=len(during),
        busy=utilization is not None and utilization.mean > _BUSY_UTILIZATION * occupied,
        utilization=utilization,
        memory_mib=gauge_of([each.memory_mib for each in during]),
        power_w=_mean_power_w(runs, during),
        throttled={name: n / len(reasons) for name, n in counts.items()} if reasons else None,
        other_processes=max((each.other_processes or 0 for each in seen), default=None),
        other_memory_mib=(
            max(mib or 0 for mib in others_mib) if seen and None not in others_mib else None
        ),
    )


def _mean_power_w(runs: list[list[GpuReading]], during: list[GpuReading]) -> float | None:
    """By the energy counter where there is one, since it misses nothing between readings."""
    joules = span_us = 0.0
    for run in runs:
        counted = [(r.at_us, r.energy_j) for r in run if r.energy_j and r.moment != "before"]
        if counted:
            span_us += counted[-1][0] - counted[0][0]
            joules += counted[-1][1] - counted[0][1]
    if span_us >= _SHORTEST_ENERGY_SPAN_US and joules > 0:
        return joules / span_us * 1e6
    powers = [each.power_w for each in during if each.power_w is not None]
    return fmean(powers) if len(powers) >= FEWEST_READINGS else None
