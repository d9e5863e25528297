"""A published table as CSV: a row for each deployment, workload and load."""

import re
import unicodedata
from pathlib import Path

from inferdyno.importers.entry import Entry, load_of
from inferdyno.readers.figures import Decimals, month_of
from inferdyno.readers.rows import Row, whole_number
from inferdyno.readers.table_rows import named_rows, refuse_a_total
from inferdyno.records import Origin
from inferdyno.spec import MAX_TOKENS, Cache, Deployment, Hardware, Price, Shape
from inferdyno.stats import PERCENTILES, Percentiles

_MOST_ROWS = 5_000
_STATISTICS = ("mean", *PERCENTILES)
_SECONDS = {"ms": 1e-3, "s": 1.0}
_A_SECOND = dict.fromkeys(("/s", "tok/s", "tokens/s", "req/s"), 1.0)
# Each column's figure and statistic, its factor, and the factors of units that a cell may name.
_FIGURES = {
    f"{name}_{statistic}_{unit}": (
        f"{name}_ms",
        statistic,
        1e3 * seconds,
        {u: s / seconds for u, s in _SECONDS.items()},
    )
    for name in ("ttft", "tpot", "itl", "e2e")
    for statistic in _STATISTICS
    for unit, seconds in _SECONDS.items()
} | {
    f"{name}_{statistic}_tokens_per_s": (f"{name}_tokens_per_s", statistic, 1.0, _A_SECOND)
    for name in ("decode", "prefill")
    for statistic in _STATISTICS
}
# A deployment's rows need give these only once.
_OF_A_DEPLOYMENT = {
    "model": (),
    "engine": ("runtime",),
    "parameters": ("settings",),
    "instance": (),
    "accelerator": ("gpu",),
    "accelerators": ("gpus",),
    "usd_per_hour": (),
    "source": (),
    "date": (),
}
_RATES = ("rate", "output_tokens_per_s", "requests_per_s")
_COLUMNS: dict[str, tuple[str, ...]] = {
    "deployment": (),
    **_OF_A_DEPLOYMENT,
    **dict.fromkeys(
        ("workload", "prompts", "input_tokens", "output_tokens", "max_output_tokens"), ()
    ),
    **dict.fromkeys(("cache", "concurrency", "requests", "failed", "run_id", "notes", *_RATES), ()),
    # As in p95_ttft_ms, too.
    **{name: (re.sub(r"^(\w+?)_(\w+?)_", r"\2_\1_", name),) for name in _FIGURES},
}
_PARAMETER = re.compile(r"[\s,;]*([^\s=,;]+)\s*=\s*(.*?)(?=[\s,;]+[^\s=,;]+\s*=|[\s,;]*$)")


def read(path: Path) -> list[Entry]:
    rows = named_rows(path, _COLUMNS, "deployment", _MOST_ROWS)
    decimals = Decimals(rows, ["usd_per_hour", *_RATES, *_FIGURES])
    described: dict[str, dict[str, Row]] = {}
    spellings: dict[str, str] = {}
    for row in rows:
        written = row.value["deployment"]
        plain = unicodedata.normalize("NFKC", written).casefold().rstrip(".:")
        refuse_a_total(row, written)
        if (first_spelling := spellings.setdefault(plain, written)) != written:
            raise row.error(
                f"'{written}' and '{first_spelling}' may be one deployment; spell it one way"
            )
        firsts = described.setdefault(row.value["deployment"], {})
        for name in _OF_A_DEPLOYMENT.keys() & row.value.keys():
            first = firsts.setdefault(name, row)
            if first.value[name] != row.value[name] and name not in ("source", "date"):
                raise row.error(
                    f"its {name} is not that on line {first.line}; give each set-up its own name"
                )
    return [_entry(row, described[row.value["deployment"]], decimals) for row in rows]


def _entry(row: Row, described: dict[str, Row], decimals: Decimals) -> Entry:
    cells = row.value

    def where(name: str) -> Row:
        return described.get(name, row)

    def text(name: str) -> str | None:
        written: str | None = where(name).value.get(name)
        return written

    def count(name: str, most: int = MAX_TOKENS) -> int | None:
        return whole_number(where(name), name, text(name), most) if text(name) else None

    rate, tokens_per_s, requests_per_s = (decimals.read(row, name, _A_SECOND) for name in _RATES)
    usd_per_hour, figures = (
        decimals.read(where("usd_per_hour"), "usd_per_hour"),
        _figures(row, decimals),
    )
    sent, failed = count("requests", 10**12), count("failed", 10**12)
    if not (tokens_per_s or requests_per_s or figures or failed):
        raise row.error("it has no throughput and no latency")
    if sent is not None and (failed or 0) > sent:
        raise row.error("more requests failed than were sent")
    if usd_per_hour == 0:
        raise where("usd_per_hour").error(
            "usd_per_hour must be above 0; leave it empty if unpriced"
        )
    return Entry(
        row=row,
        origin=Origin(
            tool="table",
            source=text("source"),
            date=month_of(where("date"), "date"),
            engine=text("engine"),
            parameters=_parameters(where("parameters")),
        ),
        deployment=Deployment(
            model=text("model"),
            price=Price(usd_per_hour=usd_per_hour) if usd_per_hour else None,
            hardware=Hardware(
                instance=text("instance"),
                accelerator=text("accelerator"),
                accelerators=count("accelerators", 1024) or None,
            ),
        ),
        name=cells["deployment"],
        run_id=text("run_id"),
        workload=text("workload"),
        shape=Shape(
            prompts=text("prompts") or text("workload"),
            input_tokens=count("input_tokens") or None,
            output_tokens=count("output_tokens") or None,
            max_output_tokens=count("max_output_tokens") or None,
        ),
        cache=_cache(row),
        load=load_of(count("concurrency", 10**6), rate),
        ok=None if sent is None else sent - (failed or 0),
        failed=failed,
        output_tokens_per_s=tokens_per_s,
        requests_per_s=requests_per_s,
        figures=figures,
    )


def _figures(row: Row, decimals: Decimals) -> dict[str, Percentiles]:
    figures: dict[str, dict[str, float]] = {}
    for column in filter(_FIGURES.__contains__, row.value):
        figure, statistic, factor, units = _FIGURES[column]
        if (value := decimals.read(row, column, units)) is not None:
            figures.setdefault(figure, {})[statistic] = round(value * factor, 9)
    for figure, known in figures.items():
        if (rising := [known[name] for name in PERCENTILES if name in known]) != sorted(rising):
            raise row.error(
                f"the percentiles of {figure.partition('_')[0]} do not rise; check their units"
            )
    return {figure: Percentiles(**known) for figure, known in figures.items()}


def _parameters(row: Row) -> dict[str, str]:
    text = row.value.get("parameters", "")
    if text and (len(text) > 2000 or not _PARAMETER.match(text)):
        raise row.error(
            "parameters must be up to 2,000 characters of name=value, with spaces between"
        )
    return dict(_PARAMETER.findall(text))


def _cache(row: Row) -> Cache | None:
    cache: Cache | None = row.value.get("cache", "").lower() or None
    if cache not in (None, "cold", "warm"):
        raise row.error(f"cache must be cold or warm, not '{row.value['cache'][:40]}'")
    return cache
