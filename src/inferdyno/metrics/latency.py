"""The figures of each single request: one formula a function, NaN where undefined."""

import numpy as np

from inferdyno.metrics.columns import Columns, Mask
from inferdyno.metrics.gaps import Gaps
from inferdyno.spec import Cache
from inferdyno.stats import Values, lot_of

# A gateway's 4 KB buffer holds about this many events.
_BUFFERED_CHUNKS = 16
# No model decodes 20,000 tokens a second for one request.
_FASTEST_CHUNK_US = 50


def ttft_ms(samples: Columns) -> Values:
    return (samples.first_token_us - samples.sent_us) / 1e3


def first_answer_ms(samples: Columns) -> Values:
    at_us = np.fmax(samples.first_answer_us, samples.first_token_us)
    return np.where(samples.answered, (at_us - samples.sent_us) / 1e3, np.nan)


def e2e_ms(samples: Columns) -> Values:
    return (samples.finished_us - samples.sent_us) / 1e3


def lateness_ms(samples: Columns) -> Values:
    return (samples.sent_us - samples.due_us) / 1e3


def from_due_ms(samples: Columns, latency_ms: Values) -> Values:
    """In a closed loop nothing is due, and this is the latency itself."""
    return latency_ms + np.nan_to_num(lateness_ms(samples))


def tpot_ms(samples: Columns) -> Values:
    later_tokens = _streamed_tokens(samples) - first_arrival_tokens(samples)
    measurable = (later_tokens > 0) & ~is_buffered(samples) & ~samples.tool_calls_held
    return _divide(_decode_us(samples) / 1e3, later_tokens, measurable & (_decode_us(samples) > 0))


def read_token_by_token(samples: Columns) -> Mask:
    """The successful requests that ITL comes from: all, or a fair draw if any were skimmed."""
    lots = lot_of(samples.index)
    fair: Mask = samples.ok & (lots < lots[samples.skimmed].min(initial=1.0))
    return fair


def itl_us(samples: Columns) -> list[Gaps]:
    if not samples.skimmed.any():
        return samples.gaps_us
    gaps_each = (samples.arrivals[samples.ok] - 1).astype(np.int64)
    fair = np.repeat(read_token_by_token(samples)[samples.ok], gaps_each)
    return [np.concatenate(samples.gaps_us)[fair]]


def chunks_an_arrival(samples: Columns) -> float:
    """Above 1, events came in bundles, or the client read them late."""
    paced = read_token_by_token(samples) & (samples.chunks > 0) & ~is_buffered(samples)
    return float(samples.chunks[paced].sum() / samples.arrivals[paced].sum()) if paced.any() else 1


def first_arrival_tokens(samples: Columns) -> Values:
    """The server's running count where it sent one, else the mean tokens a chunk."""
    mean_a_chunk = _divide(_streamed_tokens(samples), samples.chunks, samples.chunks > 0)
    known = ~np.isnan(samples.first_tokens) & (samples.hidden_tokens == 0)
    return np.where(known, samples.first_tokens, mean_a_chunk * samples.first_chunks)


def is_buffered(samples: Columns) -> Mask:
    """Something held the tokens back, so their arrivals say nothing of the model's pace."""
    # An end token is counted and never sent, so two tokens in one chunk prove nothing.
    several = (samples.chunks > 1) | (_streamed_tokens(samples) > 2)
    at_once = _decode_us(samples) <= _FASTEST_CHUNK_US * (samples.chunks - 1)
    held = (several & at_once) | (samples.first_chunks >= _BUFFERED_CHUNKS)
    buffered: Mask = held & ~samples.tool_calls_held
    return buffered


def prefill_tokens_per_s(samples: Columns, cache: Cache) -> Values:
    """Without the server's count, a cold prompt is taken as uncached and a warm one unknown."""
    cached = np.nan_to_num(samples.cached_tokens) if cache == "cold" else samples.cached_tokens
    uncached, seconds = samples.input_tokens - cached, ttft_ms(samples) / 1e3
    return _divide(uncached, seconds, (uncached > 0) & (seconds > 0) & ~is_buffered(samples))


def _streamed_tokens(samples: Columns) -> Values:
    return samples.output_tokens - samples.hidden_tokens


def _decode_us(samples: Columns) -> Values:
    return samples.last_token_us - samples.first_token_us


def _divide(top: Values, bottom: Values, where: Mask) -> Values:
    quotient: Values = np.divide(top, bottom, out=np.full(len(top), np.nan), where=where)
    return quotient
