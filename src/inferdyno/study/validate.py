"""Everything that can be known to be wrong before anything starts."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import accumulate, chain

from inferdyno.cost import read_demand
from inferdyno.decision.curves import split_baseline
from inferdyno.engines import ENGINES, UNKNOWN
from inferdyno.engines.dialect import RESERVED_FIELDS
from inferdyno.errors import InputError, suggest
from inferdyno.evidence.nvml import local_gpus
from inferdyno.load.route import is_loopback, route_to
from inferdyno.readers.convert import Problem
from inferdyno.readers.tree import Keys
from inferdyno.records import Instance
from inferdyno.spec import Deployment, Study
from inferdyno.study.access import api_key, own_variables
from inferdyno.study.cells import cell_counts, cells_of, shapes_of
from inferdyno.study.fairness import why_unfair
from inferdyno.study.tasks import quality_faults, task_faults
from inferdyno.study.validate_launch import launch_faults, longest_request
from inferdyno.study.validate_workloads import (
    Faults,
    is_set,
    refusal,
    sweep_faults,
    workload_faults,
)
from inferdyno.variables import expand_variables
from inferdyno.workloads.tokenizer import token_counter

_MOST_CELLS = 10_000
_LAUNCH_KEYS = (
    "engine", "revision", "environment", "program", "command", "settings", "args", "env", "confine",
    "start_timeout", "target",
)  # fmt: skip


def problems_of(
    study: Study, prices: Mapping[str, Instance], on_this_machine: bool
) -> list[Problem]:
    if any(count > _MOST_CELLS for count in accumulate(cell_counts(study))):
        cause = f"with the workloads, that makes more than the limit of {_MOST_CELLS:,} cells"
        return [Problem(("loads",), cause)]
    places: dict[Keys, Faults] = {(): _study_faults(study)}
    for index, sweep in enumerate(study.loads):
        places["loads", index] = sweep_faults(sweep, study)
    for name, workload in study.workloads.items():
        places["workloads", name] = workload_faults(workload, study)
        for index, sweep in enumerate(workload.loads):
            places["workloads", name, "loads", index] = sweep_faults(sweep, study)
    if study.quality:
        places["quality",] = quality_faults(study.quality, study)
        for index, task in enumerate(study.quality.tasks):
            places["quality", "tasks", index] = task_faults(task, study)
    problems = _located(places)
    cells = [] if problems else cells_of(study)
    deployments = study.deployments.items()
    engines = [
        ENGINES.get(name or "", UNKNOWN)
        for name in dict.fromkeys(each.engine for _, each in deployments)
    ]
    unfair = [why_unfair(engine, cell) for engine in engines for cell in cells]
    if unfair and all(unfair):
        problems.append(Problem(("workloads",), f"nothing would be measured: {unfair[0]}"))
    places, longest = {}, longest_request(cells)
    for name, deployment in deployments:
        faults = [_deployment_faults(deployment)]
        faults += (
            [] if deployment.url else [launch_faults(study, name, prices, longest, on_this_machine)]
        )
        faults += [_what_is_missing(deployment)] if on_this_machine else []
        places["deployments", name] = chain(*faults)
    return problems + _located(places)


def _located(places: dict[Keys, Faults]) -> list[Problem]:
    return [
        Problem((*keys, *key.split(".")), cause)
        for keys, faults in places.items()
        for key, cause in faults
    ]


def _study_faults(study: Study) -> Faults:
    if not study.deployments:
        yield "deployments", "there must be at least one"
    if study.client.ray and any(each.confine for each in study.deployments.values()):
        yield "client.ray", "its workers cannot enter the network of an engine that is confined"
    unpriced = [n for n, d in study.deployments.items() if not (d.price or d.hardware.instance)]
    if study.budget.usd and unpriced:
        yield "budget.usd", f"a budget in dollars needs a price for {', '.join(unpriced)}"
    if demand := study.cost.demand:
        yield from refusal("cost.demand", lambda: read_demand(demand))
    name = split_baseline(study.baseline, set(study.deployments))[0]
    if name and name not in study.deployments:
        yield "baseline", f"no deployment '{name}'; {suggest(name, study.deployments)}"
    replays = any(s.trace for each in study.workloads.values() for s in shapes_of(each).values())
    if any(sweep.speed for sweep in study.loads) and not replays:
        yield "loads.speed", "a speed applies only to a trace"


def _deployment_faults(deployment: Deployment) -> Faults:
    for key in deployment.extra_body:
        if key in RESERVED_FIELDS:
            yield f"extra_body.{key}", f"inferdyno sets the field '{key}', and it cannot be changed"
    addresses = {"metrics_url": deployment.metrics_url, "hardware.dcgm": deployment.hardware.dcgm}
    if deployment.url:
        for key, address in ({"url": deployment.url} | addresses).items():
            yield from refusal(key, partial(route_to, address)) if address else ()
        for key in _LAUNCH_KEYS:
            if is_set(deployment, key):
                yield key, "a deployment with a url is already running, so this cannot apply"
    else:
        for key, value in addresses.items():
            if value:
                yield key, "this is for a deployment with a url; inferdyno watches what it launches"
    yield from _hardware_faults(deployment)


def _what_is_missing(deployment: Deployment) -> Faults:
    if variable := deployment.api_key_env:
        yield from refusal("api_key_env", lambda: route_to("localhost", {"key": api_key(variable)}))
    yield from refusal(
        "headers", lambda: route_to("localhost", expand_variables(deployment.headers))
    )
    if bundle := deployment.ca_bundle:
        yield from refusal("ca_bundle", route_to("https://localhost", {}, bundle).tls_context)
    if tokenizer := deployment.tokenizer:
        yield from refusal("tokenizer", lambda: token_counter(tokenizer))
    if not deployment.url:
        yield from refusal("env", lambda: expand_variables(own_variables(deployment)))


def _hardware_faults(deployment: Deployment) -> Faults:
    hardware = deployment.hardware
    if len(set(hardware.gpus)) < len(hardware.gpus):
        yield "hardware.gpus", "a GPU is named twice"
    if hardware.accelerators not in (None, hardware.count):
        yield "hardware.accelerators", f"`gpus` names {hardware.count}"
    if deployment.url and hardware.gpus and not hardware.dcgm:
        with suppress(InputError):
            if not is_loopback(route_to(deployment.url).host):
                yield "hardware.gpus", "another host's GPUs need the address of its `dcgm` exporter"
            elif missing := set(hardware.gpus) - {gpu.index for gpu in local_gpus()}:
                yield "hardware.gpus", f"this machine has no GPU {min(missing)}"
