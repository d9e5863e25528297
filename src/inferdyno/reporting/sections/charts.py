"""Frontiers, curves and distributions, drawn."""

from itertools import pairwise

import numpy as np

from inferdyno.decision.curves import Curve
from inferdyno.decision.frontier import Frontier, latencies_to_show
from inferdyno.decision.points import Point
from inferdyno.reporting import svg
from inferdyno.reporting.blocks import Chart, Charts, Section, without_empty
from inferdyno.reporting.model import Report
from inferdyno.reporting.sections.cells import title_of
from inferdyno.reporting.sections.curves import scaling_table
from inferdyno.reporting.svg import Dot, Rule, Stroke
from inferdyno.reporting.text import figure_name, number
from inferdyno.results.cells import CellResult
from inferdyno.spec import Slo
from inferdyno.stats import PERCENTILE_SHARES, PERCENTILES, pooled_quantiles

Colours = dict[str, str]
_COLOURS = 10
_OTHERS = "others"
_SHARES = np.linspace(0, 1, 51)


def charts(report: Report) -> Section:
    """For each workload that was swept or ranked."""
    advice = report.recommendation
    ranked = [each.deployment for each in advice.standings] if advice else []
    colours = colours_for([*ranked, *(each.name for each in report.deployments)])
    scenarios: dict[int, list[Curve]] = {}
    for curve in report.curves:
        scenarios.setdefault(curve.scenario, []).append(curve)
    parts: list[Section] = []
    for scenario, curves in sorted(
        scenarios.items(), key=lambda s: not any(c.ranked for c in s[1])
    ):
        curves = [each for each in curves if each.ranked] or curves
        first, frontiers = curves[0], [f for f in report.frontiers if f.scenario == scenario]
        drawn = [frontier_chart(each, colours, report.slo) for each in _worth_drawing(frontiers)]
        drawn += _scaling_charts(curves, colours, report.slo)
        drawn += _distribution_charts(curves, report.cells, colours, report.slo)
        legend = legend_for([each.deployment for each in curves], colours)
        title = title_of(first.workload, first.cache, first.shape, first.groups)
        blocks = without_empty([Charts(drawn, legend), scaling_table(curves)])
        parts.append(Section(title, blocks, folded=not first.ranked and bool(parts)))
    return Section("Charts", without_empty(parts), anchor="charts")


def colours_for(names: list[str]) -> Colours:
    """The first few get one each. More could not be told apart."""
    return {name: f"c{n}" for n, name in enumerate(list(dict.fromkeys(names))[:_COLOURS])}


def legend_for(names: list[str], colours: Colours) -> Colours:
    legend = {name: colour for name, colour in colours.items() if name in names}
    return legend | ({"the others": _OTHERS} if len(legend) < len(set(names)) else {})


def frontier_chart(frontier: Frontier, colours: Colours, slo: Slo) -> Chart:
    latency, merit = figure_name(frontier.latency), figure_name(frontier.merit)
    dots = []
    for mark in sorted(
        frontier.marks, key=lambda each: (each.efficient, each.deployment in colours)
    ):
        name = f"{mark.deployment}, {mark.test}"
        tip = f"{name}: {number(mark.value)} {merit}, {latency} {number(mark.latency_ms)} ms"
        style = colours.get(mark.deployment, _OTHERS) + ("" if mark.efficient else " hollow small")
        dots.append(Dot(mark.latency_ms, mark.value, style, tip, mark.load * mark.efficient))
    best = [(mark.latency_ms, mark.value) for mark in frontier.marks if mark.efficient]
    steps = [corner for a, b in pairwise(best) for corner in (a, (b[0], a[1]))]
    steps += [best[-1], (frontier.marks[-1].latency_ms, best[-1][1])]
    rules = _targets(slo, "x", frontier.latency)
    return Chart(
        f"{'Cost' if 'usd' in frontier.merit else 'Throughput'} frontier, by {latency}",
        svg.plot((f"{latency}, ms", merit), dots, [Stroke(steps, "frontier")], rules),
        "Filled: nothing as quick is better by more than noise.",
    )


def _worth_drawing(frontiers: list[Frontier]) -> list[Frontier]:
    """Throughput by each latency, and cost by the first."""
    by_tokens = [each for each in frontiers if each.merit == "output_tokens_per_s"]
    return by_tokens + [each for each in frontiers if "usd" in each.merit][:1]


def _scaling_charts(curves: list[Curve], colours: Colours, slo: Slo) -> list[Chart]:
    """One pair for each kind of load: concurrency and rate share no axis."""
    kinds: dict[str, list[Curve]] = {}
    for curve in curves:
        load = curve.points[0].load
        kind = "replay speed" if load.speed else "requests/s sent" if load.rate else "concurrency"
        if len(curve.points) > 1 and load.level:
            kinds.setdefault(kind, []).append(curve)
    return [
        chart
        for kind, own in kinds.items()
        for figure in ("output_tokens_per_s", *latencies_to_show(_points(own), slo))
        if (chart := _scaling_chart(kind, figure, own, colours, slo))
    ]


def _scaling_chart(
    kind: str, figure: str, curves: list[Curve], colours: Colours, slo: Slo
) -> Chart | None:
    is_rate, name = figure == "output_tokens_per_s", figure_name(figure)
    dots, strokes = [], []
    for curve in sorted(curves, key=lambda each: each.deployment in colours):
        colour, line = colours.get(curve.deployment, _OTHERS), []
        for point in curve.points:
            rate = point.output_tokens_per_s
            if value := (rate and rate.value) if is_rate else point.latency(figure):
                knee = point.load.label == curve.knee and colour != _OTHERS
                style = f"{colour} small" + " ringed" * knee + " hollow" * (not point.sustained)
                tip = (
                    f"{curve.deployment}, {point.load.label}: {number(value)}" + ", the knee" * knee
                )
                dots.append(Dot(point.load.level, value, style, tip))
                line.append((point.load.level, value))
        strokes.append(Stroke(line, colour, curve.deployment))
    if not dots:
        return None
    titles = kind, name if is_rate else f"{name}, ms"
    levels = sorted({dot.x for dot in dots})
    return Chart(
        f"{'Throughput' if is_rate else name} as the load rises",
        svg.plot(titles, dots, strokes, _targets(slo, "y", figure), levels),
        "Ringed: a knee. Hollow: it missed a target or a check.",
    )


def _distribution_charts(
    curves: list[Curve], cells: list[CellResult], colours: Colours, slo: Slo
) -> list[Chart]:
    """At the heaviest load that most of them ran."""
    points = [each for each in _points(curves) if each.eligible]
    tests = [each.test for each in sorted(points, key=lambda each: -each.load.level)]
    test = max(tests, key=tests.count, default=None)
    points = sorted((p for p in points if p.test == test), key=lambda p: p.deployment in colours)
    drawn = []
    for figure in (each.partition("_")[0] for each in latencies_to_show(points, slo)):
        lines = {p.deployment: _distribution(p, f"{figure}_ms", cells) for p in points}
        strokes = [Stroke(own, colours.get(n, _OTHERS), n) for n, own in lines.items() if own]
        dots = [
            Dot(ms, share, f"{each.style} small", f"{each.tip}: p{share:g} is {number(ms)} ms")
            for each in strokes
            for ms, share in (each.points if len(each.points) <= len(PERCENTILES) else ())
        ]
        if strokes:
            rules = [rule for each in slo for rule in _targets(slo, "x", each) if figure in each]
            plot = svg.plot((f"{figure.upper()}, ms", "% of requests within"), dots, strokes, rules)
            drawn.append(Chart(f"Distribution of {figure.upper()} at {points[0].load.label}", plot))
    return drawn


def _distribution(point: Point, figure: str, cells: list[CellResult]) -> list[tuple[float, float]]:
    """An imported point has only its percentiles."""
    own = [
        c.sketch for c in cells if c.deployment == point.deployment and c.cell.test == point.test
    ]
    if groups := [each.values[figure] for each in own if each and figure in each.values]:
        return list(zip(pooled_quantiles(groups, _SHARES), 100 * _SHARES, strict=True))
    known = (getattr(point.percentiles.get(figure), name, None) for name in PERCENTILES)
    return [(ms, 100 * share) for ms, share in zip(known, PERCENTILE_SHARES, strict=True) if ms]


def _points(curves: list[Curve]) -> list[Point]:
    return [point for curve in curves for point in curve.points]


def _targets(slo: Slo, axis: str, figure: str) -> list[Rule]:
    return [
        Rule(axis, 1e3 * limit_s, f"{target.partition('_')[2]} target")
        for target, limit_s in slo.items()
        if target == figure
    ]
