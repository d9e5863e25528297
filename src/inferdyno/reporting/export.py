"""A report as a file."""

import errno
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from inferdyno.errors import InferdynoError, InputError
from inferdyno.reporting.document import whole
from inferdyno.reporting.forms.markdown import to_markdown
from inferdyno.reporting.forms.page import to_page
from inferdyno.reporting.forms.spreadsheet import to_csv, to_parquet
from inferdyno.reporting.model import Report
from inferdyno.reporting.sections.tags import tags_of
from inferdyno.store.manifest import write_atomically


def to_json(value: object) -> bytes:
    if isinstance(value, Report):
        value = replace(value, cells=[replace(each, sketch=msgspec.UNSET) for each in value.cells])
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


_FORMS: dict[str, Callable[[Report], bytes]] = {
    ".html": lambda report: to_page(report.name, tags_of(report), whole(report, True)).encode(),
    ".md": lambda report: to_markdown(report.name, whole(report, False)).encode(),
    ".csv": to_csv,
    ".json": to_json,
    ".parquet": to_parquet,
}


def check_destination(path: Path) -> None:
    if path.suffix.lower() not in _FORMS:
        raise InputError(f"{path}: the name must end in one of {', '.join(_FORMS)}")
    if path.match("manifest*.json") and path.exists():
        raise InputError(f"{path} is a run's manifest, and must not be overwritten")


def save_report(report: Report, path: str | Path) -> None:
    """The file's ending chooses the form: .html, .md, .csv, .json or .parquet."""
    check_destination(path := Path(path))
    content = _FORMS[path.suffix.lower()](report)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    except OSError as error:
        kind = InferdynoError if error.errno in (errno.ENOSPC, errno.EDQUOT) else InputError
        raise kind(f"cannot write {path}: {error.strerror}") from None
