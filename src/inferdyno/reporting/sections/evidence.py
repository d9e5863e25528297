"""What ran, as labelled lines."""

import shlex
from collections import Counter

from inferdyno.records import LaunchRecord, Placement, Weights
from inferdyno.reporting.blocks import Block, Facts, Line, Lines, Section, without_empty
from inferdyno.reporting.text import assignments
from inferdyno.results.deployments import DeploymentResult

_Rows = list[tuple[str, str]]
_VERBATIM = ("command", "variables", "configuration", "failure")


def evidence(deployments: list[DeploymentResult]) -> Section:
    parts: list[Block] = [
        Section(
            each.name,
            [Facts(_facts(each), _VERBATIM)],
            folded=len(deployments) > 3,
            tone="bad" if each.error else "",
        )
        for each in deployments
    ]
    return Section("What ran", without_empty(parts), anchor="evidence")


def server_line(deployment: DeploymentResult) -> Lines:
    launch, engine = deployment.launch, f" ({deployment.engine})" * bool(deployment.engine)
    return Lines([Line(f"{launch.served_model} at {launch.url}{engine}")] if launch else [])


def _facts(deployment: DeploymentResult) -> _Rows:
    rows = {"run": deployment.run, "failure": deployment.error}
    if origin := deployment.origin:
        rows |= {
            "imported from": "a table" if origin.tool == "table" else origin.tool,
            "source": origin.source,
            "measured": origin.date,
            "model": deployment.model,
            "engine": deployment.engine,
            "parameters": assignments(origin.parameters),
            "hardware": deployment.hardware,
        }
    known = [(label, text) for label, text in rows.items() if text]
    return known + (_launch_rows(deployment, deployment.launch) if deployment.launch else [])


def _launch_rows(deployment: DeploymentResult, launch: LaunchRecord) -> _Rows:
    host, kinds = launch.host, Counter(gpu.name for gpu in launch.gpus)
    gpus = ", ".join(f"{count} x {name}" for name, count in kinds.items())
    driver = next((f", driver {gpu.driver}" for gpu in launch.gpus if gpu.driver), "")
    rows = {
        "model": _weights(launch.weights[0]) if launch.weights else launch.served_model,
        "drafter": ", ".join(map(_weights, launch.weights[1:])),
        "engine": deployment.engine,
        "it reported": ", ".join(f"{k} {str(v).lower()}" for k, v in launch.effective.items()),
        "kernels": ", ".join(launch.kernels),
        "URL": deployment.spec.url,
        "proxy": launch.proxy,
        "start-up": launch.startup_s and f"{launch.startup_s:g} s",
        "compiling": launch.compile_s and f"{launch.compile_s:g} s",
        "measured": launch.started,
        **(_placement_rows(launch.placement) if launch.placement else {}),
        "run from" if deployment.spec.on_a_cluster else "host" if launch.command else "client": (
            f"{host.cpu}, {host.cores} cores, {host.memory_gib} GiB, {host.system}"
        ),
        "GPUs": gpus + driver,
        "network": "its own" if launch.confined else None,
        "open ports": ", ".join(launch.open_ports or ()),
        "stopped": "not cleanly" if launch.stopped_cleanly is False else None,
        "command": shlex.join(launch.command or ()),
        "variables": " ".join(f"{k}={shlex.quote(v)}" for k, v in launch.env.items()),
        "configuration": "; ".join(f"{name}: {text}" for name, text in launch.config.items()),
    }
    return [(label, str(value)) for label, value in rows.items() if value]


def _placement_rows(place: Placement) -> dict[str, str | None]:
    return {
        "target": ", ".join(filter(None, (place.kind, place.context, place.namespace))),
        "image": ", ".join(filter(None, (place.image, place.image_digest))),
        "node": ", ".join(filter(None, (place.node, place.instance_type, place.zone))),
        "load from": place.client,
    }


def _weights(weights: Weights) -> str:
    if weights.revision:
        return f"{weights.name}, revision {weights.revision}"
    return f"{weights.name}, SHA-256 {weights.sha256}" if weights.sha256 else weights.name
