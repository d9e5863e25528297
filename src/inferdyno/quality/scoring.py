"""Stored answers into scores."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from inferdyno.quality.answer_text import without_reasoning
from inferdyno.quality.protocol import Marker
from inferdyno.quality.tasks.agreement import all_text, logprob_drift, text_drift
from inferdyno.quality.verdict import NO_ANSWER
from inferdyno.records import AnswersRecord, Label, Sample, Score, Transcript
from inferdyno.store.files import read_samples

NOT_ASKED = "not_asked"
_NOTHING_SAID = Transcript()
_MOST_READ_CHARACTERS = 200

# By the key of their prompt.
Answers = Mapping[str, Sample]


def read_answers(folder: Path, records: Iterable[AnswersRecord], repeat: int) -> dict[str, Sample]:
    """A prompt is asked again only if it failed, so the last answer holds."""
    files = [each.file for each in records if each.repeat == repeat]
    batches = (batch for file in files for batch in read_samples(folder, file))
    return {sample.prompt_hash: sample for batch in batches for sample in batch}


def score_answers(labels: list[Label], marker: Marker, answers: Answers) -> list[Score]:
    scores = []
    for label in labels:
        sample = answers.get(label.key)
        score = _outcome_of(label, sample)
        said = said_in(sample) if score.outcome == "marked" else _NOTHING_SAID
        mark = marker(label, Transcript(without_reasoning(said.content), "", said.tool_calls))
        score.shares = mark.shares
        if score.outcome == "marked":
            score.outcome = "unparsed" if mark.score is None else "marked"
            score.score, score.read = mark.score or 0.0, _shortened(mark.read)
        scores.append(score)
    return scores


def score_agreement(labels: list[Label], answers: Answers, reference: Answers) -> list[Score]:
    """An answer that reached its limit is compared as far as it goes."""
    scores = []
    for label in labels:
        ours, theirs = answers.get(label.key), reference.get(label.key)
        score, other = _outcome_of(label, ours), _outcome_of(label, theirs)
        if score.outcome != "failed" and other.outcome == "failed":
            score, score.read = other, f"the baseline's request failed: {other.read}"
        if score.outcome != "failed" and not (all_text(said_in(ours)) or all_text(said_in(theirs))):
            score.outcome = "unparsed" if score.outcome == "marked" else score.outcome
            score.error, score.read = NO_ANSWER, "neither answer has any text"
        elif score.outcome != "failed":
            drift = text_drift(said_in(ours), said_in(theirs))
            finer = logprob_drift(said_in(ours), said_in(theirs), drift)
            score.score, score.by_logprobs = 1 - drift, None if finer is None else 1 - finer
            score.shares = {"identical": (float(not drift), 1.0)}
        scores.append(score)
    return scores


def _outcome_of(label: Label, sample: Sample | None) -> Score:
    if sample is None:
        return Score(label.key, "failed", error=NOT_ASKED, read="it was never asked")
    if sample.error:
        return Score(label.key, "failed", error=sample.error, read=sample.message)
    return Score(label.key, "truncated" if sample.truncated else "marked")


def said_in(sample: Sample | None) -> Transcript:
    return (sample and sample.said) or _NOTHING_SAID


def _shortened(text: str | None) -> str | None:
    return text and text[:_MOST_READ_CHARACTERS].encode(errors="replace").decode()
