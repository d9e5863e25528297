"""The items on which two deployments differ, or which one got wrong."""

from pathlib import Path

import msgspec

from inferdyno.errors import InputError, suggest
from inferdyno.quality.scoring import read_answers, said_in
from inferdyno.quality.tasks import TASKS
from inferdyno.quality.tasks.agreement import all_text, text_drift
from inferdyno.quality.verdict import paired_scores
from inferdyno.records import Label, Manifest, Outcome, Score
from inferdyno.results.finding import find_gated_run
from inferdyno.store.files import read_records
from inferdyno.store.manifest import read_manifest


class Answer(msgspec.Struct, frozen=True, kw_only=True):
    deployment: str
    score: float
    outcome: Outcome
    # What was taken for the answer, or why nothing was.
    read: str | None
    text: str


class ListedItem(msgspec.Struct, frozen=True, kw_only=True):
    task: str
    place: str
    expected: object
    answers: list[Answer]


class Listing(msgspec.Struct, frozen=True, kw_only=True):
    items: list[ListedItem]
    # How many items were looked at.
    compared: int


def answers(
    run: str | Path, first: str | None = None, second: str | None = None, *, task: str | None = None
) -> Listing:
    """The items that two deployments scored differently; for `agreement`, answered differently.

    One name is compared with the baseline, and with none, every deployment is. For the baseline
    alone, it lists the items that it did not get fully right.
    """
    path = find_gated_run(run)
    manifest = read_manifest(path)
    assert manifest.quality
    tasks, baseline = manifest.quality.tasks, manifest.quality.baseline
    for name, known, what in (
        (first, manifest.deployments, "deployment"),
        (second, manifest.deployments, "deployment"),
        (task, tasks, "task"),
    ):
        if name and name not in known:
            raise InputError(f"the run has no {what} '{name}'; {suggest(name, known)}")
    chosen = [first, second] if first and second else [baseline, first] if first else []
    names = list(dict.fromkeys(chosen or [baseline, *manifest.deployments]))
    listings = [_list(path.parent, manifest, each, names) for each in ([task] if task else tasks)]
    return Listing(
        items=[item for each in listings for item in each.items],
        compared=sum(each.compared for each in listings),
    )


def _list(folder: Path, manifest: Manifest, task: str, names: list[str]) -> Listing:
    assert manifest.quality
    record = manifest.quality.tasks[task]
    records = {n: d for n in names if task in (d := manifest.deployments[n]).scores}
    if len(records) < min(2, len(names)):
        raise InputError(f"{min(set(names) - set(records))} has no scores for {task}")
    scores = {name: read_records(folder, d.scores[task], Score) for name, d in records.items()}
    said = {name: read_answers(folder, d.answers, 0) for name, d in records.items()}
    unlabelled, guarded = record.task.task == "agreement", TASKS[record.task.task].guarded
    if unlabelled and len(records) == 1:
        scores[f"{names[0]}, again"] = scores[names[0]]
        said[f"{names[0]}, again"] = read_answers(folder, records[names[0]].answers, 1)
    labels, items = read_records(folder, record.labels, Label), []
    for label, *row in zip(labels, *scores.values(), strict=True):
        transcripts = [said_in(said[name].get(label.key)) for name in scores]
        if unlabelled:
            listed = any(text_drift(transcripts[0], each) for each in transcripts[1:])
        else:
            marks = {(each.score, *map(each.shares.get, guarded)) for each in row}
            listed = len(marks) > 1 if row[1:] else row[0].score < 1
        if listed:
            shown = [
                Answer(
                    deployment=name,
                    score=paired_scores(each, row[0])[0],
                    outcome=each.outcome,
                    read=each.read,
                    text=all_text(transcript),
                )
                for name, each, transcript in zip(scores, row, transcripts, strict=True)
            ]
            items.append(
                ListedItem(task=task, place=label.place, expected=label.expected, answers=shown)
            )
    return Listing(items=items, compared=len(labels))
