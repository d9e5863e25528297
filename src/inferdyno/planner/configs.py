"""Finding a model's config.json, and reading its keys."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from inferdyno.errors import InputError
from inferdyno.readers.rows import open_text

ModelConfig = dict[str, Any]
_MOST_CHARACTERS = 5_000_000
_LARGEST_SIZE = 10**8
# Lists of thousands of module names, and a path on its author's machine. A run stores the rest.
_UNUSED = (
    "modules_to_not_convert", "ignore", "ignored_layers", "exclude_modules", "id2label",
    "label2id", "_name_or_path",
)  # fmt: skip
# NVIDIA's checkpoints may state their quantization only here.
_MODELOPT = "hf_quant_config.json"


def find_config(model: str, revision: str | None = None, download: bool = True) -> ModelConfig:
    """`model` is a config.json, a folder that holds one, or a hub id."""
    path = Path(model).expanduser()
    if path.suffix.lower() in (".gguf", ".litertlm", ".safetensors"):
        raise InputError(f"{model}: name the model's config.json or hub id, and not its weights")
    if path.is_dir():
        path /= "config.json"
    elif not (path.exists() or path.suffix == ".json" or model.startswith((".", "/", "~"))):
        path = _from_the_hub(model, "config.json", revision, download)
        if re.search("fp[48]", model, re.IGNORECASE) and "quantization_config" not in _read(path):
            with suppress(InputError):
                _from_the_hub(model, _MODELOPT, revision, download)
    config = _read(path)
    if "model_type" not in config:
        raise InputError(f"{path}: not a model's config.json, since it has no model_type")
    if path.name == "config.json" and (beside := path.with_name(_MODELOPT)).is_file():
        return {"quantization_config": _read(beside).get("quantization")} | config
    return config


def _read(path: Path) -> ModelConfig:
    with open_text(path) as file:
        text = file.read(_MOST_CHARACTERS + 1)
    if len(text) > _MOST_CHARACTERS:
        raise InputError(f"{path}: over {_MOST_CHARACTERS:,} characters, which no config.json is")
    try:
        config = json.loads(text, object_hook=_without_unused, parse_constant=str)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not JSON: {error}") from None
    return config if isinstance(config, dict) else {}


class Keys:
    """Those of one config, over the defaults that a hub's files leave out."""

    def __init__(self, config: ModelConfig, defaults: ModelConfig) -> None:
        self._values = defaults | config

    def get(self, name: str) -> Any:
        return self._values.get(name)

    def size(self, *names: str, otherwise: int | None = None) -> int:
        """The first that is set."""
        for name in names:
            if not (value := self._values.get(name)):
                continue
            if type(value) not in (int, float) or not 0 < value <= _LARGEST_SIZE or value % 1:
                raise InputError(f"its {name} must be a whole number, and is {value!r:.40}")
            return int(value)
        if otherwise is None:
            raise InputError(f"its config has no {names[0]}")
        return otherwise


def _without_unused(fields: ModelConfig) -> ModelConfig:
    return {name: value for name, value in fields.items() if name not in _UNUSED}


def _from_the_hub(model: str, file: str, revision: str | None, download: bool) -> Path:
    import huggingface_hub

    try:
        cached = huggingface_hub.try_to_load_from_cache(model, file, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        if not download:
            raise InputError(f"{model} has not been downloaded")
        return Path(huggingface_hub.hf_hub_download(model, file, revision=revision))
    except Exception as error:  # The hub's errors and its HTTP library's share no base.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{model}: no such file, and the hub gave no config.json ({reason:.200}). A gated"
            " model needs HF_TOKEN; or name a copy of its config.json"
        ) from None
