"""A deployment's scores against its baseline's, item by item."""

from typing import Literal, final

import msgspec
import numpy as np
from msgspec.structs import replace

from inferdyno.quality.paired import bounds, more_to_settle
from inferdyno.quality.protocol import TaskKind
from inferdyno.records import Score

# Asking again would get the same.
NO_ANSWER = "no_answer"
REFUSALS = ("http_400", "http_413", "http_422")
# A baseline this close to guessing has nothing that a deployment could be seen to lose.
_LEAST_SKILL = 0.1


@final
class Verdict(msgspec.Struct, frozen=True, kw_only=True):
    verdict: Literal["pass", "fail", "inconclusive"]
    reason: str
    baseline: str
    # What was compared: "score", or the figure that failed by itself.
    figure: str = "score"
    baseline_score: float
    # The deployment's minus the baseline's, with its two one-sided 95% bounds.
    difference: float
    interval: tuple[float, float]
    max_drop: float
    # Items.
    worse: int
    better: int
    # That would probably settle an inconclusive verdict.
    more_items: int | None = None


def paired_scores(ours: Score, theirs: Score) -> tuple[float, float]:
    """Both by log-probabilities, or neither: the two measures have different scales."""
    if ours.by_logprobs is None or theirs.by_logprobs is None:
        return ours.score, theirs.score
    return ours.by_logprobs, theirs.by_logprobs


def judge(
    pairs: list[tuple[Score, Score]],
    baseline: str,
    kind: TaskKind,
    max_drop: float,
    available: int | None,
) -> Verdict:
    """Each pair is the deployment's score for an item, and the baseline's."""
    left = None if available is None else available - len(pairs)
    telling = [pair for pair in pairs if not _says_nothing(*pair)]
    pairs = telling or pairs
    ours, theirs = np.array([paired_scores(*pair) for pair in pairs]).T
    # Where the baseline's request failed, it may have known the answer.
    lost = np.array([b.outcome == "failed" for _, b in pairs])
    low, high = bounds(ours - np.where(lost, 1, theirs))[0], bounds(ours - theirs)[1]
    unsure = Verdict(
        verdict="inconclusive",
        reason="",
        baseline=baseline,
        baseline_score=float(theirs.mean()),
        difference=float((ours - theirs).mean()),
        interval=(low, high),
        max_drop=max_drop,
        worse=int((ours < theirs).sum()),
        better=int((ours > theirs).sum()),
    )
    if not telling:
        return replace(unsure, reason=f"neither it nor {baseline} answered any item")
    if kind.marker is None and lost.any():
        # With no answer to agree with, the deployment's zero is not its own.
        blameless = np.where(lost, 1, ours) - theirs
        unsure = replace(unsure, interval=(low, bounds(blameless)[1]))
    if unsure.interval[1] < -max_drop:
        return _failed(unsure)
    parts = [part for figure in kind.guarded if (part := _on_figure(figure, pairs, unsure))]
    for part in parts:
        if part.interval[1] < -max_drop:
            return _failed(part)
    if lost.any() and low <= -max_drop:
        return replace(unsure, reason=f"{lost.sum():,} of {baseline}'s requests failed")
    if unsure.baseline_score - kind.chance <= max(_LEAST_SKILL, max_drop):
        why = "little better than guessing" if kind.chance else "too low to show a drop"
        return replace(unsure, reason=f"{baseline} scores {unsure.baseline_score:.3f}, {why}")
    for part in parts:
        if part.difference < -max_drop:
            return replace(part, reason=f"{_change(part)}, which may be beyond {_limit(part)}")
    if low > -max_drop:
        return replace(unsure, verdict="pass", reason=f"{_change(unsure)}, within {_limit(unsure)}")
    more = more_to_settle(ours - theirs, -max_drop)
    return replace(unsure, more_items=more, reason=f"{_change(unsure)}; {_outlook(more, left)}")


def _says_nothing(ours: Score, theirs: Score) -> bool:
    """A prompt that both refused, or left unanswered, is no sign that they are alike."""
    return {ours.error, theirs.error} <= {*REFUSALS, NO_ANSWER}


def _on_figure(figure: str, pairs: list[tuple[Score, Score]], whole: Verdict) -> Verdict | None:
    shares = [
        [count / of for count, of in (a.shares[figure], b.shares[figure])]
        for a, b in pairs
        if figure in a.shares and figure in b.shares
    ]
    if not shares:
        return None
    ours, theirs = np.array(shares).T
    return replace(
        whole,
        figure=figure,
        baseline_score=float(theirs.mean()),
        difference=float((ours - theirs).mean()),
        interval=bounds(ours - theirs),
        worse=int((ours < theirs).sum()),
        better=int((ours > theirs).sum()),
    )


def _failed(verdict: Verdict) -> Verdict:
    return replace(verdict, verdict="fail", reason=f"{_change(verdict)}, beyond {_limit(verdict)}")


def _change(verdict: Verdict) -> str:
    (low, high), theirs = verdict.interval, verdict.baseline_score
    return (
        f"{verdict.figure} {theirs + verdict.difference:.3f} against {verdict.baseline}'s "
        f"{theirs:.3f}, a change of {verdict.difference:+.3f} ({low:+.3f} to {high:+.3f})"
    )


def _limit(verdict: Verdict) -> str:
    return f"the allowed drop of {verdict.max_drop:g}"


def _outlook(more: int | None, left: int | None) -> str:
    if more is None:
        return "that is too close to the allowed drop for more items to settle"
    lack = (
        ""
        if left is None or left >= more
        else f", and the task has {f'only {left:,}' if left else 'no'} more"
    )
    return f"about {more:,} more item{'s' * (more > 1)} would settle it{lack}"
