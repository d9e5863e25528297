"""A comparison of two runs."""

from collections.abc import Callable

from inferdyno.decision.caveats import listed
from inferdyno.reporting.blocks import Block, Line, Lines, Section, Tone, tabulate, without_empty
from inferdyno.reporting.compare import Change, Comparison, Pair
from inferdyno.reporting.sections.changes import difference
from inferdyno.reporting.text import figure_name, interval, number

_COLUMNS: dict[str, Callable[[Change], str]] = {
    "test": lambda c: c.test,
    "figure": lambda c: figure_name(c.figure) + ", ms" * (c.figure != "output_tokens_per_s"),
    "A": lambda c: number(c.before),
    "B": lambda c: number(c.after),
    "B/A": lambda c: f"{c.ratio.value:.3f}",
    "95% interval": lambda c: interval(c.ratio),
    "verdict": lambda c: c.verdict,
}
_TONES: dict[str, Tone] = {"regression": "bad", "fail": "bad", "unchanged": "faint"}


def comparison(result: Comparison) -> list[Block]:
    regressions = sum(each.regressions for each in result.pairs)
    unsure = sum(change.verdict == "unsure" for each in result.pairs for change in each.changes)
    limit = f"beyond {100 * result.threshold:g}%"
    lines = [Line(f"Only one side has {listed(result.unpaired)}.", "faint")] * bool(result.unpaired)
    if regressions:
        lines.append(Line(f"Regressions {limit}: {regressions}.", "bad"))
    elif not result.ok:
        lines.append(Line("Not everything could be compared.", "bad"))
    else:
        doubt = f" Figures that may be worse, and need more requests to tell: {unsure}."
        lines.append(Line(f"No regression {limit}." + doubt * bool(unsure)))
    return [*map(_pair, result.pairs), Lines(lines)]


def _pair(pair: Pair) -> Section:
    differs = "; ".join(map(difference, pair.differences))
    lines = [Line(f"What differs: {differs or 'nothing that was recorded'}.")]
    lines += [
        Line(f"Quality on {task}: {each.verdict}: {each.reason}", _TONES.get(each.verdict, ""))
        for task, each in pair.quality.items()
    ]
    lines += [Line(f"B did not run {listed(pair.left_out)}.", "bad")] * bool(pair.left_out)
    lines += [Line(f"Note: {caveat}", "faint") for caveat in pair.caveats]
    lines += [Line(f"Failed: {problem}", "bad") for problem in pair.problems]
    labels = ("test", "figure", "verdict")
    table = tabulate(
        "", pair.changes, _COLUMNS, labels=labels, tone=lambda c: _TONES.get(c.verdict, "")
    )
    return Section(f"A is {pair.a}, and B is {pair.b}", without_empty([table, Lines(lines)]))
