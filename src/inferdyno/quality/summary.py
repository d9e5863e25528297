"""A run's stored scores, read back as figures."""

from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean

import msgspec

from inferdyno.errors import DamagedRunError
from inferdyno.quality.paired import share_interval
from inferdyno.quality.tasks import TASKS
from inferdyno.quality.verdict import Verdict, judge, paired_scores
from inferdyno.records import Manifest, Score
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
