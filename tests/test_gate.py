"""A study's quality block, and what it does to the recommendation."""

import json
from pathlib import Path

import pytest
import yaml
from support import cli, strict_json
from test_eval import doubling, sums

import inferdyno
from inferdyno import Deployment, InputError, Settings
from inferdyno.decision.gate import gates_of
from inferdyno.results.deployments import DeploymentResult


def study_of(servers, **quality):
    """Each deployment costs a tenth of the one before it."""
    deployments = {
        name: {"url": server.url, "price": {"usd_per_hour": 1000 / 10**place}}
        for place, (name, server) in enumerate(servers.items())
    }
    study = {
        "workloads": {"chat": {"input_tokens": 32, "output_tokens": 1}},
        "loads": {"concurrency": 1, "requests": 8},
        "quality": {"tasks": [{"task": "gsm8k", "data": sums(200)}]} | quality,
        "deployments": deployments,
    }
    Path("study.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    return "study.yaml"


def test_the_cheapest_is_barred_if_its_answers_do_not_hold(answering):
    servers = {"base": doubling(), "sound": doubling(), "damaged": doubling(wrong_every=4)}
    servers = {name: answering(answer) for name, answer in servers.items()}
    done = cli("run", study_of(servers), "--out", "out", "--json")
    report = strict_json(done.stdout)
    advice = report["recommendation"]
    assert (done.returncode, advice["deployments"], advice["unverified"]) == (1, ["sound"], [])
    assert "fails the quality gate: on gsm8k, score 0.750" in advice["excluded"]["damaged"]
    assert [gate["status"] for gate in report["gates"].values()] == ["baseline", "pass", "fail"]
    marks = [mark for group in report["groups"] for mark in group["frontier"]["marks"]]
    assert {mark["deployment"] for mark in marks} == {"base", "sound"}
    page = Path("out/report.html").read_text()
    assert 'id="quality"' in page and "Twice" not in page and "Answer: " not in page

    # Another allowance is a new verdict on the same answers.
    again = inferdyno.run(study_of(servers, max_drop="40%"), "out")
    assert (again.ok, again.recommendation.deployments) == (True, ["damaged"])
    assert [len(each.bodies) for each in servers.values()] == [200] * 3
    assert inferdyno.verify("out").ok


def test_an_inconclusive_pick_is_unverified_until_more_items_settle_it(answering):
    servers = {"base": answering(doubling()), "cheap": answering(doubling())}
    report = inferdyno.run(study_of(servers, limit=50), "out")
    advice = report.recommendation
    assert report.ok and advice.headline.startswith("Ship cheap (quality unverified)")
    assert "more items would settle it" in " ".join(advice.picks[0].caveats)
    assert "no further check of its answers is base" in advice.picks[0].reasons[-1]
    assert Path("out/report.html").read_text().count("quality unverified") >= 2

    limit = 50 + report.quality[1].gate.more_items
    settled = inferdyno.run(study_of(servers, limit=limit), "out").recommendation
    assert (settled.headline, settled.unverified) == ("Ship cheap: the lowest cost.", [])
    assert len(servers["cheap"].bodies) == limit


def test_a_deployment_that_sits_out_some_runs_keeps_its_answers_and_cells(answering):
    servers = {"base": answering(doubling()), "cheap": answering(doubling())}
    first = inferdyno.run(study_of(servers, limit=5), "out")
    for limit in (5, 6):
        inferdyno.run(study_of({"base": servers["base"]}, limit=limit), "out")
    Path("out/manifest-2.json").write_text("damaged")
    back = inferdyno.run(study_of(servers, limit=6), "out")
    assert (back.ok, len(servers["cheap"].bodies)) == (True, 6)
    assert back.cells == first.cells


def test_a_baseline_that_never_answered_passes_no_one(answering):
    servers = {"cheap": answering(doubling()), "base": answering(doubling())}
    servers["base"].shutdown()
    servers["base"].server_close()
    report = inferdyno.run(study_of(servers, baseline="base", tasks=["agreement"], limit=5), "out")
    assert (report.ok, report.recommendation.unverified) == (False, ["cheap"])


def test_an_engine_is_asked_while_up_and_again_only_when_it_changes(engines):
    def launches(deployments):
        study = engines.study(deployments, quality={"tasks": [task]})
        report = inferdyno.run(study, "out")
        assert report.ok and [each.accuracy for each in report.quality] == [1, 1]
        return len({json.loads(line)["pid"] for line in engines.journal.read_text().splitlines()})

    task = {"task": "agreement", "limit": 4, "max_output_tokens": 5}
    deployments = {"a": engines.deployment(), "b": engines.deployment()}
    assert launches(deployments) == 2
    assert launches(deployments) == 2
    assert launches(deployments | {"b": engines.deployment(gap_s=0.001)}) == 3
    assert not engines.processes()


@pytest.mark.parametrize(
    ("changes", "status", "words"),
    [
        ({"settings": Settings(max_sequences=8, prefix_caching=False)}, "unchanged", ""),
        ({"settings": Settings(kv_cache="fp8")}, "unverified", "cache type"),
        ({"settings": Settings(quantization="int4")}, "unverified", "weights"),
        ({"settings": Settings(dtype="float16")}, "unverified", "dtype"),
        ({"model": "m-awq"}, "unverified", "weights"),
        ({"engine": "sglang"}, "unverified", "engine"),
        ({"args": ("--quantization", "fp8")}, "unverified", "raw arguments"),
    ],
)
def test_changed_numerics_with_no_gate_are_unverified(changes, status, words):
    def gates(**specs):
        results = [
            DeploymentResult(name=name, spec=spec, launches=[], skipped=[], error=None)
            for name, spec in specs.items()
        ]
        return gates_of(results, [], None)

    base = {"engine": "vllm", "model": "m"}
    gate = gates(base=Deployment(**base), other=Deployment(**base | changes))["other"]
    assert gate.status == status and words in gate.reason
    if words in ("cache type", "weights") and "settings" in changes:
        quantized_first = gates(other=Deployment(**base | changes), base=Deployment(**base))
        assert [each.status for each in quantized_first.values()] == ["unverified", "baseline"]
        assert gates(alone=Deployment(**base | changes))["alone"].status == "unverified"


@pytest.mark.parametrize(
    ("quality", "message"),
    [
        ({"tasks": ["gsm8"]}, r"study.yaml:\d+: quality.tasks: .*did you mean 'gsm8k'"),
        ({"tasks": ["agreement"], "baseline": "bas"}, "did you mean 'base'"),
        ({"tasks": ["agreement", "agreement"]}, "two tasks are called agreement"),
        ({"tasks": ["agreement"], "max_drop": 2}, "max_drop: expected a share"),
        ({"max_drop": 0.02}, "'tasks' is missing"),
        ({"tasks": ["extraction"]}, "extraction needs a context of about"),
    ],
)
def test_a_mistake_in_the_block_is_named_before_anything_starts(engines, quality, message):
    deployment = engines.deployment() | {"settings": {"context": 1024}}
    with pytest.raises(InputError, match=message):
        inferdyno.run(engines.study({"base": deployment}, quality=quality))
    assert not engines.journal.exists()


def test_the_baseline_of_another_run_is_not_taken_for_verified(answering):
    for name, answer in (("good", doubling()), ("bad", doubling(wrong_every=1))):
        inferdyno.run(study_of({name: answering(answer)}, limit=5), f"runs-{name}")
    gates = inferdyno.report(["runs-good", "runs-bad"]).gates
    assert (gates["good"].status, gates["bad"].status) == ("baseline", "unverified")
