"""What a kind of task is: a source of items, and a way to mark an answer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from inferdyno.records import Label, Transcript
from inferdyno.spec import Task
from inferdyno.workloads.draft import Draft


@dataclass(frozen=True)
class Item:
    # Where to find it: a line of the file, or the number of a generated case.
    place: str
    draft: Draft
    expected: Any = None
    schema: Any = None


@dataclass(slots=True)
class Mark:
    # From 0 to 1. None if the answer holds nothing that could be marked.
    score: float | None
    # What was taken for the answer, or why nothing was.
    read: str | None = None
    # Further figures, each as a count and what it is out of.
    shares: dict[str, tuple[float, float]] = field(default_factory=dict)


# It gets the answer without its reasoning, and an empty one for a request that failed.
Marker = Callable[[Label, Transcript], Mark]


@dataclass(frozen=True, kw_only=True)
class TaskKind:
    # Both raise InputError for whatever is wrong with the task.
    items: Callable[[Task], Iterable[Item]]
    # None where there is no right answer, and the baseline's takes its place.
    marker: Callable[[Task], Marker] | None
    # The keys of a task that it reads, beyond those that all do.
    keys: tuple[str, ...] = ("data",)
    # About the length of its own prompts. None if it has none, and needs a file.
    input_tokens: int | None = None
    # Without a file, it writes as many items as are asked for.
    generates: bool = False
    max_output_tokens: int = 1024
    instruction: str | None = None
    # What guessing scores.
    chance: float = 0.0
    # Shares that may fail a deployment by themselves.
    guarded: tuple[str, ...] = ()
