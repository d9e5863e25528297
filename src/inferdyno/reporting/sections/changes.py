"""What sets each deployment apart from the one most like it, and what that did."""

from collections.abc import Callable

from inferdyno.decision.changes import Effect, Explanation
from inferdyno.decision.recommend import Recommendation
from inferdyno.decision.traits import Difference
from inferdyno.reporting.blocks import (
    Block,
    Line,
    Lines,
    Section,
    Table,
    tabulate,
    without_empty,
)
from inferdyno.reporting.text import (
    figure_name,
    interval,
)


def changes(advice: Recommendation | None) -> Section:
    explanations = advice.explanations if advice else []
    parts: list[Block] = [
        Section(
            f"{each.deployment} against {each.against}",
            without_empty([Lines([Line(_explained(each))]), _effects_table(each.effects)]),
            folded=len(explanations) > 8,
        )
        for each in explanations
    ]
    return Section("What changed", parts, anchor="changes")


def change_lines(explanations: list[Explanation]) -> Lines:
    """With the effects at the last test, which has the heaviest load."""
    lines = []
    for each in explanations:
        last = [effect for effect in each.effects if effect.test == each.effects[-1].test]
        ratios = ", ".join(
            f"{figure_name(e.figure)} {e.ratio.value:.2f}×" + _noise(e) for e in last
        )
        effects = f" At {last[0].test}: {ratios}." if last else ""
        lines.append(Line(f"{each.deployment} against {each.against}. {_explained(each)}{effects}"))
    return Lines(lines)


def difference(found: Difference) -> str:
    return f"{found.what} {found.after or 'unset'} (was {found.before or 'unset'})"


def _noise(effect: Effect) -> str:
    return " (within noise)" if effect.ratio.verdict == "tie" else ""


def _explained(explanation: Explanation) -> str:
    found = explanation.differences
    what = "; ".join(map(difference, found))
    if explanation.cause:
        return f"They differ in one thing: {what}."
    if len(found) > 1:
        return f"They differ in {len(found)} things, so none can be named as a cause: {what}."
    return f"What is known to differ, which may not be all: {what or 'nothing'}."


def _effects_table(effects: list[Effect]) -> Table:
    """A row for each test, and a ratio for each figure."""
    tests: dict[str, dict[str, Effect]] = {}
    for effect in effects:
        tests.setdefault(effect.test, {})[effect.figure] = effect

    def ratio_of(figure: str) -> Callable[[str], str | None]:
        def text(test: str) -> str | None:
            if (effect := tests[test].get(figure)) is None:
                return None
            doubt = f" ({interval(effect.ratio)})" if effect.ratio.interval else ""
            return f"{effect.ratio.value:.2f}×{doubt}" + " ≈" * (effect.ratio.verdict == "tie")

        return text

    figures = dict.fromkeys(effect.figure for effect in effects)
    columns = {"test": lambda test: test} | {figure_name(each): ratio_of(each) for each in figures}
    ties = any(effect.ratio.verdict == "tie" for effect in effects)
    return tabulate("", list(tests), columns, labels=["test"], note="≈ within noise" * ties)
