"""The engines that inferdyno can launch, by the name that a study uses."""

from inferdyno.engines.llama_cpp import LlamaCpp
from inferdyno.engines.protocol import Engine
from inferdyno.engines.transformers_serve import TransformersServe

ENGINES: dict[str, Engine] = {"transformers": TransformersServe(), "llama.cpp": LlamaCpp()}
DEFAULT_ENGINE = "transformers"
