"""A cell's samples as arrays. NaN stands for a value that a sample does not have."""

from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from itertools import chain
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from inferdyno.records import Sample
from inferdyno.stats import Values

Mask = NDArray[np.bool_]


@dataclass
class Tally:
    errors: Counter[str] = field(default_factory=Counter)
    # The first message of each kind of error.
    messages: dict[str, str] = field(default_factory=dict)
    warnings: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Columns:
    index: Values
    turn: Values
    part: Values
    worker: Values
    sent_us: Values
    ended_us: Values
    due_us: Values
    first_token_us: Values
    first_answer_us: Values
    last_token_us: Values
    finished_us: Values
    chunks: Values
    first_chunks: Values
    first_tokens: Values
    expected_tokens: Values
    shared_tokens: Values
    input_tokens: Values
    cached_tokens: Values
    output_tokens: Values
    hidden_tokens: Values
    connect_us: Values
    read_lag_us: Values

    ok: Mask
    answered: Mask
    estimated: Mask
    tool_calls_held: Mask
    skimmed: Mask
    truncated: Mask
    arrivals: Values
    repeat: Values
    # Of all successful requests together.
    gaps_us: NDArray[np.uint32]
    tally: Tally

    def __len__(self) -> int:
        return len(self.ok)


_FLAGS = ("ok", "estimated", "tool_calls_held", "skimmed", "answered", "truncated")
_COPIED = [
    each.name
    for each in fields(Columns)
    if each.name in Sample.__struct_fields__ and each.name not in (*_FLAGS, "gaps_us")
]
_MOMENTS = (
    "sent_us", "ended_us", "due_us", "first_token_us", "first_answer_us", "last_token_us",
    "finished_us",
)  # fmt: skip
_LONGEST_GAP_US = 2**32 - 1


def to_columns(batches: Iterable[list[Sample]]) -> Columns:
    # Arrays grow in place, where a list of pieces would need twice the memory to join.
    numbers = {name: array("d") for name in (*_COPIED, "arrivals")}
    flags = {name: bytearray() for name in _FLAGS}
    gaps, tally = array("I"), Tally()
    for batch in batches:
        for name in _COPIED:
            numbers[name].frombytes(_floats(list(map(attrgetter(name), batch))))
        numbers["arrivals"].frombytes(_floats([len(each.gaps_us) + 1 for each in batch]))
        flags["ok"].extend([each.error is None for each in batch])
        for name in ("answered", "skimmed", "truncated"):
            flags[name].extend(map(attrgetter(name), batch))
        flags["estimated"].extend(["tokens_estimated" in each.warnings for each in batch])
        flags["tool_calls_held"].extend(["tool_calls_held" in each.warnings for each in batch])
        of_successes = chain.from_iterable([each.gaps_us for each in batch if not each.error])
        clipped = np.fromiter(of_successes, np.int64).clip(0, _LONGEST_GAP_US)
        gaps.frombytes(clipped.astype(np.uint32).tobytes())
        for each in batch:
            if each.error:
                tally.errors[each.error] += 1
                tally.messages.setdefault(each.error, each.message or "")
            if each.warnings:
                tally.warnings.update(each.warnings)
    columns = {name: np.frombuffer(values, np.float64) for name, values in numbers.items()}
    columns["repeat"] = np.broadcast_to(0.0, len(columns["index"]))
    masks = {name: np.frombuffer(values, np.bool_) for name, values in flags.items()}
    return Columns(**columns, **masks, gaps_us=np.frombuffer(gaps, np.uint32), tally=tally)  # type: ignore[arg-type]


def end_to_end(repeats: list[Columns]) -> Columns:
    """Several runs as one, each starting when the last one ended."""
    shifts, ended_us, tally = [], 0.0, Tally()
    for each in repeats:
        shifts.append(ended_us - each.sent_us.min(initial=np.inf) if len(each) else 0.0)
        ended_us = each.ended_us.max() + shifts[-1] if len(each) else ended_us
        tally.errors += each.tally.errors
        tally.warnings += each.tally.warnings
        tally.messages = each.tally.messages | tally.messages
    joined = {
        name: np.concatenate([
            getattr(each, name) + shift if name in _MOMENTS else getattr(each, name)
            for each, shift in zip(repeats, shifts, strict=True)
        ])
        for name in (*_COPIED, *_FLAGS, "arrivals", "gaps_us")
    }  # fmt: skip
    repeat = np.repeat(np.arange(len(repeats), dtype=np.float64), list(map(len, repeats)))
    return Columns(**joined, repeat=repeat, tally=tally)


def _floats(values: list[int | None]) -> bytes:
    return np.array(values, np.float64).tobytes()
