"""The worker process. It does nothing but send and read, so nothing else can delay it.

It takes jobs on standard input, answers on standard output, and ends when its parent does.
"""

import gc
import itertools
import os
import socket
from collections.abc import Iterator
from contextlib import closing, suppress

import msgspec

from inferdyno.engines.dialect import PATHS
from inferdyno.errors import InferdynoError
from inferdyno.load import pacers
from inferdyno.load.clock import monotonic_us
from inferdyno.load.connection import Dialer
from inferdyno.load.loop import LoadLoop, Schedule
from inferdyno.load.pool import raise_descriptor_limit
from inferdyno.load.reply import Reading
from inferdyno.load.request import Request
from inferdyno.measuring import messages
from inferdyno.measuring.messages import Done, Failed, Job, Ping, Pong, Ready, Samples, Start
from inferdyno.records import Sample
from inferdyno.redaction import Redactor
from inferdyno.workloads.tokenizer import token_counter

_encoder = msgspec.json.Encoder()


class Worker:
    def __init__(self, inbox: int, outbox: int) -> None:
        self._inbox, self._outbox = inbox, outbox
        self._rank = 0

    def serve(self) -> None:
        with suppress(EOFError, BrokenPipeError):
            while True:
                message = self._receive()
                if isinstance(message, Ping):
                    self._send(Pong(monotonic_us(), socket.gethostname()))
                elif isinstance(message, Job):
                    try:
                        self._run(message)
                    except InferdynoError as error:
                        self._send(Failed(str(error)))
                    gc.collect()

    def _run(self, job: Job) -> None:
        endpoint, self._rank = job.endpoint, job.rank
        counts_itself = not endpoint.sends_usage
        reading = Reading(
            redact=Redactor(endpoint.secrets),
            keep_text=counts_itself,
            count_tokens=token_counter(endpoint.tokenizer)
            if counts_itself and endpoint.tokenizer
            else None,
        )
        dialer = Dialer(endpoint.route)
        loop = LoadLoop(dialer, reading, _requests(job), _schedule(job), job.idle_timeout_s)

        def on_control() -> None:
            self._receive()
            loop.stop_sending()

        with closing(loop):
            loop.prepare()
            self._send(Ready())
            start = self._receive()
            assert isinstance(start, Start)
            client = loop.run(start.origin_us, self._hand_over, self._inbox, on_control)
        self._send(Done(client))

    def _hand_over(self, samples: list[Sample]) -> None:
        for sample in samples if self._rank else ():
            sample.worker = self._rank
        failed = sum([sample.error is not None for sample in samples])
        self._send(Samples(_encoder.encode_lines(samples), len(samples), failed))

    def _send(self, message: messages.FromWorker) -> None:
        messages.write_frame(self._outbox, messages.encode(message))

    def _receive(self) -> messages.ToWorker:
        message: messages.ToWorker = messages.decode_to_worker(messages.read_frame(self._inbox))
        return message


def _schedule(job: Job) -> Schedule:
    load, mine = job.load, slice(job.rank, None, job.workers)
    if load.rate is None:
        until_us = round(load.duration * 1e6) if load.duration else None
        return Schedule(pacers.slot_openings(load)[mine], closed=True, until_us=until_us)
    cap = load.max_concurrency and len(range(load.max_concurrency)[mine])
    return Schedule(pacers.due_times(load, job.prompts.seed)[mine], False, max_in_flight=cap)


def _requests(job: Job) -> Iterator[Request]:
    endpoint, api = job.endpoint, job.prompts.shape.api
    head = endpoint.route.request_head(PATHS[api])
    for index in _indexes(job):
        prompt = job.prompts.prompt(index)
        length = prompt.max_output_tokens
        fields = endpoint.dialect.body(
            api, endpoint.model, prompt.text, length, prompt.fixed_length
        )
        if endpoint.extra_body:
            fields = {k: v for k, v in (fields | endpoint.extra_body).items() if v is not None}
        body = _encoder.encode(fields)
        message = b"%s%d\r\n\r\n%s" % (head, len(body), body)
        fixed_length = length if prompt.fixed_length else None
        yield Request(index, message, prompt.hash, job.input_tokens, fixed_length)


def _indexes(job: Job) -> Iterator[int]:
    """This worker's request numbers. In a closed loop each slot gets an even share."""
    load = job.load
    if load.rate is not None:
        return iter(range(job.rank, pacers.scheduled_requests(load), job.workers))
    slots = load.concurrency or 1
    mine = range(job.rank, slots, job.workers)
    endless = (wave + slot for wave in itertools.count(0, slots) for slot in mine)
    total = load.requests
    return endless if total is None else itertools.takewhile(lambda index: index < total, endless)


def main() -> None:
    outbox = os.dup(1)
    os.dup2(2, 1)  # A stray print must not land among the frames.
    raise_descriptor_limit()
    # A collection would stall every stream. The loop makes no cycles, so none is needed.
    gc.disable()
    gc.freeze()
    Worker(0, outbox).serve()
    os._exit(0)  # The parent waits, and there is nothing to tidy.
