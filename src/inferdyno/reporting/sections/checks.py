"""What failed, and what to bear in mind."""

from collections import Counter
from collections.abc import Callable

from inferdyno.decision.caveats import listed
from inferdyno.records import Check
from inferdyno.reporting.blocks import (
    Line,
    Lines,
    Table,
    tabulate,
)
from inferdyno.reporting.model import Report
from inferdyno.reporting.sections.cells import borrows_ttft, thin_percentiles, too_few
from inferdyno.reporting.text import count
from inferdyno.results.cells import CellResult

_WARNINGS = {
    "tokens_estimated": "the server sent no token counts, so these are the client's estimates",
    "stream_buffered": "something held tokens back: TTFT is late, and there is no decode speed",
    "stream_bundled": "events arrived in bundles: ITL is the gap between bundles",
    "not_streamed": "the server did not stream, so there is no TTFT or decode speed",
    "long_output": "answers ran past the length limit",
    "reconnected": "a kept-alive connection closed without a reply, and the request was resent",
    "reasoning_hidden": "reasoning was counted and not streamed: it is in TTFT, and not in TPOT",
    "tool_calls_held": "a parser held tool calls back: TTFT is late, and there is no decode speed",
}
_ITL_SAMPLED = "at the highest token rates ITL comes from a fair draw of the requests"
_MOST_LINES = 100
_VERDICTS = ("pass", "unproved", "warn", "fail")


def failures(report: Report, brief: bool = False) -> Lines:
    """Of runs and deployments. Brief, without the ends of engines' logs."""
    lines = [f"Left out: {cause}" for cause in report.unreadable]
    lines += [
        f"Failed: {each.name}: {each.brief_error if brief else each.error}"
        for each in report.deployments
        if each.error
    ]
    scored = {(each.deployment, each.task) for each in report.quality}
    lines += [
        f"Unfinished: {each.name} has no scores for {task}; run it again to resume"
        for each in report.deployments
        for task in each.quality_tasks
        if (each.name, task) not in scored and not each.error
    ]
    return Lines(_at_most([Line(text, "bad") for text in lines]))


def notes(report: Report) -> Lines:
    """Failed checks one by one, then each caveat once for each deployment."""
    failed = []
    caveats: dict[tuple[str, str], str] = {}
    for result in report.cells:
        name = result.deployment
        for check in result.checks:
            if check.verdict == "fail":
                failed.append(Line(f"Failed: {name}, {result.cell.label}: {_told(check)}", "bad"))
            elif check.verdict == "warn" and result.source == "imported":
                caveats[name, check.name] = f"at {result.cell.label}, {_told(check)}"
            elif check.verdict == "warn" or check.name == "imported":
                caveats.setdefault((name, check.name), _told(check))
            elif check.verdict == "unproved" and check.name == "cache_state":
                caveats[name, check.name] = f"cache state unproved: {check.reason}"
        caveats |= {(name, key): text for key, text in _caveats_on(result).items()}
    for each in report.deployments:
        for skipped in each.skipped:
            workload = skipped.cell.workload
            caveats[each.name, f"not {workload}"] = f"{workload} was not run: {skipped.reason}"
    alike: dict[str, list[str]] = {}
    for (deployment, _), text in caveats.items():
        alike.setdefault(text, []).append(deployment)
    others = [Line(f"Note: {listed(names)}: {text}", "faint") for text, names in alike.items()]
    return Lines(_at_most(failed) + _at_most(others))


def tally(cells: list[CellResult]) -> Table:
    counts: Counter[tuple[str, str]] = Counter(
        (check.name, check.verdict) for each in cells for check in each.checks
    )

    def cells_that(verdict: str) -> Callable[[str], str]:
        return lambda name: count(counts.get((name, verdict)))

    columns = {"check": lambda name: name} | {each: cells_that(each) for each in _VERDICTS}
    return tabulate(
        "Cells by verdict",
        list(dict.fromkeys(name for name, _ in counts)),
        columns,
        labels=["check"],
        tone=lambda name: "bad" if counts[name, "fail"] else "",
    )


def _caveats_on(result: CellResult) -> dict[str, str]:
    label, itl_requests = result.cell.label, result.itl_requests
    caveats = {
        "itl": itl_requests is not None
        and itl_requests < (result.requests.ok or 0)
        and _ITL_SAMPLED,
        **{name: too_few(name) for name in thin_percentiles(result)},
        label: result.queue_growing and f"the queue kept growing at {label}",
        "†": borrows_ttft(result) and "† TTFT and prefill include other cells' requests",
        "shared": result.shared_with and "cells that measure the same thing share samples",
        **{code: f"{code}: {_WARNINGS.get(code, '')}" for code in result.warnings},
    }
    return {key: str(text) for key, text in caveats.items() if text}


def _told(check: Check) -> str:
    return f"{check.name}: {with_remedy(check)}"


def with_remedy(check: Check) -> str:
    return check.reason + (f" ({check.remedy})" if check.remedy else "")


def _at_most(lines: list[Line]) -> list[Line]:
    rest = lines[_MOST_LINES:]
    more = [Line(f"And {len(rest):,} more, which JSON has.", rest[0].tone)] if rest else []
    return lines[:_MOST_LINES] + more
