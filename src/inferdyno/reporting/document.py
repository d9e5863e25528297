"""Which parts a report has, and in what order."""

from inferdyno.reporting.blocks import Block, Section, without_empty
from inferdyno.reporting.model import Report
from inferdyno.reporting.sections import changes, checks, curves, evidence, quality
from inferdyno.reporting.sections.autoscaling import autoscaling
from inferdyno.reporting.sections.cells import cell_tables
from inferdyno.reporting.sections.charts import charts
from inferdyno.reporting.sections.costs import costs
from inferdyno.reporting.sections.limits import impossible_lines, limits_table
from inferdyno.reporting.sections.method import method
from inferdyno.reporting.sections.ranking import one_user, ranking
from inferdyno.reporting.sections.recommendation import recommendation
from inferdyno.reporting.sections.registry import is_registry, registry
from inferdyno.reporting.sections.timelines import timelines
from inferdyno.reporting.sections.timings import timings
from inferdyno.spec import Cost

# Past this, the registry stands in for every table and chart of single deployments.
_MOST_DEPLOYMENTS_IN_FULL = 60


def whole(report: Report, drawn: bool) -> list[Block]:
    """For a reader who starts at the top: the recommendation comes first."""
    in_full = _is_shown_in_full(report)
    ranked = [ranking(report), one_user(report)]
    answers = quality.quality(report.quality)
    proof: list[Block] = [checks.notes(report), checks.tally(report.cells)]
    limits = without_empty([limits_table(report.limits)] if in_full else [])
    sections = [
        recommendation(report),
        impossible_lines(report.limits),
        checks.failures(report, brief=True),
        Section("Ranking", without_empty(ranked), anchor="ranking"),
        registry(report, drawn) if is_registry(report) or not in_full else None,
        charts(report) if drawn and in_full else None,
        changes.changes(report.recommendation),
        Section("Cost", costs(report), anchor="cost"),
        autoscaling(report.scaling) if in_full else None,
        Section("Quality", answers, anchor="quality"),
        timings(report) if in_full else None,
        curves.scaling_lines(report.curves) if in_full and not drawn else None,
        Section("Hardware limits", limits, anchor="limits"),
        timelines(report) if drawn and in_full else None,
        Section("Checks", without_empty(proof), anchor="checks"),
        evidence.evidence(report.deployments) if in_full else None,
        method(report),
    ]
    return without_empty(sections)


def for_terminal(report: Report) -> list[Block]:
    """For a reader who sees the end: the recommendation comes last."""
    chosen, blocks = report.recommendation, []
    several = len(report.deployments) > 1
    blocks += [evidence.server_line(report.deployments[0])] if report.cells and not chosen else []
    measured: list[Block | None] = [registry(report)]
    if _is_shown_in_full(report) and not any(each.run_id for each in report.cells):
        measured = [*cell_tables(report.cells, bool(chosen)), curves.pooled_table(report.curves)]
    if _is_shown_in_full(report):
        measured.append(limits_table(report.limits) if not several else None)
        measured.append(curves.scaling_lines(report.curves))
        measured.append(curves.frontier_lines(report.frontiers))
    # The ranking has the rest, and a lone bench's table its cost a token.
    quoted = report.cost != Cost() or any(each.tariff.instance.name for each in report.quotes)
    quoted = quoted or (not chosen and report.deployments[0].source == "imported")
    explanations = chosen.explanations if chosen and _is_shown_in_full(report) else []
    return without_empty(
        [
            *blocks,
            *measured,
            checks.notes(report),
            *quality.quality(report.quality),
            checks.failures(report),
            *(costs(report) if quoted else ()),
            ranking(report, brief=True) if several else None,
            changes.change_lines(explanations),
            recommendation(report),
            impossible_lines(report.limits),
        ]
    )


def _is_shown_in_full(report: Report) -> bool:
    return len(report.deployments) <= _MOST_DEPLOYMENTS_IN_FULL
