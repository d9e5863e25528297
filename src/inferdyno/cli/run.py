from pathlib import Path
from typing import Annotated

import typer

import inferdyno
from inferdyno.cli.shared import AsJson, exit_on_error, finish, show


def run(
    study: Annotated[Path, typer.Argument(metavar="STUDY.yaml")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="[default: inferdyno-runs/NAME]")
    ] = None,
    side_by_side: Annotated[
        bool, typer.Option("--side-by-side", help="Run deployments at once, on separate GPUs.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Launch and measure each deployment, and recommend one. Run it again to resume."""
    with exit_on_error(as_json, "interrupted; run the same command to resume"):
        from inferdyno.cli.progress import progress_display

        at_work: set[str] = set()
        with progress_display() as display:

            def on_progress(status: inferdyno.Status) -> None:
                at_work.add(status.deployment)
                display(status)

            report = inferdyno.run(study, out, side_by_side=side_by_side, on_progress=on_progress)
        show(report, as_json)
    kept = "These are the folder's earlier results. To measure afresh, name another --out.\n"
    finish(report.ok, f"{'' if at_work else kept}Report: {Path(report.folders[0]) / 'report.html'}")
