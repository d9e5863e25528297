"""Google's `litert-lm serve`."""

import json
from collections.abc import Iterator

from inferdyno.engines.dialect import Dialect
from inferdyno.engines.protocol import (
    ALWAYS_OFF,
    ANY,
    Engine,
    Launch,
    ModelCard,
    Objection,
    Site,
    flags,
    given,
)
from inferdyno.spec import Deployment

_IMPORTED_NAME = "model"


class LiteRtLm(Engine):
    name = "litert-lm"
    program = "litert-lm"
    package = "litert-lm"
    install_hint = "install litert-lm, and name its environment as `environment`"
    models = (".litertlm",)
    settings = {
        "device": {"cpu": "cpu", "cuda": "gpu"},
        "dtype": {"float32": "fp32", "float16": "fp16"},
        "prefix_caching": ALWAYS_OFF,
        "continuous_batching": ALWAYS_OFF,
        "speculation": {"mtp": True},
        "max_sequences": {1: 1},
        **dict.fromkeys(("context", "threads"), ANY),
    }
    variable_prefixes = ("LITERT_",)
    # It reaches a GPU through Vulkan.
    keeps_to_its_gpus = False

    dialect = Dialect(name="litert-lm", chat_length_fields=("max_completion_tokens",))
    cannot = {
        "fixed_length": "LiteRT-LM cannot force an answer's length; use max_output_tokens",
        "completions": "LiteRT-LM has only the chat API",
    }
    health_path = "v1/models"

    def recognises(self, card: ModelCard) -> bool:
        return card.get("owned_by") == "litert-lm"

    def objections(self, deployment: Deployment) -> Iterator[Objection]:
        speculation = deployment.settings.speculation
        if speculation and (speculation.draft or speculation.tokens):
            yield "settings.speculation", "LiteRT-LM's drafter is in its file: write {method: mtp}"

    def launch(self, deployment: Deployment, site: Site) -> Launch:
        settings = deployment.settings
        config = given({
            "backend": self.spelled(settings, "device") or ("gpu" if site.gpus else "cpu"),
            "activation_data_type": self.spelled(settings, "dtype"),
            "speculative_decoding": bool(settings.speculation),
            "max_num_tokens": settings.context,
            "cpu_thread_count": settings.threads,
        })  # fmt: skip
        arguments = flags({"--host": site.host, "--port": site.port})
        return Launch(
            arguments=["serve", *arguments, *deployment.args],
            env={"LITERT_LM_DIR": str(site.scratch)},
            served_model=_IMPORTED_NAME,
            config={"config.json": json.dumps({"default": config})},
            before=["import", deployment.model or "", _IMPORTED_NAME],
        )
