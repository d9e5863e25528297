"""The workers of a run: splits a job among them, starts them together, gathers samples."""

import math
import queue
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from inferdyno.errors import InferdynoError, InputError, WorkerLostError
from inferdyno.host import Workplace, usable_cores
from inferdyno.load.clock import monotonic_us
from inferdyno.load.pacers import scheduled_requests
from inferdyno.load.route import is_loopback
from inferdyno.load.skimmer import MOST_READS_A_SECOND
from inferdyno.measuring import messages
from inferdyno.measuring.links import Link, ProcessLink
from inferdyno.measuring.messages import Done, Failed, Job, Ping, Pong, Ready, Samples, Start
from inferdyno.measuring.ray_links import ray_links
from inferdyno.records import ClientRecord
from inferdyno.spec import Client, Load
from inferdyno.workloads.series import Series

_TICK_S = 0.1
_PINGS = 8
_READS_A_REQUEST_COSTS = 8


@dataclass(frozen=True)
class Pace:
    """What a request of the cell is expected to be like."""

    output_tokens: int
    seconds: float


@dataclass(frozen=True)
class _ClockReading:
    host: str
    offset_us: int
    round_trip_us: int


def _ignore(*_: object) -> None:
    pass


class Crew:
    def __init__(
        self, client: Client, remote_links: Sequence[Link] = (), place: Workplace | None = None
    ) -> None:
        self.client, self._place = client, place or Workplace()
        self._remote = bool(remote_links)
        self._links: list[Link] = []
        self._readers: list[threading.Thread] = []
        # None is a worker's end.
        self._inbox: queue.SimpleQueue[tuple[int, messages.FromWorker | None]] = queue.SimpleQueue()
        self._started = 0
        for link in remote_links or [ProcessLink(self._place)]:
            self._add(link)

    def workers_for(self, load: Load, pace: Pace, host: str) -> int:
        if self._remote:
            wanted = len(self._links)
        elif self.client.workers:
            wanted = self.client.workers
        else:
            requests_per_s = load.rate or (load.concurrency or 1) / max(pace.seconds, 1e-3)
            reads_per_s = requests_per_s * (pace.output_tokens + _READS_A_REQUEST_COSTS)
            # A server on this machine needs cores too.
            cores = usable_cores() // 2 if is_loopback(host) else usable_cores() - 1
            wanted = min(math.ceil(reads_per_s / MOST_READS_A_SECOND), self._place.cores or cores)
        shares = load.concurrency or min(scheduled_requests(load), load.max_concurrency or wanted)
        return max(1, min(wanted, shares))

    def run(
        self,
        job: Job,
        on_samples: Callable[[Samples], None],
        on_tick: Callable[[], None] = _ignore,
        on_start: Callable[[int], None] = _ignore,
    ) -> ClientRecord:
        """Run `job` on its number of workers. If this raises, the crew is of no further use."""
        ranks = range(job.workers)
        while len(self._links) < job.workers:
            self._add(ProcessLink(self._place))
        clocks = [self._read_clock(rank, on_tick) for rank in ranks]
        if self._place.files_under:
            # One pod has one clock, and the quickest round trip tells it best.
            clocks = [min(clocks, key=lambda each: each.round_trip_us)] * len(clocks)
            job = _with_files_under(job, self._place.files_under)
        elsewhere = {clock.host for clock in clocks} - {socket.gethostname()}
        if elsewhere and is_loopback(job.endpoint.route.host):
            raise InputError(f"a worker on {min(elsewhere)} cannot reach this machine's loopback")
        for rank in ranks:
            self._tell(rank, replace(job, rank=rank))
        self._gather(Ready, job.workers, _ignore, on_tick)
        origin_us = monotonic_us() + 2000 + 4 * sum(clock.round_trip_us for clock in clocks)
        for rank in ranks:
            self._tell(rank, Start(origin_us + clocks[rank].offset_us))
        self._started = job.workers
        try:
            on_start(origin_us)
            done = self._gather(Done, job.workers, on_samples, on_tick)
        except BaseException:
            self.close()
            self._keep_what_finished(on_samples)
            raise
        return _combine([each.client for each in done], clocks)

    def limit_requests(self, requests: int | None) -> None:
        for rank in range(min(self._started, len(self._links))):
            self._tell(rank, messages.Limit(requests))

    def close(self) -> None:
        links, self._links = self._links, []
        for link in links:
            link.close()
        for reader in self._readers:
            reader.join(2)

    def _add(self, link: Link) -> None:
        reader = threading.Thread(target=self._read, args=(len(self._links), link), daemon=True)
        self._links.append(link)
        self._readers.append(reader)
        reader.start()

    def _read(self, rank: int, link: Link) -> None:
        with suppress(EOFError):
            while True:
                self._inbox.put((rank, messages.decode_from_worker(link.receive())))
        self._inbox.put((rank, None))

    def _tell(self, rank: int, message: messages.ToWorker) -> None:
        self._links[rank].send(messages.encode(message))

    def _gather[Expected: (Pong, Ready, Done)](
        self,
        kind: type[Expected],
        count: int,
        on_samples: Callable[[Samples], None],
        on_tick: Callable[[], None],
    ) -> list[Expected]:
        gathered: list[Expected] = []
        ticked_us = monotonic_us()
        while len(gathered) < count:
            with suppress(queue.Empty):
                rank, message = self._inbox.get(timeout=_TICK_S)
                if message is None:
                    raise WorkerLostError(f"load worker {rank} died")
                if isinstance(message, Samples):
                    on_samples(message)
                elif isinstance(message, Failed):
                    raise InferdynoError(message.message)
                elif isinstance(message, kind):
                    gathered.append(message)
                    if isinstance(message, Done) and message.client.stopped_early:
                        self.limit_requests(0)
            if monotonic_us() - ticked_us >= _TICK_S * 1e6:
                ticked_us = monotonic_us()
                on_tick()
        return gathered

    def _keep_what_finished(self, on_samples: Callable[[Samples], None]) -> None:
        with suppress(queue.Empty, OSError):
            while True:
                if isinstance(message := self._inbox.get_nowait()[1], Samples):
                    on_samples(message)

    def _read_clock(self, rank: int, on_tick: Callable[[], None]) -> _ClockReading:
        """Cristian's method: the quickest round trip bounds the error at half its length."""
        readings = []
        is_distant = self._remote or self._place.files_under
        for _ in range(_PINGS if is_distant else 1):
            before = monotonic_us()
            self._tell(rank, Ping())
            [pong] = self._gather(Pong, 1, _ignore, on_tick)
            after = monotonic_us()
            if not is_distant:
                return _ClockReading(pong.host, 0, 0)
            offset_us = pong.monotonic_us - (before + after) // 2
            readings.append(_ClockReading(pong.host, offset_us, after - before))
        return min(readings, key=lambda reading: reading.round_trip_us)


@contextmanager
def open_crew(client: Client, place: Workplace | None = None) -> Iterator[Crew]:
    with ExitStack() as stack:
        links = stack.enter_context(ray_links(client.ray, client.workers)) if client.ray else []
        crew = Crew(client, links, place)
        stack.callback(crew.close)
        yield crew


def _with_files_under(job: Job, root: str) -> Job:
    endpoint, prompts = job.endpoint, job.prompts
    if endpoint.tokenizer and Path(endpoint.tokenizer).is_absolute():
        endpoint = replace(endpoint, tokenizer=root + endpoint.tokenizer)
    prompts = replace(prompts, files_under=root) if isinstance(prompts, Series) else prompts
    return replace(job, endpoint=endpoint, prompts=prompts)


def _combine(records: list[ClientRecord], clocks: list[_ClockReading]) -> ClientRecord:
    return ClientRecord(
        clock="kernel" if all(record.clock == "kernel" for record in records) else "monotonic",
        cpu_share=max(record.cpu_share for record in records),
        cpu_s=sum(record.cpu_s for record in records),
        loop_lag_p99_us=max(record.loop_lag_p99_us for record in records),
        workers=len(records),
        hosts=len({clock.host for clock in clocks}),
        clock_doubt_us=max(clock.round_trip_us for clock in clocks) if len(set(clocks)) > 1 else 0,
        clock_steps=max(record.clock_steps for record in records),
        built_late=sum(record.built_late for record in records),
        stopped_early=any(record.stopped_early for record in records),
    )
