"""Quantized weights and cache, sampling, random weights and sizes."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from tiny import (
    FAMILIES,
    VOCABULARY,
    engine_for,
    finish,
    generate,
    logprobs_after,
    prompt_of,
    reference_model,
    skip_unless_it_has,
    submit,
)
from transformers import AutoModelForCausalLM

from inferdyno import InputError
from inferdyno.serve.attention import survey_layers
from inferdyno.serve.linear import product_for
from inferdyno.serve.loading import Model, load_model, read_config
from inferdyno.serve.options import resolve
from inferdyno.serve.sampler import sample
from inferdyno.serve.sequence import Sampling
from inferdyno.serve.sizing import size_cache
from inferdyno.spec import Settings, Speculation

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("rows", [1, 5, 40])
@pytest.mark.parametrize(
    ("kind", "error"), [(None, 1e-6), ("int8", 0.012), ("fp8", 0.05), ("int4", 0.1)]
)
def test_a_product_errs_by_what_its_bits_allow(kind, error, rows, device):
    skip_unless_it_has(kind, device)
    torch.manual_seed(0)
    # Rows and outputs of very different sizes, which one scale for all would flatten.
    weight = torch.randn(64, 128) * torch.logspace(-3, 1, 64)[:, None]
    inputs = torch.randn(rows, 128) * torch.logspace(-2, 2, rows)[:, None]
    sizes = inputs.norm(dim=1)[:, None] * weight.norm(dim=1) / 128**0.5
    found = product_for(weight.to(device), kind)(inputs.to(device)).cpu()
    errors = (found - inputs.double() @ weight.double().T) / sizes
    assert error / 20 < errors.square().mean().sqrt() < error


def test_a_checkpoint_in_bfloat16_loses_nothing_to_being_held_in_16_bits():
    torch.manual_seed(0)
    weight, inputs = torch.randn(64, 128).bfloat16().float(), torch.randn(3, 128)
    for scale in (1, 2.0**-30, 2.0**20):
        found = product_for(weight * scale, None)(inputs) / scale
        torch.testing.assert_close(found, inputs @ weight.T)


@pytest.mark.parametrize("family", FAMILIES)
def test_log_probabilities_are_transformers_own(tiny_model, family):
    folder, prompt = tiny_model(family), prompt_of(40)
    expected = reference_model(folder)(torch.tensor([prompt])).logits[0, -1:].log_softmax(1)
    torch.testing.assert_close(
        logprobs_after(engine_for(folder), prompt), expected, atol=1e-3, rtol=0
    )


@pytest.mark.real_engine
def test_each_switch_changes_the_real_models_predictions_a_little(model_folder):
    from transformers import AutoTokenizer

    folder = str(model_folder)
    prompt = AutoTokenizer.from_pretrained(folder).encode("The capital city of France is called")
    exact = logprobs_after(engine_for(folder), prompt, alternatives=1)
    for settings, most in (
        ({"dtype": "bfloat16"}, 0.2), ({"kv_cache": "fp8"}, 0.3), ({"quantization": "int8"}, 0.3),
        ({"quantization": "int4"}, 1.5),
    ):  # fmt: skip
        engine = engine_for(folder, **settings)
        assert 0 < (logprobs_after(engine, prompt, alternatives=1) - exact).abs() < most, settings
        assert generate(engine, [prompt], 1) == [[7042]], settings  # " Paris"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.1, 0.4, 0.2, 0.3]),
        ({"temperature": 0.5}, [1 / 30, 16 / 30, 4 / 30, 9 / 30]),
        ({"top_k": 2}, [0, 4 / 7, 0, 3 / 7]),
        ({"top_p": 0.75}, [0, 4 / 9, 2 / 9, 3 / 9]),
        ({"top_p": 0.01}, [0, 1, 0, 0]),
    ],
)
def test_sampling_follows_the_distribution(options, expected):
    sampling = Sampling(**{"temperature": 1} | options)
    sequence = SimpleNamespace(sampling=sampling, answer_length=0)
    step = [SimpleNamespace(sequence=sequence, samples=4000)]
    logits = torch.tensor([0.1, 0.4, 0.2, 0.3]).log().expand(4000, 4)
    counts = Counter(token.id for token in sample(step, logits, logits.argmax(1), None))
    assert [counts[token] / 4000 for token in range(4)] == pytest.approx(expected, abs=0.025)
    assert [bool(counts[token]) for token in range(4)] == list(map(bool, expected))


def test_a_seed_gives_the_same_answer_whatever_shares_the_step(tiny_model):
    folder, prompt = tiny_model("llama"), list(range(3, VOCABULARY)) + prompt_of(200)
    first, second = (Sampling(temperature=1, seed=seed) for seed in (1, 2))
    [alone] = generate(engine_for(folder), [prompt], 100, sampling=first)
    engine = engine_for(folder, speculation=Speculation(ngram=3))
    both = finish(engine, [submit(engine, prompt, 100, sampling=each) for each in (second, first)])
    assert both[1] == alone != both[0] and engine.scheduler.counters.drafted_tokens


def test_gemma_is_not_left_to_float16_by_default(tiny_model):
    folder, options = tiny_model("gemma3"), resolve(Settings(device="cpu"))
    with pytest.raises(InputError, match="overflow float16"):
        load_model(folder, read_config(folder), replace(options, dtype=torch.float16))


def test_gemma_4_12b_gets_the_cache_that_its_windows_need(public_data):
    config = read_config(str(public_data / "model-configs/gemma-4-12B-it.json")).get_text_config()
    with torch.device("meta"):
        whole = AutoModelForCausalLM.from_config(config)
    model = Model(whole.get_decoder(), whole.lm_head, config, frozenset())
    assert whole.num_parameters() == 11_907_350_272
    shapes = survey_layers(model, torch.device("meta"))
    kinds = Counter((each.window, each.kv_heads, each.head_size) for each in shapes)
    assert kinds == {(1024, 8, 256): 40, (None, 1, 512): 8}
    settings = Settings(device="cpu", dtype="bfloat16", kv_cache_tokens=32_768)
    assert size_cache(model, shapes, resolve(settings)).pages == {None: 2048, 1024: 293}


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({"model_type": "gpt2"}, {}, "its type is gpt2"),
        ({"model_type": "no-such"}, {}, "no-such"),
        ({"quantization_config": {"quant_method": "awq"}}, {}, "stored quantized"),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, {}, "dynamic"),
        ({"num_hidden_layers": 3}, {}, "lacks the weight model.layers.2"),
        ({}, {"context": 513}, "positions for only 512"),
        ({}, {"context": 500, "kv_cache_tokens": 64}, "room for 64 tokens"),
        ({}, {"kv_cache_tokens": 10**10}, "GiB for the cache"),
        ({}, {"memory_share": 1e-4, "kv_cache_tokens": None}, "raise --memory-share"),
    ],
)  # fmt: skip
def test_what_it_cannot_run_rightly_is_refused(tiny_model, changes, settings, message):
    original = Path(tiny_model("llama"))
    Path("m").mkdir()
    Path("m/model.safetensors").symlink_to(original / "model.safetensors")
    Path("m/config.json").write_text(
        json.dumps(json.loads((original / "config.json").read_text()) | changes)
    )
    with pytest.raises(InputError, match=message):
        engine_for("m", **settings)
