"""Curves as text: pooled prompt groups, multipliers, knee, wall, capacity and frontier."""

from collections.abc import Callable

from inferdyno.decision.caveats import listed
from inferdyno.decision.curves import Curve
from inferdyno.decision.frontier import Frontier
from inferdyno.decision.points import Point
from inferdyno.reporting.blocks import Line, Lines, Table, tabulate
from inferdyno.reporting.text import figure_name, margin, number, value_of
from inferdyno.stats import Estimate


def pooled_table(curves: list[Curve]) -> Table:
    columns: dict[str, Callable[[Point], str]] = {
        "deployment": lambda p: p.deployment,
        "test": lambda p: p.test,
        "TTFT": lambda p: _with_margin(p.ttft_ms),
        "TPOT": lambda p: _with_margin(p.tpot_ms),
        "E2E": lambda p: _with_margin(p.e2e_ms),
        "output tok/s": lambda p: _with_margin(p.output_tokens_per_s),
        "groups' mean": lambda p: number(p.mean_of_groups_tokens_per_s),
    }
    return tabulate(
        "All prompt groups together: means in ms, and tokens/s over all their time",
        [point for curve in curves if curve.groups > 1 for point in curve.points],
        columns,
        labels=("deployment", "test"),
    )


def scaling_lines(curves: list[Curve]) -> Lines:
    return Lines([Line(_scaling(curve)) for curve in _swept(curves)])


def scaling_table(curves: list[Curve]) -> Table:
    def multiplier(label: str) -> Callable[[Curve], str | None]:
        return lambda curve: next(
            (
                f"{p.multiplier:.2f}×"
                for p in curve.points
                if p.load.label == label and p.multiplier
            ),
            None,
        )

    swept = _swept(curves)
    loads = sorted(
        (p.load for c in swept for p in c.points if not p.load.search), key=lambda e: e.level
    )
    columns: dict[str, Callable[[Curve], str | None]] = {
        "deployment": lambda c: c.deployment,
        **{
            f"throughput over the baseline's|{each.label}": multiplier(each.label) for each in loads
        },
        "knee": lambda c: c.knee,
        "wall": lambda c: c.wall or "not reached",
        "meets the targets up to": lambda c: c.capacity,
    }
    return tabulate(
        "", swept, columns, labels=("deployment", "knee", "wall", "meets the targets up to")
    )


def frontier_lines(frontiers: list[Frontier]) -> Lines:
    """For each workload, the first: of throughput, by the wait for the first token."""
    lines = []
    for frontier in {each.scenario: each for each in reversed(frontiers)}.values():
        several = len({mark.deployment for mark in frontier.marks}) > 1
        names = [f"{m.deployment} " * several + m.load for m in frontier.marks if m.efficient]
        axes = f"{figure_name(frontier.merit)} by {figure_name(frontier.latency)}"
        workload = frontier.marks[0].test.removesuffix(f" {frontier.marks[0].load}")
        lines.append(Line(f"Frontier of {workload} ({axes}): {listed(names)}"))
    return Lines(lines[::-1])


def _swept(curves: list[Curve]) -> list[Curve]:
    return [each for each in curves if len(each.points) > 1 or each.points[0].load.search]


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
    return f"Scaling: {curve.deployment}, {curve.workload} {curve.cache}: {'; '.join(findings)}"


def _with_margin(estimate: Estimate | None) -> str:
    return value_of(estimate) + (f" ±{margin(estimate)}" if estimate and estimate.interval else "")
