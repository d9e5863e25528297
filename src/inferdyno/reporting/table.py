"""The rows and notes that the terminal and the page both show."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from inferdyno.results import CellResult
from inferdyno.stats import Distribution

UNDEFINED = "-"
_WARNINGS = {
    "tokens_estimated": "the server sent no token counts, so these are the client's estimates",
    "stream_buffered": "something held tokens back: TTFT is late, and there is no decode speed",
    "stream_bundled": "events arrived in bundles: ITL is the gap between bundles",
    "not_streamed": "the server did not stream, so there is no TTFT or decode speed",
    "reconnected": "a kept-alive connection closed without a reply, and the request was resent",
    "reasoning_hidden": "reasoning was counted and not streamed: it is in TTFT, and not in TPOT",
    "tool_calls_held": "a parser held tool calls back: TTFT is late, and there is no decode speed",
}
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
        Column("TTFT p50", lambda c: _statistic(c.ttft_ms, "p50")),
        Column("TTFT p95", lambda c: _statistic(c.ttft_ms, "p95")),
        Column("due p95", lambda c: _statistic(c.ttft_from_due_ms, "p95")),
        Column("TPOT p50", lambda c: _statistic(c.tpot_ms, "p50")),
        Column("ITL p99", lambda c: _statistic(c.itl_ms, "p99")),
        Column("E2E p50", lambda c: _statistic(c.e2e_ms, "p50")),
        Column("prefill tok/s", _prefill),
        Column("output tok/s", lambda c: number(c.output_tokens_per_s)),
        Column("$/M tok", lambda c: number(c.usd_per_million_output_tokens)),
        Column("SLO", _slo),
    ]
    return [column for column in columns if any(column.text(c) != UNDEFINED for c in cells)]


def by_workload(cells: list[CellResult]) -> dict[str, list[CellResult]]:
    groups: dict[str, list[CellResult]] = {}
    for result in cells:
        cell, shape = result.cell, result.cell.shape
        output = f"{shape.output_tokens:,}" if shape.output_tokens else "natural stop"
        title = (
            f"{cell.workload}, {cell.cache} cache: {shape.input_tokens:,} tokens in, {output} out"
        )
        groups.setdefault(title, []).append(result)
    return groups


def notes_on(cells: list[CellResult]) -> list[Note]:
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
        for code in result.warnings:
            caveats[result.deployment, code] = f"{code}: {_WARNINGS.get(code, '')}"
    alike: dict[str, list[str]] = {}
    for (deployment, _), text in caveats.items():
        alike.setdefault(text, []).append(deployment)
    return notes + [Note(False, ", ".join(names), text) for text, names in alike.items()]


def _successes(result: CellResult) -> str:
    ok, failed = result.requests.ok, result.requests.failed
    return f"{ok:,}/{ok + failed:,}" if failed else f"{ok:,}"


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
