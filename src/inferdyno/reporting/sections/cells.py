"""The headline figures of each cell, as the terminal shows them."""

from collections.abc import Callable
from functools import partial

from inferdyno.reporting.blocks import Table, tabulate
from inferdyno.reporting.text import UNDEFINED, figure_name, margin, number, requests_of, successes
from inferdyno.results.cells import CellResult
from inferdyno.spec import Cache, Shape
from inferdyno.stats import Percentiles, samples_for_percentile


def cell_tables(cells: list[CellResult], named: bool) -> list[Table]:
    targets = dict.fromkeys(t.target for c in cells for t in c.slo)
    columns: dict[str, Callable[[CellResult], str | None]] = {
        "deployment": lambda c: c.deployment if named else None,
        "load": _load,
        "ok": lambda c: successes(c.requests.ok, c.requests.failed),
        "TTFT mean": lambda c: _in_place_of(c.ttft_ms, "p50", "mean"),
        "TTFT p50": lambda c: _statistic(c.ttft_ms, "p50") + "†" * borrows_ttft(c),
        "TTFT p90": lambda c: _in_place_of(c.ttft_ms, "p95", "p90"),
        "TTFT p95": lambda c: _tail(c.ttft_ms, c.ttft_requests),
        "due p95": lambda c: _tail(c.ttft_from_due_ms, c.requests.ok),
        "TPOT p50": lambda c: _statistic(c.tpot_ms, "p50"),
        "ITL p99": lambda c: _statistic(c.itl_ms, "p99"),
        "E2E p50": lambda c: _statistic(c.e2e_ms, "p50"),
        "decode tok/s": lambda c: None if c.tpot_ms else _statistic(c.decode_tokens_per_s, "p50"),
        "prefill tok/s": _prefill,
        "output tok/s": lambda c: number(c.output_tokens_per_s),
        "requests /s": lambda c: None if c.output_tokens_per_s else number(c.requests_per_s),
        "±": lambda c: margin(c.intervals.get("output_tokens_per_s")),
        "$/M tok": lambda c: number(c.usd_per_million_output_tokens),
        "J a token": lambda c: number(c.joules_per_output_token),
        **{f"{figure_name(name)} judged": partial(_judged, name) for name in targets},
        "SLO": _slo,
    }
    return [
        tabulate(
            f"{title}; times in ms",
            own,
            columns,
            labels=("deployment", "load"),
            tone=lambda c: "" if c.eligible else "bad",
        )
        for title, own in by_workload(cells).items()
    ]


def by_workload(cells: list[CellResult]) -> dict[str, list[CellResult]]:
    tables: dict[str, list[CellResult]] = {}
    titles: dict[object, str] = {}
    for result in cells:
        cell = result.cell
        title = title_of(cell.workload, cell.cache, cell.shape, cell.groups)
        # Prompt groups may differ in their answers too. The first speaks for all.
        title = titles.setdefault((result.deployment, cell.workload, cell.cache), title)
        tables.setdefault(title, []).append(result)
    return tables


def title_of(workload: str, cache: Cache, shape: Shape, groups: int) -> str:
    return f"{workload}, {cache} cache: {requests_of(shape, groups)}"


def borrows_ttft(result: CellResult) -> bool:
    return (result.ttft_requests or 0) > (result.requests.ok or 0)


def is_thin_for_p95(requests: int | None) -> bool:
    return requests is not None and requests < samples_for_percentile("p95")


def too_few(percentile: str) -> str:
    return (
        f"* too few requests for a {percentile}, which needs {samples_for_percentile(percentile)}"
    )


def thin_percentiles(result: CellResult) -> list[str]:
    """Those that a cell's row marks."""
    judged = {t.target.partition("_")[2] for t in result.slo}
    has_thin_tail = result.ttft_ms and result.ttft_ms.p95 and is_thin_for_p95(result.ttft_requests)
    return sorted(judged.intersection(result.too_few_for).union(["p95"] * bool(has_thin_tail)))


def _judged(target: str, result: CellResult) -> str | None:
    """Unlike the other columns, it counts failures, and from when a request was due."""
    measured = next((each.measured_ms for each in result.slo if each.target == target), None)
    is_thin = target.partition("_")[2] in result.too_few_for
    return None if measured is None else number(measured) + "*" * is_thin


def _load(result: CellResult) -> str:
    label = " ".join(filter(None, (result.cell.group, result.cell.load.label)))
    return label + " !" * (not result.eligible)


def _tail(figure: Percentiles | None, requests: int | None) -> str:
    return _statistic(figure, "p95") + "*" * bool(
        figure and figure.p95 and is_thin_for_p95(requests)
    )


def _in_place_of(figure: Percentiles | None, usual: str, other: str) -> str:
    """For an imported cell that lacks the usual statistic."""
    return UNDEFINED if getattr(figure, usual, None) is not None else _statistic(figure, other)


def _slo(result: CellResult) -> str:
    if not result.slo or result.meets_slo:
        return "met" if result.slo else UNDEFINED
    unknown = all(each.met or each.measured_ms is None for each in result.slo)
    return "unknown" if unknown and not result.requests.failed else "missed"


def _prefill(result: CellResult) -> str:
    """A warm prompt leaves a token or two to compute, whose speed says nothing."""
    return _statistic(result.prefill_tokens_per_s if result.cell.cache == "cold" else None, "p50")


def _statistic(figure: Percentiles | None, name: str) -> str:
    return number(getattr(figure, name, None))
