"""Each cell in full: its requests over time, its figures, its readings and its checks."""

from collections.abc import Callable

from inferdyno.metrics.gpus import GpuFigures
from inferdyno.metrics.server import Gauge
from inferdyno.metrics.sketch import Series
from inferdyno.reporting import svg
from inferdyno.reporting.blocks import (
    Block,
    Chart,
    Charts,
    Facts,
    Line,
    Lines,
    Section,
    tabulate,
    without_empty,
)
from inferdyno.reporting.model import Report
from inferdyno.reporting.sections.checks import with_remedy
from inferdyno.reporting.text import number
from inferdyno.results.cells import CellResult
from inferdyno.stats import PERCENTILES, Percentiles

_MOST_CELLS_IN_FULL = 400


def timelines(report: Report) -> Section:
    """Past a limit, only those that failed and those that the ranking rests on."""
    advice, cells = report.recommendation, [c for c in report.cells if c.source == "measured"]
    best = {(s.deployment, t) for s in (advice.standings if advice else ()) for t in s.best_cells}
    by_interest = sorted(cells, key=lambda c: (c.eligible, (c.deployment, c.cell.test) not in best))
    shown = set(map(id, by_interest[:_MOST_CELLS_IN_FULL]))
    deployments: dict[str, list[Block]] = {}
    for result in cells:
        if id(result) in shown:
            deployments.setdefault(result.deployment, []).append(_in_full(result))
    chosen = advice.deployments[:1] if advice and advice.deployments else list(deployments)[:1]
    own = [each for each in by_interest if each.deployment in chosen]
    parts: list[Block] = [
        Section(f"{each.deployment}, {each.cell.label}", without_empty([_timeline(each)]))
        for each in own[:1]
    ]
    parts = without_empty(parts)
    parts += [
        Section(f"Each cell of {n}", blocks, folded=True) for n, blocks in deployments.items()
    ]
    if len(shown) < len(cells):
        told = f"These are {len(shown)} of {len(cells):,} cells: the failed and the best first."
        parts.append(Lines([Line(told, "faint")]))
    return Section("Timelines", parts, anchor="timelines")


def _in_full(result: CellResult) -> Section:
    figures = {
        "TTFT, ms": result.ttft_ms,
        "TTFT from due, ms": result.ttft_from_due_ms,
        "TPOT, ms": result.tpot_ms,
        "ITL, ms": result.itl_ms,
        "E2E, ms": result.e2e_ms,
        "decode, tok/s": result.decode_tokens_per_s,
        "prefill, tok/s": result.prefill_tokens_per_s,
    }

    def statistic(name: str) -> Callable[[tuple[str, Percentiles]], str]:
        return lambda pair: number(getattr(pair[1], name))

    columns = {"figure": lambda pair: pair[0]} | {n: statistic(n) for n in ("mean", *PERCENTILES)}
    known = [(label, figure) for label, figure in figures.items() if figure]
    checks = tabulate(
        "",
        result.checks,
        {"check": lambda k: k.name, "verdict": lambda k: k.verdict, "reason": with_remedy},
        labels=("check", "verdict"),
        prose=["reason"],
        tone=lambda k: "bad" if k.verdict == "fail" else "",
    )
    blocks = [_timeline(result), tabulate("", known, columns, labels=["figure"])]
    return Section(
        result.cell.label,
        without_empty([*blocks, Facts(_readings(result)), checks]),
        folded=True,
        tone="" if result.eligible else "bad",
    )


def _timeline(result: CellResult) -> Charts | None:
    if not (result.sketch and result.sketch.requests):
        return None
    readings = result.sketch.readings

    def percent(name: str) -> list[tuple[float, float]]:
        return [(at, 100 * share) for at, share in readings.get(name, ())]

    gauges: dict[str, dict[str, Series]] = {
        "running and queued": {
            "c0": readings.get("running", []),
            "c3": readings.get("waiting", []),
        },
        "KV cache in use, %": {"c4": percent("kv_used")},
        "GPU load, %": {"c2": percent("gpu")},
    }
    gauges = {title: series for title, series in gauges.items() if any(series.values())}
    legend = {"before the first token": "waits", "decoding": "decodes"}
    legend |= {"failed": "fails"} if result.requests.failed else {}
    legend |= {"running": "c0", "queued": "c3"} if "running and queued" in gauges else {}
    drawn, sent = (
        len(result.sketch.requests),
        (result.requests.ok or 0) + (result.requests.failed or 0),
    )
    caption = f"{drawn} of its {sent:,} requests." if drawn < sent else ""
    return Charts([Chart("", svg.timeline(result.sketch.requests, gauges), caption)], legend)


def _readings(result: CellResult) -> list[tuple[str, str]]:
    rows: dict[str, str | None] = {}
    if server := result.server:
        rows = {
            "running": _gauge(server.running, "{:,.1f}"),
            "queued": _gauge(server.waiting, "{:,.1f}"),
            "KV cache in use": _gauge(server.kv_used, "{:.1%}"),
            "prefix hits": _shown(server.prefix_hit_share, "{:.0%} of prompt tokens"),
            "preemptions": _shown(server.preemptions, "{:,}"),
            "drafts accepted": _shown(server.speculation_acceptance, "{:.0%}"),
        }
    rows |= {f"GPU {gpu.index}": _gpu(gpu) for gpu in result.gpus}
    return [(label, value) for label, value in rows.items() if value]


def _gpu(gpu: GpuFigures) -> str:
    parts = (
        _gauge(gpu.utilization, "{:.0%}"),
        gpu.memory_mib and f"{gpu.memory_mib.peak:,.0f} MiB",
        gpu.power_w and f"{number(gpu.power_w)} W",
    )
    return "; ".join(str(part) for part in parts if part)


def _gauge(gauge: Gauge | None, form: str) -> str | None:
    return (
        f"{form.format(gauge.mean)} on average, {form.format(gauge.peak)} at most"
        if gauge
        else None
    )


def _shown(value: float | None, form: str) -> str | None:
    return None if value is None else form.format(value)
