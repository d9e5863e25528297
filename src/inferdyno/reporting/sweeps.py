"""Curves as text: pooled prompt groups, multipliers, knee, wall and capacity."""

from inferdyno.decision.curves import Curve
from inferdyno.reporting.table import UNDEFINED, margin, number
from inferdyno.stats import Estimate

POOLED_TITLE = "All prompt groups together: means in ms, and tokens/s over all their time"
POOLED_HEADINGS = ("deployment", "test", "TTFT", "TPOT", "E2E", "output tok/s", "groups' mean")


def pooled_rows(curves: list[Curve]) -> list[list[str]]:
    return [
        [
            curve.deployment,
            f"{curve.workload} {curve.cache} {point.load.label}",
            *map(
                _with_margin,
                (point.ttft_ms, point.tpot_ms, point.e2e_ms, point.output_tokens_per_s),
            ),
            number(point.mean_of_groups_tokens_per_s),
        ]
        for curve in curves
        if curve.groups > 1
        for point in curve.points
    ]


def scaling_lines(curves: list[Curve]) -> list[str]:
    return [
        _scaling(curve) for curve in curves if len(curve.points) > 1 or curve.points[0].load.search
    ]


def _scaling(curve: Curve) -> str:
    top = curve.points[-1].load
    steps = [f"{p.multiplier:.2f}x at {p.load.label}" for p in curve.points if p.multiplier]
    findings = [] if top.search or not steps else [f"throughput {', '.join(steps)}"]
    findings += [f"knee at {curve.knee}"] if curve.knee else []
    findings.append(f"wall at {curve.wall}" if curve.wall else f"no wall up to {top.label}")
    if curve.capacity:
        more = ", the highest tried" if curve.capacity == top.label else ""
        findings.append(f"meets the targets up to {curve.capacity}{more}")
    elif top.search:
        findings.append("meets the targets at no load tried")
    return f"{curve.deployment}, {curve.workload} {curve.cache}: {'; '.join(findings)}"


def _with_margin(estimate: Estimate | None) -> str:
    if estimate is None:
        return UNDEFINED
    return number(estimate.value) + (f" ±{margin(estimate)}" if estimate.interval else "")
