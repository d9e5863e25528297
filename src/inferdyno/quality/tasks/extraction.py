"""Profile facts, planted in known turns of generated conversations."""

import re
import unicodedata
from functools import lru_cache
from typing import Any

from inferdyno.quality.answer_text import NO_JSON, json_in
from inferdyno.quality.protocol import Mark, TaskKind
from inferdyno.quality.schemas import validator_for
from inferdyno.quality.sources import generated
from inferdyno.readers.rows import column_name
from inferdyno.records import Label, Transcript
from inferdyno.workloads.generators import GENERATORS

_FILLERS = frozenset({"a", "an", "the", "by", "in", "via"})
_MONTHS = (
    "january", "february", "march", "april", "may", "june", "july", "august", "september",
    "october", "november", "december",
)  # fmt: skip
_MONTH_OF = {
    spelling: month
    for number, month in enumerate(_MONTHS, 1)
    for spelling in (month[:3], month[:4], str(number), f"{number:02d}")
}
_NOTHING = ("", "none", "null", "unknown", "na")

Fact = tuple[str, str]


def _mark(label: Label, said: Transcript) -> Mark:
    planted = {_fact(each): each.get("source_turn") for each in label.expected["facts"]}
    known = set(map(_fact, label.expected.get("known", ())))
    value = json_in(said.content)
    given = _facts_in(value)
    right = [fact for fact in given if fact in planted]
    duplicates = sum(fact in known for fact in given)
    sourced = [fact for fact in right if planted[fact]]
    counts = {
        "json_valid": (value is not NO_JSON, 1),
        "schema_valid": (value is not NO_JSON and validator_for(label.schema)(value), 1),
        "precision": (len(right), len(given)),
        "recall": (len(right), len(planted)),
        "omissions": (len(planted) - len(right), len(planted)),
        "hallucinations": (len(given) - len(right) - duplicates, len(given)),
        "duplicates": (duplicates, len(known)),
        "source_turn_accuracy": (sum(given[f] == [str(planted[f])] for f in sourced), len(sourced)),
    }
    shares = {name: (float(count), float(of)) for name, (count, of) in counts.items() if of}
    if value is NO_JSON:
        return Mark(None, "no JSON", shares)
    read = f"{len(right)} of {len(planted)} facts, and {len(given) - len(right)} others"
    return Mark(2 * len(right) / (len(given) + len(planted)), read, shares)


def _facts_in(value: Any) -> dict[Fact, list[str]]:
    """Each with the numbers in its source turn. A fact that is given twice counts once."""
    if isinstance(value, dict):
        value = _by_name(value).get("facts", value)
    if isinstance(value, dict):
        pairs = [{"attribute": attribute, "value": each} for attribute, each in value.items()]
        value = [value] if "attribute" in value else pairs
    facts: dict[Fact, list[str]] = {}
    for entry in value if isinstance(value, list) else ():
        named = _by_name(entry) if isinstance(entry, dict) else {"value": entry}
        # "Allergy: unknown" claims nothing.
        if (fact := _fact(named))[1] not in _NOTHING:
            facts.setdefault(fact, re.findall(r"(?<![.\d])\d+", str(named.get("sourceturn"))))
    return facts


def _by_name(entry: dict[str, Any]) -> dict[str, Any]:
    return {column_name(key): value for key, value in entry.items()}


def _fact(entry: dict[str, Any]) -> Fact:
    return _canonical(str(entry.get("attribute")), str(entry.get("value")))


@lru_cache(maxsize=4096)
def _canonical(attribute: str, value: str) -> Fact:
    attribute = column_name(attribute)
    letters = unicodedata.normalize("NFKD", value).casefold()
    if attribute == "name" and letters.count(",") == 1:
        letters = " ".join(reversed(letters.split(",")))
    words = re.findall(r"\w+", re.sub("[\u0300-\u036f/]", "", letters).replace("_", " "))
    joined = "".join(word for word in words if word not in _FILLERS)
    if attribute == "birthmonth":
        return attribute, _MONTH_OF.get(joined, joined)
    return attribute, joined.removesuffix("s")


KIND = TaskKind(
    items=lambda task: generated(task, ("profile", "profile-sources", "deduplicate"), 1000),
    marker=lambda _: _mark,
    keys=("input_tokens",),
    input_tokens=GENERATORS["profile"].usual_tokens,
    generates=True,
    guarded=("schema_valid", "source_turn_accuracy"),
)
