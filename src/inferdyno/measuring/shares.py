"""One worker's share of a job: its schedule, and its requests as bytes."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import msgspec

from inferdyno.engines.dialect import PATHS
from inferdyno.load import pacers
from inferdyno.load.reply import ReplyOptions
from inferdyno.load.request import Request
from inferdyno.load.sender import Schedule
from inferdyno.measuring.messages import Job, Questions
from inferdyno.records import Sample
from inferdyno.redaction import Redactor
from inferdyno.spec import Shape
from inferdyno.workloads.draft import text_of
from inferdyno.workloads.series import Prompt
from inferdyno.workloads.tokenizer import token_counter
from inferdyno.workloads.traces import read_trace

_encode = msgspec.json.Encoder().encode


def schedule_of(job: Job) -> Schedule:
    load, mine = job.load, slice(job.rank, None, job.workers)
    shape = Shape() if isinstance(job.prompts, Questions) else job.prompts.shape
    think_us = round((shape.think_time or 0) * 1e6)
    if load.rate is None:
        until_us = round(load.duration * 1e6) if load.duration else None
        return Schedule(pacers.slot_openings(load)[mine], True, until_us, think_us=think_us)
    if load.speed and shape.trace:
        due = pacers.replayed_times(load, read_trace(Path(shape.trace)).seconds)
    else:
        due = pacers.due_times(load, job.arrivals_seed)
    cap = load.max_concurrency and len(range(load.max_concurrency)[mine])
    return Schedule(due[mine], False, max_in_flight=cap, think_us=think_us)


def reading_of(job: Job) -> ReplyOptions:
    endpoint = job.endpoint
    tokenizer = None if endpoint.sends_usage else endpoint.tokenizer
    return ReplyOptions(
        redact=Redactor(endpoint.secrets),
        keep_text=not endpoint.sends_usage,
        count_tokens=token_counter(tokenizer) if tokenizer else None,
        transcribe=isinstance(job.prompts, Questions),
    )


def requests_of(job: Job) -> Iterator[Request]:
    prompt_at, builder = job.prompts.open(), _Builder(job)
    return (builder.build(index, prompt_at(index)) for index in _indexes(job))


class _Builder:
    def __init__(self, job: Job) -> None:
        self._endpoint = job.endpoint
        self._heads = {api: job.endpoint.route.request_head(path) for api, path in PATHS.items()}
        self._count_tokens = reading_of(job).count_tokens

    def build(self, index: int, prompt: Prompt) -> Request:
        endpoint, length = self._endpoint, prompt.max_output_tokens
        content = prompt.messages if prompt.api == "chat" else text_of(prompt.messages)
        fields = endpoint.dialect.body(
            prompt.api, endpoint.model, content, length, prompt.fixed_length
        )
        if prompt.fields or endpoint.extra_body:
            merged = fields | prompt.fields | endpoint.extra_body
            fields = {name: value for name, value in merged.items() if value is not None}
        body = _encode(fields)
        count = self._count_tokens if prompt.private else None
        return Request(
            index,
            b"%s%d\r\n\r\n%s" % (self._heads[prompt.api], len(body), body),
            prompt.hash,
            count(text_of(prompt.messages)) if count else prompt.input_tokens,
            length,
            prompt.fixed_length,
            prompt.shared_tokens,
            prompt.part,
            prompt.turn,
            partial(_encode, [{"prompt": content}, prompt.fields]) if prompt.private else None,
            partial(self._follow_up, prompt) if prompt.later_turns else None,
        )

    def _follow_up(self, prompt: Prompt, sample: Sample, answer: str) -> Request:
        following = prompt.after_reply(answer, sample.input_tokens or 0, sample.output_tokens)
        return self.build(sample.index, following)


def _indexes(job: Job) -> Iterator[int]:
    """In a closed loop each slot gets an even share."""
    load = job.load
    if load.rate is not None:
        return iter(range(job.rank, pacers.scheduled_requests(load), job.workers))
    slots = load.concurrency or 1
    mine = range(job.rank, slots, job.workers)
    endless = (wave + slot for wave in itertools.count(0, slots) for slot in mine)
    total = load.requests
    return endless if total is None else itertools.takewhile(lambda index: index < total, endless)
