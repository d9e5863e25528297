"""Load shapes and limits, against a server that records what it was sent."""

import itertools
import os
import resource
import signal
import sys
import time
from collections import Counter

import psutil
import pytest
from support import cli, stored_samples, strict_json

import inferdyno
from inferdyno.load import clock, loop, poller, skimmer
from inferdyno.load.clock import monotonic_us
from inferdyno.load.connection import Dialer
from inferdyno.load.pacers import slot_openings
from inferdyno.load.reply import ReplyOptions
from inferdyno.load.request import Request
from inferdyno.load.route import route_to
from inferdyno.load.sender import Schedule
from inferdyno.measuring.crew import Crew, Pace
from inferdyno.spec import Client, Load


def run_in_process(server, slots, count, tokens, fixed=True):
    """Without a worker process, so that a test can change what the loop is made of."""
    route = route_to(server.url)
    body = b'{"prompt": "a b", "max_tokens": %d}' % tokens
    message = route.request_head("completions") + b"%d\r\n\r\n%s" % (len(body), body)
    requests = (Request(n, message, "", 2, tokens, fixed) for n in range(count))
    schedule = Schedule(slot_openings(Load(concurrency=slots)), closed=True)
    running, samples = loop.LoadLoop(Dialer(route), ReplyOptions(), requests, schedule, 30), []
    control, writer = os.pipe()
    running.prepare()
    record = running.run(monotonic_us(), samples.extend, control, lambda: None)
    running.close()
    os.close(control)
    os.close(writer)
    return samples, record


def test_two_hundred_users_are_two_hundred_in_flight_and_connections_are_reused(serve):
    server = serve(ttft_s=1.0)
    [cell] = inferdyno.bench(
        server.url, concurrency=200, requests=400, output_tokens=2, warmup=0
    ).cells
    assert server.peak == cell.achieved.peak_concurrency == 200
    assert cell.requests.ok == 400 > len({each.port for each in server.measured})
    assert cell.client.built_late == 0


def test_a_slot_is_refilled_without_waiting_for_the_others(serve):
    report = inferdyno.bench(
        serve(slots=1, ttft_s=0.1).url, concurrency=3, requests=6, output_tokens=2
    )
    samples = stored_samples(report.folders[0])
    assert sorted(s["sent_us"] for s in samples)[3] < sorted(s["ended_us"] for s in samples)[1]


def test_a_duration_stops_the_sending_and_lets_answers_finish(serve):
    report = inferdyno.bench(
        serve(ttft_s=0.3).url, concurrency=2, duration="500ms", output_tokens=2
    )
    samples = stored_samples(report.folders[0])
    assert report.cells[0].requests.ok == len(samples) == 4
    assert max(s["sent_us"] for s in samples) < 500_000 < max(s["ended_us"] for s in samples)


def test_an_open_loop_does_not_wait_for_a_slow_server(serve):
    server = serve(ttft_s=1.0)
    report = inferdyno.bench(
        server.url, rate=50, arrivals="constant", requests=20, output_tokens=2, warmup=0
    )
    samples = stored_samples(report.folders[0])
    assert sorted(s["due_us"] for s in samples) == [20_000 * n for n in range(20)]
    assert all(s["sent_us"] >= s["due_us"] for s in samples)
    assert server.peak == 20


def test_waiting_for_the_clients_own_cap_is_reported(serve):
    server = serve(ttft_s=0.1)
    [cell] = inferdyno.bench(
        server.url, rate=100, arrivals="constant", max_concurrency=1, requests=10, output_tokens=2
    ).cells
    assert server.peak == 1
    assert cell.e2e_from_due_ms.mean > cell.e2e_ms.mean + 400
    [failed] = [check for check in cell.checks if check.verdict == "fail"]
    assert (failed.name, cell.eligible) == ("load_reached", False)
    assert "max_concurrency" in failed.remedy


@pytest.mark.parametrize("load", [{"concurrency": 5}, {"rate": 200, "arrivals": "constant"}])
def test_workers_share_out_every_request_once(serve, load):
    server = serve(ttft_s=0.2)
    report = inferdyno.bench(server.url, **load, requests=23, workers=3, output_tokens=2, warmup=0)
    samples = stored_samples(report.folders[0])
    assert report.cells[0].client.workers == 3
    assert sorted(s["index"] for s in samples) == list(range(23))
    assert len({each.prompt[:12] for each in server.measured}) == 23
    if "rate" in load:
        assert all(s["due_us"] == 5000 * s["index"] for s in samples)
    else:
        assert server.peak == 5


def test_workers_are_added_as_the_load_needs_and_the_cores_allow(monkeypatch):
    monkeypatch.setattr("inferdyno.measuring.crew.usable_cores", lambda: 16)
    crew, pace = Crew(Client()), Pace(output_tokens=256, seconds=2.65)
    counts = [crew.workers_for(Load(concurrency=n), pace, "gpu.test") for n in (64, 1024, 50_000)]
    on_loopback = crew.workers_for(Load(concurrency=50_000), pace, "localhost")
    crew.close()
    assert (counts, on_loopback) == ([1, 3, 15], 8)


def limited_to(soft, hard):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_the_descriptor_limit_is_raised(serve):
    options = ["--concurrency", 100, "--requests", 100, "--output-tokens", 2, "--json"]
    done = cli("bench", serve(ttft_s=0.5).url, *options, preexec_fn=limited_to(64, 1024))
    assert strict_json(done.stdout)["cells"][0]["requests"] == {"ok": 100, "failed": 0}


def test_a_hard_limit_that_is_too_low_is_refused_before_any_request(serve):
    server = serve()
    done = cli("bench", server.url, "--concurrency", 1024, preexec_fn=limited_to(1024, 1024))
    assert (done.returncode, server.seen) == (2, [])
    assert "ulimit" in done.stderr


def test_running_out_of_descriptors_is_the_clients_error(serve):
    options = ["--rate", 500, "--requests", 150, "--output-tokens", 2, "--warmup", 0, "--json"]
    done = cli("bench", serve(ttft_s=1.0).url, *options, preexec_fn=limited_to(80, 80))
    assert list(strict_json(done.stdout)["cells"][0]["errors"]) == ["client_error"]


def test_idle_connections_that_the_server_drops_cost_no_request(serve):
    server = serve(keep_alive_s=0.7)
    [cell] = inferdyno.bench(
        server.url, rate=1, arrivals="constant", requests=3, output_tokens=2, warmup=0
    ).cells
    assert (cell.requests.ok, len(server.measured)) == (3, 3)


@pytest.mark.parametrize(
    ("endless", "pause_s", "kind"),
    [(": ping\n\n", 0.02, "timeout"), ("x" * 2**20, 0, "oversized_reply")],
    ids=["pings", "bytes"],
)
def test_an_endless_reply_ends(serve, endless, pause_s, kind):
    url = serve(endless=endless, endless_pause_s=pause_s).url
    [cell] = inferdyno.bench(url, requests=1, warmup=0, idle_timeout=0.3 if pause_s else 30).cells
    assert cell.errors == {kind: 1}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux stamps TCP data")
def test_arrival_times_come_from_the_kernel(serve):
    assert (
        inferdyno.bench(serve().url, requests=5, output_tokens=9).cells[0].client.clock == "kernel"
    )


def test_without_epoll_and_stamps_the_monotonic_clock_serves(serve, monkeypatch):
    monkeypatch.setattr(clock, "KERNEL_STAMPS", False)
    monkeypatch.setattr(loop, "open_poller", poller.PortablePoller)
    samples, record = run_in_process(serve(ttft_s=0.05), slots=2, count=4, tokens=5)
    assert (record.clock, [each.chunks for each in samples]) == ("monotonic", [5] * 4)
    assert all(each.first_token_us - each.sent_us >= 50_000 for each in samples)


def test_a_wall_clock_that_keeps_jumping_corrupts_nothing(serve, monkeypatch):
    real, calls = clock.time_ns, itertools.count()
    monkeypatch.setattr(clock, "time_ns", lambda: real() + next(calls) // 40 % 3 * 3600 * 10**9)
    samples, record = run_in_process(serve(ttft_s=0.05, gap_s=0.005), slots=2, count=6, tokens=20)
    assert record.clock_steps > 0
    assert all(
        50_000 <= s.first_token_us - s.sent_us < s.ended_us - s.sent_us < 10**7 for s in samples
    )


@pytest.mark.parametrize("fixed", [True, False])
def test_over_budget_only_streams_of_fixed_length_are_skimmed(serve, monkeypatch, fixed):
    monkeypatch.setattr(loop, "MOST_READS_A_SECOND", 200)
    monkeypatch.setattr(skimmer, "_WANTED_READS_A_SECOND", 200)
    samples, _ = run_in_process(serve(ttft_s=0.05, gap_s=0.01), 8, 16, tokens=60, fixed=fixed)
    skimmed = Counter(each.skimmed for each in samples)
    assert skimmed[False]
    assert bool(skimmed[True]) == fixed
    for each in samples:
        assert (each.error, each.chunks, bool(each.gaps_us)) == (None, 60, not each.skimmed)
        assert each.last_token_us - each.sent_us >= 640_000


def test_a_worker_that_is_denied_its_core_says_so(serve):
    def starve(status):
        for worker in psutil.Process().children() if status.requests_total else ():
            if "worker" in worker.cmdline()[-1]:
                worker.send_signal(signal.SIGSTOP)
                time.sleep(0.08)
                worker.send_signal(signal.SIGCONT)

    url = serve(ttft_s=0.05, gap_s=0.01).url
    report = inferdyno.bench(url, concurrency=4, requests=24, output_tokens=30, on_progress=starve)
    assert "client_kept_up" in [c.name for c in report.cells[0].checks if c.verdict == "fail"]


def test_a_body_that_ends_long_after_its_answer_holds_no_slot(serve):
    report = inferdyno.bench(serve(linger_s=5).url, requests=4, output_tokens=3, warmup=0)
    assert report.cells[0].requests.ok == 4
    assert report.cells[0].seconds < 5


def test_time_lost_on_a_dropped_request_counts_and_is_named(serve):
    server = serve(reset_request=5)
    report = inferdyno.bench(server.url, requests=6, output_tokens=2, warmup=0)
    [resent] = [each for each in stored_samples(report.folders[0]) if each.get("resent")]
    assert resent["first_token_us"] - resent["sent_us"] > 500_000
    assert report.cells[0].warnings == ["reconnected"]
