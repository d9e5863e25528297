"""Keeps keys, tokens and prompts out of everything that is stored or shown."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import groupby, pairwise, takewhile
from urllib.parse import quote

MASK = "[redacted]"
# Masking "1" or "no" wherever it appears would garble a log and protect nothing.
_SHORTEST_SECRET = 4
_WORD = re.compile(r"\w+")
# Not the halves of a surrogate pair, which are no characters by themselves.
_ESCAPE = re.compile(r"\\+(?:u((?![dD][89a-fA-F])[0-9a-fA-F]{4})|u[0-9a-fA-F]{4}|[nrt])")
_SECRET_NAME = re.compile(
    r"(?:^|[-_])(?:key|auth(?:orization)?|cookie|sig(?:nature)?|pass|pat)$|.[-_]pwd$"
    r"|token$|(?:api|access|auth)[-_]?(?:keys?|tokens)$|secret|passw(?:or)?d|passphrase|credential",
    re.IGNORECASE,
)
# Wherever an engine may have found it.
_HUB_TOKEN = re.compile(r"hf_[A-Za-z0-9]{30,}")
_PASSWORD_IN_URL = re.compile(r"://[^\s/:@]*:([^\s/@]+)@")
# As in docker's --env=NAME=VALUE and -eNAME=VALUE.
VARIABLE_IN_A_FLAG = re.compile(r"(--[\w-]+(?==)|-[itq]*e)=?([\w.-]+)=(.*)", re.DOTALL)
# As Kubernetes or a shell would expand it.
_EXPANSION = re.compile(r"\$(?:\([^)]*\)|\{[^}]*\}|[A-Z_][A-Z0-9_]*\b)")
# Like a flag, it ends the values of the flag before it.
_EXPANDED = "--expanded"
# Where an engine begins to print a request, with the rest of that line. A log has no request to
# be compared with, so this goes by form.
_ECHO = re.compile(
    r"""(
        # A mapping, as Python or JSON writes one, unless it is a line of a JSON log.
        (?!^\{")\{(?=(?:[ ]|\\{1,8}n)*\\{0,8}["'])
        # A line of indented JSON.
        | ^[ ]+(?="[^"\n]*"(?::|,?$))
        # Text, or tokens, under one of the names that engines give them.
        | \b(?:prompts?|content|text|raw|messages|inputs?|input_value|key_string|\w+_ids)
          ["']?(?:=|:?[ ]|:)(?=\\{0,8}["'\[]|array\()
    ).*\n?""",
    re.VERBOSE | re.MULTILINE,
)


def names_a_secret(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def holds_a_secret(name: str, value: str) -> bool:
    return bool(secrets_in(value, name) or _HUB_TOKEN.search(value))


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
    """The values of flags such as `--api-key VALUE` and `--hf-token=VALUE`, and keys in JSON."""
    found = secrets_in(list(arguments))
    for place, argument in enumerate(arguments):
        flag, equals, value = argument.partition("=")
        if names_a_secret(flag) and (equals or flag.startswith("-")):
            # vLLM takes several keys after one flag.
            following = takewhile(lambda each: not each.startswith("--"), arguments[place + 1 :])
            found += [value] if equals else _up_to_a_short_flag(list(following))
        if variable := VARIABLE_IN_A_FLAG.fullmatch(argument):
            found += secrets_in(variable[3], variable[2])
        with suppress(ValueError, RecursionError):
            found += secrets_in(json.loads(value if flag.startswith("-") else argument))
        # A shell's script is one argument.
        if len(words := argument.split()) > 1:
            found += secrets_in_command([word.strip("\"';") for word in words])
    return found


def secrets_in_manifest(value: object) -> list[str]:
    """In Kubernetes's objects, where a field such as `key` or `secretName` holds none."""
    if isinstance(value, list | tuple):
        return [secret for each in value for secret in secrets_in_manifest(each)]
    if isinstance(value, Mapping):
        line = [value.get("command"), value.get("args")]
        words = [each for part in line if isinstance(part, list | tuple) for each in part]
        found = secrets_in_command(list(map(_unexpanded, words)))
        found += secrets_in(_unexpanded(value.get("value") or ""), str(value.get("name")))
        found += secrets_in_manifest(list(value.values()))
    else:
        found = secrets_in(_unexpanded(value)) + _HUB_TOKEN.findall(str(value))
    return [each for each in found if each and _EXPANDED not in each]


def _unexpanded(value: object) -> str:
    return _EXPANSION.sub(_EXPANDED, str(value))


def _up_to_a_short_flag(values: list[str]) -> list[str]:
    return values[:1] + list(takewhile(lambda each: not each.startswith("-"), values[1:]))


class Redactor:
    """Masks secrets as written, and as JSON or a URL would spell them."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._longest_first: list[str] = []
        # Until then a log holds no prompt, and its mappings are the engine's settings.
        self.prompts_are_sent = False
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        spellings = set(self._longest_first)
        for secret in secrets:
            if len(secret) >= _SHORTEST_SECRET:
                in_json = json.dumps(secret)[1:-1]
                spellings |= {secret, in_json, in_json.replace("/", "\\/"), quote(secret, safe="")}
        self._longest_first = sorted(spellings, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for spelling in self._longest_first:
            text = text.replace(spelling, MASK)
        return _HUB_TOKEN.sub(MASK, text)

    def without_echoes(self, log: str) -> str:
        """Most engines print a request that they refuse, or fail on."""
        return _ECHO.sub(rf"\1{MASK}\n", log) if self.prompts_are_sent else log


def without_quotes_from(private: str, message: str) -> str:
    """Masks whatever a message repeats of `private`, as validation errors do of a prompt.

    It compares pairs of words, so that quoting, escaping and line breaks make no difference.
    """
    known = f" {' '.join(_WORD.findall(_unescaped(private)))} "
    message = _unescaped(message)
    words = list(_WORD.finditer(message))
    # Some scripts have no spaces, so there one word may be a whole sentence.
    quoted = [not word[0].isascii() and word[0] in known for word in words]
    for index, (first, second) in enumerate(pairwise(words)):
        # The last word may have been cut short.
        ending = "" if second is words[-1] else " "
        if f" {first[0]} {second[0]}{ending}" in known:
            quoted[index] = quoted[index + 1] = True
    for masked, run in groupby(reversed(list(zip(quoted, words, strict=True))), lambda p: p[0]):
        if masked:
            found = [word for _, word in run]
            message = message[: found[-1].start()] + MASK + message[found[0].end() :]
    return message


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text)
