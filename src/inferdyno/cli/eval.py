from pathlib import Path
from typing import Annotated

import typer

import inferdyno
from inferdyno.cli.shared import (
    AsJson,
    Text,
    exit_on_error,
    finish,
    option,
    print_json,
    read_headers,
    read_json,
    with_unit,
)


def evaluate(
    url: Annotated[str, typer.Argument(metavar="URL", help="With or without /v1.")],
    task: Annotated[
        str,
        option(
            "NAME|FILE",
            "gsm8k, extraction, classification or agreement; for --data, exact, numeric, "
            "pattern, json_schema or tool_call; or a task's YAML file.",
        ),
    ],
    data: Annotated[Text, option("FILE", "Prompts, with their right answers.")] = None,
    limit: Annotated[Text, option("N", "Ask a seeded sample of this many.")] = None,
    baseline: Annotated[Text, option("URL", "Gate the answers against this server's.")] = None,
    max_drop: Annotated[Text, option("0.02", "Allowed, in points of a score from 0 to 1.")] = None,
    model: Annotated[Text, option("NAME", "Default: the first that the server lists.")] = None,
    baseline_model: Annotated[Text, option("NAME", "Likewise.")] = None,
    api: Annotated[Text, option("KIND", "chat (default) or completions.")] = None,
    input_tokens: Annotated[Text, option("N", "About this long, for generated prompts.")] = None,
    max_output_tokens: Annotated[Text, option("N", "Default: the task's own.")] = None,
    concurrency: Annotated[Text, option("N", "Requests in flight. Default: 16.")] = None,
    seed: Annotated[Text, option("N", "For the sample, and for generated prompts.")] = None,
    api_key_env: Annotated[Text, option("NAME", "The variable that holds the key.")] = None,
    baseline_api_key_env: Annotated[Text, option("NAME", "Likewise.")] = None,
    header: Annotated[list[str] | None, option("'NAME: VALUE'", "Not for the baseline.")] = None,
    extra_body: Annotated[Text, option("JSON", "More fields for each request.")] = None,
    ca_bundle: Annotated[Text, option("FILE", "Certificates to trust, for HTTPS.")] = None,
    idle_timeout: Annotated[Text, option("SECONDS", "Longest silence. Default: 600.")] = None,
    out: Annotated[Path | None, option("DIR", "Default: inferdyno-runs/eval-TIME.")] = None,
    as_json: AsJson = False,
) -> None:
    """Score a server's answers, alone or against a baseline's."""
    options = dict(locals())
    del options["as_json"], options["header"]
    with exit_on_error(as_json):
        from inferdyno.cli.progress import progress_display
        from inferdyno.reporting.forms.terminal import print_blocks
        from inferdyno.reporting.sections.quality import quality

        options |= {
            "idle_timeout": with_unit(idle_timeout),
            "headers": read_headers(header),
            "extra_body": read_json("--extra-body", extra_body),
        }
        with progress_display() as on_progress:
            result = inferdyno.evaluate(**options, on_progress=on_progress)
        if as_json:
            print_json(result)
        else:
            print_blocks(quality([*filter(None, [result.baseline]), result]))
    finish(result.ok, f"Answers: {result.folder}")
