"""Keeps a worker's figures true when tokens come faster than it can read them one by one.

A late read merges tokens, which would falsify TTFT and ITL on every stream. So past a budget of
reads, streams chosen by lot are skimmed: their first and last tokens are still read at once, and
the middle several tokens at a time. They give every figure but ITL, which the others then give.
"""

import heapq
from collections.abc import Iterable
from itertools import count
from statistics import median_low

from inferdyno.load.connection import Connection
from inferdyno.load.reply import Reply
from inferdyno.load.sender import NEVER
from inferdyno.records import Sample
from inferdyno.stats import lot_of

# Skimming starts above the first rate, and brings token-by-token reading down to the second.
MOST_READS_A_SECOND = 40_000
_WANTED_READS_A_SECOND = 10_000
_LEAST_SHARE = 1 / 32
_LONGEST_REST_US = 250_000
_LAST_CHUNKS_READ_AT_ONCE = 3
_AFTER_A_VAIN_SURVEY_US = 500_000


class Skimmer:
    def __init__(self) -> None:
        # Requests whose lot is below this are read token by token. It only ever falls.
        self._share = 1.0
        self._usual_gap_us = self._next_survey_us = 0
        self._chunks_a_token = 1.0
        self._resting: list[tuple[int, int, Connection, Reply]] = []
        self._order = count()

    def shed_load(self, connections: Iterable[Connection], now: int) -> None:
        """Call while reads are over budget."""
        if now < self._next_survey_us:
            return
        # Those still waiting for a first token count too: they are about to add to the load.
        streams = [(each, each.reply) for each in connections if each.reply]
        gaps_us = [gap for _, reply in streams if (gap := reply.chunk_gap_us)]
        if not gaps_us:
            return
        self._usual_gap_us = median_low(gaps_us)
        affordable = _WANTED_READS_A_SECOND * self._usual_gap_us / 1e6 / len(streams)
        self._share = max(_LEAST_SHARE, min(self._share, affordable))
        resting = self.resting
        for connection, reply in streams:
            self.consider(connection, reply, now)
        if self.resting == resting:
            self._next_survey_us = now + _AFTER_A_VAIN_SURVEY_US

    def consider(self, connection: Connection, reply: Reply, now: int) -> None:
        if not connection.skimmed and reply.answered and lot_of(reply.request.index) >= self._share:
            self.rest(connection, reply, now)

    def learn(self, sample: Sample) -> None:
        """With speculation a stream has fewer chunks than tokens, and so ends sooner."""
        if sample.chunks and not sample.error:
            self._chunks_a_token = min(self._chunks_a_token, sample.chunks / sample.output_tokens)

    def rest(self, connection: Connection, reply: Reply, now: int) -> None:
        """Leave a stream unread for part of the time that it has left, or else watch it."""
        # Only a fixed length says when the end will come.
        expected = (
            reply.request.fixed_length * reply.request.max_output_tokens * self._chunks_a_token
        )
        left = expected - reply.chunks - _LAST_CHUNKS_READ_AT_ONCE
        gap_us = reply.chunk_gap_us or self._usual_gap_us
        rest_us = min(_LONGEST_REST_US, int(left * gap_us * 0.6))
        if rest_us > 2 * gap_us and reply.settled_us is None and not connection.has_unsent:
            connection.skimmed = True
            connection.pause()
            heapq.heappush(self._resting, (now + rest_us, next(self._order), connection, reply))
        else:
            connection.resume()

    @property
    def resting(self) -> int:
        return len(self._resting)

    @property
    def next_due_us(self) -> int:
        return self._resting[0][0] if self._resting else NEVER

    def take_next(self) -> tuple[Connection, Reply]:
        return heapq.heappop(self._resting)[2:]
