"""A cell's samples as arrays. NaN stands for a value that a sample does not have."""

from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from inferdyno.metrics.gaps import Gaps, read_gaps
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
    # Of all successful requests, in order. They are too many to copy into one array.
    gaps_us: list[Gaps]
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


def to_columns(batches: Iterable[Sequence[Sample]]) -> Columns:
    # Arrays grow in place, where a list of pieces would need twice the memory to join.
    numbers = {name: array("d") for name in (*_COPIED, "arrivals")}
    flags = {name: bytearray() for name in _FLAGS}
    gaps, tally = [], Tally()
    for batch in filter(None, batches):
        rows = map(msgspec.structs.astuple, batch)
        own = dict(zip(Sample.__struct_fields__, zip(*rows, strict=True), strict=True))
        for name in _COPIED:
            numbers[name] += _floats(own[name])
        ok = bytes([error is None for error in own["error"]])
        flags["ok"] += ok
        for name in ("answered", "skimmed", "truncated"):
            flags[name].extend(own[name])
        flags["estimated"].extend(["tokens_estimated" in each for each in own["warnings"]])
        flags["tool_calls_held"].extend(["tool_calls_held" in each for each in own["warnings"]])
        gaps_us, counts = read_gaps(msgspec.json.encode(own["gaps_us"]), len(batch))
        numbers["arrivals"].frombytes((counts + 1.0).tobytes())
        if not all(ok):
            gaps_us = gaps_us[np.frombuffer(ok, np.bool_).repeat(counts)]
            for error, message in zip(own["error"], own["message"], strict=True):
                if error:
                    tally.errors[error] += 1
                    tally.messages.setdefault(error, message or "")
        gaps.append(gaps_us)
        if any(own["warnings"]):
            tally.warnings.update(chain.from_iterable(own["warnings"]))
    columns = {name: np.frombuffer(values, np.float64) for name, values in numbers.items()}
    columns["repeat"] = np.zeros(len(flags["ok"]))
    masks = {name: np.frombuffer(values, np.bool_) for name, values in flags.items()}
    return Columns(**columns, **masks, gaps_us=gaps, tally=tally)  # type: ignore[arg-type]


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
        for name in (*_COPIED, *_FLAGS, "arrivals")
    }  # fmt: skip
    repeat = np.repeat(np.arange(len(repeats), dtype=np.float64), list(map(len, repeats)))
    gaps = [piece for each in repeats for piece in each.gaps_us]
    return Columns(**joined, gaps_us=gaps, repeat=repeat, tally=tally)


def _floats(values: tuple[Any, ...]) -> array[float]:
    # Most fields are the same in every sample, and comparing is quicker than converting.
    if (first := values[0]) is values[-1] and values.count(first) == len(values):
        return array("d", [np.nan if first is None else first]) * len(values)
    return array("d", np.fromiter(values, np.float64, len(values)).tobytes())
