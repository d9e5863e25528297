"""Real engines, serving a real model."""

import shutil
import subprocess
import sys

import pytest
from support import MODEL, TESTS

import inferdyno
from inferdyno import Deployment, Settings, Speculation, Study, Sweep, Workload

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
