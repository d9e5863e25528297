"""Runs each load generator against the metronome, on a core of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import httpx
import psutil
from huggingface_hub import snapshot_download

from inferdyno.targets.network import open_network

SERVER_CORE, CLIENT_CORE = "0", "1"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUIET = {"HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1"}


@dataclass
class Usage:
    wall_s: float
    cpu_s: float
    peak_mb: float


@dataclass
class Outcome:
    usage: Usage
    # What the client reported, and what the server knows.
    ttft_ms: dict
    tpot_ms: float
    truth: dict

    def ttft_error_ms(self, statistic):
        return self.ttft_ms[statistic] - self.truth["ttft_ms"][statistic]

    def tpot_error(self, requests):
        # The server's mean includes a TPOT of 0 for each one-token probe.
        true_ms = self.truth["tpot_ms"]["mean"] * self.truth["requests"] / requests
        return self.tpot_ms / true_ms - 1


@cache
def tokenizer():
    """Offline, aiperf takes only a hub id, and only one whose every file is in the cache."""
    return snapshot_download(MODEL)


@contextmanager
def metronome(ttft_ms, gap_ms):
    with tempfile.TemporaryDirectory() as folder, open_network(confine=False) as network:
        program, port = Path(folder, "metronome"), network.port
        source = Path(__file__).with_name("metronome.c")
        subprocess.run(["cc", "-O2", "-o", program, source], check=True)
        command = ["taskset", "-c", SERVER_CORE, program, *map(str, (port, ttft_ms, gap_ms))]
        with subprocess.Popen(command) as server:
            time.sleep(0.2)
            try:
                yield f"http://127.0.0.1:{port}"
            finally:
                server.kill()


def run_pinned(command, output, watch_memory=False):
    """CPU time and memory are those of the whole command, its children included."""
    began, peak = time.monotonic(), 0
    with output.open("wb") as stdout, output.with_suffix(".err").open("wb") as stderr:
        pinned = ["taskset", "-c", CLIENT_CORE, *map(str, command)]
        process = subprocess.Popen(pinned, stdout=stdout, stderr=stderr, env=os.environ | QUIET)
    while not (ended := os.wait4(process.pid, os.WNOHANG if watch_memory else 0))[0]:
        with suppress(psutil.Error):
            parent = psutil.Process(process.pid)
            peak = max(peak, sum(p.memory_info().rss for p in [parent, *parent.children(True)]))
        time.sleep(0.1)
    process.returncode, used = ended[1], ended[2]
    peak = max(peak, used.ru_maxrss * 1024)
    return Usage(time.monotonic() - began, used.ru_utime + used.ru_stime, peak / 1e6)


def bench(url, folder, *options, watch_memory=False):
    """inferdyno's cell, as `--json` prints it, and what the command used."""
    program = Path(sys.executable).with_name("inferdyno")
    command = [program, "bench", url, "--warmup", 0, "--json", "--out", folder / "run", *options]
    usage = run_pinned(command, folder / "out.json", watch_memory)
    return json.loads((folder / "out.json").read_text())["cells"][0], usage


def inferdyno(url, folder, peers, streams, requests, tokens):
    options = ["--concurrency", streams, "--requests", requests, "--output-tokens", tokens]
    cell, usage = bench(url, folder, *options)
    return usage, cell["ttft_ms"], cell["tpot_ms"]["mean"]


def vllm_rs(url, folder, peers, streams, requests, tokens):
    command = [
        peers / "vllm-rs", "bench", "serve", "--backend", "openai-chat", "--base-url", url,
        "--endpoint", "/v1/chat/completions", "--model", "metronome", "--tokenizer", tokenizer(),
        "--dataset-name", "random", "--random-input-len", 128, "--random-output-len", tokens,
        "--ignore-eos", "--num-prompts", requests, "--max-concurrency", streams,
        "--percentile-metrics", "ttft,tpot,itl,e2el", "--metric-percentiles", "50,90,99",
        "--disable-tqdm", "--save-result", "--save-detailed", "--result-dir", folder,
        "--result-filename", "result.json",
    ]  # fmt: skip
    usage = run_pinned(command, folder / "out.txt")
    result = json.loads((folder / "result.json").read_text())
    ttft_ms = {name: result[f"{name}_ttft_ms"] for name in ("mean", "p99")}
    return usage, ttft_ms, result["mean_tpot_ms"]


def aiperf(url, folder, peers, streams, requests, tokens):
    tokenizer()
    command = [
        peers / "aiperf/bin/aiperf", "profile", "--model", MODEL, "--tokenizer", MODEL,
        "--url", url, "--endpoint-type", "chat", "--streaming", "--concurrency", streams,
        "--request-count", requests, "--num-dataset-entries", requests, "--isl", 128,
        "--isl-stddev", 0, "--osl", tokens, "--osl-stddev", 0, "--use-server-token-count",
        "--ui", "none", "--no-gpu-telemetry", "--no-server-metrics", "--artifact-dir", folder,
    ]  # fmt: skip
    usage = run_pinned(command, folder / "out.txt")
    result = json.loads((folder / "profile_export_aiperf.json").read_text())
    ttft = result["time_to_first_token"]
    return usage, {"mean": ttft["avg"], "p99": ttft["p99"]}, result["inter_token_latency"]["avg"]


def measure(client, url, peers, streams, requests, tokens):
    httpx.post(f"{url}/reset", trust_env=False)
    with tempfile.TemporaryDirectory() as folder:
        reported = client(url, Path(folder), peers, streams, requests, tokens)
    return Outcome(*reported, httpx.get(f"{url}/truth", trust_env=False).json())
