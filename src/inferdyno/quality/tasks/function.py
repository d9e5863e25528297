"""Answers that the user's own Python function marks."""

import inspect
import numbers
import runpy
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from inferdyno.errors import InputError
from inferdyno.quality.protocol import Mark, Marker, TaskKind
from inferdyno.quality.sources import entries_of
from inferdyno.records import Label, Transcript
from inferdyno.spec import Task


def _load(reference: str | None) -> Callable[[str, Any], object]:
    path, _, name = (reference or "").rpartition(":")
    if not (path and name.isidentifier()):
        raise InputError("the task python needs a `function`, as in marks.py:score")
    if not Path(path).is_file():
        raise InputError(f"{path} does not exist")
    sys.path.append(str(Path(path).parent))  # So that it can import its neighbours.
    try:
        with redirect_stdout(sys.stderr):
            function: Callable[[str, Any], object] | None = runpy.run_path(path).get(name)
    except (Exception, SystemExit) as error:
        raise InputError(f"{path} cannot be run: {type(error).__name__}: {error}") from None
    if not callable(function):
        raise InputError(f"{path} has no function named {name}")
    try:
        with suppress(ValueError):  # Some built-in functions have no signature.
            inspect.signature(function).bind("answer", "expected")
    except TypeError:
        raise InputError(f"{name} must take two arguments: answer, and expected") from None
    return function


def _marker(task: Task) -> Marker:
    function = _load(task.function)

    def mark(label: Label, said: Transcript) -> Mark:
        if not said.content:
            return Mark(None, "no text")
        try:
            with redirect_stdout(sys.stderr):  # Standard output may be for JSON alone.
                score = function(said.content, label.expected)
        except (Exception, SystemExit) as error:
            return Mark(None, f"{type(error).__name__}: {error}")
        if score is None:
            return Mark(None, "the function gave None")
        if not (isinstance(score, numbers.Real | Decimal | np.bool_) and 0 <= float(score) <= 1):
            raise InputError(
                f"{task.function} gave {str(score)[:40]} for {label.place}, and must give true, "
                "false, None or a number from 0 to 1; the answers are stored, and will be reused"
            )
        return Mark(float(score))

    return mark


KIND = TaskKind(
    items=lambda task: (entry.item(entry.label) for entry in entries_of(task)),
    marker=_marker,
    keys=("data", "function"),
)
