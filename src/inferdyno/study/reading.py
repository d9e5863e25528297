"""From a file, or from Python values, to a study that is known to be sound."""

from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from inferdyno.engines import DEFAULT_ENGINE
from inferdyno.errors import InputError
from inferdyno.spec import Deployment, Slo, Study
from inferdyno.study.convert import Converter, Problem
from inferdyno.study.inherit import apply_extends
from inferdyno.study.tree import Keys, Node, key_name, read_yaml, tree_of
from inferdyno.study.validate import problems_of

_MOST_PROBLEMS_SHOWN = 20

Locate = Callable[[Keys, int | None], str]


def load_study(study: str | Path | Study) -> Study:
    """Read and check a study. Raises InputError, which lists every mistake."""
    if isinstance(study, Study):
        return check_study(
            tree_of(msgspec.to_builtins(study)), Path(), lambda keys, _: dotted(keys)
        )
    path = Path(study)
    root = read_yaml(path)
    if isinstance(root.value, dict) and "name" not in map(key_name, root.value):
        root.value["name"] = Node(path.stem)

    def locate(keys: Keys, line: int | None) -> str:
        return f"{path}:{line or 1}" + (f": {dotted(keys)}" if keys else "")

    return check_study(root, path.parent, locate)


def check_study(root: Node, folder: Path, locate: Locate) -> Study:
    """Paths are relative to `folder`. `locate` words where a mistake is."""
    converter = Converter()
    root = apply_extends(root, converter.problems)
    study: Study | None = converter.convert(root, Study)
    problems = converter.problems
    if study:
        unreadable = [problem.keys[:2] for problem in problems]
        deployments = {n: _complete(d, study, folder) for n, d in study.deployments.items() if d}
        study = replace(study, deployments=deployments)
        # A part with a mistake holds defaults, about which further complaints would mislead.
        if all(keys[:1] in [("deployments",), ("slo",)] for keys in unreadable):
            problems += [p for p in problems_of(study) if not _within(p.keys, unreadable)]
    if problems or study is None:
        raise InputError(_list(problems, root, locate))
    return study


def read_slo(slo: object) -> Slo:
    converter = Converter()
    targets: Slo = converter.convert(tree_of(slo), Slo)
    if converter.problems:
        raise InputError(f"--slo: {converter.problems[0].cause}")
    return targets


def dotted(keys: Keys) -> str:
    return ".".join(key for key in keys if isinstance(key, str))


def _within(keys: Keys, parts: list[Keys]) -> bool:
    return any(keys[: len(part)] == part or part[: len(keys)] == keys for part in parts)


def _complete(deployment: Deployment, study: Study, folder: Path) -> Deployment:
    def path(value: str | None, always: bool = False) -> str | None:
        """A model or tokenizer may also be a hub id, and a program a name on PATH."""
        if not value:
            return None
        located = folder / Path(value).expanduser()
        is_path = value.startswith((".", "/", "~")) or value.endswith((".gguf", ".json"))
        return str(located.absolute()) if always or is_path or located.exists() else value

    launched = not deployment.url
    model, program = deployment.model or study.model, deployment.program
    engine = deployment.engine or (DEFAULT_ENGINE if launched else None)
    return replace(
        deployment,
        extends=None,
        model=path(model) if launched else model,
        engine=engine and engine.lower(),
        program=path(program, always=True) if program and "/" in program else program,
        tokenizer=path(deployment.tokenizer),
        ca_bundle=path(deployment.ca_bundle, always=True),
    )


def _at_its_source(problem: Problem, root: Node) -> Problem:
    """A deployment that names no model has the study's, so a fault in it is on that line."""
    keys = problem.keys
    inherited = keys[2:] == ("model",) and root.find(("model",)) and not root.find(keys)
    return Problem(("model",), problem.cause) if inherited else problem


def _list(problems: list[Problem], root: Node, locate: Locate) -> str:
    # An inherited mistake is one mistake.
    places: dict[tuple[object, str], Problem] = {}
    problems = [_at_its_source(problem, root) for problem in problems]
    for problem in sorted(problems, key=lambda each: root.line_of(each.keys) or 0):
        places.setdefault((root.line_of(problem.keys) or problem.keys, problem.cause), problem)
    lines = [f"{locate(p.keys, root.line_of(p.keys))}: {p.cause}" for p in places.values()]
    if len(lines) > _MOST_PROBLEMS_SHOWN:
        lines[_MOST_PROBLEMS_SHOWN:] = [f"and {len(lines) - _MOST_PROBLEMS_SHOWN} more"]
    return "\n".join(lines)
