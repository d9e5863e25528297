"""aiperf. Its "inter-token latency" is our TPOT, and its "inter-chunk latency" our ITL."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from inferdyno.checks import CUT_SHORT
from inferdyno.importers.entry import Entry, load_of
from inferdyno.importers.fields import Fields
from inferdyno.records import Origin
from inferdyno.spec import Deployment
from inferdyno.stats import Percentiles, describe

_NAMES = {
    "ttft_ms": ("time_to_first_token", "ttft"),
    "tpot_ms": ("inter_token_latency",),
    "itl_ms": ("inter_chunk_latency",),
    "e2e_ms": ("request_latency",),
}
_MS = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3, "sec": 1e3, "seconds": 1e3}


def read_summary(result: Fields) -> Iterator[Entry]:
    figures = result.within("records") if result.has("records") else result
    config = result.within("input_config")
    phases = [each for each in config.each("phases") if each.text("kind", "name") != "warmup"]
    pacing = phases[-1] if phases else config.within("loadgen")
    errors: Counter[str] = Counter()
    for each in result.each("error_summary"):
        errors[_kind_of(each.within("error_details"))] += each.count("count") or 0
    ok, duration = figures.count("request_count.avg") or 0, figures.within("benchmark_duration")
    seconds = duration.number("avg")

    def total(name: str, of_each: str) -> int | None:
        mean = figures.number(f"{of_each}.avg")
        return figures.count(f"{name}.avg") or (round(mean * ok) if mean else None)

    yield Entry(
        row=result.row,
        origin=Origin(tool="aiperf", date=result.text("start_time")),
        deployment=Deployment(model=config.text("models.items.name", "endpoint.model_names")),
        load=load_of(
            pacing.count("concurrency"),
            pacing.number("rate", "request_rate"),
            pacing.text("request_rate_mode", "arrival_pattern", "type") == "constant",
        ),
        ok=ok,
        failed=figures.count("error_request_count.avg") or errors.total(),
        errors=dict(errors),
        seconds=seconds and seconds * _in_ms(duration) / 1e3,
        input_tokens=total("total_isl", "input_sequence_length"),
        # Its "total output tokens" leave reasoning out.
        output_tokens=total("total_osl", "output_sequence_length"),
        figures={
            name: (own := figures.within(*theirs)).percentiles(lambda each: [each], _in_ms(own))
            for name, theirs in _NAMES.items()
        },
        checks=[CUT_SHORT]
        if result.raw("was_cancelled") or result.raw("is_complete") is False
        else [],
    )


def read_requests(first: Fields, requests: Iterable[Fields]) -> Entry:
    """profile_export.jsonl, which names no model and no load."""
    values = {name: array("d") for name in _NAMES}
    starts, ends, input_tokens, output_tokens = [], [], 0, 0
    errors: Counter[str] = Counter()
    for request in requests:
        start, end = map(request.number, ("metadata.request_start_ns", "metadata.request_end_ns"))
        if start is None or end is None:
            raise request.row.error("not one of aiperf's requests, as the first line is")
        if request.text("metadata.phase_kind", "metadata.benchmark_phase") == "warmup":
            continue
        starts.append(start)
        ends.append(end)
        if request.raw("error") or request.raw("metadata.was_cancelled"):
            errors[_kind_of(request.within("error"))] += 1
            continue
        metrics = request.within("metrics")
        input_tokens += metrics.count("input_sequence_length.value") or 0
        output_tokens += metrics.count("output_sequence_length.value") or 0
        for name, theirs in _NAMES.items():
            own = metrics.within(*theirs)
            values[name].frombytes((own.numbers("value") * _in_ms(own)).tobytes())
    return Entry(
        row=first.row,
        origin=Origin(tool="aiperf"),
        deployment=Deployment(),
        load=load_of(_held_concurrency(starts, ends), None),
        ok=len(starts) - errors.total(),
        failed=errors.total(),
        errors=dict(errors),
        seconds=(max(ends) - min(starts)) / 1e9 if starts else None,
        input_tokens=input_tokens or None,
        output_tokens=output_tokens or None,
        figures={n: describe(np.frombuffer(own)) or Percentiles() for n, own in values.items()},
    )


def _held_concurrency(starts: list[float], ends: list[float]) -> int | None:
    """A closed loop comes back to its peak with every wave. A rate reaches its peak by chance."""
    sends = np.sort(starts)
    in_flight = np.arange(1, len(sends) + 1) - np.searchsorted(np.sort(ends), sends, side="right")
    peak = int(in_flight.max(initial=0))
    busy = (sum(ends) - sum(starts)) / (max(ends) - min(starts) or 1) if starts else 0
    return peak if peak and busy > 0.8 * peak else None


def _in_ms(figure: Fields) -> float:
    if (unit := figure.text("unit") or "ms") not in _MS:
        raise figure.row.error(f"unknown unit of time '{unit}'")
    return _MS[unit]


def _kind_of(error: Fields) -> str:
    code = error.text("code")
    return f"http_{code}" if code and code.isdecimal() else "failed"
