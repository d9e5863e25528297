"""What changed between two deployments, and what it did to the figures."""

from collections.abc import Iterable

import msgspec

from inferdyno.decision.points import Point
from inferdyno.decision.standing import best_of
from inferdyno.decision.traits import PARTS_OF_THE_BUILD, Difference, differences, traits_of
from inferdyno.metrics.summary import too_few_for
from inferdyno.results.deployments import DeploymentResult
from inferdyno.stats import PERCENTILES, Estimate, Ratio, ratio

_LATENCIES = ("ttft", "tpot", "e2e")
# A percentile of too few requests may lie far above the slowest seen, so its interval is no guide.
_NOISE_OF_TOO_FEW = 1.0


class Effect(msgspec.Struct, frozen=True):
    """One figure of one test."""

    test: str
    # output_tokens_per_s, or a latency as in ttft_mean.
    figure: str
    before: float
    after: float
    ratio: Ratio


class Explanation(msgspec.Struct, frozen=True, kw_only=True):
    deployment: str
    # The deployment before it that is most like it.
    against: str
    differences: list[Difference]
    # The one difference, where there is just one and nothing else can have changed unseen.
    cause: str | None
    effects: list[Effect]


def explain(deployments: list[DeploymentResult], points: list[Point]) -> list[Explanation]:
    """The effects are those at the lightest and the heaviest load of each workload."""
    traits = {each.name: traits_of(each) for each in deployments}
    own = {name: [p for p in points if p.deployment == name and p.eligible] for name in traits}
    explanations = []
    for place, after in enumerate(deployments[1:], 1):
        found, before = min(
            ((differences(traits[d.name], traits[after.name]), d) for d in deployments[:place]),
            key=lambda pair: len(pair[0]),
        )
        pairs = same_tests(own[before.name], own[after.name])
        # The lightest and the heaviest: a dict keeps the last that it is given.
        ends = [{a.key[:2]: a for a, _ in each}.values() for each in (pairs[::-1], pairs)]
        shown = [(a, b) for a, b in pairs if any(a in each for each in ends)]
        unknown = any(d.what in PARTS_OF_THE_BUILD and None in (d.before, d.after) for d in found)
        in_full_view = _is_described(before) and _is_described(after) and not unknown
        explanations.append(
            Explanation(
                deployment=after.name,
                against=before.name,
                differences=found,
                cause=found[0].what if len(found) == 1 and in_full_view else None,
                effects=[effect for pair in shown for effect in effects_of(*pair)],
            )
        )
    return explanations


def same_tests(before: list[Point], after: list[Point]) -> list[tuple[Point, Point]]:
    """Two searches meet at the best level of each."""

    def by_test(points: list[Point]) -> dict[tuple[object, str], Point]:
        tests: dict[tuple[object, str], list[Point]] = {}
        for point in points:
            tests.setdefault((point.key, "" if point.load.search else point.test), []).append(point)
        return {test: best_of(own) or own[0] for test, own in tests.items()}

    ours, theirs = by_test(before), by_test(after)
    # A workload of another name counts, where it is the same in all else.
    renamed = {key: point for (key, _), point in theirs.items()}
    pairs = ((point, theirs.get(test) or renamed.get(test[0])) for test, point in ours.items())
    return [(a, b) for a, b in pairs if b]


def effects_of(before: Point, after: Point, targets: Iterable[str] = ()) -> list[Effect]:
    """Latencies are left out where the loads differ, since they would show only that."""
    figures = {"output_tokens_per_s": (before.output_tokens_per_s, after.output_tokens_per_s)}
    same_load = before.load.level == after.load.level
    for name in _LATENCIES if same_load else ():
        figures |= _latencies(before, after, name)
    for target in targets if same_load else ():
        figures[target] = before.latency_estimate(target), after.latency_estimate(target)
    test = before.test if same_load else f"{before.test}, then {after.load.label}"
    thin = {name for each in (before, after) if each.ok for name in too_few_for(each.ok)}

    def change(figure: str, a: Estimate, b: Estimate) -> Ratio:
        found = ratio(b, a)
        if figure.partition("_")[2] not in thin:
            return found
        own = found.interval[1] / found.value - 1 if found.interval else found.noise
        return Ratio(found.value, None, max(own, _NOISE_OF_TOO_FEW))

    return [
        Effect(test, figure, a.value, b.value, change(figure, a, b))
        for figure, (a, b) in figures.items()
        if a and b
    ]


def _latencies(before: Point, after: Point, name: str) -> dict[str, tuple[Estimate, Estimate]]:
    """The means, which have intervals; else the first percentile that both have."""
    if (a := getattr(before, f"{name}_ms")) and (b := getattr(after, f"{name}_ms")):
        return {f"{name}_mean": (a, b)}
    for target in (f"{name}_{statistic}" for statistic in PERCENTILES):
        if (a := before.latency(target)) and (b := after.latency(target)):
            return {target: (Estimate(a), Estimate(b))}
    return {}


def _is_described(deployment: DeploymentResult) -> bool:
    """A server behind a URL, or behind a tool's result file, may differ in anything."""
    return deployment.origin.tool == "table" if deployment.origin else not deployment.spec.url
