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

    The kernel stamps data on the wall clock, which can be stepped at any moment. So each read
    compares the two clocks, and a stamp counts only if it falls between the last step and now.
    """

    __slots__ = ("_stepped", "_wall_origin", "origin_us", "stamped", "steps", "unstamped", "woke")

    def __init__(self) -> None:
        self.start_at(monotonic_us())

    def start_at(self, origin_us: int) -> None:
        self.origin_us = origin_us
        self.steps = self.stamped = self.unstamped = 0
        self._wall_origin = self._measure_wall_origin()
        # `woke` is when the loop last came back from its poll.
        self._stepped = self.woke = self.now()

    def now(self) -> int:
        return monotonic_ns() // 1000 - self.origin_us

    def arrival(self, ancillary: Ancillary) -> int:
        """When the data that was just read with `ancillary` arrived."""
        now = monotonic_ns() // 1000 - self.origin_us
        if ancillary:
            if not -_STEP_US < time_ns() // 1000 - now - self._wall_origin < _STEP_US:
                self._allow_for_a_step(now)
            seconds, microseconds = _unpack(ancillary[0][2])
            at: int = seconds * 1_000_000 + microseconds - self._wall_origin
            if self._stepped <= at <= now:
                self.stamped += 1
                return at
        self.unstamped += 1
        return now

    def _allow_for_a_step(self, now: int) -> None:
        wall_origin = self._measure_wall_origin()
        if abs(wall_origin - self._wall_origin) >= _STEP_US:
            self.steps += 1
            self._wall_origin, self._stepped = wall_origin, now

    def _measure_wall_origin(self) -> int:
        """Of a few tries, the one least likely to have been interrupted between the clocks."""
        tries = [(monotonic_ns(), time_ns(), monotonic_ns()) for _ in range(5)]
        before, wall, after = min(tries, key=lambda each: each[2] - each[0])
        return (wall - (before + after) // 2) // 1000 + self.origin_us
