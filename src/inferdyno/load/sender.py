"""Which request goes out when, and when to stop."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from inferdyno.load.clock import Clock
from inferdyno.load.lookahead import Lookahead
from inferdyno.load.pacers import Times
from inferdyno.load.request import Request
from inferdyno.records import Sample

FAILURES_BEFORE_STOPPING = 10
NEVER = 2**62


@dataclass(frozen=True)
class Schedule:
    """Closed loop: `starts` opens the slots, and each is refilled until `until_us` or until
    the requests run out. Open loop: `starts` holds every request's due time."""

    starts: Times
    closed: bool
    until_us: int | None = None
    max_in_flight: int | None = None
    # Between an answer and the next turn of its conversation.
    think_us: int = 0

    @property
    def rate(self) -> float:
        return 0.0 if self.closed else len(self.starts) / max(float(self.starts[-1]) / 1e6, 1.0)


class Sender:
    """A conversation counts as in flight from its first turn to its last."""

    def __init__(
        self,
        requests: Iterator[Request],
        schedule: Schedule,
        clock: Clock,
        send: Callable[[Request, int | None], None],
    ) -> None:
        ahead = 2 * len(schedule.starts) if schedule.closed else round(schedule.rate)
        self.lookahead = Lookahead(requests, max(64, ahead))
        self.schedule = schedule
        # No request is sent whose index is this or more.
        self.limit = NEVER
        self.sending, self.stopped_early = True, False
        self.in_flight = self.sent = 0
        self.finished: list[Sample] = []
        self._clock, self._send = clock, send
        self._until_us = schedule.until_us or NEVER
        self._max_in_flight = schedule.max_in_flight or NEVER
        self._starts = iter(schedule.starts.copy().data)
        self._next_start_us = next(self._starts, NEVER)
        self._thinking: deque[tuple[int, Request]] = deque()
        self._free_slots = self._failures_in_a_row = 0

    @property
    def next_due_us(self) -> int:
        due_us = self._next_start_us if self.in_flight < self._max_in_flight else NEVER
        return min(due_us, self._thinking[0][0]) if self._thinking else due_us

    def connections_wanted(self, for_s: float) -> int:
        """How many idle connections would cover the sends of the coming `for_s`."""
        if self.schedule.closed:
            return len(self.schedule.starts) - self.sent
        left, room = len(self.schedule.starts) - self.sent, self._max_in_flight - self.in_flight
        return min(2 + math.ceil(self.schedule.rate * for_s), left, room)

    def send_due(self) -> None:
        while self._thinking and self._thinking[0][0] <= self._clock.now():
            due_us, request = self._thinking.popleft()
            if due_us < self._until_us and not self.stopped_early:
                self._send(request, due_us)
            else:
                self.in_flight -= 1
                self._stop_sending()
        while self._free_slots and self.sending:
            self._free_slots -= 1
            self._start(None)
        if self._next_start_us == NEVER:
            return
        while self._next_start_us <= self._clock.now() and self.in_flight < self._max_in_flight:
            due_us, self._next_start_us = self._next_start_us, next(self._starts, NEVER)
            self._start(None if self.schedule.closed else due_us)
        if self._next_start_us == NEVER and not self.schedule.closed:
            self._stop_sending()

    def on_sample(self, sample: Sample, next_turn: Request | None) -> None:
        self.finished.append(sample)
        self._failures_in_a_row = self._failures_in_a_row + 1 if sample.error else 0
        # Refusals come back sooner than answers, so a streak must outnumber those in flight.
        failing = self._failures_in_a_row >= max(FAILURES_BEFORE_STOPPING, self.in_flight)
        if failing and self.sending:
            self.stopped_early = True
            self._stop_sending()
        if next_turn:
            self._thinking.append((sample.ended_us + self.schedule.think_us, next_turn))
        else:
            self.in_flight -= 1
            self._free_slots += self.schedule.closed

    def _start(self, due_us: int | None) -> None:
        request = self.lookahead.take() if self._clock.woke < self._until_us else None
        if request is None or request.index >= self.limit:
            self._stop_sending()
            return
        self.in_flight += 1
        self.sent += 1
        self._send(request, due_us)

    def _stop_sending(self) -> None:
        """Requests in flight still finish: dropping them would hide the slowest."""
        self.sending = False
        self._next_start_us = NEVER
