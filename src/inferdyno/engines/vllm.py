"""`vllm serve`, on GPUs, a CPU or TPUs."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from inferdyno.engines.dialect import IGNORE_EOS, Dialect
from inferdyno.engines.protocol import (
    ALWAYS_ON,
    ANY,
    DISTRIBUTED_ON_LOOPBACK,
    FLOATS,
    LOOPBACK,
    TORCH_VARIABLES,
    Engine,
    Launch,
    ModelCard,
    Objection,
    Site,
    flags,
    given,
    variables,
)
from inferdyno.spec import Deployment, Settings

# Left alone, it takes 92% of the machine's memory.
_CPU_CACHE_BYTES = 4 * 2**30
_CONFIG = r"Initializing a V1 LLM engine .*?\b"


class Vllm(Engine):
    name = "vllm"
    program = "vllm"
    package = "vllm"
    install_hint = "install vLLM in an environment of its own, and name that as `environment`"
    images: Mapping[str, str] = {
        "cuda": "vllm/vllm-openai:v0.32.0", "tpu": "vllm/vllm-tpu:v0.33.0",
        "cpu": "vllm/vllm-openai-cpu:v0.32.0",
    }  # fmt: skip
    models = ("hub",)
    settings = {
        "device": ANY,
        "dtype": FLOATS,
        # Its plain `fp8` is for stored weights, and is deprecated for quantizing while loading.
        "quantization": {"fp8": "fp8_per_tensor"},
        "random_weights": ANY,
        "kv_cache": {
            "float16": "float16", "bfloat16": "bfloat16", "fp8": "fp8",
            "int8": "int8_per_token_head", "int4": "int4_per_token_head",
        },
        "prefix_caching": ANY,
        "continuous_batching": ALWAYS_ON,
        "speculation": {"ngram": "ngram", "model": "draft_model", "eagle3": "eagle3", "mtp": "mtp"},
        **dict.fromkeys((
            "tensor_parallel", "context", "memory_share", "max_sequences", "max_batched_tokens",
            "threads", "bucket_padding",
        ), ANY),
    }  # fmt: skip
    variable_prefixes: tuple[str, ...] = ("VLLM_", "TPU_", *TORCH_VARIABLES)
    shutdown_s = 30.0

    dialect = Dialect(
        name="vllm", chat_length_fields=("max_completion_tokens",), force_length=IGNORE_EOS
    )
    reset_cache_path: str | None = "reset_prefix_cache"

    log_facts = {
        "dtype": _CONFIG + r"dtype=torch\.(\w+)",
        "quantization": _CONFIG + r"quantization=([\w-]+)",
        "kv_cache": _CONFIG + r"kv_cache_dtype=(\w+)",
        "prefix_caching": _CONFIG + r"enable_prefix_caching=(\w+)",
        "speculation": _CONFIG + r"speculative_config=(?:SpeculativeConfig\(method=')?(\w+)",
        "tensor_parallel": _CONFIG + r"tensor_parallel_size=(\d+)",
        "context": _CONFIG + r"max_seq_len=(\d+)",
        "device": _CONFIG + r"device_config=([a-z]\w*)",
        "max_batched_tokens": r"Chunked prefill is enabled with max_num_batched_tokens=(\d+)",
        "kv_cache_tokens": r"KV cache size: ([\d,]+) tokens",
        "kernels": (
            r"\] (?:Using|Selected) (\w+ attention backend|AttentionBackendEnum\.\w+"
            r"|\w+Kernel for [\w-]+|[\w' ]+? MoE backend)"
        ),
        "compile_s": r"\(compilation: ([\d.]+) s",
    }
    page_facts: Mapping[str, Mapping[str, str]] = {
        "version": {"version": "version"},
        "v1/models": {"context": "data.0.max_model_len"},
    }
    metrics = {
        "vllm:num_requests_running": "running",
        "vllm:num_requests_waiting": "waiting",
        "vllm:kv_cache_usage_perc": "kv_used",
        "vllm:request_success_total": "requests",
        "vllm:prompt_tokens_total": "input_tokens",
        "vllm:prefix_cache_hits_total": "cached_tokens",
        "vllm:generation_tokens_total": "output_tokens",
        "vllm:num_preemptions_total": "preemptions",
        "vllm:spec_decode_num_draft_tokens_total": "drafted_tokens",
        "vllm:spec_decode_num_accepted_tokens_total": "accepted_tokens",
    }
    latency_histogram = "vllm:e2e_request_latency_seconds"

    def recognises(self, card: ModelCard) -> bool:
        return card.get("owned_by") == "vllm"

    def objections(self, deployment: Deployment) -> Iterator[Objection]:
        settings = deployment.settings
        if settings.bucket_padding and settings.device != "tpu":
            yield "settings.bucket_padding", "this needs device: tpu"
        if settings.quantization and settings.device == "cpu":
            yield "settings.quantization", "vLLM cannot quantize on a CPU; name a quantized model"

    def launch(self, deployment: Deployment, site: Site) -> Launch:
        options: dict[str, Any] = {
            "served_model_name": deployment.model, "host": site.host, "port": site.port,
            "revision": site.revision_to_ask(deployment),
        }  # fmt: skip
        options |= self.engine_options(deployment.settings, site)
        arguments = flags(dict(_as_flag(name, value) for name, value in options.items()))
        return Launch(
            arguments=["serve", site.locate(deployment.model), *arguments, *deployment.args],
            # The page that resets the cache exists only in this mode.
            env=self.environment(deployment.settings) | {"VLLM_SERVER_DEV_MODE": "1"},
            served_model=deployment.model,
        )

    def engine_options(self, settings: Settings, site: Site) -> dict[str, Any]:
        """Under the names that its Python interface has."""
        speculation, unsized = settings.speculation, not settings.memory_share
        drafting = speculation and given({
            "method": self.spelled(settings, "speculation"),
            "model": site.locate(speculation.draft) or None,
            "num_speculative_tokens": speculation.depth,
        })  # fmt: skip
        if drafting and drafting["method"] == "ngram":
            drafting |= {"prompt_lookup_max": 4, "prompt_lookup_min": 2}
        # The TPU plug-in has a list of methods of its own, with the plain name.
        on_tpu = settings.device == "tpu"
        return given({
            "dtype": settings.dtype,
            "quantization": (
                settings.quantization if on_tpu else self.spelled(settings, "quantization")
            ),
            "load_format": "dummy" if settings.random_weights else None,
            "kv_cache_dtype": self.spelled(settings, "kv_cache"),
            "enable_prefix_caching": settings.prefix_caching,
            "speculative_config": drafting,
            "tensor_parallel_size": settings.tensor_parallel,
            "max_model_len": settings.context,
            "gpu_memory_utilization": settings.memory_share,
            "kv_cache_memory_bytes": (
                _CPU_CACHE_BYTES if settings.device == "cpu" and unsized else None
            ),
            "max_num_seqs": settings.max_sequences,
            "max_num_batched_tokens": settings.max_batched_tokens,
            "enable_prompt_tokens_details": True,
        })  # fmt: skip

    def environment(self, settings: Settings) -> dict[str, str]:
        return DISTRIBUTED_ON_LOOPBACK | variables({
            # Without an address, it finds one by way of a public name server.
            "VLLM_HOST_IP": LOOPBACK,
            "VLLM_LOOPBACK_IP": LOOPBACK,
            "VLLM_NO_USAGE_STATS": 1,
            "VLLM_TARGET_DEVICE": settings.device,
            "VLLM_TPU_BUCKET_PADDING_GAP": settings.bucket_padding,
            "OMP_NUM_THREADS": settings.threads,
            # Its own binding would take every core, whatever the count.
            "VLLM_CPU_OMP_THREADS_BIND": settings.threads and "nobind",
        })  # fmt: skip


def _as_flag(name: str, value: object) -> tuple[str, object]:
    flag = name.replace("_", "-")
    if value is False:
        return f"--no-{flag}", True
    return f"--{flag}", json.dumps(value) if isinstance(value, dict) else value
