"""What a check is given, and what it gives back."""

from dataclasses import dataclass
from typing import Literal

from inferdyno.metrics.columns import Columns
from inferdyno.metrics.summary import Summary
from inferdyno.records import CellRecord, ClientRecord
from inferdyno.spec import Deployment

# A verdict, its reason and its remedy.
Finding = tuple[Literal["pass", "warn", "fail", "unproved"], str, str | None]


@dataclass(frozen=True)
class Evidence:
    deployment: Deployment
    record: CellRecord
    client: ClientRecord
    samples: Columns
    summary: Summary
