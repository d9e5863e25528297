"""Each definition of docs/metrics.md, on samples whose figures can be worked out by hand."""

import numpy as np
import pytest
from pytest import approx
from support import cell_with, request, summary_of

from inferdyno.metrics.columns import to_columns
from inferdyno.metrics.summary import summarize_repeats
from inferdyno.stats import lot_of, ratio, t_95


def test_one_request():
    summary = summary_of([request(ttft_ms=200, tokens=20, cached_tokens=28, finished_us=395_000)])
    assert (summary.ttft_ms.mean, summary.tpot_ms.mean, summary.e2e_ms.mean) == (200, 10, 395)
    assert (summary.itl_ms.mean, summary.decode_tokens_per_s.mean) == (10, 100)
    assert summary.prefill_tokens_per_s.mean == 100 / 0.2


def test_percentiles_interpolate_linearly():
    ttft = summary_of([request(ttft_ms=ms) for ms in (100, 200, 400)]).ttft_ms
    assert (ttft.p50, ttft.p90, ttft.p95, ttft.p99) == approx((200, 360, 380, 396))


def test_undefined_is_none():
    assert summary_of([request(tokens=1)]).tpot_ms is None
    assert summary_of([request()], concurrency=2).prefill_tokens_per_s is None
    assert summary_of([request()], cache="warm", concurrency=1).prefill_tokens_per_s is None
    nothing = summary_of([])
    assert (nothing.ttft_ms, nothing.requests_per_s, nothing.steady) == (None, None, None)


def test_a_failure_takes_time_and_gives_nothing():
    summary = summary_of([request(), request(sent_ms=200, ttft_ms=200, error="disconnected")])
    assert (summary.output_tokens, summary.ttft_ms.p99, summary.itl_requests) == (11, 100, 1)
    rates = summary.output_tokens_per_s, summary.requests_per_s, summary.input_tokens_per_s
    assert rates == (11 / 0.5, 1 / 0.5, 128 / 0.5)


def test_steady_state_leaves_out_the_draining():
    # Two slots send 11 tokens every 200 ms, and then one straggler takes a minute.
    waves = [request(sent_ms=200 * (n // 2)) for n in range(40)]
    summary = summary_of([*waves, request(sent_ms=4000, ttft_ms=60_000)], concurrency=2)
    assert summary.output_tokens_per_s < 10
    assert (summary.steady.output_tokens_per_s, summary.steady.requests_per_s) == approx((110, 10))


def test_targets_count_from_the_due_time():
    # Ten a second are due, one runs at a time, and each takes 500 ms.
    queue = [request(sent_ms=500 * n, ttft_ms=400, due_us=100_000 * n) for n in range(10)]
    summary = summary_of(queue, {"e2e_p50": 1.0}, rate=10, max_concurrency=1)
    assert (summary.e2e_ms.mean, summary.e2e_from_due_ms.mean) == (500, 500 + 1800)
    assert (summary.achieved.scheduled_rate, summary.achieved.rate) == approx((10, 2))
    assert (summary.slo[0].met, summary.goodput.requests) == (False, 2)


def test_a_failure_misses_its_target():
    samples = [request() for _ in range(9)] + [request(ttft_ms=1, error="http_429")]
    summary = summary_of(samples, {"ttft_p50": 1.0, "ttft_p95": 1.0, "ttft_mean": 1.0})
    assert [(each.met, each.measured_ms) for each in summary.slo] == [
        (True, 100), (False, None), (False, None),
    ]  # fmt: skip
    assert summary.goodput.requests == 9


def test_a_tpot_target_holds_for_one_token_and_not_for_a_buffered_stream():
    assert summary_of([request(tokens=1)], {"tpot_p95": 0.03}).slo[0].met
    assert not summary_of([request(gap_ms=0, gaps_us=[])], {"tpot_p95": 0.03}).slo[0].met


@pytest.mark.parametrize("longest_us", [9, 900, 99_999_999, 4_000_000_000])
def test_itl_is_that_of_every_gap_of_the_successes_however_long(longest_us):
    rng = np.random.default_rng(0)
    gaps = [(longest_us ** rng.random(n % 7 * 9) - 1).astype(int).tolist() for n in range(200)]
    samples = [
        request(n, gaps_us=own, error=None if n % 5 else "timeout") for n, own in enumerate(gaps)
    ]
    columns = to_columns([samples[:1], [], samples[1:120], samples[120:]])
    assert columns.arrivals.tolist() == [len(own) + 1 for own in gaps]
    every = [gap / 1000 for n, own in enumerate(gaps) if n % 5 for gap in own]
    itl = summarize_repeats([columns], cell_with(), {}).itl_ms
    expected = np.mean(every), *np.percentile(every, [50, 90, 95, 99])
    assert (itl.mean, itl.p50, itl.p90, itl.p95, itl.p99) == approx(expected, rel=1e-12)


def test_a_gap_across_a_step_back_of_the_clock_counts_as_none():
    assert summary_of([request(gaps_us=[-5, 2000])]).itl_ms.mean == 1


def test_itl_comes_from_a_fair_draw_when_streams_were_skimmed():
    # Early requests were all read token by token, and must not outweigh the later, slower ones.
    samples = [request(n, gap_ms=10) for n in range(500)]
    samples += [
        request(n, gap_ms=30, **({"skimmed": True, "gaps_us": []} if lot_of(n) > 0.1 else {}))
        for n in range(500, 1000)
    ]
    summary = summary_of(samples)
    assert (summary.itl_ms.mean, summary.itl_requests) == approx((20, 100), rel=0.03)
    assert (summary.tpot_ms.mean, summary.warnings) == (20, [])


@pytest.mark.parametrize("slots", [1, 8])
def test_equal_servers_are_called_a_tie_about_95_times_in_100(slots):
    """Each wave has a speed of its own, so its requests are wholly correlated."""
    rng = np.random.default_rng(slots)

    def throughput():
        lengths = rng.normal(1000, 100, 6)
        starts = np.cumsum(lengths) - lengths
        waves = [request(0, s, ms - 100) for s, ms in zip(starts, lengths, strict=True)] * slots
        return summary_of(waves, concurrency=slots).intervals["output_tokens_per_s"]

    ties = sum(ratio(throughput(), throughput()).verdict == "tie" for _ in range(200))
    assert 180 <= ties <= 199


def test_a_target_is_not_met_on_the_few_requests_that_could_be_measured():
    samples = [request(gap_ms=0, gaps_us=[])] * 98 + [request()] * 2
    assert not summary_of(samples, {"tpot_p50": 0.03}).slo[0].met


def test_a_worker_that_runs_out_first_ends_the_full_load():
    quick = [request(n, 200 * n) for n in range(5)]
    slow = [request(n, 900 * n, ttft_ms=800, worker=1) for n in range(5)]
    assert summary_of(quick + slow, concurrency=2).achieved.mean_concurrency == 2


@pytest.mark.parametrize(
    ("freedom", "t"), [(1, 12.706), (4, 2.776), (5, 2.571), (10, 2.228), (120, 1.980)]
)
def test_students_t(freedom, t):
    assert t_95(freedom) == approx(t, rel=0.001)


@pytest.mark.parametrize(("count", "thin"), [(4, 4), (28, 3), (58, 2), (59, 1), (299, 0)])
def test_a_percentile_with_too_few_samples_says_so(count, thin):
    assert summary_of([request()] * count).too_few_for == ["p50", "p90", "p95", "p99"][4 - thin :]


def test_repeats_give_intervals_that_allow_for_a_whole_repeat_being_slow():
    rng, covered = np.random.default_rng(3), 0
    for _ in range(200):
        repeats = [
            to_columns([[request(n, 500 * (n // 4), rng.normal(mean, 2)) for n in range(16)]])
            for mean in rng.normal(300, 20, 5)
        ]
        summary = summarize_repeats(repeats, cell_with(concurrency=4), {})
        low, high = summary.intervals["ttft_ms"].interval
        covered += low < 300 < high
    assert 182 <= covered <= 198
    assert (summary.requests.ok, summary.seconds) == (80, approx(5 * 1.9, rel=0.03))


def test_a_queue_that_keeps_growing_is_noticed():
    def at_ten_a_second(extra_ms):
        samples = [request(n, 100 * n, 50 + extra_ms * n, due_us=100_000 * n) for n in range(100)]
        return summary_of(samples, rate=10).achieved.queue_growing

    assert (at_ten_a_second(0), at_ten_a_second(20)) == (False, True)


def test_the_first_wave_is_part_of_a_whole_cells_figure_and_not_its_error():
    waves = [request(0, 1000 * n, 900 if n == 0 else 100 + n % 2) for n in range(5)] * 4
    estimate = summary_of(waves, concurrency=4).intervals["ttft_ms"]
    assert (estimate.value, estimate.relative_error < 0.01) == (approx(260.4), True)
