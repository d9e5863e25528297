"""Kills at any moment, and servers that repeat what must not be stored."""

import json
import random
import subprocess
import time
from pathlib import Path

import pytest
from support import COMMAND, STREAM_END, STREAM_HEAD, all_text_in, chunked, cli, replay, wait_until

import inferdyno
from inferdyno.redaction import Redactor


def test_a_study_that_is_killed_again_and_again_loses_nothing(engines):
    study, rng = engines.study({"a": engines.deployment(ttft_s=0.1)}), random.Random(0)
    for _ in range(2):
        before = engines.measured_requests()
        with subprocess.Popen([*COMMAND, "run", study, "--out", "run"]) as process:
            wait_until(lambda before=before: engines.measured_requests() > before)
            time.sleep(rng.uniform(0, 0.3))
            process.kill()
        assert all(c.requests.ok == 8 for c in inferdyno.report("run").cells if c.eligible)
    kept = {path: path.read_bytes() for path in Path("run/samples").iterdir()}
    assert [cell.requests.ok for cell in inferdyno.run(study, "run").cells] == [8, 8]
    assert (inferdyno.verify("run").ok, engines.processes()) == (True, [])
    assert all(path.read_bytes() == data for path, data in kept.items())


@pytest.mark.parametrize("echoes", [False, True])
def test_a_study_stores_neither_its_key_nor_its_prompts(engines, monkeypatch, echoes):
    monkeypatch.setenv("PROD", "planted-key")
    Path("p.csv").write_text("prompt,answer\nAsk planted Achterberg why,1\n")
    engine = engines.deployment(echoes_in_errors=echoes, prints_requests=True)
    study = engines.study(
        {"a": engine | {"api_key_env": "PROD"}},
        workloads={"own": {"prompts": "p.csv", "output_tokens": 4}},
        quality={"tasks": [{"task": "exact", "data": "p.csv", "max_output_tokens": 4}]},
    )
    done = cli("run", study, "--out", "run", "--json")
    assert done.returncode == echoes
    assert "planted" not in done.stdout + done.stderr + all_text_in("run")


@pytest.mark.parametrize(
    ("kept", "echo"),
    [
        ("Error during streaming with prompt {", "'role': 'user', 'content': 'a'}: RuntimeError()"),
        ("Error during inference for model 'm' with prompt ", "'a b': RuntimeError()"),
        ("  {", "'type': 'missing', 'msg': 'Field required', 'input': {'description': 'a'}}"),
        ("W srv operator(): got exception: {", '"error":{"message":"Failed to parse tools: a"}}'),
        ("Hit invalid regex: key_string=", "'a b', e=RuntimeError()"),
        ("reqs=[Req(rid=7, input_ids=", "array('q', [1, 9690]), output_ids=[])]"),
        ("  Input should be a valid list [type=list_type, input_value=", "'a b', input_type=str]"),
        ("    ", '"description": "a b",'),
        ('{"level":"ERROR","message":"bad tools: [\\n {', '\\n \\"name\\": \\"a\\"}]"}'),
        ('{"level":"ERROR","prompt":', '"a b"}'),
        ('{"level":"ERROR","message":"CUDA error: out of memory"}', None),
        ('  File "model.py", line 7, in forward: self.embed(input_ids=input_ids)', None),
        ("KeyError: 'model.layers.0.weight'", None),
        ('INFO: 127.0.0.1:5 - "POST /v1/chat/completions HTTP/1.1" 400 Bad Request', None),
    ],
)
def test_a_log_line_is_cut_where_it_begins_to_quote_a_request(kept, echo):
    redact, log = Redactor([]), f"before\n{kept}{echo or ''}\nafter\n"
    assert redact.without_echoes(log) == log
    redact.prompts_are_sent = True
    assert redact.without_echoes(log) == f"before\n{kept}{'[redacted]' * bool(echo)}\nafter\n"


def test_a_long_prompt_that_a_dying_engine_prints_is_in_neither_log_nor_failure(engines):
    Path("p.txt").write_text(f"{'a' * 2**20} planted")
    study = engines.study(
        {"a": engines.deployment(prints_requests=True, die_at_request=2)},
        workloads={"own": {"prompts": "p.txt", "output_tokens": 4}},
    )
    error = inferdyno.run(study, "run").deployments[0].error
    assert "Error with prompt {[redacted]\n  | CUDA error: out of memory" in error
    assert "planted" not in all_text_in("run")


def test_a_key_in_a_finish_reason_is_masked():
    event = json.dumps({"choices": [{"text": "a", "finish_reason": "bad key planted-key"}]})
    body = chunked(f"data: {event}\n\n".encode())
    sample = replay([(1, STREAM_HEAD + body + STREAM_END)], redact=Redactor(["planted-key"]))
    assert (sample.error, sample.finish_reason) == ("stream_error", "bad key [redacted]")
