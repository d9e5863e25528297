"""The engines that inferdyno can launch, by the name that a study uses."""

from inferdyno.engines.builtin import Builtin
from inferdyno.engines.custom import Custom
from inferdyno.engines.litert_lm import LiteRtLm
from inferdyno.engines.llama_cpp import LlamaCpp
from inferdyno.engines.llama_cpp_python import LlamaCppPython
from inferdyno.engines.mistral_rs import MistralRs
from inferdyno.engines.ollama import Ollama
from inferdyno.engines.protocol import Engine, ModelCard
from inferdyno.engines.ray_serve import RayServe
from inferdyno.engines.sglang import Sglang
from inferdyno.engines.transformers_serve import TransformersServe
from inferdyno.engines.vllm import Vllm

_KINDS: tuple[type[Engine], ...] = (
    Builtin, Vllm, RayServe, Sglang, LlamaCpp, MistralRs, LiteRtLm, TransformersServe,
    LlamaCppPython, Ollama, Custom,
)  # fmt: skip
ENGINES: dict[str, Engine] = {kind.name: kind() for kind in _KINDS}
DEFAULT_ENGINE = Builtin.name
# What a server is taken for until it is recognised.
UNKNOWN = ENGINES[Custom.name]


def recognise(cards: list[ModelCard]) -> Engine:
    known = (engine for engine in ENGINES.values() for card in cards if engine.recognises(card))
    return next(known, UNKNOWN)
