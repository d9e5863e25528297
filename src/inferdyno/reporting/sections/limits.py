"""How near each speed is to the hardware's limit."""

from collections.abc import Callable

from inferdyno.decision.limits import Limit
from inferdyno.reporting.blocks import Line, Lines, Table, tabulate

_MOST_FLAGGED = 20


def _share(value: float | None) -> str | None:
    return None if value is None else f"{value:.0%}"


_COLUMNS: dict[str, Callable[[Limit], str | None]] = {
    "deployment": lambda each: each.deployment,
    "cell": lambda each: each.cell,
    "decode, of bandwidth": lambda each: _share(each.decode_share),
    "prefill, of compute": lambda each: _share(each.prefill_share),
    "all work, of compute": lambda each: _share(each.compute_share),
    "bottleneck": lambda each: "impossible" if each.impossible else each.bottleneck,
}


def limits_table(limits: list[Limit]) -> Table:
    return tabulate(
        "Share of the hardware's limit",
        limits,
        _COLUMNS,
        labels=("deployment", "cell", "bottleneck"),
        tone=lambda each: "bad" if each.impossible else "",
        note="Limits are the data sheet's. With speculation, decode can pass 100%.",
    )


def impossible_lines(limits: list[Limit]) -> Lines:
    """One for each deployment."""
    first = {each.deployment: each for each in reversed(limits) if each.impossible}
    lines = [
        Line(f"Physically impossible: {name}, at {each.cell}: {each.impossible}.", "bad")
        for name, each in reversed(first.items())
    ]
    return Lines(lines[:_MOST_FLAGGED])
