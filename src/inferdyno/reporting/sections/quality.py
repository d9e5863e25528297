"""Scores and verdicts as text."""

from collections.abc import Callable

from inferdyno.quality.summary import TaskResult
from inferdyno.quality.verdict import NO_ANSWER
from inferdyno.reporting.blocks import Block, Line, Lines, tabulate, without_empty

_COLUMNS: dict[str, Callable[[TaskResult], str | None]] = {
    "deployment": lambda r: r.deployment,
    "task": lambda r: r.task,
    "items": lambda r: f"{r.items:,}",
    "score": lambda r: f"{r.accuracy:.3f}",
    "95% interval": lambda r: f"{r.interval[0]:.3f}-{r.interval[1]:.3f}",
    "truncated": lambda r: f"{r.truncated:,}",
    "unparsed": lambda r: f"{r.unparsed:,}",
    "failed": lambda r: f"{r.failed:,}",
    "change": lambda r: r.gate and f"{r.gate.difference:+.3f}" + _which_figure(r.gate.figure),
    "gate": lambda r: r.gate and r.gate.verdict,
}
_SHARE_WORTH_A_NOTE = 0.02


def quality(results: list[TaskResult]) -> list[Block]:
    table = tabulate(
        "Answer quality: scores from 0 to 1",
        results,
        _COLUMNS,
        labels=("deployment", "task", "gate"),
        tone=lambda r: "bad" if r.gate and r.gate.verdict == "fail" else "",
    )
    return without_empty([table, Lines([*map(Line, _figure_lines(results)), *_notes(results)])])


def _which_figure(figure: str) -> str:
    return "" if figure == "score" else f" in {figure.replace('_', ' ')}"


def _note(failed: bool, where: str, text: str) -> Line:
    return (
        Line(f"Failed: {where}: {text}", "bad")
        if failed
        else Line(f"Note: {where}: {text}", "faint")
    )


def _figure_lines(results: list[TaskResult]) -> list[str]:
    return [
        f"{each.deployment}, {each.task}: "
        + ", ".join(
            f"{name.replace('_', ' ')} {share.value:.1%} ({share.count:,}/{share.of:,})"
            for name, share in each.figures.items()
        )
        + _how_compared(each)
        for each in results
        if each.figures
    ]


def _notes(results: list[TaskResult]) -> list[Line]:
    notes = []
    for each in results:
        where, worth_a_note = f"{each.deployment}, {each.task}", _SHARE_WORTH_A_NOTE * each.items
        if each.failed:
            kinds = ", ".join(f"{count:,} {kind}" for kind, count in each.errors.items())
            notes.append(_note(True, where, f"requests failed ({kinds}): {each.first_failure}"))
        if each.truncated > worth_a_note and not _is_agreement(each):
            share = f"{each.truncated / each.items:.0%} of the answers"
            notes.append(_note(False, where, f"{share} reached max_output_tokens, and score 0"))
        if (empty := each.errors.get(NO_ANSWER, 0)) > worth_a_note:
            told = f"{empty:,} items have no answer to compare; raise max_output_tokens"
            notes.append(_note(False, where, told))
        elif each.unparsed > worth_a_note:
            share = f"{each.unparsed / each.items:.0%} of the answers"
            notes.append(_note(False, where, f"{share} could not be read; see `inferdyno answers`"))
        if gate := each.gate:
            notes.append(_note(gate.verdict == "fail", where, f"{gate.verdict}: {gate.reason}"))
    return notes


def _is_agreement(result: TaskResult) -> bool:
    return result.kind == "agreement"


def _how_compared(result: TaskResult) -> str:
    if not _is_agreement(result):
        return ""
    count = result.items_by_logprobs
    some = "" if count == result.items else f" for {count:,} items, and by text for the rest"
    return f"; compared by log-probabilities{some}" if count else "; compared by text alone"
