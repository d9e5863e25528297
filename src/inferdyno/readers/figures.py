"""Numbers and dates, as people and spreadsheets write them in a table."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime

from inferdyno.readers.rows import Row

_FIGURE = re.compile(r"(?:US)?\$? ?([\d.,'’\s]*\d)([eE][+-]?\d{1,2})? *(.*)")
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = r"(\d*|[1-9]\d{{0,2}}(?:[{}' ]\d{{3}})+)(?:[{}](\d+))?"
_SPELLINGS = {
    ".": re.compile(_GROUPED.format(",", ".")),
    ",": re.compile(_GROUPED.format(".", ",")),
}
_NOTHING = ("-", "–", "—", "n/a", "na", "null", "none", "nan", "#n/a")
_DOLLARS = dict.fromkeys(("$", "usd", "/h", "/hr", "/hour", "$/h", "$/hr", "usd/h", "usd/hr"), 1.0)
_LONGEST_FIGURE = 40
_DATES = (
    "%Y-%m", "%Y-%m-%d", "%m-%Y", "%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y", "%b-%Y", "%B-%Y",
    "%b-%y", "%d-%b-%Y", "%d-%B-%Y", "%d-%b-%y", "%b-%d-%Y", "%B-%d-%Y", "%Y%m%d",
)  # fmt: skip


class Decimals:
    """A table has one decimal mark. 1,234 can be read only once another figure has shown which."""

    def __init__(self, rows: list[Row], columns: Collection[str]) -> None:
        texts = (row.value[name] for row in rows for name in columns if name in row.value)
        telling = (
            marks
            for text in texts
            if (found := _FIGURE.fullmatch(text[:_LONGEST_FIGURE]))
            and not _EITHER_WAY.fullmatch(found[1])
            and len(marks := [mark for mark in _SPELLINGS if _digits(found[1], mark)]) == 1
        )
        self._mark = next(telling, [None])[0]

    def read(self, row: Row, name: str, units: Mapping[str, float] = _DOLLARS) -> float | None:
        """None for an empty cell. `units` has the factor for each that may follow the number."""
        text = row.value.get(name, "-")
        if text.lower() in _NOTHING:
            return None
        found = _FIGURE.fullmatch(text) if len(text) <= _LONGEST_FIGURE else None
        doubtful = not self._mark and ("," in text or row.separator == ";")
        if found and doubtful and _EITHER_WAY.fullmatch(found[1]):
            either = f"{re.sub('[.,]', '', found[1])} or {found[1].replace(',', '.')}0"
            raise row.error(f"{name} '{text}' may be {either}; write one of those")
        digits = found and _digits(found[1], self._mark or ".")
        factor = found and (units.get(found[3].lower()) if found[3] else 1)
        if not (found and digits and factor):
            mark = (
                f" with '{self._mark}' before its decimals, like the others" if self._mark else ""
            )
            cause = mark if found and factor else ""
            raise row.error(f"{name} must be a number from 0 up{cause}, not '{text[:40]}'")
        return float(digits + (found[2] or "")) * factor


def month_of(row: Row, name: str) -> str | None:
    """As YYYY-MM."""
    if (text := row.value.get(name)) is None:
        return None
    day = re.sub(r"[T ]\d\d?:\d\d.*", "", text[:_LONGEST_FIGURE])
    months = set()
    for form in _DATES:
        with suppress(ValueError):
            date = datetime.strptime(re.sub(r"[\s,./-]+", "-", day), form)
            months |= {date.strftime("%Y-%m")} if 2000 <= date.year < 2100 else set()
    if len(months) != 1:
        cause = f"may be in {' or '.join(sorted(months))}" if months else "is no date"
        raise row.error(f"{name} '{text[:40]}' {cause}; write it as YYYY-MM")
    return months.pop()


def _digits(written: str, mark: str) -> str | None:
    found = _SPELLINGS[mark].fullmatch(re.sub(r"[\s’]", " ", written.strip()))
    return found and f"{re.sub(r'[^0-9]', '', found[1]) or 0}.{found[2] or 0}"
