"""A namespace of a test's own, and studies that run in it."""

import json
import shutil
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path

import yaml
from kube.control_plane import CONTEXT
from support import COMMAND, stored_samples, wait_until

KINDS = "jobs,services,networkpolicies,deployments,replicasets,pods"


class Site:
    def __init__(self, cluster):
        self.cluster, self.name = cluster, f"test-{uuid.uuid4().hex[:8]}"
        cluster.kubectl("create", "namespace", self.name)

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl(f"--namespace={self.name}", *arguments, **options)

    def objects(self, kinds=KINDS):
        return self.cluster.objects(kinds, self.name)

    def study(self, target=None, behaviour=None, requests=4, deployment=None, **keys):
        engine = {
            "engine": "vllm",
            "hardware": {"instance": "aws/g6e.2xlarge"},
            "env": {"FAKE_ENGINE": json.dumps({"ttft_s": 0.05} | (behaviour or {}))},
        }
        study = {
            "model": "org/model",
            "workloads": {"chat": {"input_tokens": 64, "output_tokens": 8}},
            "loads": {"concurrency": 2, "requests": requests, "warmup": 0},
            "target": {"kind": "kubernetes", "context": CONTEXT, "namespace": self.name}
            | (target or {}),
            "deployments": {"l40s": engine | (deployment or {})},
        }
        Path("study.yaml").write_text(yaml.safe_dump(study | keys))
        return "study.yaml"

    def start_measuring(self, **options):
        command = [*COMMAND, "run", self.study(requests=10**5, **options), "--out", "run"]
        process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        wait_until(lambda: len(stored_samples("run")) > 3 or process.poll() is not None, 120)
        assert process.poll() is None, process.stderr.read()
        return process


@contextmanager
def site_in(cluster, monkeypatch):
    # The kubectl of the server's own release.
    monkeypatch.setenv("PATH", str(Path(shutil.which("kube-apiserver")).parent), prepend=":")
    monkeypatch.setenv("KUBECONFIG", str(cluster.config))
    yield (own := Site(cluster))
    own.kubectl("delete", KINDS, "--all", "--wait=false")
    assert not cluster.kubelet.errors
