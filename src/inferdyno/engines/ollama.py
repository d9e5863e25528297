"""`ollama serve`, with a GGUF file or a model that has been pulled."""

from collections.abc import Iterator

from inferdyno.engines.dialect import Dialect
from inferdyno.engines.llama_cpp import LIBRARY_FACTS
from inferdyno.engines.protocol import (
    ALWAYS_ON,
    ANY,
    Engine,
    Launch,
    ModelCard,
    Objection,
    Site,
    given,
    variables,
)
from inferdyno.spec import Deployment

_IMPORTED_NAME = "model"
# So that it fails rather than leave some of the model on the CPU.
_ALL_LAYERS = 999


class Ollama(Engine):
    name = "ollama"
    program = "ollama"
    install_hint = "install Ollama and put it on PATH, or give its path as `program`"
    models = (".gguf", "name")
    settings = {
        "device": {"cpu": "cpu", "cuda": "cuda"},
        "kv_cache": {"float16": "f16", "int8": "q8_0", "int4": "q4_0"},
        "prefix_caching": ALWAYS_ON,
        "continuous_batching": ALWAYS_ON,
        **dict.fromkeys(("context", "max_sequences", "max_batched_tokens", "threads"), ANY),
    }
    variable_prefixes = ("OLLAMA_", "GGML_", "CUDA_")

    dialect = Dialect(name="ollama")
    cannot = {
        "fixed_length": "Ollama cannot force an answer's length; use max_output_tokens",
        "completions": "Ollama puts a chat template around a plain prompt; use the chat API",
    }
    health_path = "api/version"

    # Many models run on an engine of its own, which logs little of what the library does.
    log_facts = {
        **LIBRARY_FACTS,
        "context": r"(?:n_ctx_(?:per_)?seq += |context size too large .*?n_ctx_train=)(\d+)",
        "max_sequences": r"Operation:commit .*?Parallel:(\d+)",
        "max_batched_tokens": r"Operation:commit .*?BatchSize:(\d+)",
        "kv_cache_tokens": r"Operation:commit .*?KvSize:(\d+)",
        "kv_cache": r"Operation:commit .*?KvCacheType:(\w*)",
        "threads": r"Operation:commit .*?NumThreads:(\d+)",
    }
    # Where a model or a GPU cannot have the cache's type, it blanks it and goes on.
    synonyms = {"": "float16"}
    page_facts = {
        "api/version": {"version": "version"},
        "api/ps": {"revision": "models.0.digest"},
    }

    def recognises(self, card: ModelCard) -> bool:
        return card.get("owned_by") == "library" and ":" in card["id"]

    def objections(self, deployment: Deployment) -> Iterator[Objection]:
        if deployment.args:
            yield "args", "`ollama serve` takes no arguments; use `env`"
        for name in ("threads", "max_batched_tokens"):
            if name in deployment.settings.given() and not _is_file(deployment):
                yield f"settings.{name}", "Ollama keeps this in the model, so it needs a GGUF file"

    def launch(self, deployment: Deployment, site: Site) -> Launch:
        settings, model = deployment.settings, deployment.model or ""
        env = variables({
            "OLLAMA_NO_CLOUD": 1,
            "OLLAMA_NOPRUNE": 1,
            # By default it unloads a model after five idle minutes.
            "OLLAMA_KEEP_ALIVE": -1,
            "OLLAMA_CONTEXT_LENGTH": settings.context,
            "OLLAMA_NUM_PARALLEL": settings.max_sequences,
            "OLLAMA_KV_CACHE_TYPE": self.spelled(settings, "kv_cache"),
            # Without this it ignores the cache's type.
            "OLLAMA_FLASH_ATTENTION": settings.kv_cache and 1,
            "OLLAMA_SCHED_SPREAD": 1 if site.gpus > 1 else None,
            "OLLAMA_LLM_LIBRARY": "cpu" if settings.device == "cpu" else None,
        })  # fmt: skip
        address = {"OLLAMA_HOST": f"{site.host}:{site.port}"}
        if not _is_file(deployment):
            return Launch(arguments=["serve"], env=env, address_env=address, served_model=model)
        parameters = given({
            "num_thread": settings.threads,
            "num_batch": settings.max_batched_tokens,
            "num_gpu": _ALL_LAYERS if settings.device == "cuda" else None,
        })  # fmt: skip
        lines = [f'FROM "{model}"', *(f"PARAMETER {k} {v}" for k, v in parameters.items())]
        return Launch(
            arguments=["serve"],
            # The user's own store of models is left as it is.
            env=env | {"OLLAMA_MODELS": str(site.scratch / "models")},
            address_env=address,
            served_model=_IMPORTED_NAME,
            config={"Modelfile": "\n".join(lines) + "\n"},
            after=["create", _IMPORTED_NAME, "--file", str(site.scratch / "Modelfile")],
        )


def _is_file(deployment: Deployment) -> bool:
    return (deployment.model or "").lower().endswith(".gguf")
