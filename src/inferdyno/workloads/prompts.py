"""Synthetic prompts, and the nonce that keeps a prefix cache cold."""

import hashlib
import secrets
from functools import cache
from pathlib import Path

import msgspec

from inferdyno.spec import Shape

DEFAULT_MAX_OUTPUT_TOKENS = 128
_INSTRUCTION = "\nWrite a long story with these words."
# A fixed number of digits is a fixed number of tokens in nearly every vocabulary.
_NONCE_DIGITS = 12
_NONCES: int = 10**_NONCE_DIGITS
# Coprime to _NONCES, so no nonce repeats; near the golden section, so their openings differ.
_NONCE_STRIDE = 618_033_988_749


class Prompt(msgspec.Struct, frozen=True, gc=False):
    text: str
    # Of the text without its nonce: the same prompt has the same hash in every run.
    hash: str
    max_output_tokens: int
    fixed_length: bool


class PromptSet(msgspec.Struct, frozen=True, kw_only=True):
    """An endless numbered series of prompts. Any worker can build any of them."""

    shape: Shape
    words: int
    seed: int = 0
    # Never from the seed: the same command run twice must not meet its own cached prompts.
    salt: int = msgspec.field(default_factory=lambda: secrets.randbelow(_NONCES))
    # A warm cell cycles through this many prompts, which it has primed.
    cycle: int | None = None
    # For probes, priming and warm-up, which need no whole answer.
    output_limit: int | None = None

    def prompt(self, index: int) -> Prompt:
        if self.cycle:
            index %= self.cycle
        shape = self.shape
        text = _random_words(self.seed, index, self.words)
        if shape.output_tokens is None:
            text += _INSTRUCTION
        length = output_cap(shape)
        return Prompt(
            f"{(self.salt + index * _NONCE_STRIDE) % _NONCES:0{_NONCE_DIGITS}d}{text}",
            hashlib.sha256(text.encode()).hexdigest()[:16],
            min(length, self.output_limit or length),
            shape.output_tokens is not None,
        )


def output_cap(shape: Shape) -> int:
    return shape.output_tokens or shape.max_output_tokens or DEFAULT_MAX_OUTPUT_TOKENS


def _random_words(seed: int, index: int, count: int) -> str:
    # A hash, since seeding a generator for each prompt costs more than the prompt.
    draws = memoryview(hashlib.shake_128(b"%d %d" % (seed, index)).digest(2 * count)).cast("H")
    words = _word_for_each_draw()
    return "".join([words[draw] for draw in draws])


@cache
def _word_for_each_draw() -> list[str]:
    """Common words: with a space before it, each is one token in the usual vocabularies."""
    words = [f" {word}" for word in Path(__file__).with_name("words.txt").read_text().split()]
    return (words * (2**16 // len(words) + 1))[: 2**16]
