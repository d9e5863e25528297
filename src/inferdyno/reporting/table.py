"""The rows and notes that the terminal and the page both show."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from inferdyno.results import CellResult, DeploymentResult
from inferdyno.spec import Length, Shape
from inferdyno.stats import Distribution, Estimate, samples_for_percentile

UNDEFINED = "-"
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
_TOO_FEW = f"* too few requests for a p95, which needs {samples_for_percentile('p95')}"
_ITL_SAMPLED = "at the highest token rates ITL comes from a fair draw of the requests"


@dataclass(frozen=True)
class Column:
    heading: str
    text: Callable[[CellResult], str]


@dataclass(frozen=True)
class Note:
    failed: bool
    where: str
    text: str


def number(value: float | None) -> str:
    """About three significant figures, and never fewer than the whole part."""
    if value is None:
        return UNDEFINED
    decimals = 0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2 if abs(value) >= 0.1 else 4
    return f"{value:,.{decimals}f}" if value else "0"


def printable(text: str) -> str:
    """A server's words must not be able to move the cursor or retitle the terminal."""
    without_colours = re.sub(r"\x1b\[[0-9;]*m", "", text)
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", without_colours)


def columns_for(cells: list[CellResult]) -> list[Column]:
    """The headline figures, without those that no cell has."""
    columns = [
        Column("ok", _successes),
        Column("TTFT p50", lambda c: _statistic(c.ttft_ms, "p50") + "†" * _borrows_ttft(c)),
        Column("TTFT p95", lambda c: _tail(c.ttft_ms, c.ttft_requests)),
        Column("due p95", lambda c: _tail(c.ttft_from_due_ms, c.requests.ok)),
        Column("TPOT p50", lambda c: _statistic(c.tpot_ms, "p50")),
        Column("ITL p99", lambda c: _statistic(c.itl_ms, "p99")),
        Column("E2E p50", lambda c: _statistic(c.e2e_ms, "p50")),
        Column("prefill tok/s", _prefill),
        Column("output tok/s", lambda c: number(c.output_tokens_per_s)),
        Column("±", lambda c: margin(c.intervals.get("output_tokens_per_s"))),
        Column("$/M tok", lambda c: number(c.usd_per_million_output_tokens)),
        Column("J a token", lambda c: number(c.joules_per_output_token)),
        Column("SLO", _slo),
    ]
    return [column for column in columns if any(column.text(c) != UNDEFINED for c in cells)]


def by_workload(cells: list[CellResult]) -> dict[str, list[CellResult]]:
    tables: dict[str, list[CellResult]] = {}
    for result in cells:
        cell = result.cell
        prompts = f"{cell.groups} prompt groups" if cell.group else _prompts(cell.shape)
        title = f"{cell.workload}, {cell.cache} cache: {prompts}{_answers(cell.shape)}"
        tables.setdefault(title, []).append(result)
    return tables


def row_label(result: CellResult) -> str:
    return " ".join(filter(None, (result.cell.group, result.cell.load.label)))


def margin(estimate: Estimate | None) -> str:
    """Half the 95% interval."""
    if estimate is None or estimate.interval is None:
        return UNDEFINED
    share = estimate.interval[1] / estimate.value - 1
    return ">99%" if share > 0.99 else f"{share:.0%}" if share >= 0.095 else f"{share:.1%}"


def _prompts(shape: Shape) -> str:
    if shape.mix:
        return f"a mix of {len(shape.mix)}"
    name = Path(shape.trace or shape.prompts or "").name
    length = f"{_length(shape.input_tokens)} tokens in" if shape.input_tokens else ""
    return ", ".join(filter(None, (name, length, f"up to {shape.turns} turns" * (shape.turns > 1))))


def _answers(shape: Shape) -> str:
    if shape.output_tokens:
        return f", {_length(shape.output_tokens)} out"
    return "" if shape.trace or shape.mix else ", natural stop"


def _length(length: Length) -> str:
    if isinstance(length, int):
        return f"{length:,}"
    return (
        f"{length.mean:,}±{length.stddev or 0:,}"
        if length.mean
        else f"{length.min:,}-{length.max:,}"
    )


def notes_on(cells: list[CellResult], deployments: list[DeploymentResult]) -> list[Note]:
    """Failed checks one by one, then each caveat once for each deployment."""
    notes = []
    caveats: dict[tuple[str, str], str] = {}
    for result in cells:
        for check in result.checks:
            text = f"{check.name}: {check.reason}" + (f" ({check.remedy})" if check.remedy else "")
            if check.verdict == "fail":
                notes.append(Note(True, f"{result.deployment}, {result.cell.label}", text))
            elif check.verdict == "warn":
                caveats.setdefault((result.deployment, check.name), text)
            elif check.verdict == "unproved" and check.name == "cache_state":
                caveats[result.deployment, check.name] = f"cache state unproved: {check.reason}"
        if result.itl_requests < result.requests.ok:
            caveats[result.deployment, "itl"] = _ITL_SAMPLED
        if result.ttft_ms and result.ttft_requests < samples_for_percentile("p95"):
            caveats[result.deployment, "*"] = _TOO_FEW
        if result.achieved.queue_growing:
            caveats[result.deployment, result.cell.label] = (
                f"the queue kept growing at {result.cell.label}"
            )
        if _borrows_ttft(result):
            caveats[result.deployment, "†"] = "† TTFT and prefill include other cells' requests"
        if result.shared_with:
            caveats[result.deployment, "shared"] = "cells that measure the same thing share samples"
        for code in result.warnings:
            caveats[result.deployment, code] = f"{code}: {_WARNINGS.get(code, '')}"
    for each in deployments:
        for skipped in each.skipped:
            workload = skipped.cell.workload
            caveats[each.name, f"not {workload}"] = f"{workload} was not run: {skipped.reason}"
    alike: dict[str, list[str]] = {}
    for (deployment, _), text in caveats.items():
        alike.setdefault(text, []).append(deployment)
    return notes + [Note(False, ", ".join(names), text) for text, names in alike.items()]


def _successes(result: CellResult) -> str:
    ok, failed = result.requests.ok, result.requests.failed
    return f"{ok:,}/{ok + failed:,}" if failed else f"{ok:,}"


def _borrows_ttft(result: CellResult) -> bool:
    return result.ttft_requests > result.requests.ok


def _tail(distribution: Distribution | None, requests: int) -> str:
    too_few = distribution and requests < samples_for_percentile("p95")
    return _statistic(distribution, "p95") + ("*" if too_few else "")


def _slo(result: CellResult) -> str:
    if not result.slo or result.meets_slo:
        return "met" if result.slo else UNDEFINED
    unknown = all(each.met or each.measured_ms is None for each in result.slo)
    return "unknown" if unknown and not result.requests.failed else "missed"


def _prefill(result: CellResult) -> str:
    """A warm prompt leaves a token or two to compute, whose speed says nothing."""
    return _statistic(result.prefill_tokens_per_s if result.cell.cache == "cold" else None, "p50")


def _statistic(distribution: Distribution | None, name: str) -> str:
    return number(getattr(distribution, name, None))
