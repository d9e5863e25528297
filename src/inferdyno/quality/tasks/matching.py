"""Answers that must equal a text, or match a pattern."""

import json
import re
from collections.abc import Iterator
from typing import Any

from inferdyno.errors import InputError
from inferdyno.quality.answer_text import plain, stated_answers
from inferdyno.quality.protocol import Item, Mark, Marker, TaskKind
from inferdyno.quality.sources import Entry, entries_of
from inferdyno.records import Label, Transcript
from inferdyno.spec import Task


def _accepted(entry: Entry) -> list[str]:
    """A list gives several right answers."""
    label = entry.required_label()
    choices: list[Any] = label if isinstance(label, list) else [label]
    if not choices or any(isinstance(each, dict | list) for each in choices):
        raise entry.row.error("the right answer must be text, or a list of texts")
    return [each if isinstance(each, str) else json.dumps(each) for each in choices]


def _mark_exact(label: Label, said: Transcript) -> Mark:
    if not said.content:
        return Mark(None, "no text")
    stated = sorted(stated_answers(said.content), key=lambda each: each.headed)
    readings = [said.content, *(each.passage for each in stated[-1:])]
    right = set(map(plain, readings)) & set(map(plain, label.expected))
    return Mark(float(bool(right)), readings[-1])


def _compile(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern, re.MULTILINE)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"the pattern is not a regular expression: {error}") from None


def _pattern_items(task: Task) -> Iterator[Item]:
    """A row's own pattern is kept as its schema. With no other, its label is one."""
    for entry in entries_of(task):
        own = None if task.pattern else entry.columns.get("pattern", entry.columns.get("regex"))
        labelled = bool(task.pattern or own) and entry.label is not None
        if not isinstance(pattern := task.pattern or own or entry.label, str):
            raise entry.row.error("neither the row nor the task has a `pattern`")
        try:
            takes_a_part = _compile(pattern).groups and task.pattern
        except InputError as error:
            raise (error if task.pattern else entry.row.error(str(error))) from None
        expected = _accepted(entry) if labelled or takes_a_part else None
        yield entry.item(expected, None if task.pattern else pattern)


def _pattern_marker(task: Task) -> Marker:
    def mark(label: Label, said: Transcript) -> Mark:
        matches = list(_compile(task.pattern or label.schema).finditer(said.content))
        if label.expected is None:
            return Mark(float(bool(matches)), matches[-1][0] if matches else "no match")
        if not matches:
            return Mark(None, "no match")
        taken = next(filter(None, reversed(matches[-1].groups())), matches[-1][0])
        return Mark(float(plain(taken) in map(plain, label.expected)), taken)

    return mark


EXACT = TaskKind(
    items=lambda task: (entry.item(_accepted(entry)) for entry in entries_of(task)),
    marker=lambda _: _mark_exact,
)
PATTERN = TaskKind(items=_pattern_items, marker=_pattern_marker, keys=("data", "pattern"))
