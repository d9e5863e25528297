"""What an engine says of its own version and settings, in its log and on its pages."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from inferdyno.engines.protocol import Engine
from inferdyno.evidence.pages import Pages
from inferdyno.records import LaunchRecord
from inferdyno.redaction import Redactor

_PAGE_TIMEOUT_S = 10.0
_LONGEST_FACT = 200
_MAY_BE_OFF = ("quantization", "speculation")
_WORDS: dict[str, bool | str] = {"True": True, "False": False, "None": "none"}


def record_facts(
    record: LaunchRecord, engine: Engine, pages: Pages, log: str, redact: Redactor
) -> None:
    found = {name: re.findall(pattern, log) for name, pattern in engine.log_facts.items()}
    found |= {name: [value] for name, value in _on_pages(engine, pages)}
    for name, values in found.items():
        texts = list(dict.fromkeys(redact(_text(value))[:_LONGEST_FACT] for value in values))
        if not texts:
            continue
        if name == "version":
            record.engine_version = texts[0]
        elif name == "revision":
            for weights in record.weights[:1]:
                weights.revision = None if weights.sha256 else texts[0]
        elif name == "kernels":
            record.kernels = texts
        elif name == "compile_s":
            record.compile_s = round(sum(map(float, values)), 2)
        else:
            # A drafter's come after the model's own.
            record.effective[name] = _neutral(engine, name, texts[0])


def _on_pages(engine: Engine, pages: Pages) -> Iterator[tuple[str, object]]:
    for path, places in engine.page_facts.items():
        try:
            page = json.loads(pages.content(path, _PAGE_TIMEOUT_S) or b"")
        except ValueError, RecursionError:
            continue
        for name, place in places.items():
            value: Any = page
            with suppress(LookupError, TypeError):
                for key in place.split("."):
                    value = value[int(key) if key.isdecimal() else key]
                if isinstance(value, str | int | float):
                    yield name, value
                elif value is None and name in _MAY_BE_OFF:
                    yield name, "none"


def _text(found: object) -> str:
    """A pattern may have several groups, as for keys and values, which mostly agree."""
    return "/".join(dict.fromkeys(found)) if isinstance(found, tuple) else str(found)


def _neutral(engine: Engine, name: str, text: str) -> bool | int | str:
    digits = text.replace(",", "")
    value = int(digits) if digits.isdecimal() else _WORDS.get(text, text)
    meanings = {own: neutral for neutral, own in engine.settings.get(name, {}).items()}
    neutral: bool | int | str = meanings.get(value, engine.synonyms.get(text, value))
    return neutral
