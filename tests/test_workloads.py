"""Lengths, conversations, shared prefixes and mixes, and the honesty of the cache with each."""

import json
from pathlib import Path
from statistics import fmean, stdev

import pytest
from pytest import approx
from support import request, stored_samples, summary_of, verdicts

import inferdyno
from inferdyno import Deployment, Shape, SharedPrefix, Spread, Study, Sweep, Workload
from inferdyno.workloads.lengths import draw_length


def test_distributions_have_the_moments_asked_for():
    def drawn(**spread):
        return [draw_length(Spread(**spread), str(key)) for key in range(20_000)]

    skewed = drawn(mean=500, stddev=400)
    assert (fmean(skewed), stdev(skewed)) == approx((500, 400), rel=0.03)
    assert set(drawn(min=3, max=6)) == {3, 4, 5, 6}
    assert max(drawn(mean=500, stddev=400, max=900)) == 900


def test_each_prompt_of_a_distribution_has_its_own_exact_length(serve):
    url = serve(tokens_a_word=2).url
    report = inferdyno.bench(
        url, input_tokens="200-3000", output_tokens="6±2", requests=30, concurrency=3
    )
    samples = stored_samples(report.folders[0])
    assert all(s["input_tokens"] == approx(s["expected_tokens"], rel=0.01) for s in samples)
    assert (
        len({s["input_tokens"] for s in samples})
        > 25
        > len({s["output_tokens"] for s in samples})
        > 3
    )


@pytest.mark.parametrize("prompts", [None, "policy-brief", "same.txt"])
def test_cold_holds_across_repeats_levels_workers_warm_up_and_invocations(serve, prompts):
    Path("same.txt").write_text("the very same words " * 20)
    server = serve()
    for _ in range(2):
        options = {
            "concurrency": [2, 4],
            "requests": 4,
            "repeats": 2,
            "workers": 2,
            "output_tokens": 2,
        }
        cells = inferdyno.bench(server.url, prompts=prompts, **options).cells
        assert [(c.repeats, c.requests.ok, verdicts(c)["cache_state"]) for c in cells] == [
            (2, 8, "pass")
        ] * 2
    assert server.hits == 0
    assert len({each.prompt[:12] for each in server.seen}) == len(server.seen)


def test_warm_primes_each_of_a_files_prompts_apart(serve):
    Path("p.txt").write_text(
        "".join(f"{'a shared opening ' * 30} question {n}\n" for n in range(5))
    )
    server = serve()
    report = inferdyno.bench(
        server.url, prompts="p.txt", cache="warm", requests=10, output_tokens=9, warmup=0
    )
    [unmeasured] = Path(report.folders[0]).glob("samples/*unmeasured*")
    assert {json.loads(line)["cached_tokens"] for line in unmeasured.read_text().splitlines()} == {
        0
    }
    assert [s["cached_tokens"] for s in stored_samples(report.folders[0])] == [88] * 10
    assert verdicts(report.cells[0])["cache_state"] == "pass"


@pytest.mark.parametrize("hits_in_metrics", [False, True])
@pytest.mark.parametrize(
    ("behaviour", "cache", "verdict"),
    [
        ({}, "cold", "pass"),
        ({}, "warm", "pass"),
        ({"caches": False}, "warm", "fail"),
        ({"strips_nonce": True}, "cold", "fail"),
    ],
)
def test_the_cache_state_is_proved_by_counts_or_by_metrics(
    serve, hits_in_metrics, behaviour, cache, verdict
):
    Path("p.txt").write_text("many words " * 200)
    url = serve(hits_in_metrics=hits_in_metrics, **behaviour).url
    [cell] = inferdyno.bench(url, prompts="p.txt", cache=cache, requests=3, output_tokens=2).cells
    [check] = [each for each in cell.checks if each.name == "cache_state"]
    assert (check.verdict, "metrics" in check.reason) == (verdict, hits_in_metrics)


def test_one_cut_prompt_among_a_users_own_fails_the_check(serve):
    Path("p.txt").write_text("short one\n" * 20 + "word " * 9000)
    [cell] = inferdyno.bench(
        serve(cut_prompts_to=1024).url, prompts="p.txt", requests=21, output_tokens=2
    ).cells
    assert verdicts(cell)["prompt_length"] == "fail"


def test_a_prefix_is_shared_within_its_group_and_its_cell_only(serve):
    server = serve()
    for _ in range(2):
        prefix = SharedPrefix(share=0.75, groups=2)
        report = inferdyno.bench(
            server.url, shared_prefix=prefix, input_tokens=400, output_tokens=2, requests=6
        )
        samples = stored_samples(report.folders[0])
        assert [s["cached_tokens"] for s in samples] == [0, 0, 288, 288, 288, 288]
        assert {s["input_tokens"] for s in samples} == {400}
        assert verdicts(report.cells[0])["cache_state"] == "pass"


@pytest.mark.parametrize("load", [{"concurrency": 2}, {"rate": 20}])
def test_a_conversation_carries_the_real_replies_after_its_think_time(serve, load):
    server = serve()
    report = inferdyno.bench(
        server.url, **load, turns=3, think_time="150ms", requests=4, output_tokens=3, warmup=0
    )
    samples = {(s["index"], s.get("turn", 0)): s for s in stored_samples(report.folders[0])}
    assert (len(samples), len({each.prompt[:12] for each in server.measured})) == (12, 4)
    for (index, turn), sample in samples.items():
        assert (sample["cached_tokens"] > 100) == bool(turn)
        if turn:
            assert (
                sample["sent_us"]
                >= sample["due_us"]
                == samples[index, turn - 1]["ended_us"] + 150_000
            )
    last = server.seen[-1].body["messages"]
    assert [each["role"] for each in last] == ["user", "assistant"] * 2 + ["user"]
    assert last[1]["content"] == " word word word"
    assert [verdicts(report.cells[0])[name] for name in ("cache_state", "prompt_length")] == [
        "pass"
    ] * 2
    assert not [p for p in inferdyno.verify(report.folders).problems if "samples of" in p]


def test_a_logged_conversation_gets_the_servers_answers_without_its_reasoning(faults_url):
    logged = [
        {"from": who, "value": "one two"} for who in ("system", "human", "gpt", "human", "gpt")
    ]
    Path("c.json").write_text(json.dumps([{"conversations": logged}]))
    options = {"prompts": "c.json", "turns": 9, "requests": 1, "output_tokens": 20, "warmup": 0}
    report = inferdyno.bench(faults_url, model="reasoning_first", **options)
    # That server counts words. Five of its twenty are the answer.
    assert [s["input_tokens"] for s in stored_samples(report.folders[0])] == [5, 5 + 5 + 2]
    assert inferdyno.bench(faults_url, model="cut_mid_stream", **options).cells[0].errors == {
        "disconnected": 1
    }


def test_a_duration_ends_conversations_between_turns(serve):
    [cell] = inferdyno.bench(
        serve().url, turns=1000, duration="300ms", output_tokens=2, warmup=0
    ).cells
    assert 1 < cell.requests.ok < 100


def test_a_mix_keeps_its_weights_and_reports_each_part(serve):
    Path("p.txt").write_text("a question of my own")
    mix = (Shape(weight=3, input_tokens=50), Shape(prompts="p.txt", output_tokens=5))
    study = Study(
        workloads={"both": Workload(mix=mix, output_tokens=2)},
        loads=(Sweep(concurrency=(4,), requests=(40,)),),
        deployments={"a": Deployment(url=serve().url)},
    )
    [cell] = inferdyno.run(study).cells
    assert [part.requests for part in cell.parts] == [31, 9]
    assert (cell.output_tokens, cell.input_tokens) == (31 * 2 + 9 * 5, 31 * 50 + 9 * 16)


@pytest.mark.parametrize(
    ("length", "verdict"), [("output_tokens", "warn"), ("max_output_tokens", "pass")]
)
def test_speculation_is_flagged_at_a_forced_length(faults_url, length, verdict):
    [cell] = inferdyno.bench(
        faults_url, model="four_per_chunk", requests=1, warmup=0, **{length: 20}
    ).cells
    assert verdicts(cell)["natural_stop"] == verdict


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompts": "complience"}, "did you mean 'compliance'"),
        ({"prompts": "gone.jsonl"}, "gone.jsonl: No such file"),
        ({"prompts": "chat", "input_tokens": 9}, "their own lengths"),
        ({"input_tokens": "900-100"}, "in that order"),
        ({"shared_prefix": 50}, "between 0 and 1"),
        ({"shared_prefix": "50%", "cache": "warm"}, "must be cold"),
        ({"think_time": 1}, "more than one turn"),
        ({"speed": 2}, "only to a trace"),
        ({"search": "rate"}, "needs latency targets"),
        ({"suite": "latency-lader"}, "did you mean 'latency-ladder'"),
        ({"suite": "short-chat", "output_tokens": 5}, "--output-tokens: a suite has its own"),
        ({"budget": {"usd": 5}}, "needs a price"),
    ],
)
def test_a_mistake_is_refused_before_any_request(serve, options, message):
    server = serve()
    with pytest.raises(inferdyno.InputError, match=message):
        inferdyno.bench(server.url, **options)
    assert not server.seen


def test_a_part_inherits_its_workloads_keys_and_may_set_them_back():
    Path("s.yaml").write_text("""
        deployments: {a: {url: localhost:1}}
        workloads: {w: {turns: 5, output_tokens: 9, mix: [{turns: 1}, {max_output_tokens: 3}]}}
    """)
    once = inferdyno.load_study("s.yaml")
    assert once.workloads["w"].mix == (Shape(output_tokens=9), Shape(turns=5, max_output_tokens=3))
    assert inferdyno.load_study(once) == once


def test_a_warm_cell_is_the_same_workload_at_every_level(serve):
    options = {
        "input_tokens": "100-900",
        "output_tokens": "2-9",
        "concurrency": [1, 4],
        "requests": 8,
    }
    cells = inferdyno.bench(serve().url, cache=["cold", "warm"], **options).cells
    assert len({(cell.input_tokens, cell.output_tokens) for cell in cells}) == 1


def test_the_last_conversations_draining_is_not_the_clients_fault():
    short = [request(n, 200 * n) for n in range(5)]
    long = [request(9, 200 * n, turn=n) for n in range(20)]
    assert summary_of(short + long, concurrency=2).achieved.mean_concurrency == 2


def test_a_probe_that_a_busy_server_refuses_is_tried_again(faults_url):
    for _ in range(3):  # That server refuses every third request.
        report = inferdyno.bench(
            faults_url,
            model="rate_limited",
            input_tokens=300,
            requests=2,
            output_tokens=2,
            warmup=0,
        )
        assert report.cells[0].input_tokens == 300 * report.cells[0].requests.ok


def test_sharing_that_the_server_did_not_use_is_noted(serve):
    [cell] = inferdyno.bench(
        serve(caches=False).url, shared_prefix=0.8, requests=3, output_tokens=2
    ).cells
    assert verdicts(cell)["cache_state"] == "warn"
