"""A report in the terminal."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from inferdyno.reporting.model import Report
from inferdyno.reporting.table import by_workload, columns_for, notes_on, printable
from inferdyno.results import CellResult


def print_report(report: Report, console: Console) -> None:
    def say(text: str, style: str = "") -> None:
        console.print(Text(printable(text), style), soft_wrap=True)

    named = report.recommendation is not None
    if not named:
        for launch in report.deployments[0].launches:
            say(f"{launch.served_model} at {launch.url}\n", "bold")
    for title, cells in by_workload(report.cells).items():
        say(f"{title}; times in ms", "bold")
        table = _table(cells, named)
        # A narrow terminal may wrap a row, but must never cut a figure short.
        table.width = console.measure(table, options=console.options.update_width(1000)).maximum
        console.print(table, crop=False)
        say("")
    notes = notes_on(report.cells)
    for note in notes:
        label, style = ("Failed", "red") if note.failed else ("Note", "dim")
        say(f"{label}: {note.where}: {note.text}", style)
    for deployment in report.deployments:
        if deployment.error:
            say(f"Failed: {deployment.name}: {deployment.error}", "red")
    for cause in report.unreadable:
        say(f"Left out: {cause}", "red")
    if recommendation := report.recommendation:
        say(("\n" if notes or not report.ok else "") + recommendation.headline, "bold")
        for reason in recommendation.reasons:
            say(f"- {reason}")
        for name, reason in recommendation.excluded.items():
            say(f"- Not {name}: {reason}")
        for caveat in recommendation.caveats:
            say(f"- {caveat}", "dim")


def _table(cells: list[CellResult], named: bool) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    columns = columns_for(cells)
    for heading in ["deployment", "load"] if named else ["load"]:
        table.add_column(heading, no_wrap=True)
    for column in columns:
        table.add_column(column.heading.replace(" ", "\n"), justify="right", no_wrap=True)
    for result in cells:
        load = result.cell.load.label + ("" if result.eligible else " !")
        texts = [*([result.deployment] if named else []), load, *(c.text(result) for c in columns)]
        table.add_row(
            *(Text(printable(t)) for t in texts), style=None if result.eligible else "red"
        )
    return table
