"""OpenAI's requests, as far as the engine honours them."""

import secrets
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from inferdyno.errors import InputError
from inferdyno.serve.sequence import Sampling
from inferdyno.serve.text import Messages

Length = Annotated[int, Meta(ge=1)]
Alternatives = Annotated[int, Meta(ge=0, le=20)]
Stop = Annotated[str, Meta(min_length=1, max_length=1000)]
# Options that clients send by habit. Each is taken only at the values that change nothing.
_HARMLESS_AT: dict[str, tuple[object, ...]] = {
    "n": (1,), "best_of": (1,), "echo": (False,), "presence_penalty": (0,),
    "frequency_penalty": (0,), "repetition_penalty": (1,), "min_p": (0,), "min_tokens": (0,),
    "logit_bias": ({},), "tools": ([],), "tool_choice": ("none",), "store": (False,),
    "response_format": ({"type": "text"},), "skip_special_tokens": (True,),
    "parallel_tool_calls": (True, False),
}  # fmt: skip


class _Strict(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    pass


class _StreamOptions(_Strict):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None


class _Part(msgspec.Struct):
    type: str
    text: str = ""


class _Message(_Strict):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Part]
    name: str | None = None


class Generation(_Strict, kw_only=True):
    model: str | None = None
    max_tokens: Length | None = None
    max_completion_tokens: Length | None = None
    temperature: Annotated[float, Meta(ge=0, le=100)] = 1.0
    top_p: Annotated[float, Meta(gt=0, le=1)] = 1.0
    top_k: Annotated[int, Meta(ge=-1)] = 0
    seed: int | None = None
    stop: Stop | Annotated[list[Stop], Meta(max_length=16)] = []
    ignore_eos: bool = False
    stream: bool = False
    stream_options: _StreamOptions = msgspec.field(default_factory=_StreamOptions)
    cache_salt: str = ""
    user: str = ""
    metadata: dict[str, Any] = {}

    @property
    def alternatives(self) -> int | None:
        return None

    def sampling(self) -> Sampling:
        seed = secrets.randbits(63) if self.seed is None else self.seed
        return Sampling(self.temperature, self.top_p, max(0, self.top_k), seed, self.alternatives)


class Completion(Generation, kw_only=True):
    prompt: str | list[int]
    # OpenAI's default for this route.
    max_tokens: Length | None = 16
    logprobs: Alternatives | None = None

    @property
    def alternatives(self) -> int | None:
        return self.logprobs


class Chat(Generation, kw_only=True):
    messages: Annotated[list[_Message], Meta(min_length=1)]
    chat_template_kwargs: dict[str, Any] = {}
    logprobs: bool = False
    top_logprobs: Alternatives = 0

    def __post_init__(self) -> None:
        if self.top_logprobs and not self.logprobs:
            raise ValueError("`top_logprobs` needs `logprobs`")

    @property
    def alternatives(self) -> int | None:
        return self.top_logprobs if self.logprobs else None

    def conversation(self) -> Messages:
        return [
            {"role": each.role, "content": _text_of(each.content)}
            | ({"name": each.name} if each.name else {})
            for each in self.messages
        ]


def read_fields(body: bytes) -> dict[str, Any]:
    """A null is as good as leaving the field out."""
    try:
        fields = msgspec.json.decode(body, type=dict[str, Any])
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise InputError(f"the body is no JSON object in valid Unicode: {error}") from None
    # A client sends an answer back with all its empty fields.
    if isinstance(messages := fields.get("messages"), list):
        fields["messages"] = [_without_empty(m) if isinstance(m, dict) else m for m in messages]
    if isinstance(prompts := fields.get("prompt"), list) and prompts:
        if isinstance(prompts[0], str | list) and len(prompts) > 1:
            raise InputError("this engine takes one `prompt` in a request")
        fields["prompt"] = prompts[0] if isinstance(prompts[0], str | list) else prompts
    return {name: value for name, value in fields.items() if value is not None}


def _without_empty(message: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in message.items() if value not in (None, [])}


def read_request[Asked: (Chat, Completion)](fields: dict[str, Any], kind: type[Asked]) -> Asked:
    for name, value in fields.items():
        if name not in kind.__struct_fields__ and value not in _HARMLESS_AT.get(name, ()):
            raise InputError(f"this engine does not honour `{name}`")
    try:
        return msgspec.convert({k: v for k, v in fields.items() if k not in _HARMLESS_AT}, kind)
    except msgspec.ValidationError as error:
        raise InputError(str(error)) from None


def _text_of(content: str | list[_Part]) -> str:
    if isinstance(content, str):
        return content
    if other := next((part.type for part in content if part.type != "text"), None):
        raise InputError(f"this engine takes only text, and not `{other}`")
    return "".join(part.text for part in content)
