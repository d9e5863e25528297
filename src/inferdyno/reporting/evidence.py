"""What ran, and what the server and its GPUs reported, as labelled lines."""

import shlex
from collections import Counter

from inferdyno.metrics.gpus import GpuFigures
from inferdyno.metrics.server import Level
from inferdyno.records import LaunchRecord, Weights
from inferdyno.reporting.table import number
from inferdyno.results import CellResult
from inferdyno.spec import Deployment

Rows = list[tuple[str, str]]
VERBATIM = ("command", "variables", "configuration")


def engine_of(launch: LaunchRecord) -> str:
    return " ".join(filter(None, (launch.engine, launch.engine_version)))


def launch_rows(spec: Deployment, launch: LaunchRecord) -> Rows:
    host, kinds = launch.host, Counter(gpu.name for gpu in launch.gpus)
    gpus = ", ".join(f"{count} x {name}" for name, count in kinds.items())
    driver = next((f", driver {gpu.driver}" for gpu in launch.gpus if gpu.driver), "")
    rows = {
        "model": _weights(launch.weights[0]) if launch.weights else launch.served_model,
        "drafter": ", ".join(map(_weights, launch.weights[1:])),
        "engine": engine_of(launch),
        "it reported": ", ".join(f"{k} {str(v).lower()}" for k, v in launch.effective.items()),
        "kernels": ", ".join(launch.kernels),
        "URL": spec.url,
        "proxy": launch.proxy,
        "price": spec.price and f"${spec.price.usd_per_hour:g} an hour",
        "start-up": launch.startup_s and f"{launch.startup_s:g} s",
        "compiling": launch.compile_s and f"{launch.compile_s:g} s",
        "measured": launch.started,
        "host" if launch.command else "client": (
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


def cell_rows(result: CellResult) -> Rows:
    rows: dict[str, str | None] = {}
    if server := result.server:
        rows = {
            "running": _level(server.running, "{:,.1f}"),
            "queued": _level(server.waiting, "{:,.1f}"),
            "KV cache in use": _level(server.kv_used, "{:.1%}"),
            "prefix hits": _shown(server.prefix_hit_share, "{:.0%} of prompt tokens"),
            "preemptions": _shown(server.preemptions, "{:,}"),
            "drafts accepted": _shown(server.speculation_acceptance, "{:.0%}"),
        }
    rows |= {f"GPU {gpu.index}": _gpu(gpu) for gpu in result.gpus}
    return [(label, value) for label, value in rows.items() if value]


def _weights(weights: Weights) -> str:
    if weights.revision:
        return f"{weights.name}, revision {weights.revision}"
    return f"{weights.name}, SHA-256 {weights.sha256}" if weights.sha256 else weights.name


def _gpu(gpu: GpuFigures) -> str:
    parts = (
        _level(gpu.utilization, "{:.0%}"),
        gpu.memory_mib and f"{gpu.memory_mib.peak:,.0f} MiB",
        gpu.power_w and f"{number(gpu.power_w)} W",
    )
    return "; ".join(str(part) for part in parts if part)


def _level(level: Level | None, form: str) -> str | None:
    return (
        f"{form.format(level.mean)} on average, {form.format(level.peak)} at most"
        if level
        else None
    )


def _shown(value: float | None, form: str) -> str | None:
    return None if value is None else form.format(value)
