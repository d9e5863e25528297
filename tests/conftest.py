import json
import os
import signal
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import pytest
import yaml
from servers.answering import AnsweringServer
from servers.gpus import install_driver
from servers.paced import Behaviour, PacedServer
from support import MODEL, TESTS, processes_marked

from inferdyno.evidence import nvml

# A shell starts a background job with it ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def no_hub_for_made_up_models(monkeypatch, request):
    if request.module.__name__ in ("test_cluster", "test_targets", "test_gpus", "test_plan"):
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.fixture
def in_background():
    servers = []

    def start(server):
        servers.append(server)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def serve(in_background):
    def start(host="127.0.0.1", tls=None, **behaviour):
        return in_background(PacedServer(Behaviour(**behaviour), host, tls=tls))

    return start


@pytest.fixture(scope="session")
def faults_url():
    command = [sys.executable, TESTS / "servers/faultserver.py", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().split()[-1]
        server.kill()


@pytest.fixture(scope="session")
def model_folder():
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"]))


@pytest.fixture(scope="session")
def public_data():
    if not (folder := os.environ.get("INFERDYNO_TEST_DATA")):
        pytest.skip("needs public data that is not in the repository: set INFERDYNO_TEST_DATA")
    return Path(folder)


class FakeEngines:
    """Writes studies whose engine is servers/paced.py, and finds the processes that they start."""

    def __init__(self, folder):
        self.folder, self.mark = folder, uuid.uuid4().hex
        self.program, self.journal = folder / "llama-server", folder / "journal.jsonl"
        self.program.write_text(
            f'#!/bin/sh\nexec "{sys.executable}" "{TESTS}/servers/paced.py" "$@"\n'
        )
        self.program.chmod(0o755)
        (folder / "model.gguf").touch()

    def deployment(self, price=None, **behaviour):
        behaviour = json.dumps(behaviour | {"journal": str(self.journal)})
        return {
            "engine": "llama.cpp",
            "program": "./llama-server",
            "env": {"FAKE_ENGINE": behaviour, "TEST_MARK": self.mark},
            "price": price and {"usd_per_hour": price},
        }

    def study(self, deployments, **changes):
        study = {
            "model": "model.gguf",
            "workloads": {"chat": {"input_tokens": 64, "output_tokens": 8}},
            "loads": {"concurrency": [1, 2], "requests": 8, "warmup": 0},
            "deployments": deployments,
        }
        path = self.folder / "study.yaml"
        path.write_text(yaml.safe_dump(study | changes, sort_keys=False))
        return path

    def measured_requests(self):
        lines = self.journal.read_text().split("\n")[:-1] if self.journal.exists() else []
        return sum(json.loads(line)["tokens"] > 1 for line in lines)

    def processes(self, where=bool):
        return processes_marked(self.mark, where)


@pytest.fixture
def engines(tmp_path):
    fakes = FakeEngines(tmp_path)
    yield fakes
    for process in fakes.processes():
        process.kill()


@pytest.fixture(autouse=True)
def driver(monkeypatch, request):
    """No test sees the machine's own GPUs. Call it to give the test some of its own."""

    def install(cards, id_offset=0):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
        install_driver(monkeypatch, cards, request.getfixturevalue("engines"), id_offset)
        nvml._library.cache_clear()
        request.addfinalizer(nvml._library.cache_clear)

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return install


@pytest.fixture
def answering(in_background):
    return lambda answer, **options: in_background(AnsweringServer(answer, **options))
