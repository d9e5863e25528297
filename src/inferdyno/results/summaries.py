"""A cell's summary, kept beside its samples so that a report need not parse them again."""

from pathlib import Path

import msgspec

from inferdyno.errors import DamagedRunError
from inferdyno.metrics.summary import Summary
from inferdyno.records import CellRecord, StoredFile
from inferdyno.spec import Slo
from inferdyno.store.files import check_seal, read_records
from inferdyno.store.folder import RunFolder
from inferdyno.version import VERSION


class _Kept(msgspec.Struct):
    inferdyno: str
    summary: Summary


def keep_summary(folder: RunFolder, summary: Summary) -> StoredFile:
    return folder.write_records("summaries", [_Kept(VERSION, summary)])


def kept_summary(folder: Path, record: CellRecord, slo: Slo) -> Summary | None:
    """None unless the samples are intact, and this version made it from them for these targets."""
    try:
        kept = read_records(folder, record.summary, _Kept) if record.summary else []
        limits = [(target, limit_s * 1e3) for target, limit_s in slo.items()]
        for each in kept:
            if each.inferdyno == VERSION and limits == [
                (t.target, t.limit_ms) for t in each.summary.slo
            ]:
                check_seal(folder, record.samples)
                return each.summary
    except DamagedRunError:
        return None
    return None
