"""The final number of an answer, in any of the forms that models write."""

import math
import re
from dataclasses import dataclass

from inferdyno.quality.answer_text import Statement, stated_answers

_UNITS = (
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven",
    "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen",
)  # fmt: skip
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_WORDS = {word: n for n, word in enumerate(_UNITS)} | {w: 20 + 10 * n for n, w in enumerate(_TENS)}
_SCALES = {"hundred": 1e2, "thousand": 1e3, "k": 1e3, "million": 1e6, "billion": 1e9}
_IN_WORDS = re.compile(
    rf"\b(?:(?:{'|'.join([*_WORDS, 'hundred', 'thousand', 'million'])})\b(?: and |[ -])?)+"
)
_NUMBER = re.compile(
    r"(?P<minus>(?<![\w)%])-|negative |minus )?(?<![\w.^])"
    r"(?P<digits>\d{1,3}(?:,\d\d){0,4}(?:,\d{3}){1,6}(?!\d)(?:\.\d+)?"
    r"|\d{1,3}(?: \d{3}){1,6}(?![\d/])(?:\.\d+)?"
    r"|\d+(?:\.\d+)?(?:e[-+]?\d{1,3})?|\.\d+)"
    r"(?: (?P<over>\d+)/(?P<under>\d+)| ?/ ?(?P<divisor>\d+))?"
    rf"(?: ?(?P<scale>{'|'.join(_SCALES)})\b)?"
)
_FRACTION = re.compile(r"(\d)? ?\\[dt]?frac(\{[^{}]*\}|\d)(\{[^{}]*\}|\d)")
_POWER_OF_TEN = re.compile(r" ?(?:\\times|[x\xd7]) ?10\^\{?(-?\d+)\}?")
_TYPESETTING = re.compile(
    r"\b(?:us|ca|au?)\\?\$|\\[,!]|\\[a-z]+|[\\{}*_$€£¥₹]|\b(?:usd|eur|gbp|inr|rs)\.?(?=\d)"
)
_SPELLINGS = str.maketrans(
    {"\u2212": "-", "\u2013": "-", "\xa0": " ", "\u202f": " ", "\u2009": " "}
    | {"½": " 1/2", "¼": " 1/4", "¾": " 3/4"}
)
# Not "#### 1. Add them up", which is a heading.
_HASHES = re.compile(r"#### *([\s*\\$(-]{0,9}\d(?!\d*[.):] +[A-Za-z*]).*)")
_BOXED = re.compile(r"\\(?:boxed|fbox)\{((?:[^{}]|\{[^{}]*\})*)")
_BOLD = re.compile(r"\*\*(?!step )([^*]*\d[^*:]*)\*\*(?!:)", re.IGNORECASE)
_OPENING = re.compile(r"[\s(\"~≈]*(?:(?:about|approximately|therefore|just|indeed|[a-z] ?=) ?)?")
_MONEY = re.compile(r"-?[$€£¥₹]\s?\d.*")
# After these a number is one of the question's: "after 3 weeks", "each of the 4".
_GIVEN = re.compile(r"\b(?:after|for|in|of|the|from|over|per|at|on|each|with|by|all) $")
_END_OF_CLAUSE = re.compile(r"\.\s|[;(]|, | because | since ")


@dataclass(frozen=True)
class FinalNumber:
    # "1.5 million" may answer a question that asked for millions, so it has two.
    readings: tuple[float, ...]
    # It stood after "Answer:" or "####", or in a box.
    marked: bool


def final_number(text: str) -> FinalNumber | None:
    """The last one that is marked as the answer; else the last in bold, or of all."""
    marked = stated_answers(text)
    marked += [
        Statement(m.start(), m[1], True) for p in (_HASHES, _BOXED) for m in p.finditer(text)
    ]
    for statement in sorted(marked, reverse=True):
        if readings := _number_in(statement, text):
            return FinalNumber(readings, True)
    for line in reversed(text.splitlines()):
        bold = _BOLD.findall(line)
        if bold and (readings := _stated_number(_bare(bold[-1]))):
            return FinalNumber(readings, False)
        if found := list(_NUMBER.finditer(_bare(line[-400:]))):
            return FinalNumber(_readings(found[-1]), False)
    whole = _IN_WORDS.fullmatch(_bare(text).strip(" ."))
    return FinalNumber((_from_words(whole[0]),), False) if whole else None


def only_number(text: str) -> float | None:
    """For a label, which must be one number and at most a unit."""
    bare = _bare(text).strip()
    found = _NUMBER.match(bare)
    # Not 7-, nor 3-Apr, which a spreadsheet made of 3/4.
    return _readings(found)[0] if found and not re.search(r"\d|^-", bare[found.end() :]) else None


def _number_in(statement: Statement, text: str) -> tuple[float, ...]:
    """Within a sentence, "the answer is" marks only a number that follows at once."""
    passage, bare = statement.passage, _bare(statement.passage)
    start = opening.end() if (opening := _OPENING.match(bare)) else 0
    if _NUMBER.match(bare, start) or _IN_WORDS.match(bare.removeprefix("negative "), start):
        says_is = "is" in text[statement.place : statement.place + 12].lower()
        # As in "checking the answer: 16 - 7 = 9", and "to get the answer: 1. Add".
        is_working = "=" in bare or re.match(r"\d\. \S", bare)
        return _stated_number(bare) if statement.headed or says_is or not is_working else ()
    if not statement.headed:
        return ()
    sentence = passage.split(". ")[0]
    if "=" not in sentence:
        for singled_out in (*_BOLD.findall(f"{sentence}**")[:1], *_MONEY.findall(sentence)):
            return _stated_number(_bare(singled_out))
        found = list(_NUMBER.finditer(sentence := _bare(sentence)))
        new = [each for each in found if not _GIVEN.search(sentence, 0, each.start())]
        for each in new[:1] or found[-1:]:
            return _readings(each)
    return _stated_number(bare)


def _bare(text: str) -> str:
    text = text.lower().translate(_SPELLINGS)
    text = _POWER_OF_TEN.sub(r"e\1", _FRACTION.sub(_as_slash, text))
    return _TYPESETTING.sub("", text.replace("\\ ", " "))


def _as_slash(fraction: re.Match[str]) -> str:
    whole, over, under = fraction.groups()
    return f"{whole} {over}/{under}" if whole else fraction[0].split("\\")[0] + f"{over}/{under}"


def _stated_number(passage: str) -> tuple[float, ...]:
    """In "3 x 6 = 18" it is the last, and in "18 dollars for 9 eggs" the first."""
    clause = _END_OF_CLAUSE.split(passage, 1)[0]
    for part in (clause.rpartition("=")[2], passage.rpartition("=")[2], passage):
        if found := _NUMBER.search(part):
            return _readings(found)
    words = _IN_WORDS.search(clause)
    sign = -1 if words and clause[: words.start()].endswith(("negative ", "minus ")) else 1
    return (sign * _from_words(words[0]),) if words else ()


def _readings(found: re.Match[str]) -> tuple[float, ...]:
    value = float(found["digits"].replace(",", "").replace(" ", ""))
    if found["under"] and float(found["under"]):
        value += float(found["over"]) / float(found["under"])
    elif found["divisor"]:
        value /= float(found["divisor"]) or math.nan
    value = -value if found["minus"] else value
    return (value * _SCALES[found["scale"]], value) if found["scale"] else (value,)


def _from_words(words: str) -> float:
    total = group = 0.0
    for word in re.findall(r"[a-z]+", words):
        if word == "hundred":
            group = (group or 1) * 100
        elif word in _SCALES:
            total, group = total + (group or 1) * _SCALES[word], 0
        else:
            group += _WORDS.get(word, 0)
    return total + group
