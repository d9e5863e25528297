"""A report in the terminal."""

from functools import partial

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from inferdyno.quality.summary import TaskResult
from inferdyno.reporting import evidence, quality, sweeps
from inferdyno.reporting.model import Report
from inferdyno.reporting.table import Note, by_workload, columns_for, notes_on, printable, row_label
from inferdyno.results import CellResult


def print_report(report: Report, console: Console) -> None:
    say = partial(_say, console)
    named = report.recommendation is not None
    if not named and report.cells:
        for launch in report.deployments[0].launches:
            engine = f" ({evidence.engine_of(launch)})" if launch.engine else ""
            say(f"{launch.served_model} at {launch.url}{engine}\n", "bold")
    for title, cells in by_workload(report.cells).items():
        say(f"{title}; times in ms", "bold")
        _print_table(console, *_cell_rows(cells, named))
    if pooled := sweeps.pooled_rows(report.curves):
        say(sweeps.POOLED_TITLE, "bold")
        _print_table(console, list(sweeps.POOLED_HEADINGS), pooled, labels=2)
    for line in sweeps.scaling_lines(report.curves):
        say(f"Scaling: {line}")
    notes = notes_on(report.cells, report.deployments)
    _print_notes(console, notes)
    if report.quality:
        console.line(bool(notes))
        print_quality(report.quality, console)
    for deployment in report.deployments:
        if deployment.error:
            say(f"Failed: {deployment.name}: {deployment.error}", "red")
    for cause in report.unreadable:
        say(f"Left out: {cause}", "red")
    if recommendation := report.recommendation:
        say(
            ("\n" if notes or report.quality or not report.ok else "") + recommendation.headline,
            "bold",
        )
        for reason in recommendation.reasons:
            say(f"- {reason}")
        for name, reason in recommendation.excluded.items():
            say(f"- Not {name}: {reason}")
        for caveat in recommendation.caveats:
            say(f"- {caveat}", "dim")


def print_quality(results: list[TaskResult], console: Console | None = None) -> None:
    console = console or Console(highlight=False)
    _say(console, quality.TITLE, "bold")
    _print_table(console, list(quality.HEADINGS), quality.rows(results), labels=2)
    for line in quality.figure_lines(results):
        _say(console, line)
    _print_notes(console, quality.notes_on(results))


def _say(console: Console, text: str, style: str = "") -> None:
    console.print(Text(printable(text), style), soft_wrap=True)


def _print_notes(console: Console, notes: list[Note]) -> None:
    for note in notes:
        label, style = ("Failed", "red") if note.failed else ("Note", "dim")
        _say(console, f"{label}: {note.where}: {note.text}", style)


def _cell_rows(cells: list[CellResult], named: bool) -> tuple[list[str], list[list[str]], int]:
    columns = columns_for(cells)
    rows = [
        [result.deployment, row_label(result) + ("" if result.eligible else " !")]
        + [column.text(result) for column in columns]
        for result in cells
    ]
    headings = ["deployment", "load", *(column.heading for column in columns)]
    return (headings, rows, 2) if named else (headings[1:], [row[1:] for row in rows], 1)


def _print_table(console: Console, headings: list[str], rows: list[list[str]], labels: int) -> None:
    """The first `labels` columns are text, and the rest figures."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    for place, heading in enumerate(headings):
        two_lines = "\n".join(heading.rsplit(" ", 1))
        table.add_column(two_lines, justify="left" if place < labels else "right", no_wrap=True)
    for row in rows:
        failed = row[labels - 1].endswith(" !")
        table.add_row(*(Text(printable(text)) for text in row), style="red" if failed else None)
    # A narrow terminal may wrap a row, but must never cut a figure short.
    table.width = console.measure(table, options=console.options.update_width(1000)).maximum
    console.print(table, crop=False)
    console.print()
