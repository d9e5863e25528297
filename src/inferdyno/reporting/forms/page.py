"""Blocks as one HTML file, which needs nothing else and may ask for nothing else."""

import base64
import hashlib
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from inferdyno.reporting.blocks import WITHIN, Block, Table
from inferdyno.reporting.text import printable

_FOLDER = Path(__file__).parent


def to_page(title: str, tags: list[str], blocks: list[Block]) -> str:
    import jinja2  # Slow to import, and only this form needs it.

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    script = (_FOLDER / "page.js").read_text(encoding="utf-8")
    return environment.get_template("page.html.j2").render(
        title=title,
        tags=tags,
        blocks=blocks,
        style=(_FOLDER / "page.css").read_text(encoding="utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        kind_of=lambda block: type(block).__name__,
        spans_of=_spans,
        cell_attributes=_cell_attributes,
        bar_widths=_bar_widths,
    )


def _spans(table: Table) -> list[tuple[str, int]]:
    """The upper row of headings, or nothing if no columns share a name."""
    shared = [heading.rpartition(WITHIN)[0] for heading in table.headings]
    return [(name, len(list(run))) for name, run in groupby(shared)] if any(shared) else []


def _cell_attributes(table: Table) -> list[str]:
    shared = [heading.rpartition(WITHIN)[0] for heading in table.headings]
    classes = [
        "prose" if heading in table.prose else "label" if heading in table.labels
        else "bar" if heading == table.bars else "opens" if name != before else ""
        for heading, name, before in zip(table.headings, shared, ["", *shared], strict=False)
    ]  # fmt: skip
    return [f' class="{each}"' if each else "" for each in classes]


def _bar_widths(table: Table) -> list[int]:
    """In percent, from the figures as they are shown."""
    values = [0.0] * len(table.rows)
    for place, row in enumerate(table.rows) if table.bars in table.headings else ():
        with suppress(ValueError):
            values[place] = float(
                row.cells[table.headings.index(table.bars or "")].replace(",", "")
            )
    longest = max(values, default=0) or 1
    return [round(100 * value / longest) for value in values]
