"""Finding the answer in what a model wrote."""

import json
import re
import unicodedata
from typing import Any, NamedTuple

import msgspec

# How models end their reasoning, where no parser on the server has taken it out.
_REASONING_ENDS = (
    "</think>", "</thinking>", "</reasoning>", "[/THINK]", "<channel|>",
    "<|channel|>final<|message|>",
)  # fmt: skip
_REASONING_STARTS = ("<think>", "<thinking>", "<reasoning>", "[THINK]", "<|channel")
# Not "check that the answer is right: ...".
_STATED = re.compile(
    r'answer[ *_"]{0,9}(?:is\b(?![a-z ]{3,30}:)[\s*_]{0,9}[:=]?|[:=\uff1a]|(?=\n))|<answer>',
    re.IGNORECASE,
)
# What may stand before "Answer" where that opens a line, a sentence or a JSON member.
_HEADS = re.compile(r'(?:^|[\n.!{,])[\s#*_"]*(?:(?:the|my|final|correct) ){0,2}$', re.IGNORECASE)
_BRACKET = re.compile(r"[{[]")
_OPENS_JSON = re.compile(r'[{[]\s*["{[]')
_MOST_BRACKETS_TRIED = 50
_decode_prefix = json.JSONDecoder().raw_decode
_FENCED = re.compile(r"```\w*(.*?)```", re.DOTALL)
_DECORATION = " \t\r\n*_`\"'\u2018\u2019\u201c\u201d"
NO_JSON: Any = object()


class Statement(NamedTuple):
    place: int
    passage: str
    # It follows a heading such as "Answer:", and not those words within a sentence.
    headed: bool


def without_reasoning(text: str) -> str:
    answer = text
    for end in _REASONING_ENDS:
        answer = answer.rpartition(end)[2]
    if not (answer := answer.strip()):  # Some give the answer first.
        return text[
            : min((text.find(s) for s in _REASONING_STARTS if s in text), default=0)
        ].strip()
    return "" if answer.startswith(_REASONING_STARTS) else answer


def stated_answers(text: str) -> list[Statement]:
    """Each place where it says "Answer:" or "the answer is", with the line that follows."""
    statements = []
    for found in _STATED.finditer(text):
        said, place = found[0].lower(), found.start()
        heads = _HEADS.search(text, max(0, place - 30), place)
        headed = said == "<answer>" or bool(heads and "is" not in said)
        line = text[found.end() : found.end() + 400].lstrip(" \t\r\n*_").split("\n")[0]
        if headed or said.strip(' *_"') != "answer":
            statements.append(Statement(place, line.partition("</answer>")[0], headed))
    return statements


def plain(text: str) -> str:
    """Without letter case, spacing, quotes, emphasis or a closing full stop."""
    words = " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split())
    return re.sub(r"[.。]$", "", words.strip(_DECORATION)).strip(_DECORATION) or words


def strict_json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except ValueError, RecursionError, msgspec.MsgspecError:
        return NO_JSON


def json_in(text: str) -> Any:
    """The whole text, its last fenced block, or the longest value in it; else NO_JSON."""
    for candidate in (text, *reversed(_FENCED.findall(text))):
        if (value := strict_json(candidate)) is not NO_JSON:
            return value
    longest, end = "", 0
    for _ in range(_MOST_BRACKETS_TRIED):
        if not (bracket := _BRACKET.search(text, end)):
            break
        try:
            end = _decode_prefix(text, bracket.start())[1]
            longest = max(longest, text[bracket.start() : end], key=len)
        except ValueError, RecursionError:
            # A part of broken JSON is not its value.
            if _OPENS_JSON.match(text, bracket.start()):
                return NO_JSON
            end = bracket.end()
    return strict_json(longest)


def same_json(first: Any, second: Any) -> bool:
    """As `==`, but true is not 1."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(same_json(first[k], second[k]) for k in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(same_json, first, second, strict=True))
    return bool(first == second) and isinstance(first, bool) == isinstance(second, bool)
