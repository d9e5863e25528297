"""A study that measures the planner's best few."""

from pathlib import Path
from typing import Any

from inferdyno.errors import InputError
from inferdyno.planner.architecture import Architecture
from inferdyno.planner.prediction import Prediction
from inferdyno.spec import Settings, Slo
from inferdyno.yaml_text import to_yaml

_BEST_FEW = 3
# For the chat template, and for prompts that come out a little long.
_SPARE_TOKENS = 256


def write_draft(
    path: Path,
    model: str,
    shape: Architecture,
    ranked: list[Prediction],
    settings: Settings,
    slo: Slo,
    prices: str | Path | None,
) -> None:
    best, first, given = ranked[:_BEST_FEW], ranked[0], settings.given()
    stored_as, tokens = shape.stored_as, first.input_tokens + first.output_tokens + _SPARE_TOKENS
    if first.weights != stored_as and (first.weights, stored_as) != ("fp8", "bf16"):
        raise InputError(
            f"--write-study: vLLM cannot make {first.weights} weights while it loads; name a"
            " checkpoint that is stored so"
        )
    # vLLM does not start with more than the model allows.
    given["context"] = min(tokens, shape.context or tokens)
    given |= {"quantization": "fp8"} if first.weights != stored_as else {}
    given |= {"kv_cache": "fp8"} if first.kv_cache == "fp8" else {}
    heading = "# The planner's best few. To run them elsewhere than here, add a `target`.\n"
    local = Path(model).expanduser().absolute()
    name = str(local.parent if local.name == "config.json" else local) if local.exists() else model
    if local.is_file() and local.name != "config.json":
        name = local.stem.replace("--", "/")
        heading += "# `model` is a guess from the config's file name: write the hub id or folder.\n"
    # Each prediction may be off, so the sweep reaches to either side of it.
    levels = sorted({max(1, p.concurrency * n // 2) for p in best for n in (1, 2, 3)})
    study = {
        "model": name,
        "slo": {target: f"{seconds * 1e3:g}ms" for target, seconds in slo.items()},
        "cost": {"prices": str(Path(prices).absolute())} if prices else None,
        "workloads": {
            "planned": {"input_tokens": first.input_tokens, "output_tokens": first.output_tokens}
        },
        "loads": {"search": "concurrency", "search_limit": 2 * levels[-1]}
        if slo
        else {"concurrency": levels},
        "deployments": {
            f"{p.accelerator}-x{p.tensor_parallel}": {
                "engine": "vllm",
                "hardware": _hardware(p),
                "settings": given,
            }
            for p in best
        },
    }
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(heading + to_yaml([{k: v for k, v in study.items() if v}]))
    except OSError as error:
        raise InputError(f"--write-study: {path}: {error.strerror}") from None


def _hardware(of: Prediction) -> dict[str, Any]:
    instance = {"instance": of.tariff.instance.name} if of.tariff else {}
    return instance | {"accelerator": of.accelerator, "accelerators": of.tensor_parallel}
