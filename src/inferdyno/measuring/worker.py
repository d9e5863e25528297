"""The worker process. It does nothing but send and read, so nothing else can delay it.

It takes jobs on standard input, answers on standard output, and ends when its parent does.
"""

import fcntl
import gc
import os
import socket
from contextlib import closing, suppress

import msgspec

from inferdyno.errors import InferdynoError
from inferdyno.load.clock import monotonic_us
from inferdyno.load.connection import Dialer
from inferdyno.load.loop import LoadLoop
from inferdyno.load.pool import raise_descriptor_limit
from inferdyno.load.sender import NEVER
from inferdyno.measuring import messages
from inferdyno.measuring.messages import Done, Failed, Job, Ping, Pong, Ready, Samples, Start
from inferdyno.measuring.shares import reading_of, requests_of, schedule_of
from inferdyno.records import Sample

_PIPE_BYTES = 2**20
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
        self._rank = job.rank
        dialer = Dialer(job.endpoint.route)
        loop = LoadLoop(
            dialer, reading_of(job), requests_of(job), schedule_of(job), job.idle_timeout_s
        )
        loop.sender.limit = job.limit or NEVER

        def on_control() -> None:
            if isinstance(limit := self._receive(), messages.Limit):
                loop.sender.limit = NEVER if limit.requests is None else limit.requests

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


def main() -> None:
    outbox = os.dup(1)
    if hasattr(fcntl, "F_SETPIPE_SZ"):
        # Room for seconds of samples, so that a slow disk or line does not hold up the worker.
        with suppress(OSError):
            fcntl.fcntl(outbox, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    os.dup2(2, 1)  # A stray print must not land among the frames.
    raise_descriptor_limit()
    # A collection would stall every stream. The loop makes no cycles, so none is needed.
    gc.disable()
    gc.freeze()
    Worker(0, outbox).serve()
    os._exit(0)  # The parent waits, and there is nothing to tidy.
