"""Every command that the docs show, as it is written, but for addresses and for time."""

import json
import re
import shlex
import shutil
import socket
import subprocess
from pathlib import Path

import httpx
import pytest
from manual_pages import COMMANDS, ROOT, blocks
from servers.answering import AnsweringServer
from support import COMMAND, MODEL, cli, wait_until

import inferdyno

NEEDS_A_CLUSTER = ("--ray", "--context", "--docker")
SHORTER = {
    "--duration 60s": "--duration 4s",
    "--budget 30m": "--budget 30m --scale 0.02 --scale-load 0.25",
    "--search concurrency": "--search concurrency --search-limit 4",
    "--scale 0.1 ": "--scale 0.02 ",
}
RUNNABLE = [line for line in COMMANDS if not any(word in line for word in NEEDS_A_CLUSTER)]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """The runs that the docs speak of, made once."""
    return tmp_path_factory.mktemp("stored") / "desk"


@pytest.fixture
def url(serve, in_background, stored, public_data, monkeypatch):
    shutil.copytree(ROOT / "examples", "examples")
    Path("cache/inferdyno").mkdir(parents=True)
    shutil.copy(public_data / "gsm8k/test.jsonl", "cache/inferdyno/gsm8k-test.jsonl")
    monkeypatch.setenv("HF_HOME", str(Path.home() / ".cache/huggingface"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    Path("Qwen/Qwen3-32B").mkdir(parents=True)
    shutil.copy(public_data / "model-configs/Qwen--Qwen3-32B.json", "Qwen/Qwen3-32B/config.json")
    for users in (1, 8, 32):
        result = json.loads((public_data / "results/vllm-0.32.0.full.json").read_text())
        Path(f"c{users}.json").write_text(json.dumps(result | {"max_concurrency": users}))
    prompts = [{"prompt": f"Say {n}", "max_tokens": 8} for n in range(50)]
    Path("requests.jsonl").write_text("".join(json.dumps(each) + "\n" for each in prompts))
    Path("questions.csv").write_text("prompt,answer\nSay yes,yes\nSay no,no\n")
    Path("mine.yaml").write_text("task: exact\ndata: questions.csv\n")
    shutil.copy("examples/quickstart.yaml", "study.yaml")
    if not stored.exists():
        make_runs(stored, serve, in_background(AnsweringServer(lambda prompt: prompt.split()[-1])))
    shutil.copytree(stored, ".", dirs_exist_ok=True)
    # Any quicker, and refilling a slot is enough of a one-token request to fail `load_reached`.
    return serve(ttft_s=0.05, gap_s=0.001).url


def make_runs(folder, serve, answering):
    def study(urls, **more):
        price = inferdyno.Price(usd_per_hour=2)
        return inferdyno.Study(
            deployments={n: inferdyno.Deployment(url=u, price=price) for n, u in urls.items()},
            **more,
        )

    server = serve(slots=4, gap_s=0.004).url
    timed = study(
        dict.fromkeys(("base", "int8", "tp4", "running"), server),
        workloads={"chat": inferdyno.Workload(input_tokens=32, output_tokens=8)},
        loads=(inferdyno.Sweep(concurrency=(1, 4, 8, 16), requests=(16, 64, 64, 128)),),
    )
    inferdyno.run(timed, folder / "runs/first")
    for name in ("ours", "last-week", "today"):
        shutil.copytree(folder / "runs/first", folder / "runs" / name)
    gated = study(
        dict.fromkeys(("base", "int8"), answering.url),
        workloads={"chat": inferdyno.Workload(input_tokens=32, output_tokens=1)},
        loads=(inferdyno.Sweep(concurrency=(1,)),),
        quality=inferdyno.Quality(tasks=(inferdyno.Task(task="mine.yaml"),)),
    )
    inferdyno.run(gated, folder / "DIR")


def adapted(line, url):
    for written, shorter in SHORTER.items():
        line = line.replace(written, shorter)
    return re.sub(r"(http://)?localhost:800\d", url, line.partition(" > ")[0])


@pytest.mark.parametrize("line", [each for each in RUNNABLE if " serve " not in each])
def test_a_command_runs(line, url):
    if "runs/theirs runs/ours" in line:
        inferdyno.import_runs("c8.json", "runs/theirs")
    done = cli(*shlex.split(adapted(line, url))[1:])
    # The test server's answers are nonsense, which these rightly report.
    allowed = (0, 1) if " eval " in line else (0,)
    assert done.returncode in allowed and (done.stdout or done.stderr), done.stdout + done.stderr


@pytest.mark.parametrize("line", [each for each in RUNNABLE if " serve " in each])
def test_the_engine_serves(line, model_folder):
    shutil.copy(model_folder / "config.json", "config.json")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    arguments = [*shlex.split(line.replace("MODEL", MODEL))[1:], "--port", str(port)]

    def answers():
        try:
            body = {"prompt": "Hello", "max_tokens": 2}
            return httpx.post(f"http://127.0.0.1:{port}/v1/completions", json=body).is_success
        except httpx.TransportError:
            return False

    with subprocess.Popen([*COMMAND, *arguments]) as server:
        try:
            wait_until(answers, 120)
            assert server.poll() is None
        finally:
            server.terminate()


@pytest.mark.parametrize("code", blocks("python"))
def test_python_runs(code, url):
    shutil.rmtree("runs/first")
    exec(code.replace("localhost:8000", url), {})
    assert all(Path(each).exists() for each in re.findall(r'"(runs/\w+|\w+\.html)"', code))
