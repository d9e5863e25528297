"""CSV and its relatives, as spreadsheets save them."""

import csv
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from inferdyno.errors import InputError
from inferdyno.readers.rows import MAX_ROW_CHARACTERS, Row, column_name, open_text

_SEPARATORS = ",;\t|"
# In a table of one column nothing separates, so a comma in a cell needs no quotes.
_NO_SEPARATOR = "\x1f"
_MOST_LINES_ABOVE_HEADER = 50


def table_rows(path: Path, key_columns: Collection[str]) -> Iterator[Row]:
    """The header is the first line that names one of `key_columns`."""
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    with open_text(path) as file:
        lines = iter(lambda: file.readline(MAX_ROW_CHARACTERS), "")
        above, separator, names = _find_header(path, lines, key_columns)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        while True:
            row = Row(path, above + reader.line_num + 1, {})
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
                row.value.update((n, cell) for n, cell in zip(names, cells, strict=False) if cell)
                yield row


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
