"""Scoring a run's stored answers, as each deployment finishes or at any later time."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from inferdyno.quality.paper import Paper
from inferdyno.quality.scoring import Answers, read_answers, score_agreement, score_answers
from inferdyno.records import Manifest, QualityRecord, TaskRecord
from inferdyno.redaction import MASK
from inferdyno.spec import Quality
from inferdyno.store.folder import RunFolder

# Of a task. They are part of its prompts, which are not stored.
PROMPT_KEYS = ("system", "instruction", "tools")


def quality_record(folder: RunFolder, quality: Quality, papers: dict[str, Paper]) -> QualityRecord:
    return QualityRecord(baseline=quality.baseline or "", tasks=task_records(folder, papers))


def task_records(folder: RunFolder, papers: dict[str, Paper]) -> dict[str, TaskRecord]:
    records = {}
    for name, paper in papers.items():
        task = replace(paper.task, **{key: MASK for key in PROMPT_KEYS if getattr(paper.task, key)})
        labels = folder.write_records("labels", paper.labels)
        records[name] = TaskRecord(task=task, labels=labels, available=paper.available)
    return records


@dataclass
class Marking:
    folder: RunFolder
    manifest: Manifest
    papers: dict[str, Paper]
    # Whether a deployment has yet to answer a task.
    is_open: Callable[[str, str], bool]
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def score_what_is_answered(self) -> None:
        with self._lock:
            for name in self.manifest.deployments if self.manifest.quality else ():
                self._score(name)

    def _score(self, name: str) -> None:
        assert self.manifest.quality
        record, baseline = self.manifest.deployments[name], self.manifest.quality.baseline
        read: dict[tuple[str, int], Answers] = {}

        def answers_of(deployment: str, repeat: int) -> Answers:
            if (deployment, repeat) not in read:
                stored = self.manifest.deployments[deployment].answers
                read[deployment, repeat] = read_answers(self.folder.path, stored, repeat)
            return read[deployment, repeat]

        for task, paper in self.papers.items():
            if task in record.scores or self.is_open(name, task):
                continue
            if paper.marker:
                scores = score_answers(paper.labels, paper.marker, answers_of(name, 0))
            elif not self.is_open(baseline, task):
                own = answers_of(name, int(name == baseline))
                scores = score_agreement(paper.labels, own, answers_of(baseline, 0))
            else:
                continue
            # Not in place, since another thread may be saving it.
            record.scores = record.scores | {task: self.folder.write_records("scores", scores)}
