"""What ran, and what the server and its GPUs reported, as labelled lines."""

import shlex
from collections import Counter

from inferdyno.metrics.gpus import GpuFigures
from inferdyno.metrics.server import Gauge
from inferdyno.records import LaunchRecord, Placement, Weights
from inferdyno.reporting.blocks import Block, Facts, Line, Lines, Section, without_empty
from inferdyno.reporting.model import Report
from inferdyno.reporting.text import assignments, number
from inferdyno.results.cells import CellResult
from inferdyno.results.deployments import DeploymentResult

Rows = list[tuple[str, str]]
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


def tags_of(report: Report) -> list[str]:
    """The report at a glance."""
    deployments, counts = report.deployments, [each.requests for each in report.cells]
    models, kinds = (
        {d.model for d in deployments} - {None},
        {d.accelerator for d in deployments} - {None},
    )
    dates = {d.launch.started[:10] if d.launch else d.origin and d.origin.date for d in deployments}
    first, *later = sorted(each[:10] for each in dates if each) or [""]
    failed = sum(each.failed or 0 for each in counts)
    sent, imported = (
        failed + sum(n.ok or 0 for n in counts),
        sum(bool(d.origin) for d in deployments),
    )
    tags = [
        _counted(len(deployments), "deployment"),
        _counted(len(counts), "cell"),
        _counted(sent, "request")
        + f", {failed:,} failed" * all(n.failed is not None for n in counts) * bool(sent),
        *(models if len(models) == 1 else [_counted(len(models), "model")]),
        *(sorted(map(str, kinds)) if len(kinds) < 5 else [_counted(len(kinds), "accelerator")]),
        "imported" if imported == len(deployments) else f"{imported:,} imported" * bool(imported),
        first + f" to {later[-1]}" if later else first,
    ]
    return [tag for tag in tags if tag]


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}" if count else ""


def _facts(deployment: DeploymentResult) -> Rows:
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


def _launch_rows(deployment: DeploymentResult, launch: LaunchRecord) -> Rows:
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


def cell_facts(result: CellResult) -> Rows:
    rows: dict[str, str | None] = {}
    if server := result.server:
        rows = {
            "running": _gauge(server.running, "{:,.1f}"),
            "queued": _gauge(server.waiting, "{:,.1f}"),
            "KV cache in use": _gauge(server.kv_used, "{:.1%}"),
            "prefix hits": _shown(server.prefix_hit_share, "{:.0%} of prompt tokens"),
            "preemptions": _shown(server.preemptions, "{:,}"),
            "drafts accepted": _shown(server.speculation_acceptance, "{:.0%}"),
        }
    rows |= {f"GPU {gpu.index}": _gpu(gpu) for gpu in result.gpus}
    return [(label, value) for label, value in rows.items() if value]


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


def _gpu(gpu: GpuFigures) -> str:
    parts = (
        _gauge(gpu.utilization, "{:.0%}"),
        gpu.memory_mib and f"{gpu.memory_mib.peak:,.0f} MiB",
        gpu.power_w and f"{number(gpu.power_w)} W",
    )
    return "; ".join(str(part) for part in parts if part)


def _gauge(gauge: Gauge | None, form: str) -> str | None:
    return (
        f"{form.format(gauge.mean)} on average, {form.format(gauge.peak)} at most"
        if gauge
        else None
    )


def _shown(value: float | None, form: str) -> str | None:
    return None if value is None else form.format(value)
