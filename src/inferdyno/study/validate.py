"""Everything that can be known to be wrong before anything starts."""

from pathlib import Path

from inferdyno.decision.curves import split_baseline
from inferdyno.engines import ENGINES
from inferdyno.engines.dialect import RESERVED_FIELDS
from inferdyno.errors import suggest
from inferdyno.load.route import route_to
from inferdyno.spec import Cell, Deployment, Study
from inferdyno.study.access import api_key, expand_variables
from inferdyno.study.cells import cells_of, shapes_of
from inferdyno.study.convert import Problem
from inferdyno.study.tree import Keys
from inferdyno.study.validate_workloads import (
    Faults,
    is_set,
    refusal,
    sweep_faults,
    workload_faults,
)
from inferdyno.targets.local import find_program
from inferdyno.workloads.lengths import usual_length
from inferdyno.workloads.series import parts_of
from inferdyno.workloads.tokenizer import token_counter

_LAUNCH_KEYS = ("engine", "program", "settings", "args", "env", "start_timeout")


def problems_of(study: Study) -> list[Problem]:
    places: dict[Keys, Faults] = {(): _study_faults(study)}
    for index, sweep in enumerate(study.loads):
        places["loads", index] = sweep_faults(sweep, study)
    for name, workload in study.workloads.items():
        places["workloads", name] = workload_faults(workload, study)
        for index, sweep in enumerate(workload.loads):
            places["workloads", name, "loads", index] = sweep_faults(sweep, study)
    problems = _located(places)
    cells = [] if problems else cells_of(study)
    deployments = study.deployments.items()
    return problems + _located(
        {("deployments", n): _deployment_faults(d, cells) for n, d in deployments}
    )


def _located(places: dict[Keys, Faults]) -> list[Problem]:
    return [
        Problem((*keys, *key.split(".")), cause)
        for keys, faults in places.items()
        for key, cause in faults
    ]


def _study_faults(study: Study) -> Faults:
    if not study.deployments:
        yield "deployments", "there must be at least one"
    if study.budget.usd and (unpriced := [n for n, d in study.deployments.items() if not d.price]):
        yield "budget.usd", f"a budget in dollars needs a price for {', '.join(unpriced)}"
    name = split_baseline(study.baseline, set(study.deployments))[0]
    if name and name not in study.deployments:
        yield "baseline", f"no deployment '{name}'; {suggest(name, study.deployments)}"
    replays = any(s.trace for each in study.workloads.values() for s in shapes_of(each).values())
    if any(sweep.speed for sweep in study.loads) and not replays:
        yield "loads.speed", "a speed applies only to a trace"


def _deployment_faults(deployment: Deployment, cells: list[Cell]) -> Faults:
    for key in deployment.extra_body:
        if key in RESERVED_FIELDS:
            yield f"extra_body.{key}", f"inferdyno sets the field '{key}', and it cannot be changed"
    if variable := deployment.api_key_env:
        yield from refusal("api_key_env", lambda: route_to("localhost", {"key": api_key(variable)}))
    yield from refusal(
        "headers", lambda: route_to("localhost", expand_variables(deployment.headers))
    )
    if bundle := deployment.ca_bundle:
        yield from refusal("ca_bundle", route_to("https://localhost", {}, bundle).tls_context)
    if tokenizer := deployment.tokenizer:
        yield from refusal("tokenizer", lambda: token_counter(tokenizer))
    if url := deployment.url:
        yield from refusal("url", lambda: route_to(url))
        for key in _LAUNCH_KEYS:
            if is_set(deployment, key):
                yield key, "a deployment with a url is already running, so this cannot apply"
    else:
        yield from _launch_faults(deployment, cells)


def _launch_faults(deployment: Deployment, cells: list[Cell]) -> Faults:
    name = deployment.engine or ""
    if name not in ENGINES:
        yield "engine", f"unknown engine '{name}'; {suggest(name, ENGINES)}"
        return
    engine, model = ENGINES[name], deployment.model
    if not find_program(deployment.program or engine.program):
        if deployment.program:
            yield "program", f"'{deployment.program}' is missing, or cannot be run"
        else:
            yield "engine", f"the program '{engine.program}' is missing; {engine.install_hint}"
    for setting in deployment.settings.given().keys() - engine.settings:
        has = ", ".join(sorted(engine.settings))
        yield f"settings.{setting}", f"{name} has no setting '{setting}'; it has {has}"
    yield from refusal("env", lambda: expand_variables(deployment.env))
    if any(each.partition("=")[0] in ("--host", "--port") for each in deployment.args):
        yield "args", "inferdyno sets the host and the port, to keep the engine on loopback"
    if not model:
        yield "model", "no model is named, here or at the top of the study"
    elif Path(model).is_absolute() and not Path(model).exists():
        yield "model", f"{model} does not exist"
    elif model.startswith("-"):
        yield "model", f"'{model}' is not a model's name"
    else:
        yield from ((".".join(keys), cause) for keys, cause in engine.objections(deployment))
    for cell in cells if (context := deployment.settings.context) else ():
        for part in parts_of(cell.shape):
            needed = usual_length(part.input_tokens or 0) + usual_length(part.output_tokens or 1)
            if context and needed > context:
                yield "settings.context", f"the workload '{cell.workload}' needs {needed:,} tokens"
                return
