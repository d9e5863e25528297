"""All the figures of one cell."""

import dataclasses
from functools import partial
from statistics import fmean
from typing import final

import msgspec
import numpy as np

from inferdyno.metrics import latency, traffic
from inferdyno.metrics.columns import Columns, end_to_end
from inferdyno.metrics.intervals import estimate_figures
from inferdyno.metrics.sketch import Sketch, sketch_of
from inferdyno.metrics.slo import TargetResult, judge_targets
from inferdyno.spec import Cell, Slo
from inferdyno.stats import (
    PERCENTILES,
    Distribution,
    Estimate,
    Percentiles,
    Values,
    describe,
    describe_ordered,
    describe_whole_numbers,
    in_order,
    means_agree,
    quotient,
    samples_for_percentile,
)

# Fewer requests than this share a caveat by chance: two tokens that met in one read, say.
_NOTABLE_SHARE = 0.05
_BUNDLED_CHUNKS_AN_ARRIVAL = 1.25
_OF_THE_FIRST_TOKEN = ("ttft_ms", "prefill_tokens_per_s")


class Requests(msgspec.Struct, frozen=True):
    ok: int | None
    failed: int | None


class Counted(Requests, frozen=True):
    ok: int
    failed: int


class Goodput(msgspec.Struct, frozen=True):
    requests: int
    requests_per_s: float | None
    output_tokens_per_s: float | None


class Part(msgspec.Struct, frozen=True):
    requests: int
    ttft_ms: Distribution | None
    tpot_ms: Distribution | None
    e2e_ms: Distribution | None


class Figures(msgspec.Struct, frozen=True, kw_only=True):
    """Latencies and token counts are those of successful requests. Undefined is None."""

    requests: Requests
    errors: dict[str, int] = {}
    error_messages: dict[str, str] = {}
    warnings: list[str] = []
    # Answers that were meant to stop by themselves, and reached their limit.
    truncated: int | None = None
    seconds: float | None = None
    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_per_s: float | None = None
    output_tokens_per_s: float | None = None
    requests_per_s: float | None = None
    steady: traffic.Steady | None = None
    ttft_ms: Percentiles | None = None
    # More than the successful requests where cells share their TTFT.
    ttft_requests: int | None = None
    first_answer_ms: Distribution | None = None
    tpot_ms: Percentiles | None = None
    itl_ms: Percentiles | None = None
    # Fewer than the successful requests where the client skimmed some streams.
    itl_requests: int | None = None
    e2e_ms: Percentiles | None = None
    decode_tokens_per_s: Percentiles | None = None
    prefill_tokens_per_s: Percentiles | None = None
    connect_ms: Distribution | None = None
    lateness_ms: Distribution | None = None
    ttft_from_due_ms: Distribution | None = None
    e2e_from_due_ms: Distribution | None = None
    # Throughput and the mean latencies, each with its 95% interval where there can be one.
    intervals: dict[str, Estimate] = {}
    # The percentiles that there are too few requests to trust.
    too_few_for: list[str] = []
    # Of a mix, in the order written.
    parts: list[Part] = []
    achieved: traffic.Achieved | None = None
    slo: list[TargetResult] = []
    goodput: Goodput | None = None
    # Left out of JSON.
    sketch: Sketch | msgspec.UnsetType = msgspec.UNSET


@final
class Summary(Figures, frozen=True, kw_only=True):
    """From samples, which leave less undefined than a published table does."""

    requests: Counted
    truncated: int
    seconds: float
    output_tokens: int
    ttft_ms: Distribution | None
    tpot_ms: Distribution | None
    itl_ms: Distribution | None
    e2e_ms: Distribution | None
    decode_tokens_per_s: Distribution | None
    prefill_tokens_per_s: Distribution | None
    achieved: traffic.Achieved
    sketch: Sketch


def too_few_for(requests: int) -> list[str]:
    return [name for name in PERCENTILES if requests < samples_for_percentile(name)]


def summarize(samples: Columns, cell: Cell, slo: Slo) -> Summary:
    ok, load = samples.ok, cell.load
    seconds = traffic.total_seconds(samples)
    per_second = partial(quotient, divisor=seconds if ok.any() else 0.0)

    def of_successes(values: Values) -> Distribution | None:
        return describe(values[ok])

    ttft, tpot, e2e = latency.ttft_ms(samples), latency.tpot_ms(samples), latency.e2e_ms(samples)
    input_tokens = _total(samples.input_tokens[ok])
    output_tokens = _total(samples.output_tokens[ok]) or 0
    tokens_per_s = per_second(output_tokens)
    achieved = traffic.achieved_load(samples, load)
    wave = load.concurrency or max(1, round(achieved.mean_concurrency or 1))
    targets, good = judge_targets(samples, slo)
    good_requests, good_tokens = int(good.sum()), int(samples.output_tokens[good].sum())
    ran_to_plan = not cell.precision or len(samples) == load.requests
    alone, open_loop = load.concurrency == 1, load.rate is not None
    figures = {"ttft_ms": ttft, "tpot_ms": tpot, "e2e_ms": e2e, "decode_tokens_per_s": 1e3 / tpot}
    if alone:
        figures["prefill_tokens_per_s"] = latency.prefill_tokens_per_s(samples, cell.cache)
    ordered = {name: in_order(values[ok]) for name, values in figures.items()}
    described = {name: describe_ordered(values) for name, values in ordered.items()}
    return Summary(
        requests=Counted(int(ok.sum()), int((~ok).sum())),
        errors=dict(samples.tally.errors),
        error_messages=samples.tally.messages,
        warnings=sorted({*samples.tally.warnings, *_stream_warnings(samples)}),
        truncated=int(samples.truncated.sum()),
        seconds=seconds,
        input_tokens=input_tokens,
        cached_tokens=_total(samples.cached_tokens[ok]),
        output_tokens=output_tokens,
        input_tokens_per_s=per_second(input_tokens),
        output_tokens_per_s=tokens_per_s,
        requests_per_s=per_second(int(ok.sum())),
        steady=traffic.steady_state(samples, load),
        ttft_ms=described["ttft_ms"],
        ttft_requests=len(ordered["ttft_ms"]),
        first_answer_ms=of_successes(latency.first_answer_ms(samples)),
        tpot_ms=described["tpot_ms"],
        itl_ms=_in_ms(describe_whole_numbers(latency.itl_us(samples))),
        itl_requests=int(latency.read_token_by_token(samples).sum()),
        e2e_ms=described["e2e_ms"],
        decode_tokens_per_s=described["decode_tokens_per_s"],
        prefill_tokens_per_s=described.get("prefill_tokens_per_s"),
        connect_ms=describe(samples.connect_us / 1e3),
        lateness_ms=describe(latency.lateness_ms(samples)),
        ttft_from_due_ms=of_successes(latency.from_due_ms(samples, ttft)) if open_loop else None,
        e2e_from_due_ms=of_successes(latency.from_due_ms(samples, e2e)) if open_loop else None,
        intervals=estimate_figures(samples, wave, ran_to_plan),
        too_few_for=too_few_for(int(ok.sum())),
        parts=[
            Part(int(own.sum()), *(describe(each[own]) for each in (ttft, tpot, e2e)))
            for own in (ok & (samples.part == number) for number in range(len(cell.shape.mix)))
        ],
        achieved=achieved,
        slo=targets,
        goodput=(
            Goodput(good_requests, per_second(good_requests), per_second(good_tokens))
            if slo
            else None
        ),
        sketch=sketch_of(samples, ordered, to_pool=bool(cell.group)),
    )


def summarize_repeats(repeats: list[Columns], cell: Cell, slo: Slo) -> Summary:
    """Each repeat fills and drains, so the load and the steady state are those within them."""
    if len(repeats) == 1:
        return summarize(repeats[0], cell, slo)
    steady = [each for part in repeats if (each := traffic.steady_state(part, cell.load))]
    seconds = [each.seconds for each in steady]
    together = None
    if steady:
        tokens_per_s = fmean([each.output_tokens_per_s for each in steady], seconds)
        requests_per_s = fmean([each.requests_per_s for each in steady], seconds)
        together = traffic.Steady(sum(seconds), tokens_per_s, requests_per_s)
    achieved = [traffic.achieved_load(part, cell.load) for part in repeats]
    worst = max(achieved, key=lambda each: (each.queue_growing, -(each.mean_concurrency or 0)))
    whole = summarize(end_to_end(repeats), cell, slo)
    return msgspec.structs.replace(whole, steady=together, achieved=worst)


def with_shared_ttft(
    own: Summary, ours: list[Columns], others: list[Columns], cell: Cell, slo: Slo
) -> Summary:
    """Add the TTFTs of `others`, which timed the same first token, unless they disagree."""
    ttfts = latency.ttft_ms(end_to_end(ours))
    agreeing = [each for each in others if means_agree(ttfts, latency.ttft_ms(each))]
    if not agreeing:
        return own
    joined = end_to_end(ours + agreeing)
    pooled = summarize(dataclasses.replace(joined, repeat=0 * joined.repeat), cell, slo)
    shared = {name: v for name, v in pooled.sketch.values.items() if name in _OF_THE_FIRST_TOKEN}
    return msgspec.structs.replace(
        own,
        sketch=msgspec.structs.replace(own.sketch, values=own.sketch.values | shared),
        ttft_ms=pooled.ttft_ms,
        ttft_requests=pooled.ttft_requests,
        prefill_tokens_per_s=pooled.prefill_tokens_per_s,
        intervals=own.intervals | {"ttft_ms": pooled.intervals["ttft_ms"]},
        slo=[
            b if a.target.startswith("ttft") else a
            for a, b in zip(own.slo, pooled.slo, strict=True)
        ],
    )


def _stream_warnings(samples: Columns) -> list[str]:
    streamed = samples.ok & (samples.chunks > 0)
    if latency.is_buffered(samples)[streamed].sum() > _NOTABLE_SHARE * streamed.sum():
        return ["stream_buffered"]
    if latency.chunks_an_arrival(samples) > _BUNDLED_CHUNKS_AN_ARRIVAL:
        return ["stream_bundled"]
    return []


def _total(values: Values) -> int | None:
    known = values[~np.isnan(values)]
    return int(known.sum()) if len(known) else None


def _in_ms(in_us: Distribution | None) -> Distribution | None:
    return in_us and Distribution(*(value / 1e3 for value in msgspec.structs.astuple(in_us)))
