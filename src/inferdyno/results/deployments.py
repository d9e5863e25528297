"""What each deployment of a run was, and what it costs."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from inferdyno.catalog.accelerators import kind_of
from inferdyno.cost import Tariff, on_instance, tariff_of
from inferdyno.errors import InputError
from inferdyno.records import (
    DeploymentRecord,
    Instance,
    LaunchRecord,
    Manifest,
    Origin,
    SkippedCell,
)
from inferdyno.spec import Deployment, Price


class DeploymentResult(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    # The name of its run's folder.
    run: str = ""
    source: Literal["measured", "imported"] = "measured"
    spec: Deployment
    # As observed, or else as stated. None on a CPU, and where neither tells.
    accelerator: str | None = None
    accelerators: int | None = None
    model_config: dict[str, Any] | None = None
    # None if it is unpriced.
    tariff: Tariff | None = None
    launches: list[LaunchRecord] = []
    origin: Origin | None = None
    skipped: list[SkippedCell] = []
    # None and empty where its run has no quality gate.
    quality_baseline: str | None = None
    quality_tasks: tuple[str, ...] = ()
    # Why it has fewer results than were planned, if it has.
    error: str | None = None

    @property
    def launch(self) -> LaunchRecord | None:
        return self.launches[-1] if self.launches else None

    @property
    def brief_error(self) -> str:
        """Without the end of its engine's log."""
        return (self.error or "").partition("\n")[0]

    @property
    def model(self) -> str | None:
        return self.spec.model or (self.launch and self.launch.served_model)

    @property
    def revision(self) -> str | None:
        weights = self.launch.weights[0] if self.launch and self.launch.weights else None
        return (weights and (weights.revision or weights.sha256)) or self.spec.revision

    @property
    def engine(self) -> str | None:
        """With its version."""
        if launch := self.launch:
            return " ".join(filter(None, (launch.engine, launch.engine_version))) or None
        return self.origin.engine if self.origin else self.spec.engine

    @property
    def hardware(self) -> str | None:
        if self.accelerator:
            return f"{self.accelerators or '?'} × {self.accelerator}"
        if self.spec.on_a_cluster:
            placement = self.launch and self.launch.placement
            return placement.instance_type if placement else None
        if self.launch and self.launch.command:
            return f"{self.launch.host.cores} cores of {self.launch.host.cpu}"
        return self.spec.hardware.instance


def deployment_results(
    manifest: Manifest, names: Mapping[str, str], run: str, prices: Mapping[str, Instance]
) -> list[DeploymentResult]:
    """`names` has what the report calls each deployment."""
    quality, results = manifest.quality, []
    for name, record in manifest.deployments.items():
        accelerator, count = _accelerators(record)
        results.append(
            DeploymentResult(
                name=names[name],
                run=run,
                source="imported" if record.origin else "measured",
                spec=record.spec,
                accelerator=accelerator,
                accelerators=count,
                model_config=record.model_config,
                tariff=tariff_of(record.spec, prices),
                launches=record.launches,
                origin=record.origin,
                skipped=record.skipped,
                quality_baseline=names[quality.baseline] if quality else None,
                quality_tasks=tuple(quality.tasks) if quality else (),
                error=why_unfinished(record),
            )
        )
    return results


def why_unfinished(record: DeploymentRecord) -> str | None:
    unmeasured = f"{record.cells_left} of its cells were not measured"
    return record.error or (unmeasured if record.cells_left else None)


def repriced(
    result: DeploymentResult, price: Price | str, prices: Mapping[str, Instance]
) -> DeploymentResult:
    """`price` may be the name of an instance, which must have the hardware that was measured."""
    if isinstance(price, Price):
        return replace(result, tariff=tariff_of(Deployment(price=price), prices))
    launched = bool(result.spec.engine)
    hardware = replace(
        result.spec.hardware,
        instance=price,
        accelerator=result.accelerator,
        accelerators=result.accelerators,
    )
    spec = on_instance(replace(result.spec, price=None, hardware=hardware), prices, launched)
    if launched and spec.hardware.accelerator and not result.accelerator:
        raise InputError(f"it ran on a CPU, and {price} is priced for its accelerators")
    return replace(
        result,
        accelerator=spec.hardware.accelerator,
        accelerators=spec.claimed_gpus,
        tariff=tariff_of(spec, prices),
    )


def _accelerators(record: DeploymentRecord) -> tuple[str | None, int | None]:
    spec, observed = record.spec, record.launches[-1].gpus if record.launches else []
    kinds = {kind_of(gpu.name) for gpu in observed}
    stated = spec.hardware.accelerator
    kind = kinds.pop() if len(kinds) == 1 else stated and kind_of(stated)
    if not kind or spec.settings.device == "cpu":
        return None, None
    # An exporter lists its host's other GPUs too.
    return kind, spec.claimed_gpus or (len(observed) if spec.engine or len(observed) == 1 else None)
