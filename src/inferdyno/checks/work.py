"""Did the server do the work that was asked: these lengths, with this state of its cache?"""

import numpy as np

from inferdyno.checks.evidence import Evidence, Finding
from inferdyno.stats import Values
from inferdyno.workloads.series import has_chosen_length, parts_of

_NO_COUNTS: Finding = "unproved", "the server sent no token counts", "turn on its usage reports"
_LENGTH_SLACK_TOKENS = 12
# Engines cache whole blocks, of these sizes.
_SMALLEST_BLOCK_TOKENS, _LARGEST_BLOCK_TOKENS = 16, 256
_MISSES_ALLOWED = 0.05
_SPECULATIVE_TOKENS_A_CHUNK = 1.5


def prompt_length(evidence: Evidence) -> Finding:
    samples, parts = evidence.samples, parts_of(evidence.record.cell.shape)
    reported = samples.ok & ~samples.estimated
    if not reported.any():
        return _NO_COUNTS
    counted, expected = samples.input_tokens[reported], samples.expected_tokens[reported]
    mean, asked = float(counted.mean()), float(expected.mean())
    exact = all(has_chosen_length(part) and part.turns == 1 for part in parts)
    # Generated text varies in tokens a character from one prompt to the next.
    margin = 0.03 if any(part.prompts for part in parts) else 0.01
    reason = f"the server counted {mean:,.1f} prompt tokens on average, "
    reason += f"of {asked:,.0f} asked for" if exact else f"and at least {asked:,.0f} were sent"
    if framing := evidence.record.framing_tokens:
        reason += f"; up to {framing} are template and nonce"
    cut = counted < 0.8 * expected - _LENGTH_SLACK_TOKENS
    if cut.any() or mean < (1 - 2 * margin) * asked - _LENGTH_SLACK_TOKENS:
        worst = int(np.argmin(counted / np.maximum(1, expected)))
        reason += f"; one of {expected[worst]:,.0f} was counted as {counted[worst]:,.0f}"
        return "fail", reason, "the server may be cutting prompts: raise its context length"
    if exact and abs(mean - asked) > max(1, margin * asked):
        if not framing:
            return "warn", f"{reason}; the probes that size prompts got no counts", None
        too_short = mean > 1.1 * asked
        return "warn", reason, "these prompts cannot be made so short" if too_short else None
    return "pass", reason, None


def output_length(evidence: Evidence) -> Finding:
    samples = evidence.samples
    if not (samples.ok & ~samples.estimated).any():
        return _NO_COUNTS
    if too_long := samples.tally.warnings["long_output"]:
        reason = f"{too_long} answers ran past their limit"
        return "fail", reason, "the server ignores the length limit, so it did other work"
    return "pass", "every answer kept to its length", None


def cache_state(evidence: Evidence) -> Finding:
    samples, record = evidence.samples, evidence.record
    reported = samples.ok & ~np.isnan(samples.cached_tokens)
    if record.cell.cache == "warm":
        reported &= samples.turn == 0  # Only a conversation's opening can be primed.
    if reported.any():
        cached, source = samples.cached_tokens[reported], "came from the cache"
        prompt, shared = samples.input_tokens[reported], samples.shared_tokens[reported]
    elif mean_cached := _mean_by_server_counters(evidence):
        cached, source = np.array(mean_cached), "came from the cache, by the server's metrics"
        prompt, shared = (
            np.array([v[samples.ok].mean()]) for v in (samples.input_tokens, samples.shared_tokens)
        )
    else:
        return "unproved", "the server does not report cached tokens", None
    whose = "first turns' " if record.cell.cache == "warm" and samples.turn.any() else ""
    reason = f"{cached.sum() / prompt.sum():.0%} of {whose}prompt tokens {source}"
    # The chat template's opening is the same in every request.
    template = record.framing_tokens or _LARGEST_BLOCK_TOKENS
    if record.cell.cache == "warm":
        return _warm(evidence, reason, cached, prompt, template)
    if (cached > template + 1.02 * shared).any():
        return "fail", reason, "something in front of the engine removes the prompts' openings"
    parts = parts_of(record.cell.shape)
    on_purpose = samples.turn.any() or any(part.shared_prefix for part in parts)
    if on_purpose and not (cached > template).any():
        return "warn", f"{reason}, and none of what the workload shares", "turn prefix caching on"
    meant = " and what the workload shares" if shared.any() else ""
    return "pass", f"{reason}, none beyond the chat template{meant}", None


def priming_excluded(evidence: Evidence) -> Finding:
    record = evidence.record
    if record.failed_priming:
        reason = f"{record.failed_priming} priming requests failed, so measured ones did their work"
        return "fail", reason, f"see {record.unmeasured.path}"
    count = record.unmeasured.lines or 0
    reset = {True: "; the cache was reset first", False: "; the engine did not reset its cache"}
    ending = "" if record.cache_reset is None else reset[record.cache_reset]
    return "pass", f"{count} probe, warm-up and priming requests are stored apart{ending}", None


def truncation(evidence: Evidence) -> Finding | None:
    """It is only recorded: a limit is part of the workload, and the same for every deployment."""
    if all(part.output_tokens or part.trace for part in parts_of(evidence.record.cell.shape)):
        return None
    summary = evidence.summary
    return "pass", f"{summary.truncated} of {summary.requests.ok} answers reached their limit", None


def natural_stop(evidence: Evidence) -> Finding | None:
    """Past its natural end a model repeats itself, which a drafter finds easy to guess."""
    samples, parts = evidence.samples, parts_of(evidence.record.cell.shape)
    streamed = samples.ok & (samples.chunks > 1)
    tokens = (samples.output_tokens - samples.hidden_tokens)[streamed].sum()
    seems_to = tokens > _SPECULATIVE_TOKENS_A_CHUNK * samples.chunks[streamed].sum()
    if not (streamed.any() and (evidence.deployment.settings.speculation or seems_to)):
        return None
    if any(part.output_tokens or part.trace for part in parts):
        reason = "a forced length makes the model repeat itself, which flatters speculation"
        return "warn", reason, "judge speculation at a natural stop (max_output_tokens)"
    return "pass", "speculation was measured at a natural stop", None


def _warm(
    evidence: Evidence, reason: str, cached: Values, prompt: Values, template: int
) -> Finding:
    if evidence.deployment.settings.prefix_caching is False:
        return "pass", f"{reason}, with prefix caching off", None
    uncached = prompt - cached
    mostly = uncached <= np.maximum(_LARGEST_BLOCK_TOKENS, 0.1 * prompt)
    hit = mostly & ((cached > template) | (uncached <= _SMALLEST_BLOCK_TOKENS))
    if hit.mean() < 1 - _MISSES_ALLOWED:
        return "fail", reason, "turn prefix caching on, give it room, or use longer prompts"
    return "pass", reason, None


def _mean_by_server_counters(evidence: Evidence) -> list[float]:
    """Only if they saw just our prompts: not another replica's share, nor other traffic."""
    server, summary = evidence.server, evidence.summary
    ours = summary.input_tokens or 0
    if evidence.record.cell.cache == "warm" and evidence.samples.turn.any():
        return []  # They cannot tell a primed opening from a later turn.
    if server and server.prefix_hit_share is not None:
        saw_ours = abs((server.input_tokens or 0) - ours) <= 0.02 * ours
        return [(server.cached_tokens or 0) / summary.requests.ok] if saw_ours else []
    return []
