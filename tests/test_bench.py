"""`bench`, as a command and as a function."""

import asyncio
import os
import pty
import subprocess

import pytest
from support import COMMAND, all_text_in, cli, strict_json

import inferdyno
from inferdyno.study import api


def test_json_holds_the_contracts_fields(serve):
    done = cli(
        "bench", serve(ttft_s=0.05, gap_s=0.01).url, "--concurrency", "1,2", "--requests", 4,
        "--output-tokens", 5, "--usd-per-hour", 3.6, "--slo", "ttft_p95=9s,tpot_p95=1ms", "--json",
    )  # fmt: skip
    cell, _ = strict_json(done.stdout)["cells"]
    assert (cell["requests"], cell["errors"]) == ({"ok": 4, "failed": 0}, {})
    assert (cell["output_tokens"], cell["source"]) == (20, "measured")
    assert list(cell["ttft_ms"]) == list(cell["tpot_ms"]) == ["mean", "p50", "p90", "p95", "p99"]
    assert cell["e2e_ms"]["mean"] >= 90 > cell["ttft_ms"]["p50"] >= 50
    assert cell["output_tokens_per_s"] == pytest.approx(5 * cell["requests_per_s"])
    assert cell["usd_per_million_output_tokens"] == pytest.approx(
        1000 / cell["output_tokens_per_s"]
    )
    assert [target["met"] for target in cell["slo"]] == [True, False]
    assert "0/4 requests" in done.stderr
    assert "\x1b" not in done.stderr


def test_with_only_a_url_it_finds_the_model_and_keeps_to_its_time(serve, monkeypatch):
    monkeypatch.setitem(api._QUICK_LOOK, "duration", 0.3)
    server = serve(models=["first", "second"], gap_s=0.001)
    report = inferdyno.bench(server.url)
    assert [each.cell.load.concurrency for each in report.cells] == [1, 4, 16]
    assert {each.body["model"] for each in server.seen} == {"first"}
    monkeypatch.setattr(api, "_QUICK_LOOK_LIMIT_S", 0.5)
    hurried = inferdyno.bench(server.url)
    assert (len(hurried.cells), hurried.deployments[0].error) == (1, None)


@pytest.mark.parametrize("route", ["chat", "completions"])
@pytest.mark.parametrize(("tokens_a_word", "asked"), [(1, 50), (2, 1000), (1, 32_000)])
def test_prompts_have_the_length_that_the_server_counts(serve, route, tokens_a_word, asked):
    server = serve(tokens_a_word=tokens_a_word)
    [cell] = inferdyno.bench(
        server.url, api=route, input_tokens=asked, output_tokens=2, requests=2
    ).cells
    assert cell.input_tokens == 2 * asked
    assert ("chat" in server.seen[-1].path) == (route == "chat")


def test_cold_prompts_share_no_opening_across_levels_warm_up_and_invocations(serve):
    server = serve()
    for _ in range(2):
        report = inferdyno.bench(
            server.url, concurrency=[1, 3], requests=6, output_tokens=2, warmup=2
        )
        assert [cell.cached_tokens for cell in report.cells] == [0, 0]
    assert len(server.measured) == 32
    assert len({each.prompt.split()[0] for each in server.seen}) == len(server.seen)
    assert all(each.body["ignore_eos"] for each in server.seen)


def test_warm_prompts_are_primed_and_the_priming_is_left_out(serve):
    server = serve()
    options = {"cache": "warm", "input_tokens": 522, "output_tokens": 9, "warmup": 0}
    [cell] = inferdyno.bench(server.url, concurrency=2, requests=6, **options).cells
    assert (cell.requests.ok, cell.cached_tokens, len(server.measured)) == (6, 6 * 512, 8)


@pytest.mark.parametrize(
    ("behaviour", "options", "check"),
    [
        ({"cut_prompts_to": 1024}, {"input_tokens": 9000}, "prompt_length"),
        ({"cut_prompts_to": 100}, {"input_tokens": 400}, "prompt_length"),
        ({"ignores_limit": True}, {}, "output_length"),
        ({"caches": False}, {"cache": "warm", "input_tokens": 600}, "cache_state"),
    ],
)
def test_a_server_that_did_other_work_than_was_asked_fails_a_check(
    serve, behaviour, options, check
):
    report = inferdyno.bench(serve(**behaviour).url, requests=2, output_tokens=3, **options)
    assert check in [each.name for each in report.cells[0].checks if each.verdict == "fail"]
    assert not report.ok


@pytest.mark.parametrize(
    ("refused", "sent"),
    [
        (["ignore_eos"], "generation_config"),
        (["max_tokens"], "max_completion_tokens"),
        (["stream_options"], "max_tokens"),
    ],
)
def test_a_strict_server_is_asked_in_its_own_dialect(serve, refused, sent):
    server = serve(refused_fields=refused)
    assert inferdyno.bench(server.url, requests=2, output_tokens=3).cells[0].requests.ok == 2
    assert sent in server.seen[-1].body


def test_without_counts_the_named_tokenizer_gives_labelled_estimates(serve, model_folder):
    url = serve(usage=False).url
    [cell] = inferdyno.bench(
        url, tokenizer=model_folder, input_tokens=300, output_tokens=7, requests=2
    ).cells
    assert (cell.warnings, cell.input_tokens, cell.output_tokens) == (["tokens_estimated"], 600, 14)


def test_prompts_are_stored_as_hashes(serve):
    server = serve()
    inferdyno.bench(server.url, requests=2, output_tokens=2, out="run")
    assert server.seen[-1].prompt[20:60] not in all_text_in("run")


def test_an_existing_result_is_never_overwritten(serve):
    options = ["bench", serve().url, "--requests", 1, "--output-tokens", 2, "--out", "run"]
    cli(*options)
    before, again = all_text_in("run"), cli(*options)
    assert (again.returncode, all_text_in("run")) == (2, before)
    assert "already holds a result" in again.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--concurrency 0", "--concurrency: expected a whole number from 1"),
        ("--concurrency 1,024", "write 1024"),
        ("--concurrency 8 --rate 2", "not both"),
        ("--concurrency 8 --requests 4", "cannot fill"),
        ("--rate nan", "--rate: expected a number"),
        ("--rate 1e6 --duration 1h", "limit of 20,000,000"),
        ("--duration 5parsecs", "unknown unit"),
        ("--cache hot", "--cache: 'hot' is not valid"),
        ("--slo ttft_p95=2", "needs a unit"),
        ("--slo tfft_p95=2s", "did you mean 'ttft_p95'"),
        pytest.param(
            '--extra-body {"a":' + "[" * 600 + "]" * 600 + "}", "nested deeper", id="deep"
        ),
        ("--jsno", "No such option"),
        ("--tokenizer ./nowhere", "--tokenizer"),
    ],
)
def test_a_bad_option_is_named(serve, options, message):
    server = serve()
    done = cli("bench", server.url, *options.split(), "--json")
    assert (done.returncode, server.seen) == (2, [])
    assert message in done.stderr
    assert message in strict_json(done.stdout)["error"]


def test_it_works_inside_a_running_event_loop_and_in_a_thread(serve):
    def measure():
        return inferdyno.bench(serve().url, requests=2, output_tokens=2).cells[0].requests.ok

    async def notebook_cell():
        return measure(), await asyncio.to_thread(measure)

    assert asyncio.run(notebook_cell()) == (2, 2)


def test_on_a_terminal_progress_redraws_one_line_with_the_time_left(serve):
    screen, terminal = pty.openpty()
    command = [*COMMAND, "bench", serve(ttft_s=0.1).url, "--requests", "10", "--output-tokens", "2"]
    subprocess.run(
        command, stderr=terminal, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"}
    )
    shown = os.read(screen, 2**16).decode()
    os.close(screen)
    os.close(terminal)
    assert "\x1b[2K" in shown
    assert " left" in shown
