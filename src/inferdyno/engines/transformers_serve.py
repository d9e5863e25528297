"""Hugging Face's `transformers serve`."""

import math
from collections.abc import Iterator
from pathlib import Path

from inferdyno.engines.dialect import TRANSFORMERS
from inferdyno.engines.protocol import LOOPBACK, NO_TELEMETRY, Launch, Objection, flags
from inferdyno.spec import Deployment, Settings

_BLOCK_TOKENS = 256
_PRINT_VERSION = "import importlib.metadata as m; print('version:', m.version('transformers'))"


class TransformersServe:
    program = "transformers"
    install_hint = 'in a clone of inferdyno, run: pip install ".[torch]"'
    health_path = "/health"
    variable_prefixes: tuple[str, ...] = (
        "TRANSFORMERS_",
        "TORCH",
        "PYTORCH_",
        "CUDA_",
        "OMP_",
        "MKL_",
    )
    dialect = TRANSFORMERS
    settings = frozenset({
        "device", "dtype", "context", "threads", "prefix_caching", "continuous_batching",
        "max_batched_tokens", "kv_cache_tokens",
    })  # fmt: skip

    def objections(self, deployment: Deployment) -> Iterator[Objection]:
        settings = deployment.settings
        batching = bool(settings.continuous_batching)
        if settings.prefix_caching not in (None, batching):
            yield (
                ("settings", "prefix_caching"),
                "transformers caches prefixes exactly when continuous_batching is true",
            )
        for name in ("max_batched_tokens", "kv_cache_tokens"):
            if name in settings.given() and not batching:
                yield ("settings", name), "transformers needs continuous_batching: true for this"
        if Path(deployment.model or "").is_file():
            yield ("model",), "transformers takes a hub id or a model's folder, not a file"

    def launch(self, deployment: Deployment, port: int) -> Launch:
        settings, model = deployment.settings, deployment.model or ""
        arguments = flags({
            "--host": LOOPBACK,
            "--port": port,
            "--device": settings.device,
            "--dtype": settings.dtype,
            "--max-model-len": settings.context,
        })  # fmt: skip
        if settings.continuous_batching:
            arguments += ["--continuous-batching", *_batching_flags(settings)]
        threads = {"OMP_NUM_THREADS": str(settings.threads)} if settings.threads else {}
        return Launch(
            arguments=["serve", model, *arguments], env=NO_TELEMETRY | threads, served_model=model
        )

    def version_command(self, program: str) -> list[str]:
        # `transformers version` spends seconds on importing torch.
        return [str(Path(program).with_name("python")), "-I", "-c", _PRINT_VERSION]


def _batching_flags(settings: Settings) -> list[str]:
    values: dict[str, object] = {"--cb-max-batch-tokens": settings.max_batched_tokens}
    if settings.kv_cache_tokens:
        values["--cb-block-size"] = _BLOCK_TOKENS
        values["--cb-num-blocks"] = math.ceil(settings.kv_cache_tokens / _BLOCK_TOKENS)
    elif settings.device == "cpu" or not Path("/dev/nvidiactl").exists():
        # Left alone, it takes 60% of the machine's memory.
        values["--cb-max-memory-percent"] = 0.1
    return flags(values)
