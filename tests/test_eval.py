"""`eval`, `score` and `answers`, against servers whose answers are known."""

import hashlib
import json
import re
import signal
import subprocess
import threading
from collections import Counter
from pathlib import Path

import psutil
import pytest
from servers.answering import Said
from support import COMMAND, all_text_in, cli, strict_json, wait_until

import inferdyno
from inferdyno import InputError, Task
from inferdyno.quality.tasks import gsm8k
from inferdyno.targets import process_tree


def sums(count, name="sums.jsonl", offset=0):
    rows = [{"question": f"Twice {n}?", "answer": f"#### {2 * n + offset}"} for n in range(count)]
    Path(name).write_text("\n".join(map(json.dumps, rows)))
    return name


def number_in(prompt):
    return int(re.search(r"\d+", prompt)[0])


def doubling(wrong_every=None):
    def answer(prompt):
        n = number_in(prompt)
        return f"Answer: {2 * n + bool(wrong_every and n % wrong_every == 0)}"

    return answer


def test_each_outcome_is_counted_apart_and_none_is_dropped(answering):
    def answer(prompt):
        n = number_in(prompt)
        return {
            0: Said(None, "Let me think. Answer: 0", finish="length"),
            1: Said("Answer: 2", finish="length"),
            2: Said("Who knows?"),
            3: Said(""),
            4: Said("overloaded", status=503),
            5: Said("Answer: 11", "Answer: 10"),
        }.get(n, Said(f"That makes ${2 * n}.00.", "Answer: -1"))

    server = answering(answer, delay_s=0.02)
    extra = '{"ignore_eos": true, "temperature": 1, "top_k": 3}'
    options = "--task", "gsm8k", "--data", sums(40), "--extra-body", extra
    done = cli("eval", server.url, *options, "--json")
    result = strict_json(done.stdout)
    counts = [result[key] for key in ("items", "accuracy", "truncated", "unparsed", "failed")]
    assert (counts, result["errors"]) == ([40, 34 / 40, 2, 2, 1], {"http_503": 1})
    assert done.returncode == 1 and server.peak > 1
    assert sorted(map(number_in, server.prompts)) == list(range(40))
    for body in server.bodies:
        assert (body["temperature"], body["max_tokens"], body["top_k"]) == (0, 2048, 3)
        assert "ignore_eos" not in body
        assert re.fullmatch(r"Twice \d+\?\n\n.*Answer: <number>.*", body["messages"][0]["content"])
    shown = cli("report", result["folder"]).stdout
    assert "5% of the answers reached max_output_tokens" in shown and "overloaded" in shown


@pytest.mark.parametrize(
    ("wrong_every", "limit", "verdict", "status"),
    [(None, 200, "pass", 0), (5, 200, "fail", 1), (None, 30, "inconclusive", 0)],
)
def test_a_verdict_against_a_second_server(answering, wrong_every, limit, verdict, status):
    base, candidate = answering(doubling()), answering(doubling(wrong_every))
    options = "--task", "numeric", "--data", sums(300), "--limit", limit, "--baseline", base.url
    done = cli("eval", candidate.url, *options)
    assert (done.returncode, f"{verdict}: score" in done.stdout) == (status, True)
    assert sorted(base.prompts) == sorted(candidate.prompts) and len(base.prompts) == limit


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_evaluation_resumes(answering, how):
    go_on = threading.Event()

    def answer(prompt):
        if number_in(prompt) >= 50:
            go_on.wait(60)
        return doubling()(prompt)

    server = answering(answer)
    command = ["eval", server.url, "--task", "numeric", "--data", sums(80), "--json"]
    with subprocess.Popen([*COMMAND, *command], stdout=subprocess.PIPE, text=True) as process:
        wait_until(lambda: sum(f.read_text().count("\n") for f in Path().rglob("answers/*")) == 50)
        workers = psutil.Process(process.pid).children()
        process.send_signal(how)
        said = process.stdout.read()
    # A worker takes a moment to notice, and would send more as soon as it had answers.
    wait_until(lambda: not any(map(process_tree._is_alive, workers)))
    go_on.set()
    [folder] = Path("inferdyno-runs").iterdir()
    assert how == signal.SIGKILL or f"--out {folder}" in said
    assert not inferdyno.verify(folder).ok and not inferdyno.report(folder).ok
    server.bodies.clear()
    result = strict_json(cli(*command, "--out", folder).stdout)
    assert (result["items"], result["accuracy"]) == (80, 1)
    assert sorted(map(number_in, server.prompts)) == list(range(50, 80))
    assert inferdyno.verify(folder).ok


def test_only_what_could_go_otherwise_is_asked_again(answering):
    asked = Counter()

    def answer(prompt):
        asked[n := number_in(prompt)] += 1
        if n < 25:
            return Said("too long", status=400)
        return Said("busy", status=429) if n == 30 and asked[n] == 1 else doubling()(prompt)

    url, options = answering(answer).url, {"data": sums(40), "out": "out", "concurrency": 2}
    assert inferdyno.evaluate(url, "numeric", **options).errors == {"http_400": 25, "http_429": 1}
    assert inferdyno.evaluate(url, "numeric", **options).errors == {"http_400": 25}
    assert asked == Counter([*range(40), 30])
    with pytest.raises(InputError, match="holds all these answers"):
        inferdyno.evaluate(url, "numeric", **options)


def test_a_server_that_keeps_failing_is_left_alone_and_every_item_still_counts(answering):
    server = answering(lambda _: Said("down", status=500))
    result = inferdyno.evaluate(server.url, "numeric", data=sums(500))
    assert (result.items, result.failed, result.ok) == (500, 500, False)
    assert result.errors["not_asked"] == 500 - len(server.bodies) > 400


def test_stored_answers_are_scored_again_and_listed_without_a_server(answering):
    base, candidate = answering(doubling()), answering(doubling(wrong_every=10))
    inferdyno.evaluate(candidate.url, "numeric", data=sums(200), baseline=base.url, out="out")
    asked = len(base.bodies) + len(candidate.bodies)
    Path("sums.jsonl").unlink()

    listed = strict_json(cli("answers", "out", "--json").stdout)["items"]
    assert [item["place"] for item in listed] == [f"sums.jsonl:{n + 1}" for n in range(0, 200, 10)]
    assert [each["text"] for each in listed[1]["answers"]] == ["Answer: 20", "Answer: 21"]
    assert (
        "expected 40\n  baseline (1.00): 40\n  endpoint (0.00): 41" in cli("answers", "out").stdout
    )
    assert inferdyno.answers("out", "baseline").items == []

    assert inferdyno.score("out").gates["endpoint"].status == "fail"
    assert not list(Path("out").glob("manifest-*"))
    assert cli("score", "out", "--max-drop", "20%").returncode == 0
    relabelled = inferdyno.score("out", data=sums(200, offset=1))
    assert [each.accuracy for each in relabelled.quality] == [0, 0.1]
    assert inferdyno.report("out/manifest-1.json").gates["endpoint"].status == "fail"
    with pytest.raises(InputError, match="1 of these prompts were never asked"):
        inferdyno.score("out", data=sums(201))
    assert len(base.bodies) + len(candidate.bodies) == asked


def test_a_changed_answer_or_score_is_found(answering):
    inferdyno.evaluate(answering(doubling()).url, "numeric", data=sums(5), out="out")
    for kind in ("answers", "labels", "scores"):
        [file] = Path("out", kind).iterdir()
        file.write_text(file.read_text().replace("1", "3", 1))
        assert any(file.name in problem for problem in inferdyno.verify("out").problems)
    assert not inferdyno.report("out").ok


def test_no_prompt_or_key_is_stored_and_a_key_goes_only_to_its_server(answering, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-planted-key")
    Path("p.txt").write_text("the merger closes friday\nsalaries are frozen now\n")
    Path("t.yaml").write_text("task: agreement\ndata: p.txt\nsystem: our secret recipe")

    def leaking(prompt):
        return Said(f"bad: {prompt}", status=400) if "merger" in prompt else "Use sk-planted-key"

    base, server = answering(lambda _: "Fine."), answering(leaking)
    inferdyno.evaluate(server.url, "t.yaml", baseline=base.url, api_key_env="MY_KEY", out="out")
    assert not re.search("planted|merger|salaries|recipe", all_text_in("out"))
    assert (base.keys, server.keys) == (set(), {"Bearer sk-planted-key"})
    assert base.bodies[0]["messages"][0] == {"role": "system", "content": "our secret recipe"}


def test_tool_calls_are_put_together_from_their_pieces(answering):
    Path("tools.json").write_text('[{"type": "function", "function": {"name": "add"}}]')
    calls = [{"name": "add", "arguments": {"n": n}} for n in (1, 2)]
    Path("calls.jsonl").write_text(json.dumps({"prompt": "Add", "expected": calls}))
    server = answering(lambda _: Said(calls=[("add", '{"n": 2}'), ("add", '{"n": 1}')]))
    task = Task(task="tool_call", data="calls.jsonl", tools="tools.json")
    assert inferdyno.evaluate(server.url, task).accuracy == 1
    assert server.bodies[0]["tools"][0]["function"]["name"] == "add"


def test_python_in_a_stored_run_is_run_only_when_its_task_is_named(answering):
    Path("own").mkdir()
    Path("own/marks.py").write_text("def mark(answer, expected):\n    print('hi')\n    return 0.5")
    Path("own/mine.yaml").write_text(f"Task: Python\ndata: ../{sums(3)}\nfunction: marks.py:mark")
    done = cli("eval", answering(doubling()).url, "--task", "own/mine.yaml", "--out", "o", "--json")
    assert [strict_json(done.stdout)[key] for key in ("task", "accuracy")] == ["mine", 0.5]
    Path("own/marks.py").write_text("def mark(answer, expected):\n    return True")
    assert inferdyno.report("o").quality[0].accuracy == 0.5
    with pytest.raises(InputError, match="name its task file"):
        inferdyno.score("o")
    assert inferdyno.score("o", "own/mine.yaml").quality[0].accuracy == 1


SAME = "one two three four five six seven eight"
OTHER = "one two three four and so it went"
NEAR_TIE = {" five": 0.41, " and": 0.4}, {" five": 0.4, " and": 0.41}
SURE = {" five": 0.9, " and": 0.01}, {" five": 0.01, " and": 0.9}


@pytest.mark.parametrize(
    ("text", "chances", "logprobs", "score", "verdict"),
    [
        (SAME, (NEAR_TIE[0],) * 2, True, 1, "pass"),
        (SAME, NEAR_TIE, False, 1, "pass"),
        # They share 4 of their 9 pairs of words.
        (OTHER, NEAR_TIE, False, 4 / 9, "fail"),
        (OTHER, NEAR_TIE, True, 1 - 0.01 * 5 / 9, "pass"),
        (OTHER, (SURE[0],) * 2, True, 1 - 0.89 * 5 / 9, "fail"),
        ("one two three four and and and and", NEAR_TIE, True, 4 / 9, "fail"),
        (OTHER, SURE, True, 1 - 0.89 * 5 / 9, "fail"),
    ],
)
def test_agreement_forgives_a_near_tie(answering, text, chances, logprobs, score, verdict):
    base = answering(lambda _: Said(SAME, chances={4: chances[0]}))
    server = answering(lambda _: Said(text, chances={4: chances[1]}), logprobs=logprobs)
    result = inferdyno.evaluate(server.url, "agreement", baseline=base.url)
    assert (result.accuracy, result.gate.verdict) == (pytest.approx(score, abs=1e-3), verdict)
    assert (result.items_by_logprobs, result.baseline.accuracy) == (300 * logprobs, 1)
    assert (len(base.bodies), len(server.bodies)) == (600, 300)


def test_no_answer_at_all_is_no_agreement(answering):
    base, server = (answering(lambda _: Said(None, finish="length")) for _ in range(2))
    done = cli("eval", server.url, "--task", "agreement", "--baseline", base.url, "--limit", 170)
    assert "inconclusive" in done.stdout and "raise max_output_tokens" in done.stdout


def test_drift_is_set_against_the_baselines_own(answering):
    asked = Counter()

    def wavering(prompt):
        asked[prompt] += 1
        return SAME if asked[prompt] == 1 else OTHER

    base, server = answering(wavering, logprobs=False), answering(lambda _: OTHER)
    result = inferdyno.evaluate(server.url, "agreement", baseline=base.url, limit=200, out="out")
    assert result.accuracy == result.baseline.accuracy == pytest.approx(4 / 9)
    assert result.gate.verdict == "pass"
    assert len(inferdyno.answers("out", "baseline").items) == 200


def test_gsm8k_is_downloaded_once_and_only_if_its_hash_is_right(answering, monkeypatch, tmp_path):
    row = '{"question": "Twice 4?", "answer": "#### 8"}\n'
    host, server = answering(doubling()), answering(doubling())
    monkeypatch.setattr(host.RequestHandlerClass, "do_GET", lambda self: self.send(200, row))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(gsm8k, "URL", f"{host.url}/test.jsonl")
    with pytest.raises(InputError, match=r"not the file that was expected.*--data"):
        inferdyno.evaluate(server.url, "gsm8k", model="m")
    monkeypatch.setattr(gsm8k, "SHA256", hashlib.sha256(row.encode()).hexdigest())
    assert inferdyno.evaluate(server.url, "gsm8k", model="m").accuracy == 1
    host.shutdown()
    host.server_close()
    assert inferdyno.evaluate(server.url, "gsm8k", model="m").accuracy == 1


@pytest.mark.parametrize(
    ("task", "rows", "message"),
    [
        ("task: exakt", "", r"t.yaml: 'exakt' is no task.*did you mean 'exact'"),
        ("task: exact\ndat: d.jsonl", "", r"t.yaml:2: dat: .*did you mean 'data'"),
        ("data: d.jsonl", "", "'task' is missing"),
        ("task: exact", "", "needs `data`"),
        ("task: exact\ndata: d.jsonl", "", "d.jsonl holds no item"),
        ("task: exact\ndata: d.jsonl", '{"prompt": "a"}', "d.jsonl:1: the right answer is missing"),
        ("task: exact\ndata: d.jsonl\npattern: a", "", "exact takes no `pattern`"),
        ("task: numeric\ndata: d.jsonl", '{"prompt": "a", "answer": "3 or 4"}', "1: .*one number"),
        ("task: pattern\ndata: d.jsonl\npattern: '('", '"a"', "not a regular expression"),
        ("task: json_schema\ndata: d.jsonl\nschema: {type: strng}", '"a"', "JSON Schema, at type"),
        ("task: json_schema\ndata: d.jsonl\nschema: s.json", '"a"', "s.json: No such file"),
        ("task: json_schema\ndata: d.jsonl\nschema: {$ref: 'URL/s'}", '"a"', "within the schema"),
        ("task: json_schema\ndata: d.jsonl\nschema: {$ref: '#/no'}", '"a"', "not a valid JSON Sch"),
        ("task: json_schema\ndata: d.jsonl", '{"prompt": "a", "schema": 1}', "1: a schema must be"),
        ("task: tool_call\ndata: d.jsonl\ntools: [{name: add}]", '{"prompt": "a", "label": "ad"}',
         "no tool is named 'ad'"),
        ("task: python\ndata: d.jsonl\nfunction: m.py:g", '"a"', "no function named g"),
        ("task: python\ndata: d.jsonl\nfunction: m.py:f", '"a"', "must take two arguments"),
        ("task: python\ndata: d.jsonl\nfunction: d.jsonl:f", "1 / 0", "ZeroDivisionError"),
    ],
)  # fmt: skip
def test_a_malformed_task_is_named_before_any_request(serve, task, rows, message):
    server = serve()
    Path("t.yaml").write_text(task.replace("URL", server.url))
    Path("d.jsonl").write_text(rows)
    Path("m.py").write_text("def f(answer): pass")
    with pytest.raises(InputError, match=message):
        inferdyno.evaluate(server.url, "t.yaml")
    assert (server.seen, server.asked, Path("inferdyno-runs").exists()) == ([], [], False)
