"""One answer, in OpenAI's forms: as events, or whole."""

import secrets
import time
from typing import Any

from inferdyno.serve.engine import Progress
from inferdyno.serve.requests import Chat, Completion
from inferdyno.serve.sequence import Finish, Sequence, Token
from inferdyno.serve.text import TextStream, Tokenizer

Json = dict[str, Any]
# Enough of a prompt to hold a whole character, which tells whether its sequel begins with a space.
_LEAD_IN_TOKENS = 5


class Answer:
    def __init__(
        self, asked: Chat | Completion, sequence: Sequence, tokenizer: Tokenizer, model: str
    ) -> None:
        self.finish: Finish | None = None
        self._asked, self._sequence, self._tokenizer = asked, sequence, tokenizer
        self._is_chat, self._count, self._begun = isinstance(asked, Chat), 0, False
        before = [] if self._is_chat else sequence.tokens[-_LEAD_IN_TOKENS:].tolist()
        stops = [asked.stop] if isinstance(asked.stop, str) else asked.stop
        self._stream = TextStream(tokenizer.decode, before, stops)
        # What has not been sent yet.
        self._text, self._tokens = "", list[Token]()
        prefix = "chatcmpl" if self._is_chat else "cmpl"
        self._head = {
            "id": f"{prefix}-{secrets.token_hex(12)}", "created": int(time.time()), "model": model,
        }  # fmt: skip

    def add(self, progress: Progress) -> None:
        for token in progress.tokens:
            self._count += 1
            self._tokens.append(token)
            if token.id not in self._sequence.end_tokens:
                self._text += self._stream.add(token.id)
            if self._stream.stopped:
                self.finish = "stop"
                return
        self._text += self._stream.flush() if progress.finish else ""
        self.finish = "stop" if self._stream.stopped else progress.finish

    def events(self) -> list[Json]:
        """For what was added since the last call."""
        if not (self._text or self.finish):
            return []
        options, kind = self._asked.stream_options, "chat.completion.chunk"
        role, self._begun = {} if self._begun else {"role": "assistant"}, True
        events = [self._body(kind, [self._choice("delta", role)])]
        if options.continuous_usage_stats:
            events[0]["usage"] = self._usage()
        if self.finish and options.include_usage:
            events.append(self._body(kind, []) | {"usage": self._usage()})
        return events

    def whole(self) -> Json:
        choice = self._choice("message", {"role": "assistant"})
        return self._body("chat.completion", [choice]) | {"usage": self._usage()}

    def _body(self, kind_in_chat: str, choices: list[Json]) -> Json:
        kind = kind_in_chat if self._is_chat else "text_completion"
        return self._head | {"object": kind, "choices": choices}

    def _choice(self, key_in_chat: str, role: Json) -> Json:
        text, tokens, self._text, self._tokens = self._text, self._tokens, "", []
        said = {key_in_chat: role | {"content": text}} if self._is_chat else {"text": text}
        logprobs = None if self._asked.alternatives is None else self._logprobs(tokens)
        return {"index": 0, **said, "logprobs": logprobs, "finish_reason": self.finish}

    def _logprobs(self, tokens: list[Token]) -> Json:
        def entry(token: int, logprob: float | None) -> Json:
            data = self._tokenizer.bytes_of(token)
            return {"token": _spelling(data), "logprob": logprob, "bytes": list(data)}

        own = [entry(token.id, token.logprob) for token in tokens]
        others = [[entry(*each) for each in token.alternatives] for token in tokens]
        if self._is_chat:
            return {"content": [a | {"top_logprobs": b} for a, b in zip(own, others, strict=True)]}
        return {
            "tokens": [each["token"] for each in own],
            "token_logprobs": [each["logprob"] for each in own],
            "top_logprobs": [
                {each["token"]: each["logprob"] for each in (*row, chosen)}
                for chosen, row in zip(own, others, strict=True)
            ],
        }

    def _usage(self) -> Json:
        prompt = self._sequence.prompt_length
        return {
            "prompt_tokens": prompt,
            "completion_tokens": self._count,
            "total_tokens": prompt + self._count,
            "prompt_tokens_details": {"cached_tokens": self._sequence.cached_tokens},
        }


def _spelling(data: bytes) -> str:
    """Parts of a character are spelt as OpenAI does, so that no two tokens look alike."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)
