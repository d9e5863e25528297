"""What every source of prompts yields, before it gets a nonce and a length limit."""

from typing import Any, Protocol

import msgspec

from inferdyno.spec import Api

Message = dict[str, Any]


class Draft(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    # For each turn, the messages that it adds to the conversation.
    turns: list[list[Message]]
    # The first turn's tokens: exactly if the source chose them, else a lower bound.
    input_tokens: int
    # Tools, a response format and the like, sent as they are.
    fields: dict[str, Any] = {}
    api: Api | None = None
    output_tokens: int | None = None
    fixed_length: bool = False
    # Drafts of one group open alike on purpose, for up to this many tokens.
    group: int | None = None
    shared_tokens: int = 0
    private: bool = False


class Source(Protocol):
    def draft(self, index: int) -> Draft: ...


class Ruler(msgspec.Struct, frozen=True):
    """How a server counts a source's text: tokens = framing + units * tokens_a_unit."""

    framing: int = 0
    tokens_a_unit: float = 1.0

    def units_for(self, tokens: float) -> int:
        return max(0, round((tokens - self.framing) / self.tokens_a_unit))


def user_turn(text: str) -> list[Message]:
    return [{"role": "user", "content": text}]


def text_of(messages: list[Message]) -> str:
    """The words alone, without images."""
    pieces: list[Any] = []
    for message in messages:
        content = message.get("content")
        parts = content if isinstance(content, list) else [{"text": content}]
        pieces += [part["text"] for part in parts if isinstance(part.get("text"), str)]
    return "\n".join(pieces)


def fewest_tokens(text: str) -> int:
    """No usual vocabulary joins two words, or more than a few CJK characters, into a token."""
    beyond_ascii = 0 if text.isascii() else len(text) - len(text.encode("ascii", "ignore"))
    return max(len(text.split()), beyond_ascii // 8)
