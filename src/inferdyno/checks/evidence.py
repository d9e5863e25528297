"""What a check is given, and what it gives back."""

from dataclasses import dataclass
from typing import Literal

from inferdyno.metrics.columns import Columns
from inferdyno.metrics.gpus import GpuFigures
from inferdyno.metrics.server import ServerFigures
from inferdyno.metrics.summary import Summary
from inferdyno.records import CellRecord, ClientRecord, LaunchRecord
from inferdyno.spec import Deployment

# A verdict, its reason and its remedy.
Finding = tuple[Literal["pass", "warn", "fail", "unproved"], str, str | None]


@dataclass(frozen=True)
class Evidence:
    deployment: Deployment
    launch: LaunchRecord
    record: CellRecord
    client: ClientRecord
    samples: Columns
    summary: Summary
    server: ServerFigures | None
    gpus: list[GpuFigures]
