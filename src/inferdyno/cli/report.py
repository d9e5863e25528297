from pathlib import Path
from typing import Annotated

import typer

import inferdyno
from inferdyno.cli.shared import AsJson, SloOption, exit_on_error, finish, show, split_targets


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="DIR...")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write .html or .json.")
    ] = None,
    slo: SloOption = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="NAME[@LEVEL]", help="What throughput multipliers are relative to."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show the figures and the recommendation of stored runs."""
    with exit_on_error(as_json):
        targets = None
        if slo:
            from inferdyno.study.reading import read_slo

            targets = read_slo(split_targets(slo))
        result = inferdyno.report(runs, slo=targets, baseline=baseline)
        if output:
            inferdyno.save_report(result, output)
        if as_json or not output:
            show(result, as_json)
    finish(result.ok, f"Report: {output}" if output else None)
