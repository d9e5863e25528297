"""Reads one HTTP reply, given its bytes and their arrival times. It touches no socket."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import httptools

from inferdyno.load.chunks import (
    Chunk,
    Delta,
    Usage,
    decode_chunk,
    error_text,
    frame_around_token,
    is_plain_text,
)
from inferdyno.load.events import EventParser
from inferdyno.load.request import Request
from inferdyno.records import Sample
from inferdyno.redaction import without_quotes_from

MAX_REPLY_BYTES = 256 * 2**20
_MAX_ERROR_BYTES = 2**16
_MAX_MESSAGE_CHARACTERS = 400
_NORMAL_FINISHES = frozenset(
    {"stop", "length", "tool_calls", "function_call", "eos", "eos_token", "stop_sequence"}
)
# No engine drafts this many tokens a step: more in a chunk means that a parser held them back.
_HELD_TOKENS_A_CHUNK = 12
_NO_CHUNK = Chunk()


@dataclass(frozen=True)
class ReplyOptions:
    """How replies are read. The same for every request of a cell."""

    redact: Callable[[str], str] = str
    # Keeping the text costs time, so it is kept only where the server sends no counts.
    keep_text: bool = False
    count_tokens: Callable[[str], int] | None = None
    transcribe: bool = False


class Reply:
    """Feed it until `complete`, or tell it why no more will come; then take its `sample`."""

    __slots__ = (
        "_after_token", "_answer_from", "_answer_us", "_before_token", "_body", "_done", "_events",
        "_finish_reason", "_finished_us", "_first_chunks", "_first_tokens", "_first_us", "_framed",
        "_gaps", "_head", "_last_chunk", "_last_us", "_message", "_parser", "_reading",
        "_reasoned", "_status", "_streamed", "_text", "_usage", "_used_tools", "at_us",
        "bytes_read", "chunks", "complete", "error", "has_news", "keep_alive", "request", "sent_us",
        "settled_us",
    )  # fmt: skip

    def __init__(self, request: Request, sent_us: int, reading: ReplyOptions) -> None:
        self.request = request
        self.sent_us = self.at_us = sent_us
        self.bytes_read = 0
        self.complete = self.keep_alive = False
        # Set at the first token and at the end: the one flag to look at after each read.
        self.has_news = False
        self.error: str | None = None
        # When [DONE] or a failure decided the outcome. The HTTP body may end later.
        self.settled_us: int | None = None
        self._reading = reading
        self._parser = httptools.HttpResponseParser(self)
        self._events = EventParser()
        self._status = 0
        self._framed = self._done = self._reasoned = self._used_tools = False
        self._streamed: bool | None = None
        self._body = bytearray()
        self._message: str | None = None
        self._text: list[bytes] | None = [] if reading.keep_text or request.follow_up else None
        self._answer_from = 0
        self._gaps: list[int] = []
        self.chunks = self._first_chunks = self._last_us = 0
        self._first_us: int | None = None
        self._answer_us: int | None = None
        self._finished_us: int | None = None
        self._first_tokens: int | None = None
        self._finish_reason: str | None = None
        self._usage: Usage | None = None
        self._last_chunk = _NO_CHUNK
        self._head = self._before_token = self._after_token = b""

    def feed(self, data: bytes, at_us: int) -> None:
        if at_us > self.at_us:  # Segments can overtake each other, and so can their stamps.
            self.at_us = at_us
        if not self._status:
            self._head = (self._head + data)[: _MAX_MESSAGE_CHARACTERS * 4]
        self.bytes_read += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserCallbackError:
            raise
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as problem:
            self.keep_alive = False
            if not self.complete:
                self._on_broken_http(str(problem))
        if self.bytes_read > MAX_REPLY_BYTES:
            self.give_up("oversized_reply", f"more than {MAX_REPLY_BYTES >> 20} MiB", at_us)

    def closed(self, at_us: int, reset: bool = False) -> None:
        """The server closed the connection, which ends a body that has no framing."""
        self.keep_alive = False
        if self._status and not self._framed and not reset:
            self.at_us = at_us
            self._end_body()
        else:
            self.give_up("disconnected", "the connection closed before the reply ended", at_us)

    def give_up(self, kind: str, message: str, at_us: int) -> None:
        """No more will be read. That is no failure if the outcome was settled already."""
        self.at_us = at_us
        self.keep_alive = False
        if self._done or self._status >= 300:
            self._end_body()
        else:
            self._fail(kind, message)
            self.complete = self.has_news = True

    @property
    def began_with_several_chunks(self) -> bool:
        return self._first_chunks > 1

    @property
    def answered(self) -> bool:
        return self._answer_us is not None

    @property
    def chunk_gap_us(self) -> int:
        """The mean so far, or 0 before there is one."""
        later = self.chunks - self._first_chunks
        return (self._last_us - (self._first_us or 0)) // later if later else 0

    @property
    def progressed_us(self) -> int:
        return self._last_us if self.chunks else self.sent_us

    # httptools calls the `on_` methods.

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name in (b"content-length", b"transfer-encoding"):
            self._framed = True
        elif name == b"content-encoding" and value.lower() != b"identity":
            self._message = "the reply is compressed, although the request forbade that"

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status >= 200:
            self._status = status
            if status >= 300:
                self._streamed = False

    def on_body(self, piece: bytes) -> None:
        # Nearly every piece is the previous event with another token in it.
        before = self._before_token
        if before and piece.startswith(before) and piece.endswith(self._after_token):
            token = piece[len(before) : -len(self._after_token)]
            if is_plain_text(token):
                self._on_tokens(token, None)
                return
        self._before_token = b""
        if self._streamed is None and (opening := piece.lstrip()[:1]):
            # The body tells more truly than the content type, which gateways rewrite.
            self._streamed = opening not in (b"{", b"[", b"<")
        if self._streamed:
            if self._body:
                piece = bytes(self._body) + piece
                self._body.clear()
            self._on_events(piece)
        elif self._status < 300 or len(self._body) < _MAX_ERROR_BYTES:
            self._body += piece

    def on_message_complete(self) -> None:
        if self._status and not self.complete:
            self.keep_alive = self._parser.should_keep_alive()
            self._end_body()

    def _on_broken_http(self, problem: str) -> None:
        first_line = self._head.partition(b"\n")[0].decode(errors="replace")
        # LiteRT-LM puts an error's text in the status line, line breaks and all.
        if refusal := re.match(r"HTTP/1\.\d ([45]\d\d) ?(.*)", first_line):
            self.give_up(f"http_{refusal[1]}", refusal[2], self.at_us)
        else:
            self.give_up("malformed_http", f"{problem}, after: {first_line}", self.at_us)

    def _end_body(self) -> None:
        self.complete = self.has_news = True
        if self._status >= 300:
            self._fail(f"http_{self._status}", error_text(bytes(self._body[:_MAX_ERROR_BYTES])))
        elif self._streamed is False:
            self._on_event(b"", bytes(self._body))

    def _on_events(self, piece: bytes) -> None:
        was_between_events, chunks = self._events.between_events, self.chunks
        events = self._events.feed(piece)
        for name, data in events:
            self._on_event(name, data)
        one_whole_event = was_between_events and self._events.between_events and len(events) == 1
        if one_whole_event and self.chunks > chunks > 0 and self.settled_us is None:
            self._before_token, self._after_token = frame_around_token(piece, self._last_chunk)

    def _on_event(self, name: bytes, data: bytes) -> None:
        if self.settled_us is not None:
            return
        if data[:6] == b"[DONE]":
            self._done = self.has_news = True
            self.settled_us = self.at_us
            return
        if name and b"error" in name:
            self._fail("stream_error", error_text(data))
            return
        try:
            chunk = self._last_chunk = decode_chunk(data)
        except ValueError as problem:
            if data.strip() and name in (b"", b"message"):
                self._fail("malformed_event", f"{problem}: {data[:2000].decode(errors='replace')}")
            return
        if chunk.error or (not chunk.choices and not name and (chunk.message or chunk.detail)):
            self._fail("stream_error", error_text(data))
            return
        usage = chunk.usage
        if usage is not None and (usage.completion_tokens or usage.prompt_tokens):
            self._usage = usage  # A running total, so the last one holds. Ollama sends zeros.
        if chunk.choices:
            choice = chunk.choices[0]
            delta = choice.delta or choice.message
            text = choice.text if delta is None else delta.content
            if text and isinstance(text, str):
                if self._answer_us is None:
                    self._answer_us, self._answer_from = self.at_us, self.chunks
                    self._reasoned |= bool(delta and delta.reasoning_text())
                self._on_tokens(text.encode(errors="replace"), chunk.usage)
            elif delta is not None:
                self._on_other_channels(delta, chunk)
            if choice.finish_reason and self._finish_reason is None:
                self._on_finish(choice.finish_reason)

    def _on_other_channels(self, delta: Delta, chunk: Chunk) -> None:
        reasoning, tools, answer = delta.reasoning_text(), delta.tool_text(), delta.answer_text()
        self._reasoned |= bool(reasoning)
        self._used_tools |= bool(tools)
        if (tools or answer) and self._answer_us is None:
            self._answer_us, self._answer_from = self.at_us, self.chunks
        if text := reasoning + answer + tools:
            self._on_tokens(text.encode(errors="replace"), chunk.usage)

    def _on_tokens(self, text: bytes, usage: Usage | None) -> None:
        at_us = self.at_us
        if self.chunks and at_us > self._last_us:
            self._gaps.append(at_us - self._last_us)
            self._last_us = at_us
        elif not self._gaps:
            self._first_us = self._last_us = at_us
            self._first_chunks += 1
            self.has_news = True
            self._first_tokens = usage.completion_tokens or None if usage else None
        self.chunks += 1
        if self._text is not None:
            self._text.append(text)

    def _on_finish(self, reason: str) -> None:
        self._finish_reason = reason
        self._finished_us = self.at_us
        if reason.lower() not in _NORMAL_FINISHES:
            self._fail("stream_error", f"the server ended the answer with reason '{reason}'")

    def _fail(self, kind: str, message: str) -> None:
        if self.error is None:
            self.error, self.has_news = kind, True
            self.settled_us = self.settled_us or self.at_us
            self._message = self._message or message

    def release(self) -> None:
        del self._parser  # It refers back to this reply, and workers do not collect cycles.

    def sample(self) -> Sample:
        request = self.request
        ended_us = self.settled_us or self.at_us
        sample = Sample(request.index, request.prompt_hash, self.sent_us, ended_us)
        sample.turn, sample.part = request.turn, request.part
        sample.expected_tokens, sample.shared_tokens = request.input_tokens, request.shared_tokens
        sample.finished_us = self._finished_us
        sample.finish_reason = reason = self._finish_reason
        if reason and reason not in _NORMAL_FINISHES:
            sample.finish_reason = self._storable(reason)[:40]
        estimated = self._count_tokens(sample)
        if self._streamed and self.chunks:
            self._time_tokens(sample)
        elif self.chunks:
            sample.warnings += ("not_streamed",)
        self._judge(sample.output_tokens, not (self._usage and self._usage.completion_tokens))
        # LiteRT-LM says "stop" at the limit too.
        at_limit = self._finish_reason == "length" or (
            not estimated and sample.output_tokens >= request.max_output_tokens
        )
        sample.truncated = at_limit and not (request.fixed_length or self.error)
        if self.error:
            sample.error = self.error
            sample.message = self._storable(self._message or "")
        elif estimated:
            sample.warnings += ("tokens_estimated",)
        # Some servers count an end token on top of the limit.
        elif sample.output_tokens > request.max_output_tokens + 1:
            sample.warnings += ("long_output",)
        return sample

    def _storable(self, said: str) -> str:
        # Redact before cutting, or the cut could leave half a key behind.
        said = self._reading.redact(said.encode(errors="replace").decode())
        if private := self.request.private:
            said = without_quotes_from(private().decode(), said[: 2 * _MAX_MESSAGE_CHARACTERS])
        return " ".join(said.split())[:_MAX_MESSAGE_CHARACTERS]

    def next_turn(self, sample: Sample) -> Request | None:
        """A failure ends its conversation. Reasoning is not sent back, as clients do not."""
        if self.request.follow_up is None or sample.error:
            return None
        answer = (self._text or [])[self._answer_from :] if self.answered else []
        return self.request.follow_up(sample, b"".join(answer).decode())

    def _count_tokens(self, sample: Sample) -> bool:
        """Fill in the counts, and say whether any is the client's own."""
        usage = self._usage or Usage()
        sample.input_tokens = usage.prompt_tokens or (
            None if self.error else self.request.input_tokens
        )
        sample.output_tokens = usage.completion_tokens or self._estimate_output_tokens()
        details = usage.completion_tokens_details
        rejected = details and details.rejected_prediction_tokens
        # OpenAI counts what it threw away of a `prediction` as output. Some gateways use the same
        # field for an engine's own drafts, which were never counted.
        if rejected and b'"prediction":' in self.request.message:
            sample.output_tokens = max(self.chunks, sample.output_tokens - rejected)
        if usage.prompt_tokens_details:
            sample.cached_tokens = usage.prompt_tokens_details.cached_tokens
        return not (usage.completion_tokens and usage.prompt_tokens)

    def _estimate_output_tokens(self) -> int:
        text = b"".join(self._text or ()).decode()
        if self._reading.count_tokens and text:
            return max(self.chunks, self._reading.count_tokens(text))
        return max(self.chunks, len(text.split()))

    def _time_tokens(self, sample: Sample) -> None:
        sample.first_token_us = self._first_us
        sample.last_token_us = self._last_us
        sample.gaps_us = self._gaps
        sample.chunks = self.chunks
        sample.first_chunks = self._first_chunks
        sample.first_tokens = self._first_tokens
        sample.answered = self.answered
        if self._answer_us != self._first_us:
            sample.first_answer_us = self._answer_us
        details = self._usage and self._usage.completion_tokens_details
        if details and details.reasoning_tokens and not self._reasoned:
            unseen = sample.output_tokens - self.chunks
            sample.hidden_tokens = max(0, min(details.reasoning_tokens, unseen))
            if sample.hidden_tokens:
                sample.warnings += ("reasoning_hidden",)
        streamed_tokens = sample.output_tokens - sample.hidden_tokens
        if self._used_tools and streamed_tokens > _HELD_TOKENS_A_CHUNK * self.chunks:
            sample.warnings += ("tool_calls_held",)

    def _judge(self, output_tokens: int, estimated: bool) -> None:
        wanted = self.request.max_output_tokens if self.request.fixed_length else 0
        if not self.chunks:
            self._fail("empty_response", "the reply held no token")
        elif self._finish_reason is None:
            self._fail("truncated", "the reply ended without a finish_reason")
        # An estimate can fall short of a whole answer, so there the server's word decides.
        elif output_tokens < wanted and not (estimated and self._finish_reason == "length"):
            self._fail("short_output", f"{output_tokens} of the {wanted} tokens asked for")
