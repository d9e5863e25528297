"""Takes readings before, through and after a cell. It runs apart from the load's workers."""

import threading
from collections.abc import Sequence
from typing import Protocol

import msgspec

from inferdyno.load.clock import monotonic_us
from inferdyno.records import Moment, Reading
from inferdyno.store.files import AppendedFile

_encode_lines = msgspec.json.Encoder().encode_lines


class Source(Protocol):
    period_s: float

    def read(self, moment: Moment) -> list[Reading]: ...


class Sampler:
    """Each source has a thread, so that a slow page does not delay the readings of a GPU."""

    def __init__(self, sources: Sequence[Source], file: AppendedFile, every_s: float | None):
        self._file, self._every_s, self._origin_us = file, every_s, 0
        self._before = [reading for each in sources for reading in _read(each, "before")]
        self._threads = [
            threading.Thread(target=self._follow, args=(each,), daemon=True) for each in sources
        ]
        self._ended = threading.Event()
        self._failures: list[Exception] = []

    def start(self, origin_us: int) -> None:
        self._origin_us = origin_us
        self._store(self._before)
        for thread in self._threads:
            thread.start()

    def __enter__(self) -> Sampler:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._ended.set()
        # After an interrupt, the threads end when they find the file closed.
        if error is None:
            for thread in self._threads:
                thread.join()
            if self._failures:
                raise self._failures[0]

    def _follow(self, source: Source) -> None:
        try:
            while not self._ended.wait(self._every_s or source.period_s):
                self._store(_read(source, "during"))
            self._store(_read(source, "after"))
        except Exception as failure:
            self._failures.append(failure)

    def _store(self, readings: list[Reading]) -> None:
        for reading in readings:
            reading.at_us -= self._origin_us
        self._file.append(_encode_lines(readings))


def _read(source: Source, moment: Moment) -> list[Reading]:
    readings = source.read(moment)
    for reading in readings:
        reading.at_us = monotonic_us()
    return readings
