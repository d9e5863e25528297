"""Recorded traffic (Mooncake, Azure, BurstGPT): its timing, lengths and shared prefixes."""

import math
import re
from array import array
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from inferdyno.errors import InputError
from inferdyno.readers.json_rows import json_rows
from inferdyno.readers.rows import Row, by_column_name, whole_number
from inferdyno.readers.table_rows import table_rows
from inferdyno.spec import MAX_REQUESTS, MAX_TOKENS
from inferdyno.workloads.draft import Draft, Ruler, user_turn
from inferdyno.workloads.lengths import scale_tokens
from inferdyno.workloads.prompt_files import TABLE_SUFFIXES
from inferdyno.workloads.synthetic import random_words

_BLOCK_TOKENS = 512
_MONTHS = {
    name: str(number)
    for number, name in enumerate(re.findall("...", "janfebmaraprmayjunjulaugsepoctnovdec"), 1)
}
_INPUT_COLUMNS = ("inputlength", "contexttokens", "requesttokens", "inputtokens")
_OUTPUT_COLUMNS = ("outputlength", "generatedtokens", "responsetokens", "outputtokens")


@dataclass
class Trace:
    """In order of time, from 0."""

    seconds: NDArray[np.float64]
    input_tokens: NDArray[np.int64]
    output_tokens: NDArray[np.int64]
    # By request: the ids of its 512-token blocks, and how many of them another request opens with.
    blocks: dict[int, list[int]] = field(default_factory=dict)
    shared_blocks: dict[int, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Replay:
    """Random words stand for the text, which no trace has. Equal blocks get equal words."""

    trace: Trace
    scale: float
    ruler: Ruler
    seed: int

    def draft(self, index: int) -> Draft:
        trace = self.trace
        lap, row = divmod(index, len(trace.seconds))
        tokens = scale_tokens(int(trace.input_tokens[row]), self.scale)
        block_tokens, blocks = _BLOCK_TOKENS * self.scale, trace.blocks.get(row, [])
        pieces, written, words = [], 0, self.ruler.units_for(tokens)
        for position, block in enumerate(blocks, 1):
            end = min(words, self.ruler.units_for(position * block_tokens))
            pieces.append(random_words(f"{self.seed} block {block}", end - written))
            written = end
        pieces.append(random_words(f"{self.seed} {row}", words - written))
        return Draft(
            turns=[user_turn("".join(pieces))],
            input_tokens=tokens,
            output_tokens=scale_tokens(int(trace.output_tokens[row]), self.scale),
            fixed_length=True,
            # A second lap through the trace must not meet the first in the cache.
            group=blocks[0] * 1009 + lap if blocks else None,
            shared_tokens=math.ceil(trace.shared_blocks.get(row, 0) * block_tokens),
        )


def read_trace(path: Path) -> Trace:
    try:
        return _read_trace(path, path.stat().st_mtime_ns)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


@lru_cache(maxsize=4)
def _read_trace(path: Path, _changed_ns: int) -> Trace:
    in_table = path.suffix.lower() in TABLE_SUFFIXES
    times, inputs, outputs, blocks = array("d"), array("q"), array("q"), {}
    for row in table_rows(path, _INPUT_COLUMNS) if in_table else json_rows(path):
        if not isinstance(row.value, dict):
            raise row.error("expected an object with a timestamp and two lengths")
        named = row.value if in_table else by_column_name(row.value)
        lengths = [_tokens(row, named, columns) for columns in (_INPUT_COLUMNS, _OUTPUT_COLUMNS)]
        if not all(lengths):
            continue  # BurstGPT's mark for a request that failed.
        if len(times) == MAX_REQUESTS:
            raise row.error(f"more than the limit of {MAX_REQUESTS:,} requests")
        if ids := named.get("hashids"):
            blocks[len(times)] = _block_ids(row, ids)
        # Mooncake, whose names these are, counts in milliseconds.
        times.append(_seconds(row, named.get("timestamp"), 1e-3 if "inputlength" in named else 1))
        inputs.append(lengths[0])
        outputs.append(lengths[1])
    if not times:
        raise InputError(f"{path}: there is no request in it")
    order = np.argsort(times, kind="stable")
    seconds = np.array(times)[order]
    if in_table and _may_be_serial_days(seconds):
        raise InputError(
            f"{path}: the timestamps could be seconds or a spreadsheet's days; "
            "save them as dates, or as seconds from 0"
        )
    ordered = {new: blocks[old] for new, old in enumerate(order.tolist()) if old in blocks}
    lengths_in, lengths_out = np.array(inputs)[order], np.array(outputs)[order]
    return Trace(seconds - seconds[0], lengths_in, lengths_out, ordered, _shared(ordered))


def _may_be_serial_days(times: NDArray[np.float64]) -> bool:
    """A spreadsheet counts days from 1900: these would be at most a month, from 2020 to 2050."""
    return bool(43_831 < times[0] < 54_789 and times[-1] - times[0] < 31 and (times % 1).any())


def _shared(blocks: dict[int, list[int]]) -> dict[int, int]:
    """Requests in flight together may meet in either order, so later ones count too."""
    uses: dict[int, int] = {}
    for ids in blocks.values():
        for block in ids:
            uses[block] = uses.get(block, 0) + 1
    return {
        row: next((n for n, block in enumerate(ids) if uses[block] == 1), len(ids))
        for row, ids in blocks.items()
    }


def _tokens(row: Row, named: dict[str, object], columns: tuple[str, ...]) -> int:
    name = next((name for name in columns if name in named), None)
    if name is None:
        raise row.error(f"a length is missing; expected one of {', '.join(columns)}")
    return whole_number(row, name, named[name], MAX_TOKENS)


def _block_ids(row: Row, ids: object) -> list[int]:
    if isinstance(ids, str):
        ids = [int(each) for each in re.findall(r"-?\d{1,20}", ids)]
    if not isinstance(ids, list):
        raise row.error("hash_ids must be a list of whole numbers")
    return [
        each if isinstance(each, int) else whole_number(row, "a hash id", each, 2**53)
        for each in ids
    ]


def _seconds(row: Row, written: object, unit_s: float) -> float:
    text = str(written).strip()
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise row.error(f"the timestamp '{text}' could be thousands or a fraction; use a point")
    with suppress(ValueError):
        if math.isfinite(number := float(text.replace(",", "."))):
            return number * unit_s
    readings = set()
    for written_date in _iso_dates(text):
        with suppress(ValueError):
            moment = datetime.fromisoformat(written_date)
            readings.add(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    if len(readings) == 1:
        return readings.pop()
    cause = "could be day or month first" if readings else "is neither a number nor a date"
    raise row.error(f"the timestamp '{text[:40]}' {cause}; write it like 2023-11-16 18:17:03.98")


def _iso_dates(text: str) -> list[str]:
    """Each way in which a date could be meant, with the year first."""
    found = re.fullmatch(r"(\d\d?)([./ -])(\d\d?|[A-Za-z]{3})\2(\d{4}) (\d\d?:.*)", text)
    if not found:
        return [text.replace("/", "-")]
    day, mark, month, year, time = found.groups()
    orders = [(day, _MONTHS.get(month.lower(), month))]
    orders += [(month, day)] if mark != "." and month.isdecimal() else []
    return [
        f"{year}-{month:0>2}-{day:0>2} {time.zfill(len(time) + (time[1] == ':'))}"
        for day, month in orders
    ]
