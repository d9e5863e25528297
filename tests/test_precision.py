"""A precision target saves requests, and its intervals stay honest."""

from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from support import cell_with, request, stored_samples, summary_of

import inferdyno
from inferdyno import Deployment, Shape, Study, Sweep, Workload
from inferdyno.measuring.precision import Scatter, Stopper
from inferdyno.metrics.columns import to_columns
from inferdyno.metrics.intervals import estimate_figures
from inferdyno.metrics.summary import with_shared_ttft
from inferdyno.stats import weighted_mean


def run_until_precise(rng, noise, slots, slo=None):
    """As a worker would: a wave has gone out before the parent hears of the one before it."""
    cell = replace(cell_with(concurrency=slots, requests=400 * slots), precision=0.03)
    stopper, samples, sent_ms = Stopper(cell, slo or {}, Scatter()), [], 0
    while len(samples) < (stopper.limit or cell.load.requests):
        stopper.add(samples[-slots:])
        samples += [request(0, sent_ms, 500 * rng.lognormal(-(noise**2) / 2, noise))] * slots
        sent_ms = samples[-1].ended_us / 1000
    return samples


@pytest.mark.parametrize("noise", [0.01, 0.04, 0.08])
def test_stopping_early_keeps_the_intervals_honest(noise):
    rng, covered, margins = np.random.default_rng(7), 0, []
    for trial in range(150):
        slots = 1 + trial % 2
        samples = to_columns([run_until_precise(rng, noise, slots)])
        estimate = estimate_figures(samples, slots)["ttft_ms"]
        covered += estimate.interval[0] < 500 < estimate.interval[1]
        margins.append(estimate.interval[1] / estimate.value - 1)
    assert covered >= 135
    assert np.median(margins) < 0.031


def test_a_figure_near_its_limit_gets_the_samples_that_its_percentile_needs():
    rng = np.random.default_rng(0)
    assert len(run_until_precise(rng, 0.001, 1, {"ttft_p95": 5.0})) == 6
    assert len(run_until_precise(rng, 0.001, 1, {"ttft_p95": 0.52})) == 59


def test_cells_that_measure_the_same_thing_share_samples(serve):
    groups = {"small": Shape(input_tokens=40), "large": Shape(input_tokens=80)}
    same = Workload(groups=groups, output_tokens=20)
    study = Study(
        workloads={"decode": same, "again": same},
        loads=(Sweep(requests=(50,), warmup=0),),
        precision=0.2,
        deployments={"a": Deployment(url=serve(ttft_s=0.05, gap_s=0.005).url)},
    )
    report = inferdyno.run(study, "run")
    first, second, twin, _, first_token, _ = report.cells
    assert 50 > first.requests.ok > second.requests.ok >= 2
    assert (twin.shared_with, twin.tpot_ms) == ("decode small cold c=1", first.tpot_ms)
    assert first_token.cell.label == "decode first token small cold c=1"
    assert first.ttft_requests in (first.requests.ok + first_token.requests.ok, first.requests.ok)
    assert first_token.ttft_requests == first_token.requests.ok
    assert len(stored_samples("run")) == sum(
        c.requests.ok for c in report.cells if not c.shared_with
    )
    assert inferdyno.report("run") == report
    assert not [p for p in inferdyno.verify("run").problems if "samples of" in p]


@pytest.mark.parametrize(
    ("other_ms", "count", "requests"), [(100, 20, 26), (110, 20, 6), (200, 2, 6)]
)
def test_ttft_is_shared_only_between_cells_that_agree(other_ms, count, requests):

    own = [request(n, 300 * n, 100 + n % 2) for n in range(6)]
    others = [request(n, 300 * n, other_ms + n % 2, tokens=1) for n in range(count)]
    pooled = with_shared_ttft(
        summary_of(own), [to_columns([own])], [to_columns([others])], cell_with(), {}
    )
    assert (pooled.ttft_requests, pooled.requests.ok, pooled.tpot_ms.mean) == (requests, 6, 10)


def test_the_start_of_a_file_is_no_fair_draw_of_it(serve):
    Path("p.txt").write_text("a short question\n" * 30)
    report = inferdyno.bench(
        serve().url, prompts="p.txt", requests=30, output_tokens=2, precision=0.9
    )
    assert report.cells[0].requests.ok == 30


def test_the_mean_over_groups_that_borrow_their_scatter_holds_the_truth():
    """A warm TTFT that varies by 10%, over six prompt groups."""
    rng, covered = np.random.default_rng(11), 0
    cell = replace(cell_with(concurrency=1, requests=50), precision=0.03, groups=6)
    for _ in range(100):
        scatter, means = Scatter(), []
        for _ in range(cell.groups):
            stopper, samples = Stopper(cell, {}, scatter), []
            while len(samples) < min(50, stopper.limit or 50):
                stopper.add(samples[-1:])
                samples.append(
                    request(0, 200 * len(samples), 90 * rng.lognormal(-0.005, 0.1), tokens=1)
                )
            scatter = stopper.scatter
            means.append((1, estimate_figures(to_columns([samples]), 1)["ttft_ms"]))
        low, high = weighted_mean(means).interval
        covered += low < 90 < high
    assert covered >= 90
