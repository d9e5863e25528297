"""Which cells sent the same thing, whatever their workloads are called."""

from inferdyno.results.cells import CellResult
from inferdyno.spec import Cache, Shape
from inferdyno.workloads.lengths import are_nearly_the_same

_Key = tuple[frozenset[tuple[Shape, str | None]], Cache]


def number_scenarios(trials: list[list[CellResult]]) -> list[int]:
    """Each trial has a cell for every prompt group. Numbers go by first appearance."""
    keys = [
        (
            frozenset((each.cell.shape, each.cell.files_digest) for each in trial),
            trial[0].cell.cache,
        )
        for trial in trials
    ]
    measured = [key for key, t in zip(keys, trials, strict=True) if t[0].source == "measured"]
    same = {key: key for key in measured}
    distinct = list(same)
    for key in keys:
        if key not in same:
            same[key] = next((other for other in distinct if _are_alike(key, other)), key)
            distinct += [key] if same[key] is key else []
    numbers = {key: number for number, key in enumerate(dict.fromkeys(map(same.get, keys)))}
    return [numbers[same[key]] for key in keys]


def _are_alike(imported: _Key, other: _Key) -> bool:
    if len(other[0]) > 1 or imported[1] != other[1]:
        return False
    ((ours, _),), ((theirs, _),) = imported[0], other[0]
    return are_nearly_the_same(ours, theirs)
