"""Where a study stands, and how long it has left."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from statistics import fmean

import msgspec

from inferdyno.load.pacers import scheduled_requests
from inferdyno.spec import Cell
from inferdyno.workloads.lengths import usual_length
from inferdyno.workloads.series import usual_output_tokens


class Status(msgspec.Struct, frozen=True, kw_only=True):
    deployment: str
    activity: str
    # Something that the user should know now. It is given once.
    notice: str | None
    # The deployments that are under way: several, when they run side by side.
    running: list[str]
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
    """Of the whole study. `pending` holds each deployment's cells until they are struck off."""

    def __init__(
        self, pending: Mapping[str, Mapping[str, Cell]], total: int, on_progress: OnProgress | None
    ) -> None:
        self._pending = dict(pending)
        self._total = total
        self._on_progress = on_progress
        self._began = time.monotonic()
        self._lanes: dict[str, Lane] = {}
        self._lock = threading.Lock()
        self._startups_s: list[float] = []
        self._cell_s: dict[Cell, float] = {}
        self._seconds_a_unit: float | None = None

    def begin_deployment(self, name: str) -> Lane:
        with self._lock:
            self._lanes[name] = Lane(name, self)
            return self._lanes[name]

    def end_deployment(self, name: str) -> None:
        with self._lock:
            del self._lanes[name]
            self._total -= len(self._pending.pop(name))

    def others_than(self, name: str) -> list[str]:
        with self._lock:
            return [each for each in self._lanes if each != name]

    def started_in(self, seconds: float) -> None:
        self._startups_s.append(seconds)

    def learn(self, cell: Cell, seconds: float) -> None:
        self._cell_s[cell] = seconds
        if cell.load.concurrency and cell.load.requests:
            self._seconds_a_unit = seconds / _work(cell)

    def show(self, lane: Lane, notice: str | None) -> None:
        if self._on_progress is None:
            return
        with self._lock:
            status = Status(
                deployment=lane.name,
                activity=lane.activity,
                notice=notice,
                running=list(self._lanes),
                requests_done=lane.done,
                requests_failed=lane.failed,
                requests_total=_requests(lane.cell) if lane.cell else None,
                cells_done=self._total - sum(map(len, self._pending.values())),
                cells_total=self._total,
                elapsed_s=time.monotonic() - self._began,
                remaining_s=self._remaining_s(),
            )
            self._on_progress(status)

    def _remaining_s(self) -> float | None:
        cells = [cell for own in self._pending.values() for cell in list(own.values())]
        expected = list(map(self._expected_s, cells))
        if None in expected:
            return None
        cells_s = sum(filter(None, expected)) - sum(each.spent_s for each in self._lanes.values())
        launches_s = len(self._pending.keys() - self._lanes.keys()) * fmean(self._startups_s or [0])
        return (max(0.0, cells_s) + launches_s) / len(self._lanes)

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


class Lane:
    """Of one deployment."""

    def __init__(self, name: str, tracker: Tracker) -> None:
        self.name, self.activity = name, ""
        self.cell: Cell | None = None
        self.done = self.failed = 0
        self._tracker, self._since = tracker, time.monotonic()

    @property
    def spent_s(self) -> float:
        return time.monotonic() - self._since if self.cell else 0.0

    def doing(self, activity: str) -> None:
        self._begin(activity, None)

    def measuring(self, cell: Cell, activity: str | None = None) -> None:
        self._begin(activity or cell.label, cell)

    def notify(self, notice: str) -> None:
        self._tracker.show(self, notice)

    def finished_requests(self, count: int, failed: int) -> None:
        self.done += count
        self.failed += failed

    def end_cell(self) -> None:
        if self.cell:
            self._tracker.learn(self.cell, self.spent_s)
        self.cell = None

    def tick(self) -> None:
        if self.cell and self.done and (total := _requests(self.cell)):
            self._tracker.learn(self.cell, self.spent_s * total / self.done)
        self._tracker.show(self, None)

    def _begin(self, activity: str, cell: Cell | None) -> None:
        self.activity, self.cell, self._since = activity, cell, time.monotonic()
        self.done = self.failed = 0
        self.tick()


def _requests(cell: Cell) -> int | None:
    """At most: a conversation may have fewer turns, and a precise cell stops sooner."""
    starts = scheduled_requests(cell.load) if cell.load.rate else cell.load.requests
    return starts and starts * cell.shape.turns


def _work(cell: Cell) -> float:
    """A rough scale between cells: halfway between perfect batching and none."""
    tokens = usual_output_tokens(cell.shape) + usual_length(cell.shape.input_tokens or 0) / 20
    return (cell.load.requests or 0) * tokens / math.sqrt(cell.load.concurrency or 1)
