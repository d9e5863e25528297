"""One result of another tool, before it has a place in a run."""

from dataclasses import dataclass, field

from inferdyno.readers.rows import Row
from inferdyno.records import Check, Origin
from inferdyno.spec import Arrivals, Cache, Deployment, Length, Load, Shape, Spread
from inferdyno.stats import Percentiles


@dataclass(kw_only=True)
class Entry:
    """Token counts are those of successful requests. None is what the file does not say."""

    row: Row
    origin: Origin
    deployment: Deployment
    name: str | None = None
    run_id: str | None = None
    workload: str | None = None
    # Without one, it is taken from the mean lengths.
    shape: Shape | None = None
    prompts: str | None = None
    cache: Cache | None = None
    load: Load
    ok: int | None
    failed: int | None
    errors: dict[str, int] = field(default_factory=dict)
    seconds: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    # Only where there are no totals to work them out from.
    output_tokens_per_s: float | None = None
    requests_per_s: float | None = None
    figures: dict[str, Percentiles]
    checks: list[Check] = field(default_factory=list)

    def sent(self) -> Shape:
        return self.shape or Shape(
            prompts=self.prompts,
            input_tokens=self._mean_length(self.input_tokens),
            output_tokens=self._mean_length(self.output_tokens),
        )

    def _mean_length(self, total: int | None) -> Length | None:
        if not (total and self.ok):
            return None
        return Spread(mean=max(1, round(total / self.ok))) if total % self.ok else total // self.ok


def load_of(concurrency: int | None, rate: float | None, constant: bool = False) -> Load:
    """With a rate, a concurrency is only a cap."""
    if not rate:
        return Load(concurrency=concurrency or None)
    arrivals: Arrivals = "constant" if constant else "poisson"
    return Load(rate=rate, arrivals=arrivals, max_concurrency=concurrency or None)
