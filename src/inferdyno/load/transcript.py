"""A reply that keeps what was said: for answers that are marked, and not timed."""

import json
from typing import Any

import msgspec

from inferdyno.load.chunks import Choice, Delta, Function
from inferdyno.load.reply import Reply, ReplyOptions
from inferdyno.load.request import Request
from inferdyno.records import Sample, ToolCall, Transcript

# Servers write no chance at all as -Infinity, -9999 or null.
_LOWEST_LOGPROB = -99.0
# Some leave out the tokens that end inside a character, and some those that were drafted.
_LEAST_SHARE_OF_TOKENS = 0.8


class TranscribedReply(Reply):
    __slots__ = ("_calls", "_content", "_ids", "_reasoning", "_said")

    def __init__(self, request: Request, sent_us: int, reading: ReplyOptions) -> None:
        super().__init__(request, sent_us, reading)
        self._content: list[str] = []
        self._reasoning: list[str] = []
        self._calls: dict[object, ToolCall] = {}
        self._ids: dict[int, object] = {}
        self._said = Transcript()

    def _on_events(self, piece: bytes) -> None:
        super()._on_events(piece)
        self._before_token = b""  # Every event must be parsed.

    def _on_event(self, name: bytes, data: bytes) -> None:
        previous = self._last_chunk
        super()._on_event(name, data)
        if self._last_chunk is not previous and self._last_chunk.choices:
            self._transcribe(self._last_chunk.choices[0])

    def _transcribe(self, choice: Choice) -> None:
        delta = choice.delta or choice.message or Delta(content=choice.text)
        self._content.append(delta.answer_text())
        self._reasoning.append(delta.reasoning_text())
        for call in delta.tool_calls or ():
            # A piece with no index goes on with the last call, unless it names a tool.
            opens = (piece := call.called()) and piece.name
            guessed = len(self._calls) if opens else max(0, len(self._calls) - 1)
            place = guessed if call.index is None else call.index
            # Some servers give every call the same index, and a new id.
            if opens and call.id and self._ids.setdefault(place, call.id) != call.id:
                self._calls[object()] = self._calls.pop(place)
                self._ids[place] = call.id
            self._add_to_call(place, piece)
        self._add_to_call("function_call", delta.function_call)
        try:
            entries = _logprob_entries(choice.logprobs)
        except LookupError, TypeError, ValueError, AttributeError:
            return  # They are an aid, and the text is compared without them.
        for token, logprob, alternatives in entries:
            self._said.tokens.append(token)
            self._said.logprobs.append(logprob)
            self._said.alternatives.append(msgspec.Raw(msgspec.json.encode(alternatives)))

    def _add_to_call(self, index: object, piece: Function | None) -> None:
        if piece is not None:
            call = self._calls.setdefault(index, ToolCall("", ""))
            # Some servers repeat the name in every piece.
            call.name += piece.name if piece.name and piece.name != call.name else ""
            arguments = piece.arguments or ""
            call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)

    def _judge(self, output_tokens: int, estimated: bool) -> None:
        # A model that stops at once, or spends its limit on hidden reasoning, has answered.
        if self._finish_reason is None:
            super()._judge(output_tokens, estimated)

    def sample(self) -> Sample:
        sample = super().sample()
        sample.gaps_us = []
        if sample.error:
            return sample
        calls = [text for call in self._calls.values() for text in (call.name, call.arguments)]
        written = list(map(_valid, ["".join(self._content), "".join(self._reasoning), *calls]))
        content, reasoning, *calls = masked = list(map(self._reading.redact, written))
        enough = len(self._said.tokens) >= _LEAST_SHARE_OF_TOKENS * (sample.output_tokens - 1)
        # The tokens would spell out a key that was masked in the text.
        sample.said = said = self._said if enough and masked == written else Transcript()
        said.content, said.reasoning = content, reasoning
        said.tool_calls = list(map(ToolCall, calls[::2], calls[1::2], strict=True))
        return sample


def _logprob_entries(logprobs: Any) -> list[tuple[str, float, dict[str, float]]]:
    """From the chat route's layout, or from the older one of completions."""
    if not logprobs:
        return []
    if "tokens" in logprobs:
        columns = logprobs["tokens"], logprobs["token_logprobs"], logprobs["top_logprobs"]
        rows = [(token, own, others.items()) for token, own, others in zip(*columns, strict=True)]
    else:
        rows = [
            (e["token"], e["logprob"], [(t["token"], t["logprob"]) for t in e["top_logprobs"]])
            for e in logprobs["content"] or ()
        ]
    return [
        # Pieces of a character may all be spelt alike. The likeliest is listed first, and stays.
        (_valid(token), _bounded(own), {_valid(t): _bounded(p) for t, p in reversed(list(others))})
        for token, own, others in rows
    ]


def _bounded(logprob: float | None) -> float:
    is_usual = logprob is not None and logprob > _LOWEST_LOGPROB
    return round(min(0.0, float(logprob or 0)), 4) if is_usual else _LOWEST_LOGPROB


def _valid(text: str) -> str:
    """Joins the halves of a surrogate pair that came in two events, and replaces a lone half."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
