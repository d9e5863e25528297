"""Where a study stands, and how long it has left."""

import math
import time
from collections.abc import Callable
from statistics import fmean

import msgspec

from inferdyno.load.pacers import scheduled_requests
from inferdyno.spec import Cell
from inferdyno.workloads.lengths import usual_length
from inferdyno.workloads.series import usual_output_tokens


class Status(msgspec.Struct, frozen=True, kw_only=True):
    deployment: str
    activity: str
    # Of the cell being measured. A closed loop that runs for a time has no total.
    requests_done: int
    requests_failed: int
    requests_total: int | None
    cells_done: int
    cells_total: int
    elapsed_s: float
    # For the whole study. None until there is something to go by.
    remaining_s: float | None


OnProgress = Callable[[Status], None]


class Tracker:
    def __init__(self, pending: dict[str, list[Cell]], total: int, on_progress: OnProgress | None):
        self._pending = pending
        self._total = total
        self._on_progress = on_progress
        self._began = self._measuring_since = time.monotonic()
        self._deployment = self._activity = ""
        self._cell: Cell | None = None
        self._done = self._failed = 0
        self._startups_s: list[float] = []
        self._cell_s: dict[Cell, float] = {}
        self._seconds_a_unit: float | None = None

    def begin_deployment(self, name: str) -> None:
        self._deployment = name

    def started_in(self, seconds: float) -> None:
        self._startups_s.append(seconds)

    def doing(self, activity: str) -> None:
        self._activity, self._cell = activity, None
        self._done = self._failed = 0
        self.tick()

    def measuring(self, cell: Cell) -> None:
        self._done = self._failed = 0
        self._activity, self._cell = cell.label, cell
        self._measuring_since = time.monotonic()
        self.tick()

    def finished_requests(self, count: int, failed: int) -> None:
        self._done += count
        self._failed += failed

    def end_cell(self) -> None:
        self._pending[self._deployment].pop(0)
        if cell := self._cell:
            self._cell_s[cell] = time.monotonic() - self._measuring_since
            self._learn_speed(cell, self._cell_s[cell])
        self._cell = None

    def end_deployment(self) -> None:
        self._total -= len(self._pending.pop(self._deployment))

    def tick(self) -> None:
        if self._on_progress is None:
            return
        status = Status(
            deployment=self._deployment,
            activity=self._activity,
            requests_done=self._done,
            requests_failed=self._failed,
            requests_total=_requests(self._cell) if self._cell else None,
            cells_done=self._total - sum(map(len, self._pending.values())),
            cells_total=self._total,
            elapsed_s=time.monotonic() - self._began,
            remaining_s=self._remaining_s(),
        )
        self._on_progress(status)

    def _remaining_s(self) -> float | None:
        spent_s = time.monotonic() - self._measuring_since if self._cell else 0.0
        if self._cell and self._done and (total := _requests(self._cell)):
            self._cell_s[self._cell] = spent_s * total / self._done
            self._learn_speed(self._cell, self._cell_s[self._cell])
        expected = [self._expected_s(cell) for cells in self._pending.values() for cell in cells]
        if None in expected:
            return None
        launches = len(self._pending.keys() - {self._deployment})
        cells_s = sum(filter(None, expected)) - spent_s
        return max(0.0, cells_s) + launches * fmean(self._startups_s or [0])

    def _learn_speed(self, cell: Cell, seconds: float) -> None:
        if cell.load.concurrency and cell.load.requests:
            self._seconds_a_unit = seconds / _work(cell)

    def _expected_s(self, cell: Cell) -> float | None:
        load = cell.load
        if load.search:
            return None
        if load.duration:
            return load.duration
        if load.rate:
            return scheduled_requests(load) / load.rate
        return self._cell_s.get(cell) or (
            self._seconds_a_unit and self._seconds_a_unit * _work(cell)
        )


def _requests(cell: Cell) -> int | None:
    """At most: a conversation may have fewer turns, and a precise cell stops sooner."""
    starts = scheduled_requests(cell.load) if cell.load.rate else cell.load.requests
    return starts and starts * cell.shape.turns


def _work(cell: Cell) -> float:
    """A rough scale between cells: halfway between perfect batching and none."""
    tokens = usual_output_tokens(cell.shape) + usual_length(cell.shape.input_tokens or 0) / 20
    return (cell.load.requests or 0) * tokens / math.sqrt(cell.load.concurrency or 1)
