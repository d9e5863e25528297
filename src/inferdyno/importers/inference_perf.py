"""inference-perf: a summary, or one stage. Its times are all in seconds."""

from collections.abc import Iterator

from inferdyno.importers.entry import Entry, load_of
from inferdyno.importers.fields import Fields
from inferdyno.records import Origin
from inferdyno.spec import Deployment

_NAMES = {
    "ttft_ms": "time_to_first_token",
    "tpot_ms": "time_per_output_token",
    "itl_ms": "inter_token_latency",
    "e2e_ms": "request_latency",
}


def read(result: Fields) -> Iterator[Entry]:
    load, successes = result.within("load_summary"), result.within("successes")
    ok, rate = successes.count("count") or 0, successes.number("throughput.requests_per_sec")
    concurrency = load.count("concurrency")

    def total(*names: str) -> int | None:
        mean = successes.within(*names).number("mean")
        return round(mean * ok) if mean else None

    yield Entry(
        row=result.row,
        origin=Origin(tool="inference-perf"),
        deployment=Deployment(),
        # A stage with a concurrency gives its number of requests as its rate.
        load=load_of(concurrency, None if concurrency else load.number("requested_rate")),
        ok=ok,
        failed=result.count("failures.count"),
        seconds=ok / rate if rate else result.number("benchmark_time_seconds"),
        input_tokens=total("prompt_tokens", "prompt_len"),
        output_tokens=total("output_tokens", "output_len"),
        figures={
            name: successes.within(f"latency.{theirs}").percentiles(lambda each: [each], 1e3)
            for name, theirs in _NAMES.items()
        },
    )
