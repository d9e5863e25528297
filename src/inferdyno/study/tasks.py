"""A study's quality block, completed from task files and checked."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from inferdyno.decision.gate import reference_among
from inferdyno.engines import ENGINES, UNKNOWN
from inferdyno.errors import InputError, suggest
from inferdyno.quality.paper import Paper, prepare
from inferdyno.quality.schemas import validator_for
from inferdyno.quality.tasks import TASKS
from inferdyno.readers.json_rows import json_rows
from inferdyno.readers.tree import key_name, read_yaml
from inferdyno.spec import Quality, Study, Task
from inferdyno.study.validate_workloads import Faults, refusal

_TASK_FILES = (".yaml", ".yml", ".json")
_KEYS_OF_SOME = {key for kind in TASKS.values() for key in kind.keys}
_OTHER_NAMES = {"tool_calls": "tool_call", "regex": "pattern", "schema": "json_schema"}

# Raises InputError, which lists the file's mistakes.
ReadTaskFile = Callable[[Path], Task]


def complete_task(task: Task, folder: Path, read_file: ReadTaskFile) -> Task:
    """With its file's keys under its own, and every path in full. Raises InputError."""
    task = _with_paths(task, folder)
    if not task.task.lower().endswith(_TASK_FILES):
        return _of_a_kind(task)
    path = folder / Path(task.task).expanduser()
    try:
        written = _of_a_kind(_with_paths(own := read_file(path), path.parent))
    except InputError as error:
        raise InputError(str(error) if str(path) in str(error) else f"{path}: {error}") from None
    given = {k: v for k, v in asdict(task).items() if v is not None and k != "task"}
    return replace(written, **{"name": own.name or path.stem} | given)


def with_defaults(study: Study, quality: Quality) -> Quality:
    tasks = tuple(
        replace(
            task,
            limit=task.limit or quality.limit,
            max_drop=task.max_drop or quality.max_drop,
            seed=study.seed if task.seed is None else task.seed,
        )
        for task in quality.tasks
    )
    baseline = quality.baseline or reference_among(study.deployments, study.baseline)
    return replace(quality, tasks=tasks, baseline=baseline)


def papers_of(study: Study) -> dict[str, Paper]:
    return {
        task.name or "": prepare(task) for task in (study.quality.tasks if study.quality else ())
    }


def quality_faults(quality: Quality, study: Study) -> Faults:
    if not quality.tasks:
        yield "tasks", "there must be at least one"
    if quality.baseline and quality.baseline not in study.deployments:
        hint = suggest(quality.baseline, study.deployments)
        yield "baseline", f"no deployment '{quality.baseline}'; {hint}"
    names = [task.name for task in quality.tasks]
    for name in {name for name in names if names.count(name) > 1}:
        yield "tasks", f"two tasks are called {name}; give one of them another `name`"


def task_faults(task: Task, study: Study) -> Faults:
    kind = TASKS[task.task]
    if unread := sorted(k for k in _KEYS_OF_SOME - set(kind.keys) if getattr(task, k) is not None):
        yield unread[0], f"the task {task.task} takes no `{unread[0]}`"
        return
    if task.schema is not None and (faults := list(refusal("schema", _checking(task.schema)))):
        yield from faults
        return
    if kind.input_tokens and not task.data:
        # Its own items have no mistakes to find, and may need a download.
        apis = {task.api}
        longest = task.input_tokens or kind.input_tokens
        longest += task.max_output_tokens or kind.max_output_tokens
    else:
        try:
            prompts = prepare(task).prompts
        except InputError as error:
            yield "data" if task.data and task.data in str(error) else "task", str(error)
            return
        apis = {prompt.api for prompt in prompts}
        longest = max(prompt.input_tokens + prompt.max_output_tokens for prompt in prompts)
    for name, deployment in study.deployments.items():
        cannot = ENGINES.get(deployment.engine or "", UNKNOWN).cannot
        if "completions" in cannot and "completions" in apis:
            yield "api", f"{name}: {cannot['completions']}"
        if (context := deployment.settings.context) and longest > context:
            yield (
                "max_output_tokens",
                f"{task.name} needs a context of about {longest:,} tokens, and {name} has "
                f"{context:,}; raise that, or lower the task's max_output_tokens",
            )


def _checking(schema: Any) -> Callable[[], object]:
    return lambda: validator_for(schema)


def _of_a_kind(task: Task) -> Task:
    kind = key_name(task.task)
    kind = _OTHER_NAMES.get(kind, kind)
    if kind not in TASKS:
        raise InputError(f"'{task.task[:60]}' is no task, nor a YAML file; {suggest(kind, TASKS)}")
    return replace(task, task=kind, name=task.name or kind)


def _with_paths(task: Task, folder: Path) -> Task:
    def located(name: str) -> Path:
        return (folder / Path(name).expanduser()).absolute()

    tools = _contents(located(task.tools)) if isinstance(task.tools, str) else task.tools
    return replace(
        task,
        data=task.data and str(located(task.data)),
        function=task.function and str(located(task.function)),
        schema=_only(located(task.schema)) if isinstance(task.schema, str) else task.schema,
        tools=tools,
    )


def _contents(path: Path) -> list[Any]:
    if path.suffix.lower() in (".yaml", ".yml"):
        value = msgspec.to_builtins(read_yaml(path).plain())
        return value if isinstance(value, list) else [value]
    return [row.value for row in json_rows(path)]


def _only(path: Path) -> Any:
    if len(values := _contents(path)) != 1:
        raise InputError(f"{path}: a schema must be one JSON object")
    return values[0]
