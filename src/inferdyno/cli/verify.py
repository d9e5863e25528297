from pathlib import Path
from typing import Annotated

import typer

import inferdyno
from inferdyno.cli.shared import AsJson, exit_on_error, finish


def verify(
    runs: Annotated[list[Path], typer.Argument(metavar="DIR...")], as_json: AsJson = False
) -> None:
    """Check that stored runs are whole, unchanged and eligible."""
    with exit_on_error(as_json):
        from inferdyno.reporting.export import to_json
        from inferdyno.reporting.text import printable

        result = inferdyno.verify(runs)
        verdict = "all intact and eligible" if result.ok else f"problems: {len(result.problems)}"
        lines = [*result.problems, f"Runs: {result.runs}; cells: {result.cells}; {verdict}"]
        print(to_json(result).decode().rstrip() if as_json else printable("\n".join(lines)))
    finish(result.ok)
