"""Many runs, in groups that can be compared."""

from collections import defaultdict
from collections.abc import Callable

from inferdyno.decision.curves import Curve
from inferdyno.decision.gate import Gate
from inferdyno.decision.points import Point
from inferdyno.decision.registry import Group
from inferdyno.decision.traits import parameters_of
from inferdyno.reporting.blocks import Block, Charts, Section, Table, tabulate, without_empty
from inferdyno.reporting.model import Report
from inferdyno.reporting.sections.charts import colours_for, frontier_chart, legend_for
from inferdyno.reporting.text import (
    assignments,
    count,
    dollars,
    number,
    requests_of,
    value_of,
)
from inferdyno.results.deployments import DeploymentResult

_MOST_CHARTS = 200


def is_registry(report: Report) -> bool:
    return len(report.folders) > 1 or any(each.run_id for each in report.cells)


def registry(report: Report, drawn: bool = False) -> Section:
    deployments = {each.name: each for each in report.deployments}
    curves: dict[tuple[str, int], list[Curve]] = defaultdict(list)
    for curve in report.curves:
        curves[curve.deployment, curve.scenario].append(curve)
    parts: list[Block] = []
    for group in sorted(report.groups, key=lambda each: -len(each.deployments)):
        own = [curve for name in group.deployments for curve in curves[name, group.scenario]]
        points = [point for curve in own for point in curve.points]
        blocks: list[Block] = [_table(group, points, deployments, report.gates)]
        if drawn and len(parts) < _MOST_CHARTS and group.frontier and group.frontier.marks[1:]:
            marks = sorted(group.frontier.marks, key=lambda each: not each.efficient)
            colours = colours_for([each.deployment for each in marks])
            chart = frontier_chart(group.frontier, colours, report.slo)
            blocks.insert(0, Charts([chart], legend_for(group.deployments, colours)))
        parts.append(Section(_title(group, own[0]), blocks))
    return Section("Runs", without_empty(parts), anchor="registry")


def _title(group: Group, curve: Curve) -> str:
    revision = f" at {group.revision[:12]}" if group.revision else ""
    model = (group.model or "an unstated model") + revision
    requests = f"{requests_of(curve.shape, curve.groups)}, {curve.cache} cache"
    return f"{model} on {group.hardware or 'unstated hardware'}: {requests}"


def _table(
    group: Group,
    points: list[Point],
    deployments: dict[str, DeploymentResult],
    gates: dict[str, Gate],
) -> Table:
    marks = group.frontier.marks if group.frontier else []
    efficient = {(each.deployment, each.test) for each in marks if each.efficient}
    parameters = {name: assignments(parameters_of(deployments[name])) for name in group.deployments}

    def is_efficient(point: Point) -> bool:
        return (point.deployment, point.test) in efficient

    def status(point: Point) -> str:
        if not point.eligible:
            return f"not eligible: {point.why_not}"
        if gates[point.deployment].status == "fail":
            return "fails the quality gate"
        source = deployments[point.deployment].source
        remarks = ", misses a target" * (not point.sustained) + ", imported" * (
            source == "imported"
        )
        return ("frontier" if is_efficient(point) else "eligible") + remarks

    def run(point: Point) -> str:
        own = deployments[point.deployment]
        return point.run_id or (
            own.name if own.name.startswith(f"{own.run}/") else f"{own.run}/{own.name}"
        )

    columns: dict[str, Callable[[Point], str | None]] = {
        "run": run,
        "runtime": lambda p: deployments[p.deployment].engine,
        "load": lambda p: p.load.label,
        "requests/s": lambda p: value_of(p.requests_per_s),
        "output tok/s": lambda p: value_of(p.output_tokens_per_s),
        "p95, ms|TTFT": lambda p: number(p.latency("ttft_p95")),
        "p95, ms|TPOT": lambda p: number(p.latency("tpot_p95")),
        "p95, ms|E2E": lambda p: number(p.latency("e2e_p95")),
        "$/M tok": lambda p: dollars(p.usd_per_million_output_tokens),
        "failures": lambda p: count(p.failed),
        "status": status,
        "parameters": lambda p: parameters[p.deployment],
    }
    shared = set(parameters.values())
    note = f"Parameters of all: {shared.pop()}" if len(shared) == 1 and any(shared) else ""
    return tabulate(
        "",
        sorted(points, key=lambda each: (not is_efficient(each), not each.eligible)),
        {name: text for name, text in columns.items() if not (note and name == "parameters")},
        labels=("run", "runtime", "load"),
        prose=("status", "parameters"),
        tone=lambda p: "good" if is_efficient(p) else "" if p.eligible else "bad",
        note=note,
    )
