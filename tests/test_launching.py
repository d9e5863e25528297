"""Custom commands, confinement, weights, and tests that an engine cannot run."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import (
    CONFINED,
    MODEL,
    all_text_in,
    can_confine,
    cli,
    strict_json,
    verdicts,
)

import inferdyno
from inferdyno.engines import ENGINES
from inferdyno.targets import fetch_weights, network

ONE_CELL = {"requests": 2, "warmup": 0}
OLLAMA = {"card": {"owned_by": "library"}, "models": ["m:latest"]}
needs_a_namespace = pytest.mark.skipif(not can_confine(), reason="needs a network namespace")


def custom(engines, command="./llama-server --port {port}", **behaviour):
    return {"command": command, "env": engines.deployment(**behaviour)["env"]}


def test_a_custom_command_is_launched_recognised_and_never_run_by_a_shell(engines):
    line = "./llama-server --host={host} --port {port} '{model}; touch injected' '{\"a\": 1}'"
    deployments = {
        "known": custom(engines, line, card={"owned_by": "llamacpp"}),
        "strict": custom(engines, refused_fields=["max_tokens", "ignore_eos"]),
    }
    report = inferdyno.run(engines.study(deployments, loads=ONE_CELL))
    known, strict = (each.launches[0] for each in report.deployments)
    assert report.ok and not Path("injected").exists() and engines.processes() == []
    assert known.command[1] == "--host=127.0.0.1"
    assert known.command[4:] == [f"{Path.cwd()}/model.gguf; touch injected", '{"a": 1}']
    assert (known.engine, known.engine_version, known.served_model) == (
        "llama.cpp",
        "fake",
        "paced",
    )
    assert (strict.engine, strict.stopped_cleanly) == ("custom", True)


def test_an_engine_in_an_environment_of_its_own(engines):
    Path("env/bin").mkdir(parents=True)
    Path("env/bin/llama-server").write_text('#!/bin/sh\nexec helper "$@"\n')
    Path("env/bin/llama-server").chmod(0o755)
    engines.program.rename("env/bin/helper")
    deployment = engines.deployment() | {"program": None, "environment": "env"}
    assert inferdyno.run(engines.study({"a": deployment}, loads=ONE_CELL)).ok


@needs_a_namespace
@pytest.mark.parametrize("confine", [True, False])
def test_an_engine_that_listens_everywhere_is_confined_or_its_ports_are_listed(engines, confine):
    deployment = engines.deployment(host="0.0.0.0", counts=1) | {"confine": confine}
    study = engines.study({"a": deployment}, loads=ONE_CELL)
    done = cli("run", study, "--json", within=CONFINED)
    report = strict_json(done.stdout)
    [launch], [cell] = report["deployments"][0]["launches"], report["cells"]
    exposed = [] if confine else [f"0.0.0.0:{launch['command'][8]}"]
    assert (done.returncode, launch["confined"], launch["open_ports"]) == (0, confine, exposed)
    assert ("Warning: a: other machines can reach" in done.stderr) == (not confine)
    checks = {each["name"]: each["verdict"] for each in cell["checks"]}
    assert checks["loopback_only"] == ("pass" if confine else "warn")
    assert (checks["counts_agree"], engines.processes()) == ("pass", [])


@needs_a_namespace
def test_a_confined_engine_and_its_load_share_a_network_that_has_only_loopback(engines):
    seen = {}

    def look(status):
        if status.requests_done and not seen:
            workers = [p for p in psutil.Process().children() if "worker" in " ".join(p.cmdline())]
            for process in (*engines.processes(), *workers):
                network = Path(f"/proc/{process.pid}/ns/net").readlink()
                seen[network] = Path(f"/proc/{process.pid}/net/route").read_text().splitlines()[1:]
            assert workers

    deployment = engines.deployment(ttft_s=0.2) | {"confine": True}
    assert inferdyno.run(engines.study({"a": deployment}, loads=ONE_CELL), on_progress=look).ok
    [(namespace, routes)] = seen.items()
    assert namespace != Path("/proc/self/ns/net").readlink() and routes == []


@needs_a_namespace
def test_confining_needs_no_privilege(engines):
    study = engines.study({"a": engines.deployment() | {"confine": True}}, loads=ONE_CELL)
    done = cli("run", study, "--json", within=["unshare", "--map-user=1234", "--map-group=1234"])
    assert strict_json(done.stdout)["deployments"][0]["launches"][0]["confined"]
    assert done.returncode == 0


def test_where_the_system_forbids_it_only_an_explicit_confine_is_refused(engines, monkeypatch):
    refusing = (sys.executable, "-c", "raise SystemExit('Operation not permitted')")
    monkeypatch.setattr(network, "_SCRIPT", refusing)
    monkeypatch.setattr(ENGINES["llama.cpp"], "opens_ports", True)
    with pytest.raises(inferdyno.InputError, match=r"no network namespace \(Operation not"):
        inferdyno.load_study(engines.study({"a": engines.deployment() | {"confine": True}}))
    report = inferdyno.run(engines.study({"a": engines.deployment()}, loads=ONE_CELL))
    assert report.ok and not report.deployments[0].launches[0].confined


def test_a_test_that_an_engine_cannot_run_is_marked_and_the_others_are_still_compared(serve):
    ollama = serve(ttft_s=0.08, **OLLAMA)
    urls = {"ollama": ollama.url, "slow": serve(ttft_s=0.2).url, "fast": serve(ttft_s=0.1).url}
    workloads = {
        "fixed": {"output_tokens": 8},
        "one": {"output_tokens": 1},
        "natural": {"max_output_tokens": 4},
    }
    study = {"workloads": workloads, "loads": ONE_CELL, "deployments": {}}
    study["deployments"] = {name: {"url": url} for name, url in urls.items()}
    Path("s.yaml").write_text(json.dumps(study))
    done = cli("run", "s.yaml", "--out", "run")
    report = inferdyno.report("run")
    assert done.returncode == 0 and "fixed was not run: Ollama cannot force" in done.stdout
    assert {each.body["max_tokens"] for each in ollama.seen} == {1, 4}
    assert "it cannot run fixed fairly" in report.recommendation.excluded["ollama"]
    assert len(report.recommendation.standings[0].best_cells) == 3
    assert inferdyno.run("s.yaml", "run").cells == report.cells
    with pytest.raises(inferdyno.InputError, match="use max_output_tokens"):
        inferdyno.bench(ollama.url, output_tokens=8)


def test_an_engine_that_can_run_none_of_the_study_is_not_launched(engines):
    idle = engines.deployment() | {"engine": "ollama"}
    report = inferdyno.run(engines.study({"idle": idle, "a": engines.deployment()}))
    assert (report.ok, report.deployments[0].launches) == (True, [])
    assert (len(report.deployments[0].skipped), report.recommendation.deployments) == (2, ["a"])


def test_the_hash_of_a_file_a_split_file_and_a_folder(engines):
    Path("model.gguf").write_bytes(b"weights")
    report = inferdyno.run(engines.study({"a": engines.deployment()}, loads=ONE_CELL))
    [weights] = report.deployments[0].launches[0].weights
    assert weights.sha256 == hashlib.sha256(b"weights").hexdigest()
    assert verdicts(report.cells[0])["build_recorded"] == "pass"

    Path("parts").mkdir()
    for number in (1, 2):
        Path(f"parts/m-0000{number}-of-00002.gguf").write_text(str(number))
    listed = subprocess.check_output("sha256sum * | sha256sum", shell=True, cwd="parts", text=True)
    for path in ("parts", "parts/m-00001-of-00002.gguf"):
        assert fetch_weights.digest(Path(path)) == {"sha256": listed.split()[0]}


def as_vllm(engines, **behaviour):
    return engines.deployment(**behaviour) | {"engine": "vllm", "model": MODEL}


def test_a_hub_model_is_given_as_one_revision_and_a_resume_notices_another(engines):
    cache = Path("hub", f"models--{MODEL.replace('/', '--')}").absolute()
    (cache / "refs").mkdir(parents=True)

    def publish(revision):
        (cache / "snapshots" / revision).mkdir(parents=True)
        (cache / "snapshots" / revision / "model.safetensors").touch()
        (cache / "refs/main").write_text(revision)

    deployment = as_vllm(engines)
    deployment["env"] |= {"HF_HUB_CACHE": str(cache.parent), "HF_HUB_OFFLINE": "1"}
    publish("a" * 40)
    report = inferdyno.run(engines.study({"a": deployment}, loads=ONE_CELL), "run")
    [launch] = report.deployments[0].launches
    assert launch.weights[0].revision == Path(launch.command[2]).name == "a" * 40
    assert json.loads(Path("run/manifest.json").read_text())["deployments"]["a"]["cells"][0][
        "cache_reset"
    ]

    publish("b" * 40)
    more = ONE_CELL | {"concurrency": [1, 2]}
    pinned, unknown = deployment | {"revision": "a" * 40}, deployment | {"model": "no/such"}
    study = engines.study({"a": deployment, "pinned": pinned, "unknown": unknown}, loads=more)
    moved, pinned, unknown = inferdyno.run(study, "run").deployments
    assert "its revision is now bbbb" in moved.error
    assert (pinned.error, pinned.launches[0].weights[0].revision) == (None, "a" * 40)
    assert "downloading no/such failed" in unknown.error


def test_tokens_that_an_engine_finds_for_itself_and_prints_are_not_stored(engines, monkeypatch):
    Path("home").mkdir()
    Path("home/token").write_text("planted-by-login\n")
    monkeypatch.setenv("HF_HOME", str(Path("home").absolute()))
    monkeypatch.setenv("LLAMA_API_KEY", "planted")
    printed = f"planted-by-login hf_{'planted' * 5}"
    Path("say.sh").write_text(f'echo {printed}; exec "{engines.program}" "$@"')
    arguments = ["--api-key", "planted-1", "planted-2", "-v", "--x", '{"hf_token": "planted-3"}']
    deployments = {
        "a": custom(engines, ["sh", "say.sh", "--port", "{port}", *arguments]),
        "b": custom(engines, ["sh", "-c", "MY_TOKEN='planted-4' sh say.sh --port {port}"]),
        "c": engines.deployment(),
    }
    done = cli("run", engines.study(deployments, loads=ONE_CELL), "--out", "run", "--json")
    assert done.returncode == 0 and "[redacted] [redacted]" in all_text_in("run/logs")
    assert "planted" not in done.stdout + done.stderr + all_text_in("run")


def test_what_a_study_keeps_in_variables_stays_out_of_every_deployments_files(engines, monkeypatch):
    for name in ("PROD", "GH_PAT", "DB_PASS", "HFTOKEN", "API_KEYS"):
        monkeypatch.setenv(name, f"planted-{name}")
    monkeypatch.setenv("SHORT_KEY", "plant")
    monkeypatch.setenv("QUIET", "kept out")
    telling = custom(engines, ["sh", "-c", "env | grep -v QUIET; ./llama-server --port {port}"])
    telling["env"]["QUIET"] = "${QUIET}"
    keyed = custom(engines, "./llama-server --port {port} --api-keys planted-a planted-b {model}")
    keyed["env"]["HEADER"] = "Bearer ${SHORT_KEY}"
    keyed |= {"api_key_env": "PROD", "model": "s3://me:planted-c@bucket/m"}
    assert inferdyno.run(engines.study({"a": telling, "b": keyed}, loads=ONE_CELL), "run").ok
    stored = all_text_in("run")
    assert ("plant" in stored, "kept out" in stored, "PROD=[redacted]" in stored) == (0, 0, 1)


def test_a_placeholder_needs_no_quotes(engines):
    Path("s.yaml").write_text(
        "deployments: {a: {command: [./llama-server, {port}], env: {H: {host}}}}"
    )
    [loaded] = inferdyno.load_study("s.yaml").deployments.values()
    assert (loaded.command[1], loaded.env) == ("{port}", {"H": "{host}"})


def test_a_server_outside_its_commands_processes_is_not_vouched_for(engines):
    """As with `docker run`, whose container is a daemon's child."""
    detached = "(env -u INFERDYNO_LAUNCH setsid ./llama-server --port {port} >/dev/null 2>&1 &)"
    statuses, deployment = [], custom(engines, ["sh", "-c", f"{detached}; exec sleep 600"])
    study = engines.study({"a": deployment}, loads=ONE_CELL)
    report = inferdyno.run(study, on_progress=statuses.append)
    assert verdicts(report.cells[0])["loopback_only"] == "unproved"
    assert report.deployments[0].launches[0].stopped_cleanly is False
    assert "is still up" in statuses[-1].notice


def test_a_study_of_which_nothing_can_be_run_is_no_success(engines, serve):
    with pytest.raises(inferdyno.InputError, match="nothing would be measured: Ollama cannot"):
        inferdyno.run(engines.study({"a": engines.deployment() | {"engine": "ollama"}}))
    assert not inferdyno.run(engines.study({"a": {"url": serve(**OLLAMA).url}}), "run").ok
    assert not inferdyno.verify("run").ok
