from typing import Annotated

import typer

from inferdyno.cli.shared import exit_on_error


def suite(name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None) -> None:
    """List the built-in suites, or print one to copy and edit."""
    with exit_on_error(as_json=False):
        from inferdyno.study.suites import suite_path, suites

        if name:
            print(suite_path(name).read_text(), end="")
            return
        for each, text in suites().items():
            print(f"{each:<19}{text.splitlines()[0].removeprefix('# ')}")
