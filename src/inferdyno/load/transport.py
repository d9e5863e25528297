"""Carries requests over a pool of connections, and turns what comes back into samples."""

import errno
import ssl
from collections import deque
from collections.abc import Callable

from inferdyno.load.clock import Clock, monotonic_us
from inferdyno.load.connection import READ_BYTES, Connection, Dialer, Resend
from inferdyno.load.poller import WRITE, Poller
from inferdyno.load.pool import Pool
from inferdyno.load.reply import Reply, ReplyOptions
from inferdyno.load.request import Request
from inferdyno.load.skimmer import Skimmer
from inferdyno.load.transcript import TranscribedReply
from inferdyno.records import Sample

_CONNECT_TIMEOUT_US = 30_000_000
# A keep-alive race ends within a round trip. A later death is the server's own failure.
_RESEND_WITHIN_US = 2_000_000
# No server times out a connection sooner than this after accepting it.
_STALE_AFTER_US = 500_000
# A server that was closing already is seen to within this, plus a few round trips.
_AT_ONCE_US = 20_000
# How long after [DONE], or after a failure, a slot waits for the HTTP body to end.
_LINGER_US = 3000
# Keep-alive comments put off the idle time-out, but only this many times over.
_PINGS_WITHOUT_TOKENS = 10
_SKIMS_AT_ONCE = 16
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL, errno.ENOBUFS, errno.ENOMEM)


class Transport:
    """Each request given to `send` ends in exactly one call of `on_sample`."""

    def __init__(self, dialer: Dialer, poller: Poller, clock: Clock, reading: ReplyOptions) -> None:
        self.pool = Pool(dialer, poller)
        self.skimmer = Skimmer()
        self.reads = 0
        # How long the loop was away from its poll, before the latest one.
        self.away_us = 0
        self._reuse_works: bool | None = None
        self._new_reply = TranscribedReply if reading.transcribe else Reply
        self._lingering: deque[tuple[Connection, Reply]] = deque()
        self._clock = clock
        self._reading = reading
        # Takes a sample, and the next turn of its conversation if there is one.
        self.on_sample: Callable[[Sample, Request | None], None]

    def send(self, request: Request, due_us: int | None) -> None:
        if self.pool.idle:
            connection = self.pool.idle.popleft()
            connection.due_us, connection.resend = due_us, None
            self._write(connection, request)
        else:
            self._send_on_new_connection(request, due_us, None)

    def open_spare(self) -> None:
        try:
            connection = self.pool.dial()
        except OSError:
            return  # The request that needs it will try again, and report the cause.
        self._advance(connection)

    def serve(self, ready: list[tuple[int, int]]) -> None:
        """Attend to ready sockets. This runs once a token."""
        by_fd, arrival = self.pool.by_fd, self._clock.arrival
        for fd, events in ready:
            connection = by_fd.get(fd)
            if connection is None:
                continue
            reply = connection.reply
            if reply is None:
                self._serve_unused(connection)
                continue
            try:
                data, stamp, closed = connection.read()
                if data:
                    reply.feed(data, arrival(stamp))
                if events & WRITE and not (closed or reply.complete):
                    connection.flush()
            except OSError:
                self._lost(connection, reply, reset=True)
                continue
            if reply.has_news or closed:
                self._take_news(connection, reply, bool(stamp), closed)
        self.reads += len(ready)

    def skim(self, now: int) -> None:
        """Read a few of the resting streams that are due."""
        for _ in range(_SKIMS_AT_ONCE):
            if self.skimmer.next_due_us > now:
                return
            connection, reply = self.skimmer.take_next()
            chunks, closed, more = reply.chunks, False, True
            try:
                while more and not (closed or reply.complete):
                    data, stamp, closed = connection.read()
                    if data:
                        reply.feed(data, self._clock.arrival(stamp))
                    more = len(data) > READ_BYTES // 2
            except OSError:
                self._lost(connection, reply, reset=True)
                continue
            if reply.has_news or closed:
                connection.resume()
                self._take_news(connection, reply, True, closed)
            elif reply.chunks == chunks:
                connection.resume()  # It has stalled, so its end can no longer be foreseen.
            else:
                self.skimmer.rest(connection, reply, now)

    def stop_lingering(self, now: int) -> None:
        """Free the slots whose answers are over, although their HTTP bodies are not."""
        while self._lingering:
            connection, reply = self._lingering[0]
            if connection.reply is reply and not connection.reported:
                if now - (reply.settled_us or 0) < _LINGER_US:
                    return
                if reply.error:
                    self._finish(connection, reply)  # Closing stops the server's work on it.
                else:
                    self._report(connection, reply)
            self._lingering.popleft()

    def expire(self, idle_timeout_us: int) -> None:
        now = self._clock.now()
        connect_timeout_us = min(idle_timeout_us, _CONNECT_TIMEOUT_US)
        for connection in list(self.pool.opening):
            if monotonic_us() - connection.dialed_us > connect_timeout_us:
                self._failed_to_open(connection, TimeoutError("connecting timed out"))
        # Measured to the last poll: what came since then has merely not been read yet.
        polled = self._clock.woke
        for connection in list(self.pool.by_fd.values()):
            reply = connection.reply
            if (
                reply is None
                or polled - reply.progressed_us <= idle_timeout_us
                or connection.is_paused
            ):
                continue
            if polled - reply.at_us > idle_timeout_us:
                message = f"nothing came for {idle_timeout_us / 1e6:g} s"
            elif polled - reply.progressed_us > _PINGS_WITHOUT_TOKENS * idle_timeout_us:
                message = "keep-alive messages came, but no token"
            else:
                continue
            reply.give_up("timeout", message, now)
            self._finish(connection, reply)

    def _take_news(self, connection: Connection, reply: Reply, stamped: bool, closed: bool) -> None:
        reply.has_news = False
        if connection.read_lag_us is None:
            connection.read_lag_us = self._read_lag(reply, stamped)
        if reply.complete:
            reply.keep_alive &= not closed
            self._finish(connection, reply)
        elif closed:
            self._lost(connection, reply, connection.was_reset())
        elif reply.settled_us is not None:
            connection.resume()
            self._lingering.append((connection, reply))
        else:
            self.skimmer.consider(connection, reply, reply.at_us)

    def _read_lag(self, reply: Reply, stamped: bool) -> int:
        """A stamp is that of a read's last segment, so it is exact for a lone first chunk."""
        if stamped and not reply.began_with_several_chunks:
            return 0
        return self.away_us + max(0, reply.at_us - self._clock.woke)

    def _write(self, connection: Connection, request: Request) -> None:
        reply = connection.reply = self._new_reply(request, 0, self._reading)
        connection.read_lag_us = None
        connection.uses += 1
        try:
            data = connection.seal(request.message)
            reply.sent_us = reply.at_us = self._clock.now()
            connection.write(data)
        except OSError:
            reply.sent_us = reply.at_us = self._clock.now()
            self._lost(connection, reply, reset=True)

    def _send_on_new_connection(
        self, request: Request, due_us: int | None, resend: Resend | None
    ) -> None:
        try:
            connection = self.pool.dial()
        except OSError as error:
            self._report_unsent(request, due_us, error)
            return
        connection.waiting, connection.due_us, connection.resend = request, due_us, resend
        self._advance(connection)

    def _serve_unused(self, connection: Connection) -> None:
        if not connection.is_open:
            self._advance(connection)
            return
        try:
            connection.flush()
            data, _, closed = connection.read()
            if not (data or closed):
                return  # A TLS session ticket.
        except OSError:
            pass
        self.pool.idle.remove(connection)
        self.pool.discard(connection)

    def _advance(self, connection: Connection) -> None:
        try:
            if not self.pool.advance(connection):
                return
        except OSError as error:
            self._failed_to_open(connection, error)
            return
        if request := connection.waiting:
            connection.waiting = None
            self._write(connection, request)
        else:
            self.pool.idle.append(connection)

    def _failed_to_open(self, connection: Connection, error: OSError) -> None:
        self.pool.discard(connection)
        if connection.waiting:
            self._report_unsent(connection.waiting, connection.due_us, error)

    def _report_unsent(self, request: Request, due_us: int | None, error: OSError) -> None:
        if isinstance(error, ssl.SSLError):
            kind = "tls_error"
        else:
            kind = "client_error" if error.errno in _OUT_OF_RESOURCES else "connect_failed"
        reply = self._new_reply(request, self._clock.now(), self._reading)
        reply.give_up(kind, str(error), reply.sent_us)
        sample = reply.sample()
        sample.due_us = due_us
        reply.release()
        self.on_sample(sample, None)

    def _lost(self, connection: Connection, reply: Reply, reset: bool) -> None:
        now = self._clock.now()
        waited_us = reply.sent_us + self._clock.origin_us - connection.dialed_us
        could_be_stale = connection.uses > 1 or waited_us - connection.connect_us > _STALE_AFTER_US
        raced = could_be_stale and not reply.bytes_read
        if raced and now - reply.sent_us < _RESEND_WITHIN_US:
            self.pool.discard(connection)
            # llama.cpp promises keep-alive, and closes after every stream.
            if self._reuse_works is None and connection.uses > 1:
                self._reuse_works = False
            at_once = now - reply.sent_us < _AT_ONCE_US + 4 * connection.connect_us
            resend = Resend(None if at_once else reply.sent_us, not (at_once and reset))
            self._send_on_new_connection(reply.request, connection.due_us, resend)
            reply.release()
            return
        if not reply.complete:
            reply.closed(now, reset)
        reply.keep_alive = False
        self._finish(connection, reply)

    def _finish(self, connection: Connection, reply: Reply) -> None:
        if not connection.reported:
            self._report(connection, reply)
        reply.release()
        connection.reply, connection.reported = None, False
        if connection.uses > 1 and reply.bytes_read:
            self._reuse_works = True
        if reply.keep_alive and not connection.has_unsent and self._reuse_works is not False:
            self.pool.idle.append(connection)
        else:
            self.pool.discard(connection)

    def _report(self, connection: Connection, reply: Reply) -> None:
        sample = reply.sample()
        sample.due_us = connection.due_us
        if sample.first_token_us is not None:
            sample.read_lag_us = connection.read_lag_us or 0
        if connection.uses == 1:
            sample.connect_us = connection.connect_us
        if connection.skimmed:
            sample.skimmed, sample.gaps_us, connection.skimmed = True, [], False
        if resend := connection.resend:
            sample.resent = True
            sample.sent_us = sample.sent_us if resend.sent_us is None else resend.sent_us
            sample.warnings += ("reconnected",) * resend.may_have_arrived
        connection.reported = True
        self.skimmer.learn(sample)
        self.on_sample(sample, reply.next_turn(sample))
