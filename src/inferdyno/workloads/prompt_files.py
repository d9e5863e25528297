"""The user's own prompts, in file order, read again from the top when they run out."""

from collections.abc import Iterator
from pathlib import Path

from inferdyno.errors import InputError
from inferdyno.readers.json_rows import json_rows
from inferdyno.readers.rows import (
    FENCE,
    FENCE_FAULT,
    MAX_ROW_CHARACTERS,
    Row,
    bounded_lines,
    column_name,
    open_text,
)
from inferdyno.readers.table_rows import table_rows
from inferdyno.workloads.draft import Draft
from inferdyno.workloads.prompt_rows import TEXT_COLUMNS, draft_from_row

TABLE_SUFFIXES = (".csv", ".tsv")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TEXT_SUFFIXES = (".txt", ".md", ".text")
_WRAPPERS = ("prompts", "data", "requests", "rows", "items")
# A file up to this size is read once and kept.
_KEPT_BYTES = 8 * 2**20


class PromptFile:
    def __init__(self, path: Path, turns: int, count: int) -> None:
        self._path, self._turns, self._count = path, turns, count
        small = sum(each.stat().st_size for each in files_in(path)) <= _KEPT_BYTES
        self._kept = [draft for _, draft in read_drafts(path, turns)] if small else None
        self._reader: Iterator[tuple[Row, Draft]] = iter(())
        self._next_index = count

    def draft(self, index: int) -> Draft:
        index %= self._count
        if self._kept and len(self._kept) == self._count:
            return self._kept[index]
        if index < self._next_index:
            self._reader, self._next_index = read_drafts(self._path, self._turns), 0
        for _, draft in self._reader:
            self._next_index += 1
            if self._next_index > index:
                return draft
        raise InputError(f"{self._path} changed while it was in use")


def read_drafts(path: Path, turns: int) -> Iterator[tuple[Row, Draft]]:
    in_table = path.suffix.lower() in TABLE_SUFFIXES
    for row in _rows(path):
        if draft := draft_from_row(row, turns, in_table):
            yield row, draft


def _rows(path: Path) -> Iterator[Row]:
    suffix = path.suffix.lower()
    if path.is_dir():
        yield from filter(lambda row: row.value, map(_whole_file, files_in(path)))
    elif suffix in TABLE_SUFFIXES:
        yield from table_rows(path, (*TEXT_COLUMNS, "messages"))
    elif suffix in _TEXT_SUFFIXES:
        yield from _lines(path)
    elif suffix in _JSON_SUFFIXES:
        for row in (rows := json_rows(path)):
            if isinstance(row.value, dict) and row.value.keys() >= {"role", "content"}:
                # The whole file is the messages of one conversation.
                row = row._replace(value=[row.value, *(each.value for each in rows)])
            yield from (row._replace(value=each) for each in _unwrapped(row.value))
    else:
        kinds = ", ".join(_JSON_SUFFIXES + TABLE_SUFFIXES + _TEXT_SUFFIXES)
        raise InputError(f"{path}: prompts must be in a folder, or a file that ends in {kinds}")


def _lines(path: Path) -> Iterator[Row]:
    with open_text(path) as file:
        for number, line in enumerate(bounded_lines(path, file), 1):
            row = Row(path, number, line.strip())
            if FENCE.fullmatch(row.value):
                raise row.error(FENCE_FAULT)
            if row.value:
                yield row


def _unwrapped(value: object) -> list[object]:
    """`{"prompts": [...]}` holds rows; anything else is one."""
    if isinstance(value, dict):
        lists = {column_name(k): v for k, v in value.items() if isinstance(v, list)}
        names = set(map(column_name, value)) if lists else set()
        if not names & {*TEXT_COLUMNS, "messages", "conversations"}:
            return next((lists[name] for name in _WRAPPERS if name in lists), [value])
    return [value]


def files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    visible = (
        f for f in path.rglob("*") if not any(p[0] == "." for p in f.relative_to(path).parts)
    )
    return sorted(
        each for each in visible if each.suffix.lower() in _TEXT_SUFFIXES and each.is_file()
    )


def _whole_file(path: Path) -> Row:
    with open_text(path) as file:
        text = file.read(MAX_ROW_CHARACTERS + 1)
    if len(text) > MAX_ROW_CHARACTERS:
        raise InputError(f"{path}: over the limit of {MAX_ROW_CHARACTERS >> 20} MiB for one prompt")
    return Row(path, 1, text.strip())
