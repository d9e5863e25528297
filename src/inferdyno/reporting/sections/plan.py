"""A prediction, or a ranking of accelerators."""

from collections.abc import Callable

from inferdyno.planner.prediction import Prediction
from inferdyno.planner.shortlist import Shortlist
from inferdyno.reporting.blocks import Block, Line, Lines, tabulate, without_empty
from inferdyno.reporting.text import dollars, hourly, large, number

_FIGURES = {
    "TTFT ms": "ttft_ms", "TPOT ms": "tpot_ms", "E2E ms": "e2e_ms",
    "output tok/s": "output_tokens_per_s", "$ a million": "usd_per_million_output_tokens",
}  # fmt: skip
_NOT_MEASURED = "Predicted for vLLM, not measured. Four in five should fall within the ranges."


def prediction(of: Prediction) -> list[Block]:
    each = " on each" * (of.tensor_parallel > 1)
    facts = [
        ("Setup", f"{large(of.parameters)} parameters on {_hardware(of)}"),
        ("Weights", f"{number(of.weights_gib)} GiB{each}, in {of.weights}"),
        ("Cache room", f"{number(of.kv_cache_gib)} GiB{each}, in {of.kv_cache}"),
        (
            "A request",
            f"{of.input_tokens:,} in and {of.output_tokens:,} out take"
            f" {number(of.kv_cache_a_request_gib)} GiB; {of.requests_that_fit:,} fit",
        ),
    ]
    if not of.fits:
        remedy = "; or ".join(of.would_fit) or "nothing in the catalogue, on one machine"
        verdict = [Line(f"It does not fit: {of.why_not}.", "bad"), Line(f"Would fit: {remedy}.")]
        return [Lines(_aligned(facts)), Lines(verdict)]
    facts.append(("Concurrency", f"{of.concurrency:,}, limited by {of.bottleneck}"))
    facts += [(name, text) for name, field in _FIGURES.items() if (text := _ranged(of, field))]
    facts.append(("Price", _price(of) or "none is listed; --prices adds your own"))
    missed = [Line(f"It misses a target: {of.why_not}.", "bad")] if of.why_not else []
    notes = [Line(text, "faint") for text in (_NOT_MEASURED, *of.caveats)]
    return [Lines(_aligned(facts)), Lines(missed + notes)]


def ranking(of: Shortlist) -> list[Block]:
    columns: dict[str, Callable[[Prediction], str | None]] = {
        "hardware": _hardware,
        "concurrency": lambda p: f"{p.concurrency:,}",
        "TTFT ms": lambda p: number(p.ttft_ms),
        "TPOT ms": lambda p: number(p.tpot_ms),
        "output tok/s": lambda p: _ranged(p, "output_tokens_per_s"),
        "$ a million": lambda p: _ranged(p, "usd_per_million_output_tokens"),
        "price": _price,
    }
    titles = {"By cost": of.priced, "Unpriced, by tokens/s for each accelerator": of.unpriced}
    tables = [tabulate(t, own, columns, labels=("hardware", "price")) for t, own in titles.items()]
    lines = [Line(f"Not {name}: {reason}.") for name, reason in of.excluded.items()]
    if ranked := of.priced + of.unpriced:
        of_all = [text for text in ranked[0].caveats if all(text in p.caveats for p in ranked)]
        lines += [Line(text, "faint") for text in (_NOT_MEASURED, *of_all)]
    else:
        lines.append(Line("Nothing qualifies.", "bad"))
    return without_empty([*tables, Lines(lines)])


def _aligned(facts: list[tuple[str, str]]) -> list[Line]:
    return [Line(f"{label:14}{text}") for label, text in facts]


def _hardware(of: Prediction) -> str:
    return f"{of.tensor_parallel} × {of.accelerator}"


def _price(of: Prediction) -> str | None:
    if not of.tariff:
        return None
    instance = of.tariff.instance
    return ", ".join(
        filter(None, (f"{hourly(of.tariff.usd_per_hour)}/h {instance.name}", instance.date))
    )


def _ranged(of: Prediction, figure: str) -> str | None:
    if figure not in of.ranges:
        return None
    text, (low, high) = dollars if figure.startswith("usd") else number, of.ranges[figure]
    return f"{text(getattr(of, figure))} ({text(low)} to {text(high)})"
