"""A study's workloads and loads, multiplied out."""

from collections.abc import Iterator

from msgspec.structs import asdict

from inferdyno.spec import Cell, Load, Pacing, Shape, Study, Sweep, Workload

DEFAULT_WORKLOADS = {"synthetic": Workload()}
DEFAULT_LOADS = (Sweep(concurrency=(1, 4, 16)),)
DEFAULT_OPEN_LOOP_S = 30.0
_DEFAULT_WAVES = 4
_FEWEST_DEFAULT_REQUESTS = 10


def cells_of(study: Study) -> list[Cell]:
    cells = []
    for name, workload in (study.workloads or DEFAULT_WORKLOADS).items():
        shape = Shape(**{field: getattr(workload, field) for field in Shape.__struct_fields__})
        sweeps = workload.loads or study.loads or DEFAULT_LOADS
        cells += [
            Cell(workload=name, shape=shape, cache=cache, load=load, seed=study.seed)
            for cache in workload.cache
            for sweep in sweeps
            for load in levels_of(sweep)
        ]
    return list(dict.fromkeys(cells))


def levels_of(sweep: Sweep) -> Iterator[Load]:
    pacing = {key: value for key, value in asdict(sweep).items() if key in Pacing.__struct_fields__}
    levels: list[tuple[int | None, float | None]] = [(None, rate) for rate in sweep.rate]
    levels = levels or [(concurrency, None) for concurrency in sweep.concurrency or (1,)]
    for index, (concurrency, rate) in enumerate(levels):
        requests = sweep.requests[index % len(sweep.requests)] if sweep.requests else None
        if not (requests or sweep.duration):
            if concurrency:
                requests = max(_FEWEST_DEFAULT_REQUESTS, _DEFAULT_WAVES * concurrency)
            else:
                pacing["duration"] = DEFAULT_OPEN_LOOP_S
        yield Load(concurrency=concurrency, rate=rate, requests=requests, **pacing)
