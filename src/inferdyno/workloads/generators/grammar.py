"""Sentences from short, freely combined parts, so that few runs of words come twice.

In grammar.txt each entry is `name: one | other | ...`, and `{name}` stands for any of an entry's
choices. A line that starts with a space continues the entry above it.
"""

import random
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Case:
    prompt: str
    # The planted answer, and the JSON Schema that the prompt asks the answer to follow.
    expected: Any = None
    schema: dict[str, Any] | None = None
    # Facts that the prompt gives as learnt already.
    known: list[dict[str, str]] | None = None


class Writer:
    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self._rules = _read_rules()

    def say(self, name: str, **given: str) -> str:
        """One expansion of `name`, with the `given` text in the slots of those names."""
        choices = self._rules[name]
        pieces = choices[int(self.rng.random() * len(choices))]
        if len(pieces) == 1:
            return pieces[0]
        # Text and the names of slots take turns.
        filled = pieces.copy()
        filled[1::2] = [given.get(slot) or self.say(slot, **given) for slot in pieces[1::2]]
        return "".join(filled)

    def sentence(self, name: str, **given: str) -> str:
        text = self.say(name, **given)
        return text[0].upper() + text[1:]

    def several(self, name: str, count: int) -> list[str]:
        """Different choices of an entry that has no slots."""
        return [pieces[0] for pieces in self.rng.sample(self._rules[name], count)]

    def sentences(self, name: str, characters: int) -> list[str]:
        """Sentences that, with a space after each, come to about `characters`."""
        written = []
        while characters > 0:
            text = self.sentence(name)
            if len(text) > characters:
                text = text[:characters].rpartition(" ")[0].rstrip(",;:") + "."
                characters = 0
            characters -= len(text) + 1
            written.append(text)
        return [text for text in written if text != "."]


@cache
def _read_rules() -> dict[str, list[list[str]]]:
    text = Path(__file__).with_name("grammar.txt").read_text().replace("\n ", " ")
    entries = (line.partition(":") for line in text.splitlines() if line)
    return {
        name: [re.split(r"\{(\w+)\}", choice.strip()) for choice in choices.split("|")]
        for name, _, choices in entries
    }
