"""A model's shape: what is multiplied, what is only looked up, and what is cached."""

from collections import Counter
from typing import final

import msgspec

from inferdyno.errors import InputError
from inferdyno.planner.configs import Keys, ModelConfig
from inferdyno.planner.families import FAMILIES, LATENT_MIXTURES, MIXTURES, WHEN_WRAPPED
from inferdyno.planner.formats import Format, stored_format

_MOST_LAYERS = 1024
_SLIDING, _GLOBAL = "sliding_attention", "full_attention"
# The others are those of older compressed-tensors checkpoints, and of MLX.
_QUANTIZATION = ("quantization_config", "compression_config", "quantization")


class Attention(msgspec.Struct, frozen=True, kw_only=True):
    heads: int
    kv_heads: int
    # The values that a query and a value head have together, and that a KV head caches a token.
    head_width: int
    cached_width: int
    window: int | None
    # False where it reads an earlier layer's cache.
    owns_cache: bool


@final
class Architecture(msgspec.Struct, frozen=True, kw_only=True):
    """Sizes are counts of parameters."""

    layers: int
    hidden: int
    context: int | None
    stored_as: Format
    # Each kind, with its number of layers.
    attention: tuple[tuple[Attention, int], ...]
    # The matrices that every token passes through.
    dense: int
    # All routed experts together.
    routed: int
    experts: int
    experts_a_token: int
    head: int
    # Embedding tables and norms: they take memory, and next to no time.
    looked_up: int
    # Of images and sound, roughly.
    encoders: int

    @property
    def parameters(self) -> int:
        """Of the text model."""
        return self.dense + self.routed + self.head + self.looked_up

    def splits_among(self, accelerators: int) -> bool:
        return all(
            kind.heads % accelerators == 0
            and (kind.kv_heads % accelerators == 0 or accelerators % kind.kv_heads == 0)
            for kind, _ in self.attention
        )


def architecture_of(config: ModelConfig) -> Architecture:
    """Raises InputError for a model type that is not understood, and for a faulty config."""
    try:
        return _read(config)
    except (TypeError, AttributeError, ValueError) as error:
        raise InputError(f"its config has a value of the wrong kind: {error}") from None


def _read(config: ModelConfig) -> Architecture:
    text = config.get("text_config") or config
    kind = text.get("model_type") or f"{config['model_type']}_text"
    if kind not in FAMILIES:
        raise InputError(
            f"the architecture '{kind!s:.60}' is not understood; these are: {', '.join(FAMILIES)}"
        )
    tied = {k: v for k, v in config.items() if k == "tie_word_embeddings"}
    keys = Keys(
        text, FAMILIES[kind] | tied | ({} if text is config else WHEN_WRAPPED.get(kind, {}))
    )
    _check(kind, keys)
    layers, hidden = keys.size("num_hidden_layers"), keys.size("hidden_size")
    if layers > _MOST_LAYERS:
        raise InputError(f"it has {layers:,} layers, and at most {_MOST_LAYERS:,} are planned for")
    attention: Counter[Attention] = Counter()
    dense = routed = 0
    norms = hidden * (1 + layers * keys.size("norms", otherwise=2))
    for index, slides in enumerate(_sliding_layers(keys, layers)):
        own, matrices, vectors = _attention(keys, index, slides)
        always, experts = _feed_forward(keys, index, own.owns_cache)
        attention[own] += 1
        dense, routed, norms = dense + matrices + always, routed + experts, norms + vectors
    head = keys.size("vocab_size") * hidden
    tables = 0 if keys.get("tie_word_embeddings") else head
    if width := keys.size("hidden_size_per_layer_input", otherwise=0):
        tables += layers * (keys.size("vocab_size_per_layer_input") * width + hidden) + width
        dense += 3 * layers * hidden * width
    return Architecture(
        layers=layers,
        hidden=hidden,
        context=_context(keys),
        stored_as=stored_format(
            next((own[k] for k in _QUANTIZATION for own in (config, text) if own.get(k)), {})
        ),
        attention=tuple(attention.items()),
        dense=dense,
        routed=routed,
        experts=_experts(keys),
        experts_a_token=keys.size("num_experts_per_tok", "top_k_experts") if routed else 0,
        head=head,
        looked_up=tables + norms,
        encoders=sum(
            _encoder(config.get(f"{sense}_config") or {}) for sense in ("vision", "audio")
        ),
    )


def _check(kind: str, keys: Keys) -> None:
    if kind in LATENT_MIXTURES:
        keys.size("kv_lora_rank")
    if kind in (*MIXTURES, *LATENT_MIXTURES):
        keys.size("num_experts", "n_routed_experts", "num_local_experts")
    if 0 < _experts(keys) < keys.size("num_experts_per_tok", "top_k_experts", otherwise=0):
        raise InputError(f"a token chooses more experts than the {_experts(keys)} that it has")
    if keys.size("num_kv_shared_layers", otherwise=0) >= keys.size("num_hidden_layers"):
        raise InputError("its num_kv_shared_layers leaves no layer with a cache to share")


def _context(keys: Keys) -> int | None:
    """Scaled positions reach further than the config says."""
    scaling = keys.get("rope_scaling") or keys.get("rope_parameters") or {}
    stated = keys.size("max_position_embeddings", otherwise=0)
    if "factor" in scaling and scaling.get("original_max_position_embeddings", stated) == stated:
        return None
    return stated


def _sliding_layers(keys: Keys, layers: int) -> list[bool]:
    if types := keys.get("layer_types"):
        if unknown := set(types) - {_SLIDING, _GLOBAL}:
            raise InputError(f"layers of the type '{min(unknown):.60}' are not understood")
        if len(types) != layers:
            raise InputError(f"it has {layers} layers, and {len(types)} layer_types")
        return [each == _SLIDING for each in types]
    if not keys.get("sliding_window") or keys.get("use_sliding_window") is False:
        return [False] * layers
    period = keys.size("sliding_window_pattern", otherwise=layers + 1)
    first = keys.size("max_window_layers", otherwise=0)
    return [index >= first and (index + 1) % period > 0 for index in range(layers)]


def _attention(keys: Keys, index: int, slides: bool) -> tuple[Attention, int, int]:
    """With the sizes of its matrices, and of its norms and biases."""
    hidden, heads = keys.size("hidden_size"), keys.size("num_attention_heads")
    if keys.get("kv_lora_rank"):
        return _latent_attention(keys, hidden, heads)
    size = keys.size("head_dim", otherwise=hidden // heads)
    kv_heads = keys.size("num_key_value_heads", otherwise=heads)
    keys_are_values = bool(keys.get("attention_k_eq_v")) and not slides
    if (per_layer := keys.get("per_layer_config")) is not None:
        own = Keys(next((v for k, v in per_layer.items() if int(k) == index), {}), {})
        size = own.size("head_dim", otherwise=size)
        kv_heads = own.size("num_key_value_heads", otherwise=kv_heads)
    elif not slides:
        size = keys.size("global_head_dim", otherwise=size)
        if keys_are_values:
            kv_heads = keys.size("num_global_key_value_heads", otherwise=kv_heads)
    owns = index < keys.size("num_hidden_layers") - keys.size("num_kv_shared_layers", otherwise=0)
    # K = V saves a matrix. The cache still holds both, since keys are rotated and values are not.
    kv_outputs = kv_heads * size * (1 if keys_are_values else 2) * owns
    vectors = size * (1 + owns) if keys.get("head_norms") else 0
    if keys.get("qkv_bias") or keys.get("attention_bias"):
        vectors += heads * size + kv_outputs
    attention = Attention(
        heads=heads, kv_heads=kv_heads, head_width=2 * size, cached_width=2 * size,
        window=keys.size("sliding_window") if slides else None, owns_cache=owns,
    )  # fmt: skip
    return attention, hidden * (2 * heads * size + kv_outputs), vectors


def _latent_attention(keys: Keys, hidden: int, heads: int) -> tuple[Attention, int, int]:
    latent, query_rank = keys.size("kv_lora_rank"), keys.size("q_lora_rank", otherwise=0)
    rotated, plain = keys.size("qk_rope_head_dim"), keys.size("qk_nope_head_dim")
    value, queries = keys.size("v_head_dim"), heads * (rotated + plain)
    matrices = query_rank * (hidden + queries) if query_rank else hidden * queries
    matrices += hidden * (latent + rotated + heads * value) + latent * heads * (plain + value)
    attention = Attention(
        heads=heads, kv_heads=1, head_width=rotated + plain + value,
        cached_width=latent + rotated, window=None, owns_cache=True,
    )  # fmt: skip
    return attention, matrices, latent + query_rank


def _feed_forward(keys: Keys, index: int, owns_cache: bool) -> tuple[int, int]:
    """What every token passes through, and the routed experts."""
    hidden, experts = keys.size("hidden_size"), _experts(keys)
    plain = keys.size("intermediate_size")
    plain *= 2 if keys.get("use_double_wide_mlp") and not owns_cache else 1
    if (
        not experts
        or index < keys.size("first_k_dense_replace", otherwise=0)
        or index in (keys.get("mlp_only_layers") or ())
        or (index + 1) % keys.size("decoder_sparse_step", otherwise=1)
    ):
        return 3 * hidden * plain, 0
    each = keys.size("moe_intermediate_size", "intermediate_size")
    shared = keys.size("shared_expert_intermediate_size", otherwise=0)
    shared += each * keys.size("n_shared_experts", otherwise=0)
    shared += plain if keys.get("enable_moe_block") else 0
    return hidden * (3 * shared + experts), 3 * hidden * each * experts


def _experts(keys: Keys) -> int:
    if keys.get("enable_moe_block") is False:
        return 0
    return keys.size("num_experts", "n_routed_experts", "num_local_experts", otherwise=0)


def _encoder(config: ModelConfig) -> int:
    keys = Keys(config, {})
    hidden = keys.size("hidden_size", otherwise=0)
    wide = keys.size("intermediate_size", otherwise=4 * hidden)
    return keys.size("num_hidden_layers", otherwise=0) * hidden * (4 * hidden + 2 * wide)
