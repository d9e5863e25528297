"""Searches, knees, walls, multipliers and budgets."""

import random
from statistics import median

import pytest
from pytest import approx
from support import cli

import inferdyno
from inferdyno.decision.saturation import Level, find_knee, find_wall
from inferdyno.decision.search import Trial, next_level

# Requests a second and p95 TTFT of a published RTX 5090 sweep at 4,096 tokens in and 1 out.
SATURATED_AT_ONCE = [
    Level(1, 3.9, 259.4), Level(2, 4.02, 498.7), Level(4, 4.06, 985.4), Level(8, 4.06, 1971),
    Level(16, 4.07, 3927.7), Level(32, 4.07, 7847.7), Level(64, 4.07, 15701),
]  # fmt: skip


def closed_loop(throughputs, rng=None):
    noisy = {load: x * (rng.gauss(1, 0.025) if rng else 1) for load, x in throughputs.items()}
    return [Level(load, x, load / x) for load, x in noisy.items()]


def test_a_server_that_is_saturated_at_once():
    assert (find_knee(SATURATED_AT_ONCE), find_wall(SATURATED_AT_ONCE)) == (1, 1)


def test_the_wall_is_found_through_noise_and_is_not_imagined():
    flat, rising = {16: 1, 32: 2, 64: 3.95, 128: 4.12}, {16: 1, 32: 2, 64: 4.05, 128: 8.19}
    rng = random.Random(0)
    assert find_wall(closed_loop(flat)) == find_knee(closed_loop(flat)) == 64
    assert sum(find_wall(closed_loop(flat, rng)) == 64 for _ in range(200)) >= 196
    assert not any(find_wall(closed_loop(rising, rng)) for _ in range(200))
    assert find_knee(closed_loop(rising)) is None


def test_the_knee_comes_where_gains_fade_and_the_wall_where_they_end():
    levels = closed_loop({1: 100, 2: 195, 4: 360, 8: 470, 16: 570, 32: 580, 64: 575})
    assert (find_knee(levels), find_wall(levels)) == (4, 16)


def test_dropped_requests_are_a_wall_unless_higher_loads_had_none():
    *served, top = closed_loop({1: 1, 2: 2, 4: 4, 8: 8})
    assert find_wall([*served, top._replace(failed_share=0.2)]) == 4
    assert find_wall([served[0]._replace(failed_share=0.2), *served[1:], top]) is None


CURVES = {
    "queueing": lambda level, best: max(0.1, level / (best + 0.5)),
    "gradual": lambda level, best: 0.5 + 0.5 * level / (best + 0.5),
    "cliff": lambda level, best: 0.3 if level <= best else 50,
}


@pytest.mark.parametrize("curve", CURVES)
@pytest.mark.parametrize("whole", [True, False])
def test_a_search_closes_in_within_about_eight_steps(curve, whole):
    steps = []
    for best in (1, 2, 3, 7, 12, 20, 47, 64, 100, 181, 333, 700):
        trials = []
        while level := next_level(trials, whole, 1024):
            pressure = CURVES[curve](level, best if whole else best - 0.5 * (curve != "cliff"))
            trials.append(Trial(level, pressure <= 1, pressure))
        assert 0.9 * best <= max(t.level for t in trials if t.sustained) <= best
        steps.append(len(trials))
    assert (median(steps) <= 8 + (curve == "cliff"), max(steps) <= 10) == (True, True), steps


@pytest.mark.parametrize(("sustained", "last"), [(True, 100), (False, 1)])
def test_a_search_ends_at_its_bounds(sustained, last):
    trials = []
    while level := next_level(trials, True, 100):
        trials.append(Trial(level, sustained, None))
    assert trials[-1].level == last


def test_a_search_finds_the_slots_of_a_real_server_and_resumes(engines):
    loads = {"search": "concurrency", "requests": 1, "warmup": 0}
    study = engines.study(
        {"a": engines.deployment(slots=6, ttft_s=0.4)}, loads=loads, slo={"ttft_p99": "600ms"}
    )
    report = inferdyno.run(study, "run")
    assert (report.curves[0].capacity, len(report.cells) <= 8) == ("c=6", True)
    assert report.recommendation.standings[0].best_cells == ["chat cold c=6"]
    before = engines.measured_requests()
    assert "meets the targets up to c=6" in cli("run", study, "--out", "run").stdout
    assert engines.measured_requests() == before


def test_a_search_for_a_rate(serve):
    options = {
        "arrivals": "constant",
        "duration": "1s",
        "output_tokens": 1,
        "warmup": 0,
        "search_limit": 30,
    }
    report = inferdyno.bench(
        serve(slots=1, ttft_s=0.1).url, search="rate", slo={"ttft_p90": 0.2}, **options
    )
    assert 6 < float(report.curves[0].capacity.partition("/")[0]) < 12


def test_multipliers_against_a_chosen_baseline(engines):
    deployments = {
        "wide": engines.deployment(ttft_s=0.2),
        "narrow": engines.deployment(ttft_s=0.2, slots=2),
    }
    loads = {"concurrency": [1, 2, 4], "requests": [3, 6, 12], "warmup": 0}
    wide, narrow = inferdyno.run(
        engines.study(deployments, loads=loads, baseline="wide@2"), "run"
    ).curves
    assert [point.multiplier for point in wide.points] == approx([0.5, 1, 2], rel=0.2)
    assert [point.multiplier for point in narrow.points] == approx([0.5, 1, 1], rel=0.2)
    assert (wide.wall, narrow.wall) == (None, "c=2")
    assert inferdyno.report("run", baseline="narrow").curves[1].points[0].multiplier == 1


@pytest.mark.parametrize("budget", [{"time": "3s"}, {"usd": 0.03}])
def test_a_budget_stops_a_study_cleanly_and_it_resumes(engines, budget):
    deployments = {name: engines.deployment(price=36, ttft_s=0.25) for name in ("a", "b")}
    loads = {"concurrency": [2, 1], "requests": [2, 12], "warmup": 0}
    done = cli("run", engines.study(deployments, loads=loads, budget=budget), "--out", "run")
    assert (done.returncode, "ran out" in done.stdout, engines.processes()) == (1, True, [])
    assert "b: 2 of its cells were not measured" in done.stdout
    report = inferdyno.run(engines.study(deployments, loads=loads), "run")
    assert [cell.requests.ok for cell in report.cells] == [2, 12] * 2
