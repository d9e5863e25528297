"""A study's workloads and loads, multiplied out."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from inferdyno.spec import (
    DEFAULT_INPUT_TOKENS,
    MAX_REQUESTS,
    Cell,
    Load,
    Pacing,
    Shape,
    Study,
    Sweep,
    Workload,
)
from inferdyno.workloads.generators import GENERATORS
from inferdyno.workloads.lengths import scale_length
from inferdyno.workloads.series import is_file, parts_of, usual_output_tokens
from inferdyno.workloads.survey import count_prompts, digest_of_files
from inferdyno.workloads.traces import read_trace

DEFAULT_WORKLOADS = {"synthetic": Workload()}
DEFAULT_OPEN_LOOP_S = 30.0
_DEFAULT_LOADS = (Sweep(concurrency=(1, 4, 16)),)
_DEFAULT_WAVES = 4
_FEWEST_DEFAULT_REQUESTS = 10
_FEWEST_REQUESTS_IN_A_SEARCH = 20
# A longer answer costs so much more than its first token that TTFT is better sampled apart.
_LONG_ANSWER_TOKENS = 16
_CHEAP_SAMPLES = 5


def cells_of(study: Study) -> list[Cell]:
    """A search stands as one cell, with no level. Repeats come round by round."""
    cells = []
    for name, workload in (study.workloads or DEFAULT_WORKLOADS).items():
        shapes = {g: _scaled(shape, study.scale) for g, shape in shapes_of(workload).items()}
        sweeps = sweeps_of(workload, study)
        cells += [
            Cell(
                workload=name,
                group=group,
                groups=len(shapes),
                shape=shape,
                cache=cache,
                load=_replaying(load, shape),
                seed=study.seed,
                repeat=repeat,
                ranked=workload.ranked,
                precision=study.precision if _can_stop_early(shape, load) else None,
                **_files_of(shape),
            )
            for cache in workload.cache
            for sweep in sweeps
            for repeat in range(sweep.repeats)
            for load in levels_of(sweep, study.scale_load)
            for group, shape in shapes.items()
        ]
    return _sharing_ttft(list(dict.fromkeys(cells)))


def cell_counts(study: Study) -> Iterator[int]:
    """At the most, for each workload and sweep, without making any."""
    for workload in (study.workloads or DEFAULT_WORKLOADS).values():
        variants = len(workload.cache) * (len(workload.groups) or 1)
        for sweep in sweeps_of(workload, study):
            yield variants * sweep.repeats * count_levels(sweep)


def count_levels(sweep: Sweep) -> int:
    return len(sweep.rate or sweep.concurrency or sweep.speed or (1,))


def shapes_of(workload: Workload) -> dict[str | None, Shape]:
    own = Shape(**{name: getattr(workload, name) for name in Shape.__struct_fields__})
    shapes: dict[str | None, Shape] = {} if workload.groups else {None: own}
    return shapes | workload.groups


def sweeps_of(workload: Workload, study: Study) -> tuple[Sweep, ...]:
    """A trace has its own timing, and takes from the study's loads only those with a speed."""
    replays = any(shape.trace for shape in shapes_of(workload).values())
    inherited = tuple(sweep for sweep in study.loads if bool(sweep.speed) == replays)
    return workload.loads or inherited or ((Sweep(speed=(1.0,)),) if replays else _DEFAULT_LOADS)


def levels_of(sweep: Sweep, scale: float = 1.0) -> Iterator[Load]:
    pacing = {key: value for key, value in asdict(sweep).items() if key in Pacing.__struct_fields__}
    if sweep.search:
        yield Load(requests=sweep.requests[0] if sweep.requests else None, **pacing)
        return
    kind = "speed" if sweep.speed else "rate" if sweep.rate else "concurrency"
    seen = set()
    for index, written in enumerate(getattr(sweep, kind) or (1,)):
        level = max(1, round(written * scale)) if kind == "concurrency" else written * scale
        requests = sweep.requests[index % len(sweep.requests)] if sweep.requests else None
        # As many waves, or as long a time, as at the level that was written.
        requests = requests and (
            requests if sweep.speed else math.ceil(requests * level / written - 1e-9)
        )
        if level not in seen:
            seen.add(level)
            pacing[kind] = level
            yield _with_a_length(Load(requests=requests, **pacing))


def counts_waves(sweep: Sweep) -> bool:
    return not (sweep.rate or sweep.speed or sweep.duration or sweep.search == "rate")


def at_level(search: Cell, level: float) -> Cell:
    """One trial of a search."""
    load = search.load
    if load.search == "rate":
        return replace(search, load=_with_a_length(replace(load, rate=level)))
    slots = int(level)
    wanted = _count_at(slots, load, _FEWEST_REQUESTS_IN_A_SEARCH)
    requests = None if load.duration else slots * math.ceil(wanted / slots)
    return replace(search, load=replace(load, concurrency=slots, requests=requests))


def _with_a_length(load: Load) -> Load:
    if load.duration or load.speed:
        return load
    if load.concurrency:
        requests = _count_at(load.concurrency, load, _FEWEST_DEFAULT_REQUESTS)
        return replace(load, requests=requests, waves=None)
    return load if load.requests else replace(load, duration=DEFAULT_OPEN_LOOP_S)


def _count_at(concurrency: int, load: Load, usual_fewest: int) -> int:
    waves = load.waves or (0 if load.requests else _DEFAULT_WAVES)
    return max(load.requests or usual_fewest, waves * concurrency)


def _replaying(load: Load, shape: Shape) -> Load:
    """A replay is an open loop like any other, with a count and a mean rate."""
    if not (load.speed and shape.trace):
        return load
    seconds = read_trace(Path(shape.trace)).seconds[: load.requests] / load.speed
    seconds = seconds[seconds < (load.duration or math.inf)]
    rate = max(1, len(seconds) - 1) / max(float(seconds[-1]), 1e-3)
    return replace(load, rate=min(1e6, max(1e-4, rate)), requests=len(seconds), duration=None)


def _scaled(shape: Shape, factor: float) -> Shape:
    """With the default length written out, so that equal shapes compare equal."""
    generator = GENERATORS.get(shape.prompts or "")
    usual = None if shape.prompts or shape.trace or shape.mix else DEFAULT_INPUT_TOKENS
    shape = replace(
        shape, input_tokens=shape.input_tokens or (generator.usual_tokens if generator else usual)
    )
    lengths = ["input_tokens", "output_tokens", "max_output_tokens"] + ["turn_tokens"] * (
        shape.turns > 1
    )
    changes = {name: scale_length(v, factor) for name in lengths if (v := getattr(shape, name))}
    trace_scale = shape.trace_scale * factor if shape.trace else 1.0
    mix = tuple(_scaled(part, factor) for part in shape.mix)
    return replace(shape, **changes, trace_scale=trace_scale, mix=mix)


def _files_of(shape: Shape) -> dict[str, Any]:
    parts = parts_of(shape)
    paths = [
        Path(part.trace or part.prompts or "") for part in parts if part.trace or is_file(part)
    ]
    if not paths:
        return {}
    rows = [count_prompts(Path(p.prompts or ""), p.turns) if is_file(p) else 0 for p in parts]
    return {"file_rows": tuple(rows), "files_digest": digest_of_files(paths)}


def _can_stop_early(shape: Shape, load: Load) -> bool:
    """Only where the first requests are a fair draw of all: not of a file, a mix or a ramp."""
    alike = (
        not (shape.mix or shape.trace or shape.shared_prefix or is_file(shape)) and shape.turns == 1
    )
    return alike and load.concurrency is not None and not load.ramp


def _sharing_ttft(cells: list[Cell]) -> list[Cell]:
    """Leave the TTFT of long answers to one-token cells, adding any that are missing."""
    one_token = {cell.ttft_key for cell in cells if cell.shape.output_tokens == 1}
    sharing, added = [], []
    for cell in cells:
        is_long = bool(cell.ttft_key) and usual_output_tokens(cell.shape) > _LONG_ANSWER_TOKENS
        sharing.append(replace(cell, shares_ttft=is_long))
        if is_long and cell.ttft_key not in one_token:
            one_token.add(cell.ttft_key)
            shape = replace(cell.shape, output_tokens=1, max_output_tokens=None)
            most = cell.load.requests and min(MAX_REQUESTS, _CHEAP_SAMPLES * cell.load.requests)
            name, load = f"{cell.workload} first token", replace(cell.load, requests=most, warmup=0)
            added.append(replace(cell, workload=name, shape=shape, load=load, ranked=False))
    return sharing + added
