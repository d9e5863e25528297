"""llama.cpp's `llama-server`."""

from collections.abc import Iterator
from pathlib import Path

from inferdyno.engines.dialect import IGNORE_EOS, Dialect
from inferdyno.engines.protocol import (
    ANY,
    Engine,
    Launch,
    ModelCard,
    Objection,
    Site,
    flags,
)
from inferdyno.spec import Deployment, Settings

_DEFAULT_SLOTS = 4
_NOT_SPECULATING = (
    "no implementations specified for speculative decoding", "speculative decoding not supported",
)  # fmt: skip
# What its library logs, in each of the engines that are built on it.
LIBRARY_FACTS = {
    "context": r"llama_context: n_ctx_(?:per_)?seq += (\d+)",
    "kv_cache_tokens": r"llama_context: n_ctx += (\d+)",
    "max_sequences": r"llama_context: n_seq_max += (\d+)",
    "max_batched_tokens": r"llama_context: n_ubatch += (\d+)",
    "kv_cache": r"llama_kv_cache\w*: size = .*? K \((\w+)\).*? V \((\w+)\)",
    "device": r"offloaded ([1-9]\d*)/(?!\1 )(\d+ layers to GPU)",
}


class LlamaCpp(Engine):
    name = "llama.cpp"
    program = "llama-server"
    install_hint = "install llama.cpp and put it on PATH, or give its path as `program`"
    models = (".gguf",)
    settings = {
        "device": {"cpu": "cpu", "cuda": "cuda"},
        "kv_cache": {"float16": "f16", "bfloat16": "bf16", "int8": "q8_0", "int4": "q4_0"},
        "speculation": {
            "ngram": "ngram-simple", "model": "draft-simple", "eagle3": "draft-eagle3",
            "mtp": "draft-mtp",
        },
        **dict.fromkeys((
            "prefix_caching", "continuous_batching", "tensor_parallel", "context", "max_sequences",
            "max_batched_tokens", "threads",
        ), ANY),
    }  # fmt: skip
    variable_prefixes = ("LLAMA_", "GGML_", "CUDA_", "OMP_")

    dialect = Dialect(name="llama.cpp", force_length=IGNORE_EOS)

    log_facts = {
        **LIBRARY_FACTS,
        "threads": r"system_info: n_threads = (\d+)",
        # Where it cannot use the method that was asked for, it goes on with another, or with none.
        "speculation": "|".join(
            [r"(?<=adding speculative implementation ')[\w-]+", *_NOT_SPECULATING]
        ),
    }
    synonyms = dict.fromkeys(_NOT_SPECULATING, "none")
    page_facts = {
        "props": {
            "version": "build_info",
            "context": "default_generation_settings.n_ctx",
            "max_sequences": "total_slots",
        }
    }
    metrics = {
        "llamacpp:requests_processing": "running",
        "llamacpp:requests_deferred": "waiting",
        "llamacpp:prompt_tokens_total": "computed_tokens",
        "llamacpp:prompt_tokens_cached_total": "cached_tokens",
        "llamacpp:tokens_predicted_total": "output_tokens",
        "llamacpp:spec_decode_num_draft_tokens_total": "drafted_tokens",
        "llamacpp:spec_decode_num_accepted_tokens_total": "accepted_tokens",
    }

    def recognises(self, card: ModelCard) -> bool:
        return card.get("owned_by") == "llamacpp"

    def objections(self, deployment: Deployment) -> Iterator[Objection]:
        settings = deployment.settings
        if (settings.tensor_parallel or 1) > 1 and settings.device == "cpu":
            yield "settings.tensor_parallel", "llama.cpp splits a model only among GPUs"

    def launch(self, deployment: Deployment, site: Site) -> Launch:
        settings, model = deployment.settings, Path(deployment.model or "")
        # Once the slots are named, the context is divided among them.
        slots = settings.max_sequences or (settings.context and _DEFAULT_SLOTS)
        gpus = ",".join(f"CUDA{number}" for number in range(site.gpus or 1))
        arguments = flags({
            "--model": model,
            "--alias": model.stem,
            "--host": site.host,
            "--port": site.port,
            "--parallel": slots,
            "--ctx-size": settings.context and slots and settings.context * slots,
            "--cache-type-k": self.spelled(settings, "kv_cache"),
            "--cache-type-v": self.spelled(settings, "kv_cache"),
            # The second is what one pass of the model takes, as the setting means elsewhere.
            "--batch-size": settings.max_batched_tokens,
            "--ubatch-size": settings.max_batched_tokens,
            "--threads": settings.threads,
            # Named, so that it fails rather than leave some of the model on the CPU.
            "--device": {"cpu": "none", "cuda": gpus}.get(settings.device or ""),
            "--gpu-layers": settings.device == "cuda" and "all",
            "--split-mode": (settings.tensor_parallel or 1) > 1 and "tensor",
            "--no-cache-prompt": settings.prefix_caching is False,
            "--cache-ram": settings.prefix_caching is False and "0",
            "--no-cont-batching": settings.continuous_batching is False,
            **self._speculation_flags(settings),
            # At its default it does not tell the size or the type of its cache.
            "--log-verbosity": 4,
            "--offline": True,
            "--no-ui": True,
            "--metrics": True,
        })  # fmt: skip
        return Launch(arguments=[*arguments, *deployment.args], served_model=model.stem)

    def _speculation_flags(self, settings: Settings) -> dict[str, object]:
        if not (speculation := settings.speculation):
            return {}
        return {
            "--spec-type": self.spelled(settings, "speculation"),
            "--spec-draft-model": speculation.draft,
            "--spec-draft-n-max": speculation.depth,
            "--spec-ngram-simple-size-n": speculation.ngram and min(3, speculation.ngram),
            "--spec-ngram-simple-size-m": speculation.ngram,
        }
