"""A report as a file."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from inferdyno.errors import InputError
from inferdyno.reporting import evidence, quality, sweeps, table
from inferdyno.reporting.model import Report
from inferdyno.store.manifest import write_atomically


def to_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode() + "\n"


def to_html(report: Report) -> str:
    import jinja2  # Slow to import, and only this form needs it.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("inferdyno.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": table.number,
        "printable": table.printable,
    }
    return environment.get_template("page.html.j2").render(
        report=report, table=table, sweeps=sweeps, evidence=evidence, quality=quality
    )


_FORMS: dict[str, Callable[[Report], str]] = {".html": to_html, ".json": to_json}


def save_report(report: Report, path: str | Path) -> None:
    """The file's ending chooses the form: .html or .json."""
    path = Path(path)
    if path.suffix.lower() not in _FORMS:
        raise InputError(f"{path}: the name must end in {' or '.join(_FORMS)}")
    if path.match("manifest*.json") and path.exists():
        raise InputError(f"{path} is a run's manifest, and must not be overwritten")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, _FORMS[path.suffix.lower()](report).encode())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
