"""The parts of OpenAI's chat and completion objects that a measurement needs."""

import json
from typing import Any

import msgspec


class _Wire(msgspec.Struct, gc=False):
    pass


class Function(_Wire):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class ToolCall(_Wire):
    function: Function | None = None


class Delta(_Wire):
    content: str | list[dict[str, Any]] | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    refusal: str | None = None
    tool_calls: list[ToolCall] | None = None
    function_call: Function | None = None

    def answer_text(self) -> str:
        if isinstance(self.content, list):
            return "".join(str(part.get("text") or "") for part in self.content)
        return self.content or self.refusal or ""

    def reasoning_text(self) -> str:
        return self.reasoning or self.reasoning_content or ""

    def tool_text(self) -> str:
        functions = [self.function_call, *(call.function for call in self.tool_calls or ())]
        return "".join(f"{f.name or ''}{f.arguments or ''}" for f in functions if f)


class Choice(_Wire):
    delta: Delta | None = None
    text: str | None = None
    finish_reason: str | None = None
    message: Delta | None = None


class TokenDetails(_Wire):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class Usage(_Wire):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: TokenDetails | None = None
    completion_tokens_details: TokenDetails | None = None


class Chunk(_Wire):
    choices: list[Choice] | None = None
    usage: Usage | None = None
    error: Any = None
    # SGLang and FastAPI put an error's text at the top level.
    message: Any = None
    detail: Any = None


_decode_strictly = msgspec.json.Decoder(Chunk).decode


def decode_chunk(data: bytes) -> Chunk:
    """Raises ValueError if `data` is no such object."""
    try:
        return _decode_strictly(data)
    except (ValueError, RecursionError, msgspec.MsgspecError):
        pass
    try:
        # Python servers write -Infinity for a log-probability, which strict JSON forbids.
        return msgspec.convert(json.loads(data), Chunk, strict=False)
    except (RecursionError, msgspec.MsgspecError) as error:
        raise ValueError(str(error)) from None


def error_text(body: bytes) -> str:
    """The message in an error body of any engine, or else the body itself."""
    try:
        chunk = decode_chunk(body)
        found = chunk.error or chunk.message or chunk.detail
    except ValueError:
        found = None
    if isinstance(found, dict):
        found = found.get("message") or found
    return str(found) if found else body.decode(errors="replace")
