"""One monotonic time line, with the kernel's receive stamps moved onto it."""

import socket
import struct
import sys
from time import monotonic_ns, time_ns

KERNEL_STAMPS = sys.platform == "linux"
_SO_TIMESTAMP = 29  # Linux's number; the socket module does not export it.
_TIMEVAL = struct.Struct("@ll")
STAMP_SPACE = socket.CMSG_SPACE(_TIMEVAL.size)
_unpack = _TIMEVAL.unpack
# The two clocks are slewed together, so a larger change between them is a step.
_STEP_US = 50

Ancillary = list[tuple[int, int, bytes]]


def monotonic_us() -> int:
    return monotonic_ns() // 1000


def ask_for_stamps(sock: socket.socket) -> None:
    if KERNEL_STAMPS:
        sock.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMP, 1)


class Clock:
    """Microseconds since `origin_us` on the monotonic clock.

    The kernel stamps data on the wall clock, which can be stepped at any moment. So a stamp
    counts only if it falls between the previous poll and now, as a true one must.
    """

    __slots__ = (
        "_floor", "_polled", "_stepped", "_wall_origin", "origin_us", "stamped", "steps",
        "unstamped", "woke",
    )  # fmt: skip

    def __init__(self) -> None:
        self.start_at(monotonic_us())

    def start_at(self, origin_us: int) -> None:
        self.origin_us = origin_us
        self.steps = self.stamped = self.unstamped = 0
        self._wall_origin = self._measure_wall_origin()
        self._floor = self._polled = self._stepped = self.woke = self.now()

    def now(self) -> int:
        return monotonic_ns() // 1000 - self.origin_us

    def before_poll(self) -> int:
        self._floor = self._polled
        self._polled = self.now()
        return self._polled

    def after_poll(self) -> None:
        self.woke = now = self.now()
        if abs(time_ns() // 1000 - now - self._wall_origin) > _STEP_US:
            wall_origin = self._measure_wall_origin()
            if abs(wall_origin - self._wall_origin) > _STEP_US:
                self.steps += 1
                self._wall_origin = wall_origin
                # Nobody knows on which side of the step the waiting data was stamped.
                self._floor = self._polled = self._stepped = self.now()

    def arrival(self, ancillary: Ancillary) -> int:
        """When the data that came with `ancillary` arrived."""
        if ancillary:
            seconds, microseconds = _unpack(ancillary[0][2])
            at: int = seconds * 1_000_000 + microseconds - self._wall_origin
            if self._floor <= at and (at <= self.woke or at <= self.now()):
                self.stamped += 1
                return at
        self.unstamped += 1
        return self.now()

    def arrival_since(self, ancillary: Ancillary, last_read_us: int) -> int:
        """The same for a socket that was left out of the polls."""
        floor, self._floor = self._floor, max(last_read_us, self._stepped)
        at = self.arrival(ancillary)
        self._floor = floor
        return at

    def _measure_wall_origin(self) -> int:
        """Of a few tries, the one least likely to have been interrupted between the clocks."""
        tries = [(monotonic_ns(), time_ns(), monotonic_ns()) for _ in range(5)]
        before, wall, after = min(tries, key=lambda each: each[2] - each[0])
        return (wall - (before + after) // 2) // 1000 + self.origin_us
