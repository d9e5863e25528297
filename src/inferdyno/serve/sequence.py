"""One request, as the scheduler sees it."""

import hashlib
from array import array
from dataclasses import dataclass, field
from typing import Literal

PAGE = 16
_LONGEST_MATCH, _SHORTEST_MATCH = 4, 2

Finish = Literal["stop", "length"]


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0
    seed: int = 0
    # How many alternatives to report beside each token's own log-probability. None for neither.
    logprobs: int | None = None


@dataclass(frozen=True)
class Token:
    id: int
    logprob: float | None = None
    alternatives: tuple[tuple[int, float], ...] = ()


@dataclass(eq=False)
class Sequence:
    # The prompt, and then the answer so far.
    tokens: array[int]
    max_tokens: int
    sampling: Sampling = field(default_factory=Sampling)
    end_tokens: frozenset[int] = frozenset()
    # Only sequences with the same salt share cached pages.
    salt: bytes = b""

    def __post_init__(self) -> None:
        self.prompt_length = len(self.tokens)
        # How many tokens have their keys and values in the cache.
        self.computed = 0
        # Of the prompt, when it was first admitted.
        self.cached_tokens: int | None = None
        # Its row of the page tables, while it runs.
        self.lane = 0
        self.finish: Finish | None = None
        self._page_names: list[bytes] = []

    @property
    def answer_length(self) -> int:
        return len(self.tokens) - self.prompt_length

    def append(self, token: int) -> None:
        self.tokens.append(token)
        if token in self.end_tokens:
            self.finish = "stop"
        elif self.answer_length >= self.max_tokens:
            self.finish = "length"

    def page_name(self, number: int) -> bytes:
        """It stands for all tokens up to the end of that page, which must be full."""
        names = self._page_names
        for start in range(len(names) * PAGE, (number + 1) * PAGE, PAGE):
            digest = hashlib.sha256(names[-1] if names else hashlib.sha256(self.salt).digest())
            digest.update(self.tokens[start : start + PAGE])
            names.append(digest.digest())
        return names[number]

    def guess(self, count: int) -> list[int]:
        """What followed its last few tokens, the last time that they came up."""
        text, size = self.tokens.tobytes(), self.tokens.itemsize
        for length in range(min(_LONGEST_MATCH, len(self.tokens) - 1), _SHORTEST_MATCH - 1, -1):
            ending, found = text[-length * size :], len(text) - length * size
            while (found := text.rfind(ending, 0, found + len(ending) - 1)) >= 0:
                if found % size == 0:
                    following = self.tokens[found // size + length :]
                    # A match near the end is a loop, and goes on as one.
                    return [following[n % len(following)] for n in range(count)]
        return []
