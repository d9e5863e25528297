"""Keeps keys and tokens out of everything that is stored or shown."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, pairwise
from urllib.parse import quote

MASK = "[redacted]"
# Masking "1" or "no" wherever it appears would garble a log and protect nothing.
_SHORTEST_SECRET = 4
_SHORTEST_QUOTE = 16
_SECRET_NAME = re.compile(
    r"(?:^|[-_])(?:(?:api|access)?(?:key|token)|auth(?:orization)?|cookie|sig(?:nature)?)$"
    r"|secret|passw(?:or)?d|credential",
    re.IGNORECASE,
)
_PASSWORD_IN_URL = re.compile(r"://[^\s/:@]*:([^\s/@]+)@")


def names_a_secret(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def secrets_in(value: object, name: str = "") -> list[str]:
    """Text under a secret's name, and the passwords in URLs, at any depth."""
    if isinstance(value, Mapping):
        return [secret for key, each in value.items() for secret in secrets_in(each, str(key))]
    if isinstance(value, list | tuple):
        return [secret for each in value for secret in secrets_in(each, name)]
    if not isinstance(value, str):
        return []
    return [value] if names_a_secret(name) else _PASSWORD_IN_URL.findall(value)


def secrets_in_command(arguments: Sequence[str]) -> list[str]:
    """The values of flags such as `--api-key VALUE` and `--hf-token=VALUE`."""
    found = secrets_in(list(arguments))
    for argument, following in pairwise([*arguments, ""]):
        flag, equals, value = argument.partition("=")
        if flag.startswith("-") and names_a_secret(flag):
            found.append(value if equals else following)
    return [secret for secret in found if not secret.startswith("--")]


class Redactor:
    """Masks secrets as written, and as JSON or a URL would spell them."""

    def __init__(self, secrets: Iterable[str]) -> None:
        spellings = set()
        for secret in secrets:
            if len(secret) >= _SHORTEST_SECRET:
                in_json = json.dumps(secret)[1:-1]
                spellings |= {secret, in_json, in_json.replace("/", "\\/"), quote(secret, safe="")}
        self._longest_first = sorted(spellings, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for spelling in self._longest_first:
            text = text.replace(spelling, MASK)
        return text


def without_quotes_from(private: str, message: str) -> str:
    """Masks whatever a message repeats of `private`, as validation errors do of a prompt."""
    size = min(_SHORTEST_QUOTE, len(private))
    hidden = [False] * len(message)
    for start in range(len(message) - size + 1) if size >= _SHORTEST_SECRET else ():
        if message[start : start + size] in private:
            hidden[start : start + size] = [True] * size
    runs = groupby(zip(hidden, message, strict=True), key=lambda pair: pair[0])
    return "".join(MASK if masked else "".join(c for _, c in run) for masked, run in runs)
