"""The `inferdyno` command."""

import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from inferdyno.cli import (
    answers,
    autoscale,
    bench,
    catalog,
    cleanup,
    compare,
    plan,
    render,
    report,
    run,
    schema,
    score,
    serve,
    suite,
    tune,
    verify,
)
from inferdyno.cli.eval import evaluate
from inferdyno.cli.importing import import_runs
from inferdyno.cli.shared import BAD_INPUT, print_json_error
from inferdyno.version import VERSION

app = typer.Typer(
    help="Launch, measure and compare ways of serving an LLM, and learn which one to ship.",
    no_args_is_help=True,
    rich_markup_mode=None,
    # A traceback with local variables could show a key.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "run": run.run, "bench": bench.bench, "eval": evaluate, "plan": plan.plan,
    "tune": tune.tune, "report": report.report,
    "compare": compare.compare, "import": import_runs, "catalog": catalog.catalog,
    "render": render.render, "cleanup": cleanup.cleanup, "autoscale": autoscale.autoscale,
    "answers": answers.answers, "score": score.score, "verify": verify.verify,
    "suite": suite.suite, "schema": schema.schema, "serve": serve.serve,
}  # fmt: skip
for name, command in _COMMANDS.items():
    app.command(name)(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"inferdyno {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # An ASCII locale has no ±.
    try:
        app(prog_name="inferdyno")
    except SystemExit as ending:
        # typer refuses an unknown option itself, before any command could honour --json.
        if "--json" in sys.argv and ending.code == BAD_INPUT and ending.__context__ is not None:
            explain = getattr(ending.__context__, "format_message", None)
            if explain:
                print_json_error(explain())
        raise
