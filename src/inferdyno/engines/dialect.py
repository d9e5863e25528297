"""How a server wants to be asked."""

from typing import Any

import msgspec

from inferdyno.spec import Api

PATHS: dict[Api, str] = {"chat": "chat/completions", "completions": "completions"}
# An extra body field of these names would change what a measurement means.
RESERVED_FIELDS = ("messages", "prompt", "stream", "n", "max_tokens", "max_completion_tokens")


class Dialect(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    chat_length_fields: tuple[str, ...] = ("max_tokens",)
    # What makes the model run on to the length limit.
    force_length: dict[str, Any] = {}
    min_length_field: str | None = None
    asks_for_usage: bool = True
    streams: bool = True

    def body(
        self,
        api: Api,
        model: str,
        content: str | list[dict[str, Any]],
        max_tokens: int,
        fixed_length: bool,
    ) -> dict[str, Any]:
        body: dict[str, Any] = {"model": model, "stream": self.streams, "temperature": 0}
        if self.asks_for_usage:
            body["stream_options"] = {"include_usage": True}
        for field in self.chat_length_fields if api == "chat" else ("max_tokens",):
            body[field] = max_tokens
        if fixed_length:
            body |= self.force_length
            if self.min_length_field:
                body[self.min_length_field] = max_tokens
        if api == "chat" and isinstance(content, str):
            content = [{"role": "user", "content": content}]
        body["messages" if api == "chat" else "prompt"] = content
        return body


IGNORE_EOS = {"ignore_eos": True}
TRANSFORMERS = Dialect(
    name="transformers", force_length={"generation_config": '{"eos_token_id": -1}'}
)
# An unknown server is tried with each, until it accepts one.
GUESSES = (
    # Some servers ignore the newer length field and some the older, both in silence.
    Dialect(
        name="common",
        chat_length_fields=("max_tokens", "max_completion_tokens"),
        force_length=IGNORE_EOS,
    ),
    TRANSFORMERS,
    Dialect(name="openai", chat_length_fields=("max_completion_tokens",)),
    Dialect(name="bare", asks_for_usage=False),
    Dialect(name="unstreamed", force_length=IGNORE_EOS, asks_for_usage=False, streams=False),
    Dialect(name="bare unstreamed", asks_for_usage=False, streams=False),
)
