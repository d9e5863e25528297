"""Items from the user's file, and from a generator."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from inferdyno.errors import InputError
from inferdyno.quality.protocol import Item
from inferdyno.readers.rows import Row, by_column_name
from inferdyno.spec import MAX_ITEMS, Task
from inferdyno.workloads.draft import Draft, fewest_tokens, user_turn
from inferdyno.workloads.generators import GENERATORS, generate
from inferdyno.workloads.prompt_files import read_drafts

_EXPECTED = ("expected", "expectedanswer", "expectedoutput")
_LABELS = ("answer", "answers", "label", "target", "gold", "reference", "groundtruth", "ideal")
# Beside one of the above, these hold the working, or what some model once said.
_TEXTS = ("solution", "output", "completion", "response")
# Not calibrated on a server, as a workload is: every deployment must get the same text.
_CHARACTERS_A_TOKEN = 4


class Entry(NamedTuple):
    row: Row
    draft: Draft
    columns: dict[str, Any]

    @property
    def label(self) -> Any:
        """None if the row has none. A training example has it as its last message."""
        rivals = {str(self.columns[name]): name for name in _LABELS if name in self.columns}
        if len(rivals) > 1 and self.columns.keys().isdisjoint(_EXPECTED):
            names = " and ".join(rivals.values())
            raise self.row.error(f"{names} differ; call the right one `expected`")
        for name in (*_EXPECTED, *_LABELS, *_TEXTS):
            if name in self.columns:
                return self.columns[name]
        messages = self.columns.get("messages")
        last = by_column_name(messages[-1]) if isinstance(messages, list) else {}
        if str(last.get("role")).lower() == "assistant":
            return last.get("toolcalls") or last.get("content")
        return None

    def required_label(self) -> Any:
        if (label := self.label) is None:
            raise self.row.error("the right answer is missing; give it as `expected` or `answer`")
        return label

    def as_json(self, value: Any) -> Any:
        """A table's cell holds JSON as text."""
        try:
            return json.loads(value) if isinstance(value, str) else value
        except (ValueError, RecursionError) as error:
            raise self.row.error(f"'{value[:40]}' should hold JSON: {error}") from None

    def item(self, expected: Any = None, schema: Any = None) -> Item:
        return Item(f"{self.row.path.name}:{self.row.line}", self.draft, expected, schema)


def entries_of(task: Task) -> Iterator[Entry]:
    if task.data is None:
        raise InputError(f"the task {task.task} needs `data`: a file of prompts and right answers")
    if not Path(task.data).exists():
        raise InputError(f"{task.data} does not exist")
    for count, (row, draft) in enumerate(read_drafts(Path(task.data), turns=1), 1):
        if count > MAX_ITEMS:
            raise row.error(f"over the limit of {MAX_ITEMS:,} items")
        value = {"messages": row.value} if isinstance(row.value, list) else row.value
        yield Entry(row, draft, by_column_name(value) if isinstance(value, dict) else {})


def generated(task: Task, generators: tuple[str, ...], usual_count: int) -> Iterator[Item]:
    """The generators take turns, and the first one's usual length holds for all."""
    tokens = task.input_tokens or GENERATORS[generators[0]].usual_tokens or 0
    shortest = {name: len(generate(name, 0, 0, 0).prompt) for name in generators}
    seen: set[str] = set()
    # A few short prompts come twice.
    for index in range(2 * MAX_ITEMS):
        name = generators[index % len(generators)]
        characters = max(0, _CHARACTERS_A_TOKEN * tokens - shortest[name])
        case = generate(name, task.seed or 0, index, characters)
        if case.prompt not in seen:
            seen.add(case.prompt)
            draft = Draft(turns=[user_turn(case.prompt)], input_tokens=fewest_tokens(case.prompt))
            expected = case.expected | {"known": case.known} if case.known else case.expected
            yield Item(f"{name} {index}", draft, expected, case.schema)
        if len(seen) == (task.limit or usual_count):
            return
