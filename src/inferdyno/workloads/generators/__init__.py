"""Realistic prompts, written from a seed. Where one has a right answer, that is known."""

import random
from collections.abc import Callable
from dataclasses import dataclass

from inferdyno.spec import Shape
from inferdyno.workloads.draft import Draft, Ruler, fewest_tokens, user_turn
from inferdyno.workloads.generators import compliance, essays, memory
from inferdyno.workloads.generators.grammar import Case, Writer
from inferdyno.workloads.lengths import draw_length


@dataclass(frozen=True)
class Generator:
    # Takes the characters to add to its shortest form.
    write: Callable[[Writer, int], Case]
    # None where the prompts have their own natural length.
    usual_tokens: int | None


GENERATORS = {
    "profile": Generator(memory.profile, 2300),
    "profile-sources": Generator(memory.profile_with_sources, 2300),
    "deduplicate": Generator(memory.deduplicate, 31_400),
    "event-summary": Generator(memory.event_summary, 29_500),
    "compliance": Generator(compliance.listing_review, 4000),
    "policy-brief": Generator(essays.policy_brief, 500),
    "chat": Generator(essays.chat, None),
}


def generate(name: str, seed: int, index: int, characters: int) -> Case:
    return GENERATORS[name].write(Writer(random.Random(f"{seed} {index}")), characters)


@dataclass(frozen=True)
class Generated:
    shape: Shape
    ruler: Ruler
    seed: int

    def draft(self, index: int) -> Draft:
        name = self.shape.prompts or ""
        length = self.shape.input_tokens or GENERATORS[name].usual_tokens
        tokens = draw_length(length, f"{self.seed} {index}") if length else 0
        text = generate(name, self.seed, index, self.ruler.units_for(tokens)).prompt
        return Draft(turns=[user_turn(text)], input_tokens=tokens or fewest_tokens(text))
