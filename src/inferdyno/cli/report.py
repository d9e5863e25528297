from pathlib import Path
from typing import Annotated

import typer

import inferdyno
from inferdyno.cli.shared import (
    AsJson,
    PricesOption,
    SloOption,
    Text,
    exit_on_error,
    finish,
    option,
    show,
    split_targets,
)

_FORMS = "Write .html, .md, .csv, .json or .parquet. May be repeated."


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="DIR...")],
    output: Annotated[
        list[Path] | None, typer.Option("--output", "-o", metavar="FILE", help=_FORMS)
    ] = None,
    slo: SloOption = None,
    baseline: Annotated[Text, option("NAME[@LEVEL]", "What multipliers are relative to.")] = None,
    price: Annotated[
        list[str] | None,
        option("[NAME=]USD|INSTANCE", "The hourly price of all deployments, or one."),
    ] = None,
    prices: PricesOption = None,
    utilization: Annotated[Text, option("60%", "Of the measured throughput, on average.")] = None,
    demand: Annotated[Text, option("50/s", "Or 2M requests/day, or 9000 tokens/s.")] = None,
    api_price: Annotated[Text, option("IN,OUT", "An API's dollars a million tokens.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show the figures, costs and recommendation of stored runs."""
    with exit_on_error(as_json):
        from inferdyno.reporting.export import check_destination

        for path in output or ():
            check_destination(path)
        result = inferdyno.report(
            runs,
            slo=split_targets(slo),
            baseline=baseline,
            price={name or "*": p for name, _, p in (each.rpartition("=") for each in price or ())},
            prices=prices,
            utilization=utilization,
            demand=demand,
            api_price=api_price,
        )
        for path in output or ():
            inferdyno.save_report(result, path)
        if as_json or not output:
            show(result, as_json)
        elif result.unreadable:
            typer.echo("\n".join(f"Left out: {cause}" for cause in result.unreadable), err=True)
    finish(result.ok, f"Report: {', '.join(map(str, output))}" if output else None)
