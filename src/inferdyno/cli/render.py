from pathlib import Path
from typing import Annotated

import typer

import inferdyno
from inferdyno.cli.shared import AsJson, exit_on_error, print_json


def render(
    study: Annotated[Path, typer.Argument(metavar="STUDY.yaml")],
    deployment: Annotated[str | None, typer.Argument(metavar="[DEPLOYMENT]")] = None,
    as_json: AsJson = False,
) -> None:
    """Print the commands or manifests that `run` would use. It starts nothing."""
    with exit_on_error(as_json):
        rendered = inferdyno.render(study, deployment)
        if as_json:
            print_json({"deployments": rendered})
            return
        parts = (f"# {name!r}\n{text.rstrip()}\n" for name, text in rendered.items())
        is_yaml = any("\napiVersion:" in text for text in rendered.values())
        print(
            ("---\n" if is_yaml else "\n").join(parts) or "# No deployment is launched.\n", end=""
        )
