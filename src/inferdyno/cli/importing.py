from pathlib import Path
from typing import Annotated

import typer

import inferdyno
from inferdyno.cli.shared import (
    AcceleratorOption,
    AcceleratorsOption,
    AsJson,
    InstanceOption,
    PricesOption,
    Text,
    UsdPerHour,
    exit_on_error,
    finish,
    option,
    show,
)


def import_runs(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...")],
    out: Annotated[Path, option("DIR", "The new run's folder.")],
    name: Annotated[Text, option("NAME", "All files are of this one deployment.")] = None,
    model: Annotated[Text, option("NAME", "What was served.")] = None,
    engine: Annotated[Text, option("NAME", "What served it, with its version.")] = None,
    usd_per_hour: UsdPerHour = None,
    instance: InstanceOption = None,
    accelerator: AcceleratorOption = None,
    accelerators: AcceleratorsOption = None,
    prices: PricesOption = None,
    cache: Annotated[Text, option("cold|warm", "Where a file does not say. Default: cold.")] = None,
    concurrency: Annotated[Text, option("N", "Where a file names no load.")] = None,
    rate: Annotated[Text, option("R", "Or this, in requests a second.")] = None,
    as_json: AsJson = False,
) -> None:
    """Store results of vLLM, SGLang, aiperf, guidellm or inference-perf, or a CSV table."""
    options = dict(locals())
    del options["as_json"]
    with exit_on_error(as_json):
        report = inferdyno.import_runs(**options)
        show(report, as_json)
    finish(report.ok, f"Report: {out / 'report.html'}")
