"""One test, on every engine that can run on a CPU. `make test-engines` installs them."""

import json
import re
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec
import pytest
from support import MODEL, TESTS, all_text_in, processes_marked, verdicts, wait_until

import inferdyno
from inferdyno import Deployment, Study, Sweep, Workload
from inferdyno.targets.network import open_network

TOOLS = TESTS.parent / ".tools/engines"
GGUF = str(TOOLS / "smollm2-q8_0.gguf")
TOKEN = "hf_" + "planted" * 5
WORKLOADS = {
    "natural": {"input_tokens": 320, "max_output_tokens": 6, "cache": ["cold", "warm"]},
    # The model would end these short prompts' answers well before 48 tokens.
    "fixed": {"prompts": "prompts.jsonl", "output_tokens": 48},
    "plain": {"api": "completions", "input_tokens": 40, "output_tokens": 6},
}


@dataclass
class Case:
    model: str
    version: str
    settings: dict
    # What it must say of itself, beyond confirming its settings.
    reports: set = field(default_factory=set)
    args: list = field(default_factory=list)
    # Of: fixed, plain, usage, cached, counts, reset, confined.
    can: str = ""


EVERYTHING = "fixed plain usage cached counts"
VLLM = {"dtype": "float32", "max_sequences": 4, "max_batched_tokens": 512, "prefix_caching": True}
ON_LLAMA_CPP = {"kv_cache": "int8", "max_batched_tokens": 256}
CASES = {
    "torch": Case(
        MODEL, "with torch", VLLM | {"quantization": "int8"}, {"kv_cache_tokens", "max_sequences"},
        can=f"{EVERYTHING} reset",
    ),
    "vllm": Case(
        MODEL, "0.32.0", VLLM, {"kv_cache_tokens", "max_batched_tokens"}, ["--enforce-eager"],
        f"{EVERYTHING} reset",
    ),
    "ray-serve": Case(
        MODEL, "2.60.1", VLLM, {"kv_cache_tokens"}, ["--enforce-eager"], f"{EVERYTHING} confined"
    ),
    "sglang": Case(
        MODEL, "1.0.1", VLLM | {"kv_cache_tokens": 8192}, {"kv_cache_tokens", "max_sequences"},
        ["--attention-backend", "torch_native", "--disable-overlap-schedule"],
        f"{EVERYTHING} reset confined",
    ),
    "llama.cpp": Case(
        GGUF, "3c585b3", ON_LLAMA_CPP | {"max_sequences": 2, "speculation": {"ngram": 4}},
        {"kv_cache_tokens", "kv_cache"}, can=EVERYTHING,
    ),
    "transformers": Case(
        MODEL, "5.27.1", {"dtype": "float32", "continuous_batching": True, "kv_cache_tokens": 8192},
        can="fixed plain usage",
    ),
    "litert-lm": Case(str(TOOLS / "smollm2.litertlm"), "0.18.1", {}, can="usage"),
    "llama-cpp-python": Case(
        GGUF, "0.3.16", ON_LLAMA_CPP, {"kv_cache_tokens", "kv_cache"}, can="fixed plain"
    ),
    "ollama": Case(
        GGUF, "0.24.0", ON_LLAMA_CPP | {"max_sequences": 2}, {"kv_cache_tokens", "kv_cache"},
        can="usage",
    ),
}  # fmt: skip


def study_of(engine, case, mark, workloads=WORKLOADS):
    Path("prompts.jsonl").write_text('{"prompt": "Say yes."}\n{"prompt": "Say no."}\n')
    deployment = {
        "engine": engine,
        "environment": str(TOOLS / engine) if (TOOLS / engine).exists() else None,
        "model": case.model,
        "settings": {"device": "cpu", "threads": 1, "context": 1024} | case.settings,
        "args": case.args,
        # Without compiled files, each of its processes would take a minute to start.
        "env": {"TEST_MARK": mark, "HF_TOKEN": TOKEN, "PYTHONDONTWRITEBYTECODE": ""},
    }
    loads = {"concurrency": [1, 2], "requests": [2, 4], "warmup": 1}
    study = {"workloads": workloads, "loads": loads, "deployments": {engine: deployment}}
    Path("study.yaml").write_text(json.dumps(study))
    return "study.yaml"


@pytest.mark.parametrize("engine", CASES)
def test_an_engine(engine, tmp_path):
    case, mark, benches = CASES[engine], str(tmp_path), []
    can = case.can.split()

    def bench_it_before_it_stops(status):
        if status.activity == "stopping" and not benches:
            manifest = json.loads(Path("run/manifest.json").read_text())
            url = manifest["deployments"][engine]["launches"][0]["url"]
            benches.append(inferdyno.bench(url, requests=2, max_output_tokens=4, warmup=0))

    study = study_of(engine, case, mark)
    report = inferdyno.run(study, "run", on_progress=bench_it_before_it_stops)
    [deployment] = report.deployments
    [launch] = deployment.launches
    assert deployment.error is None
    assert processes_marked(mark) == []
    assert "planted" not in all_text_in("run")

    assert case.version in launch.engine_version
    assert launch.weights[0].revision or launch.weights[0].sha256
    assert case.reports <= launch.effective.keys()
    assert (launch.confined, launch.open_ports) == ("confined" in can, [])
    assert launch.stopped_cleanly and launch.startup_s > 0

    skipped = {each.cell.workload for each in deployment.skipped}
    assert skipped == {"fixed", "plain"} - set(can)
    assert len(report.cells) == 8 - 2 * len(skipped)
    for result in report.cells:
        check_cell(result, can)
    cells = json.loads(Path("run/manifest.json").read_text())["deployments"][engine]["cells"]
    assert {cell["cache_reset"] for cell in cells} == {"reset" in can or None}
    assert inferdyno.verify("run").ok and report.recommendation.deployments == [engine]

    [bench] = benches
    assert (bench.ok, bench.deployments[0].launches[0].engine) == (True, engine)


def check_cell(result, can):
    cell, count = result.cell, result.cell.load.requests
    found = verdicts(result)
    why = f"{cell.label}: {[check for check in result.checks if check.verdict != 'pass']}"
    assert (result.requests.ok, result.eligible) == (count, True), why
    assert 0 < result.ttft_ms.mean <= result.e2e_ms.mean
    assert ("tokens_estimated" not in result.warnings) == ("usage" in can)
    if cell.shape.output_tokens:
        assert result.output_tokens == pytest.approx(
            count * cell.shape.output_tokens, rel=0 if "usage" in can else 0.1
        )
    else:
        assert result.output_tokens <= count * cell.shape.max_output_tokens
    if cell.shape.input_tokens and "usage" in can:
        assert result.input_tokens == pytest.approx(count * cell.shape.input_tokens, rel=0.01)
    for name in ("healthy", "build_recorded", "loopback_only"):
        assert found[name] == "pass", why
    assert found["settings_applied"] in ("pass", "unproved"), why
    assert found["cache_state"] == ("pass" if "cached" in can else "unproved"), why
    assert found["counts_agree"] == ("pass" if "counts" in can else "unproved"), why


@pytest.mark.parametrize(
    "speculation", [{"ngram": 3}, {"draft": MODEL, "tokens": 2}], ids=["ngram", "draft"]
)
@pytest.mark.parametrize("engine", ["vllm", "llama.cpp"])
def test_speculation(engine, speculation, tmp_path):
    case = CASES[engine]
    if "draft" in speculation:
        speculation = speculation | {"draft": case.model}
    settings = case.settings | {"speculation": speculation, "prefix_caching": False}
    # A completion goes on with the pattern, whatever the nonce. In a chat the model may not.
    Path("echo.txt").write_text("one two three four five. " * 8)
    echo = {"prompts": "echo.txt", "api": "completions", "output_tokens": 32, "cache": "warm"}
    workloads = {"echo": echo}
    study = study_of(engine, replace(case, settings=settings), str(tmp_path), workloads)
    report = inferdyno.run(study, "run")
    assert report.ok, report.deployments[0].error
    for result in report.cells:
        assert (result.cached_tokens or 0, verdicts(result)["counts_agree"]) == (0, "pass")
        assert verdicts(result)["settings_applied"] == "pass"
    if engine == "vllm":
        assert 0 < report.cells[0].server.speculation_acceptance <= 1
    else:
        assert re.search(r"#acc tokens = +[1-9]", all_text_in("run/logs"))


def test_ollama_with_a_model_from_the_users_own_store(tmp_path):
    program = TOOLS / "ollama/bin/ollama"
    store = {"OLLAMA_MODELS": str(tmp_path / "store"), "HOME": str(tmp_path)}
    Path("Modelfile").write_text(f"FROM {GGUF}\nPARAMETER num_thread 1\n")
    with open_network(confine=False) as network:
        env = store | {"OLLAMA_HOST": f"127.0.0.1:{network.port}", "OLLAMA_NO_CLOUD": "1"}
    with subprocess.Popen([program, "serve"], env=env) as server:
        wait_until(lambda: not subprocess.run([program, "create", "mine"], env=env).returncode)
        server.terminate()
    deployment = Deployment(engine="ollama", program=str(program), model="mine", env=store)
    study = Study(
        workloads={"w": Workload(max_output_tokens=4)},
        loads=(Sweep(requests=(2,)),),
        deployments={"a": deployment, "typo": msgspec.structs.replace(deployment, model="mien")},
    )
    found, typo = inferdyno.run(study).deployments
    assert (found.error, len(found.launches[0].weights[0].revision)) == (None, 64)
    assert "'mien' not found" in typo.error
