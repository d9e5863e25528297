from support import cell_with, request, summary_of

from inferdyno.decision.gate import Gate
from inferdyno.decision.recommend import recommend
from inferdyno.records import CellRecord, Check, StoredFile
from inferdyno.results import DeploymentResult, _cell_result
from inferdyno.spec import Deployment, Price

FAILED = Check(name="no_failures", verdict="fail", reason="3 requests failed")


def candidate(name, ttft_ms, price=None, slo=None, checks=(), jitter_ms=0, waves=8, error=None):
    """`ttft_ms` is by concurrency. A request gives 11 tokens in its TTFT and 100 ms."""
    spec, cells, file = (
        Deployment(price=price and Price(usd_per_hour=price)),
        [],
        StoredFile(path=""),
    )
    for slots, ttft in ttft_ms.items():
        samples, sent = [], 0
        for wave in range(waves):
            samples += [request(0, sent, ttft + jitter_ms * (-1) ** wave)] * slots
            sent = samples[-1].ended_us / 1000
        record = CellRecord(
            cell=cell_with(concurrency=slots),
            fingerprint="",
            launch=0,
            started="",
            samples=file,
            unmeasured=file,
        )
        cells.append(
            _cell_result(
                None,
                name,
                spec,
                [record],
                summary_of(samples, slo, concurrency=slots),
                list(checks),
            )
        )
    return DeploymentResult(name=name, spec=spec, launches=[], skipped=[], error=error), cells


def choose(*candidates):
    return recommend(
        [each for each, _ in candidates],
        [c for _, cells in candidates for c in cells],
        {each.name: Gate("unchanged", "") for each, _ in candidates},
    )


def test_the_cheapest_wins_and_the_fastest_is_named():
    advice = choose(candidate("big", {1: 10}, price=9), candidate("small", {1: 120}, price=1.8))
    assert (advice.deployments, advice.basis) == (["small"], "cost")
    assert "50.0 output tokens/s at $10.00 a million" in advice.reasons[0]
    assert "2.50 times the tokens a dollar of big" in advice.reasons[1]
    assert advice.reasons[2] == "The highest throughput is that of big: 100.0 output tokens/s."


def test_each_is_judged_at_its_best_load_within_the_targets():
    levels = {"batcher": {1: 100, 8: 900}, "steady": {1: 50, 8: 1400}}
    assert choose(*(candidate(n, ms) for n, ms in levels.items())).deployments == ["batcher"]
    strict = [candidate(n, ms, slo={"ttft_p95": 0.5}) for n, ms in levels.items()]
    assert choose(*strict).deployments == ["steady"]


def test_noise_is_a_tie():
    advice = choose(
        candidate("a", {1: 400}, jitter_ms=100), candidate("b", {1: 430}, jitter_ms=100)
    )
    assert advice.headline == "A tie between a and b for the highest throughput."


def test_too_few_requests_give_no_interval_and_say_so():
    advice = choose(candidate("a", {1: 400}, waves=1), candidate("b", {1: 405}, waves=1))
    assert (advice.deployments, "cannot tell" in advice.reasons[1]) == (["a", "b"], True)


def test_a_lead_without_an_interval_is_not_called_a_win():
    advice = choose(candidate("a", {1: 100}, waves=1), candidate("b", {1: 900}, waves=1))
    assert advice.headline.endswith("on too few requests to tell.")


def test_unpriced_is_not_free():
    advice = choose(candidate("unpriced", {1: 10}), candidate("priced", {1: 900}, price=5))
    assert advice.deployments == ["priced"]
    assert "Not ranked by cost, for want of a price: unpriced." in advice.caveats


def test_when_nothing_qualifies_each_has_its_reason():
    advice = choose(
        candidate("slow", {1: 900}, slo={"ttft_p95": 0.5}),
        candidate("flaky", {1: 10}, checks=[FAILED]),
        candidate("dead", {1: 10}, error="the engine exited\nlog"),
    )
    assert (advice.deployments, advice.headline) == ([], "Nothing qualifies.")
    assert "ttft_p95 is 900.0 ms against 500 ms" in advice.excluded["slow"]
    assert "3 requests failed" in advice.excluded["flaky"]
    assert advice.excluded["dead"] == "the engine exited"


def test_only_loads_that_all_ran_are_compared():
    assert choose(candidate("a", {1: 200, 64: 200}), candidate("b", {1: 100})).deployments == ["b"]
    assert choose(candidate("a", {4: 200}), candidate("b", {1: 100})).deployments == []
