"""What a worker and its parent say to each other, and how it is framed on a pipe."""

import os
from collections.abc import Callable
from typing import Any

import msgspec

from inferdyno.engines.dialect import Dialect
from inferdyno.load.route import Route
from inferdyno.records import ClientRecord
from inferdyno.spec import Load
from inferdyno.workloads.series import Prompt, Series


class Endpoint(msgspec.Struct, frozen=True, kw_only=True):
    """A server, and how to ask it."""

    route: Route
    model: str
    dialect: Dialect
    extra_body: dict[str, Any] = {}
    tokenizer: str | None = None
    sends_usage: bool = False
    secrets: tuple[str, ...] = ()


class Questions(msgspec.Struct, frozen=True, tag=True):
    """Prompts that are sent as they are, and whose answers are kept."""

    prompts: list[Prompt]

    def open(self) -> Callable[[int], Prompt]:
        return self.prompts.__getitem__


class Job(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    """A load to run. Worker `rank` of `workers` takes every `workers`-th request and slot."""

    endpoint: Endpoint
    prompts: Series | Questions
    load: Load
    idle_timeout_s: float
    arrivals_seed: int = 0
    limit: int | None = None
    rank: int = 0
    workers: int = 1


class Ping(msgspec.Struct, tag=True):
    pass


class Start(msgspec.Struct, tag=True):
    # On the worker's own monotonic clock.
    origin_us: int


class Limit(msgspec.Struct, tag=True):
    """Send no more than this many requests, among all workers. None lifts the limit."""

    requests: int | None


class Pong(msgspec.Struct, tag=True):
    monotonic_us: int
    host: str


class Ready(msgspec.Struct, tag=True):
    pass


class Samples(msgspec.Struct, tag=True):
    # Encoded by the worker, so that the parent only has to append them.
    lines: bytes
    count: int
    failed: int


class Done(msgspec.Struct, tag=True):
    client: ClientRecord


class Failed(msgspec.Struct, tag=True):
    message: str


ToWorker = Job | Ping | Start | Limit
FromWorker = Pong | Ready | Samples | Done | Failed

encode = msgspec.msgpack.encode
decode_to_worker = msgspec.msgpack.Decoder(ToWorker).decode
decode_from_worker = msgspec.msgpack.Decoder(FromWorker).decode


def write_frame(fd: int, payload: bytes) -> None:
    unsent = memoryview(len(payload).to_bytes(4) + payload)
    while unsent:
        unsent = unsent[os.write(fd, unsent) :]


def read_frame(fd: int) -> bytes:
    """Raises EOFError once the other side has gone."""
    return _read_exactly(fd, int.from_bytes(_read_exactly(fd, 4)))


def _read_exactly(fd: int, size: int) -> bytes:
    # Unbuffered, so that polling the descriptor tells whether a message waits.
    pieces = []
    while size:
        if not (piece := os.read(fd, size)):
            raise EOFError
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)
