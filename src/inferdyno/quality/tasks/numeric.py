"""Answers that are numbers."""

import math
import re
from collections.abc import Iterator

from inferdyno.quality.numbers import final_number, only_number
from inferdyno.quality.protocol import Item, Mark, Marker, TaskKind
from inferdyno.quality.sources import entries_of
from inferdyno.records import Label, Transcript
from inferdyno.spec import Task

_ROUNDING = 1e-12
# No thousands are grouped like this.
_DECIMAL_COMMA = re.compile(r"\d,(?:\d{1,2}|\d{4,})(?![\d,])|(?<![\d,])0,\d|\d\.\d{3},\d")
_DECIMAL_POINT = re.compile(r"\.(?!\d{3}(?!\d))\d|(?<![\d.])0\.\d")
_EITHER_WAY = re.compile(r"(?<![\d.,])[1-9]\d{0,2}[.,]\d{3}(?![\d.,])")


def items(task: Task) -> Iterator[Item]:
    entries = list(entries_of(task))
    # A worked solution has its result after ####.
    labels = [str(entry.required_label()).rpartition("####")[2] for entry in entries]
    decimal_commas = any(map(_DECIMAL_COMMA.search, labels))
    decimal_points = any(map(_DECIMAL_POINT.search, labels))
    for entry, label in zip(entries, labels, strict=True):
        if decimal_commas and isinstance(entry.label, str):
            if _DECIMAL_POINT.search(label):
                raise entry.row.error(
                    "this answer has a decimal point, and another a decimal comma"
                )
            label = label.replace(".", "").replace(",", ".")
        elif entry.row.separator == ";" and not decimal_points and _EITHER_WAY.search(label):
            raise entry.row.error(
                f"'{label[:40]}' may have decimals or thousands; drop the mark, or add a 0"
            )
        number = only_number(label)
        if number is None or not math.isfinite(number):
            raise entry.row.error(f"the right answer must be one number, not '{label[:40]}'")
        yield entry.item(number)


def marker(task: Task) -> Marker:
    tolerance = task.tolerance or _ROUNDING

    def mark(label: Label, said: Transcript) -> Mark:
        found = final_number(said.content)
        shares = {"answer_marked": (float(bool(found and found.marked)), 1.0)}
        if found is None:
            return Mark(None, "no number", shares)
        if math.isnan(found.readings[0]):
            return Mark(None, "not one number", shares)
        allowed = tolerance * abs(label.expected)
        right = any(abs(each - label.expected) <= allowed for each in found.readings)
        return Mark(float(right), f"{found.readings[0]:.12g}", shares)

    return mark


KIND = TaskKind(items=items, marker=marker, keys=("data", "tolerance"))
