"""Which tokens go into each step: continuous batching, chunked prefill and preemption."""

from collections import deque
from dataclasses import dataclass

from inferdyno.serve.pages import PagePool
from inferdyno.serve.sequence import PAGE, Sequence, Token


@dataclass(frozen=True)
class Work:
    """One sequence's part of a step."""

    sequence: Sequence
    tokens: list[int]
    # How many of its last tokens get a next token: none within a prompt, several after guesses.
    samples: int


@dataclass
class Counters:
    requests: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    preemptions: int = 0
    drafted_tokens: int = 0
    accepted_tokens: int = 0


class Scheduler:
    """The oldest request goes first, and the youngest gives way when pages run out."""

    def __init__(
        self,
        pools: list[PagePool],
        max_sequences: int,
        max_batched_tokens: int,
        guesses: int,
        prefix_caching: bool,
    ) -> None:
        self.pools, self.counters = pools, Counters()
        self.running: list[Sequence] = []
        self.waiting: deque[Sequence] = deque()
        # Lane 0 is for padding.
        self._free_lanes = list(range(max_sequences, 0, -1))
        self._max_batched_tokens = max_batched_tokens
        self._guesses, self._prefix_caching = guesses, prefix_caching

    def plan(self) -> list[Work]:
        step: list[Work] = []
        room, preemptions = self._max_batched_tokens, self.counters.preemptions
        while room and (len(step) < len(self.running) or self._admit(preemptions)):
            # Those behind it keep a token each, so that no answer stalls for another's guesses.
            others = len(self.running) - len(step) - 1
            work = self._work_for(self.running[len(step)], max(1, room - others))
            if self._make_room(work):
                step.append(work)
                room -= len(work.tokens)
        return step

    def advance(self, work: Work, sampled: list[Token]) -> list[Token]:
        """The tokens that count: up to the first that a guess missed, or the answer's end."""
        sequence, counters = work.sequence, self.counters
        guesses = work.tokens[len(work.tokens) - work.samples + 1 :] if work.samples else []
        sequence.computed += len(work.tokens) - len(guesses)
        kept = []
        for token, guess in zip(sampled, [*guesses, None], strict=False):
            kept.append(token)
            sequence.append(token.id)
            if sequence.finish or token.id != guess:
                break
            sequence.computed += 1
            counters.accepted_tokens += 1
        counters.drafted_tokens += len(guesses)
        counters.output_tokens += len(kept)
        for pool in self.pools:
            if self._prefix_caching:
                pool.offer(sequence)
            pool.slide(sequence)
        if sequence.finish:
            self.remove(sequence)
        return kept

    def remove(self, sequence: Sequence) -> None:
        if sequence.lane:
            self._release(sequence)
        elif sequence in self.waiting:
            self.waiting.remove(sequence)
        else:
            return
        self.counters.requests += 1

    def _work_for(self, sequence: Sequence, room: int) -> Work:
        tokens = sequence.tokens[sequence.computed : sequence.computed + room].tolist()
        if sequence.computed + len(tokens) < len(sequence.tokens):
            return Work(sequence, tokens, 0)
        left = sequence.max_tokens - sequence.answer_length - 1
        count = min(self._guesses, left, room - 1)
        # Guessing at the first token would make it arrive with others, and later.
        guesses = (
            sequence.guess(count) if count and sequence.answer_length and len(tokens) == 1 else []
        )
        return Work(sequence, tokens + guesses, 1 + len(guesses))

    def _make_room(self, work: Work) -> bool:
        """False if the sequence itself had to give way."""
        sequence = work.sequence
        length = sequence.computed + len(work.tokens)
        while any(pool.shortfall(sequence, length) > 0 for pool in self.pools):
            youngest = self.running[-1]
            self._release(youngest)
            self.waiting.appendleft(youngest)
            self.counters.preemptions += 1
            if youngest is sequence:
                return False
        for pool in self.pools:
            pool.grow(sequence, length)
        return True

    def _admit(self, earlier_preemptions: int) -> bool:
        if (
            not (self.waiting and self._free_lanes)
            or self.counters.preemptions > earlier_preemptions
        ):
            return False
        sequence = self.waiting[0]
        computed = self._cached_length(sequence)
        # A page to spare for each, or the next step would push the newcomer out again.
        spare, at_once = len(self.running), self._max_batched_tokens
        if any(
            p.cost_of_admitting(sequence, computed, at_once) + spare > p.free for p in self.pools
        ):
            return False
        self.running.append(self.waiting.popleft())
        sequence.computed, sequence.lane = computed, self._free_lanes.pop()
        for pool in self.pools:
            pool.admit(sequence)
        if sequence.cached_tokens is None:
            sequence.cached_tokens = computed
            self.counters.prompt_tokens += sequence.prompt_length
            self.counters.cached_tokens += computed
        return True

    def _cached_length(self, sequence: Sequence) -> int:
        # The last token is always computed, since the next one comes from it.
        pages = (len(sequence.tokens) - 1) // PAGE if self._prefix_caching else 0
        while (hit := min(pool.longest_hit(sequence, pages) for pool in self.pools)) < pages:
            pages = hit  # A shorter prefix needs other pages of a window, so ask again.
        return pages * PAGE

    def _release(self, sequence: Sequence) -> None:
        for pool in self.pools:
            pool.release(sequence)
        self.running.remove(sequence)
        self._free_lanes.append(sequence.lane)
        sequence.lane = 0
