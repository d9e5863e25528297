"""Answers that must call the right tools with the right arguments, or call none."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from inferdyno.errors import InputError, suggest
from inferdyno.quality.answer_text import NO_JSON, same_json, strict_json
from inferdyno.quality.protocol import Item, Mark, TaskKind
from inferdyno.quality.schemas import validator_for
from inferdyno.quality.sources import Entry, entries_of
from inferdyno.records import Label, Transcript
from inferdyno.spec import Task

Call = dict[str, Any]
_ARGUMENTS = ("arguments", "parameters", "args", "input")
# A call that the server's parser missed.
_LEAKED = re.compile(r"<\|?tool_call|\[TOOL_CALLS]|<function=|<\|python_tag")


def _items(task: Task) -> Iterator[Item]:
    for entry in entries_of(task):
        fields = entry.draft.fields
        try:
            schemas = _schemas_of(fields.get("tools") or fields.get("functions") or task.tools)
        except InputError as error:
            raise entry.row.error(str(error)) from None
        calls = _expected_calls(entry, schemas)
        for name in (call["name"] for call in calls if call["name"] not in schemas):
            raise entry.row.error(f"no tool is named '{name[:60]}'; {suggest(name, schemas)}")
        yield entry.item(calls, {call["name"]: schemas[call["name"]] for call in calls})


def _schemas_of(tools: Any) -> dict[str, Any]:
    if not tools or not isinstance(tools, list):
        raise InputError("neither the row nor the task has a list of `tools`")
    schemas = {}
    for tool in tools:
        match tool:
            case {"function": {"name": str(name), **rest}} | {"name": str(name), **rest}:
                schemas[name] = rest.get("parameters") or {}
                validator_for(schemas[name])
            case _:
                raise InputError("each tool must have a `function` with a `name`")
    return schemas


def _expected_calls(entry: Entry, tools: Collection[str]) -> list[Call]:
    label = entry.required_label()
    if isinstance(label, str) and label.lstrip().startswith(("{", "[")):
        label = entry.as_json(label)
    elif isinstance(label, str) and re.split(r"[,;(]", label)[0].strip() in tools:
        if "(" in label:
            raise entry.row.error('write a right call as JSON: {"name": ..., "arguments": {...}}')
        label = [name.strip() for name in re.split(r"[,;]", label)]
    # Words, and not a tool's name: the right answer calls nothing.
    elif isinstance(label, str) and (label.lower() == "none" or len(label.split()) > 1):
        return []
    calls = []
    for call in label if isinstance(label, list) else [label]:
        match call:
            case str(name):
                calls.append({"name": name, "arguments": None})
            case {"function": {"name": str(name), **rest}} | {"name": str(name), **rest}:
                if unknown := sorted({*map(str, rest)} - {*_ARGUMENTS, "id", "type", "index"}):
                    raise entry.row.error(
                        f"a right call has `arguments`, and no `{unknown[0][:40]}`"
                    )
                arguments = next((rest[key] for key in _ARGUMENTS if key in rest), None)
                calls.append({"name": name, "arguments": entry.as_json(arguments)})
            case _:
                raise entry.row.error(
                    "a right call is a tool's name, or its `name` and `arguments`"
                )
    return calls


def _mark(label: Label, said: Transcript) -> Mark:
    made = [(call.name, strict_json(call.arguments or "{}")) for call in said.tool_calls]
    names_right = sorted(name for name, _ in made) == sorted(c["name"] for c in label.expected)
    answered = bool(made or said.content)
    shares = {"right_tools": (float(names_right and answered), 1.0)}
    if not answered or any(arguments is NO_JSON for _, arguments in made):
        return Mark(None, "arguments that are no JSON" if answered else "no text or call", shares)
    if _LEAKED.search(said.content):
        return Mark(None, "a call left in the text", shares)
    # In any order. Calls with given arguments choose first, since the others take any.
    for wanted in sorted(label.expected, key=lambda call: call["arguments"] is None):
        match = next((call for call in made if _fits(wanted, *call, label.schema)), None)
        if match:
            made.remove(match)
    read = ", ".join(f"{call.name}({call.arguments})" for call in said.tool_calls)
    return Mark(float(names_right and not made), read or "no call", shares)


def _fits(wanted: Call, name: str, arguments: Any, schemas: dict[str, Any]) -> bool:
    if name != wanted["name"]:
        return False
    if wanted["arguments"] is None:
        return validator_for(schemas[name])(arguments)
    return same_json(wanted["arguments"], arguments)


KIND = TaskKind(items=_items, marker=lambda _: _mark, keys=("data", "tools"))
