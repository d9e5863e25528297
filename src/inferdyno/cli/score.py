from pathlib import Path
from typing import Annotated

import typer

import inferdyno
from inferdyno.cli.shared import AsJson, Text, exit_on_error, finish, option, show


def score(
    run: Annotated[Path, typer.Argument(metavar="DIR")],
    task: Annotated[Text, option("NAME|FILE", "Read this task's rules and labels afresh.")] = None,
    data: Annotated[Text, option("FILE", "The same prompts, with other right answers.")] = None,
    max_drop: Annotated[Text, option("0.02", "Judge by this allowed drop.")] = None,
    as_json: AsJson = False,
) -> None:
    """Score a run's stored answers again, with no server."""
    with exit_on_error(as_json):
        report = inferdyno.score(run, task, data=data, max_drop=max_drop)
        show(report, as_json)
    finish(report.ok)
