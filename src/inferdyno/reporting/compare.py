"""Is B worse than A? Ratios with intervals, for use in CI."""

from pathlib import Path
from typing import Literal

import msgspec

from inferdyno.decision.changes import Effect, effects_of, same_tests
from inferdyno.decision.points import Point
from inferdyno.decision.traits import Difference, differences, traits_of
from inferdyno.errors import DamagedRunError, InputError, suggest
from inferdyno.quality.summary import Scored, judge_across_runs
from inferdyno.quality.verdict import Verdict
from inferdyno.readers.options import read_options
from inferdyno.reporting.model import Report, report
from inferdyno.results.deployments import DeploymentResult
from inferdyno.results.finding import find_manifests
from inferdyno.spec import Share
from inferdyno.stats import stands_out
from inferdyno.store.manifest import read_manifest

DEFAULT_THRESHOLD = 0.05


class Change(Effect, frozen=True):
    # "unsure": it is worse by more than the threshold, but that may be noise.
    verdict: Literal["regression", "unsure", "improvement", "unchanged"]


class Pair(msgspec.Struct, frozen=True, kw_only=True):
    a: str
    b: str
    differences: list[Difference]
    changes: list[Change]
    # By task, where both answered the same items.
    quality: dict[str, Verdict]
    # The tests and quality tasks of A that B did not run.
    left_out: list[str]
    # What keeps them from being compared soundly.
    problems: list[str]
    caveats: list[str]

    @property
    def regressions(self) -> int:
        verdicts = [each.verdict for each in self.changes] + [
            v.verdict for v in self.quality.values()
        ]
        return verdicts.count("regression") + verdicts.count("fail")


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    # True if nothing regressed, no pair has a problem, and B has all that A has.
    ok: bool
    threshold: float
    pairs: list[Pair]
    # The deployments that only one side has.
    unpaired: list[str]


def compare(
    a: str | Path, b: str | Path, *, threshold: float | str = DEFAULT_THRESHOLD
) -> Comparison:
    """Each is a run's folder, or `FOLDER:DEPLOYMENT`. The deployments of studies pair by name.

    A regression is a figure that is worse by more than `threshold`, and by more than noise.
    """
    limit: float = read_options(threshold, Share, "threshold")
    before, after = _deployments_in(str(a)), _deployments_in(str(b))
    pairs = [(x, y) for x in before for y in after if x.name == y.name]
    pairs = [(before[0], after[0])] if len(before) == len(after) == 1 else pairs
    if not pairs:
        raise InputError(f"{a} and {b} share no deployment's name; choose with FOLDER:NAME")
    # One report for both, so that it is settled once which workloads are the same.
    manifests = {each.path.resolve(): each.manifest for each in (before[0], after[0])}
    both = report(list(manifests))
    places = [(path, name) for path, manifest in manifests.items() for name in manifest.deployments]
    results = dict(zip(places, both.deployments, strict=True))
    compared = [
        _pair(results[x.place], results[y.place], judge_across_runs(x, y), both, limit)
        for x, y in pairs
    ]
    if not any(each.changes or each.quality or each.problems for each in compared):
        raise InputError(f"{a} and {b} share no test: prompts, lengths, cache and load must match")
    paired = {each.name for pair in pairs for each in pair}
    return Comparison(
        ok=len(pairs) == len(before)
        and not any(e.regressions or e.problems or e.left_out for e in compared),
        threshold=limit,
        pairs=compared,
        unpaired=[each.name for each in (*before, *after) if each.name not in paired],
    )


def _deployments_in(written: str) -> list[Scored]:
    cuts = [place for place, mark in enumerate(f"{written}:") if mark == ":"]
    cut = next((each for each in reversed(cuts) if Path(written[:each]).exists()), len(written))
    path, *others = find_manifests(written[:cut])
    if others:
        raise InputError(f"{written[:cut]} holds {len(others) + 1} runs; name the folder of one")
    try:
        manifest, name = read_manifest(path), written[cut + 1 :]
    except DamagedRunError as error:
        raise InputError(str(error)) from None
    if name and name not in manifest.deployments:
        raise InputError(
            f"{path.parent} has no deployment '{name}'; {suggest(name, manifest.deployments)}"
        )
    return [Scored(path, manifest, each) for each in manifest.deployments if name in ("", each)]


def _pair(
    a: DeploymentResult,
    b: DeploymentResult,
    quality: dict[str, Verdict],
    both: Report,
    threshold: float,
) -> Pair:
    def points_of(deployment: DeploymentResult) -> list[Point]:
        return [
            p for curve in both.curves if curve.deployment == deployment.name for p in curve.points
        ]

    tests = same_tests(points_of(a), points_of(b))
    shared = {before.key for before, _ in tests}
    problems = [f"{each.name}: {each.brief_error}" for each in (a, b) if each.error]
    problems += [f"{p.deployment}: {p.why_not}" for pair in tests for p in pair if not p.eligible]
    problems += [
        f"{p.deployment} meets the targets at no load of its search"
        for pair in tests
        for p in pair
        if p.load.search and p.eligible and not p.sustained
    ]
    doubts = [
        f"{cell.deployment}: {check.reason}"
        for cell in both.cells
        if cell.source == "imported" and cell.deployment in (a.name, b.name)
        for check in cell.checks
        if check.verdict == "warn"
    ]
    effects = [e for x, y in tests if x.eligible and y.eligible for e in effects_of(x, y, both.slo)]
    asked, answered = ([r.task for r in both.quality if r.deployment == d.name] for d in (a, b))
    return Pair(
        a=a.name,
        b=b.name,
        differences=differences(traits_of(a), traits_of(b)),
        changes=[_judged(each, threshold, len(effects)) for each in effects],
        quality=quality,
        left_out=[point.test for point in points_of(a) if point.key not in shared]
        + [task for task in asked if task not in answered],
        problems=problems,
        caveats=doubts,
    )


def _judged(effect: Effect, threshold: float, among: int) -> Change:
    more_is_better, ratio = effect.figure == "output_tokens_per_s", effect.ratio
    worse_by = 1 - ratio.value if more_is_better else ratio.value - 1
    fields, is_noise = msgspec.structs.asdict(effect), not stands_out(ratio, among)
    if worse_by > threshold:
        return Change(**fields, verdict="unsure" if is_noise else "regression")
    improved = worse_by < -threshold and not is_noise
    return Change(**fields, verdict="improvement" if improved else "unchanged")
