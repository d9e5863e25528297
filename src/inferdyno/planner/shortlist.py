"""The catalogue's accelerators, ranked for one model and workload."""

import math
from collections.abc import Callable, Iterable

import msgspec
from msgspec.structs import replace

from inferdyno.catalog.accelerators import accelerators
from inferdyno.planner.prediction import Prediction
from inferdyno.planner.setup import Setup


class Shortlist(msgspec.Struct, frozen=True):
    # The cheapest token first.
    priced: list[Prediction]
    # The most tokens/s for each accelerator first.
    unpriced: list[Prediction]
    excluded: dict[str, str]


def shortlist(
    setup: Setup, counts: Iterable[int], predict: Callable[[Setup], Prediction]
) -> Shortlist:
    """Each kind appears once, with the count that serves best."""
    counts = [each for each in counts if setup.model.splits_among(each)]
    qualified, excluded = [], {}
    for name, chip in accelerators().items():
        tried = [predict(replace(setup, accelerator=chip, tensor_parallel=n)) for n in counts]
        if sound := [each for each in tried if not each.why_not]:
            qualified.append(min(sound, key=_rank))
        else:
            excluded[name] = f"with {tried[-1].tensor_parallel}, {tried[-1].why_not}"
    qualified.sort(key=_rank)
    priced = [each for each in qualified if each.tariff]
    return Shortlist(priced, qualified[len(priced) :], excluded)


def _rank(prediction: Prediction) -> tuple[float, float]:
    tokens_each = (prediction.output_tokens_per_s or 0) / prediction.tensor_parallel
    return prediction.usd_per_million_output_tokens or math.inf, -tokens_each
