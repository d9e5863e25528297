"""Other tools' results, stored as a run."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import asdict, replace

from inferdyno.catalog.prices import price_list, prices_to_store
from inferdyno.cost import on_instance
from inferdyno.errors import InputError
from inferdyno.importers import read_results
from inferdyno.importers.entry import Entry
from inferdyno.importers.records import deployment_records
from inferdyno.readers.options import read_options
from inferdyno.records import Manifest
from inferdyno.reporting.export import save_report
from inferdyno.reporting.model import Report, report_on_run
from inferdyno.spec import Cache, Hardware, Load, Price
from inferdyno.store.folder import REPORT, hold_folder
from inferdyno.store.manifest import MANIFEST
from inferdyno.study.foresight import Configs
from inferdyno.study.resume import timestamp


def import_runs(
    files: str | Path | Iterable[str | Path],
    out: str | Path,
    *,
    name: str | None = None,
    model: str | None = None,
    engine: str | None = None,
    usd_per_hour: float | None = None,
    instance: str | None = None,
    accelerator: str | None = None,
    accelerators: int | None = None,
    prices: str | Path | None = None,
    cache: Cache | None = None,
    concurrency: int | None = None,
    rate: float | None = None,
) -> Report:
    """Store results of vLLM, SGLang, aiperf, guidellm or inference-perf, or a table, as one run.

    Each file is a deployment, unless all have one `name`; a table names its own. `cache`,
    `concurrency` and `rate` apply where a file does not say. The rest replace what it says.
    """
    paths = list(dict.fromkeys(map(Path, [files] if isinstance(files, str | Path) else files)))
    written = {"instance": instance, "accelerator": accelerator, "accelerators": accelerators}
    hardware = {k: v for k, v in asdict(read_options(written, Hardware)).items() if v}
    price = None if usd_per_hour is None else read_options({"usd_per_hour": usd_per_hour}, Price)
    load = read_options({"concurrency": concurrency, "rate": rate}, Load)
    cache = cache and read_options(cache, Cache, "cache")
    if price and instance:
        raise InputError("give --usd-per-hour or --instance, not both")
    if concurrency and rate:
        raise InputError("give --concurrency or --rate, not both")
    listed, stems, entries = price_list(prices), Counter(path.stem for path in paths), []

    def complete(entry: Entry, stem: str) -> Entry:
        own = entry.deployment
        own = (
            replace(own, price=None, hardware=replace(own.hardware, instance=None))
            if price or instance
            else own
        )
        own = replace(
            own,
            model=model or own.model,
            price=price or own.price,
            hardware=replace(own.hardware, **hardware),
        )
        try:
            entry.deployment = on_instance(own, listed, launched=False)
        except InputError as error:
            raise entry.row.error(str(error)) from None
        entry.name, entry.cache = entry.name or name or stem, entry.cache or cache
        entry.load = entry.load if entry.load.level else load
        entry.origin.engine = engine or entry.origin.engine
        return entry

    for path in paths:
        stem = f"{path.resolve().parent.name}/" * (stems[path.stem] > 1) + path.stem
        entries += [complete(each, stem) for each in read_results(path)]
    if not (records := deployment_records(entries)):
        raise InputError("name at least one file")
    configs = Configs()
    for record in records.values():
        record.model_config = configs.of(record.spec)
    manifest = Manifest(
        command="import",
        name=name or (paths[0].stem if len(paths) == 1 else Path(out).resolve().name),
        created=timestamp(),
        study_fingerprint="",
        slo={},
        prices=prices_to_store((each.spec for each in records.values()), prices),
        deployments=records,
    )
    with hold_folder(Path(out)) as folder:
        if (folder.path / MANIFEST).exists() or folder.stored_manifest():
            raise InputError(f"{out} already holds a result; choose another folder")
        folder.save(manifest)
    result = report_on_run(folder.path, manifest)
    save_report(result, folder.path / REPORT)
    return result
