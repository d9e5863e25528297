"""Which stored cells still answer what a study asks."""

import hashlib
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from inferdyno.engines import ENGINES
from inferdyno.errors import DamagedRunError, InputError
from inferdyno.host import observe_host
from inferdyno.records import CellRecord, DeploymentRecord, Manifest
from inferdyno.spec import Cell, Deployment, Study
from inferdyno.store.files import read_blocks
from inferdyno.store.folder import RunFolder
from inferdyno.study.access import expand_variables, for_storing, without_secrets
from inferdyno.study.cells import cells_of
from inferdyno.targets.local import find_program

# For each deployment, its cells by fingerprint.
Plan = dict[str, dict[str, Cell]]


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def plan_of(study: Study) -> Plan:
    cells, plan = cells_of(study), {}
    for name, deployment in study.deployments.items():
        identity = _identity(deployment)
        plan[name] = {_digest([identity, cell]): cell for cell in cells}
    return plan


def open_manifest(
    folder: RunFolder, study: Study, plan: Plan, command: Literal["run", "bench"]
) -> Manifest:
    """A manifest that holds just the stored cells that need not be measured again."""
    records = {
        name: DeploymentRecord(spec=for_storing(deployment), planned_cells=len(plan[name]))
        for name, deployment in study.deployments.items()
    }
    wanted = [(name, record.spec, list(plan[name])) for name, record in records.items()]
    manifest = Manifest(
        command=command,
        name=study.name,
        created=timestamp(),
        study_fingerprint=_digest([study.slo, wanted]),
        slo=study.slo,
        deployments=records,
    )
    try:
        stored = folder.stored_manifest()
    except DamagedRunError as error:
        raise InputError(f"{error}; choose another folder") from None
    if stored is None:
        return manifest
    if "bench" in (command, stored.command):
        raise InputError(f"{folder.path} already holds a result; choose another folder")
    unchanged = stored.study_fingerprint == manifest.study_fingerprint
    if unchanged:
        manifest.created, manifest.set_aside = stored.created, stored.set_aside
    elif any(record.cells for record in stored.deployments.values()):
        folder.keep_earlier_result()
    for name in records.keys() & stored.deployments.keys():
        for cell in stored.deployments[name].cells:
            if cell.fingerprint in plan[name] and _is_reusable(folder.path, cell):
                records[name].cells.append(cell)
            elif unchanged:
                manifest.set_aside += [cell.samples, cell.unmeasured]
        if unchanged or records[name].cells:
            records[name].launches = stored.deployments[name].launches
    return manifest


def _is_reusable(folder: Path, record: CellRecord) -> bool:
    if not record.finished or record.client is None or record.client.stopped_early:
        return False
    try:
        return any(list(map(bool, read_blocks(folder, record.samples))))
    except DamagedRunError:
        return False


def _identity(deployment: Deployment) -> list[object]:
    """All that could change a measurement, and nothing that could not, such as a price."""
    expanded = replace(
        deployment,
        env=expand_variables(deployment.env),
        headers=expand_variables(deployment.headers),
    )
    spec = replace(without_secrets(expanded), price=None, api_key_env=None, start_timeout=1.0)
    if deployment.engine is None:
        return [spec]
    program = find_program(deployment.program or ENGINES[deployment.engine].program)
    return [spec, observe_host(), _file_states(program), _file_states(deployment.model)]


def _file_states(name: str | None) -> list[tuple[str, int, int]]:
    """Size and time of change: hashing a model's weights would take minutes."""
    path = Path(name or "")
    if not path.is_absolute():
        return []
    files = [
        each for each in (sorted(path.iterdir()) if path.is_dir() else [path]) if each.is_file()
    ]
    return [(each.name, each.stat().st_size, each.stat().st_mtime_ns) for each in files]


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:20]
