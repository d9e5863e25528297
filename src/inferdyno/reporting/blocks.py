"""What a report is made of, before it takes a form. All text is plain: each form escapes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from inferdyno.reporting.text import UNDEFINED

Tone = Literal["", "good", "bad", "faint"]
# In a heading, between the name that several columns share and each one's own.
WITHIN = "|"


@dataclass(frozen=True)
class Line:
    text: str
    tone: Tone = ""


@dataclass(frozen=True)
class Lines:
    lines: list[Line]


@dataclass(frozen=True)
class Row:
    cells: list[str]
    tone: Tone = ""


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]
    rows: list[Row]
    # Of the columns that hold words. Those of prose may wrap; the rest hold figures.
    labels: frozenset[str] = frozenset()
    prose: frozenset[str] = frozenset()
    # The heading of a column that a page draws as bars too.
    bars: str | None = None
    note: str = ""


@dataclass(frozen=True)
class Facts:
    facts: list[tuple[str, str]]
    # The labels of those that are code.
    verbatim: tuple[str, ...] = ()


@dataclass(frozen=True)
class Card:
    role: str
    name: str
    remark: str
    figure: str
    unit: str
    lines: list[Line]


@dataclass(frozen=True)
class Cards:
    cards: list[Card]


@dataclass(frozen=True)
class Chart:
    title: str
    # The one piece of markup in a report. `svg.py` escapes what goes into it.
    svg: str
    caption: str = ""


@dataclass(frozen=True)
class Charts:
    charts: list[Chart]
    # Each name with the class of its colour.
    legend: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block]
    # A page shows only its title until it is opened.
    folded: bool = False
    tone: Tone = ""
    anchor: str = ""


Block = Lines | Table | Facts | Cards | Charts | Section


def tabulate[Item](
    title: str,
    items: Sequence[Item],
    columns: Mapping[str, Callable[[Item], str | None]],
    *,
    labels: Sequence[str] = (),
    prose: Sequence[str] = (),
    tone: Callable[[Item], Tone] = lambda _: "",
    bars: str | None = None,
    note: str = "",
) -> Table:
    """A row for each item, without the columns that no item has."""
    texts = {name: [text(each) or UNDEFINED for each in items] for name, text in columns.items()}
    kept = {name: own for name, own in texts.items() if any(text != UNDEFINED for text in own)}
    rows = [Row(cells, tone(each)) for each, *cells in zip(items, *kept.values(), strict=True)]
    return Table(title, list(kept), rows, frozenset(labels), frozenset(prose), bars, note)


def without_empty(blocks: Sequence[Block | None]) -> list[Block]:
    def has_content(block: Block) -> bool:
        parts = ("lines", "rows", "facts", "cards", "charts", "blocks")
        return any(getattr(block, part, None) for part in parts)

    return [block for block in blocks if block and has_content(block)]
