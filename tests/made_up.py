"""Run folders written directly, with timings that a test chooses."""

import random
from pathlib import Path

import msgspec
from msgspec.structs import replace
from support import request

from inferdyno.catalog.prices import prices_to_store
from inferdyno.metrics.columns import to_columns
from inferdyno.metrics.summary import summarize
from inferdyno.records import (
    CellRecord,
    Check,
    ClientRecord,
    DeploymentRecord,
    GpuReading,
    Host,
    LaunchRecord,
    Manifest,
    ServerReading,
)
from inferdyno.results.summaries import keep_summary
from inferdyno.spec import Cell, Deployment, Load, Shape
from inferdyno.store.files import read_samples, sealed
from inferdyno.store.folder import RunFolder
from inferdyno.store.manifest import read_manifest, write_manifest

FAILED = Check(name="no_failures", verdict="fail", reason="3 requests failed")
_PASSED = Check(name="no_failures", verdict="pass", reason="all succeeded")
_HOST = Host(system="Linux", cpu="some CPU", cores=2, memory_gib=8)


def deployment(ttft_ms, price=None, *, error=None, spec=None, seen=None, **timing):
    """`ttft_ms` is by concurrency. By default a request gives 11 tokens in its TTFT and 100 ms.

    `seen` has fields of its launch's record.
    """
    written = {"engine": "vllm", "model": "m", "price": price and {"usd_per_hour": price}}
    return msgspec.convert(written | (spec or {}), Deployment), ttft_ms, error, seen or {}, timing


def write_run(folder, deployments, slo=None, command="run", **manifest):
    folder = Path(folder)
    (folder / "samples").mkdir(parents=True)
    records = {}
    for number, (name, (spec, ttft_ms, error, seen, timing)) in enumerate(deployments.items()):
        launch = LaunchRecord(
            started="2027-01-01T00:00:00+00:00", host=_HOST, inferdyno="0", engine=spec.engine,
            url=spec.url, served_model=spec.model, command=None if spec.url else ["serve"],
            **seen,
        )  # fmt: skip
        cells = [
            _cell(folder, f"{number}-{slots}-{factor}", slots, ttft * factor, group, n, **timing)
            for slots, ttft in ttft_ms.items()
            for group, factor in timing.get("groups", {None: 1}).items()
            for n in range(timing.get("repeats", 1))
        ]
        for record in cells:
            columns = to_columns(read_samples(folder, record.samples))
            record.summary = keep_summary(
                RunFolder(folder), summarize(columns, record.cell, slo or {})
            )
        records[name] = DeploymentRecord(
            spec=spec, cells_left=0, launches=[launch], cells=cells, error=error
        )
    prices = prices_to_store([each.spec for each in records.values()], None)
    write_manifest(
        folder / "manifest.json",
        Manifest(
            command=command, name=folder.name, created="", study_fingerprint="", slo=slo or {},
            deployments=records, **{"prices": prices} | manifest,
        ),
    )  # fmt: skip
    return folder


def add_workload(folder, name, deployments, ranked=True):
    """To the run in `folder`, for those of its deployments that are named."""
    other = read_manifest(write_run(folder / name, deployments) / "manifest.json")
    (folder / name / "manifest.json").unlink()
    manifest = read_manifest(folder / "manifest.json")
    for deployment_name, record in other.deployments.items():
        for each in record.cells:
            each.cell = replace(each.cell, workload=name, ranked=ranked)
            for file in each.files:
                file.path = f"{name}/{file.path}"
        manifest.deployments[deployment_name].cells += record.cells
    write_manifest(folder / "manifest.json", manifest)
    return folder / "manifest.json"


def _cell(
    folder, stem, slots, ttft_ms, group, repeat, *, groups=(None,), repeats=1, waves=8, noise=0,
    jitter_ms=0, gap_ms=10, tokens=11, input_tokens=128, cache="cold", checks=(_PASSED,),
    watched=False, search=None,
):  # fmt: skip
    stem += f"-{repeat}" * (repeats > 1)
    rng, samples, free_at = random.Random(f"{folder.name}{stem}"), [], [0] * slots
    for index in range(waves * slots):
        ttft = (ttft_ms + jitter_ms * (-1) ** (index // slots)) * rng.lognormvariate(0, noise)
        gap = gap_ms * rng.lognormvariate(0, noise / 4)
        samples.append(
            request(index, free_at[index % slots], ttft, gap, tokens, input_tokens=input_tokens)
        )
        free_at[index % slots] = samples[-1].ended_us / 1000
    moments = [round(max(free_at) * 1000 * step / 40) for step in range(40 * watched)]
    readings = [
        reading
        for at_us, running in ((at_us, rng.randint(slots // 2, slots)) for at_us in moments)
        for reading in (
            ServerReading(
                at_us=at_us, running=running, waiting=slots - running, kv_used=running / 70
            ),
            GpuReading(at_us=at_us, index=0, utilization=rng.uniform(0.7, 1)),
        )
    ]  # fmt: skip
    shape = Shape(input_tokens=input_tokens, output_tokens=tokens, prompts=group)
    return CellRecord(
        cell=Cell(
            workload="chat", group=group, groups=len(groups), shape=shape, cache=cache,
            load=Load(concurrency=slots, requests=len(samples), search=search), repeat=repeat,
        ),
        fingerprint=stem, launch=0, started="", finished=True, checks=list(checks),
        samples=_stored(folder, f"{stem}.jsonl", samples),
        unmeasured=_stored(folder, f"{stem}-unmeasured.jsonl", []),
        readings=_stored(folder, f"{stem}-readings.jsonl", readings) if watched else None,
        client=ClientRecord(clock="kernel", cpu_share=0, cpu_s=0, loop_lag_p99_us=0),
    )  # fmt: skip


def _stored(folder, name, records):
    data = msgspec.json.Encoder().encode_lines(records)
    (folder / "samples" / name).write_bytes(data)
    return sealed(f"samples/{name}", data)
