"""A study's deployment, as the planner sees it."""

import re
from collections.abc import Mapping
from contextlib import suppress

from inferdyno.catalog.accelerators import accelerators_like
from inferdyno.errors import InputError
from inferdyno.planner.architecture import architecture_of
from inferdyno.planner.configs import ModelConfig
from inferdyno.planner.formats import Format, format_named
from inferdyno.planner.setup import Setup
from inferdyno.spec import Deployment


def setup_of(
    config: ModelConfig | None,
    deployment: Deployment,
    accelerator: str | None,
    count: int | None,
    parameters: Mapping[str, str] | None = None,
) -> Setup | None:
    """None where the model or the accelerator is not known. Of several kinds, the strongest."""
    chips = accelerators_like(accelerator) if accelerator else []
    if not (config and chips):
        return None
    settings, stated = deployment.settings, _stated(deployment, parameters)
    cache = _format_in(stated, r"kv.?cache(.?d?type)?") or format_named(settings.kv_cache)
    weights = _format_in(stated, r"quant\w*|weights") or format_named(settings.quantization)
    with suppress(InputError):
        model = architecture_of(config)
        plain: Format = "fp32" if settings.dtype == "float32" else "bf16"
        return Setup(
            model=model,
            accelerator=max(chips, key=lambda each: each.bandwidth_gb_s),
            tensor_parallel=count or 1,
            weights=weights or (plain if model.stored_as == "bf16" else model.stored_as),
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
    pairs = [f"{name}={value}" for name, value in (parameters or {}).items()]
    return " ".join([*deployment.command, *deployment.args, *pairs]).lower()


def _format_in(stated: str, name: str) -> Format | None:
    found = re.search(rf"(?:{name})[= ](?P<format>[a-z\d]+)", stated)
    return format_named(found["format"]) if found else None
