"""Everything that can be known to be wrong before anything starts."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

from inferdyno.engines import ENGINES
from inferdyno.engines.dialect import RESERVED_FIELDS
from inferdyno.errors import InputError, suggest
from inferdyno.load.pacers import scheduled_requests
from inferdyno.load.pool import SPARE_DESCRIPTORS, raise_descriptor_limit
from inferdyno.load.route import route_to
from inferdyno.spec import MAX_REQUESTS, Client, Deployment, Study, Sweep
from inferdyno.study.access import api_key, expand_variables
from inferdyno.study.cells import levels_of
from inferdyno.study.convert import Problem
from inferdyno.targets.local import find_program
from inferdyno.workloads.tokenizer import token_counter

_LAUNCH_KEYS = ("engine", "program", "settings", "args", "env", "start_timeout")
_OPEN_LOOP_KEYS = ("arrivals", "burstiness", "max_concurrency")

# The key at fault, with dots between its levels, and the cause.
Faults = Iterator[tuple[str, str]]


def problems_of(study: Study) -> list[Problem]:
    places: dict[tuple[str | int, ...], Faults] = {}
    for index, sweep in enumerate(study.loads):
        places["loads", index] = _sweep_faults(sweep, study.client)
    problems = []
    for name, workload in study.workloads.items():
        if workload.output_tokens and workload.max_output_tokens:
            cause = "give output_tokens (a fixed length) or max_output_tokens, not both"
            problems.append(Problem(("workloads", name, "max_output_tokens"), cause))
        for index, sweep in enumerate(workload.loads):
            places["workloads", name, "loads", index] = _sweep_faults(sweep, study.client)
    if not study.deployments:
        problems.append(Problem(("deployments",), "there must be at least one"))
    for name, deployment in study.deployments.items():
        places["deployments", name] = _deployment_faults(deployment, study)
    for keys, faults in places.items():
        problems += [Problem((*keys, *key.split(".")), cause) for key, cause in faults]
    return problems


def _sweep_faults(sweep: Sweep, client: Client) -> Faults:
    levels = len(sweep.rate or sweep.concurrency or (1,))
    if sweep.rate and sweep.concurrency:
        yield "rate", "give a concurrency or a rate, not both; max_concurrency caps a rate"
    if sweep.requests and sweep.duration:
        yield "duration", "give a number of requests or a duration, not both"
    if len(sweep.requests) not in (0, 1, levels):
        yield "requests", f"give one count, or one for each of the {levels} levels"
    for key in _OPEN_LOOP_KEYS:
        if not sweep.rate and _is_set(sweep, key):
            yield key, "this applies only with a rate"
    if sweep.rate and _is_set(sweep, "burstiness") and sweep.arrivals != "gamma":
        yield "burstiness", "this applies only to gamma arrivals"
    if sweep.ramp and not sweep.rate and sweep.ramp > (sweep.duration or 0):
        yield "ramp", "a ramp of concurrency needs a duration at least as long"
    for load in levels_of(sweep):
        if load.requests and load.requests < (load.concurrency or 0):
            yield (
                "requests",
                f"{load.requests} requests cannot fill a concurrency of {load.concurrency}",
            )
        if load.rate and scheduled_requests(load) > MAX_REQUESTS:
            yield "duration", f"this makes more than the limit of {MAX_REQUESTS:,} requests a cell"
        needed = math.ceil((load.concurrency or 0) / (client.workers or 1)) + SPARE_DESCRIPTORS
        if not client.ray and needed > (limit := raise_descriptor_limit()):
            cause = f"this needs {needed:,} open files a worker, and the hard limit is {limit:,}"
            yield "concurrency", f"{cause}; raise it (ulimit -Hn), or use more workers"


def _deployment_faults(deployment: Deployment, study: Study) -> Faults:
    for key in deployment.extra_body:
        if key in RESERVED_FIELDS:
            yield f"extra_body.{key}", f"inferdyno sets the field '{key}', and it cannot be changed"
    if variable := deployment.api_key_env:
        yield from _refusal(
            "api_key_env", lambda: route_to("localhost", {"key": api_key(variable)})
        )
    yield from _refusal(
        "headers", lambda: route_to("localhost", expand_variables(deployment.headers))
    )
    if bundle := deployment.ca_bundle:
        yield from _refusal("ca_bundle", route_to("https://localhost", {}, bundle).tls_context)
    if tokenizer := deployment.tokenizer:
        yield from _refusal("tokenizer", lambda: token_counter(tokenizer))
    if url := deployment.url:
        yield from _refusal("url", lambda: route_to(url))
        for key in _LAUNCH_KEYS:
            if _is_set(deployment, key):
                yield key, "a deployment with a url is already running, so this cannot apply"
    else:
        yield from _launch_faults(deployment, study)


def _launch_faults(deployment: Deployment, study: Study) -> Faults:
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
    yield from _refusal("env", lambda: expand_variables(deployment.env))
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
    context = deployment.settings.context
    for label, workload in study.workloads.items():
        needed = workload.input_tokens + (workload.output_tokens or 1)
        if context and needed > context:
            yield "settings.context", f"the workload '{label}' needs {needed:,} tokens"


def _refusal(key: str, attempt: Callable[[], object]) -> Faults:
    try:
        attempt()
    except InputError as error:
        yield key, str(error)


def _is_set(spec: Sweep | Deployment, key: str) -> bool:
    return bool(getattr(spec, key) != getattr(type(spec)(), key))
