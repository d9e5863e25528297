"""`vllm bench serve`, and SGLang's benchmark, which grew from it. Their TPOT and ITL are ours."""

import math
from collections.abc import Iterator

import numpy as np
from msgspec.structs import astuple, replace

from inferdyno.importers.entry import Entry, load_of
from inferdyno.importers.fields import Fields
from inferdyno.records import Check, Origin
from inferdyno.spec import Deployment, Hardware, Length, Load, Shape, Spread
from inferdyno.stats import Percentiles, Values, describe

_NAMES = {
    "ttft_ms": ("ttft",),
    "tpot_ms": ("tpot",),
    "itl_ms": ("itl",),
    "e2e_ms": ("e2el", "e2e_latency"),
}
# Of the server's own account, which also holds its keys.
_SGLANG_PARAMETERS = (
    "dtype", "quantization", "kv_cache_dtype", "context_length", "max_running_requests",
    "chunked_prefill_size", "disable_radix_cache", "speculative_algorithm", "tp_size", "dp_size",
)  # fmt: skip


def read(result: Fields) -> Iterator[Entry]:
    is_sglang, ok = result.has("total_output_tokens_retokenized"), result.count("completed") or 0
    sent = result.count("num_prompts") or len(result.each("errors"))
    dataset, server = result.text("dataset_name") or "random", result.within("server_info")
    version, each_request = server.text("version"), _of_each_request(result)
    yield Entry(
        row=result.row,
        origin=Origin(
            tool="SGLang's bench_serving" if is_sglang else "vllm bench serve",
            date=result.text("date"),
            engine=version and f"sglang {version}",
            parameters={name: text for name in _SGLANG_PARAMETERS if (text := server.text(name))},
        ),
        deployment=Deployment(
            model=result.text("model_id", "server_info.model_path"),
            hardware=Hardware(
                accelerator=result.text("gpu_name"),
                accelerators=result.count("gpu_count") or _accelerators(server),
            ),
        ),
        shape=_random_shape(result) if dataset.startswith("random") else None,
        prompts=None if dataset.startswith("random") else dataset,
        load=_load(result, sent or ok),
        ok=ok,
        failed=max(0, sent - ok) if sent else result.count("failed"),
        seconds=result.number("duration"),
        input_tokens=result.count("total_input_tokens"),
        output_tokens=result.count("total_output_tokens"),
        figures={name: _figure(result, name, each_request.get(name)) for name in _NAMES},
        checks=_empty_first_chunk(result),
    )


def _load(result: Fields, sent: int) -> Load:
    """With no rate and no cap, every request goes at once."""
    if result.has("ramp_up_strategy") or result.raw("request_rate") == "trace":
        return Load()
    rate, cap = result.number("request_rate"), result.count("max_concurrency")
    if not rate:
        return load_of(min(cap or sent, sent), None)
    burstiness = result.number("burstiness")
    # An infinite burstiness is a constant rate.
    load = load_of(cap, rate, constant=result.has("burstiness") and burstiness is None)
    return (
        replace(load, arrivals="gamma", burstiness=burstiness)
        if burstiness and burstiness != 1
        else load
    )


def _accelerators(server: Fields) -> int | None:
    """With data-parallel attention, the replicas lie within the tensor-parallel ranks."""
    ways = ["tp_size", "pp_size", *([] if server.raw("enable_dp_attention") else ["dp_size"])]
    return math.prod(server.count(each) or 1 for each in ways) if server.has("tp_size") else None


def _random_shape(result: Fields) -> Shape | None:
    """SGLang draws each length evenly from the ratio times the length, up to the length."""
    ratio = result.number("random_range_ratio")

    def length(path: str) -> Length | None:
        most = result.count(path)
        if not most or ratio is None or ratio >= 1:
            return most or None
        return Spread(min=max(1, int(most * ratio)), max=most)

    lengths = length("random_input_len"), length("random_output_len")
    return Shape(input_tokens=lengths[0], output_tokens=lengths[1]) if all(lengths) else None


def _figure(result: Fields, name: str, each_request: Values | None) -> Percentiles:
    """The requests' own figures, where they were saved, give the percentiles that were not."""
    stated = result.percentiles(lambda statistic: [f"{statistic}_{n}_ms" for n in _NAMES[name]])
    worked_out = describe(each_request) if each_request is not None else None
    pairs = zip(astuple(stated), astuple(worked_out or stated), strict=True)
    return Percentiles(*(ours if theirs is None else theirs for theirs, ours in pairs))


def _of_each_request(result: Fields) -> dict[str, Values]:
    ttft, e2e, tokens = map(result.numbers, ("ttfts", "latencies", "output_lens"))
    ok = np.array([not each.row.value for each in result.each("errors")], np.bool_)
    if not 0 < len(ok) == len(ttft) == len(tokens):
        return {}
    figures = {"ttft_ms": 1e3 * ttft[ok]}
    if len(e2e) == len(ok):
        decoded = ok & (tokens > 1)
        figures["e2e_ms"] = 1e3 * e2e[ok]
        figures["tpot_ms"] = 1e3 * (e2e - ttft)[decoded] / (tokens[decoded] - 1)
    return figures


def _empty_first_chunk(result: Fields) -> list[Check]:
    """More chunks than tokens, and a long first gap: the clock stopped at the role's chunk."""
    gaps = [
        Fields(each.row._replace(value={"itls": each.row.value})).numbers("itls")
        for each in result.each("itls")
    ]
    pairs = zip(gaps, result.numbers("output_lens"), strict=False)
    firsts = [
        own[0] for own, tokens in pairs if len(own) >= tokens > 2 and own[0] > 2 * np.median(own)
    ]
    if 2 * len(firsts) <= len(gaps):
        return []
    missed = f"about {1e3 * np.median(firsts):,.0f} ms"
    reason = f"its clock stopped at a chunk with no token: {missed} of TTFT is counted in TPOT"
    return [
        Check(name="first_token", verdict="warn", reason=reason, remedy="measure it with `bench`")
    ]
