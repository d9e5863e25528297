import json
from itertools import product
from pathlib import Path

import pytest
import yaml
from servers.gpus import Card
from servers.paced import pace_at
from support import TESTS, cli
from test_plan import SEVEN_B, SEVENTY_B, saved

import inferdyno
from inferdyno.spec import Settings, Speculation
from inferdyno.tuning.outcome import changes
from inferdyno.tuning.search import next_choice
from inferdyno.tuning.space import space_of

LOADS = {"concurrency": [2, 8], "requests": [4, 16], "warmup": 0}


def study_of(engines, space, trials=8, behaviour=None, **more):
    server = engines.deployment(price=2, **({"tunable": True} if behaviour is None else behaviour))
    tune = {"space": space, "trials": trials}
    return engines.study({"server": server}, **{"loads": LOADS, "tune": tune} | more)


def shipped_from(study, entry):
    written = yaml.safe_load(study.read_text())
    written["deployments"] |= entry
    Path("next.yaml").write_text(yaml.safe_dump(written))
    return inferdyno.load_study("next.yaml").deployments[min(entry)]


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

    assert shipped_from(study, tuned["entry"]).settings.given() == tuned["settings"]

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


def test_a_search_that_the_budget_cuts_short_does_not_pass_for_finished(engines, monkeypatch):
    study = study_of(engines, {"threads": [1, 3, 8]})
    monkeypatch.setattr("inferdyno.study.budget.Meter.share_spent", lambda _: 0.3)
    alone = inferdyno.tune(study, "out")
    assert not alone.ok and "after 1 of 8 trials" in alone.headline
    further = inferdyno.tune(study, "out")
    assert further.ok and "after 2 of 8 trials" in further.headline


def test_the_next_best_ships_if_the_winner_fails_the_gate(engines):
    damaged = (TESTS / "servers/paced.py").read_text().replace('" word"', '" other"')
    Path("damaged.py").write_text(damaged.replace("return 0.004 *", "return 0.0005 *"))
    sound = engines.program.read_text().splitlines()[1]
    lossy = sound.replace(f"{TESTS}/servers/paced.py", str(Path("damaged.py").absolute()))
    engines.program.write_text(f'#!/bin/sh\ncase "$*" in *q8_0*) {lossy};; esac\n{sound}\n')
    quality = {"tasks": [{"task": "agreement", "limit": 12, "max_output_tokens": 2}]}
    space = {"kv_cache": ["int8"], "max_sequences": [8]}
    refused = inferdyno.tune(study_of(engines, space, quality=quality), "out")
    assert (refused.ok, refused.entry, refused.gate.status) == (True, None, "fail")
    space["kv_cache"].append(None)
    tuned = inferdyno.tune(study_of(engines, space, quality=quality), "out")
    assert tuned.trials[2].score < 0.7 * tuned.trials[1].score
    assert tuned.improved and tuned.settings.given() == {"max_sequences": 8}


def on_gpus(engines, config, space, **more):
    server = engines.deployment(price=2) | {"engine": "vllm", "model": saved(config)} | more
    return engines.study({"server": server}, loads=LOADS, tune={"space": space})


def test_the_planner_discards_and_the_price_follows_the_accelerators(driver, engines):
    driver([Card() for _ in range(4)])
    space = {"tensor_parallel": [1, 2, 3, 4, 8]}
    study = on_gpus(engines, SEVENTY_B, space, hardware={"accelerators": 4})
    tuned = inferdyno.tune(study, "out")
    assert [(t.settings.tensor_parallel, t.outlay) for t in tuned.trials] == [(4, 2), (2, 1)]
    reasons = " ".join(tuned.discarded)
    assert all(each in reasons for each in ("weights take", "divide among 3", "needs 8"))
    shipped = shipped_from(study, tuned.entry)
    assert (shipped.claimed_gpus, shipped.price.usd_per_hour) == (2, 1)
    assert "--tensor-parallel-size 2" in tuned.command


def test_a_planner_that_is_wrong_about_the_start_discards_nothing(driver, engines):
    driver([Card()])
    tuned = inferdyno.tune(on_gpus(engines, SEVENTY_B, {"max_sequences": [8]}), "out")
    assert (len(tuned.trials), tuned.discarded) == (2, [])


def test_one_accelerator_is_not_tried_twice(driver, engines):
    driver([Card(), Card()])
    tuned = inferdyno.tune(on_gpus(engines, SEVEN_B, {"tensor_parallel": [1, 2]}), "out")
    assert [(t.settings.tensor_parallel, t.outlay) for t in tuned.trials] == [(None, 2), (2, 4)]
    assert not tuned.improved


def test_one_of_a_matrix_is_tuned_under_a_search(engines):
    study = study_of(
        engines,
        {},
        loads={"search": "concurrency", "search_limit": 4, "warmup": 0},
        workloads={"chat": {"input_tokens": 8, "output_tokens": 2}},
        slo={"ttft_p95": "1s"},
        matrix={"threads": [2, 4]},
        tune={"deployment": "server-threads=4", "space": {"max_sequences": [8]}},
    )
    tuned = inferdyno.tune(study, "out")
    assert tuned.improved and tuned.gain.value > 1
    assert tuned.settings.given() == {"threads": 4, "max_sequences": 8}
    assert shipped_from(study, tuned.entry).settings == tuned.settings
    searched = [each.cell.load for each in inferdyno.report(tuned.confirmation).cells]
    assert searched and all(load.requests >= 8 * load.concurrency for load in searched)


@pytest.mark.parametrize("crashes", [1, 2])
def test_a_start_that_crashes_in_the_confirmation_is_launched_again(engines, crashes):
    sound = engines.program.read_text().splitlines()[1]
    launch = f"echo >> starts; n=$(wc -l < starts); [ $n -gt 1 -a $n -le {1 + crashes} ] && exit 9"
    engines.program.write_text(
        f'#!/bin/sh\ncd {engines.folder}\ncase "$*" in *"--threads 3"*) {launch};; esac\n{sound}\n'
    )
    server = engines.deployment(tunable=True) | {"settings": {"threads": 3, "max_sequences": 1}}
    tune = {"space": {"threads": [4], "max_sequences": [4]}}
    workloads = {"chat": {"input_tokens": 8, "output_tokens": 2}}
    loads = {"concurrency": 4, "requests": 4, "warmup": 0}
    study = engines.study({"a": server}, tune=tune, loads=loads, workloads=workloads)
    tuned = inferdyno.tune(study, "out")
    assert tuned.improved and bool(tuned.gain) == (crashes == 1)
    assert ("no figure for the gain" in tuned.headline) == (crashes == 2)


def test_a_drafter_in_the_space_is_beside_the_study(engines, monkeypatch):
    (engines.folder / "small.gguf").touch()
    study = study_of(engines, {"Speculation": [None, {"Draft": "small.gguf", "tokens": 3}]})
    monkeypatch.chdir(TESTS)
    checked = inferdyno.load_study(study)
    axes = space_of(checked, checked.deployments["server"]).axes
    assert axes["speculation"][1].draft == str(engines.folder / "small.gguf")


def test_an_entry_does_not_inherit_the_start_s_drafter():
    start = Settings(speculation=Speculation(draft="small", tokens=3))
    own = changes(start, Settings(speculation=Speculation(ngram=4)))
    assert own == {"speculation": {"draft": None, "tokens": None, "ngram": 4}}


def test_settings_that_cannot_work_are_not_launched(engines):
    tuned = inferdyno.tune(study_of(engines, {"context": [16]}), "out")
    assert len(tuned.trials) == 1 and "needs 72 tokens" in tuned.discarded[0]


def test_nothing_is_shipped_if_nothing_meets_the_targets(engines):
    study = study_of(engines, {"threads": [4]}, slo={"tpot_p95": "1ms"})
    tuned = inferdyno.tune(study, "out")
    assert (tuned.ok, tuned.command) == (False, None)
    assert {each.outcome for each in tuned.trials} == {"missed the targets"}


def test_a_price_file_and_a_config_are_not_read_for_each_candidate(driver, engines, monkeypatch):
    driver([Card()])
    read = []
    monkeypatch.setattr("inferdyno.study.foresight.find_config", lambda *_: read.append("config"))
    monkeypatch.setattr("inferdyno.tuning.trials.price_list", lambda _: read.append("prices") or {})
    study = on_gpus(engines, SEVEN_B, {"max_sequences": [8]})
    engines.program.write_text("#!/bin/sh\nexit 1")
    tuned = inferdyno.tune(study, "out")
    assert [each.outcome for each in tuned.trials] == ["failed", "failed"]
    assert sorted(read) == ["config", "prices"]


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
