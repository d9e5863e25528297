"""A table for each workload, with the mean and percentiles of each figure."""

from collections.abc import Callable

from inferdyno.decision.curves import Curve
from inferdyno.decision.points import Point
from inferdyno.reporting.blocks import Block, Section, Table, tabulate, without_empty
from inferdyno.reporting.model import Report
from inferdyno.reporting.sections.cells import by_workload, is_thin_for_p95, title_of, too_few
from inferdyno.reporting.text import dollars, margin, number, successes, value_of
from inferdyno.results.cells import CellResult
from inferdyno.stats import Percentiles

_STATISTICS = ("mean", "p50", "p90", "p95")
_FIGURES = {
    "TTFT, ms": ("ttft_ms", _STATISTICS),
    "TPOT, ms": ("tpot_ms", _STATISTICS),
    "E2E, ms": ("e2e_ms", _STATISTICS),
    "decode, tok/s": ("decode_tokens_per_s", ("p50", "p95")),
    "prefill, tok/s": ("prefill_tokens_per_s", ("p50", "p95")),
}


def timings(report: Report) -> Section:
    curves: dict[str, list[Curve]] = {}
    for curve in report.curves:
        title = title_of(curve.workload, curve.cache, curve.shape, curve.groups)
        curves.setdefault(title, []).append(curve)
    parts: list[Block | None] = []
    for title, cells in by_workload(report.cells).items():
        warm, grouped = cells[0].cell.cache == "warm", any(each.cell.group for each in cells)
        points = [point for curve in curves.get(title, ()) for point in curve.points]
        blocks: list[Block] = [_pooled(sorted(points, key=lambda each: each.load.level), warm)]
        blocks += [Section("By prompt group", [_by_group(cells, warm)], folded=True)] * grouped
        parts.append(Section(title, without_empty(blocks)))
    return Section("Timings", without_empty(parts), anchor="timings")


def _pooled(points: list[Point], warm: bool) -> Table:
    columns: dict[str, Callable[[Point], str]] = {
        "load": lambda p: p.load.label + " !" * (not p.eligible),
        "deployment": lambda p: p.deployment,
        "requests": lambda p: successes(p.ok, p.failed) + "*" * is_thin_for_p95(p.ok),
        "output tok/s": lambda p: value_of(p.output_tokens_per_s),
        "±": lambda p: margin(p.output_tokens_per_s),
        "groups' mean": lambda p: number(p.mean_of_groups_tokens_per_s),
        "$/M tok": lambda p: dollars(p.usd_per_million_output_tokens),
    }
    columns |= _statistics(_pooled_figure, warm)
    missed = any(each.eligible and not each.sustained for each in points)
    return tabulate(
        "",
        points,
        columns,
        labels=("load", "deployment"),
        tone=lambda p: "bad" if not p.eligible else "" if p.sustained else "faint",
        note=" ".join(
            ["Faint rows miss a target."] * missed
            + [f"{too_few('p95')}."] * any(is_thin_for_p95(each.ok) for each in points)
            + ["! failed a check."] * (not all(each.eligible for each in points))
        ),
    )


def _pooled_figure(point: Point, figure: str) -> Percentiles | None:
    return point.percentiles.get(figure)


def _by_group(cells: list[CellResult], warm: bool) -> Table:
    columns: dict[str, Callable[[CellResult], str | None]] = {
        "load": lambda c: c.cell.load.label + " !" * (not c.eligible),
        "group": lambda c: c.cell.group,
        "deployment": lambda c: c.deployment,
        "requests": lambda c: (
            successes(c.requests.ok, c.requests.failed) + "*" * is_thin_for_p95(c.requests.ok)
        ),
        "output tok/s": lambda c: number(c.output_tokens_per_s),
    }
    groups = list(dict.fromkeys(each.cell.group for each in cells))
    return tabulate(
        "",
        sorted(cells, key=lambda each: (each.cell.load.level, groups.index(each.cell.group))),
        columns | _statistics(getattr, warm),
        labels=("load", "group", "deployment"),
        tone=lambda c: "" if c.eligible else "bad",
    )


def _statistics[Item](
    figure_of: Callable[[Item, str], Percentiles | None], warm: bool
) -> dict[str, Callable[[Item], str]]:
    """A warm prompt leaves a token or two to compute, whose prefill speed says nothing."""

    def column(figure: str, statistic: str) -> Callable[[Item], str]:
        return lambda item: number(getattr(figure_of(item, figure), statistic, None))

    return {
        f"{heading}|{statistic}": column(figure, statistic)
        for heading, (figure, statistics) in _FIGURES.items()
        for statistic in statistics
        if not (warm and "prefill" in figure)
    }
