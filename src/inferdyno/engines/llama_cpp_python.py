"""The server of llama-cpp-python."""

from pathlib import Path

from inferdyno.engines.dialect import Dialect
from inferdyno.engines.llama_cpp import LIBRARY_FACTS
from inferdyno.engines.protocol import (
    ALWAYS_OFF,
    ALWAYS_ON,
    ANY,
    Engine,
    Launch,
    ModelCard,
    Site,
    flags,
)
from inferdyno.spec import Deployment

# It takes ggml's number for a type, and logs the name.
_TYPE_NUMBERS = {"f16": 1, "q4_0": 2, "q8_0": 8, "bf16": 30}


class LlamaCppPython(Engine):
    name = "llama-cpp-python"
    program = "python"
    package = "llama-cpp-python"
    install_hint = "install llama-cpp-python[server], and name its environment as `environment`"
    models = (".gguf",)
    settings = {
        "device": {"cpu": "cpu", "cuda": "cuda"},
        "kv_cache": {"float16": "f16", "bfloat16": "bf16", "int8": "q8_0", "int4": "q4_0"},
        "prefix_caching": ALWAYS_ON,
        "continuous_batching": ALWAYS_OFF,
        "speculation": {"ngram": "prompt-lookup-decoding"},
        "max_sequences": {1: 1},
        **dict.fromkeys(("context", "max_batched_tokens", "threads"), ANY),
    }
    variable_prefixes = ("LLAMA_", "GGML_", "CUDA_", "OMP_", "CONFIG_FILE")

    # It never sends usage in a stream.
    dialect = Dialect(name="llama-cpp-python", min_length_field="min_tokens", asks_for_usage=False)
    health_path = "v1/models"

    log_facts = LIBRARY_FACTS
    page_facts = {"openapi.json": {"version": "info.version"}}

    def recognises(self, card: ModelCard) -> bool:
        return card.get("owned_by") == "me" and "permissions" in card

    def launch(self, deployment: Deployment, site: Site) -> Launch:
        settings, model = deployment.settings, Path(deployment.model or "")
        cache_type = _TYPE_NUMBERS.get(self.spelled(settings, "kv_cache"))
        arguments = flags({
            "--model": model,
            "--model_alias": model.stem,
            "--host": site.host,
            "--port": site.port,
            # By default a new request ends the one that is running, with HTTP 200.
            "--interrupt_requests": "false",
            "--n_gpu_layers": -1 if site.gpus else None,
            "--n_ctx": settings.context,
            "--n_batch": settings.max_batched_tokens,
            "--n_ubatch": settings.max_batched_tokens,
            "--n_threads": settings.threads,
            "--n_threads_batch": settings.threads,
            "--type_k": cache_type,
            "--type_v": cache_type,
            "--flash_attn": settings.kv_cache in ("int8", "int4") and "true",
            "--draft_model": self.spelled(settings, "speculation"),
            "--draft_model_num_pred_tokens": settings.speculation and settings.speculation.depth,
        })  # fmt: skip
        return Launch(
            arguments=["-m", "llama_cpp.server", *arguments, *deployment.args],
            # These overrule the flags, and some shells set the first.
            address_env={"HOST": site.host, "PORT": str(site.port)},
            served_model=model.stem,
        )
