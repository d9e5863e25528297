"""What a written number is worth. One that is only a part of something more is worth NaN."""

import math
import re
import unicodedata

# "1.5 million" may answer a question that asked for millions, so it has two.
Readings = tuple[float, ...]

_UNITS = (
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven",
    "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen",
)  # fmt: skip
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_WORDS = {word: n for n, word in enumerate(_UNITS)} | {w: 20 + 10 * n for n, w in enumerate(_TENS)}
_ARTICLES = {"half a": 0.5, "a": 1}
_LARGE = {"hundred": 1e2, "thousand": 1e3, "million": 1e6, "billion": 1e9, "trillion": 1e12}
_SCALES = _LARGE | {"dozen": 12, "k": 1e3, "lakh": 1e5, "crore": 1e7, "bn": 1e9}
_SCALE = re.compile("|".join(_SCALES))
_WORD = re.compile(rf"(?:{'|'.join([*_WORDS, *_LARGE])})\b|(?:half )?a(?= (?:{_SCALE.pattern})\b)")
IN_WORDS = re.compile(rf"\b(?:{_WORD.pattern})(?:(?: and |[ -])(?:{_WORD.pattern}))*")
NUMBER = re.compile(
    r"(?P<minus>(?<![\w)%])-|negative |minus )?(?<![\w.^])"
    r"(?P<digits>\d{1,3}(?:,\d\d){0,4}(?:,\d{3}){1,6}(?!\d)(?:\.\d+)?"
    r"|\d{1,3}(?: \d{3}){1,6}(?![\d/])(?:\.\d+)?"
    r"|\d+(?:\.\d+)?(?:e[-+]?\d{1,3})?|\.\d+)"
    r"(?: (?P<over>\d+)/(?P<under>\d+)| ?/ ?(?P<divisor>\d+(?:\.\d+)?)"
    r"| ?\^ ?(?P<power>-?\d+(?:\.\d+)?)\b|(?P<half> and a half\b))?"
    rf"(?P<scales>(?: ?(?:{_SCALE.pattern})s?\b){{0,3}})"
)

# What makes one thing of two numbers: a sum, a range, a time, a list, or a length in two units.
_JOINT = (
    r"(?:\)* ?[-+x\xd7\xf7\xb1/^] ?\(*|[.,]|:(?!00)"
    r"| (?:hours?|minutes?|dollars?|feet|foot|million|thousand)(?: and)? )"
)
_BEGUN = re.compile(rf"(?:[\dπ]{_JOINT}|√[^\s=]*|√ )$")
_GOES_ON = re.compile(
    rf"{_JOINT}[\d√π]| ?[√π]| to \d|(?<=llion|usand) \d|\)* ?\^(?!st|nd|rd|th|o\b)"
    r"| (?:squared|cubed|factorial)\b(?! [a-z])"
)
# Not "0.5 or 50%", which says one thing twice.
_HEDGE = re.compile(r"(?<![\d.,/])(\d+) or (?!\1\b)\d+(?![\d%/]|[.,]\d)")
_GOES_ON_IN_WORDS = re.compile(
    r" point |[ -](?:half|third|quarter|(?:four|fif|six|seven|eigh|nin|ten)th)s?\b"
)

_SUPERSCRIPT = re.compile(r"(?<=[\d)])[⁻⁰¹²³⁴-⁹]+")
_SPELLINGS = str.maketrans(
    {"\u2212": "-", "\u2013": "-", "\xa0": " ", "\u202f": " ", "\u2009": " ", "·": "\xd7"}
    | {c: " " + unicodedata.normalize("NFKC", c).replace("\u2044", "/") for c in "½⅓⅔¼¾⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"}
)
_FRACTION = re.compile(r"(\d)? ?\\[dt]?frac(\{[^{}]*\}|\d)(\{[^{}]*\}|\d)")
# In this order. Every function becomes a root, since none of them is worked out.
_SIGNS = [
    (re.compile(written), sign)
    for written, sign in (
        (r"\^\{?\\circ", "°"),
        (r"(?<=\d)( ?)\*\*\1(?=\d)", "^"),
        (r"\\(?:times|cdot)(?![a-z])|(?<=[\d)]) ?\* ?(?=[\d($])", "\xd7"),
        (r"\\(?:div|pm)(?![a-z])", "\xf7"),
        (r"\\pi(?![a-z])|(?<![a-z])pi\b", "π"),
        (r"\\(?:sqrt|[dt]?frac|binom|log|ln|sin|cos|tan)|(?:sqrt|log|ln|sin|cos|tan)(?=\()", "√"),
        (r"(?<=\d) ?[x\xd7] ?10\^\{?(-?\d+)\}?", r"e\1"),
        (
            r"\b(?:us|ca|au?)\\?\$|\\[,!]|\\[a-z]+|[\\{}*_$€£¥₹]|\b(?:usd|eur|gbp|inr|rs)\.?(?=\d)",
            "",
        ),
    )
]
# Only as capitals: 5m is a length.
_SHORT_SCALE = re.compile(r"(?<=\d)[MB]\b")


def untypeset(text: str) -> str:
    """In lower case, without LaTeX, emphasis or currency. The rest of this module reads that."""
    text = _SHORT_SCALE.sub(lambda found: " million" if found[0] == "M" else " billion", text)
    text = _SUPERSCRIPT.sub(lambda found: "^" + unicodedata.normalize("NFKC", found[0]), text)
    text = _FRACTION.sub(_as_slash, text.lower().translate(_SPELLINGS)).replace("\\ ", " ")
    for written, sign in _SIGNS:
        text = written.sub(sign, text)
    return text


def _as_slash(fraction: re.Match[str]) -> str:
    whole, over, under = fraction.groups()
    return f"{whole} {over}/{under}" if whole else fraction[0].split("\\")[0] + f"{over}/{under}"


def readings_of(found: re.Match[str]) -> Readings:
    """Of a match of NUMBER."""
    text, (start, end) = found.string, found.span()
    if _BEGUN.search(text, max(0, start - 20), start) or _GOES_ON.match(text, end):
        return (math.nan,)
    hedges = _HEDGE.finditer(text, max(0, start - 20), end + 20)
    if any(each.start() < end and start < each.end() for each in hedges):
        return (math.nan,)
    try:
        value = -_size(found) if found["minus"] else _size(found)
    except ArithmeticError:
        return (math.nan,)
    scale = math.prod(_SCALES[name] for name in _SCALE.findall(found["scales"]))
    return (value * scale, value) if found["scales"] else (value,)


def _size(found: re.Match[str]) -> float:
    value = float(found["digits"].replace(",", "").replace(" ", ""))
    if found["under"]:
        return value + float(found["over"]) / float(found["under"])
    if found["power"]:
        return float(value ** float(found["power"]))
    return value + 0.5 if found["half"] else value / float(found["divisor"] or 1)


def readings_in_words(found: re.Match[str]) -> Readings:
    """Of a match of IN_WORDS. What stands around it counts as it does around digits."""
    before, after = found.string[: found.start()], found.string[found.end() :]
    total = group = 0.0
    for word in re.findall(r"half a|[a-z]+", found[0]):
        if word == "hundred":
            group = (group or 1) * 100
        elif word in _LARGE:
            total, group = total + (group or 1) * _LARGE[word], 0
        else:
            group += (_WORDS | _ARTICLES).get(word, 0)
    sign = "-" * before.endswith(("negative ", "minus "))
    digits = NUMBER.match(f"{sign}{total + group}{after}")
    return readings_of(digits) if digits and not _GOES_ON_IN_WORDS.match(after) else (math.nan,)
