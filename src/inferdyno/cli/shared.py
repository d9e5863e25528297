"""What the commands have in common: options, output and exit status."""

import json
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from inferdyno.errors import InferdynoError, InputError

if TYPE_CHECKING:
    from inferdyno.reporting.model import Report

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

# Values stay text: the study reader converts and checks them, as it does a file's.
Text = str | None
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else.")]
SloOption = Annotated[
    list[str] | None,
    typer.Option(metavar="TARGETS", help="Latency targets, as in ttft_p95=2s,tpot_p95=30ms."),
]


def option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


UsdPerHour = Annotated[Text, option("PRICE", "What the server costs.")]
InstanceOption = Annotated[Text, option("NAME", "Or its instance: see `inferdyno catalog`.")]
AcceleratorOption = Annotated[Text, option("KIND", "The server's, such as h100-sxm.")]
AcceleratorsOption = Annotated[Text, option("N", "How many it uses. Default: the instance's.")]
PricesOption = Annotated[Text, option("FILE", "Your own instance prices, as CSV.")]


@contextmanager
def exit_on_error(as_json: bool, when_interrupted: str = "interrupted") -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt as interrupt:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        _fail(
            "; ".join([when_interrupted, *getattr(interrupt, "__notes__", ())]),
            INTERRUPTED,
            as_json,
        )
    except InferdynoError as error:
        _fail(str(error), BAD_INPUT if isinstance(error, InputError) else FAILED, as_json)
    except BrokenPipeError:
        raise  # Whatever read the output has had enough, and typer ends quietly.
    except OSError as error:
        _fail(f"{error.filename or 'a write failed'}: {error.strerror or error}", FAILED, as_json)


def show(report: Report, as_json: bool) -> None:
    if as_json:
        print_json(report)
        return
    from inferdyno.reporting.document import for_terminal
    from inferdyno.reporting.forms.terminal import print_blocks

    print_blocks(for_terminal(report))


def print_json(value: object) -> None:
    from inferdyno.reporting.export import to_json

    sys.stdout.buffer.write(to_json(value))


def finish(ok: bool, farewell: str | None = None) -> NoReturn:
    if farewell:
        sys.stdout.flush()
        print(f"\n{farewell}", file=sys.stderr)
    raise typer.Exit(0 if ok else FAILED)


def split_targets(options: list[str] | None) -> dict[str, str] | None:
    if options is None:
        return None
    targets = {}
    for part in ",".join(options).strip("{} ").split(","):
        found = re.fullmatch(r"\s*([\w-]+)\s*(?:<=|[=:<])\s*(.+?)\s*", part)
        if not found:
            raise InputError(f"--slo: expected a target such as ttft_p95=2s, found '{part}'")
        if found[1] in targets:
            raise InputError(f"--slo: {found[1]} is given twice")
        targets[found[1]] = found[2]
    return targets


def with_unit(time: str | None) -> str | None:
    return f"{time}s" if time and time[-1].isdigit() else time


def read_headers(options: list[str] | None) -> dict[str, str]:
    parts = [each.partition(":") for each in options or ()]
    if not all(colon for _, colon, _ in parts):
        raise InputError("--header: expected 'Name: value'")
    return {name.strip(): value for name, _, value in parts}


def read_json(name: str, text: str | None) -> object:
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}: not JSON: {error}") from None


def print_json_error(message: str) -> None:
    print(json.dumps({"ok": False, "error": message}))


def _fail(message: str, status: int, as_json: bool) -> NoReturn:
    from inferdyno.reporting.text import printable

    with suppress(OSError):  # After a hang-up there is no terminal to write to.
        print(f"inferdyno: {printable(message)}", file=sys.stderr)
        if as_json:
            print_json_error(message)
    raise typer.Exit(status)
