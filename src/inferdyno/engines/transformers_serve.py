"""Hugging Face's `transformers serve`."""

import math
from collections.abc import Iterator

from inferdyno.engines.dialect import TRANSFORMERS
from inferdyno.engines.protocol import (
    ANY,
    FLOATS,
    TORCH_VARIABLES,
    Engine,
    Launch,
    ModelCard,
    Objection,
    Site,
    flags,
    variables,
)
from inferdyno.spec import Deployment, Settings

_BLOCK_TOKENS = 256
# Left alone, it takes 60% of the machine's memory.
_CPU_MEMORY_SHARE = 0.1
_FOR_BATCHING = ("max_batched_tokens", "kv_cache_tokens", "memory_share")


class TransformersServe(Engine):
    name = "transformers"
    program = "transformers"
    package = "transformers"
    install_hint = 'in a clone of inferdyno, run: pip install ".[torch]"'
    models = ("hub",)
    # No speculation: with it, its usage counts steps in place of tokens.
    settings = {
        "device": {"cpu": "cpu", "cuda": "cuda"},
        "dtype": FLOATS,
        "quantization": {"int8": "bnb-8bit", "int4": "bnb-4bit"},
        **dict.fromkeys(
            ("prefix_caching", "continuous_batching", "context", "threads", *_FOR_BATCHING), ANY
        ),
    }
    variable_prefixes = ("TRANSFORMERS_", *TORCH_VARIABLES)

    dialect = TRANSFORMERS

    def recognises(self, card: ModelCard) -> bool:
        status = card.get("status")
        return isinstance(status, dict) and "value" in status

    def objections(self, deployment: Deployment) -> Iterator[Objection]:
        settings = deployment.settings
        batching = bool(settings.continuous_batching)
        if settings.prefix_caching not in (None, batching):
            cause = "transformers caches prefixes exactly when continuous_batching is true"
            yield "settings.prefix_caching", cause
        for name in _FOR_BATCHING:
            if name in settings.given() and not batching:
                yield f"settings.{name}", "transformers needs continuous_batching: true for this"

    def launch(self, deployment: Deployment, site: Site) -> Launch:
        settings, model = deployment.settings, site.locate(deployment.model)
        arguments = flags({
            "--host": site.host,
            "--port": site.port,
            "--device": settings.device,
            "--dtype": settings.dtype,
            "--quantization": self.spelled(settings, "quantization"),
            "--max-model-len": settings.context,
            **(_batching_flags(settings, site) if settings.continuous_batching else {}),
        })  # fmt: skip
        return Launch(
            arguments=["serve", model, *arguments, *deployment.args],
            env=variables({"OMP_NUM_THREADS": settings.threads}),
            served_model=model,
        )


def _batching_flags(settings: Settings, site: Site) -> dict[str, object]:
    tokens = settings.kv_cache_tokens
    unsized = not (tokens or site.gpus)
    return {
        "--continuous-batching": True,
        "--cb-max-batch-tokens": settings.max_batched_tokens,
        "--cb-block-size": tokens and _BLOCK_TOKENS,
        "--cb-num-blocks": tokens and math.ceil(tokens / _BLOCK_TOKENS),
        "--cb-max-memory-percent": settings.memory_share or (unsized and _CPU_MEMORY_SHARE),
    }
