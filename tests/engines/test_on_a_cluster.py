"""The cluster targets with real engines, where the kubelet is the only stand-in."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import yaml
from huggingface_hub.constants import HF_HUB_CACHE
from kube.control_plane import control_plane
from kube.kubelet import kubelet_of
from kube.site import site_in
from support import MODEL, TESTS, verdicts

import inferdyno

TOOLS = TESTS.parent / ".tools/engines"
_VALIDATE = """
import sys, yaml
from ray.serve.llm import LLMServingArgs
from ray.serve.schema import ServeDeploySchema
for config in yaml.safe_load_all(sys.stdin):
    [application] = ServeDeploySchema(**config).applications
    print(LLMServingArgs(**application.args).llm_configs[0].model_id)
"""


@pytest.fixture
def site(monkeypatch, tmp_path):
    # Not its whole folder, whose Python the load's pod would find.
    (tmp_path / "vllm").symlink_to(TOOLS / "vllm/bin/vllm")
    # vLLM's sockets need a shorter path than pytest's own folders have.
    with (
        TemporaryDirectory() as folder,
        control_plane(Path(folder)) as plane,
        kubelet_of(plane, tmp_path) as plane.kubelet,
        site_in(plane, monkeypatch) as own,
    ):
        yield own


def test_vllm_runs_from_its_rendered_manifest(site):
    deployment = {
        "hardware": None,
        "settings": {"device": "cpu", "dtype": "float32", "context": 512, "threads": 1},
        "args": ["--enforce-eager"],
        "env": {"HF_HUB_CACHE": HF_HUB_CACHE, "HF_HUB_OFFLINE": "1"},
    }
    report = inferdyno.run(site.study(deployment=deployment, model=MODEL), "run")
    assert report.ok, report.deployments[0].error
    found = verdicts(report.cells[0])
    assert {found[n] for n in ("counts_agree", "settings_applied", "build_recorded")} == {"pass"}
    assert site.objects() == []


def test_ray_serve_llm_takes_the_examples_configurations():
    rendered = inferdyno.render(TESTS.parent / "examples/gemma4-eks.yaml").values()
    configs = "---\n".join(
        list(yaml.safe_load_all(each))[-1]["spec"]["serveConfigV2"] for each in rendered
    )

    def validate(text):
        command = [TOOLS / "ray-serve/bin/python", "-c", _VALIDATE]
        return subprocess.run(command, input=text, capture_output=True, text=True, timeout=600)

    done = validate(configs)
    assert done.stdout.count("google/gemma-4") == 6, done.stderr
    assert validate(configs.replace("model_source", "model_sauce")).returncode
