"""Ranking, picks, frontiers and explanations, on runs with chosen timings."""

import itertools
import random

import numpy as np
import pytest
from made_up import FAILED, add_workload, deployment, write_run

import inferdyno
from inferdyno.records import Weights
from inferdyno.reporting.sections.ranking import one_user
from inferdyno.stats import PERCENTILE_SHARES, describe, pooled_quantiles

_folders = itertools.count()


def report_on(slo=None, **deployments):
    return inferdyno.report(write_run(f"run{next(_folders)}", deployments, slo))


def choose(slo=None, **deployments):
    return report_on(slo, **deployments).recommendation


def on(kind, count=1, **settings):
    return {"hardware": {"accelerator": kind, "accelerators": count}, "settings": settings}


def efficient(report, latency="ttft_p95", merit="output_tokens_per_s"):
    [frontier] = [f for f in report.frontiers if (f.latency, f.merit) == (latency, merit)]
    return [f"{mark.deployment} {mark.load}" for mark in frontier.marks if mark.efficient]


def test_the_cheapest_wins_and_the_fastest_is_named():
    advice = choose(big=deployment({1: 10}, price=9), small=deployment({1: 120}, price=1.8))
    cheapest, leader = advice.picks
    assert (advice.deployments, advice.basis, leader.deployment) == (["small"], "cost", "big")
    assert "50.0 output tokens/s at $10.00 a million" in cheapest.reasons[0]
    assert "2.50 times the tokens a dollar of big" in cheapest.reasons[1]
    assert "2.00 times the throughput of small" in leader.reasons[1]


def test_the_best_on_one_accelerator_of_each_kind_is_named():
    advice = choose(
        four=deployment({1: 10}, spec=on("h100-sxm", 4)),
        one=deployment({1: 100}, spec=on("NVIDIA H100 80GB HBM3")),
        slower=deployment({1: 200}, spec=on("h100-sxm")),
        small=deployment({1: 900}, spec=on("L40S")),
    )
    picks = [(each.role, each.accelerator, each.deployment) for each in advice.picks]
    assert picks == [
        ("leader", None, "four"),
        ("single", "h100-sxm", "one"),
        ("single", "l40s", "small"),
    ]


def test_each_is_judged_at_its_best_load_within_the_targets():
    both = {"batcher": deployment({1: 100, 8: 900}), "steady": deployment({1: 50, 8: 1400})}
    assert choose(**both).deployments == ["batcher"]
    assert choose({"ttft_p95": 0.5}, **both).deployments == ["steady"]


def test_noise_is_a_tie():
    advice = choose(a=deployment({1: 400}, jitter_ms=100), b=deployment({1: 430}, jitter_ms=100))
    assert advice.headline == "A tie between a and b for the highest throughput."
    assert advice.picks[0].preferred_for is None


@pytest.mark.parametrize(("slower_ms", "caveats"), [(430, 0), (600, 1)])
def test_a_tie_that_only_wide_intervals_make_says_so(slower_ms, caveats):
    a, b = (deployment({1: ms}, jitter_ms=350, waves=4) for ms in (400, slower_ms))
    pick = choose(a=a, b=b).picks[0]
    assert pick.tied_with == ["b"]
    assert sum("intervals are wide" in each for each in pick.caveats) == caveats


def test_of_those_that_tie_the_one_that_needs_no_check_comes_first():
    fp8 = deployment({1: 400}, jitter_ms=100, spec={"settings": {"kv_cache": "fp8"}})
    advice = choose(fp8=fp8, plain=deployment({1: 430}, jitter_ms=100))
    assert (advice.deployments, advice.unverified) == (["plain", "fp8"], ["fp8"])


@pytest.mark.parametrize(
    "spec", [{"model": "org/m-AWQ"}, {"model": "m.Q4_K_M.gguf"}, {"args": ["--quantization=fp8"]}]
)
def test_what_is_quantized_is_in_doubt_though_it_comes_first(spec):
    advice = choose(small=deployment({1: 100}, spec=spec), plain=deployment({1: 400}))
    assert advice.headline.startswith("Ship small (quality unverified)")


@pytest.mark.parametrize(
    ("spec", "then", "now"),
    [
        ({}, {"engine_version": "0.9"}, {"engine_version": "0.11"}),
        ({}, *({"weights": [Weights(name="m", revision=each)]} for each in ("abc", "def"))),
        ({"engine": None, "url": "http://restarted"}, {}, {}),
    ],
)
def test_one_study_may_compute_something_else_when_it_is_run_again(spec, then, now):
    for name, seen in (("a", then), ("b", now), ("c", then)):
        write_run(f"runs/{name}", {name: deployment({1: 100}, spec=spec, seen=seen)})
    statuses = [gate.status for gate in inferdyno.report("runs").gates.values()]
    assert statuses == ["baseline", "unverified", "unverified" if spec else "unchanged"]


def test_a_search_for_other_targets_settles_nothing():
    searches = {
        "batcher": deployment({4: 190, 5: 201, 12: 210}, search="concurrency"),
        "snappy": deployment({4: 20, 12: 60, 30: 199, 31: 900}, search="concurrency"),
    }
    run = write_run("run", searches, {"ttft_p95": 0.2})
    assert inferdyno.report(run).recommendation.headline.startswith("Ship snappy")
    looser = inferdyno.report(run, slo={"ttft_p95": 0.5}).recommendation
    assert looser.headline.startswith("No clear choice: snappy")
    assert "the search of batcher" in looser.headline


def test_one_users_figures_are_not_filled_in_from_another_workload():
    both = {"a": deployment({1: 100, 4: 100}), "b": deployment({4: 100})}
    short = {name: deployment({1: 100}, tokens=1) for name in both}
    run = add_workload(write_run("run", both), "first-token", short, ranked=False)
    table = one_user(inferdyno.report(run))
    assert [row.cells[table.headings.index("E2E, ms")] for row in table.rows] == ["200", "-"]


def test_without_an_interval_two_percent_is_noise_and_a_lead_is_no_proof():
    close = choose(a=deployment({1: 400}, waves=1), b=deployment({1: 405}, waves=1))
    assert (close.deployments, "no interval" in close.picks[0].reasons[1]) == (["a", "b"], True)
    apart = choose(a=deployment({1: 100}, waves=1), b=deployment({1: 900}, waves=1))
    assert apart.headline.startswith("a leads") and "no interval" in apart.headline


def test_unpriced_is_not_free():
    advice = choose(unpriced=deployment({1: 10}), priced=deployment({1: 900}, price=5))
    assert advice.deployments == ["priced"]
    assert "Not ranked by cost, for want of a price: unpriced." in advice.caveats


def test_when_nothing_qualifies_each_has_its_reason():
    advice = choose(
        {"ttft_p95": 0.5},
        slow=deployment({1: 900}),
        flaky=deployment({1: 10}, checks=[FAILED]),
        dead=deployment({1: 10}, error="the engine exited\nlog"),
    )
    assert (advice.deployments, advice.headline, advice.picks) == ([], "Nothing qualifies.", [])
    assert "ttft_p95 is 900.0 ms against 500 ms" in advice.excluded["slow"]
    assert "3 requests failed" in advice.excluded["flaky"]
    assert advice.excluded["dead"] == "the engine exited"


def test_only_loads_that_all_ran_are_compared_and_a_better_one_is_not_hidden():
    advice = choose(a=deployment({1: 200, 64: 200}), b=deployment({1: 100}))
    assert advice.deployments == ["b"] and advice.headline.startswith("No clear choice: b")
    assert advice.headline.endswith("a does better at chat cold c=64.")
    assert (
        choose(a=deployment({4: 200}), b=deployment({1: 100})).headline == "Nothing can be ranked."
    )


@pytest.mark.parametrize("short", [{}, {"checks": [FAILED]}])
def test_one_short_run_narrows_no_ones_sweep(short):
    sweeps = {"batcher": deployment({1: 200, 32: 200}), "snappy": deployment({1: 50, 32: 9000})}
    advice = choose(smoke=deployment({1: 100}, **short), **sweeps)
    assert (advice.deployments, list(advice.excluded)) == (["batcher"], ["smoke"])


def test_with_a_demand_the_smallest_bill_wins():
    def rented(instance, kind):
        return {"hardware": {"instance": instance, "accelerator": kind, "accelerators": 1}}

    run = write_run("run", {
        "p5": deployment({1: 10}, spec=rented("aws/p5.48xlarge", "h100-sxm")),
        "g6": deployment({1: 400}, spec=rented("aws/g6e.2xlarge", "l40s")),
    })  # fmt: skip
    chosen = [
        inferdyno.report(run, demand=d).recommendation.deployments for d in (None, "2/s", "900/s")
    ]
    assert chosen == [["p5"], ["g6"], ["p5"]]


def test_each_raw_flag_is_a_difference_of_its_own():
    flags = {"args": ["--kv-cache-dtype", "fp8", "--no-async-scheduling"]}
    [found] = choose(a=deployment({1: 9}), b=deployment({1: 9}, spec=flags)).explanations
    assert ([each.after for each in found.differences], found.cause) == (["fp8", "true"], None)


def test_equal_deployments_mostly_share_a_frontier():
    twins = {name: deployment({4: 100}, noise=0.3) for name in "ab"}
    assert sum(len(efficient(report_on(**twins))) == 2 for _ in range(20)) >= 16


@pytest.mark.parametrize("other", [{"cache": "warm"}, {"input_tokens": 130}, {"tokens": 12}])
def test_one_that_ran_another_test_is_not_ranked_with_the_rest(other):
    advice = choose(odd=deployment({1: 1}, **other), a=deployment({1: 100}), b=deployment({1: 200}))
    assert (advice.deployments, list(advice.excluded)) == (["a"], ["odd"])


def test_one_difference_is_named_as_the_cause_and_several_are_not():
    advice = choose(
        base=deployment({1: 400, 2: 400, 8: 400}, spec=on("h100")),
        tp4=deployment({1: 150, 2: 150, 8: 150}, spec=on("h100", 4, tensor_parallel=4)),
        opt=deployment(
            {1: 9, 2: 9, 8: 9}, spec=on("h100", kv_cache="fp8", speculation={"ngram": 5})
        ),
    )
    tp4, opt = advice.explanations
    assert (tp4.against, tp4.cause, opt.against, opt.cause) == ("base", "hardware", "base", None)
    assert [each.what for each in opt.differences] == ["kv_cache", "speculation"]
    rates = {e.test: e.ratio.value for e in tp4.effects if e.figure == "output_tokens_per_s"}
    assert rates == pytest.approx({"chat cold c=1": 2, "chat cold c=8": 2})
    assert advice.differs["tp4"] == {"hardware": "4 × h100"}


def test_nothing_is_blamed_for_what_happens_behind_a_url():
    urls = {n: deployment({1: 9}, spec={"engine": None, "url": f"http://{n}"}) for n in "ab"}
    assert choose(**urls).explanations[0].cause is None


def test_a_frontier_takes_no_gain_that_is_noise_and_no_cell_that_failed():
    report = report_on(
        a=deployment({1: 100, 2: 150, 4: 395, 8: 890}, price=4, waves=1),
        cheap=deployment({1: 300}, price=1, waves=1),
        broken=deployment({8: 1}, price=1, checks=[FAILED]),
    )
    assert efficient(report) == efficient(report, merit="requests_per_s") == ["a c=1", "a c=2"]
    by_cost = efficient(report, merit="usd_per_million_output_tokens")
    assert by_cost == ["a c=1", "a c=2", "cheap c=1"]


def test_a_gain_within_its_interval_is_not_on_the_frontier():
    assert efficient(report_on(a=deployment({1: 400, 2: 800}))) == ["a c=1", "a c=2"]
    assert efficient(report_on(a=deployment({1: 400, 2: 800}, jitter_ms=300))) == ["a c=1"]


def test_no_point_off_a_frontier_clearly_beats_one_on_it():
    rng = random.Random(3)
    levels = [{slots: rng.uniform(50, 900) for slots in (1, 2, 4, 8)} for _ in range(15)]
    report = report_on(**{f"d{n}": deployment(own, waves=1) for n, own in enumerate(levels)})
    marks = report.frontiers[0].marks
    for mark in marks:
        rivals = [m for m in marks if m.latency_ms <= mark.latency_ms and m is not mark]
        if mark.efficient:
            assert all(each.value <= 1.05 * mark.value for each in rivals)
        else:
            near = [m for m in marks if m.efficient and m.latency_ms <= 1.05 * mark.latency_ms]
            assert any(each.value >= mark.value / 1.02 for each in near)


def test_pooled_percentiles_are_those_of_all_the_requests():
    [curve] = report_on(a=deployment({1: 100}, groups={"short": 1, "long": 9}, jitter_ms=10)).curves
    every = [ms + jitter for ms in (100, 900) for jitter in (10, -10) * 4]
    pooled, [point] = describe(np.array(every, float)), curve.points
    for name in ("mean", "p50", "p90", "p95"):
        assert getattr(point.percentiles["ttft_ms"], name) == pytest.approx(getattr(pooled, name))
    assert point.output_tokens_per_s.value == pytest.approx(22 / 1.2)
    assert point.requests_per_s.value == pytest.approx(2 / 1.2)


def test_percentiles_interpolate_as_numpy_does_and_groups_weigh_the_same():
    rng = np.random.default_rng(1)
    for size in (1, 2, 7, 100):
        values = rng.integers(0, 2**32, size).astype(np.uint32)
        expected = np.quantile(values, PERCENTILE_SHARES)
        assert describe(values).p95 == pytest.approx(expected[2])
        assert pooled_quantiles([sorted(values)], PERCENTILE_SHARES) == pytest.approx(expected)
    assert pooled_quantiles([[1.0] * 90, [9.0] * 10], np.array([0.4, 0.6])) == [1, 9]


def test_the_registry_groups_by_build_hardware_and_shape():
    runs = {
        "a": deployment({1: 100}, spec=on("l40s", max_sequences=8)),
        "b": deployment({2: 100}, spec=on("l40s") | {"engine": "sglang"}),
        "c": deployment({1: 100}, spec=on("l40s", 2)),
        "d": deployment({1: 100}, spec=on("l40s") | {"model": "other"}),
        "e": deployment({1: 100}, spec=on("l40s"), tokens=64),
    }
    for name, each in runs.items():
        write_run(f"runs/{name}", {name: each})
    groups = [each.deployments for each in inferdyno.report("runs").groups]
    assert groups == [["a", "b"], ["c"], ["d"], ["e"]]
