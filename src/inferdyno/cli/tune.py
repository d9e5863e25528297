from pathlib import Path
from typing import Annotated

import typer

import inferdyno
from inferdyno.cli.shared import AsJson, Text, exit_on_error, finish, option, print_json


def tune(
    study: Annotated[Path, typer.Argument(metavar="STUDY.yaml")],
    out: Annotated[Path | None, option("DIR", "[default: inferdyno-runs/NAME-tune]")] = None,
    deployment: Annotated[Text, option("NAME", "The starting point.")] = None,
    trials: Annotated[int | None, option("N", "The most launches in the search.")] = None,
    as_json: AsJson = False,
) -> None:
    """Search an engine's settings for the cheapest that meets the targets. It resumes."""
    with exit_on_error(as_json, "interrupted; run the same command to resume"):
        from inferdyno.cli.progress import progress_display
        from inferdyno.reporting.forms.terminal import print_blocks
        from inferdyno.tuning.display import blocks_of
        from inferdyno.yaml_text import to_yaml

        with progress_display() as on_progress:
            tuned = inferdyno.tune(
                study, out, deployment=deployment, trials=trials, on_progress=on_progress
            )
        if as_json:
            print_json(tuned)
        else:
            print_blocks(blocks_of(tuned))
            entry = to_yaml([{"deployments": tuned.entry}]) if tuned.entry else None
            for text in filter(None, (entry, tuned.command)):
                print(f"\n{text.rstrip()}")
    finish(tuned.ok, tuned.confirmation and f"Report: {Path(tuned.confirmation) / 'report.html'}")
