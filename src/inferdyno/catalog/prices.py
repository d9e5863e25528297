"""What instances cost: the built-in list, and a user's own."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from inferdyno.catalog.accelerators import kind_of
from inferdyno.errors import InputError, suggest
from inferdyno.readers.figures import Decimals, month_of
from inferdyno.readers.rows import Row, whole_number
from inferdyno.readers.table_rows import named_rows
from inferdyno.records import Instance
from inferdyno.spec import Deployment

_COLUMNS = {
    "instance": ("name", "instance_type"),
    "usd_per_hour": ("price", "price_per_hour", "usd_hour", "usd_hr", "usd_h", "hour", "hr"),
    "accelerator": ("gpu",),
    "accelerators": ("gpus", "gpu_count"),
    "date": (),
    "terms": (),
    "source": (),
    "notes": ("note", "comment"),
}
_MOST_INSTANCES = 10_000
_DEAREST_USD_PER_HOUR = 1e6


def price_list(own: str | Path | None = None) -> dict[str, Instance]:
    """The built-in prices, overridden and extended by those of a file."""
    return _built_in() | (read_prices(Path(own), _built_in()) if own else {})


def prices_to_store(deployments: Iterable[Deployment], own: str | Path | None) -> list[Instance]:
    """With these a run keeps its cost, whatever becomes of the file and of the built-in list."""
    named = {each.hardware.instance for each in deployments}
    return [
        each
        for name, each in price_list(own).items()
        if name in named or each != _built_in().get(name)
    ]


def instance_named(name: str, prices: Mapping[str, Instance]) -> Instance:
    """The provider may be left out, where only one has that instance."""
    wanted = name.strip().lower()
    found = [key for key in prices if key == wanted] or [
        key for key in prices if key.endswith(f"/{wanted}")
    ]
    if len(found) > 1:
        raise InputError(f"'{name}' may be {' or '.join(found)}")
    if not found:
        raise InputError(
            f"no price for '{name}' (a file of your own `prices` can add it); "
            + suggest(wanted, prices)
        )
    return prices[found[0]]


def by_name(instances: Iterable[Instance]) -> dict[str, Instance]:
    return {each.name: each for each in instances}


def read_prices(path: Path, known: Mapping[str, Instance]) -> dict[str, Instance]:
    """An instance that is `known` keeps its accelerators, unless its row names others."""
    rows = named_rows(path, _COLUMNS, "instance", _MOST_INSTANCES)
    decimals, prices = Decimals(rows, ["usd_per_hour"]), {}
    for row in rows:
        instance = _instance(row, decimals, known)
        if instance.name in prices:
            raise row.error(f"'{instance.name}' is given twice")
        prices[instance.name] = instance
    return prices


@cache
def _built_in() -> dict[str, Instance]:
    return read_prices(Path(__file__).with_suffix(".csv"), {})


def _instance(row: Row, decimals: Decimals, known: Mapping[str, Instance]) -> Instance:
    cells, name = row.value, row.value["instance"].lower()
    usd_per_hour = decimals.read(row, "usd_per_hour")
    if not usd_per_hour or usd_per_hour > _DEAREST_USD_PER_HOUR:
        raise row.error("usd_per_hour must be a price above 0; leave out an unpriced instance")
    earlier = known.get(name, Instance(name=name, usd_per_hour=usd_per_hour))
    kind = kind_of(cells["accelerator"]) if "accelerator" in cells else earlier.accelerator
    count = whole_number(row, "accelerators", cells.get("accelerators", 0), 1024)
    if count and not kind:
        raise row.error("name the kind of its accelerators, in the column `accelerator`")
    if kind and not (count or earlier.accelerators):
        raise row.error(f"say how many {kind} it has, in the column `accelerators`")
    return Instance(
        name=name,
        usd_per_hour=usd_per_hour,
        accelerator=kind,
        accelerators=count or earlier.accelerators,
        date=month_of(row, "date"),
        terms=cells.get("terms"),
        source=cells.get("source", row.path.name),
    )
