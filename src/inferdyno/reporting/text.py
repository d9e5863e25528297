"""Figures and names as text."""

import re
from pathlib import Path

from inferdyno.spec import Length, Shape
from inferdyno.stats import Estimate, Ratio

UNDEFINED = "-"


def number(value: float | None) -> str:
    """About three significant figures, and never fewer than the whole part."""
    if value is None:
        return UNDEFINED
    decimals = 0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2 if abs(value) >= 0.1 else 4
    return f"{value:,.{decimals}f}" if value else "0"


def tenths(value: float | None) -> str:
    return f"{value:,.1f}" if value and 100 <= value < 10_000 else number(value)


def count(value: int | None) -> str:
    return UNDEFINED if value is None else f"{value:,}"


def dollars(value: float | None) -> str:
    if value is None:
        return UNDEFINED
    return f"${value:,.{0 if value >= 1000 else 2 if value >= 0.1 else 4}f}"


def hourly(value: float) -> str:
    """Every digit that a price list gives."""
    return "$" + re.sub(r"0{1,2}$", "", f"{value:,.4f}")


def large(value: float) -> str:
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M")):
        if value >= size:
            return f"{number(value / size)}{suffix}"
    return f"{value:,.0f}"


def value_of(estimate: Estimate | None) -> str:
    return number(estimate and estimate.value)


def margin(estimate: Estimate | None) -> str:
    """Half the 95% interval."""
    if estimate is None or estimate.interval is None:
        return UNDEFINED
    share = estimate.interval[1] / estimate.value - 1
    return ">99%" if share > 0.99 else f"{share:.0%}" if share >= 0.095 else f"{share:.1%}"


def interval(ratio: Ratio) -> str:
    if ratio.interval is None:
        return "cannot tell"
    low, high = ratio.interval
    return f"{low:.2f} to {high:.2f}" if high < 100 else f"{low:.2f} to over 100"


def successes(ok: int | None, failed: int | None) -> str:
    if not failed:
        return count(ok)
    return f"{failed:,} failed" if ok is None else f"{ok:,}/{ok + failed:,}"


def figure_name(figure: str) -> str:
    """Of a rate, or of a latency as in ttft_p95."""
    rates = {
        "output_tokens_per_s": "output tok/s",
        "requests_per_s": "requests/s",
        "usd_per_million_output_tokens": "$ a million output tokens",
    }
    name, _, statistic = figure.partition("_")
    return rates.get(figure) or f"{name.upper()} {statistic}"


def assignments(values: dict[str, str]) -> str:
    bare = ("model", "hardware", "engine", "server")
    return "; ".join(text if name in bare else f"{name}={text}" for name, text in values.items())


def requests_of(shape: Shape, groups: int) -> str:
    if shape == Shape():
        return "requests of unstated size"
    prompts = f"{groups} prompt groups" if groups > 1 else _prompts(shape)
    return ", ".join(filter(None, (prompts, _answers(shape))))


def printable(text: str) -> str:
    """A server's words must not be able to move the cursor or retitle the terminal."""
    if text.isprintable():
        return text
    without_colours = re.sub(r"\x1b\[[0-9;]*m", "", text)
    return re.sub(
        r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", "\ufffd", without_colours
    )


def _prompts(shape: Shape) -> str:
    if shape.mix:
        return f"a mix of {len(shape.mix)}"
    name = Path(shape.trace or shape.prompts or "").name
    length = f"{_length(shape.input_tokens)} tokens in" if shape.input_tokens else ""
    return ", ".join(filter(None, (name, length, f"up to {shape.turns} turns" * (shape.turns > 1))))


def _answers(shape: Shape) -> str:
    if shape.output_tokens:
        return f"{_length(shape.output_tokens)} out"
    return "" if shape.trace or shape.mix else "natural stop"


def _length(length: Length) -> str:
    if isinstance(length, int):
        return f"{length:,}"
    if length.mean:
        return f"{length.mean:,}±{length.stddev:,}" if length.stddev else f"about {length.mean:,}"
    return f"{length.min:,}-{length.max:,}"
