"""Answers that must be JSON of a given schema, and of a given value where a row has one."""

from collections.abc import Iterator
from typing import Any

from inferdyno.errors import InputError
from inferdyno.quality.answer_text import NO_JSON, json_in, same_json, strict_json
from inferdyno.quality.protocol import Item, Mark, Marker, TaskKind
from inferdyno.quality.schemas import validator_for
from inferdyno.quality.sources import Entry, entries_of
from inferdyno.records import Label, Transcript
from inferdyno.spec import Task


def _items(task: Task) -> Iterator[Item]:
    for entry in entries_of(task):
        own, label = _schema_of(entry), entry.label
        if own is None and task.schema is None:
            raise entry.row.error("neither the row nor the task has a `schema`")
        try:
            follows = validator_for(task.schema if own is None else own)
        except InputError as error:
            raise entry.row.error(str(error)) from None
        expected = (
            label if follows(label) and strict_json(str(label)) is NO_JSON else entry.as_json(label)
        )
        if expected is not None and not follows(expected):
            raise entry.row.error("the right answer does not follow the schema")
        yield entry.item(expected, own)


def _schema_of(entry: Entry) -> Any:
    match entry.draft.fields:
        case {"response_format": {"json_schema": {"schema": schema}}} | {"guided_json": schema}:
            return entry.as_json(entry.columns.get("schema", schema))
    return entry.as_json(entry.columns.get("schema"))


def _marker(task: Task) -> Marker:
    shared = validator_for({} if task.schema is None else task.schema)

    def mark(label: Label, said: Transcript) -> Mark:
        value = json_in(said.content)
        follows = shared if label.schema is None else validator_for(label.schema)
        valid = value is not NO_JSON and follows(value)
        shares = {
            "json_valid": (float(value is not NO_JSON), 1.0),
            "schema_valid": (float(valid), 1.0),
        }
        if value is NO_JSON:
            return Mark(None, "no JSON", shares)
        if not valid:
            return Mark(0.0, "against the schema", shares)
        right = label.expected is None or same_json(label.expected, value)
        return Mark(float(right), "valid" if right else "valid, with other values", shares)

    return mark


KIND = TaskKind(items=_items, marker=_marker, keys=("data", "schema"))
