"""A model from transformers, cut down to its text decoder and its output head."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig

from inferdyno.errors import InputError
from inferdyno.serve.options import Options

# Their layers mix tokens only through transformers' attention interface, and scale no logit.
_FAMILIES = (
    "llama", "mistral", "qwen2", "qwen3", "gemma3_text", "gemma4_text", "gemma4_unified_text",
)  # fmt: skip
# These change with the longest sequence in the batch, so an answer would depend on its neighbours.
_UNSTEADY_POSITIONS = ("dynamic", "longrope")


@dataclass(frozen=True)
class Model:
    decoder: Any
    head: torch.nn.Module
    config: Any
    end_tokens: frozenset[int]


def read_config(source: str) -> Any:
    """It raises InputError for a model that the engine would not run rightly."""
    if (source.startswith((".", "/")) or source.endswith(".json")) and not Path(source).exists():
        raise InputError(f"{source} does not exist")
    try:
        config = AutoConfig.from_pretrained(source)
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(f"{source}: {str(error).splitlines()[0]}") from None
    text = config.get_text_config()
    rope = str(getattr(text, "rope_parameters", ""))
    refusals = {
        f"its type is {text.model_type}; valid: {', '.join(_FAMILIES)}": (
            text.model_type not in _FAMILIES
        ),
        "it is a mixture of experts": getattr(text, "enable_moe_block", False),
        "its weights are stored quantized; name the plain ones, with --quantization": getattr(
            config, "quantization_config", None
        ),
        "its attention is not causal": (
            getattr(text, "use_bidirectional_attention", None) in (True, "all")
        ),
        "it caps its attention scores": getattr(text, "attn_logit_softcapping", None),
        "its rotary scaling is dynamic": any(f"'{kind}'" in rope for kind in _UNSTEADY_POSITIONS),
    }
    if cause := next((cause for cause, applies in refusals.items() if applies), None):
        raise InputError(f"the built-in engine cannot run {source}: {cause}")
    return config


def load_model(source: str, config: Any, options: Options) -> Model:
    text = config.get_text_config()
    by_default = options.dtype == torch.float16 and not options.settings.dtype
    if by_default and text.model_type.startswith("gemma"):
        raise InputError("this GPU has no bfloat16, and Gemma can overflow float16; set --dtype")
    if options.settings.random_weights:
        torch.manual_seed(0)
        with options.device:
            whole = AutoModelForCausalLM.from_config(text, dtype=options.dtype)
        # Its answers mean nothing, so an end token would only cut one short by chance.
        end_tokens: frozenset[int] = frozenset()
    else:
        try:
            whole, loaded = AutoModelForCausalLM.from_pretrained(
                source, dtype=options.dtype, device_map=options.device, output_loading_info=True
            )
        except OSError as error:
            raise InputError(f"{source}: {error}") from None
        _check_whole(whole, loaded["missing_keys"], source)
        end_tokens = _end_tokens(whole.generation_config)
    whole.eval().requires_grad_(False)
    return Model(whole.get_decoder(), whole.get_output_embeddings(), text, end_tokens)


def _check_whole(whole: Any, missing: list[str], source: str) -> None:
    """transformers fills a missing weight with random numbers, and only warns."""
    used = {id(p) for part in (whole.get_decoder(), whole.lm_head) for p in part.parameters()}
    for name, parameter in whole.named_parameters():
        if name in missing and id(parameter) in used:
            raise InputError(f"{source} lacks the weight {name}")


def _end_tokens(generation: GenerationConfig) -> frozenset[int]:
    ends = generation.eos_token_id
    return frozenset([ends] if isinstance(ends, int) else ends or ())
