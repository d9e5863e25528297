"""`compare`, as CI would use it."""

import shutil
from pathlib import Path

import pytest
from made_up import FAILED, deployment, write_run
from support import TESTS, cli, strict_json

import inferdyno
from inferdyno.store.manifest import read_manifest, write_manifest


def run(name, ttft_ms, **options):
    return write_run(name, {"d": deployment({4: ttft_ms}, **options)})


def verdicts(comparison):
    return {change.figure: change.verdict for change in comparison.pairs[0].changes}


def test_a_regression_gives_status_1_and_an_improvement_does_not():
    old, new = run("old", 100, noise=0.02), run("new", 120, noise=0.02)
    done = cli("compare", old, new, "--json")
    [pair] = strict_json(done.stdout)["pairs"]
    ttft = next(each for each in pair["changes"] if each["figure"] == "ttft_mean")
    low, high = ttft["ratio"]["interval"]
    assert (done.returncode, ttft["verdict"], 1.15 < low < 1.2 < high < 1.25) == (
        1,
        "regression",
        True,
    )
    back = cli("compare", new, old)
    assert (back.returncode, "improvement" in back.stdout) == (0, True)
    assert cli("compare", old, new, "--threshold", "25%").returncode == 0


def test_a_change_that_may_be_noise_is_no_regression():
    result = inferdyno.compare(run("old", 400, jitter_ms=300), run("new", 460, jitter_ms=300))
    assert (result.ok, verdicts(result)["ttft_mean"]) == (True, "unsure")


def test_equal_servers_rarely_regress():
    runs = [run(f"run{n}", 100, noise=0.3, waves=20) for n in range(41)]
    assert sum(not inferdyno.compare(runs[n], runs[n + 1]).ok for n in range(40)) <= 3


def test_a_worse_tail_is_a_regression_where_it_has_a_target():
    for name, jitter_ms in (("old", 0), ("new", 90)):
        write_run(
            name, {"d": deployment({1: 100}, jitter_ms=jitter_ms, waves=200)}, {"ttft_p95": 0.15}
        )
    found = verdicts(inferdyno.compare("old", "new"))
    assert (found["ttft_mean"], found["ttft_p95"]) == ("unchanged", "regression")


def test_a_percentile_of_too_few_requests_is_no_regression():
    for name, jitter_ms in (("old", 0), ("new", 90)):
        write_run(
            name, {"d": deployment({1: 100}, jitter_ms=jitter_ms, waves=200)}, {"ttft_p99": 0.15}
        )
    assert verdicts(inferdyno.compare("old", "new"))["ttft_p99"] == "unsure"
    done = cli("compare", "old", "new", "--json")
    assert (done.returncode, strict_json(done.stdout)["ok"]) == (0, True)


@pytest.mark.parametrize(("ttft_ms", "verdict"), [(1000, "regression"), (10, "improvement")])
def test_a_percentile_of_too_few_requests_counts_where_it_changes_manyfold(ttft_ms, verdict):
    for name, ms in (("old", 100), ("new", ttft_ms)):
        write_run(name, {"d": deployment({1: ms}, waves=50)}, {"ttft_p95": 5})
    assert verdicts(inferdyno.compare("old", "new"))["ttft_p95"] == verdict


def test_what_b_did_not_run_is_no_pass():
    write_run("old", {"d": deployment({1: 100, 32: 100})})
    write_run("new", {"d": deployment({1: 100})})
    assert (inferdyno.compare("old", "new").ok, inferdyno.compare("new", "old").ok) == (False, True)


def test_a_failed_check_is_no_pass():
    done = cli("compare", run("old", 100), run("new", 1, checks=[FAILED]))
    assert (done.returncode, "3 requests failed" in done.stdout) == (1, True)


def test_studies_pair_by_name_and_one_study_compares_with_itself():
    fp8 = {"settings": {"kv_cache": "fp8"}}
    write_run("old", {"a": deployment({1: 100}), "b": deployment({1: 300}, spec=fp8)})
    write_run(
        "new", {"c": deployment({1: 9}), "b": deployment({1: 300}), "a": deployment({1: 100})}
    )
    result = inferdyno.compare("old", "new")
    assert (result.ok, [each.b for each in result.pairs], result.unpaired) == (
        True,
        ["new/a", "new/b"],
        ["c"],
    )
    within = inferdyno.compare("old:a", "old:b")
    assert (within.ok, within.pairs[0].differences[0].what) == (False, "kv_cache")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a warm", "share no test"),
        ("a nowhere", "does not exist"),
        ("a:e a", "no deployment 'e'"),
        (". a", "holds 2 runs"),
        ("a a --threshold 5", "as in 0.25 or 25%"),
    ],
)
def test_what_cannot_be_compared_is_bad_input(arguments, cause):
    run("a", 100), run("warm", 100, cache="warm")
    done = cli("compare", *arguments.split())
    assert (done.returncode, cause in done.stderr) == (2, True)


def test_two_evaluations_are_compared_item_by_item(answering, tmp_path):
    rows = "\n".join(f"question {n},yes" for n in range(60))
    (tmp_path / "data.csv").write_text(f"prompt,answer\n{rows}\n")
    for answer in ("yes", "no"):
        server = answering(lambda *_, answer=answer: answer)
        inferdyno.evaluate(server.url, "exact", data="data.csv", out=answer)
    result = inferdyno.compare("yes", "no")
    assert (result.ok, result.pairs[0].quality["exact"].verdict) == (False, "fail")
    assert inferdyno.compare("no", "yes").ok


def test_questions_that_b_did_not_answer_are_no_pass():
    old, new = (shutil.copytree(TESTS / "stored/format-1", name) for name in ("old", "new"))
    manifest = read_manifest(Path(new, "manifest.json"))
    task, _ = manifest.deployments["cheap"].scores.popitem()
    write_manifest(Path(new, "manifest.json"), manifest)
    result = inferdyno.compare(old, new)
    assert (result.ok, result.pairs[1].left_out) == (False, [task])
