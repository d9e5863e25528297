"""Real engines, serving a real model."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import MODEL, TESTS

import inferdyno
from inferdyno import Deployment, Quality, Settings, Speculation, Study, Sweep, Task, Workload

pytestmark = pytest.mark.real_engine

WORKLOADS = {
    "chat": Workload(input_tokens=160, output_tokens=6, cache=("cold", "warm")),
    "plain": Workload(api="completions", input_tokens=40, output_tokens=6),
}


def measure(deployment):
    loads = (Sweep(concurrency=(1, 2), requests=(2,), warmup=0),)
    report = inferdyno.run(
        Study(workloads=WORKLOADS, loads=loads, deployments={"real": deployment})
    )
    assert report.deployments[0].error is None
    assert report.deployments[0].launches[0].engine_version
    assert report.recommendation.deployments == ["real"]
    assert len(report.cells) == 6
    for result in report.cells:
        assert (result.errors, result.output_tokens) == ({}, 12)
        assert result.input_tokens == pytest.approx(2 * result.cell.shape.input_tokens, rel=0.01)
        assert 0 < result.ttft_ms.mean < result.e2e_ms.mean
    return report.cells


def test_the_built_in_engine_is_the_default(model_folder):
    cold, _, warm, *_ = measure(Deployment(model=MODEL, settings=Settings(device="cpu", threads=1)))
    assert cold.cached_tokens < 0.25 * cold.input_tokens
    assert warm.cached_tokens == 0.9 * warm.input_tokens
    assert (warm.server.requests, warm.server.cached_tokens) == (2, warm.cached_tokens)


@pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server on PATH")
def test_llama_cpp(model_folder):
    converter = TESTS.parent / "examples/to_gguf.py"
    subprocess.run([sys.executable, converter, "smol.gguf", "--model", model_folder], check=True)
    settings = Settings(
        device="cpu", threads=1, context=512, max_sequences=2, kv_cache="int8",
        max_batched_tokens=256, speculation=Speculation(ngram=4),
    )  # fmt: skip
    cold, _, warm, *_ = measure(
        Deployment(engine="llama.cpp", model="smol.gguf", settings=settings)
    )
    assert cold.cached_tokens < 0.25 * cold.input_tokens
    assert warm.cached_tokens > 0.95 * warm.input_tokens


def test_agreement_passes_an_identical_deployment_and_fails_a_damaged_one(model_folder):
    from safetensors.torch import load_file, save_file

    shutil.copytree(model_folder, "damaged", ignore=shutil.ignore_patterns("*.safetensors"))
    weights = load_file(model_folder / "model.safetensors")
    weights["model.layers.11.mlp.down_proj.weight"].zero_()
    save_file(weights, "damaged/model.safetensors", {"format": "pt"})
    Path("prompts.txt").write_text("\n".join(f"What is special about {n}?" for n in range(32)))
    settings = Settings(device="cpu", threads=1)
    models = {"base": MODEL, "identical": MODEL, "damaged": "./damaged"}
    task = Task(task="agreement", data="prompts.txt", max_output_tokens=6)
    study = Study(
        workloads={"chat": Workload(input_tokens=48, output_tokens=1)},
        loads=(Sweep(requests=(2,), warmup=0),),
        # 32 prompts cannot show a drop to be under 0.02.
        quality=Quality(tasks=(task,), max_drop=0.1),
        deployments={name: Deployment(model=m, settings=settings) for name, m in models.items()},
    )
    report = inferdyno.run(study)
    assert [gate.status for gate in report.gates.values()] == ["baseline", "pass", "fail"]
    assert [each.items_by_logprobs for each in report.quality] == [32] * 3
    assert list(report.recommendation.excluded) == ["damaged"]
