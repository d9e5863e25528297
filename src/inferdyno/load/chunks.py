"""The parts of OpenAI's chat and completion objects that a measurement needs."""

import json
import re
from typing import Annotated, Any

import msgspec

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**31)]


class _Wire(msgspec.Struct, gc=False):
    pass


class Function(_Wire):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class CustomTool(_Wire):
    name: str | None = None
    input: str | None = None


class ToolCall(_Wire):
    function: Function | None = None
    custom: CustomTool | None = None
    index: int | None = None
    id: Any = None

    def called(self) -> Function | None:
        return Function(self.custom.name, self.custom.input) if self.custom else self.function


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
        functions = [self.function_call, *(call.called() for call in self.tool_calls or ())]
        return "".join(f"{f.name or ''}{f.arguments or ''}" for f in functions if f)


class Choice(_Wire):
    delta: Delta | None = None
    text: str | None = None
    finish_reason: str | None = None
    message: Delta | None = None
    logprobs: Any = None


class TokenDetails(_Wire):
    cached_tokens: _Count | None = None
    reasoning_tokens: _Count | None = None
    rejected_prediction_tokens: _Count | None = None


class Usage(_Wire):
    prompt_tokens: _Count | None = None
    completion_tokens: _Count | None = None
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
_TEXT_FIELDS = tuple(
    b'"%s":%s' % (name, space)
    for name in (b"content", b"text", b"reasoning", b"reasoning_content")
    for space in (b"", b" ")
)
# Printable ASCII without a quote or a backslash stands for itself in a JSON string.
is_plain_text = re.compile(rb"[ !#-\[\]-~]+").fullmatch


def decode_chunk(data: bytes) -> Chunk:
    """Raises ValueError if `data` is no such object."""
    try:
        return _decode_strictly(data)
    except ValueError, RecursionError, msgspec.MsgspecError:
        pass
    try:
        # Python servers write -Infinity for a log-probability, which strict JSON forbids.
        return msgspec.convert(json.loads(data), Chunk, strict=False)
    except (RecursionError, msgspec.MsgspecError) as error:
        raise ValueError(str(error)) from None


def frame_around_token(event: bytes, chunk: Chunk) -> tuple[bytes, bytes]:
    """The bytes before and after the text, in an event that decoded to text and nothing else.

    The same frame around other plain text decodes the same way, so it need not be parsed.
    Both are empty where that cannot be said.
    """
    if chunk.usage is None and chunk.choices and not chunk.choices[0].finish_reason:
        choice = chunk.choices[0]
        delta = choice.delta or Delta()
        text = choice.text or delta.content or delta.reasoning_text()
        if isinstance(text, str) and is_plain_text(token := text.encode(errors="replace")):
            before, _, after = event.partition(b'"%s"' % token)
            if before.endswith(_TEXT_FIELDS) and token + b'"' not in after and b"\\" not in event:
                return before + b'"', b'"' + after
    return b"", b""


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
