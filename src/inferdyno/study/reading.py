"""From a file, or from Python values, to a study that is known to be sound."""

import re
import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from inferdyno.catalog.prices import price_list
from inferdyno.cost import on_instance
from inferdyno.engines import DEFAULT_ENGINE, ENGINES, UNKNOWN
from inferdyno.engines.protocol import splits_otherwise
from inferdyno.errors import InputError
from inferdyno.readers.convert import MOST_PROBLEMS, Converter, Problem
from inferdyno.readers.tree import Keys, Node, key_name, read_yaml, tree_of
from inferdyno.records import Instance
from inferdyno.spec import (
    Deployment,
    Quality,
    Settings,
    Shape,
    Study,
    Suite,
    Target,
    Task,
    Tuning,
    Workload,
)
from inferdyno.study.inherit import hand_down_keys
from inferdyno.study.suites import suite_path
from inferdyno.study.tasks import complete_task, with_defaults
from inferdyno.study.unfolding import study_tree, unfold
from inferdyno.study.validate import problems_of
from inferdyno.workloads.generators import GENERATORS

_MOST_PROBLEMS_SHOWN = 20
_FILE_SUFFIXES = (".gguf", ".litertlm", ".json", ".jsonl", ".csv", ".tsv", ".txt")

Locate = Callable[[Keys, int | None], str]


def load_study(study: str | Path | Study, *, on_this_machine: bool = True) -> Study:
    """Read and check a study. Raises InputError, which lists every mistake.

    Without `on_this_machine`, the programs, GPUs and variables that it needs are not looked for.
    """
    root = study_tree(study)
    if isinstance(study, Study):
        return check_study(root, Path(), lambda keys, _: dotted(keys), on_this_machine)
    path = Path(study)
    return check_study(root, path.parent, partial(_place_in, path), on_this_machine)


def check_study(root: Node, folder: Path, locate: Locate, on_this_machine: bool = True) -> Study:
    """Paths are relative to `folder`. `locate` words where a mistake is."""
    converter = Converter()
    root = unfold(root, converter.problems)
    study: Study | None = converter.convert(root, Study)
    problems = converter.problems
    if study and not converter.gave_up:
        study, prices = _with_instances(study, folder, problems)
        unreadable = {problem.keys[:2] for problem in problems}
        deployments = {n: _complete(d, study, folder) for n, d in study.deployments.items() if d}
        workloads = {n: _with_paths(w, folder) for n, w in study.workloads.items() if w}
        study = replace(study, deployments=deployments, workloads=workloads, target=None)
        study = replace(study, tune=_with_drafters(study.tune, folder))
        if study.suite and not problems:
            study = _with_suite(study, folder, problems)
        if study.quality and not any(p.keys[:1] == ("quality",) for p in problems):
            study = _with_tasks(study, study.quality, folder, problems)
        # A part with a mistake holds defaults, about which further complaints would mislead.
        if len(problems) < MOST_PROBLEMS and all(p.keys[:1] == ("deployments",) for p in problems):
            further = problems_of(study, prices, on_this_machine)
            problems += [each for each in further if not _within(each.keys, unreadable)]
    if problems or study is None:
        raise InputError(_list(problems, root, locate))
    return study


def read_task(written: object, option_of: Callable[[Keys], str]) -> Task:
    """From the options of a command."""
    converter = Converter()
    task: Task = converter.convert(tree_of(written), Task)
    for problem in converter.problems:
        raise InputError(f"{option_of(problem.keys)}: {problem.cause}")
    return complete_task(task, Path(), _read_task_file)


def dotted(keys: Keys) -> str:
    return ".".join(key for key in keys if isinstance(key, str))


def _within(keys: Keys, parts: set[Keys]) -> bool:
    """Each part is a section, or one entry of it."""
    if len(keys) < 2:
        return any(part[:1] == keys for part in parts)
    return keys[:1] in parts or keys[:2] in parts


def _place_in(path: Path, keys: Keys, line: int | None) -> str:
    return f"{path}:{line or 1}" + (f": {dotted(keys)}" if keys else "")


def _with_instances(
    study: Study, folder: Path, problems: list[Problem]
) -> tuple[Study, dict[str, Instance]]:
    cost = replace(study.cost, prices=_path(folder, study.cost.prices, always=True))
    deployments = {name: each for name, each in study.deployments.items() if each}
    try:
        prices = price_list(cost.prices)
    except InputError as error:
        problems.append(Problem(("cost", "prices"), str(error)))
        return study, {}
    for name, each in deployments.items():
        if len(problems) >= MOST_PROBLEMS:
            break
        try:
            deployments[name] = on_instance(each, prices, launched=not each.url)
        except InputError as error:
            problems.append(Problem(("deployments", name, "hardware", "instance"), str(error)))
    return replace(study, cost=cost, deployments=deployments), prices


def _with_suite(study: Study, folder: Path, problems: list[Problem]) -> Study:
    """The study's own workloads are added to the suite's, and its loads replace theirs."""
    try:
        path = suite_path(study.suite or "", folder)
    except InputError as error:
        problems.append(Problem(("suite",), str(error)))
        return study
    suite = _converted(path, hand_down_keys(read_yaml(path)), Suite)
    workloads = {
        name: _with_paths(replace(each, loads=()) if study.loads else each, path.parent)
        for name, each in suite.workloads.items()
    }
    return replace(study, suite=None, workloads=workloads | study.workloads)


def _with_tasks(study: Study, quality: Quality, folder: Path, problems: list[Problem]) -> Study:
    tasks = []
    for index, task in enumerate(quality.tasks):
        try:
            tasks.append(complete_task(task, folder, _read_task_file))
        except InputError as error:
            problems.append(Problem(("quality", "tasks", index), str(error)))
    return replace(study, quality=with_defaults(study, replace(quality, tasks=tuple(tasks))))


def _read_task_file(path: Path) -> Task:
    return _converted(path, read_yaml(path), Task)


def _converted[AnySpec: (Suite, Task)](path: Path, root: Node, kind: type[AnySpec]) -> AnySpec:
    converter = Converter()
    converted: AnySpec = converter.convert(root, kind)
    if converter.problems:
        raise InputError(_list(converter.problems, root, partial(_place_in, path)))
    return converted


def _with_paths[AnyShape: Shape](shape: AnyShape, folder: Path) -> AnyShape:
    if isinstance(shape, Workload):
        groups = {name: _with_paths(each, folder) for name, each in shape.groups.items() if each}
        shape = replace(shape, groups=groups)
    prompts = shape.prompts
    is_generator = prompts and prompts.lower() in GENERATORS
    return replace(
        shape,
        prompts=prompts.lower() if prompts and is_generator else _path(folder, prompts),
        trace=_path(folder, shape.trace, always=True),
        mix=tuple(_with_paths(part, folder) for part in shape.mix if part),
    )


def _with_drafters(tune: Tuning, folder: Path) -> Tuning:
    """Its values are still as they were written, since only `tune` checks them."""

    def located(value: object) -> object:
        if not isinstance(value, dict):
            return value
        drafts = (key for key in value if key_name(key) == "draft" and isinstance(value[key], str))
        return value | {key: _path(folder, value[key]) for key in drafts}

    space = {name: tuple(map(located, values or ())) for name, values in tune.space.items()}
    return replace(tune, space=space)


def _path(folder: Path, value: str | None, always: bool = False) -> str | None:
    """What is not a path may be a hub id, a program on PATH, or a generator's name."""
    if not value:
        return None
    located = folder / Path(value).expanduser()
    is_path = value.startswith((".", "/", "~")) or value.lower().endswith(_FILE_SUFFIXES)
    return str(located.absolute()) if always or is_path or located.exists() else value


def _complete(deployment: Deployment, study: Study, folder: Path) -> Deployment:
    path, launched = partial(_path, folder), not deployment.url
    model, command = deployment.model or study.model, _words(deployment.command)
    usual = (UNKNOWN.name if command else DEFAULT_ENGINE) if launched else None
    engine, target = (
        _engine_named(deployment.engine) if deployment.engine else usual,
        deployment.target,
    )
    if target.kind == "rayservice" and (engine == "vllm" or not (deployment.engine or command)):
        engine = "ray-serve"
    if target.kind == "docker" and "/" in (target.model_cache or ""):
        target = replace(target, model_cache=path(target.model_cache, always=True))

    # One argument such as "--seed 1" is a line, and one such as "--template=a b" is not.
    if len(deployment.args) == 1 and re.match(r"-[^\s=]+\s", deployment.args[0]):
        deployment = replace(deployment, args=_words(deployment.args))

    def program(name: str | None) -> str | None:
        return path(name, always=True) if name and "/" in name else name

    return replace(
        deployment,
        extends=None,
        model=path(model) if launched else model,
        engine=engine,
        target=Target(kind="local") if target.kind == "local" else target,
        environment=path(deployment.environment, always=True),
        program=program(deployment.program),
        command=command and (program(command[0]) or "", *command[1:]),
        settings=_complete_settings(deployment, engine, folder),
        tokenizer=path(deployment.tokenizer),
        ca_bundle=path(deployment.ca_bundle, always=True),
    )


def _complete_settings(deployment: Deployment, engine: str | None, folder: Path) -> Settings:
    settings, hardware = deployment.settings, deployment.hardware
    takes, count = ENGINES.get(engine or "", UNKNOWN).settings, hardware.count or 1
    if count > 1 and "tensor_parallel" in takes and not splits_otherwise(deployment):
        settings = replace(settings, tensor_parallel=settings.tensor_parallel or count)
    # Told so, an engine fails where it would otherwise fall back on the CPU.
    if (hardware.count or hardware.accelerator) and "device" in takes:
        device = "tpu" if "tpu" in (hardware.accelerator or "").lower() else "cuda"
        settings = replace(settings, device=settings.device or device)
    if speculation := settings.speculation:
        located = replace(speculation, draft=_path(folder, speculation.draft))
        settings = replace(settings, speculation=located)
    return settings


def _engine_named(written: str) -> str:
    """However it is punctuated: `llama_cpp`, `Ray Serve`, `mistralrs`."""
    letters = partial(re.sub, r"[\W_]", "")
    return next((name for name in ENGINES if letters(name) == letters(written.lower())), written)


def _words(command: tuple[str, ...]) -> tuple[str, ...]:
    """One line is split as a shell would split it, and no shell runs it."""
    try:
        return tuple(shlex.split(command[0]) or [""]) if len(command) == 1 else command
    except ValueError:
        return command  # A quote is left open, which the engine names.


def _at_its_source(problem: Problem, root: Node) -> Problem:
    """A deployment that names no model has the study's, so a fault in it is on that line."""
    keys = problem.keys
    inherited = keys[2:] == ("model",) and root.find(("model",)) and not root.find(keys)
    return Problem(("model",), problem.cause) if inherited else problem


def _list(problems: list[Problem], root: Node, locate: Locate) -> str:
    # An inherited mistake is one mistake.
    places: dict[tuple[object, str], Problem] = {}
    problems = [_at_its_source(problem, root) for problem in problems]
    problems = [Problem(p.keys, p.cause, p.line or root.line_of(p.keys)) for p in problems]
    for problem in sorted(problems, key=lambda each: each.line or 0):
        places.setdefault((problem.line or problem.keys, problem.cause), problem)
    lines = [f"{locate(p.keys, p.line)}: {p.cause}" for p in places.values()]
    if len(lines) > _MOST_PROBLEMS_SHOWN:
        more = "many" if len(lines) >= MOST_PROBLEMS else len(lines) - _MOST_PROBLEMS_SHOWN
        lines[_MOST_PROBLEMS_SHOWN:] = [f"and {more} more"]
    return "\n".join(lines)
