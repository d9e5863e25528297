"""From other tools' results to the deployments of a run."""

from collections import Counter
from itertools import count

import msgspec
from msgspec.structs import astuple, replace

from inferdyno.importers.entry import Entry
from inferdyno.records import Check, DeploymentRecord, ImportedCell
from inferdyno.spec import Cell, Shape
from inferdyno.stats import Percentiles
from inferdyno.workloads.lengths import are_nearly_the_same, usual_length

# Rounded figures and the gaps between requests explain no more than this.
_BEYOND_LITTLES_LAW = 1.1
_CONTRADICTION = 1.25
_KEPT_UP = 0.8


def deployment_records(entries: list[Entry]) -> dict[str, DeploymentRecord]:
    """A result that repeats a test, or has another set-up, is a deployment of its own."""
    records: dict[str, DeploymentRecord] = {}
    shapes: dict[tuple[str | None, Shape], Shape] = {}
    workloads: dict[Shape, str] = {}
    tests: set[tuple[str, str]] = set()
    # Where to start looking for a free name.
    repeats: Counter[tuple[str | None, str]] = Counter()
    sent: dict[tuple[str, str], Shape] = {}
    for entry in entries:
        if (key := (entry.workload, own := entry.sent())) not in shapes:
            alike = (
                s
                for (w, _), s in shapes.items()
                if w == entry.workload and are_nearly_the_same(own, s)
            )
            shapes[key] = next(alike, own)
        shape = shapes[key]
        workload = entry.workload or workloads.setdefault(shape, _name_for(shape, workloads))
        cell = Cell(workload=workload, shape=shape, cache=entry.cache or "cold", load=entry.load)
        blank = DeploymentRecord(spec=entry.deployment, cells_left=0, origin=entry.origin)
        for number in count(repeats[entry.name, cell.label] + 1):
            name = f"{entry.name} ({number})" if number > 1 else entry.name or ""
            record = records.setdefault(name, blank)
            if _set_up(record) == _set_up(blank) and (name, cell.label) not in tests:
                break
        if sent.setdefault((name, workload), shape) != shape:
            raise entry.row.error(f"an earlier row of {workload} has other prompts or lengths")
        tests.add((name, cell.label))
        repeats[entry.name, cell.label] += number == repeats[entry.name, cell.label] + 1
        record.imported.append(_imported(entry, cell))
    return records


def _set_up(record: DeploymentRecord) -> object:
    origin = record.origin
    return record.spec, origin and (origin.engine, origin.parameters)


def _name_for(shape: Shape, taken: dict[Shape, str]) -> str:
    lengths = (shape.input_tokens, shape.output_tokens or shape.max_output_tokens)
    name = (
        shape.prompts or "x".join(str(usual_length(each)) for each in lengths if each) or "imported"
    )
    return f"{name}-{len(taken) + 1}" if name in taken.values() else name


def _imported(entry: Entry, cell: Cell) -> ImportedCell:
    def a_second(amount: int | None) -> float | None:
        return amount / entry.seconds if amount and entry.seconds else None

    tokens_per_s = entry.output_tokens_per_s or a_second(entry.output_tokens)
    requests_per_s = entry.requests_per_s or a_second(entry.ok)
    if (length := entry.sent().output_tokens) and entry.seconds is None:
        tokens_per_s = tokens_per_s or (requests_per_s and requests_per_s * usual_length(length))
        requests_per_s = requests_per_s or (tokens_per_s and tokens_per_s / usual_length(length))
        implied = (requests_per_s or 0) * usual_length(length)
        if tokens_per_s and not 1 / _CONTRADICTION < implied / tokens_per_s < _CONTRADICTION:
            cause = f"requests_per_s and output_tokens make {implied:,.0f} output tokens a second"
            raise entry.row.error(f"{cause}, and not {tokens_per_s:,.0f}")
    # Where a figure is undefined, as the TPOT of one token is, these tools write 0.
    figures = {name: each for name, each in entry.figures.items() if any(astuple(each))}
    e2e_ms = figures.get("e2e_ms", Percentiles()).mean
    record = ImportedCell(
        # A table may give a test's latencies alone.
        cell=replace(cell, ranked=bool(tokens_per_s or entry.failed)),
        place=f"{entry.row.path.name}:{entry.row.line}",
        run_id=entry.run_id,
        ok=entry.ok,
        failed=entry.failed,
        errors=entry.errors,
        seconds=entry.seconds,
        input_tokens=entry.input_tokens,
        output_tokens=entry.output_tokens,
        output_tokens_per_s=tokens_per_s,
        requests_per_s=requests_per_s,
        input_tokens_per_s=a_second(entry.input_tokens),
        figures=figures,
    )
    record.checks = [*_checks(record, e2e_ms), *entry.checks]
    try:
        return msgspec.json.decode(msgspec.json.encode(record), type=ImportedCell)
    except (msgspec.ValidationError, OverflowError) as error:
        raise entry.row.error(f"a figure is out of range: {error}") from None


def _checks(record: ImportedCell, e2e_ms: float | None) -> list[Check]:
    reason = "load, lengths, cache state and hardware are as stated, and could not be checked"
    checks = [Check(name="imported", verdict="unproved", reason=reason)]
    if record.failed or record.ok == 0:
        told = (
            f"{record.failed:,} of its requests failed" if record.failed else "no request succeeded"
        )
        checks.append(Check(name="no_failures", verdict="fail", reason=told))
    slots, rate, tokens_per_s = (
        record.cell.load.concurrency,
        record.requests_per_s,
        record.output_tokens_per_s,
    )
    if rate and (offered := record.cell.load.rate) and rate < _KEPT_UP * offered:
        told = f"it completed {rate:,.3g} requests a second, of {offered:g} sent"
        remedy = "the server was overloaded, or the run was too short"
        checks.append(Check(name="rate_reached", verdict="warn", reason=told, remedy=remedy))
    if slots and rate and tokens_per_s and e2e_ms:
        excess = rate * e2e_ms / 1e3 / slots
        if excess > _BEYOND_LITTLES_LAW:
            most = tokens_per_s / excess
            told = f"its mean E2E allows at most {most:,.0f} tokens/s, and not {tokens_per_s:,.0f}"
            remedy = "it may be a mean of separate rates, which flatters its cost"
            checks.append(Check(name="littles_law", verdict="warn", reason=told, remedy=remedy))
    return checks
