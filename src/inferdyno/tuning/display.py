"""A search's outcome, for a reader."""

from collections.abc import Callable

from inferdyno.reporting.blocks import Block, Line, Lines, tabulate, without_empty
from inferdyno.reporting.text import interval, number
from inferdyno.tuning.journal import Trial
from inferdyno.tuning.outcome import Tuned, changes


def blocks_of(tuned: Tuned) -> list[Block]:
    def changed(trial: Trial) -> str:
        own = changes(tuned.trials[0].settings, trial.settings)
        pairs = (f"{name}={value}" for name, value in own.items())
        return " ".join(pairs) or "the starting point"

    def outcome(trial: Trial) -> str:
        reason = (trial.reason or "").partition("\n")[0]
        if trial.outcome == "missed the targets":
            return reason  # It says so itself.
        return f"{trial.outcome}: {reason}" if reason else trial.outcome

    columns: dict[str, Callable[[Trial], str | None]] = {
        "trial": lambda t: t.name,
        "settings": changed,
        "score": lambda t: number(t.score) if t.outcome == "measured" else None,
        "outcome": outcome,
    }
    title = f"Trials. A score is output tokens/s within the targets, for each {tuned.per}"
    lines = [Line(f"Not launched: {cause}.", "faint") for cause in dict.fromkeys(tuned.discarded)][
        :5
    ]
    lines.append(Line(tuned.headline, "good" if tuned.ok else "bad"))
    if tuned.gain:
        lines.append(
            Line(f"Its score over the start's: {tuned.gain.value:.2f} ({interval(tuned.gain)}).")
        )
    table = tabulate(title, tuned.trials, columns, labels=("trial",), prose=("settings", "outcome"))
    return without_empty([table, Lines(lines)])
