import json
import textwrap
from pathlib import Path
from typing import Annotated

import typer

import inferdyno
from inferdyno.cli.shared import AsJson, Text, exit_on_error, finish, option, print_json

_LINE_CHARACTERS = 160


def answers(
    run: Annotated[Path, typer.Argument(metavar="DIR")],
    first: Annotated[Text, typer.Argument(metavar="[A]", help="Default: all of them.")] = None,
    second: Annotated[Text, typer.Argument(metavar="[B]", help="Default: the baseline.")] = None,
    task: Annotated[Text, option("NAME", "Only this one.")] = None,
    full: Annotated[bool, typer.Option("--full", help="Show each answer whole.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the items on which deployments differ, or which a lone one got wrong."""
    with exit_on_error(as_json):
        from inferdyno.reporting.text import printable

        listing = inferdyno.answers(run, first, second, task=task)
        if as_json:
            print_json(listing)
        for item in () if as_json else listing.items:
            expected = json.dumps(item.expected, ensure_ascii=False).removesuffix(".0")
            lines = [f"{item.task}, {item.place}" + f": expected {expected}" * (expected != "null")]
            for each in item.answers:
                outcome = "" if each.outcome == "marked" else f", {each.outcome}"
                gist = " ".join((each.read or ("" if full else each.text)).split())
                lines.append(f"  {each.deployment} ({each.score:.2f}{outcome}): {gist}")
                lines += [textwrap.indent(each.text, "    | ", bool)] * full
            shown = lines if full else [line[:_LINE_CHARACTERS] for line in lines]
            print(printable("\n".join(shown)))
    finish(True, f"{len(listing.items):,} of {listing.compared:,} items")
