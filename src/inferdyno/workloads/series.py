"""A workload's numbered series of prompts, each opening with what keeps the cache honest."""

import secrets
from bisect import bisect
from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate, repeat
from pathlib import Path
from typing import Any

import msgspec

from inferdyno.digests import digest
from inferdyno.spec import Api, Shape
from inferdyno.stats import lot_of
from inferdyno.workloads.draft import Draft, Message, Ruler, Source, fewest_tokens, text_of
from inferdyno.workloads.generators import GENERATORS, Generated
from inferdyno.workloads.lengths import draw_length, usual_length
from inferdyno.workloads.prompt_files import PromptFile
from inferdyno.workloads.synthetic import Synthetic
from inferdyno.workloads.traces import Replay, read_trace

DEFAULT_MAX_OUTPUT_TOKENS = 128
_HASH_DIGITS = 16
# A fixed number of digits is a fixed number of tokens in nearly every vocabulary.
_NONCE_DIGITS = 12
_NONCES: int = 10**_NONCE_DIGITS
# Coprime to _NONCES, so no nonce repeats; near the golden section, so their openings differ.
_NONCE_STRIDE = 618_033_988_749
# Role markers around a reply, which the next turn may find cached with it.
_TURN_FRAMING_TOKENS = 32


class Prompt(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    api: Api
    messages: list[Message]
    fields: dict[str, Any]
    # Of the messages without their nonce: the same prompt has the same hash in every run.
    hash: str
    input_tokens: int
    # What the workload means to share with other requests, beyond the chat template.
    shared_tokens: int
    max_output_tokens: int
    fixed_length: bool
    private: bool
    part: int
    turn: int = 0
    later_turns: list[list[Message]] = []

    def after_reply(self, reply: str, input_tokens: int, output_tokens: int) -> Prompt:
        """The next turn, given the reply to this one and the server's counts for it."""
        added, *later = self.later_turns
        return msgspec.structs.replace(
            self,
            messages=[*self.messages, {"role": "assistant", "content": reply}, *added],
            hash=digest(added, _HASH_DIGITS),
            input_tokens=input_tokens + fewest_tokens(reply) + fewest_tokens(text_of(added)),
            shared_tokens=input_tokens + output_tokens + _TURN_FRAMING_TOKENS,
            turn=self.turn + 1,
            later_turns=later,
        )


class Series(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    """Plain data, from which any worker can build any of the prompts."""

    shape: Shape
    # One of each for every part of a mix, or else just one.
    rulers: tuple[Ruler, ...]
    file_rows: tuple[int, ...] = ()
    seed: int = 0
    # Never from the seed: the same command run twice must not meet its own cached prompts.
    salt: int = msgspec.field(default_factory=lambda: secrets.randbelow(_NONCES))
    # A warm cell cycles through this many prompts, nonces and all, having primed them.
    cycle: int | None = None
    # For probes, priming and warm-up, which need no whole answer and no second turn.
    output_limit: int | None = None
    # For a worker on another machine: where the files were copied to.
    files_under: str = ""

    def afresh(self) -> Series:
        """Other text and other nonces, so that nothing here has been seen before."""
        return msgspec.structs.replace(self, seed=-1 - self.seed, salt=secrets.randbelow(_NONCES))

    def open(self) -> Callable[[int], Prompt]:
        parts = parts_of(self.shape)
        sources = map(self._source, parts, self.rulers, self.file_rows or repeat(0), strict=False)
        # A long generated prompt is slow to write, and is often sent again and again.
        drafters = [
            lru_cache(16)(source.draft) if part.distinct_prompts or self.cycle else source.draft
            for part, source in zip(parts, sources, strict=True)
        ]
        bounds = list(accumulate(part.weight for part in self.shape.mix))

        def prompt(request: int) -> Prompt:
            index = request % self.cycle if self.cycle else request
            number = bisect(bounds, lot_of(index) * bounds[-1]) if bounds else 0
            distinct = parts[number].distinct_prompts
            draft = drafters[number](index % distinct if distinct else index)
            return self._finish(draft, number, index, request)

        return prompt

    def _source(self, part: Shape, ruler: Ruler, rows: int) -> Source:
        if part.trace:
            return Replay(
                read_trace(Path(self.files_under + part.trace)), part.trace_scale, ruler, self.seed
            )
        if part.prompts in GENERATORS:
            return Generated(part, ruler, self.seed)
        if part.prompts:
            return PromptFile(Path(self.files_under + part.prompts), part.turns, rows)
        return Synthetic(part, ruler, self.seed)

    def _finish(self, draft: Draft, number: int, index: int, request: int) -> Prompt:
        part = parts_of(self.shape)[number]
        # Groups count down from the salt and single requests up, so the two never meet.
        place = index if draft.group is None else -1 - number - len(self.rulers) * abs(draft.group)
        nonce = f"{(self.salt + place * _NONCE_STRIDE) % _NONCES:0{_NONCE_DIGITS}d}"
        asked = part.output_tokens or part.max_output_tokens
        length = draw_length(asked, f"{self.seed} out {request}") if asked else draft.output_tokens
        length = length or DEFAULT_MAX_OUTPUT_TOKENS
        first, *later = draft.turns
        return Prompt(
            api=draft.api or part.api,
            messages=[_with_nonce(first[0], nonce), *first[1:]],
            fields=draft.fields,
            hash=digest(first, _HASH_DIGITS),
            input_tokens=draft.input_tokens,
            shared_tokens=draft.shared_tokens,
            max_output_tokens=min(length, self.output_limit or length),
            fixed_length=bool(part.output_tokens) or (draft.fixed_length and not asked),
            private=draft.private,
            part=number,
            later_turns=[] if self.output_limit else later,
        )


def parts_of(shape: Shape) -> tuple[Shape, ...]:
    return shape.mix or (shape,)


def usual_output_tokens(shape: Shape) -> int:
    lengths = [
        p.output_tokens or p.max_output_tokens or DEFAULT_MAX_OUTPUT_TOKENS for p in parts_of(shape)
    ]
    return sum(map(usual_length, lengths)) // len(lengths)


def is_file(part: Shape) -> bool:
    return part.prompts is not None and part.prompts not in GENERATORS


def has_chosen_length(part: Shape) -> bool:
    """Whether inferdyno sets the prompts' length, and so knows it."""
    if part.prompts in GENERATORS:
        return GENERATORS[part.prompts].usual_tokens is not None
    return not part.prompts


def _with_nonce(message: Message, nonce: str) -> Message:
    content = message.get("content") or ""
    if isinstance(content, list):
        return message | {"content": [{"type": "text", "text": f"{nonce}\n"}, *content]}
    # Synthetic words bring their own space, which makes each of them one token.
    gap = "\n" if content[:1].strip() else ""
    return message | {"content": f"{nonce}{gap}{content}"}
