"""Which stored cells still answer what a study asks."""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from inferdyno.catalog.prices import prices_to_store
from inferdyno.checks import is_eligible
from inferdyno.digests import digest
from inferdyno.engines import ENGINES
from inferdyno.errors import DamagedRunError, InputError
from inferdyno.host import observe_host
from inferdyno.records import (
    AnswersRecord,
    CellRecord,
    Command,
    DeploymentRecord,
    Manifest,
    QualityRecord,
    StoredFile,
)
from inferdyno.redaction import names_a_secret
from inferdyno.spec import Cell, Deployment, Study
from inferdyno.store.files import read_blocks, read_readings, read_samples, sealed
from inferdyno.store.folder import RunFolder
from inferdyno.store.manifest import read_manifest
from inferdyno.study.access import for_storing, own_variables
from inferdyno.study.cells import cells_of
from inferdyno.targets.gpus import suitable_gpus
from inferdyno.targets.programs import find_program, package_version
from inferdyno.variables import expand_variables

# For each deployment, its cells by fingerprint.
Plan = dict[str, dict[str, Cell]]
# These fail for what else was going on, which may be over by the next run.
_OF_THE_MOMENT = ("counts_agree", "gpus_unshared", "priming_excluded")
_DIGITS = 20


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def plan_of(study: Study) -> Plan:
    cells, plan = cells_of(study), {}
    for name, deployment in study.deployments.items():
        identity = _identity(deployment)
        plan[name] = {_fingerprint(identity, cell, study): cell for cell in cells}
    return plan


def _fingerprint(identity: object, cell: Cell, study: Study) -> str:
    # The targets steer a search, and only judge any other cell.
    return digest([identity, replace(cell, ranked=True), cell.load.search and study.slo], _DIGITS)


def identity_of(deployment: Deployment) -> str:
    return digest(_identity(deployment), _DIGITS)


def setup_of(study: Study, deployment: str) -> str:
    """What cannot change a sound measurement, but can mend a failed one."""
    return digest([study.client, study.deployments[deployment].api_key_env], _DIGITS)


def open_manifest(
    folder: RunFolder, study: Study, plan: Plan, command: Command, quality: QualityRecord | None
) -> Manifest:
    """A manifest that holds just the stored cells that need not be measured again."""
    records = {
        name: DeploymentRecord(spec=for_storing(deployment), cells_left=len(plan[name]))
        for name, deployment in study.deployments.items()
    }
    wanted = [(name, record.spec, list(plan[name])) for name, record in records.items()]
    prices = prices_to_store(study.deployments.values(), study.cost.prices)
    manifest = Manifest(
        command=command,
        name=study.name,
        created=timestamp(),
        study_fingerprint=digest(
            [study.slo, study.baseline, quality, wanted, study.cost, prices], _DIGITS
        ),
        slo=study.slo,
        baseline=study.baseline,
        quality=quality,
        cost=study.cost,
        prices=prices,
        deployments=records,
    )
    try:
        stored = folder.stored_manifest()
    except DamagedRunError as error:
        raise InputError(f"{error}; choose another folder") from None
    if stored is None:
        return manifest
    if command == "bench" or command != stored.command:
        raise InputError(f"{folder.path} already holds a result; choose another folder")
    unchanged = stored.study_fingerprint == manifest.study_fingerprint
    if unchanged:
        manifest.created, manifest.set_aside = stored.created, stored.set_aside
    elif any(record.cells or record.answers for record in stored.deployments.values()):
        folder.keep_earlier_result()
    wanting = set(records)
    for earlier in chain([stored], () if unchanged else _earlier_results(folder.path)):
        for name in wanting & earlier.deployments.keys():
            record, theirs = records[name], earlier.deployments[name]
            spoilt = _take_cells(folder.path, record, theirs, plan[name], setup_of(study, name))
            spoilt += _take_answers(folder.path, record, theirs, study.deployments[name])
            manifest.set_aside += spoilt if unchanged else []
            if unchanged or record.cells or record.answers:
                record.launches = theirs.launches
                wanting.remove(name)
        if not wanting:
            break
    return manifest


def _earlier_results(folder: Path) -> Iterator[Manifest]:
    """The latest first. They hold what was measured of a deployment that was left out since."""
    paths = folder.glob("manifest-*.json")
    for path in sorted(paths, key=lambda each: (len(each.name), each.name), reverse=True):
        with suppress(DamagedRunError):
            yield read_manifest(path)


def _take_cells(
    folder: Path,
    record: DeploymentRecord,
    stored: DeploymentRecord,
    plan: dict[str, Cell],
    setup: str,
) -> list[StoredFile]:
    """Returns the files of those that are not taken."""
    spoilt = []
    for cell in stored.cells:
        if cell.fingerprint in plan and _is_reusable(folder, cell, setup):
            cell.cell = replace(cell.cell, ranked=plan[cell.fingerprint].ranked)
            record.cells.append(cell)
        else:
            spoilt += cell.files
    return spoilt


def _take_answers(
    folder: Path, record: DeploymentRecord, stored: DeploymentRecord, deployment: Deployment
) -> list[StoredFile]:
    """Returns the files of those that are not taken."""
    identity, spoilt = identity_of(deployment) if stored.answers else "", []
    for answers in stored.answers:
        if answers.identity == identity and _seal_if_intact(folder, answers):
            record.answers.append(answers)
        else:
            spoilt.append(answers.file)
    return spoilt


def _seal_if_intact(folder: Path, answers: AnswersRecord) -> bool:
    """A run that was killed leaves its last file open."""
    try:
        list(map(len, read_samples(folder, answers.file)))
    except DamagedRunError:
        return False
    if answers.file.sha256 is None:
        answers.file = sealed(answers.file.path, (folder / answers.file.path).read_bytes())
    return True


def _is_reusable(folder: Path, record: CellRecord, setup: str) -> bool:
    if not record.finished or record.client is None:
        return False
    if record.client.stopped_early and not record.cell.load.search:
        return False
    if any(check.verdict == "fail" and check.name in _OF_THE_MOMENT for check in record.checks):
        return False
    # A failed check is a result, unless nothing was measured or its remedy has been applied.
    if not is_eligible(record.checks) and (record.setup != setup or not record.successes):
        return False
    try:
        read_readings(folder, record.readings)
        return any(list(map(bool, read_blocks(folder, record.samples))))
    except DamagedRunError:
        return False


def _identity(deployment: Deployment) -> list[object]:
    """All that could change a measurement, and nothing that could not, such as a price."""
    headers = expand_variables(deployment.headers)
    # On a cluster it selects the node. Anywhere else it is only a price.
    instance = deployment.hardware.instance if deployment.on_a_cluster else None
    spec = replace(
        deployment,
        env=expand_variables(own_variables(deployment)),
        target=replace(deployment.target, deadline=1.0, secrets={}, model_cache=None),
        headers={name: value for name, value in headers.items() if not names_a_secret(name)},
        price=None,
        hardware=replace(deployment.hardware, instance=instance),
        api_key_env=None,
        confine=None,
        start_timeout=1.0,
    )
    if deployment.engine is None or deployment.on_a_cluster:
        return [spec]
    engine = ENGINES[deployment.engine]
    inherited = {k: v for k, v in os.environ.items() if k.startswith(engine.variable_prefixes)}
    named = [each.rpartition("=")[2] for each in (*deployment.command, *deployment.args)]
    program = find_program(deployment, engine)
    paths = [program, deployment.model, deployment.settings.draft, *named]
    # Python itself does not change when the engine is upgraded.
    package = engine.program == "python" and package_version(program or "", engine.package or "")
    gpus = sorted({gpu.name for gpu in suitable_gpus(deployment)})
    return [spec, observe_host(), gpus, inherited, package, [_file_states(p) for p in paths if p]]


def _file_states(name: str) -> list[tuple[str, int, int]]:
    """Size and time of change: hashing a model's weights would take minutes."""
    path = Path(name)
    try:
        files = [f for f in (sorted(path.iterdir()) if path.is_dir() else [path]) if f.is_file()]
        return [(each.name, each.stat().st_size, each.stat().st_mtime_ns) for each in files]
    except OSError:
        return []  # Most arguments are no path.
