"""inferdyno's own PyTorch engine, `inferdyno serve`."""

from collections.abc import Iterator

from inferdyno.engines.dialect import IGNORE_EOS, Dialect
from inferdyno.engines.protocol import (
    ALWAYS_ON,
    ANY,
    FLOATS,
    TORCH_VARIABLES,
    Engine,
    Launch,
    ModelCard,
    Objection,
    Site,
    flags,
)
from inferdyno.spec import Deployment

_SIZES = ("context", "kv_cache_tokens", "max_sequences", "max_batched_tokens", "threads")
_SAME_FLAG = ("device", "dtype", "quantization", "random_weights", "kv_cache", "memory_share")
_FACTS = (
    "version", "kernels", "compile_s", "device", "dtype", "quantization", "random_weights",
    "kv_cache", "prefix_caching", "speculation", *_SIZES,
)  # fmt: skip


class Builtin(Engine):
    name = "torch"
    program = "python"
    package = "torch"
    install_hint = 'in a clone of inferdyno, run: pip install ".[torch]"'
    models = ("hub", ".json")
    settings = {
        "device": {"cpu": "cpu", "cuda": "cuda"},
        "dtype": FLOATS,
        "quantization": {name: name for name in ("fp8", "int8", "int4")},
        "kv_cache": {name: name for name in ("float16", "bfloat16", "fp8")},
        "continuous_batching": ALWAYS_ON,
        "speculation": {"ngram": "ngram"},
        **dict.fromkeys(("random_weights", "prefix_caching", "memory_share", *_SIZES), ANY),
    }
    variable_prefixes = ("TRANSFORMERS_", "TRITON_", *TORCH_VARIABLES)

    dialect = Dialect(name="torch", force_length=IGNORE_EOS)
    reset_cache_path = "reset_prefix_cache"

    page_facts = {"info": {name: name for name in _FACTS}}
    metrics = {
        "inferdyno:requests_running": "running",
        "inferdyno:requests_waiting": "waiting",
        "inferdyno:kv_cache_usage": "kv_used",
        "inferdyno:requests_total": "requests",
        "inferdyno:prompt_tokens_total": "input_tokens",
        "inferdyno:cached_tokens_total": "cached_tokens",
        "inferdyno:output_tokens_total": "output_tokens",
        "inferdyno:preemptions_total": "preemptions",
        "inferdyno:drafted_tokens_total": "drafted_tokens",
        "inferdyno:accepted_tokens_total": "accepted_tokens",
    }

    def recognises(self, card: ModelCard) -> bool:
        return card.get("owned_by") == "inferdyno"

    def objections(self, deployment: Deployment) -> Iterator[Objection]:
        is_config = (deployment.model or "").lower().endswith(".json")
        if is_config and not deployment.settings.random_weights:
            yield "model", "a bare config has no weights; set random_weights, or name its folder"

    def launch(self, deployment: Deployment, site: Site) -> Launch:
        settings = deployment.settings
        arguments = flags({
            "--name": deployment.model,
            "--host": site.host,
            "--port": site.port,
            **{f"--{n.replace('_', '-')}": getattr(settings, n) for n in (*_SAME_FLAG, *_SIZES)},
            "--no-prefix-caching": settings.prefix_caching is False,
            "--ngram": settings.speculation and settings.speculation.depth,
        })  # fmt: skip
        command = ["-P", "-m", "inferdyno", "serve", site.locate(deployment.model)]
        return Launch(
            arguments=[*command, *arguments, *deployment.args], served_model=deployment.model
        )
