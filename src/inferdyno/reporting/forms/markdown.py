"""Blocks as Markdown."""

import re
from collections.abc import Iterator

from inferdyno.reporting.blocks import (
    WITHIN,
    Block,
    Cards,
    Facts,
    Lines,
    Section,
    Table,
    without_empty,
)
from inferdyno.reporting.text import printable

# An underscore within a word is plain, and so is a figure's point that opens no list.
_MARKUP = re.compile(r"[\\`*\[\]<>|#&~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=](?=.)")


def to_markdown(title: str, blocks: list[Block]) -> str:
    return "\n\n".join(_paragraphs([Section(title, blocks)], 1)) + "\n"


def _paragraphs(blocks: list[Block], depth: int) -> Iterator[str]:
    for block in blocks:
        match block:
            case Section():
                yield f"{'#' * depth} {_plain(block.title)}"
                yield from _paragraphs(block.blocks, depth + 1)
            case Lines():
                yield "\n".join(f"- {_plain(line.text)}" for line in block.lines)
            case Facts():
                yield "\n".join(f"- **{_plain(k)}**: {_plain(v)}" for k, v in block.facts)
            case Cards():
                for card in block.cards:
                    name = _plain(f"{card.role}: {card.name}")
                    yield f"**{name}** {_plain(f'{card.remark} at {card.figure} {card.unit}')}"
                    yield from _paragraphs(without_empty([Lines(card.lines)]), depth)
            case Table():
                yield from (f"**{_plain(block.title)}**",) if block.title else ()
                yield _table(block)
                yield from (_plain(block.note),) if block.note else ()


def _table(table: Table) -> str:
    words = table.labels | table.prose
    rows = [
        [_plain(heading.replace(WITHIN, " ")) for heading in table.headings],
        ["---" if heading in words else "---:" for heading in table.headings],
        *([_plain(text) for text in row.cells] for row in table.rows),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _plain(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(printable(text).split()))
