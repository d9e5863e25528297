"""`sglang serve`."""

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
    Site,
    flags,
    variables,
)
from inferdyno.spec import Deployment, Settings

# Left alone, it takes most of the machine's memory.
_CPU_MEMORY_SHARE = 0.25


class Sglang(Engine):
    name = "sglang"
    program = "sglang"
    package = "sglang"
    install_hint = "install SGLang in an environment of its own, and name that as `environment`"
    images = {"cuda": "lmsysorg/sglang:v1.0.1"}
    models = ("hub",)
    settings = {
        "device": {"cpu": "cpu", "cuda": "cuda"},
        "dtype": FLOATS,
        "quantization": {"fp8": "fp8"},
        "random_weights": ANY,
        "kv_cache": {"bfloat16": "bfloat16", "fp8": "fp8_e4m3"},
        # Its switch is for turning the cache off.
        "prefix_caching": {True: False, False: True},
        "continuous_batching": ALWAYS_ON,
        "speculation": {
            "ngram": "NGRAM", "model": "STANDALONE", "eagle3": "EAGLE3", "mtp": "NEXTN",
        },
        **dict.fromkeys((
            "tensor_parallel", "context", "kv_cache_tokens", "memory_share", "max_sequences",
            "max_batched_tokens", "threads",
        ), ANY),
    }  # fmt: skip
    variable_prefixes = ("SGLANG_", "SGL_", *TORCH_VARIABLES)
    opens_ports = True
    shutdown_s = 30.0

    dialect = Dialect(name="sglang", force_length=IGNORE_EOS)
    # Its /health generates a token.
    health_path = "ready"
    reset_cache_path = "flush_cache"

    log_facts = {
        "max_sequences": r"max_total_num_tokens=\d+, .*max_running_requests=(\d+)",
        "context": r"max_total_num_tokens=\d+, .*context_len=(\d+)",
        # Each figure within cuda_graph={...}, on its one line of start-up timings.
        "compile_s": r"=([\d.]+)(?=[\w=., ]*\}, tokenizer_e2e)",
    }
    page_facts = {
        "server_info": {
            "version": "version",
            "device": "device",
            "dtype": "dtype",
            "quantization": "quantization",
            "kv_cache": "kv_cache_dtype",
            "prefix_caching": "disable_radix_cache",
            "speculation": "speculative_algorithm",
            "tensor_parallel": "tp_size",
            "context": "context_length",
            "kv_cache_tokens": "max_total_num_tokens",
            "max_batched_tokens": "chunked_prefill_size",
            "kernels": "attention_backend",
        }
    }
    synonyms = {"EAGLE": "mtp", "FROZEN_KV_MTP": "mtp"}
    metrics = {
        "sglang:num_running_reqs": "running",
        "sglang:num_queue_reqs": "waiting",
        "sglang:token_usage": "kv_used",
        "sglang:spec_accept_rate": "acceptance",
        "sglang:num_requests_total": "requests",
        "sglang:prompt_tokens_total": "input_tokens",
        "sglang:cached_tokens_total": "cached_tokens",
        "sglang:generation_tokens_total": "output_tokens",
        "sglang:num_retracted_requests_total": "preemptions",
    }
    latency_histogram = "sglang:e2e_request_latency_seconds"

    def recognises(self, card: ModelCard) -> bool:
        return card.get("owned_by") == "sglang"

    def launch(self, deployment: Deployment, site: Site) -> Launch:
        settings = deployment.settings
        on_cpu = settings.device == "cpu"
        unsized = on_cpu and not settings.kv_cache_tokens
        arguments = flags({
            "--model-path": site.locate(deployment.model),
            # It reads a colon in a name as the start of an adapter's.
            "--served-model-name": (name := (deployment.model or "").replace(":", "-")),
            "--revision": site.revision_to_ask(deployment),
            "--host": site.host,
            "--port": site.port,
            "--device": settings.device,
            "--dtype": settings.dtype,
            "--quantization": self.spelled(settings, "quantization"),
            "--load-format": settings.random_weights and "dummy",
            "--kv-cache-dtype": self.spelled(settings, "kv_cache"),
            "--disable-radix-cache": self.spelled(settings, "prefix_caching"),
            "--tp-size": settings.tensor_parallel,
            "--context-length": settings.context,
            "--max-total-tokens": settings.kv_cache_tokens,
            "--mem-fraction-static": settings.memory_share or (unsized and _CPU_MEMORY_SHARE),
            "--max-running-requests": settings.max_sequences,
            "--chunked-prefill-size": settings.max_batched_tokens,
            "--max-prefill-tokens": settings.max_batched_tokens,
            **self._speculation_flags(settings, site),
            "--enable-metrics": True,
            "--enable-cache-report": True,
        })  # fmt: skip
        env = DISTRIBUTED_ON_LOOPBACK | variables({
            "SGLANG_HOST_IP": LOOPBACK,
            "SGLANG_USE_CPU_ENGINE": 1 if on_cpu else None,
            "OMP_NUM_THREADS": settings.threads,
        })  # fmt: skip
        return Launch(arguments=["serve", *arguments, *deployment.args], env=env, served_model=name)

    def _speculation_flags(self, settings: Settings, site: Site) -> dict[str, object]:
        if not (speculation := settings.speculation):
            return {}
        # One chain of guesses, as other engines draft, and not a tree of them.
        chain: dict[str, object] = {"--speculative-ngram-max-bfs-breadth": 1}
        if not speculation.ngram:
            chain = {"--speculative-num-steps": speculation.depth, "--speculative-eagle-topk": 1}
        return chain | {
            "--speculative-algorithm": self.spelled(settings, "speculation"),
            "--speculative-draft-model-path": site.locate(speculation.draft) or None,
            # It counts the token that the guesses follow.
            "--speculative-num-draft-tokens": speculation.depth + 1,
        }
