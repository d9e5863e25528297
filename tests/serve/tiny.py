"""A tiny random model of each family, and ways to drive an engine without HTTP."""

import random
from array import array
from functools import cache

import pytest
import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM

from inferdyno.serve.assembly import assemble
from inferdyno.serve.cache import Cache
from inferdyno.serve.loading import read_config
from inferdyno.serve.options import resolve
from inferdyno.serve.sequence import PAGE, Sampling, Sequence
from inferdyno.spec import Settings

transformers.logging.disable_progress_bar()
torch.set_num_threads(1)

VOCABULARY, WINDOW = 96, 24
_SMALL = {
    "vocab_size": VOCABULARY, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2,
    "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512,
    "initializer_range": 0.2, "bos_token_id": 1, "eos_token_id": None, "pad_token_id": 0,
    # A model that ties them mostly repeats its last token, whatever came before.
    "tie_word_embeddings": False,
}  # fmt: skip
_MIXED = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
_GEMMA_4 = _SMALL | _MIXED | {
    "head_dim": 16, "global_head_dim": 32, "num_global_key_value_heads": 1,
    "final_logit_softcapping": 30.0, "vocab_size_per_layer_input": VOCABULARY,
}  # fmt: skip
_VISION = {
    "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1,
    "image_size": 32, "patch_size": 16,
}  # fmt: skip
FAMILIES = {
    "llama": ("llama", _SMALL | {"num_attention_heads": 6, "hidden_size": 96}),
    "mistral": ("mistral", _SMALL | {"sliding_window": WINDOW}),
    "qwen2": ("qwen2", _SMALL | _MIXED | {"use_sliding_window": True}),
    "qwen3": ("qwen3", _SMALL | {"head_dim": 32}),
    "gemma3": ("gemma3", {
        "text_config": _SMALL | _MIXED | {"head_dim": 16}, "vision_config": _VISION,
        "mm_tokens_per_image": 4, "tie_word_embeddings": False,
    }),
    # As the 12B model: global layers with larger heads, whose keys are their values.
    "gemma4": ("gemma4_unified", {
        "text_config": _GEMMA_4 | {"attention_k_eq_v": True}, "tie_word_embeddings": False,
    }),
    # As E2B: embeddings for each layer, and layers that read an earlier one's keys.
    "gemma4-shared": ("gemma4_text", _GEMMA_4 | {
        "num_hidden_layers": 4, "layer_types": _MIXED["layer_types"] * 2,
        "num_kv_shared_layers": 2, "hidden_size_per_layer_input": 32, "use_double_wide_mlp": True,
    }),
}  # fmt: skip


def save_model(family, folder):
    kind, values = FAMILIES[family]
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **values))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) * (0.2 if parameter.ndim == 1 else 0.1)
    model.save_pretrained(folder)
    return str(folder)


@cache
def reference_model(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


@cache
def _reference(folder, prompt, count):
    ids = torch.tensor([prompt])
    answer = reference_model(folder).generate(
        ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=count,
        eos_token_id=None,
    )  # fmt: skip
    return answer[0, len(prompt) :].tolist()


def reference(folder, prompts, count):
    """transformers' own greedy answers."""
    return [_reference(folder, tuple(prompt), count) for prompt in prompts]


def engine_for(folder, eager=True, **settings):
    options = resolve(Settings(**{"device": "cpu", "kv_cache_tokens": 2048} | settings))
    return assemble(folder, read_config(folder), options, eager).engine


def prompt_of(length, seed=0):
    return random.Random(f"{length} {seed}").choices(range(3, VOCABULARY), k=length)


def submit(engine, prompt, count, **options):
    engine.submit(sequence := Sequence(array("i", prompt), count, **options))
    return sequence


def finish(engine, sequences):
    for _ in range(5000):
        if all(each.finish for each in sequences):
            return [each.tokens[each.prompt_length :].tolist() for each in sequences]
        engine.step()
    raise AssertionError("the engine is stuck")


def generate(engine, prompts, count, **options):
    return finish(engine, [submit(engine, prompt, count, **options) for prompt in prompts])


def logprobs_after(engine, prompt, count=1, alternatives=VOCABULARY):
    """Of the likeliest tokens in order of their ids, at each place of a greedy answer."""
    sequence, rows = submit(engine, prompt, count, sampling=Sampling(logprobs=alternatives)), []
    while not sequence.finish:
        for token in (token for progress in engine.step() for token in progress.tokens):
            rows.append([logprob for _, logprob in sorted(token.alternatives)])
    return torch.tensor(rows)


def cache_of(shape, entries, table):
    """Of one layer."""
    cache = Cache.__new__(Cache)
    cache.shapes, cache.entries, cache.tables = [shape], [entries], {shape.window: table}
    cache.context = table.shape[1] * PAGE
    return cache


def skip_unless_it_has(kind, device):
    needed = {"fp8": (8, 9), torch.float8_e4m3fn: (8, 9), "int4": (8, 0)}.get(kind, (0, 0))
    if device == "cuda" and torch.cuda.get_device_capability() < needed:
        pytest.skip(f"this GPU has no {kind}")
