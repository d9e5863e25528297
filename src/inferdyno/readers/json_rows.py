"""The values of a JSON array, or of JSON Lines, without holding the file."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from inferdyno.errors import InputError
from inferdyno.readers.rows import FENCE, FENCE_FAULT, MAX_ROW_CHARACTERS, Row, open_text

_READ_CHARACTERS = 2**18
_BETWEEN_VALUES = re.compile(r"[\s,]*")
# The longest token that can be cut short and then look wrong: a surrogate pair's escapes.
_CUT_TOKEN = 12
_decode = json.JSONDecoder().raw_decode


def json_rows(path: Path, longest: int = MAX_ROW_CHARACTERS) -> Iterator[Row]:
    with open_text(path) as file:
        text = _Window(path, file, longest)
        # In JSON Lines a bracket opens a row: a list of messages.
        in_array = text.peek() == "[" and not _has_a_row_a_line(path)
        if in_array:
            text.skip()
        while opening := text.peek():
            if in_array and opening == "]":
                text.skip()
                in_array = False
            else:
                yield Row(path, text.line, text.take_value())
        if in_array:
            raise InputError(f"{path}:{text.line}: the file ends before its list does")


def _has_a_row_a_line(path: Path) -> bool:
    with open_text(path) as file:
        return bool(re.match(r"\s*\[.*\] *\n\s*\[", file.read(_READ_CHARACTERS * 16)))


class _Window:
    def __init__(self, path: Path, file: TextIO, longest: int) -> None:
        self.line = 1
        self._path, self._file, self._longest = path, file, longest
        self._text, self._at = "", 0

    def peek(self) -> str:
        """The next value's first character, or nothing at the end."""
        while True:
            gap = _BETWEEN_VALUES.match(self._text, self._at)
            self._move_to(gap.end() if gap else self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def skip(self) -> None:
        self._at += 1

    def take_value(self) -> Any:
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                at_edge = error.pos >= len(self._text) - _CUT_TOKEN or "Unterminated" in error.msg
                if at_edge and self._read_more():
                    continue
                raise self._explain(error) from None
            except RecursionError, ValueError:
                raise InputError(
                    f"{self._path}:{self.line}: nested or long beyond reason"
                ) from None
            self._move_to(end)
            return value

    def _explain(self, error: json.JSONDecodeError) -> InputError:
        # A line that lacks its closing brace is noticed only on the next one.
        seen = self._text[self._at : error.pos].rstrip() if "delimiter" in error.msg else None
        line = self.line + (seen or self._text[self._at : error.pos]).count("\n")
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        if FENCE.match(self._text, error.pos):
            cause = FENCE_FAULT
        elif "control" in cause:
            cause = "a string holds a raw line break or tab, or lacks its closing quote"
        return InputError(f"{self._path}:{line}: not valid JSON: {cause}")

    def _move_to(self, position: int) -> None:
        self.line += self._text.count("\n", self._at, position)
        self._at = position

    def _read_more(self) -> bool:
        pending = len(self._text) - self._at
        if pending > self._longest:
            limit = f"{self._longest >> 20:,} MiB"
            raise InputError(f"{self._path}:{self.line}: one entry is over the limit of {limit}")
        if more := self._file.read(max(_READ_CHARACTERS, pending)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)
