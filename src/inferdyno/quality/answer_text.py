"""Finding the answer in what a model wrote."""

import re
import unicodedata
from typing import Any

import msgspec

# How models end their reasoning, where no parser on the server has taken it out.
_REASONING_ENDS = (
    "</think>", "</thinking>", "</reasoning>", "[/THINK]", "<channel|>",
    "<|channel|>final<|message|>",
)  # fmt: skip
_REASONING_STARTS = ("<think>", "<thinking>", "<reasoning>", "[THINK]", "<|channel")
# Not "check that the answer is right: ...".
_STATED = re.compile(
    r'answer[\s*_"]{0,9}(?:is\b(?![a-z ]{3,30}:)[\s*_]{0,9}[:=]?|[:=\uff1a])|<answer>',
    re.IGNORECASE,
)
_FENCED = re.compile(r"```\w*(.*?)```", re.DOTALL)
_DECORATION = " \t\r\n*_`\"'\u2018\u2019\u201c\u201d"
NO_JSON: Any = object()


def without_reasoning(text: str) -> str:
    for end in _REASONING_ENDS:
        text = text.rpartition(end)[2]
    text = text.strip()
    return "" if text.startswith(_REASONING_STARTS) else text


def stated_answers(text: str) -> list[tuple[int, str]]:
    """Each place where it says "Answer:" or "the answer is", with the line that follows."""
    return [
        (found.start(), text[found.end() : found.end() + 400].lstrip(" \t\r\n*_").split("\n")[0])
        for found in _STATED.finditer(text)
    ]


def plain(text: str) -> str:
    """Without letter case, spacing, quotes, emphasis or a closing full stop."""
    words = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return words.strip(_DECORATION).removesuffix(".").strip(_DECORATION) or words


def json_in(text: str) -> Any:
    """The whole text, its last fenced block, or its outermost brackets; else NO_JSON."""
    candidates = [text, *reversed(_FENCED.findall(text))]
    starts = [place for opening in "{[" if (place := text.find(opening)) >= 0]
    if starts:
        candidates.append(text[min(starts) : max(text.rfind("}"), text.rfind("]")) + 1])
    for candidate in candidates:
        try:
            return msgspec.json.decode(candidate)
        except (ValueError, RecursionError, msgspec.MsgspecError):
            continue
    return NO_JSON


def same_json(first: Any, second: Any) -> bool:
    """As `==`, but true is not 1."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(same_json(first[k], second[k]) for k in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(same_json, first, second))
    return bool(first == second) and isinstance(first, bool) == isinstance(second, bool)
