"""How much one replica should be given, and when to add another."""

import math

import msgspec

from inferdyno.decision.curves import Curve
from inferdyno.decision.points import Point
from inferdyno.spec import Slo

# The rest is for what arrives while a new replica starts.
_USUAL_SHARE_OF_THE_CAP = 0.8
# An autoscaler takes replicas away only when latency is clearly under its threshold.
_ABOVE_AN_IDLE_REPLICA = 1.25


class ScalingAdvice(msgspec.Struct, frozen=True, kw_only=True):
    deployment: str
    # The measurement that it rests on.
    test: str
    reason: str
    max_concurrency: int
    target_concurrency: int
    # Above this, add replicas. None where even an idle one is about as slow.
    e2e_p95_ms: float | None


def scaling_advice(curves: list[Curve], slo: Slo) -> list[ScalingAdvice]:
    advice = (_advise(curve, slo) for curve in curves if curve.ranked)
    return [each for each in advice if each]


def _advise(curve: Curve, slo: Slo) -> ScalingAdvice | None:
    """The lower of the wall and the highest load that meets the targets."""
    limits = [
        p for p in curve.points if p.load.label in (curve.wall, curve.capacity) and p.sustained
    ]
    if not limits or not (cap := _in_flight(point := limits[0])):
        return None
    if point.load.label == curve.wall:
        reason = "past it only latency grows, or requests are dropped"
    elif point is curve.points[-1]:
        reason = "it meets the targets, and no higher load was tried"
    else:
        reason = "it is the highest load that meets the targets"
    idle_ms, full_ms = (each.latency("e2e_p95") for each in (curve.points[0], point))
    threshold_ms = None
    if idle_ms and full_ms:
        threshold_ms = max(full_ms, _ABOVE_AN_IDLE_REPLICA * idle_ms)
        threshold_ms = threshold_ms if threshold_ms <= 1e3 * slo.get("e2e_p95", math.inf) else None
    return ScalingAdvice(
        deployment=curve.deployment,
        test=point.test,
        reason=reason,
        max_concurrency=cap,
        target_concurrency=max(1, math.floor(_USUAL_SHARE_OF_THE_CAP * cap)),
        e2e_p95_ms=threshold_ms,
    )


def _in_flight(point: Point) -> int | None:
    """At a rate, by Little's law."""
    if point.load.concurrency or not (point.requests_per_s and point.e2e_ms):
        return point.load.concurrency
    return max(1, round(point.requests_per_s.value * point.e2e_ms.value / 1e3))
