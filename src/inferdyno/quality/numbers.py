"""The final number of an answer, in any of the forms that models write."""

import math
import re
from dataclasses import dataclass

from inferdyno.quality.answer_text import Statement, stated_answers
from inferdyno.quality.numerals import (
    IN_WORDS,
    NUMBER,
    Readings,
    readings_in_words,
    readings_of,
    untypeset,
)

# Not "#### 1. Add them up", which is a heading.
_HASHES = re.compile(r"#### *([\s*\\$(-]{0,9}\d(?!\d*[.):] +[A-Za-z*]).*)")
_BOXED = re.compile(r"\\(?:boxed|fbox)\{((?:[^{}]|\{[^{}]*\})*)")
_BOLD = re.compile(r"(?<!\d)\*\*(?!step )([^*]*\d[^*:]*)\*\*(?!:)", re.IGNORECASE)
_OPENING = re.compile(r"[\s(\"~≈]*(?:(?:about|approximately|therefore|just|indeed|[a-z] ?=) ?)?")
_MONEY = re.compile(r"-?[$€£¥₹]\s?\d.*")
# After these a number is one of the question's: "after 3 weeks", "each of the 4".
_GIVEN = re.compile(r"\b(?:after|for|in|of|the|from|over|per|at|on|each|with|by|all) $")
_END_OF_CLAUSE = re.compile(r"\.\s|[;(]|, | because | since ")


@dataclass(frozen=True)
class FinalNumber:
    readings: Readings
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
        if bold and (readings := _stated_number(untypeset(bold[-1]))):
            return FinalNumber(readings, False)
        if found := list(NUMBER.finditer(untypeset(line[-400:]))):
            return FinalNumber(readings_of(found[-1]), False)
    bare = untypeset(text).strip(" .")
    words = IN_WORDS.match(bare)
    alone = words and bare[words.end() :] in ("", " dozen")
    return FinalNumber(readings_in_words(words), False) if words and alone else None


def only_number(text: str) -> float | None:
    """For a label, which must be one number and at most a unit."""
    bare = untypeset(text).strip()
    found = NUMBER.match(bare)
    # Not 7-, nor 3-Apr, which a spreadsheet made of 3/4.
    return readings_of(found)[0] if found and not re.search(r"\d|^-", bare[found.end() :]) else None


def _number_in(statement: Statement, text: str) -> Readings:
    """Within a sentence, "the answer is" marks only a number that follows at once."""
    passage, bare = statement.passage, untypeset(statement.passage)
    start = opening.end() if (opening := _OPENING.match(bare)) else 0
    if NUMBER.match(bare, start) or IN_WORDS.match(bare.removeprefix("negative "), start):
        says_is = "is" in text[statement.place : statement.place + 12].lower()
        # As in "checking the answer: 16 - 7 = 9", and "to get the answer: 1. Add".
        is_working = "=" in bare or re.match(r"\d\. \S", bare)
        return _stated_number(bare) if statement.headed or says_is or not is_working else ()
    if not statement.headed:
        return ()
    sentence = passage.split(". ")[0]
    if "=" not in sentence:
        for singled_out in (*_BOLD.findall(f"{sentence}**")[:1], *_MONEY.findall(sentence)):
            return _stated_number(untypeset(singled_out))
        found = list(NUMBER.finditer(sentence := untypeset(sentence)))
        new = [each for each in found if not _GIVEN.search(sentence, 0, each.start())]
        for each in new[:1] or found[-1:]:
            return readings_of(each)
    return _stated_number(bare)


def _stated_number(passage: str) -> Readings:
    """In "3 x 6 = 18" it is the last, and in "18 dollars for 9 eggs" the first."""
    clause = _END_OF_CLAUSE.split(passage, 1)[0]
    for part in (clause.rpartition("=")[2], passage.rpartition("=")[2], passage):
        if found := NUMBER.search(part):
            # As in "18 = 3 x 6".
            result = NUMBER.fullmatch(clause.partition("=")[0].strip())
            return readings_of(result if result and math.isnan(readings_of(found)[0]) else found)
    words = IN_WORDS.search(clause)
    return readings_in_words(words) if words else ()
