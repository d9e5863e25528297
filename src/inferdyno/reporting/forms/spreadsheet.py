"""A row for each cell, and one for each load with its prompt groups pooled."""

import csv
import io
from collections.abc import Callable

from inferdyno.decision.points import FIGURES, Point
from inferdyno.decision.traits import parameters_of
from inferdyno.errors import InputError
from inferdyno.reporting.model import Report
from inferdyno.reporting.text import assignments, printable
from inferdyno.results.cells import CellResult
from inferdyno.results.deployments import DeploymentResult
from inferdyno.stats import PERCENTILES, Estimate, Percentiles

_Row = dict[str, object]
_STATISTICS = {
    f"{figure.partition('_')[0]}_{name}_{figure.partition('_')[2]}": (figure, name)
    for figure in (*FIGURES, "itl_ms")
    for name in ("mean", *PERCENTILES)
}
_TEXT = (
    "run", "deployment", "source", "model", "engine", "accelerator", "parameters", "quality",
    "workload", "group", "cache", "load",
)  # fmt: skip
_FLAGS = ("pooled", "eligible", "sustained", "recommended")
_COUNTS = ("accelerators", "concurrency", "requests_ok", "requests_failed")
_NUMBERS = (
    "rate", "output_tokens_per_s", "output_tokens_per_s_low", "output_tokens_per_s_high",
    "requests_per_s", "usd_per_hour", "usd_per_million_output_tokens", "joules_per_output_token",
    *_STATISTICS,
)  # fmt: skip
_COLUMNS = (*_TEXT, *_FLAGS, *_COUNTS, *_NUMBERS)
_OPENS_A_FORMULA = ("=", "+", "-", "@")


def to_csv(report: Report) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS)
    writer.writeheader()
    writer.writerows({name: _inert(v) for name, v in each.items()} for each in _records(report))
    return text.getvalue().encode()


def to_parquet(report: Report) -> bytes:
    try:
        import pyarrow as arrow
        from pyarrow import parquet
    except ImportError:
        raise InputError(
            'Parquet needs pyarrow; in a clone, run: pip install ".[parquet]"'
        ) from None
    kinds = {_TEXT: "string", _FLAGS: "bool", _COUNTS: "int64", _NUMBERS: "float64"}
    schema = arrow.schema([(name, kind) for names, kind in kinds.items() for name in names])
    file = io.BytesIO()
    parquet.write_table(arrow.Table.from_pylist(_records(report), schema), file)
    return file.getvalue()


def _records(report: Report) -> list[_Row]:
    common = {each.name: _of_deployment(each, report) for each in report.deployments}
    records = [common[each.deployment] | _of_cell(each) for each in report.cells]
    return records + [
        common[curve.deployment]
        | {"workload": curve.workload, "cache": curve.cache}
        | _pooled(point)
        for curve in report.curves
        if curve.groups > 1
        for point in curve.points
    ]


def _of_deployment(deployment: DeploymentResult, report: Report) -> _Row:
    advice = report.recommendation
    return {
        "run": deployment.run,
        "deployment": deployment.name,
        "source": deployment.source,
        "model": deployment.model,
        "engine": deployment.engine,
        "accelerator": deployment.accelerator,
        "accelerators": deployment.accelerators,
        "parameters": assignments(parameters_of(deployment)),
        "quality": report.gates[deployment.name].status,
        "recommended": advice and deployment.name in advice.deployments,
        "usd_per_hour": deployment.tariff and deployment.tariff.usd_per_hour,
    }


def _of_cell(result: CellResult) -> _Row:
    cell, rate = result.cell, result.intervals.get("output_tokens_per_s")
    return _figures(result, rate, lambda figure: getattr(result, figure)) | {
        "workload": cell.workload,
        "group": cell.group,
        "cache": cell.cache,
        "pooled": False,
        "requests_ok": result.requests.ok,
        "requests_failed": result.requests.failed,
        "requests_per_s": result.requests_per_s,
        "joules_per_output_token": result.joules_per_output_token,
    }


def _pooled(point: Point) -> _Row:
    return _figures(point, point.output_tokens_per_s, point.percentiles.get) | {
        "pooled": True,
        "requests_ok": point.ok,
        "requests_failed": point.failed,
        "requests_per_s": point.requests_per_s and point.requests_per_s.value,
    }


def _figures(
    result: CellResult | Point,
    rate: Estimate | None,
    figure_of: Callable[[str], Percentiles | None],
) -> _Row:
    load = result.load if isinstance(result, Point) else result.cell.load
    low, high = (rate and rate.interval) or (None, None)
    return {
        **({"run": result.run_id} if result.run_id else {}),
        "load": load.label,
        "concurrency": load.concurrency,
        "rate": load.rate,
        "eligible": result.eligible,
        "sustained": result.sustained,
        "output_tokens_per_s": rate and rate.value,
        "output_tokens_per_s_low": low,
        "output_tokens_per_s_high": high,
        "usd_per_million_output_tokens": result.usd_per_million_output_tokens,
        **{column: getattr(figure_of(f), name, None) for column, (f, name) in _STATISTICS.items()},
    }


def _inert(value: object) -> object:
    """A spreadsheet would run text that opens as a formula does."""
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(_OPENS_A_FORMULA) + printable(value)
