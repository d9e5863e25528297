"""The connections of one cell, opened ahead of need so that connecting is never timed."""

import resource
from collections import deque
from contextlib import suppress

from inferdyno.load.clock import monotonic_us
from inferdyno.load.connection import Connection, Dialer
from inferdyno.load.poller import Poller

# Descriptors that a worker needs besides its connections.
SPARE_DESCRIPTORS = 64


class Pool:
    def __init__(self, dialer: Dialer, poller: Poller) -> None:
        self.by_fd: dict[int, Connection] = {}
        # Oldest first: that keeps each inside the server's keep-alive time, and is the
        # order in which a single-threaded server accepts them.
        self.idle: deque[Connection] = deque()
        self.opening: set[Connection] = set()
        self.last_connect_us = 0
        self._dialer = dialer
        self._poller = poller

    def dial(self) -> Connection:
        """A new connection, for `advance` to open."""
        connection = Connection(self._dialer, self._poller)
        connection.dialed_us = monotonic_us()
        self.by_fd[connection.fd] = connection
        self.opening.add(connection)
        return connection

    def advance(self, connection: Connection) -> bool:
        if not connection.continue_opening():
            return False
        self.opening.remove(connection)
        connection.connect_us = self.last_connect_us = monotonic_us() - connection.dialed_us
        return True

    def discard(self, connection: Connection) -> None:
        del self.by_fd[connection.fd]
        self.opening.discard(connection)
        connection.close()

    def close(self) -> None:
        for connection in list(self.by_fd.values()):
            self.discard(connection)


def raise_descriptor_limit() -> int:
    """Raises this process's limit on open files as far as allowed, and returns it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS reports no hard limit, yet refuses more than its OPEN_MAX.
    for wanted in (2**20, 10_240) if hard == resource.RLIM_INFINITY else (hard,):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
            return max(soft, wanted)
    return soft
