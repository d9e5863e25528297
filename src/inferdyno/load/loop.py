"""One worker's share of a load: when to send, when to read, when to stop."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from inferdyno.load.clock import KERNEL_STAMPS, Clock, monotonic_us
from inferdyno.load.connection import Dialer
from inferdyno.load.lookahead import Lookahead
from inferdyno.load.pacers import Times
from inferdyno.load.poller import READ, open_poller
from inferdyno.load.reply import Reading
from inferdyno.load.request import Request
from inferdyno.load.skimmer import MOST_READS_A_SECOND
from inferdyno.load.transport import Transport
from inferdyno.records import ClientRecord, Sample

FAILURES_BEFORE_STOPPING = 10
_NEVER = 2**62
_ADAPT_EVERY_US = 10_000
_HAND_OVER_EVERY_US = 20_000
_EXPIRE_EVERY_US = 200_000
_LONGEST_POLL_US = 4000
_LONGEST_NAP_US = 1000
_LAG_STEP_US = 100
_BUILD_SLICE_US = 250
_READS_BETWEEN_SENDS = 32
_OPENING_AT_ONCE = 64
_SPARES_AHEAD_US = 500_000


@dataclass(frozen=True)
class Schedule:
    """Closed loop: `starts` opens the slots, and each is refilled until `until_us` or until
    the requests run out. Open loop: `starts` holds every request's due time."""

    starts: Times
    closed: bool
    until_us: int | None = None
    max_in_flight: int | None = None

    @property
    def rate(self) -> float:
        return 0.0 if self.closed else len(self.starts) / max(float(self.starts[-1]) / 1e6, 1.0)


class LoadLoop:
    def __init__(
        self,
        dialer: Dialer,
        reading: Reading,
        requests: Iterator[Request],
        schedule: Schedule,
        idle_timeout_s: float,
    ) -> None:
        self._clock = Clock()
        self._poller = open_poller()
        self._transport = Transport(dialer, self._poller, self._clock, reading, self._on_sample)
        self._schedule = schedule
        self._rate = schedule.rate
        ahead = 2 * len(schedule.starts) if schedule.closed else round(self._rate)
        self._requests = Lookahead(requests, max(64, ahead))
        self._idle_timeout_us = round(idle_timeout_s * 1e6)
        self._until_us = schedule.until_us or _NEVER
        self._max_in_flight = schedule.max_in_flight or _NEVER
        self._starts = iter(schedule.starts.copy().data)
        self._next_start_us = next(self._starts, _NEVER)
        self._spares_opened_for_us = -1
        self._sending = True
        self._in_flight = self._free_slots = self._sent = self._failures_in_a_row = 0
        self._stopped_early = False
        self._finished: list[Sample] = []
        self._nap_us = self._overslept_us = 0
        self._reads_by_lag: Counter[int] = Counter()

    def prepare(self) -> None:
        """Build requests and open connections, before the clock starts."""
        self._requests.fill(math.inf, math.inf)
        pool = self._transport.pool
        schedule = self._schedule
        left = len(schedule.starts) if schedule.closed else self._spares_wanted(0.25)
        while left or pool.opening:
            while left and len(pool.opening) < _OPENING_AT_ONCE:
                self._transport.open_spare()
                left -= 1
            if pool.opening:
                # A server that accepts no more for now gets the rest as they are needed.
                if not (ready := self._poller.poll(2.5, _OPENING_AT_ONCE)):
                    return
                self._transport.serve(ready)

    def run(
        self,
        origin_us: int,
        hand_over: Callable[[list[Sample]], None],
        control_fd: int,
        on_control: Callable[[], None],
    ) -> ClientRecord:
        """Run from `origin_us` on the monotonic clock until the last request has ended."""
        clock, transport = self._clock, self._transport
        self._poller.register(control_fd, READ)
        time.sleep(max(0, origin_us - monotonic_us()) / 1e6)
        clock.start_at(origin_us)
        cpu_before = time.process_time()
        transport.reads = reads_before = counted_us = handed_over_us = expired_us = 0
        self._send_due()
        while self._in_flight or self._sending:
            sent_before = self._sent
            ready = self._wait()
            for start in range(0, len(ready), _READS_BETWEEN_SENDS):
                transport.serve(ready[start : start + _READS_BETWEEN_SENDS])
                self._send_due()
            now = clock.woke
            transport.skim(now)
            transport.stop_lingering(now)
            if now - counted_us >= _ADAPT_EVERY_US:
                self._adapt(transport.reads - reads_before, now - counted_us)
                reads_before, counted_us = transport.reads, now
            if now - handed_over_us >= _HAND_OVER_EVERY_US:
                handed_over_us = now
                self._hand_over(hand_over)
                if any(fd == control_fd for fd, _ in ready):
                    on_control()
            if now - expired_us >= _EXPIRE_EVERY_US:
                expired_us = now
                transport.expire(self._idle_timeout_us)
            self._send_due()
            self._get_ahead(busy=self._sent > sent_before)
        self._hand_over(hand_over)
        cpu_s = time.process_time() - cpu_before
        return ClientRecord(
            clock="kernel" if KERNEL_STAMPS and clock.unstamped <= clock.stamped else "monotonic",
            cpu_share=round(cpu_s / max(clock.now() / 1e6, 1e-3), 3),
            cpu_s=round(cpu_s, 4),
            loop_lag_p99_us=self._lag_p99_us(),
            clock_steps=clock.steps,
            built_late=self._requests.built_late,
            stopped_early=self._stopped_early,
        )

    def stop_sending(self) -> None:
        """Requests in flight still finish: dropping them would hide the slowest."""
        self._sending = False
        self._next_start_us = _NEVER

    def close(self) -> None:
        self._transport.pool.close()
        self._poller.close()

    def _wait(self) -> list[tuple[int, int]]:
        clock = self._clock
        woke, now = clock.woke, clock.now()
        free_us = self._free_us(now)
        # A resting stream is in no hurry, unless several are overdue.
        free_us = min(free_us, self._transport.skimmer.next_due_us + 2 * _LONGEST_NAP_US - now)
        # Kernel stamps make a nap harmless, and one wake-up for many reads is far cheaper.
        nap_us = min(self._nap_us - (now - woke), free_us)
        if free_us < 1000 and clock.stamped:
            nap_us = free_us  # A poll's time-out counts in whole milliseconds.
        if nap_us > 0:
            time.sleep(nap_us / 1e6)
            free_us -= nap_us
        if self._requests.has_room and self._sending:
            free_us = min(free_us, 1000)
        timeout_us = max(
            0, min(free_us, _LONGEST_POLL_US if self._in_flight else _HAND_OVER_EVERY_US)
        )
        if clock.stamped:
            timeout_us -= timeout_us % 1000
        polled = clock.now()
        # A hair under, since the poll rounds up.
        ready = self._poller.poll(max(0, timeout_us - 1) / 1e6, len(self._transport.pool.by_fd) + 1)
        clock.woke = clock.now()
        # A poll that outlasts its time-out was a wait for a core, and not for data.
        overslept_us = max(0, clock.woke - polled - timeout_us)
        self._transport.away_us = polled - woke + overslept_us + self._overslept_us
        # An interrupted poll comes back empty, and the next one finds what piled up.
        self._overslept_us = 0 if ready else overslept_us
        self._reads_by_lag[self._transport.away_us // _LAG_STEP_US] += len(ready)
        return ready

    def _lag_p99_us(self) -> int:
        allowed = self._reads_by_lag.total() // 100
        for step, reads in sorted(self._reads_by_lag.items(), reverse=True):
            if (allowed := allowed - reads) < 0:
                return (step + 1) * _LAG_STEP_US
        return 0

    def _free_us(self, now: int) -> int:
        return self._next_start_us - now if self._in_flight < self._max_in_flight else _NEVER

    def _adapt(self, reads: int, elapsed_us: int) -> None:
        transport = self._transport
        if reads * 1e6 > MOST_READS_A_SECOND * elapsed_us:
            transport.skimmer.shed_load(transport.pool.by_fd.values(), self._clock.woke)
        # A tenth of a stream's gap between tokens, so that two rarely share a read.
        watched = self._in_flight - transport.skimmer.resting
        nap_us = min(_LONGEST_NAP_US, watched * elapsed_us // (10 * reads)) if reads else 0
        worthwhile = nap_us * reads >= 4 * elapsed_us
        self._nap_us = nap_us if worthwhile and self._clock.stamped else 0

    def _send_due(self) -> None:
        while self._free_slots and self._sending:
            self._free_slots -= 1
            self._send(None)
        if self._next_start_us == _NEVER:
            return
        while self._next_start_us <= self._clock.now() and self._in_flight < self._max_in_flight:
            due_us, self._next_start_us = self._next_start_us, next(self._starts, _NEVER)
            self._send(None if self._schedule.closed else due_us)
        if self._next_start_us == _NEVER and not self._schedule.closed:
            self.stop_sending()

    def _send(self, due_us: int | None) -> None:
        request = self._requests.take() if self._clock.woke < self._until_us else None
        if request is None:
            self.stop_sending()
            return
        self._in_flight += 1
        self._sent += 1
        self._transport.send(request, due_us)

    def _on_sample(self, sample: Sample) -> None:
        self._finished.append(sample)
        self._failures_in_a_row = self._failures_in_a_row + 1 if sample.error else 0
        # Refusals come back sooner than answers, so a streak must outnumber those in flight.
        if self._sending and self._failures_in_a_row >= max(
            FAILURES_BEFORE_STOPPING, self._in_flight
        ):
            self._stopped_early = True
            self.stop_sending()
        self._in_flight -= 1
        self._free_slots += self._schedule.closed

    def _hand_over(self, hand_over: Callable[[list[Sample]], None]) -> None:
        if self._finished:
            hand_over(self._finished)
            self._finished = []

    def _get_ahead(self, busy: bool) -> None:
        """Spend a spare moment on what later sends will need."""
        if not self._sending:
            return
        free_us = self._free_us(self._clock.now())
        if free_us < _SPARES_AHEAD_US and self._spares_opened_for_us != self._next_start_us:
            self._spares_opened_for_us = self._next_start_us
            pool = self._transport.pool
            wanted = self._spares_wanted(max(0.01, 4 * pool.last_connect_us / 1e6))
            for _ in range(min(4, wanted - len(pool.idle) - len(pool.opening))):
                self._transport.open_spare()
        # One finished request is often the first of a wave, whose refills must not wait.
        if not (busy and self._schedule.closed) or self._requests.is_low:
            self._requests.fill(_BUILD_SLICE_US, free_us)

    def _spares_wanted(self, for_s: float) -> int:
        room = self._max_in_flight - self._in_flight
        return min(2 + math.ceil(self._rate * for_s), len(self._schedule.starts) - self._sent, room)
