"""For prompts with no right answer: how far one answer is from another."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

import msgspec
import numpy as np

from inferdyno.quality.protocol import Item, TaskKind
from inferdyno.quality.sources import entries_of, generated
from inferdyno.records import Transcript
from inferdyno.spec import Task

# A word, or else one character, for scripts that have no spaces.
_WORD = re.compile(r"[A-Za-z0-9]+|\S")
# An answer with this much less variety than the baseline's has fallen into a loop.
_STUCK = 0.35
_decode_alternatives = msgspec.json.Decoder(dict[str, float]).decode


def text_drift(first: Transcript, second: Transcript) -> float:
    """The share of their pairs of neighbouring words that the two do not have in common."""
    texts = [all_text(first), all_text(second)]
    if texts[0] == texts[1]:
        return 0.0
    ours, theirs = (Counter(pairwise(["", *_WORD.findall(text), ""])) for text in texts)
    common = sum([min(ours[pair], theirs[pair]) for pair in ours.keys() & theirs.keys()])
    return 1 - 2 * common / (ours.total() + theirs.total())


def logprob_drift(first: Transcript, second: Transcript, of_text: float) -> float | None:
    """None unless both have log-probabilities.

    Two sound deployments part at a near tie, and go on differently from there. So the difference
    in text counts only as much as their probabilities differed where they parted.
    """
    if not (first.tokens and second.tokens):
        return None
    pairs = enumerate(zip(first.tokens, second.tokens, strict=False))
    shorter, longer = sorted((len(first.tokens), len(second.tokens)))
    shared = next((place for place, (a, b) in pairs if a != b), shorter)
    gaps = np.exp(first.logprobs[:shared]) - np.exp(second.logprobs[:shared])
    before = float(np.abs(gaps).sum()) / longer
    if not of_text:
        return before
    repeats_itself = _variety(first.tokens[shared:]) < _STUCK * _variety(second.tokens[shared:])
    return min(
        1.0, before + of_text * (1 if repeats_itself else _distance_at(shared, first, second))
    )


def _variety(tokens: list[str]) -> float:
    return len({each.strip() for each in tokens}) / len(tokens) if tokens else 1.0


def _distance_at(place: int, first: Transcript, second: Transcript) -> float:
    """The total variation distance between the two next-token distributions, as far as listed."""
    ours, theirs = _chances_at(place, first), _chances_at(place, second)
    if not (ours and theirs):
        # One has stopped, and gave no chances for that. The other was as sure as it says.
        return max((ours or theirs).values(), default=1.0)
    listed = sum(abs(ours.get(token, 0) - theirs.get(token, 0)) for token in ours | theirs)
    # The same chances excuse no token that they made unlikely.
    passed_over = max(theirs.values()) - theirs.get(first.tokens[place], min(theirs.values()))
    return max(passed_over, (listed + abs(sum(ours.values()) - sum(theirs.values()))) / 2)


def _chances_at(place: int, said: Transcript) -> dict[str, float]:
    if place >= len(said.tokens):
        return {}
    logprobs = _decode_alternatives(said.alternatives[place])
    logprobs[said.tokens[place]] = said.logprobs[place]
    return {token: math.exp(logprob) for token, logprob in logprobs.items()}


def all_text(said: Transcript) -> str:
    calls = [f"{call.name} {call.arguments}" for call in said.tool_calls]
    return " ".join([said.reasoning, said.content, *calls]).strip()


def _items(task: Task) -> Iterable[Item]:
    if task.data:
        return (entry.item() for entry in entries_of(task))
    return generated(task, ("chat",), 300)


KIND = TaskKind(items=_items, marker=None, input_tokens=80, generates=True, max_output_tokens=128)
