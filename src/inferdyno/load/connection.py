"""One non-blocking connection, through a proxy's tunnel and TLS where the route has them."""

import errno
import os
import socket
import ssl
from collections.abc import Iterator
from typing import Any, NamedTuple

from inferdyno.load.clock import STAMP_SPACE, Ancillary, ask_for_stamps
from inferdyno.load.poller import READ, WRITE, Poller
from inferdyno.load.reply import Reply
from inferdyno.load.request import Request
from inferdyno.load.route import Route

READ_BYTES = 2**16


class Resend(NamedTuple):
    """How the first attempt at a request ended."""

    # When it was sent, if the time that it wasted is too long to leave out.
    sent_us: int | None
    # False if the server is known to have closed before the request reached it.
    may_have_arrived: bool


class Dialer:
    """What every connection on one route needs, worked out once."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self.tls = route.tls_context()
        self.tunnel_request = route.tunnel_request()
        self._hop: tuple[socket.AddressFamily, Any] | None = None

    def first_hop(self) -> tuple[socket.AddressFamily, Any]:
        self._hop = self._hop or self.route.first_hop()
        return self._hop


class Connection:
    """Any method may raise OSError, after which the connection is good only for closing.

    TLS runs over memory buffers, so that the socket is still read with `recvmsg` and each
    record keeps its kernel stamp.
    """

    __slots__ = (
        "_incoming", "_opening", "_outgoing", "_poller", "_tls", "_unsent", "_watched",
        "connect_us", "dialed_us", "due_us", "fd", "is_open", "read_lag_us", "reply", "reported",
        "resend", "skimmed", "sock", "uses", "waiting",
    )  # fmt: skip

    def __init__(self, dialer: Dialer, poller: Poller) -> None:
        family, address = dialer.first_hop()
        self.sock = socket.socket(family)
        self.sock.setblocking(False)
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ask_for_stamps(self.sock)
        self.fd = self.sock.fileno()
        self.is_open = self.reported = self.skimmed = False
        self.resend: Resend | None = None
        self.uses = self.connect_us = self.dialed_us = 0
        self.read_lag_us: int | None = None
        # The request in flight, if any.
        self.reply: Reply | None = None
        # The request to send once it is open, if any.
        self.waiting: Request | None = None
        self.due_us: int | None = None
        self._tls: ssl.SSLObject | None = None
        self._unsent: memoryview | None = None
        self._opening = self._open(dialer, address)
        self._poller = poller
        self._watched = 0

    def continue_opening(self) -> bool:
        """Call once to begin, and again whenever the socket is ready. True once open."""
        self.flush()
        self.is_open = next(self._opening, True)
        return self.is_open

    def seal(self, message: bytes) -> bytes:
        """The bytes to `write` for a message. Apart, so that encrypting is not timed."""
        if self._tls is None:
            return message
        self._tls.write(message)
        return self._outgoing.read()

    def write(self, data: bytes) -> None:
        if self._unsent is not None:
            data = bytes(self._unsent) + data
        self._unsent = memoryview(data)
        self.flush()

    def flush(self) -> None:
        if self._unsent is None:
            return
        try:
            written = self.sock.send(self._unsent)
        except BlockingIOError:
            written = 0
        self._unsent = self._unsent[written:] or None
        self._watch(READ | WRITE if self._unsent else READ)

    @property
    def has_unsent(self) -> bool:
        return self._unsent is not None

    def read(self) -> tuple[bytes, Ancillary, bool]:
        """Whatever has come, its stamp, and whether the server has closed."""
        try:
            data, ancillary, _, _ = self.sock.recvmsg(READ_BYTES, STAMP_SPACE)
        except BlockingIOError:
            return b"", [], False
        if self._tls is None or not data:
            return data, ancillary, not data
        self._incoming.write(data)
        pieces = []
        try:
            while piece := self._tls.read(READ_BYTES):
                pieces.append(piece)
                if not self._incoming.pending:
                    return b"".join(pieces), ancillary, False
        except ssl.SSLWantReadError:
            return b"".join(pieces), ancillary, False
        return b"".join(pieces), ancillary, True

    def was_reset(self) -> bool:
        """After a close: whether the server's kernel refused what was last written."""
        return self.sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) != 0

    def close(self) -> None:
        self._opening = iter(())
        self.pause()
        self.sock.close()

    def pause(self) -> None:
        """Leave the poller, until `resume`."""
        self._watch(0)

    def resume(self) -> None:
        self._watch(self._watched or READ)

    @property
    def is_paused(self) -> bool:
        return not self._watched

    def _watch(self, events: int) -> None:
        before, self._watched = self._watched, events
        if events == before:
            return
        if not events:
            self._poller.unregister(self.fd)
        elif before:
            self._poller.modify(self.fd, events)
        else:
            self._poller.register(self.fd, events)

    def _open(self, dialer: Dialer, address: Any) -> Iterator[bool]:
        """Yields False each time that it has to wait for the socket."""
        while (code := self.sock.connect_ex(address)) in (errno.EINPROGRESS, errno.EALREADY):
            self._watch(READ | WRITE)
            yield False
            if code := self.sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                break
        if code not in (0, errno.EISCONN):
            raise OSError(code, os.strerror(code))
        self._watch(READ)
        if dialer.tunnel_request:
            yield from self._open_tunnel(dialer.tunnel_request)
        if dialer.tls:
            yield from self._shake_hands(dialer.tls, dialer.route.host)

    def _open_tunnel(self, request: bytes) -> Iterator[bool]:
        self.write(request)
        answer = b""
        while b"\r\n\r\n" not in answer and len(answer) < READ_BYTES:
            yield False
            answer += self._read_while_opening()
        status = answer.partition(b"\r\n")[0].decode("latin-1").partition(" ")[2]
        if not status.startswith("2"):
            raise ConnectionError(f"the proxy refused the tunnel: {status}")

    def _shake_hands(self, context: ssl.SSLContext, host: str) -> Iterator[bool]:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        while True:
            try:
                tls.do_handshake()
                break
            except ssl.SSLWantReadError:
                self.write(self._outgoing.read())
            yield False
            self._incoming.write(self._read_while_opening())
        self.write(self._outgoing.read())
        self._tls = tls

    def _read_while_opening(self) -> bytes:
        data, _, closed = self.read()
        if closed:
            raise ConnectionError("the connection was closed while it was being set up")
        return data
