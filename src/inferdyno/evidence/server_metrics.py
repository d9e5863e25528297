"""A server's Prometheus page, under neutral names."""

import time
from collections import defaultdict
from statistics import fmean

from inferdyno.engines import ENGINES
from inferdyno.evidence.prometheus import PrometheusPage, Series
from inferdyno.metrics.server import REPEATING_LABELS
from inferdyno.records import Moment, Reading, ServerReading

# No two engines share a name, so the page of a server that was not recognised is read too.
_FIELDS = {name: field for engine in ENGINES.values() for name, field in engine.metrics.items()}
_STARTED = "process_start_time_seconds"
NAMES = (*_FIELDS, _STARTED)
_SHARES = ("kv_used", "acceptance")
# Most servers write this page on the thread that streams their tokens.
_MOST_OF_ITS_TIME = 0.005
_SHORTEST_PERIOD_S, _LONGEST_PERIOD_S = 1.0, 10.0


class ServerMetrics:
    def __init__(self, page: PrometheusPage, lag_s: float) -> None:
        self.period_s = _LONGEST_PERIOD_S
        self._page, self._lag_s = page, lag_s

    def exist(self) -> bool:
        series = self._page.read(NAMES)
        return series is not None and bool(to_reading(series, "before") or self.read("before"))

    def read(self, moment: Moment) -> list[Reading]:
        if moment != "during":
            time.sleep(self._lag_s)
        began = time.monotonic()
        reading = to_reading(self._page.read(NAMES) or [], moment)
        # The quickest reading is nearest to what one costs: the others waited in a queue.
        affordable_s = (time.monotonic() - began) / _MOST_OF_ITS_TIME
        self.period_s = max(_SHORTEST_PERIOD_S, min(self.period_s, affordable_s))
        return [reading] if reading else []


def to_reading(series: list[Series], moment: Moment) -> ServerReading | None:
    values: dict[str, list[float]] = defaultdict(list)
    for each in _once_each(series):
        values[_FIELDS.get(each.name, _STARTED)].append(each.value)
    started = values.pop(_STARTED, [None])[0]
    fields = {name: (fmean if name in _SHARES else sum)(own) for name, own in values.items()}
    used, blocks = fields.pop("kv_blocks_used", None), fields.pop("kv_blocks", None)
    if used is not None and blocks:
        fields["kv_used"] = used / blocks
    if not fields:
        return None
    return ServerReading(at_us=0, moment=moment, process_started=started, **fields)


def _once_each(series: list[Series]) -> list[Series]:
    """Of those that repeat one another, the largest, which is the total."""
    kept = {}
    for each in sorted(series, key=lambda each: each.value):
        ignored = REPEATING_LABELS if "tp_rank" in each.labels else ()
        kept[each.name, frozenset(p for p in each.labels.items() if p[0] not in ignored)] = each
    return list(kept.values())
