"""Environment variables that a study refers to, and the form of them that is safe to store."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from inferdyno.errors import InputError
from inferdyno.redaction import MASK, Redactor, names_a_secret

REFERENCE = re.compile(r"\$\{(\w+)\}")


def expand_variables(values: dict[str, str]) -> dict[str, str]:
    def value_of(reference: re.Match[str]) -> str:
        if reference[1] not in os.environ:
            raise InputError(f"the variable {reference[1]} is not set")
        return os.environ[reference[1]]

    return {name: REFERENCE.sub(value_of, value) for name, value in values.items()}


def saved_hub_token(env: Mapping[str, str]) -> list[str]:
    """Where `hf auth login` puts it. Asking the hub's library would cost its import."""
    cache = Path(env.get("XDG_CACHE_HOME", "~/.cache"))
    path = env.get("HF_TOKEN_PATH") or Path(env.get("HF_HOME", cache / "huggingface"), "token")
    try:
        return Path(path).expanduser().read_text().split()
    except OSError, ValueError, RuntimeError:
        return []


def masked_variables(variables: dict[str, str], redact: Redactor) -> dict[str, str]:
    return {k: MASK if names_a_secret(k) else redact(v) for k, v in sorted(variables.items())}
