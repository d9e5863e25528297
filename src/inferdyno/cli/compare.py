from typing import Annotated

import typer

import inferdyno
from inferdyno.cli.shared import AsJson, exit_on_error, finish, option, print_json


def compare(
    a: Annotated[str, typer.Argument(metavar="A", help="The earlier run: DIR or DIR:DEPLOYMENT.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The one to judge.")],
    threshold: Annotated[str, option("SHARE", "How much worse a figure may be.")] = "5%",
    as_json: AsJson = False,
) -> None:
    """Show B's figures over A's, with intervals. A regression gives status 1."""
    with exit_on_error(as_json):
        from inferdyno.reporting.forms.terminal import print_blocks
        from inferdyno.reporting.sections.comparison import comparison

        result = inferdyno.compare(a, b, threshold=threshold)
        if as_json:
            print_json(result)
        else:
            print_blocks(comparison(result))
    finish(result.ok)
