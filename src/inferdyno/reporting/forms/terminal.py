"""Blocks in the terminal."""

import sys
from collections.abc import Iterator

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from inferdyno.reporting.blocks import WITHIN, Block, Cards, Lines, Section, Table
from inferdyno.reporting.text import printable

_STYLES = {"": "", "good": "", "bad": "red", "faint": "dim"}
_Styled = tuple[str, str]


def print_blocks(blocks: list[Block]) -> None:
    """A narrow terminal may wrap a row, but no figure is ever cut short."""
    lines = list(_lines_of(blocks))
    if sys.stdout.isatty():
        text = Text("\n").join(Text(printable(line), style) for line, style in lines)
        Console(highlight=False).print(text, soft_wrap=True)
    else:
        print(printable("\n".join(line for line, _ in lines)))


def _lines_of(blocks: list[Block]) -> Iterator[_Styled]:
    for place, block in enumerate(blocks):
        if place and not (isinstance(block, Lines) and isinstance(blocks[place - 1], Lines)):
            yield "", ""
        match block:
            case Section():
                yield block.title, "bold"
                yield from _lines_of(block.blocks)
            case Lines():
                yield from ((line.text, _STYLES[line.tone]) for line in block.lines)
            case Cards():
                for card in block.cards:
                    yield (
                        " ".join(f"{card.role}: {card.name} {card.remark}".split())
                        + f", {card.figure} {card.unit}",
                        "",
                    )
                    yield from ((f"  - {line.text}", _STYLES[line.tone]) for line in card.lines)
            case Table():
                yield from _table(block)


def _table(table: Table) -> Iterator[_Styled]:
    heads = [_two_lines(heading) for heading in table.headings]
    # A name that several columns share stands above the first.
    heads = [
        ("" if WITHIN in heading and head[0] == before[0] else head[0], head[1])
        for heading, head, before in zip(table.headings, heads, [("", ""), *heads], strict=False)
    ]
    rows = [[" ".join(printable(text).split()) for text in row.cells] for row in table.rows]
    widths = [max(map(cell_len, (*head, *own))) for head, *own in zip(heads, *rows, strict=True)]
    left = [heading in table.labels | table.prose for heading in table.headings]

    def aligned(cells: list[str]) -> str:
        spaces = (" " * (width - cell_len(text)) for text, width in zip(cells, widths, strict=True))
        padded = zip(cells, spaces, left, strict=True)
        return " ".join(
            text + pad if is_left else pad + text for text, pad, is_left in padded
        ).rstrip()

    header = [line for n in (0, 1) if (line := aligned([head[n] for head in heads]))]
    yield from ((line, "bold") for line in (table.title, *header) if line)
    yield "─" * max(map(cell_len, header)), ""
    for row, cells in zip(table.rows, rows, strict=True):
        yield aligned(cells), _STYLES[row.tone]
    if table.note:
        yield table.note, "dim"


def _two_lines(heading: str) -> tuple[str, str]:
    above, _, below = heading.rpartition(WITHIN if WITHIN in heading else " ")
    return above, below
