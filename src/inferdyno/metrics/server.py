"""A cell as the server's own metrics saw it."""

from itertools import pairwise
from statistics import fmean

import msgspec

from inferdyno.records import Reading, ServerReading
from inferdyno.stats import quotient

_COUNTERS = (
    "requests", "input_tokens", "computed_tokens", "cached_tokens", "output_tokens", "preemptions",
    "drafted_tokens", "accepted_tokens",
)  # fmt: skip
# SGLang can list one scheduler's requests again for each of its GPUs, and for each priority.
REPEATING_LABELS = ("tp_rank", "pp_rank", "moe_ep_rank", "priority")


class Gauge(msgspec.Struct, frozen=True):
    mean: float
    peak: float


class ServerFigures(msgspec.Struct, frozen=True, kw_only=True):
    """None for what the engine does not publish, or what no reading caught."""

    running: Gauge | None
    waiting: Gauge | None
    kv_used: Gauge | None
    # What each counter gained.
    requests: int | None = None
    input_tokens: int | None = None
    computed_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    preemptions: int | None = None
    drafted_tokens: int | None = None
    accepted_tokens: int | None = None
    prefix_hit_share: float | None
    speculation_acceptance: float | None
    # False if the readings came from several replicas, or the server restarted.
    one_process: bool


def server_figures(repeats: list[list[Reading]]) -> ServerFigures | None:
    runs = [[each for each in run if isinstance(each, ServerReading)] for run in repeats]
    if not any(runs):
        return None
    during = [each for run in runs for each in run if each.moment == "during"]
    one_process = all(map(_is_one_process, runs))
    gained = {name: _gained(runs, name) if one_process else None for name in _COUNTERS}
    # The gauge stands at 0 without speculation, and until its first update.
    of_late = [each.acceptance for each in during if each.acceptance]
    acceptance = quotient(gained["accepted_tokens"], gained["drafted_tokens"])
    cached, computed = gained["cached_tokens"], gained["computed_tokens"]
    # llama.cpp counts the two parts of the prompts, and not the whole.
    prompt_tokens = gained["input_tokens"] or (
        None if computed is None else computed + (cached or 0)
    )
    return ServerFigures(
        running=gauge_of([each.running for each in during]),
        waiting=gauge_of([each.waiting for each in during]),
        kv_used=gauge_of([each.kv_used for each in during]),
        **gained,
        prefix_hit_share=quotient(cached, prompt_tokens),
        speculation_acceptance=fmean(of_late) if of_late and acceptance is None else acceptance,
        one_process=one_process,
    )


def _is_one_process(run: list[ServerReading]) -> bool:
    counts = ([v for each in run if (v := getattr(each, name)) is not None] for name in _COUNTERS)
    rising = all(a <= b for values in counts for a, b in pairwise(values))
    return rising and len({each.process_started for each in run}) <= 1


def _gained(runs: list[list[ServerReading]], name: str) -> int | None:
    total = 0.0
    for run in runs:
        if not run or (run[0].moment, run[-1].moment) != ("before", "after"):
            return None
        if (last := getattr(run[-1], name)) is None:
            return None
        # A counter may not be listed until it has counted something.
        total += last - (getattr(run[0], name) or 0)
    return round(total)


def gauge_of(values: list[float | None]) -> Gauge | None:
    known = [value for value in values if value is not None]
    return Gauge(fmean(known), max(known)) if known else None
