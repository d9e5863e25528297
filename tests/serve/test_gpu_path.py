"""What a GPU runs: on one if there is one, and otherwise as much of it as a CPU can."""

import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny import (
    FAMILIES,
    cache_of,
    engine_for,
    generate,
    logprobs_after,
    prompt_of,
    reference,
    skip_unless_it_has,
)

from inferdyno import InputError
from inferdyno.serve import graphs
from inferdyno.serve.attention import LayerShape
from inferdyno.serve.batch import ROWS, SPANS, Batch, Span
from inferdyno.serve.card import Card
from inferdyno.serve.linear import FP8
from inferdyno.serve.one_row import multiply_row
from inferdyno.serve.sequence import PAGE
from inferdyno.spec import Speculation

pytest.importorskip("triton")
from inferdyno.serve import paged, wide
from inferdyno.serve.paged import PagedAttention

ON_GPU = "TRITON_INTERPRET" not in os.environ and torch.cuda.is_available()
if not (ON_GPU or "TRITON_INTERPRET" in os.environ):
    pytest.skip("this PyTorch cannot use the machine's GPU", allow_module_level=True)
DEVICE = "cuda" if ON_GPU else "cpu"
# The interpreter runs programs one by one, so it gets a card that shares keys out among few.
CARD = Card.current() if ON_GPU else Card(processors=24, shared_bytes=232_448)
# NumPy has no bfloat16.
HALF = torch.bfloat16 if ON_GPU and torch.cuda.get_device_capability() >= (8, 0) else torch.float16
needs_a_gpu = pytest.mark.skipif(not ON_GPU, reason="needs a GPU")

SHAPES = {
    "Gemma 4, sliding": LayerShape(4, 2, 256, 40, 1.0 / 16, 0),
    "Gemma 4, global": LayerShape(16, 1, 512, None, 1.0 / 16, 0),
    "wide heads on two keys": LayerShape(6, 2, 384, None, 1.0 / 16, 0),
    "three heads a key": LayerShape(9, 3, 64, None, 0.125, 0),
    "an odd head size": LayerShape(2, 2, 80, 7, 0.1, 0),
}
# Each is (tokens, position of the first). The short ones come first.
SHORT, LONG = (
    [(1, 0), (1, 190), (4, 62), (2, 15)],
    [(70, 0), (5, 31), (21, 100), (45, 0), (47, 110)],
)


@pytest.mark.parametrize(
    ("dtype", "stored", "tolerance"),
    [(torch.float32, torch.float32, 2e-5), (HALF, HALF, 2e-2), (HALF, FP8, 2e-2)],
    ids=["float32", "half", "fp8 cache"],
)
@pytest.mark.parametrize("name", SHAPES)
def test_the_kernel_against_float64(name, dtype, stored, tolerance, monkeypatch):
    skip_unless_it_has(stored, DEVICE)
    if SHAPES[name].is_wide and dtype == torch.float32 and CARD.shared_bytes < 100_000:
        pytest.skip("the engine refuses that on this GPU")
    # On wide heads, the last two spans go as two products, and the last in several pieces.
    monkeypatch.setattr(paged, "_WIDE_TOKENS", 40)
    monkeypatch.setattr(wide, "SCORES_AT_ONCE", 2**16)
    shape, random = SHAPES[name], torch.Generator().manual_seed(0)
    spans, start = [], 0
    for lane, (length, position) in enumerate(SHORT + LONG):
        spans.append(Span(start, length, lane, position))
        start += length
    table = torch.randperm(len(spans) * 12, generator=random).view(len(spans), 12)
    # Whatever it must not read is NaN: unwritten slots, and those behind the window.
    entries = torch.full((table.numel() * PAGE, 2, shape.kv_heads, shape.head_size), torch.nan)
    queries = torch.randn((start, shape.heads, shape.head_size), generator=random).to(dtype)
    expected = []
    for span in spans:
        first = max(0, span.position - (shape.window or 10**9) + 1)
        places = torch.arange(first, span.position + span.length)
        own = torch.randn((len(places), *entries.shape[1:]), generator=random).to(stored).float()
        entries[table[span.lane, places // PAGE] * PAGE + places % PAGE] = own
        expected.append(attend_exactly(queries, own, places, span, shape))

    array = np.zeros((ROWS, start), np.int64)
    array[SPANS:, : len(spans)] = np.array(spans).T
    batch = Batch(torch.tensor(array, device=DEVICE), spans, len(SHORT), spans[len(SHORT)].start)
    cache = cache_of(shape, entries.to(stored).to(DEVICE), table.int().to(DEVICE))
    found = PagedAttention(cache, batch, 4, CARD)(0, queries.to(DEVICE))
    torch.testing.assert_close(found.cpu().double(), torch.cat(expected), atol=tolerance, rtol=0)


@pytest.mark.parametrize("stored", [HALF, FP8, torch.int8], ids=str)
@pytest.mark.parametrize(("height", "size"), [(7, 96), (5, 4500)])
def test_one_rows_product_against_float64(height, size, stored):
    skip_unless_it_has(stored, DEVICE)
    torch.manual_seed(0)
    weights = (torch.randn(height, size) * 20).to(stored)
    row, scales = torch.randn(1, size).to(HALF), None if stored == HALF else torch.rand(height)
    expected = row.double() @ weights.double().T * (1 if scales is None else scales)
    on_device = [each if each is None else each.to(DEVICE) for each in (row, weights, scales)]
    torch.testing.assert_close(
        multiply_row(*on_device).cpu().double(), expected, rtol=0.01, atol=0.1
    )


def attend_exactly(queries, entries, places, span, shape):
    keys, values = entries.double().repeat_interleave(shape.heads // shape.kv_heads, 2).unbind(1)
    own = queries[span.start : span.start + span.length].double()
    distances = torch.arange(span.position, span.position + span.length)[:, None] - places
    hidden = (distances < 0) | (distances >= (shape.window or 10**9))
    scores = (
        torch.einsum("qhd,khd->hqk", own, keys).mul(shape.scale).masked_fill(hidden, -torch.inf)
    )
    return torch.einsum("hqk,khd->qhd", scores.softmax(2), values)


def test_the_kernels_compile_for_real_cards_and_fit_their_shared_memory():
    env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    script = Path(__file__).with_name("compile_kernels.py")
    done = subprocess.run([sys.executable, script, "H100"], env=env, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.count("fits") >= 6, done.stdout + done.stderr
    assert max(map(int, re.findall(r"STACK:(\d+)", done.stdout))) <= 256, done.stdout


def as_on_a_gpu(folder, compiler, **settings):
    """The GPU's kernel, compiled layers and padded steps. A CPU has no graphs, so it recomputes."""
    engine = engine_for(folder, device=DEVICE, dtype="float32", **settings)
    runner = engine.runner
    runner._backend = partial(
        PagedAttention, runner.cache, short_length=runner.short_length, card=CARD
    )
    with torch.inference_mode():
        if compiler:
            torch._dynamo.reset()
            graphs.compile_layers(runner, compiler)
        runner.replay = graphs.Graphs(runner, None if ON_GPU else lambda forward: forward).replay
    return engine


@pytest.mark.parametrize("family", FAMILIES if ON_GPU else ["gemma4"])
def test_graphs_and_the_kernel_give_transformers_answers(tiny_model, family):
    folder, prompts = tiny_model(family), [prompt_of(3), prompt_of(30), [5, 6, 7] * 6]
    settings = {"speculation": Speculation(ngram=2), "max_sequences": 3, "max_batched_tokens": 24}
    engine = as_on_a_gpu(folder, "inductor" if ON_GPU else None, **settings)
    replay, replayed = engine.runner.replay, []
    engine.runner.replay = lambda step: replayed.append(outcome := replay(step)) or outcome
    assert generate(engine, prompts, 8) == reference(folder, prompts, 8)
    # Three tokens are padded to four.
    assert None in replayed and 4 in [len(outcome[1]) for outcome in replayed if outcome]


def test_heads_that_no_tile_holds_are_refused():
    with pytest.raises(InputError, match="heads of 512"):
        paged.tiling_for(SHAPES["Gemma 4, global"], 4, True, Card(40, 65_536), False)


@pytest.mark.parametrize(
    ("family", "settings", "longest"),
    [("llama", {"quantization": "fp8", "context": 256}, 250), ("gemma4-shared", {}, 300)],
)
def test_layers_compile_whole_and_no_request_compiles_again(
    tiny_model, family, settings, longest, monkeypatch
):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)  # As on a GPU.
    folder, prompts = tiny_model(family), [prompt_of(n) for n in (1, 9, longest)]
    settings = settings | {"max_batched_tokens": 280}
    expected = generate(engine_for(folder, **settings), prompts, 3)
    engine = engine_for(folder, **settings)
    torch._dynamo.reset()
    with torch.inference_mode():
        graphs.compile_layers(engine.runner, "eager")
        graphs.warm_up(engine.runner)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert generate(engine, prompts, 3) == expected


@needs_a_gpu
@pytest.mark.parametrize("quantization", [None, "fp8", "int8", "int4"])
def test_a_gpu_in_bfloat16_stays_near_the_cpu(tiny_model, quantization):
    skip_unless_it_has(quantization, DEVICE)
    folder, prompt = tiny_model("qwen3"), prompt_of(40)
    on_cpu = logprobs_after(engine_for(folder, quantization=quantization), prompt)
    on_gpu = engine_for(folder, eager=False, device="cuda", quantization=quantization)
    assert (on_cpu.exp() * (on_cpu - logprobs_after(on_gpu, prompt))).sum() < 0.1
    assert len(generate(on_gpu, [prompt], 4)[0]) == 4
