"""One worker's event loop: waiting, reading, and using the spare moments."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator

from inferdyno.load.clock import KERNEL_STAMPS, Clock, monotonic_us
from inferdyno.load.connection import Dialer
from inferdyno.load.poller import READ, open_poller
from inferdyno.load.reply import ReplyOptions
from inferdyno.load.request import Request
from inferdyno.load.sender import Schedule, Sender
from inferdyno.load.skimmer import MOST_READS_A_SECOND
from inferdyno.load.transport import Transport
from inferdyno.records import ClientRecord, Sample

_ADAPT_EVERY_US = 10_000
_HAND_OVER_EVERY_US = 10_000
_EXPIRE_EVERY_US = 200_000
# Time without a core shows only beyond a poll's time-out, so that is kept short.
_LONGEST_POLL_US = 4000
_LONGEST_NAP_US = 1000
_LAG_STEP_US = 100
_BUILD_SLICE_US = 250
_READS_BETWEEN_SENDS = 32
_OPENING_AT_ONCE = 64
_SPARES_AHEAD_US = 500_000


class LoadLoop:
    def __init__(
        self,
        dialer: Dialer,
        reading: ReplyOptions,
        requests: Iterator[Request],
        schedule: Schedule,
        idle_timeout_s: float,
    ) -> None:
        self._clock = Clock()
        self._poller = open_poller()
        self._transport = Transport(dialer, self._poller, self._clock, reading)
        self.sender = Sender(requests, schedule, self._clock, self._transport.send)
        self._transport.on_sample = self.sender.on_sample
        self._idle_timeout_us = round(idle_timeout_s * 1e6)
        self._spares_opened_for_us = -1
        self._nap_us = self._overslept_us = 0
        self._reads_by_lag: Counter[int] = Counter()

    def prepare(self) -> None:
        """Build requests and open connections, before the clock starts."""
        self.sender.lookahead.fill(math.inf, math.inf)
        pool, left = self._transport.pool, self.sender.connections_wanted(0.25)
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
        clock, transport, sender = self._clock, self._transport, self.sender
        self._poller.register(control_fd, READ)
        time.sleep(max(0, origin_us - monotonic_us()) / 1e6)
        clock.start_at(origin_us)
        cpu_before = time.process_time()
        transport.reads = reads_before = counted_us = handed_over_us = expired_us = 0
        sender.send_due()
        while sender.in_flight or sender.sending:
            sent_before = sender.sent
            ready = self._wait()
            for start in range(0, len(ready), _READS_BETWEEN_SENDS):
                transport.serve(ready[start : start + _READS_BETWEEN_SENDS])
                sender.send_due()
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
            sender.send_due()
            self._get_ahead(busy=sender.sent > sent_before)
        self._hand_over(hand_over)
        return self._account(time.process_time() - cpu_before)

    def close(self) -> None:
        self._transport.pool.close()
        self._poller.close()

    def _wait(self) -> list[tuple[int, int]]:
        clock, sender, transport = self._clock, self.sender, self._transport
        woke, now = clock.woke, clock.now()
        # A resting stream is in no hurry, unless several are overdue.
        free_us = min(sender.next_due_us, transport.skimmer.next_due_us + 2 * _LONGEST_NAP_US) - now
        # Kernel stamps make a nap harmless, and one wake-up for many reads is far cheaper.
        nap_us = min(self._nap_us - (now - woke), free_us)
        if free_us < 1000 and clock.stamped:
            nap_us = free_us  # A poll's time-out counts in whole milliseconds.
        if nap_us > 0:
            time.sleep(nap_us / 1e6)
            free_us -= nap_us
        building = sender.sending and sender.lookahead.has_room
        timeout_us = max(0, min(free_us, 1000 if building else _LONGEST_POLL_US))
        if clock.stamped:
            timeout_us -= timeout_us % 1000
        polled = clock.now()
        # A hair under, since the poll rounds up.
        ready = self._poller.poll(max(0, timeout_us - 1) / 1e6, len(transport.pool.by_fd) + 1)
        clock.woke = clock.now()
        # A poll that outlasts its time-out was a wait for a core, and not for data.
        overslept_us = max(0, clock.woke - polled - timeout_us)
        transport.away_us = polled - woke + overslept_us + self._overslept_us
        # An interrupted poll comes back empty, and the next one finds what piled up.
        self._overslept_us = 0 if ready else overslept_us
        self._reads_by_lag[transport.away_us // _LAG_STEP_US] += len(ready)
        return ready

    def _adapt(self, reads: int, elapsed_us: int) -> None:
        transport = self._transport
        if reads * 1e6 > MOST_READS_A_SECOND * elapsed_us:
            transport.skimmer.shed_load(transport.pool.by_fd.values(), self._clock.woke)
        # A tenth of a stream's gap between tokens, so that two rarely share a read.
        watched = len(transport.pool.by_fd) - len(transport.pool.idle) - transport.skimmer.resting
        nap_us = min(_LONGEST_NAP_US, watched * elapsed_us // (10 * reads)) if reads else 0
        worthwhile = nap_us * reads >= 4 * elapsed_us
        self._nap_us = nap_us if worthwhile and self._clock.stamped else 0

    def _hand_over(self, hand_over: Callable[[list[Sample]], None]) -> None:
        if self.sender.finished:
            hand_over(self.sender.finished)
            self.sender.finished = []

    def _get_ahead(self, busy: bool) -> None:
        """Spend a spare moment on what later sends will need."""
        sender, pool = self.sender, self._transport.pool
        if not sender.sending:
            return
        due_us = sender.next_due_us
        free_us = due_us - self._clock.now()
        if free_us < _SPARES_AHEAD_US and self._spares_opened_for_us != due_us:
            self._spares_opened_for_us = due_us
            wanted = sender.connections_wanted(max(0.01, 4 * pool.last_connect_us / 1e6))
            for _ in range(min(4, wanted - len(pool.idle) - len(pool.opening))):
                self._transport.open_spare()
        # One finished request is often the first of a wave, whose refills must not wait.
        if not (busy and sender.schedule.closed) or sender.lookahead.is_low:
            sender.lookahead.fill(_BUILD_SLICE_US, free_us)

    def _account(self, cpu_s: float) -> ClientRecord:
        clock = self._clock
        return ClientRecord(
            clock="kernel" if KERNEL_STAMPS and clock.unstamped <= clock.stamped else "monotonic",
            cpu_share=round(cpu_s / max(clock.now() / 1e6, 1e-3), 3),
            cpu_s=round(cpu_s, 4),
            loop_lag_p99_us=self._lag_p99_us(),
            clock_steps=clock.steps,
            built_late=self.sender.lookahead.built_late,
            stopped_early=self.sender.stopped_early,
        )

    def _lag_p99_us(self) -> int:
        allowed = self._reads_by_lag.total() // 100
        for step, reads in sorted(self._reads_by_lag.items(), reverse=True):
            if (allowed := allowed - reads) < 0:
                return (step + 1) * _LAG_STEP_US
        return 0
