"""A study's deployment, as the planner sees it."""

import re
from collections.abc import Mapping
from contextlib import suppress

from inferdyno.catalog.accelerators import accelerators_like
from inferdyno.errors import InputError
from inferdyno.planner.architecture import architecture_of
from inferdyno.planner.configs import ModelConfig
from inferdyno.planner.formats import BYTES, Format, format_named
from inferdyno.planner.setup import Setup
from inferdyno.spec import Deployment

_WEIGHTS = r"quant\w*|weights|precision|(?<![\w-])dtype"
_UNSET = ("none", "null", "auto", "no", "off", "false")
# The config then says little of what each accelerator holds.
_HELD_OTHERWISE = r"gguf|cpu.?offload.?gb|(data|pipeline).parallel|(^| )--?[dp]p\b"


def setup_of(
    config: ModelConfig | None,
    deployment: Deployment,
    accelerator: str | None,
    count: int | None,
    parameters: Mapping[str, str] | None = None,
) -> Setup | None:
    """None where the model, how it is held, or the chip is not known. Of several, the strongest."""
    chips = accelerators_like(accelerator) if accelerator else []
    settings, stated = deployment.settings, _stated(deployment, parameters)
    unusual = re.search(_HELD_OTHERWISE, f"{stated} {deployment.model}".lower())
    if not (config and chips) or unusual:
        return None
    cache = _narrowest(_values(stated, r"kv.?cache(?:.?d?type)?")) or format_named(
        settings.kv_cache
    )
    named = _values(stated, _WEIGHTS)
    weights = _narrowest(named) or format_named(settings.quantization)
    with suppress(InputError):
        model = architecture_of(config)
        if model.stored_as != "bf16":
            # An engine's `gptq` names a kernel, and the checkpoint says how many bits it has.
            weights = model.stored_as
        elif not all(_narrowest([each]) for each in named):
            return None
        plain: Format = "fp32" if settings.dtype == "float32" else "bf16"
        return Setup(
            model=model,
            accelerator=max(chips, key=lambda each: each.bandwidth_gb_s),
            tensor_parallel=settings.tensor_parallel or count or 1,
            weights=weights or plain,
            kv_cache=cache or plain,
            memory_share=settings.memory_share or 0.9,
            max_sequences=settings.max_sequences,
            max_batched_tokens=settings.max_batched_tokens,
        )
    return None


def speculates(deployment: Deployment, parameters: Mapping[str, str] | None = None) -> bool:
    stated = _stated(deployment, parameters)
    return bool(deployment.settings.speculation or re.search("specul|draft", stated))


def _stated(deployment: Deployment, parameters: Mapping[str, str] | None) -> str:
    """Raw arguments, and an import's parameters, can set what the neutral settings do."""
    pairs = [
        f"{name}={value}"
        for name, value in (parameters or {}).items()
        if value.lower() not in _UNSET
    ]
    return " ".join([*deployment.command, *deployment.args, *pairs]).lower()


def _values(stated: str, name: str) -> list[str]:
    return [each for each in re.findall(rf"(?:{name})[= ](\w[\w-]*)", stated) if each not in _UNSET]


def _narrowest(values: list[str]) -> Format | None:
    """A value may say more, as `awq_marlin` and `qat-w4a16` do."""
    words = (word for each in values for word in (each, *re.split("[_-]", each)))
    return min(filter(None, map(format_named, words)), key=BYTES.__getitem__, default=None)
