"""Progress on standard error: a live line on a terminal, plain lines elsewhere."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from inferdyno.reporting.text import printable
from inferdyno.study.progress import OnProgress, Status

_PLAIN_LINE_EVERY_S = 10.0
_REDRAW_EVERY_S = 0.25


@contextmanager
def progress_display() -> Iterator[OnProgress]:
    if not sys.stderr.isatty():
        yield _throttled(_PLAIN_LINE_EVERY_S, lambda s: print(_line(s), file=sys.stderr))
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    lines: dict[str, str] = {}

    def draw(status: Status) -> None:
        if status.notice:
            live.console.print(Text(_line(status), "yellow"))
            return
        lines[status.deployment] = _line(status)
        shown = [lines[name] for name in status.running if name in lines]
        live.update(Text("\n".join(shown)), refresh=True)

    with Live(console=Console(stderr=True), auto_refresh=False, transient=True) as live:
        yield _throttled(_REDRAW_EVERY_S, draw)


def _throttled(every_s: float, draw: OnProgress) -> OnProgress:
    drawn: dict[str, Status] = {}

    def on_progress(status: Status) -> None:
        last = drawn.get(status.deployment)
        same = last and last.activity == status.activity and not status.notice
        if not (last and same and status.elapsed_s - last.elapsed_s < every_s):
            drawn[status.deployment] = status
            draw(status)

    return on_progress


def _line(status: Status) -> str:
    if status.notice:
        return printable(f"Warning: {status.deployment}: {status.notice}")
    cell = min(status.cells_done + 1, status.cells_total)
    parts = [f"{status.deployment}: {status.activity}"]
    if status.requests_total:
        parts.append(f"{status.requests_done:,}/{status.requests_total:,} requests")
    elif status.requests_done:
        parts.append(f"{status.requests_done:,} requests")
    if status.requests_failed:
        parts.append(f"{status.requests_failed:,} failed")
    if status.remaining_s:
        parts.append(f"about {_clock(status.remaining_s)} left")
    return printable(f"{_clock(status.elapsed_s)} [{cell}/{status.cells_total}] {', '.join(parts)}")


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02d}:{rest:02d}"
        if minutes >= 60
        else f"{minutes}:{rest:02d}"
    )
