"""Random common words: the one kind of prompt whose length is exact."""

import hashlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from inferdyno.spec import DEFAULT_INPUT_TOKENS, Shape
from inferdyno.workloads.draft import Draft, Ruler, user_turn
from inferdyno.workloads.lengths import draw_length

_INSTRUCTION = "\nWrite a long story with these words."


@dataclass(frozen=True)
class Synthetic:
    shape: Shape
    ruler: Ruler
    seed: int

    def draft(self, index: int) -> Draft:
        shape, key = self.shape, f"{self.seed} {index}"
        tokens = draw_length(shape.input_tokens or DEFAULT_INPUT_TOKENS, key)
        words, opening, group, shared = self.ruler.units_for(tokens), "", None, 0
        if prefix := shape.shared_prefix:
            group, shared = index % prefix.groups, round(tokens * prefix.share)
            shared_words = min(words, self.ruler.units_for(shared))
            opening = random_words(f"{self.seed} group {group}", shared_words)
            words -= shared_words
        ending = "" if shape.output_tokens else _INSTRUCTION
        turns = [user_turn(opening + random_words(key, words) + ending)]
        for turn in range(1, shape.turns):
            added = draw_length(shape.turn_tokens, f"{key} {turn}") / self.ruler.tokens_a_unit
            turns.append(user_turn(random_words(f"{key} {turn}", max(1, round(added))) + ending))
        return Draft(turns=turns, input_tokens=tokens, group=group, shared_tokens=shared)


def random_words(key: str, count: int) -> str:
    """More words for the same key begin with the same words."""
    # A hash, since seeding a generator for each prompt costs more than the prompt.
    draws = memoryview(hashlib.shake_128(key.encode()).digest(2 * count)).cast("H")
    words = _word_for_each_draw()
    return "".join([words[draw] for draw in draws])


@cache
def _word_for_each_draw() -> list[str]:
    """With a space before it, each is one token in the usual vocabularies."""
    words = [f" {word}" for word in Path(__file__).with_name("words.txt").read_text().split()]
    return (words * (2**16 // len(words) + 1))[: 2**16]
