import sys
from pathlib import Path
from typing import Annotated

import typer

import inferdyno
from inferdyno.cli.shared import AsJson, Text, exit_on_error, option, print_json

_REMOVE = "Default: remove a study's, and only list those of all studies."


def cleanup(
    study: Annotated[Path | None, typer.Argument(metavar="[STUDY.yaml]")] = None,
    context: Annotated[Text, option("NAME", "Or look for all studies' in this context.")] = None,
    namespace: Annotated[str, option("NAME", "Of that context.")] = "default",
    docker: Annotated[bool, typer.Option("--docker", help="Or in Docker.")] = False,
    remove: Annotated[bool | None, typer.Option("--remove/--list", help=_REMOVE)] = None,
    as_json: AsJson = False,
) -> None:
    """Remove what a killed run left in a cluster, or in Docker."""
    with exit_on_error(as_json):
        warnings: list[str] = []
        found = inferdyno.cleanup(
            study, context=context, namespace=namespace, docker=docker, remove=remove,
            on_warning=warnings.append,
        )  # fmt: skip
        if as_json:
            print_json({"leftovers": found, "warnings": warnings})
            return
        for warning in warnings:
            print(f"Warning: {warning}", file=sys.stderr)
        for each in found:
            done = "Removed" if each.removed else "Found"
            print(f"{done}: {each.kind} {each.name}, of the study {each.study}, in {each.place}")
        if not found:
            print("Nothing was found." if warnings else "Nothing was left.")
        elif not found[0].removed:
            print("Add --remove to remove them.")
