"""Was the load that was asked for sent, answered and read in time?"""

import numpy as np

from inferdyno.checks.evidence import Evidence, Finding
from inferdyno.load.pacers import scheduled_requests
from inferdyno.metrics.latency import chunks_an_arrival
from inferdyno.metrics.summary import Summary
from inferdyno.spec import Cell
from inferdyno.stats import Values, describe

# A client's delay matters once it passes this share of a latency, and the scheduler's jitter.
_TOLERANCE = 0.05
_JITTER_MS = 10.0
_SATURATED_CPU = 0.95
_MORE_CLIENT = "use more worker processes (--workers), on cores that the server does not use"
_REMEDIES = {
    "client_error": "the client ran out of descriptors or ports: raise `ulimit -n`, or add workers",
    "connect_failed": "check the URL, and that the server is up",
    "tls_error": "if the server has a private CA, name its bundle (--ca-bundle)",
    "timeout": "lower the load, or raise --idle-timeout",
    "short_output": "the server cannot force a length, or its context is too short; "
    "try max_output_tokens",
    "empty_response": "see the server's log; llama-cpp-python needs --interrupt_requests false",
    "http_401": "check the key, and that --api-key-env names its variable",
    "http_403": "check the key, and that --api-key-env names its variable",
    "http_404": "check the URL and the model's name",
    "http_429": "lower the load",
}


def complete(evidence: Evidence) -> Finding:
    count = len(evidence.samples)
    if evidence.client.stopped_early:
        return "fail", f"stopped after {count} requests, as they kept failing", "mend the errors"
    openings = evidence.samples.index[evidence.samples.turn == 0]
    if missing := missing_requests(evidence.record.cell, openings):
        return "fail", missing, "run it again"
    return "pass", f"{count} requests recorded", None


def missing_requests(cell: Cell, indexes: Values) -> str | None:
    """Given the index of each stored request that opens a conversation."""
    load, distinct = cell.load, len(np.unique(indexes))
    planned = scheduled_requests(load) if load.rate else load.requests
    # A cell with a precision target stops when it is precise enough.
    expected = planned if planned and not cell.precision else len(indexes)
    if len(indexes) == distinct == expected:
        return None
    return f"{len(indexes)} samples of {distinct} requests are stored, and {expected} were sent"


def no_failures(evidence: Evidence) -> Finding:
    summary = evidence.summary
    if not summary.errors:
        return "pass", "every request succeeded", None
    kinds = ", ".join(f"{count} {kind}" for kind, count in summary.errors.items())
    commonest = max(summary.errors, key=lambda kind: summary.errors[kind])
    reason = f"{summary.requests.failed} of {len(evidence.samples)} requests failed ({kinds})"
    remedy = _REMEDIES.get(commonest, "see the server's log")
    return "fail", f"{reason}: {summary.error_messages[commonest]}", remedy


def load_reached(evidence: Evidence) -> Finding:
    load, summary = evidence.record.cell.load, evidence.summary
    achieved = summary.achieved
    # Between turns a user is thinking and nothing is in flight, so there lateness tells.
    if load.concurrency and not (summary.lateness_ms and evidence.record.cell.shape.think_time):
        held = achieved.mean_concurrency or achieved.peak_concurrency
        reason = f"{held:,.1f} of {load.concurrency:,} requests were in flight, on average"
        if held < (1 - _TOLERANCE) * load.concurrency:
            return "fail", reason, _MORE_CLIENT
        empty_slots = -(load.requests or 0) % load.concurrency
        if empty_slots > _TOLERANCE * (load.requests or 0):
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


def client_kept_up(evidence: Evidence) -> Finding:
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


def _tolerated_ms(summary: Summary) -> float:
    first_response = summary.ttft_ms or summary.e2e_ms
    return max(_JITTER_MS, _TOLERANCE * first_response.p50 if first_response else 0.0)
