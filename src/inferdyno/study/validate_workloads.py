"""Mistakes in what is to be sent: workloads, their files, and loads."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

from inferdyno.errors import InputError, suggest
from inferdyno.load.pacers import scheduled_requests
from inferdyno.load.pool import SPARE_DESCRIPTORS, raise_descriptor_limit
from inferdyno.spec import MAX_REQUESTS, Deployment, Shape, Spread, Study, Sweep, Workload
from inferdyno.study.cells import count_levels, counts_waves, levels_of, shapes_of, sweeps_of
from inferdyno.workloads.generators import GENERATORS
from inferdyno.workloads.series import has_chosen_length, is_file, parts_of
from inferdyno.workloads.survey import count_prompts
from inferdyno.workloads.traces import read_trace

_OPEN_LOOP_KEYS = ("arrivals", "burstiness", "max_concurrency")
_LENGTH_KEYS = ("input_tokens", "output_tokens", "max_output_tokens", "turn_tokens")

# The key at fault, with dots between its levels, and the cause.
Faults = Iterator[tuple[str, str]]


def refusal(key: str, attempt: Callable[[], object]) -> Faults:
    try:
        attempt()
    except InputError as error:
        yield key, str(error)


def is_set(spec: Sweep | Deployment | Shape, key: str) -> bool:
    return bool(getattr(spec, key) != getattr(type(spec)(), key))


def workload_faults(workload: Workload, study: Study) -> Faults:
    if len(workload.groups) > 1 and any(sweep.search for sweep in sweeps_of(workload, study)):
        yield "groups", "a search needs one stream of requests; make the groups a mix"
    for shape in shapes_of(workload).values():
        for part in parts_of(shape):
            yield from _part_faults(part)
            if shape.mix and (part.mix or part.trace):
                yield "mix", "a part of a mix cannot be a trace, or a mix itself"
            if shape.mix and part.think_time != shape.think_time:
                yield "mix", "think_time goes beside `mix`, and holds for all its parts"
            if "warm" in workload.cache and (part.trace or part.shared_prefix):
                yield "cache", "this workload shares prefixes in its own way, so it must be cold"
        if shape.think_time and all(part.turns == 1 for part in parts_of(shape)):
            yield "think_time", "this applies only with more than one turn"
        if not shape.trace and any(sweep.speed for sweep in sweeps_of(workload, study)):
            yield "loads.speed", "a speed applies only to a trace"


def _part_faults(part: Shape) -> Faults:
    if part.output_tokens and part.max_output_tokens:
        yield (
            "max_output_tokens",
            "give output_tokens (a fixed length) or max_output_tokens, not both",
        )
    for key in _LENGTH_KEYS:
        if isinstance(spread := getattr(part, key), Spread):
            if not (spread.mean or (spread.min and spread.max and not spread.stddev)):
                yield key, "give min and max, or mean and stddev"
            elif (
                not (spread.min or 1)
                <= (spread.mean or spread.max or 0)
                <= (spread.max or math.inf)
            ):
                yield key, "min, mean and max must be in that order"
    if part.trace:
        for key in ("prompts", "input_tokens", "shared_prefix", "turns", "distinct_prompts"):
            if is_set(part, key):
                yield key, "a trace has its own prompts, so this cannot apply"
        yield from refusal("trace", lambda: read_trace(Path(part.trace or "")))
        return
    if part.input_tokens and not has_chosen_length(part):
        yield "input_tokens", "these prompts have their own lengths, so this cannot apply"
    if part.shared_prefix and (part.prompts or part.distinct_prompts):
        yield "shared_prefix", "this applies only to synthetic prompts that are all different"
    if part.turns > 1 and (part.prompts in GENERATORS or part.api != "chat"):
        yield "turns", "a conversation needs the chat API, and synthetic prompts or a file"
    if is_file(part):
        path = Path(part.prompts or "")
        if path.is_absolute():
            yield from refusal("prompts", lambda: count_prompts(path, part.turns))
        else:
            yield "prompts", f"no file or generator '{path}'; {suggest(str(path), GENERATORS)}"


def sweep_faults(sweep: Sweep, study: Study) -> Faults:
    kinds = [key for key in ("concurrency", "rate", "speed", "search") if is_set(sweep, key)]
    if len(kinds) > 1:
        hint = "; max_concurrency caps a rate" if "concurrency" in kinds and sweep.rate else ""
        yield kinds[1], f"give a {kinds[0]} or a {kinds[1]}, not both{hint}"
    if sweep.requests and sweep.duration:
        yield "duration", "give a number of requests or a duration, not both"
    if sweep.waves and not counts_waves(sweep):
        yield "waves", "this applies only to a concurrency, with no duration"
    levels = count_levels(sweep)
    if len(sweep.requests) not in (0, 1, levels):
        yield "requests", f"give one count, or one for each of the {levels} levels"
    at_a_rate = sweep.rate or sweep.search == "rate"
    for key in _OPEN_LOOP_KEYS:
        if is_set(sweep, key) and not (at_a_rate or (sweep.speed and key == "max_concurrency")):
            yield key, "this applies only with a rate"
    if at_a_rate and is_set(sweep, "burstiness") and sweep.arrivals != "gamma":
        yield "burstiness", "this applies only to gamma arrivals"
    if sweep.ramp and (sweep.speed or sweep.search):
        yield "ramp", "a ramp goes with a concurrency or a rate"
    elif sweep.ramp and not sweep.rate and sweep.ramp > (sweep.duration or 0):
        yield "ramp", "a ramp of concurrency needs a duration at least as long"
    if sweep.search and not study.slo:
        yield "search", "a search needs latency targets (slo)"
    if sweep.search and sweep.repeats > 1:
        yield "repeats", "a search cannot be repeated"
    if is_set(sweep, "search_limit") and not sweep.search:
        yield "search_limit", "this applies only to a search"
    yield from _level_faults(sweep, study)


def _level_faults(sweep: Sweep, study: Study) -> Faults:
    for load in levels_of(sweep, study.scale_load):
        if load.requests and load.requests < (load.concurrency or 0):
            yield (
                "requests",
                f"{load.requests} requests cannot fill a concurrency of {load.concurrency}",
            )
        if (scheduled_requests(load) if load.rate else load.requests or 0) > MAX_REQUESTS:
            key = "duration" if load.rate else "requests"
            yield key, f"this makes more than the limit of {MAX_REQUESTS:,} requests a cell"
        needed = (
            math.ceil((load.concurrency or 0) / (study.client.workers or 1)) + SPARE_DESCRIPTORS
        )
        if not study.client.ray and needed > (limit := raise_descriptor_limit()):
            cause = f"this needs {needed:,} open files a worker, and the hard limit is {limit:,}"
            yield "concurrency", f"{cause}; raise it (ulimit -Hn), or use more workers"
