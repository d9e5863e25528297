"""CSV and its relatives, as spreadsheets save them."""

import csv
import re
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from pathlib import Path

from inferdyno.errors import InputError, suggest
from inferdyno.readers.rows import (
    FENCE,
    FENCE_FAULT,
    MAX_ROW_CHARACTERS,
    Row,
    bounded_lines,
    column_name,
    open_text,
)

_SEPARATORS = ",;\t|"
# In a table of one column nothing separates, so a comma in a cell needs no quotes.
_NO_SEPARATOR = "\x1f"
_MOST_LINES_ABOVE_HEADER = 50
_SUMMING_UP = re.compile(
    r"(?:(?:grand |sub-?)?totals?|sum|average|mean)(?: \(\d+ ?\w*\))?[.:]?", re.IGNORECASE
)
_FIGURES = re.compile(r"[\d\s.,'%$€£-]*")


def table_rows(path: Path, key_columns: Collection[str]) -> Iterator[Row]:
    """The header is the first line that names one of `key_columns`."""
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    with open_text(path) as file:
        lines = bounded_lines(path, file)
        above, separator, names = _find_header(path, lines, key_columns)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        while True:
            row = Row(path, above + reader.line_num + 1, {}, separator)
            try:
                cells = [cell.strip() for cell in next(reader)]
            except StopIteration:
                return
            except csv.Error as error:
                raise row.error(f"a quote is unclosed or misplaced ({error})") from None
            if any(cells[len(names) :]):
                raise row.error(
                    f"more cells than the header has; quote text that holds '{separator}'"
                )
            # Files that were joined end to end repeat their header.
            if any(cells) and [column_name(cell[:80]) for cell in cells] != names:
                _refuse_if_no_data(row, *filter(None, cells))
                row.value.update((n, cell) for n, cell in zip(names, cells, strict=False) if cell)
                yield row


def refuse_a_total(row: Row, name: str) -> None:
    """It is not skipped, since a row that only looks like a total would be lost unnoticed."""
    if _SUMMING_UP.fullmatch(name):
        raise row.error(f"'{name}' sums up other rows; take it out")


def _refuse_if_no_data(row: Row, first: str, *others: str) -> None:
    if all(map(_FIGURES.fullmatch, others)):
        refuse_a_total(row, first)
    if not others and FENCE.fullmatch(first):
        raise row.error(FENCE_FAULT)


def named_rows(
    path: Path, columns: Mapping[str, Collection[str]], key: str, most: int
) -> list[Row]:
    """A table of known columns, each with its other spellings. Every row must have `key`."""
    names = {
        column_name(each): name for name, others in columns.items() for each in (name, *others)
    }
    keys = [each for each, name in names.items() if name == key]
    rows: list[Row] = []
    for row in table_rows(path, keys):
        if len(rows) == most:
            raise InputError(f"{path}: more than the limit of {most:,} rows")
        if unknown := [each for each in row.value if each not in names]:
            raise InputError(
                f"{path}: unknown column '{unknown[0]}'; {suggest(unknown[0], columns)}"
            )
        cells = {names[each]: cell for each, cell in row.value.items()}
        if len(cells) < len(row.value):
            raise row.error("two columns mean the same")
        if key not in cells:
            raise row.error(f"the column `{key}` is empty")
        rows.append(row._replace(value=cells))
    if not rows:
        raise InputError(f"{path}: no rows below the header")
    return rows


def _find_header(
    path: Path, lines: Iterator[str], key_columns: Collection[str]
) -> tuple[int, str, list[str]]:
    for number, line in enumerate(islice(lines, _MOST_LINES_ABOVE_HEADER), 1):
        for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names = [column_name(cell) for cell in cells]
            if keys := [name for name in names if name in key_columns]:
                if len(set(keys)) < len(keys):
                    raise InputError(f"{path}:{number}: two columns have the same name")
                return number, separator if len(names) > 1 else _NO_SEPARATOR, names
    raise InputError(f"{path}: no header line names one of the columns {', '.join(key_columns)}")
