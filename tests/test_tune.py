import json
from itertools import product
from pathlib import Path

import pytest
import yaml
from servers.paced import pace_at
from support import cli

import inferdyno
from inferdyno.tuning.search import next_choice
from inferdyno.tuning.space import space_of

LOADS = {"concurrency": [2, 8], "requests": [4, 16], "warmup": 0}


def study_of(engines, space, trials=8, behaviour=None, **more):
    server = engines.deployment(price=2, **({"tunable": True} if behaviour is None else behaviour))
    tune = {"space": space, "trials": trials}
    return engines.study({"server": server}, **{"loads": LOADS, "tune": tune} | more)


def test_the_winner_is_confirmed_and_its_entry_runs(engines):
    space = {"max_sequences": [8, 16], "max_batched_tokens": [256, 1024]}
    study = study_of(engines, space)
    done = cli("tune", study, "--out", "out", "--json")
    tuned = json.loads(done.stdout)
    assert (done.returncode, tuned["improved"]) == (0, True)
    assert tuned["gain"]["value"] > 2 and tuned["settings"]["max_batched_tokens"] == 256
    assert "--batch-size 256" in tuned["command"]
    (crashed,) = [each for each in tuned["trials"] if each["outcome"] == "failed"]
    assert crashed["settings"] == {"max_sequences": 16, "max_batched_tokens": 1024}
    assert (Path(tuned["confirmation"]) / "report.html").exists() and not engines.processes()

    written = yaml.safe_load(study.read_text())
    written["deployments"] |= tuned["entry"]
    Path("next.yaml").write_text(yaml.safe_dump(written))
    settings = inferdyno.load_study("next.yaml").deployments["server-tuned"].settings
    assert settings.given() == tuned["settings"]

    sent = engines.measured_requests()
    again = cli("tune", study, "--out", "out")
    assert "Ship server-tuned" in again.stdout and engines.measured_requests() == sent


def test_a_poor_trial_ends_after_one_cell(engines):
    study = study_of(engines, {"threads": [64]})
    tuned = inferdyno.tune(study, "out")
    assert [each.outcome for each in tuned.trials] == ["measured", "ended early"]
    assert len(inferdyno.report(next(Path("out/trials").glob("trial-1-*"))).cells) == 1
    assert tuned.ok and not tuned.improved and tuned.entry is None


def test_luck_in_a_trial_is_not_reported_as_gain(engines):
    study = study_of(engines, {"threads": [2]}, behaviour={"gap_s": 0.02})
    inferdyno.tune(study, "out")
    journal = json.loads(Path("out/tuning.json").read_text())
    journal["trials"][1]["score"] *= 1.5
    Path("out/tuning.json").write_text(json.dumps(journal))
    tuned = inferdyno.tune(study, "out")
    assert tuned.gain.value == pytest.approx(1, abs=0.25)
    assert tuned.improved == (tuned.gain.verdict == "higher")


def test_a_spent_budget_confirms_nothing_and_the_search_resumes(engines):
    space = {"max_sequences": [4, 8]}
    cut_short = inferdyno.tune(study_of(engines, space, budget={"time": "100ms"}), "out")
    assert not cut_short.ok and "budget" in cut_short.headline and not engines.processes()
    assert len(inferdyno.tune(study_of(engines, space, trials=2), "out").trials) == 2
    assert len(inferdyno.tune(study_of(engines, space), "out").trials) == 3
    with pytest.raises(inferdyno.InputError, match="another deployment, workload"):
        inferdyno.tune(study_of(engines, space, slo={"ttft_p95": "1s"}), "out")


def test_settings_that_cannot_work_are_not_launched(engines):
    tuned = inferdyno.tune(study_of(engines, {"context": [16]}), "out")
    assert len(tuned.trials) == 1 and "needs 72 tokens" in tuned.discarded[0]


def test_nothing_is_shipped_if_nothing_meets_the_targets(engines):
    study = study_of(engines, {"threads": [4]}, slo={"tpot_p95": "1ms"})
    tuned = inferdyno.tune(study, "out")
    assert (tuned.ok, tuned.command) == (False, None)
    assert {each.outcome for each in tuned.trials} == {"missed the targets"}


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"max_sequence": [1]}, "did you mean 'max_sequences'"),
        ({"max_sequences": [0]}, "tune.space.max_sequences"),
        ({"quantization": ["fp8"]}, "llama.cpp has no setting"),
        ({"threads": []}, "the list is empty"),
    ],
)
def test_a_faulty_space_is_refused(engines, space, message):
    with pytest.raises(inferdyno.InputError, match=message):
        inferdyno.tune(study_of(engines, space), "out")


def test_the_usual_space_changes_answers_only_under_a_gate(engines):
    def axes(**more):
        study = inferdyno.load_study(study_of(engines, {}, **more))
        return space_of(study, study.deployments["server"]).axes

    assert axes()["max_sequences"] == (2, 4, 8)
    assert not {"kv_cache", "speculation"} & axes().keys()
    assert axes(quality={"tasks": ["extraction"]})["kv_cache"] == (None, "int8")
    assert "speculation" in axes(workloads={"chat": {"max_output_tokens": 8}})


def test_the_search_usually_finds_the_best_in_a_quarter_of_the_grid():
    axes = ([2, 4, 8, 16], [128, 256, 512, 1024], [2, 4, 8])

    def rate(choice):
        slots, batch, threads = (axis[at] for axis, at in zip(axes, choice, strict=True))
        pace = pace_at(slots, batch, threads)
        return slots / pace if pace < 0.011 and slots * batch < 16_384 else 0

    best, found = max(map(rate, product(range(4), range(4), range(3)))), 0
    for seed in range(30):
        scores = {}
        for _ in range(12):
            choice = next_choice([4, 4, 3], [True] * 3, scores, lambda _: True, seed)
            scores[choice] = rate(choice)
        found += max(scores.values()) >= 0.95 * best
    assert found >= 21
