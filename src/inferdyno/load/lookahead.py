"""Requests built before they are due, in the loop's spare moments."""

from collections import deque
from collections.abc import Iterator

from inferdyno.load.clock import monotonic_us
from inferdyno.load.request import Request

_MAX_BYTES = 512 * 2**20


class Lookahead:
    def __init__(self, requests: Iterator[Request], size: int) -> None:
        self.built_late = 0
        self._requests = requests
        self._size = size
        self._ready: deque[Request] = deque()
        self._build_us = 0

    def take(self) -> Request | None:
        """None when there are no more."""
        if self._ready:
            return self._ready.popleft()
        request = next(self._requests, None)
        self.built_late += request is not None
        return request

    @property
    def has_room(self) -> bool:
        return len(self._ready) < self._size

    @property
    def is_low(self) -> bool:
        return len(self._ready) < self._size // 2

    def fill(self, for_us: float, free_us: float) -> None:
        """Build for about `for_us`, and start no build that would outlast `free_us`."""
        started = now = monotonic_us()
        while self.has_room and now - started < for_us:
            if now - started + self._build_us > free_us and not self.is_low:
                return
            request = next(self._requests, None)
            if request is None:
                self._size = 0
                return
            self._ready.append(request)
            self._size = min(self._size, _MAX_BYTES // len(request.message) + 1)
            before, now = now, monotonic_us()
            self._build_us = now - before
