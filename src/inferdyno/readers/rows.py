"""What the readers share: opening text, naming places, and naming columns."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from inferdyno.errors import InputError

MAX_ROW_CHARACTERS = 64 * 2**20
FENCE = re.compile(r"(?:```+|~~~+) ?[\w+-]*")
FENCE_FAULT = "this line is a Markdown code fence; take it out, with any text outside the fences"


class Row(NamedTuple):
    path: Path
    line: int
    value: Any
    # Of a table. Where it is a semicolon, a comma may be the decimal mark.
    separator: str = ""

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.path}:{self.line}: {cause}")


@lru_cache(maxsize=1024)
def column_name(written: str) -> str:
    """`Max Tokens`, `max-tokens` and `maxTokens` are all `maxtokens`."""
    return re.sub(r"[\W_]+", "", written).casefold()


def by_column_name(fields: dict[str, Any]) -> dict[str, Any]:
    return {column_name(key): value for key, value in fields.items() if value not in (None, "")}


def whole_number(row: Row, name: str, value: object, most: int) -> int:
    """A count cannot have a fraction, so a mark before three digits groups thousands."""
    text = str(value).strip()
    if re.fullmatch(r"\d[.,]?\d*[eE]\+?\d{1,2}", text):  # As a spreadsheet may show it.
        text = f"{float(text.replace(',', '.')):.2f}"
    found = re.fullmatch(r"(\d{1,15}|[1-9]\d{0,2}(?:[,.'\s]\d{3})+)(?:[.,]0{1,2})?", text)
    if not found or (number := int(re.sub(r"\D", "", found[1]))) > most:
        raise row.error(f"{name} must be a whole number up to {most:,}, not '{text[:40]}'")
    return number


def bounded_lines(path: Path, file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_ROW_CHARACTERS:
            limit = f"{MAX_ROW_CHARACTERS >> 20} MiB"
            raise InputError(f"{path}:{number}: one line is over the limit of {limit}")
        yield line


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
