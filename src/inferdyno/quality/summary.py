"""A run's stored scores, read back as figures."""

from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import msgspec

from inferdyno.errors import DamagedRunError
from inferdyno.quality.paired import share_interval
from inferdyno.quality.tasks import TASKS
from inferdyno.quality.verdict import Verdict, judge, paired_scores
from inferdyno.records import Manifest, Score, TaskRecord
from inferdyno.spec import Task
from inferdyno.store.files import read_records


class Share(msgspec.Struct, frozen=True):
    value: float
    count: int
    of: int


class TaskResult(msgspec.Struct, frozen=True, kw_only=True):
    deployment: str
    task: str
    kind: str
    items: int
    # The mean score of all items. Truncated, unparsed and failed answers score 0.
    accuracy: float
    interval: tuple[float, float]
    truncated: int
    unparsed: int
    failed: int
    errors: dict[str, int]
    figures: dict[str, Share]
    # The server's words for the first request that failed.
    first_failure: str | None
    # Of `agreement`, where the others compare texts.
    items_by_logprobs: int
    # None for the baseline, and where the baseline has no scores.
    gate: Verdict | None


class Scored(NamedTuple):
    """A deployment of the run whose manifest is at `path`."""

    path: Path
    manifest: Manifest
    name: str

    @property
    def place(self) -> tuple[Path, str]:
        return self.path.resolve(), self.name

    @property
    def tasks(self) -> dict[str, TaskRecord]:
        """Those that it has scores for."""
        quality, scores = self.manifest.quality, self.manifest.deployments[self.name].scores
        return {name: quality.tasks[name] for name in scores} if quality else {}

    def scores(self, task: str) -> list[Score]:
        stored = self.manifest.deployments[self.name].scores[task]
        return read_records(self.path.parent, stored, Score)


def read_quality(
    folder: Path, manifest: Manifest, names: dict[str, str]
) -> tuple[list[TaskResult], list[str]]:
    """The results, with deployments as `names` calls them; and what could not be read."""
    results, damage = [], []
    baseline = manifest.quality.baseline if manifest.quality else ""
    for task_name, record in manifest.quality.tasks.items() if manifest.quality else ():
        scores: dict[str, list[Score]] = {}
        for name, deployment in manifest.deployments.items():
            try:
                if stored := deployment.scores.get(task_name):
                    scores[name] = read_records(folder, stored, Score)
            except DamagedRunError as error:
                damage.append(f"{folder}: {error}")
        kind, max_drop = TASKS[record.task.task], record.task.max_drop or 0.0
        for name, own in scores.items():
            pairs, gate = list(zip(own, scores.get(baseline, own), strict=True)), None
            if name != baseline and baseline in scores:
                gate = judge(pairs, names[baseline], kind, max_drop, record.available)
            results.append(_summarize(names[name], record.task, pairs, gate))
    return results, damage


def judge_across_runs(baseline: Scored, other: Scored) -> dict[str, Verdict]:
    """On the labelled tasks in which both were marked against the same labels."""
    verdicts = {}
    for name, record in baseline.tasks.items():
        kind, theirs = TASKS[record.task.task], other.tasks.get(name)
        if kind.marker and theirs and theirs.labels.sha256 == record.labels.sha256:
            pairs = list(zip(other.scores(name), baseline.scores(name), strict=True))
            max_drop = record.task.max_drop or 0.0
            verdicts[name] = judge(pairs, "A", kind, max_drop, record.available)
    return verdicts


def _summarize(
    deployment: str, task: Task, pairs: list[tuple[Score, Score]], gate: Verdict | None
) -> TaskResult:
    scores = [ours for ours, _ in pairs]
    outcomes = Counter(each.outcome for each in scores)
    accuracy = fmean([paired_scores(*pair)[0] for pair in pairs])
    totals: dict[str, list[float]] = defaultdict(lambda: [0, 0])
    for each in scores:
        for name, (count, of) in each.shares.items():
            total = totals[name]
            total[0], total[1] = total[0] + count, total[1] + of
    return TaskResult(
        deployment=deployment,
        task=task.name or task.task,
        kind=task.task,
        items=len(scores),
        accuracy=accuracy,
        interval=share_interval(accuracy, len(scores)),
        truncated=outcomes["truncated"],
        unparsed=outcomes["unparsed"],
        failed=outcomes["failed"],
        errors=dict(Counter(each.error for each in scores if each.error)),
        figures={name: Share(n / of, round(n), round(of)) for name, (n, of) in totals.items()},
        first_failure=next((each.read for each in scores if each.outcome == "failed"), None),
        items_by_logprobs=sum(None not in (a.by_logprobs, b.by_logprobs) for a, b in pairs),
        gate=gate,
    )
