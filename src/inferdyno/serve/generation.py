"""The routes that generate: from a request to a sequence, and from its tokens to a reply."""

import asyncio
from array import array
from contextlib import suppress

import msgspec
from aiohttp import web

from inferdyno.errors import InputError
from inferdyno.serve.answers import Answer, Json
from inferdyno.serve.engine import Engine, Progress
from inferdyno.serve.requests import Chat, Completion, read_fields, read_request
from inferdyno.serve.sequence import Sequence
from inferdyno.serve.text import Tokenizer

# Tokenizing more than this would hold up other answers' tokens.
_LONG_BODY_BYTES = 4096
_EVENT_STREAM = {"content-type": "text/event-stream", "cache-control": "no-cache"}
_encode = msgspec.json.Encoder().encode


class Generator:
    def __init__(self, engine: Engine, tokenizer: Tokenizer, name: str, max_queue: int) -> None:
        self._engine, self._tokenizer, self._name = engine, tokenizer, name
        self._most_in_flight = engine.runner.options.max_sequences + max_queue
        self._inboxes: dict[Sequence, asyncio.Queue[Progress]] = {}

    def deliver(self, progress: list[Progress]) -> None:
        for each in progress:
            if inbox := self._inboxes.get(each.sequence):
                inbox.put_nowait(each)

    async def chat(self, request: web.Request) -> web.StreamResponse:
        return await self._answer(request, read_request(read_fields(await request.read()), Chat))

    async def complete(self, request: web.Request) -> web.StreamResponse:
        fields = read_fields(await request.read())
        return await self._answer(request, read_request(fields, Completion))

    async def tokenize(self, request: web.Request) -> web.Response:
        fields = read_fields(await request.read())
        asked = (
            read_request(fields, Chat) if "messages" in fields else read_request(fields, Completion)
        )
        tokens, context = await self._tokens(request, asked), self._engine.runner.cache.context
        return json_reply({"count": len(tokens), "max_model_len": context, "tokens": tokens})

    async def _answer(self, request: web.Request, asked: Chat | Completion) -> web.StreamResponse:
        if asked.model not in (None, self._name):
            return refusal(404, f"this server has only the model '{self._name}'")
        sequence = self._sequence(asked, await self._tokens(request, asked))
        if len(self._inboxes) >= self._most_in_flight:
            return refusal(429, f"the queue is full, with {len(self._inboxes)} requests in flight")
        answer = Answer(asked, sequence, self._tokenizer, self._name)
        inbox = self._inboxes[sequence] = asyncio.Queue()
        self._engine.submit(sequence)
        try:
            if asked.stream:
                return await _stream(request, answer, inbox)
            while not answer.finish:
                answer.add(await inbox.get())
            return json_reply(answer.whole())
        finally:
            # The client may have left, which cancels this task, or a stop string have come up.
            del self._inboxes[sequence]
            if not sequence.finish:
                self._engine.abort(sequence)

    async def _tokens(self, request: web.Request, asked: Chat | Completion) -> list[int]:
        def encode() -> list[int]:
            if isinstance(asked, Chat):
                return self._tokenizer.encode_chat(asked.conversation(), asked.chat_template_kwargs)
            prompt = asked.prompt
            return self._tokenizer.encode(prompt) if isinstance(prompt, str) else prompt

        is_long = len(await request.read()) > _LONG_BODY_BYTES
        return await asyncio.to_thread(encode) if is_long else encode()

    def _sequence(self, asked: Chat | Completion, tokens: list[int]) -> Sequence:
        model, context = self._engine.runner.model, self._engine.runner.cache.context
        limit = asked.max_completion_tokens or asked.max_tokens
        if not tokens:
            raise InputError("the prompt is empty")
        if len(tokens) + (limit or 1) > context:
            raise InputError(
                f"the prompt has {len(tokens):,} tokens and the answer needs {limit or 1:,}, "
                f"which is more than the context of {context:,}"
            )
        if not 0 <= min(tokens) <= max(tokens) < model.config.vocab_size:
            raise InputError(f"a token id is outside the vocabulary of {model.config.vocab_size:,}")
        return Sequence(
            tokens=array("i", tokens),
            max_tokens=limit or context - len(tokens),
            sampling=asked.sampling(),
            end_tokens=frozenset() if asked.ignore_eos else model.end_tokens,
            salt=asked.cache_salt.encode(),
        )


async def _stream(
    request: web.Request, answer: Answer, inbox: asyncio.Queue[Progress]
) -> web.StreamResponse:
    reply = web.StreamResponse(headers=_EVENT_STREAM)
    with suppress(ConnectionError):
        await reply.prepare(request)
        while not answer.finish:
            answer.add(await inbox.get())
            events = b"".join(b"data: %s\n\n" % _encode(each) for each in answer.events())
            if answer.finish:
                await reply.write_eof(events + b"data: [DONE]\n\n")
            elif events:
                await reply.write(events)
    return reply


def json_reply(body: Json, status: int = 200) -> web.Response:
    return web.Response(body=_encode(body), status=status, content_type="application/json")


def refusal(status: int, message: str) -> web.Response:
    kind = "rate_limit_error" if status == 429 else "invalid_request_error"
    return json_reply({"error": {"message": message, "type": kind, "code": status}}, status)
