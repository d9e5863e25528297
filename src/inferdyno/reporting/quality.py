"""Scores and verdicts as text."""

from inferdyno.quality.summary import TaskResult
from inferdyno.reporting.table import UNDEFINED, Note

TITLE = "Answer quality: scores from 0 to 1"
HEADINGS = (
    "deployment", "task", "items", "score", "95% interval", "truncated", "unparsed", "failed",
    "change", "gate",
)  # fmt: skip
_SHARE_WORTH_A_NOTE = 0.02


def rows(results: list[TaskResult]) -> list[list[str]]:
    return [
        [
            each.deployment,
            each.task,
            f"{each.items:,}",
            f"{each.accuracy:.3f}",
            f"{each.interval[0]:.3f}-{each.interval[1]:.3f}",
            *(f"{count:,}" for count in (each.truncated, each.unparsed, each.failed)),
            f"{each.gate.difference:+.3f}" if each.gate else UNDEFINED,
            each.gate.verdict if each.gate else UNDEFINED,
        ]
        for each in results
    ]


def figure_lines(results: list[TaskResult]) -> list[str]:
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


def notes_on(results: list[TaskResult]) -> list[Note]:
    notes = []
    for each in results:
        where, worth_a_note = f"{each.deployment}, {each.task}", _SHARE_WORTH_A_NOTE * each.items
        if each.failed:
            kinds = ", ".join(f"{count:,} {kind}" for kind, count in each.errors.items())
            notes.append(Note(True, where, f"requests failed ({kinds}): {each.first_failure}"))
        if each.truncated > worth_a_note and not _is_agreement(each):
            share = f"{each.truncated / each.items:.0%} of the answers"
            notes.append(Note(False, where, f"{share} reached max_output_tokens, and score 0"))
        if each.unparsed > worth_a_note:
            share = f"{each.unparsed / each.items:.0%} of the answers"
            notes.append(Note(False, where, f"{share} could not be read; see `inferdyno answers`"))
        if gate := each.gate:
            notes.append(Note(gate.verdict == "fail", where, f"{gate.verdict}: {gate.reason}"))
    return notes


def _is_agreement(result: TaskResult) -> bool:
    return result.kind == "agreement"


def _how_compared(result: TaskResult) -> str:
    if not _is_agreement(result):
        return ""
    count = result.items_by_logprobs
    some = "" if count == result.items else f" for {count:,} items, and by text for the rest"
    return f"; compared by log-probabilities{some}" if count else "; compared by text alone"
