"""How many requests a cell needs before its intervals are tight enough.

The count is set a wave ahead, from the scatter seen so far, and so never from the very samples
that end the cell. Stopping on those would end cells just when luck made them look precise.
"""

import math
from dataclasses import dataclass, field

from inferdyno.metrics.columns import Columns, to_columns
from inferdyno.metrics.intervals import estimate_figures
from inferdyno.metrics.slo import judge_targets
from inferdyno.records import Sample
from inferdyno.spec import Cell, Slo
from inferdyno.stats import samples_for_percentile, t_95

# Under load the first wave differs from the rest, and must not be most of the cell.
_FEWEST_WAVES = 6
_FEWEST_REQUESTS_ALONE = 2
_FEWEST_DEGREES_OF_FREEDOM = 4
_CAUTION = 4
# Groups differ in size, so their mean steadies as if there were this share of them.
_EFFECTIVE_GROUPS = 0.6
# A figure within this factor of its limit needs enough samples for its percentile.
_NEAR_A_LIMIT = 1.25


@dataclass
class Scatter:
    """Each figure's relative variance from one wave to the next, pooled over cells."""

    sums: dict[str, tuple[float, int]] = field(default_factory=dict)

    def including(self, samples: Columns, wave: int) -> Scatter:
        sums, waves = dict(self.sums), len(samples) // wave
        for name, estimate in estimate_figures(samples, wave).items():
            if estimate.relative_error is not None:
                total, freedom = sums.get(name, (0.0, 0))
                own = estimate.degrees_of_freedom
                sums[name] = total + estimate.relative_error**2 * waves * own, freedom + own
        return Scatter(sums)


class Stopper:
    """`earlier` is the scatter of the same test's other prompt groups."""

    def __init__(self, cell: Cell, slo: Slo, earlier: Scatter) -> None:
        self.scatter = self._earlier = earlier
        self._cell, self._slo = cell, slo
        self._wave = cell.load.concurrency or 1
        self._samples: list[Sample] = []
        self._next_look = self._wave
        self.limit = self._requests_needed()

    def add(self, samples: list[Sample]) -> bool:
        """True if `limit` changed. None there means the cell's own count or time."""
        self._samples += samples
        if len(self._samples) < self._next_look:
            return False
        self._next_look = self._wave * math.ceil(1.1 * len(self._samples) / self._wave)
        columns = to_columns([self._samples])
        self.scatter = self._earlier.including(columns, self._wave)
        before, needed = self.limit, self._requests_needed()
        self.limit = needed and max(needed, self._requests_for_targets(columns))
        return self.limit != before

    def _requests_needed(self) -> int | None:
        cell = self._cell
        allowed = (cell.precision or 0) * math.sqrt(max(1, _EFFECTIVE_GROUPS * cell.groups))
        borrows = self._wave == 1 and self._earlier.sums
        waves = _FEWEST_REQUESTS_ALONE if borrows else _FEWEST_WAVES
        figures = self.scatter.sums.keys() - {"e2e_ms", "ttft_ms" if cell.shares_ttft else ""}
        for total, freedom in map(self.scatter.sums.__getitem__, figures):
            if freedom < _FEWEST_DEGREES_OF_FREEDOM:
                return None
            # A scatter seen in few waves may be small by luck, so it is taken as larger.
            variance = total / freedom * (1 + _CAUTION / freedom)
            waves = max(waves, math.ceil(variance * (t_95(freedom) / allowed) ** 2))
        return waves * self._wave if figures else None

    def _requests_for_targets(self, samples: Columns) -> int:
        needed = 0
        for result in judge_targets(samples, self._slo)[0]:
            share = (result.measured_ms or 0) / result.limit_ms
            statistic = result.target.partition("_")[2]
            if 1 / _NEAR_A_LIMIT < share < _NEAR_A_LIMIT and statistic != "mean":
                needed = max(needed, samples_for_percentile(statistic))
        return self._wave * math.ceil(needed / self._wave)
