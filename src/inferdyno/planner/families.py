"""The model types that are understood, each with what its config may leave out."""

from inferdyno.planner.configs import ModelConfig

# Beside transformers' own keys: `norms` a layer, `head_norms` on queries and keys, `qkv_bias`,
# and `sliding_window_pattern`, by which every nth layer is global and the others slide.
_QWEN: ModelConfig = {"max_window_layers": 28, "use_sliding_window": False}
_QWEN3 = _QWEN | {"head_norms": True}
_GEMMA: ModelConfig = {"head_dim": 256, "tie_word_embeddings": True, "vocab_size": 256_000}
_GEMMA3 = _GEMMA | {
    "vocab_size": 262_208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
    "num_attention_heads": 8, "num_key_value_heads": 4, "sliding_window": 4096,
    "sliding_window_pattern": 6, "max_position_embeddings": 131_072, "norms": 4, "head_norms": True,
}  # fmt: skip
_GEMMA4 = _GEMMA3 | {
    "vocab_size": 262_144, "num_hidden_layers": 30, "sliding_window": 512, "global_head_dim": 512,
    "vocab_size_per_layer_input": 262_144,
}  # fmt: skip

# A wrapper such as LLaVA's leaves out whatever its text model has in common with these.
_SEVEN_B: ModelConfig = {
    "hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32, "vocab_size": 32_000,
}  # fmt: skip
WHEN_WRAPPED: dict[str, ModelConfig] = {
    "llama": _SEVEN_B | {"intermediate_size": 11_008},
    "mistral": _SEVEN_B | {"intermediate_size": 14_336},
}
# Without their own keys, these would pass for small dense models.
MIXTURES = ("qwen2_moe", "qwen3_moe", "gpt_oss", "glm4_moe")
LATENT_MIXTURES = ("deepseek_v2", "deepseek_v3", "kimi_k2")

FAMILIES: dict[str, ModelConfig] = {
    "llama": {},
    "mistral": {"sliding_window": 4096, "num_key_value_heads": 8},
    "ministral": {"sliding_window": 4096, "num_key_value_heads": 8},
    "ministral3": {"num_key_value_heads": 8, "head_dim": 128},
    "mixtral": {"num_local_experts": 8, "num_experts_per_tok": 2, "num_key_value_heads": 8},
    "qwen2": _QWEN | {"qkv_bias": True},
    "qwen2_moe": _QWEN | {"qkv_bias": True},
    "qwen3": _QWEN3 | {"head_dim": 128},
    "qwen3_moe": _QWEN3,
    "gemma": _GEMMA,
    "gemma2": _GEMMA | {"sliding_window": 4096, "sliding_window_pattern": 2, "norms": 4},
    "gemma3_text": _GEMMA3,
    "gemma4_text": _GEMMA4 | {"hidden_size_per_layer_input": 256},
    "gemma4_unified_text": _GEMMA4 | {"sliding_window": 1024},
    "gpt_oss": {"head_dim": 64, "sliding_window": 128, "sliding_window_pattern": 2},
    "deepseek_v2": {},
    "deepseek_v3": {"first_k_dense_replace": 3},
    "kimi_k2": {},
    "glm4_moe": {"first_k_dense_replace": 1},
    "phi3": {},
    "olmo2": {},
    "granite": {},
    "smollm3": {"tie_word_embeddings": True, "use_sliding_window": False, "max_window_layers": 0},
}
