"""The planner's constants, fitted anew to a user's own runs."""

from collections.abc import Iterator

from msgspec.structs import replace

from inferdyno.decision.limits import mean_lengths, reuses_prompts, setup_and_speculation
from inferdyno.errors import InputError
from inferdyno.planner.constants import Fit, shipped
from inferdyno.planner.fitting import Observation, fit
from inferdyno.planner.setup import Traffic
from inferdyno.reporting.model import Report, report
from inferdyno.results.finding import Paths

# Another engine may spend several times as long on a layer. It cannot read memory much faster.
_OF_THE_SOFTWARE = (
    "attention_compute", "activation_bytes", "layer_us", "launch_us", "sequence_us", "request_ms",
    "tokenize_us", "company", "expert_bandwidth", "expert_compute", "router_us",
)  # fmt: skip
_DOUBT = 0.5
_MOST_CELLS = 200
# The cells of one run share their errors, so together they count for this many at most.
_INDEPENDENT_CELLS = 4


def calibrated(runs: Paths) -> Fit:
    seen = list(_observations(report(runs)))
    if not seen:
        raise InputError(
            "--calibrate: no cell will do. It takes eligible, cold cells at a concurrency, without"
            " speculation, of a model whose config.json the run holds, on a catalogued accelerator"
        )
    seen = seen[:: 1 + len(seen) // _MOST_CELLS]
    seen = [replace(each, weight=min(1, _INDEPENDENT_CELLS / len(seen))) for each in seen]
    known = shipped()
    return replace(
        known,
        constants=fit(seen, known.constants, _DOUBT, _OF_THE_SOFTWARE, robust=False),
        accelerators=sorted({*known.accelerators, *(o.setup.accelerator.name for o in seen)}),
    )


def _observations(measured: Report) -> Iterator[Observation]:
    flagged = {each.deployment for each in measured.limits if each.impossible}
    setups = {each.name: setup_and_speculation(each) for each in measured.deployments}
    for result in measured.cells:
        (setup, speculative), load = setups[result.deployment], result.cell.load
        prompt, answer = mean_lengths(result)
        if not (setup and load.concurrency and prompt and answer and result.eligible):
            continue
        if speculative or load.ramp or reuses_prompts(result) or result.deployment in flagged:
            continue
        means = {"ttft_s": result.ttft_ms, "tpot_s": result.tpot_ms if answer > 1 else None}
        means["e2e_s"] = result.e2e_ms
        figures = {name: own.mean / 1e3 for name, own in means.items() if own and own.mean}
        waves = max(
            1, (result.requests.ok or 10 * load.concurrency) / result.repeats / load.concurrency
        )
        if figures:
            yield Observation(setup, (Traffic(prompt, answer, load.concurrency, waves),), figures)
