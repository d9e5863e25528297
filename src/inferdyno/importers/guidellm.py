"""guidellm. Its "inter-token latency" is our TPOT: its own TPOT counts the first token's wait."""

from collections.abc import Iterator

from inferdyno.importers.entry import Entry, load_of
from inferdyno.importers.fields import Fields
from inferdyno.records import Origin
from inferdyno.spec import Deployment

_NAMES = {
    "ttft_ms": ("time_to_first_token_ms", 1),
    "tpot_ms": ("inter_token_latency_ms", 1),
    "e2e_ms": ("request_latency", 1e3),
}


def read(result: Fields) -> Iterator[Entry]:
    """Requests that were in flight when its time ran out are neither successes nor failures."""
    for benchmark in result.each("benchmarks"):
        metrics = benchmark.within("metrics")
        totals = benchmark.within("metrics.request_totals", "request_totals")
        strategy = benchmark.within("config.strategy", "args.strategy", "scheduler.strategy")
        kind, ok = strategy.text("type_"), totals.count("successful")
        if ok is None:
            raise result.row.error("a benchmark has no request_totals, as guidellm's have")
        began, ended = benchmark.number("start_time"), benchmark.number("end_time")
        concurrency = {"synchronous": 1, "concurrent": strategy.count("streams")}.get(kind or "")
        yield Entry(
            row=result.row,
            origin=Origin(tool="guidellm"),
            deployment=Deployment(
                model=benchmark.text(
                    "config.backend.model", "worker.backend_model", "benchmarker.backend.model"
                )
            ),
            load=load_of(
                concurrency or strategy.count("max_concurrency"),
                strategy.number("rate"),
                kind == "constant",
            ),
            ok=ok,
            failed=totals.count("errored"),
            seconds=benchmark.number("duration") or (began and ended and ended - began),
            input_tokens=metrics.count("prompt_token_count.successful.total_sum"),
            output_tokens=metrics.count("output_token_count.successful.total_sum"),
            figures={
                name: metrics.within(f"{theirs}.successful").percentiles(
                    lambda each: [f"percentiles.{each}", each], factor
                )
                for name, (theirs, factor) in _NAMES.items()
            },
        )
