"""llama.cpp's `llama-server`."""

from collections.abc import Iterator
from pathlib import Path

from inferdyno.engines.dialect import COMMON
from inferdyno.engines.protocol import LOOPBACK, Launch, Objection, flags
from inferdyno.spec import Deployment

_DEFAULT_SLOTS = 4
_CACHE_TYPES = {"float16": "f16", "bfloat16": "bf16", "int8": "q8_0", "int4": "q4_0"}


class LlamaCpp:
    program = "llama-server"
    install_hint = "install llama.cpp and put it on PATH, or give its path as `program`"
    health_path = "/health"
    variable_prefixes: tuple[str, ...] = ("LLAMA_", "GGML_", "CUDA_", "OMP_")
    dialect = COMMON
    settings = frozenset({
        "device", "kv_cache", "prefix_caching", "continuous_batching", "speculation", "context",
        "max_sequences", "max_batched_tokens", "threads",
    })  # fmt: skip

    def objections(self, deployment: Deployment) -> Iterator[Objection]:
        settings = deployment.settings
        if settings.kv_cache not in (None, *_CACHE_TYPES):
            yield (
                ("settings", "kv_cache"),
                f"llama.cpp has no {settings.kv_cache} cache; valid: {', '.join(_CACHE_TYPES)}",
            )
        if not Path(deployment.model or "").is_file():
            yield ("model",), f"llama.cpp needs the path of a GGUF file, not '{deployment.model}'"

    def launch(self, deployment: Deployment, port: int) -> Launch:
        settings, model = deployment.settings, Path(deployment.model or "")
        # Once the slots are named, the context is divided among them.
        slots = settings.max_sequences or (settings.context and _DEFAULT_SLOTS)
        cache_type = _CACHE_TYPES.get(settings.kv_cache or "")
        draft = settings.speculation.ngram if settings.speculation else None
        arguments = flags({
            "--model": model,
            "--alias": model.stem,
            "--host": LOOPBACK,
            "--port": port,
            "--parallel": slots,
            "--ctx-size": settings.context and slots and settings.context * slots,
            "--cache-type-k": cache_type,
            "--cache-type-v": cache_type,
            "--batch-size": settings.max_batched_tokens,
            "--threads": settings.threads,
            # Naming the device makes a build without CUDA fail, and not fall back to the CPU.
            "--device": {"cpu": "none", "cuda": "CUDA0", None: None}[settings.device],
            "--spec-type": draft and "ngram-simple",
            "--spec-ngram-simple-size-n": draft and min(3, draft),
            "--spec-ngram-simple-size-m": draft,
        })  # fmt: skip
        arguments += ["--offline", "--no-ui", "--metrics"]
        if settings.prefix_caching is False:
            arguments.append("--no-cache-prompt")
        if settings.continuous_batching is False:
            arguments.append("--no-cont-batching")
        return Launch(arguments=arguments, env={}, served_model=model.stem)

    def version_command(self, program: str) -> list[str]:
        return [program, "--version"]
