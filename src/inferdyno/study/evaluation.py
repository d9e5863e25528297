"""Answer quality by itself: scoring one URL, and scoring stored answers again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from inferdyno.errors import InputError, suggest
from inferdyno.quality.paper import Paper, prepare
from inferdyno.quality.scoring import read_answers
from inferdyno.quality.summary import TaskResult
from inferdyno.quality.tasks import TASKS
from inferdyno.readers.tree import Keys, tree_of
from inferdyno.records import Label, Manifest, TaskRecord
from inferdyno.reporting.export import save_report
from inferdyno.reporting.model import Report, report_on_run
from inferdyno.results.finding import find_gated_run
from inferdyno.spec import Api, Task
from inferdyno.store.files import read_records
from inferdyno.store.folder import REPORT, RunFolder, hold_folder
from inferdyno.store.manifest import read_manifest
from inferdyno.study.api import option_of, run_on_urls
from inferdyno.study.marking import PROMPT_KEYS, Marking, task_records
from inferdyno.study.progress import OnProgress
from inferdyno.study.reading import check_study, read_task


class Evaluation(TaskResult, frozen=True, kw_only=True):
    """`eval --json` prints this."""

    # True if no request failed, and nor did the gate.
    ok: bool
    folder: str
    baseline: TaskResult | None


def evaluate(
    url: str,
    task: str | Path | Task,
    *,
    data: str | Path | None = None,
    limit: int | None = None,
    baseline: str | None = None,
    max_drop: float | str | None = None,
    model: str | None = None,
    baseline_model: str | None = None,
    api: Api | None = None,
    input_tokens: int | None = None,
    max_output_tokens: int | None = None,
    concurrency: int | None = None,
    seed: int | None = None,
    api_key_env: str | None = None,
    baseline_api_key_env: str | None = None,
    headers: Mapping[str, str] | None = None,
    extra_body: Mapping[str, Any] | None = None,
    ca_bundle: str | Path | None = None,
    idle_timeout: float | str | None = None,
    out: str | Path | None = None,
    on_progress: OnProgress | None = None,
) -> Evaluation:
    """Score a server's answers; with `baseline`, a second URL, gate them against that one's.

    `task` is a task's name or file. The same call with the same `out` resumes.
    """
    changes = {
        "data": data, "limit": limit, "max_drop": max_drop, "api": api, "seed": seed,
        "input_tokens": input_tokens, "max_output_tokens": max_output_tokens,
    }  # fmt: skip
    both = {"extra_body": extra_body, "ca_bundle": ca_bundle}
    own = {"url": url or " ", "model": model, "api_key_env": api_key_env, "headers": headers}
    deployments = {"endpoint": both | own}
    if baseline:
        # A key or a header goes only to the server that it was named for.
        theirs = {"url": baseline, "model": baseline_model, "api_key_env": baseline_api_key_env}
        deployments = {"baseline": both | theirs} | deployments
    elif baseline_model or baseline_api_key_env or max_drop:
        raise InputError("--baseline: name the server whose answers these are compared with")
    written = {
        "name": "eval",
        "deployments": deployments,
        "client": {"idle_timeout": idle_timeout},
        "quality": {"tasks": [_task_keys(task, changes)], "concurrency": concurrency},
    }
    study = check_study(tree_of(written), Path(), lambda keys, _: _option_of(keys))
    report = run_on_urls(study, out, "eval", on_progress)
    results = {each.deployment: each for each in report.quality}
    return Evaluation(
        **msgspec.structs.asdict(results["endpoint"]),
        ok=report.ok,
        folder=report.folders[0],
        baseline=results.get("baseline"),
    )


def score(
    run: str | Path,
    task: str | Path | Task | None = None,
    *,
    data: str | Path | None = None,
    max_drop: float | str | None = None,
) -> Report:
    """Score a run's stored answers again, with no server. The earlier result is kept.

    With `task` or `data`, the labels and the rules are read afresh, and must be for the prompts
    that were asked. A Python function runs only if its task is named here.
    """
    path = find_gated_run(run)
    with hold_folder(path.parent) as folder:
        manifest = read_manifest(path)
        assert manifest.quality
        stored = manifest.quality.tasks
        if task or data:
            papers = _read_afresh(folder, manifest, task, {"data": data, "max_drop": max_drop})
        else:
            drop = read_task({"task": "exact", "max_drop": max_drop}, _option_of).max_drop
            papers = {name: _as_stored(folder, each, drop) for name, each in stored.items()}
        before = msgspec.json.encode(manifest)
        finished = {name: set(each.scores) for name, each in manifest.deployments.items()}
        manifest.quality.tasks = stored | task_records(folder, papers)
        for each in manifest.deployments.values():
            each.scores = {name: file for name, file in each.scores.items() if name not in papers}
        Marking(
            folder, manifest, papers, lambda d, t: t not in finished[d]
        ).score_what_is_answered()
        for each in manifest.deployments.values():
            each.scores = {name: each.scores[name] for name in stored if name in each.scores}
        if msgspec.json.encode(manifest) != before:
            folder.keep_earlier_result()
            folder.save(manifest)
        report = report_on_run(folder.path, manifest)
        if manifest.command == "run":
            save_report(report, folder.path / REPORT)
        return report


def _as_stored(folder: RunFolder, record: TaskRecord, max_drop: float | None) -> Paper:
    task, kind = record.task, TASKS[record.task.task]
    if task.function:
        raise InputError(f"{task.name} runs Python code, so name its task file (--task)")
    labels = read_records(folder.path, record.labels, Label)
    marker = kind.marker(task) if kind.marker else None
    task = replace(task, max_drop=max_drop or task.max_drop)
    return Paper(task, [], labels, record.available, marker)


def _read_afresh(
    folder: RunFolder,
    manifest: Manifest,
    named: str | Path | Task | None,
    changes: Mapping[str, object],
) -> dict[str, Paper]:
    assert manifest.quality
    stored = manifest.quality.tasks
    if named is None and len(stored) > 1:
        raise InputError(f"--task: say which task the data is for: {', '.join(stored)}")
    known = stored.get(str(named or min(stored)))
    if known:
        if any(getattr(known.task, key) for key in ("function", *PROMPT_KEYS)):
            raise InputError(
                "--task: a run stores no prompt and runs no code; name the task's file"
            )
        named = known.task
    task = read_task(_task_keys(named or "", changes), _option_of)
    name = min(stored) if len(stored) == 1 else task.name or ""
    if name not in stored:
        raise InputError(f"--task: the run has no task '{name}'; {suggest(name, stored)}")
    was = stored[name].task
    kept = ("limit", "max_drop", "seed", "api", "input_tokens", "max_output_tokens", "data")
    unset = {key: getattr(was, key) for key in kept if getattr(task, key) is None}
    paper = prepare(replace(task, **unset, name=name))
    scored = [each for each in manifest.deployments.values() if name in each.scores]
    asked = {key for each in scored for key in read_answers(folder.path, each.answers, 0)}
    asked |= {label.key for label in read_records(folder.path, stored[name].labels, Label)}
    if new := [label.place for label in paper.labels if label.key not in asked]:
        raise InputError(f"{len(new):,} of these prompts were never asked, the first at {new[0]}")
    return {name: paper}


def _task_keys(task: str | Path | Task, changes: Mapping[str, object]) -> dict[str, object]:
    keys = msgspec.to_builtins(task) if isinstance(task, Task) else {"task": task}
    return dict(keys) | {key: value for key, value in changes.items() if value is not None}


def _option_of(keys: Keys) -> str:
    if keys[:2] == ("deployments", "baseline") and keys[2] in ("url", "model", "api_key_env"):
        return f"--baseline-{keys[2]}".removesuffix("-url").replace("_", "-")
    from_a_file = ("tasks", "schema", "pattern", "function", "tools", "tolerance")
    names = [key for key in keys if isinstance(key, str)]
    return "--task" if not names or names[-1] in from_a_file else option_of(keys)
