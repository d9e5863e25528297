"""The named checks that make a cell eligible. Each is computed once, when the cell ends."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from inferdyno.metrics.columns import Columns
from inferdyno.metrics.latency import chunks_an_arrival
from inferdyno.metrics.summary import Summary
from inferdyno.records import CellRecord, Check, ClientRecord
from inferdyno.spec import Deployment
from inferdyno.stats import describe
from inferdyno.workloads.prompts import output_cap

# A client's delay matters once it passes this share of a latency, and the scheduler's jitter.
_TOLERANCE = 0.05
_JITTER_MS = 10.0
_SATURATED_CPU = 0.95
# Engines cache whole blocks, the largest of this size.
_CACHE_BLOCK_TOKENS = 256
_SMALLEST_BLOCK_TOKENS = 16
_LENGTH_SLACK_TOKENS = 12
_MORE_CLIENT = "use more worker processes (--workers), on cores that the server does not use"

Verdict = Literal["pass", "warn", "fail", "unproved"]
Finding = tuple[Verdict, str, str | None]

CUT_SHORT = Check(
    name="complete",
    verdict="fail",
    reason="the cell was cut short, so its figures are partial",
    remedy="run it again",
)


@dataclass(frozen=True)
class Evidence:
    deployment: Deployment
    record: CellRecord
    client: ClientRecord
    samples: Columns
    summary: Summary


def run_checks(evidence: Evidence) -> list[Check]:
    applicable = _ALWAYS | (_GIVEN_A_SUCCESS if evidence.summary.requests.ok else {})
    checks = []
    for name, check in applicable.items():
        verdict, reason, remedy = check(evidence)
        checks.append(Check(name=name, verdict=verdict, reason=reason, remedy=remedy))
    return checks


def is_eligible(checks: list[Check]) -> bool:
    return all(check.verdict != "fail" for check in checks)


def _complete(evidence: Evidence) -> Finding:
    count = len(evidence.samples)
    if evidence.client.stopped_early:
        return "fail", f"stopped after {count} requests, as they kept failing", "mend the errors"
    return "pass", f"{count} requests recorded", None


def _no_failures(evidence: Evidence) -> Finding:
    summary = evidence.summary
    if not summary.errors:
        return "pass", "every request succeeded", None
    kinds = ", ".join(f"{count} {kind}" for kind, count in summary.errors.items())
    commonest = max(summary.errors, key=lambda kind: summary.errors[kind])
    reason = f"{summary.requests.failed} of {len(evidence.samples)} requests failed ({kinds})"
    remedy = _REMEDIES.get(commonest, "see the server's log")
    return "fail", f"{reason}: {summary.error_messages[commonest]}", remedy


def _load_reached(evidence: Evidence) -> Finding:
    load, summary = evidence.record.cell.load, evidence.summary
    achieved = summary.achieved
    if load.concurrency:
        held = achieved.mean_concurrency or achieved.peak_concurrency
        reason = f"{held:,.1f} of {load.concurrency:,} requests were in flight, on average"
        if held < (1 - _TOLERANCE) * load.concurrency:
            return "fail", reason, _MORE_CLIENT
        empty_slots = -len(evidence.samples) % load.concurrency if load.requests else 0
        if empty_slots > _TOLERANCE * len(evidence.samples):
            reason += ", but the last wave was part empty, which lowers throughput"
            return "warn", reason, "make the requests a multiple of the concurrency"
        return "pass", reason, None
    late_ms = summary.lateness_ms.p95 if summary.lateness_ms else 0.0
    reason = f"95% of requests left within {late_ms:,.2f} ms of their due time"
    if achieved.rate and achieved.scheduled_rate:
        reason += f", at {achieved.rate:,.2f} a second of {achieved.scheduled_rate:,.2f} scheduled"
    if late_ms <= _tolerated_ms(summary):
        return "pass", reason, None
    if achieved.peak_concurrency == load.max_concurrency:
        return "fail", reason, "raise max_concurrency, or read the latencies from the due time"
    return "fail", reason, _MORE_CLIENT


def _client_kept_up(evidence: Evidence) -> Finding:
    client, samples, summary = evidence.client, evidence.samples, evidence.summary
    lag = describe(samples.read_lag_us[samples.ok] / 1e3)
    lag_ms = lag.p99 if lag else 0.0
    reason = (
        f"the busiest worker used {client.cpu_share:.0%} of a core, "
        f"and added at most {lag_ms:,.2f} ms to 99% of TTFTs"
    )
    # Over a moment, the CPU share is mostly that of setting out.
    saturated = client.cpu_share >= _SATURATED_CPU and summary.seconds > 1
    if saturated or lag_ms > _tolerated_ms(summary):
        return "fail", reason, _MORE_CLIENT
    # A bundle is the server's doing unless the loop was away for longer than a token takes.
    merged = 1 - 1 / chunks_an_arrival(samples)
    if summary.tpot_ms and client.loop_lag_p99_us / 1e3 > summary.tpot_ms.p50 and merged > 0.01:
        reason += f", but read {merged:.0%} of tokens too late to time, which stretches ITL"
        # In a short cell, one pause of the scheduler can do that much.
        return "fail" if merged * samples.chunks.sum() > 100 else "warn", reason, _MORE_CLIENT
    return "pass", reason, None


def _prompt_length(evidence: Evidence) -> Finding:
    samples, asked = evidence.samples, evidence.record.cell.shape.input_tokens
    counted = samples.input_tokens[samples.ok & ~samples.estimated]
    if not len(counted):
        return "unproved", "the server sent no token counts", "turn on the server's usage reports"
    mean = float(counted.mean())
    reason = f"the server counted {mean:,.1f} prompt tokens on average, of {asked:,} asked for"
    if framing := evidence.record.framing_tokens:
        reason += f"; {framing} are template, nonce and instruction"
    if mean < 0.98 * asked - _LENGTH_SLACK_TOKENS:
        return "fail", reason, "the server may be cutting prompts: raise its context length"
    if abs(mean - asked) > max(1, 0.01 * asked):
        too_short = asked < (framing or 0)
        return "warn", reason, "ask for more input tokens than those" if too_short else None
    return "pass", reason, None


def _output_length(evidence: Evidence) -> Finding:
    samples, cap = evidence.samples, output_cap(evidence.record.cell.shape)
    counted = samples.output_tokens[samples.ok & ~samples.estimated]
    if not len(counted):
        return "unproved", "the server sent no token counts", "turn on the server's usage reports"
    longest = int(counted.max())
    reason = f"the longest answer had {longest:,} tokens, with a limit of {cap:,}"
    # Some servers count an end token on top of the limit.
    if longest > cap + 1:
        return "fail", reason, "the server ignores the length limit, so it did other work"
    return "pass", reason, None


def _cache_state(evidence: Evidence) -> Finding:
    samples, record = evidence.samples, evidence.record
    reported = samples.ok & ~np.isnan(samples.cached_tokens)
    if not reported.any():
        return "unproved", "the server does not report cached tokens", None
    cached, prompt = samples.cached_tokens[reported], samples.input_tokens[reported]
    reason = f"{cached.sum() / prompt.sum():.0%} of prompt tokens came from the cache"
    # The chat template's opening is the same in every request.
    beyond_template = cached > (record.framing_tokens or _CACHE_BLOCK_TOKENS)
    if record.cell.cache == "cold":
        if beyond_template.any():
            return "fail", reason, "something in front of the engine removes the prompts' openings"
        return "pass", f"{reason}, none beyond the chat template", None
    if evidence.deployment.settings.prefix_caching is False:
        return "pass", f"{reason}, with prefix caching off", None
    uncached = prompt - cached
    mostly = uncached <= np.maximum(_CACHE_BLOCK_TOKENS, 0.1 * prompt)
    hit = mostly & (beyond_template | (uncached <= _SMALLEST_BLOCK_TOKENS))
    if hit.mean() < 1 - _TOLERANCE:
        return "fail", reason, "turn prefix caching on, give it room, or use longer prompts"
    return "pass", reason, None


def _tolerated_ms(summary: Summary) -> float:
    first_response = summary.ttft_ms or summary.e2e_ms
    return max(_JITTER_MS, _TOLERANCE * first_response.p50 if first_response else 0.0)


_ALWAYS: dict[str, Callable[[Evidence], Finding]] = {
    "complete": _complete,
    "no_failures": _no_failures,
}
_GIVEN_A_SUCCESS: dict[str, Callable[[Evidence], Finding]] = {
    "load_reached": _load_reached,
    "client_kept_up": _client_kept_up,
    "prompt_length": _prompt_length,
    "output_length": _output_length,
    "cache_state": _cache_state,
}
_REMEDIES = {
    "client_error": "the client ran out of descriptors or ports: raise `ulimit -n`, or add workers",
    "connect_failed": "check the URL, and that the server is up",
    "tls_error": "if the server has a private CA, name its bundle (--ca-bundle)",
    "timeout": "lower the load, or raise --idle-timeout",
    "short_output": "the server cannot force a length, or its context is too short; "
    "try max_output_tokens",
    "http_401": "check the key, and that --api-key-env names its variable",
    "http_403": "check the key, and that --api-key-env names its variable",
    "http_404": "check the URL and the model's name",
    "http_429": "lower the load",
}
