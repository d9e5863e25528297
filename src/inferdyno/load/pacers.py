"""Load shapes, as pure functions from a load to times in microseconds."""

import math

import numpy as np
from numpy.typing import NDArray

from inferdyno.spec import Load

Times = NDArray[np.int64]

# Slots open this far apart, so that a server never finds a thousand requests in one read.
_STAGGER_US = 75


def slot_openings(load: Load) -> Times:
    """When each slot of a closed loop sends its first request. It is refilled at once."""
    slots = load.concurrency or 1
    step_us = load.ramp * 1e6 / slots if load.ramp else _STAGGER_US
    return (np.arange(slots) * step_us).astype(np.int64)


def scheduled_requests(load: Load) -> int:
    """How many requests an open loop sends."""
    if load.requests:
        return load.requests
    rate, duration, ramp = load.rate or 0.0, load.duration or 0.0, load.ramp or 0.0
    rising = min(ramp, duration)
    during_ramp = rate * rising**2 / (2 * ramp) if ramp else 0.0
    return max(1, math.ceil(during_ramp + rate * (duration - rising) - 1e-9))


def due_times(load: Load, seed: int) -> Times:
    """The absolute schedule of an open loop. It starts at 0 and never waits for a reply."""
    rate, ramp = load.rate or 1.0, load.ramp or 0.0
    positions = _unit_rate_arrivals(load, scheduled_requests(load), seed)
    # The inverse of the expected count of arrivals by each moment.
    seconds = positions / rate + ramp / 2
    rising = seconds < ramp
    seconds[rising] = np.sqrt(2 * ramp * positions[rising] / rate)
    return np.rint(seconds * 1e6).astype(np.int64)


def replayed_times(load: Load, trace_seconds: NDArray[np.float64]) -> Times:
    return np.rint(trace_seconds[: load.requests] / (load.speed or 1) * 1e6).astype(np.int64)


def _unit_rate_arrivals(load: Load, count: int, seed: int) -> NDArray[np.float64]:
    if load.arrivals == "constant" or count == 1:
        return np.arange(count, dtype=np.float64)
    shape = load.burstiness if load.arrivals == "gamma" else 1.0
    positions = np.zeros(count)
    np.cumsum(np.random.default_rng(seed).gamma(shape, size=count - 1), out=positions[1:])
    # Conditioning on the count keeps the bursts, and makes the mean rate the one asked for.
    positions *= (count - 1) / (positions[-1] or 1.0)
    return positions
