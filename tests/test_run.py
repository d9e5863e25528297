"""`run`: engines that fail, interruptions, and resuming."""

import json
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from support import COMMAND, all_text_in, cli, stored_samples, strict_json, wait_until

import inferdyno
from inferdyno.engines import ENGINES
from inferdyno.targets import process_tree


def start_and_wait_for(samples, study):
    process = subprocess.Popen(
        [*COMMAND, "run", study, "--out", "run"], stderr=subprocess.PIPE, text=True
    )
    wait_until(lambda: len(stored_samples("run")) >= samples)
    return process


def sample_files():
    return {path: path.read_bytes() for path in Path("run/samples").iterdir()}


def test_the_whole_job(engines, serve):
    deployments = {
        "slow": engines.deployment(price=1, ttft_s=0.2, loading_s=0.5),
        "fast": engines.deployment(price=1, ttft_s=0.04),
        "up": {"url": serve(ttft_s=0.04).url, "price": {"usd_per_hour": 30}},
    }
    done = cli("run", engines.study(deployments), "--out", "run")
    assert done.returncode == 0, done.stdout
    assert "Ship fast (quality unverified): the lowest cost." in done.stdout
    assert "Ship fast (quality unverified): the lowest cost." in Path("run/report.html").read_text()
    assert (len(stored_samples("run")), engines.processes()) == (48, [])
    assert cli("report", "run").stdout == done.stdout
    assert cli("verify", "run").returncode == 0
    [launch] = inferdyno.report("run").deployments[0].launches
    assert (launch.engine_version, launch.startup_s >= 0.5) == ("fake", True)


def test_engines_that_fail_give_their_logs_and_the_others_still_run(engines):
    deployments = {
        "stillborn": engines.deployment(exit_at_start=True),
        "dying": engines.deployment(die_at_request=15),
        "stuck": engines.deployment(loading_s=600) | {"start_timeout": "1s"},
        "refusing": engines.deployment(refused_fields=["messages"]),
        "sound": engines.deployment(ttft_s=0.05),
    }
    done = cli("run", engines.study(deployments), "--out", "run", "--json")
    report = strict_json(done.stdout)
    errors = {each["name"]: each["error"] for each in report["deployments"]}
    assert "status 1" in errors["stillborn"] and "bad magic" in errors["stillborn"]
    assert "status 7" in errors["dying"] and "out of memory" in errors["dying"]
    assert "start_timeout" in errors["stuck"]
    assert "HTTP 422" in errors["refusing"]
    assert (done.returncode, errors["sound"], engines.processes()) == (1, None, [])
    assert report["recommendation"]["deployments"] == ["sound"]
    cut_short = report["cells"][1]
    assert (cut_short["deployment"], cut_short["eligible"]) == ("dying", False)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_nothing_running(engines, number):
    process = start_and_wait_for(2, engines.study({"a": engines.deployment(ttft_s=0.2)}))
    family = psutil.Process(process.pid).children(recursive=True)
    assert len(engines.processes()) == 2
    process.send_signal(number)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert (process.returncode, engines.processes()) == (130, [])
    assert not [each for each in family if each.is_running() and each.status() != "zombie"]
    [cell] = inferdyno.report("run").cells
    assert (cell.requests.ok >= 2, cell.eligible) == (True, False)


def test_a_hail_of_signals_leaves_nothing_running(engines):
    study = engines.study({"a": engines.deployment(ttft_s=0.2, ignores_sigterm=True)})
    process = start_and_wait_for(1, study)
    while process.poll() is None:
        process.send_signal(signal.SIGINT)
        time.sleep(0.003)
    process.communicate()
    assert engines.processes() == []


@pytest.mark.parametrize("moment", ["starting llama.cpp", "chat cold c=2"])
def test_an_exception_ends_even_an_engine_that_ignores_sigterm(engines, monkeypatch, moment):
    monkeypatch.setattr(ENGINES["llama.cpp"], "shutdown_s", 0.3)

    def fail(status):
        if status.activity == moment and len(engines.processes()) == 2:
            raise ZeroDivisionError

    study = engines.study({"a": engines.deployment(ignores_sigterm=True, loading_s=0.5)})
    with pytest.raises(ZeroDivisionError):
        inferdyno.run(study, on_progress=fail)
    assert inferdyno.report("inferdyno-runs").deployments[0].launches[0].stopped_cleanly is False
    assert engines.processes() == []


def test_after_kill_9_its_guard_ends_the_engine(engines):
    process = start_and_wait_for(2, engines.study({"a": engines.deployment(ttft_s=0.2)}))
    process.kill()
    process.communicate()
    wait_until(lambda: not engines.processes() and not list(Path("run").glob(".running*")))
    assert not inferdyno.verify("run").ok


def test_after_kill_9_of_the_guard_too_running_again_tidies_up_and_resumes(engines):
    study = engines.study({"a": engines.deployment(ttft_s=0.2)})
    process = start_and_wait_for(10, study)
    children = psutil.Process(process.pid).children()
    [guard] = [each for each in children if process_tree.GUARD_NAME in each.cmdline()]
    guard.kill()
    process.kill()
    process.communicate()
    assert engines.processes()
    with max(Path("run/samples").glob("*c2.jsonl")).open("a") as torn:
        torn.write('{"index": 7, "prom')
    whole, partial = inferdyno.report("run").cells
    assert (whole.requests.ok, partial.requests.ok >= 2, partial.eligible) == (8, True, False)
    assert not inferdyno.verify("run").ok

    shutil.copytree("run", "copy")
    process_tree.stop_leftovers(Path("copy"))
    assert engines.processes()
    [scratch] = [json.loads(each.read_text())["scratch"] for each in Path("run").glob(".running*")]
    before, files = engines.measured_requests(), sample_files()
    report = inferdyno.run(study, "run")
    assert (engines.measured_requests() - before, engines.processes()) == (8, [])
    assert not Path(scratch).exists()
    assert (report.cells[0], report.cells[1].requests.ok) == (whole, 8)
    assert files.items() <= sample_files().items()
    assert inferdyno.verify("run").ok


def test_a_process_that_took_over_the_number_is_left_alone(tmp_path):
    with subprocess.Popen(["sleep", "60"], start_new_session=True) as stranger:
        process_tree.Marker(pid=stranger.pid, started=1.0).save(tmp_path)
        process_tree.stop_leftovers(tmp_path)
        assert stranger.poll() is None
        stranger.kill()


def test_a_changed_study_measures_just_what_changed_and_keeps_the_old_result(engines, monkeypatch):
    def newly_measured(deployments, **changes):
        before = engines.measured_requests()
        report = inferdyno.run(engines.study(deployments, **changes), "run")
        assert len(report.cells) == 2 * len(deployments)
        return engines.measured_requests() - before

    a = engines.deployment()
    assert newly_measured({"a": a}) == 16
    first, files = inferdyno.report("run"), sample_files()
    assert newly_measured({"a": a}) == 0
    assert newly_measured({"a": engines.deployment(price=2)}, slo={"ttft_p95": "9s"}) == 0
    assert inferdyno.report("run").cells[0].usd_per_million_output_tokens
    assert newly_measured({"a": a, "b": a}) == 16
    assert newly_measured({"a": a | {"settings": {"threads": 1}}, "b": a}) == 16
    assert newly_measured({"b": a}, seed=1) == 16
    Path("model.gguf").write_text("other weights")
    assert newly_measured({"b": a}, seed=1) == 16
    monkeypatch.setenv("LLAMA_ARG_CACHE_TYPE_K", "q8_0")
    assert newly_measured({"b": a}, seed=1) == 16
    for template in ("one", "another"):
        Path("t.jinja").write_text(template)
        assert newly_measured({"b": a | {"args": ["--chat-template-file", "t.jinja"]}}) == 16
    assert files.items() <= sample_files().items()
    assert inferdyno.report("run/manifest-1.json") == first
    assert Path("run/report-1.html").exists()
    min(files).unlink()
    assert "manifest-1.json" in " ".join(inferdyno.verify("run").problems)


def test_a_run_that_measures_nothing_says_so(engines):
    study = engines.study({"a": engines.deployment()}, loads={"concurrency": 1, "requests": 2})
    said = ["earlier results" in cli("run", study).stderr for _ in range(2)]
    assert said == [False, True]


def test_a_damaged_cell_is_measured_again(engines):
    study = engines.study({"a": engines.deployment()})
    inferdyno.run(study, "run")
    next(Path("run/samples").glob("*c1.jsonl")).write_text("")
    assert [cell.requests.ok for cell in inferdyno.run(study, "run").cells] == [8, 8]
    assert engines.measured_requests() == 24


def test_a_second_run_on_a_folder_in_use_is_refused_and_harms_nothing(engines):
    study = engines.study({"a": engines.deployment(ttft_s=0.3)})
    first = start_and_wait_for(1, study)
    with pytest.raises(inferdyno.InputError, match="another inferdyno"):
        inferdyno.run(study, "run")
    first.communicate(timeout=60)
    assert first.returncode == 0


def test_a_full_disk_ends_the_engine_and_passes_nothing_off_as_whole(engines):
    study = engines.study({"a": engines.deployment(ttft_s=0)}, loads={"requests": 500, "warmup": 0})
    done = cli(
        "run", study, "--out", "run",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000)),
    )  # fmt: skip
    assert (done.returncode, engines.processes()) == (1, [])
    [cell] = inferdyno.report("run").cells
    assert (cell.requests.ok > 10, cell.eligible) == (True, False)


def test_keys_that_an_engine_is_given_or_prints_are_not_stored(engines, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_planted0123456789")
    leaky = engines.deployment(exit_at_start=True) | {"args": ["--api-key", "planted-key"]}
    leaky["env"]["WANDB_API_KEY"] = "planted-too"
    leaky["env"]["MIRROR"] = "http://me:planted-password@mirror.test"
    done = cli("run", engines.study({"a": leaky}), "--out", "run")
    assert "and token [redacted]" in done.stdout
    assert "planted" not in done.stdout + done.stderr + all_text_in("run")
    assert json.loads(Path("run/manifest.json").read_text())["format"] == 1


def test_a_field_that_only_sounds_secret_is_part_of_the_study(serve):
    server = serve()
    for budget in (16, 4096):
        body = {
            "token_budget": budget,
            "prompt_cache_key": f"k{budget}",
            "user": {"api_key": "planted"},
        }
        remote = inferdyno.Deployment(url=server.url, extra_body=body)
        loads = (inferdyno.Sweep(requests=(1,), warmup=0),)
        inferdyno.run(inferdyno.Study(deployments={"a": remote}, loads=loads), "run")
    assert [each.body["token_budget"] for each in server.measured] == [16, 4096]
    assert "4096" in Path("run/manifest.json").read_text()
    assert "planted" not in all_text_in("run")


def test_following_a_remedy_measures_the_failed_cell_again(engines):
    queueing = {"a": engines.deployment(slots=1, ttft_s=0.4)}
    loads = {"concurrency": 4, "requests": 4, "warmup": 0}
    for timeout, failed in (("700ms", True), ("60s", False)):
        study = engines.study(queueing, loads=loads, client={"idle_timeout": timeout})
        assert bool(inferdyno.run(study, "run").cells[0].requests.failed) == failed
