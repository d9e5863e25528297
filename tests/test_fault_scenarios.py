"""The 32 odd and broken streams: exact times from their plans, then outcomes over real sockets."""

import json
import random

import pytest
from servers import faultserver
from servers.faultserver import Chat, Ending, Framing
from support import STREAM_END, TESTS, all_text_in, chunked, cli, replay, strict_json, summary_of

import inferdyno

EXPECTED = json.loads((TESTS / "servers/scenarios.json").read_text())["scenarios"]
PLANS = {scenario.name: scenario.build for scenario in faultserver.SCENARIOS}


def arrivals_of(name):
    plan = PLANS[name](Chat(name, 20, 9, True, True, "", ordinal=3))
    frame = chunked if plan.framing is Framing.CHUNKED else bytes
    wire = [(plan.headers_at_ms, faultserver.response_head(plan))]
    wire += [(at_ms, frame(data)) for at_ms, data in plan.writes]
    if plan.framing is Framing.CHUNKED and plan.ending not in (Ending.CUT, Ending.STALL):
        wire.append((wire[-1][0], STREAM_END))
    ending = "silence" if plan.ending is Ending.STALL else "close"
    return [(round(at_ms * 1000), data) for at_ms, data in wire], ending


def sample_of(name):
    arrivals, ending = arrivals_of(name)
    return replay(arrivals, 20, ending, keep_text=True)


def test_every_scenario_has_an_expected_outcome():
    assert PLANS.keys() == EXPECTED.keys()
    assert len(PLANS) == 32


@pytest.mark.parametrize("name", EXPECTED)
def test_planned_stream_gives_the_exact_figures(name):
    expected, sample = EXPECTED[name], sample_of(name)
    assert sample.error == expected["kind"]
    assert sample.output_tokens == expected["output_tokens"]
    assert sample.first_token_us == (expected["ttft_ms"] and expected["ttft_ms"] * 1000)
    summary = summary_of([sample])
    if expected["outcome"] == "error":
        assert (summary.ttft_ms, summary.output_tokens, summary.output_tokens_per_s) == (
            None,
            0,
            None,
        )
    elif name in ("buffered", "json_not_stream"):
        assert (summary.tpot_ms, summary.itl_ms, summary.e2e_ms.mean) == (None, None, 390)
    else:
        assert summary.tpot_ms.mean == pytest.approx(10)
        assert summary.itl_ms.p99 == (40 if name == "four_per_chunk" else 10)
        assert summary.first_answer_ms.mean == expected.get("first_answer_ms", 200)


@pytest.mark.parametrize("name", EXPECTED)
def test_any_split_of_the_bytes_gives_the_same_sample(name):
    arrivals, ending = arrivals_of(name)
    whole, rng = sample_of(name), random.Random(name)
    for longest in (1, 2, 7, 60, 500) if name != "big_chunk" else (60, 500):
        pieces = []
        for at_us, data in arrivals:
            start = 0
            while start < len(data):
                pieces.append((at_us, data[start : (start := start + rng.randint(1, longest))]))
        assert replay(pieces, 20, ending, keep_text=True) == whole


@pytest.mark.parametrize("name", EXPECTED)
def test_live_stream_gives_the_expected_outcome(name, faults_url):
    expected = EXPECTED[name]
    [cell] = inferdyno.bench(
        faults_url,
        model=name,
        requests=6,
        concurrency=3,
        output_tokens=20,
        warmup=0,
        idle_timeout=1.5,
    ).cells
    failed = {"ok": 0, "error": 2 if "failing_share" in expected else 6}[expected["outcome"]]
    assert (cell.requests.ok, cell.requests.failed) == (6 - failed, failed)
    assert cell.errors == ({expected["kind"]: failed} if failed else {})
    assert cell.output_tokens == 20 * (6 - failed)
    assert cell.warnings == ([expected["warning"]] if "warning" in expected else [])
    if not failed and expected["ttft_ms"]:
        assert cell.ttft_ms.p50 >= expected["ttft_ms"] - 1
    if failed:
        assert not cell.eligible


def test_an_echoed_key_reaches_no_output(faults_url, monkeypatch, tmp_path):
    monkeypatch.setenv("MY_KEY", key := "sk-pl/anted+0123456789")
    done = cli(
        "bench", faults_url, "--model", "echo_token_401", "--api-key-env", "MY_KEY",
        "--requests", 2, "--out", "run", "--json",
    )  # fmt: skip
    cli("report", "run", "-o", "run/report.html")
    [cell] = strict_json(done.stdout)["cells"]
    assert (done.returncode, cell["errors"], cell["ttft_ms"]) == (1, {"http_401": 2}, None)
    assert "refused: [redacted]" in cell["error_messages"]["http_401"]
    assert key not in done.stdout + done.stderr + all_text_in(tmp_path)


@pytest.mark.parametrize(("asked", "sent"), [(9, 9), (10, 10), (5000, 10)])
def test_a_failing_cell_stops_early_but_never_before_ten(asked, sent, faults_url):
    [cell] = inferdyno.bench(faults_url, model="html_503", requests=asked).cells
    assert cell.errors == {"http_503": sent}


def test_a_cell_that_partly_fails_runs_to_its_end(faults_url):
    [cell] = inferdyno.bench(
        faults_url, model="rate_limited", requests=60, concurrency=12, output_tokens=2, warmup=0
    ).cells
    assert (cell.requests.ok, cell.errors) == (40, {"http_429": 20})
