"""`tune`: search, then measure the winner afresh against the starting point."""

from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import msgspec
from msgspec.structs import replace

from inferdyno.digests import digest
from inferdyno.errors import InputError, suggest
from inferdyno.spec import Deployment, Settings, Study
from inferdyno.stats import ratio
from inferdyno.store.folder import hold_folder
from inferdyno.study.api import folder_for
from inferdyno.study.budget import BudgetSpentError, Meter
from inferdyno.study.progress import OnProgress
from inferdyno.study.reading import load_study
from inferdyno.study.rendering import render
from inferdyno.study.resume import plan_of
from inferdyno.tuning.candidates import Candidates
from inferdyno.tuning.journal import DIGITS, Journal, Trial, open_journal
from inferdyno.tuning.outcome import Tuned, changes
from inferdyno.tuning.space import LOSSY, Choice, Space, space_of
from inferdyno.tuning.trials import Bench, was_measured

# The next trial, and the confirmation's two launches with their quality tasks.
_LAUNCHES_KEPT_BACK = 4
_MOST_CONFIRMATIONS = 3


def tune(
    study: str | Path | Study,
    out: str | Path | None = None,
    *,
    deployment: str | None = None,
    trials: int | None = None,
    on_progress: OnProgress | None = None,
) -> Tuned:
    """Search one deployment's settings for the most tokens a dollar within the targets.

    `deployment` and `trials` replace those of the study's `tune` block. Run it again on the same
    folder to resume, or to go on with more trials.
    """
    if not find_spec("optuna"):
        raise InputError('tune needs Optuna; in a clone of inferdyno, run: pip install ".[tune]"')
    checked = load_study(study)
    if trials is not None:
        checked = load_study(replace(checked, tune=replace(checked.tune, trials=trials)))
    name = _starting_point(checked, deployment or checked.tune.deployment)
    if checked.workloads and not any(each.ranked for each in checked.workloads.values()):
        raise InputError("no workload is ranked, so there is nothing to tune for")
    space, folder = (
        space_of(checked, checked.deployments[name]),
        Path(out or f"{folder_for(checked)}-tune"),
    )
    with hold_folder(folder):
        bench = Bench(checked, folder, Meter(checked.budget), on_progress)
        measured = plan_of(bench.alone(name, space.start))
        fingerprint = digest([measured, checked.slo, bench.outlay(space.start)], DIGITS)
        journal = open_journal(folder, fingerprint)
        return _Tuner(name, space, bench, journal, Candidates(space, bench)).run()


def _starting_point(study: Study, name: str | None) -> str:
    launched = [
        each for each, spec in study.deployments.items() if spec.engine and not spec.command
    ]
    if not launched:
        raise InputError("tune needs a deployment with an `engine`, whose settings it can change")
    if name in launched or (name is None and len(launched) == 1):
        return name or launched[0]
    raise InputError(f"--deployment: name the one to tune; {suggest(name or '', launched)}")


def _numerics(settings: Settings) -> list[object]:
    return [getattr(settings, name) for name in LOSSY]


@dataclass
class _Tuner:
    name: str
    space: Space
    bench: Bench
    journal: Journal
    candidates: Candidates

    def __post_init__(self) -> None:
        choices = product(*map(range, self.space.sizes))
        self._choices = {self.space.deployment(each).settings: each for each in choices}

    def run(self) -> Tuned:
        finished = False
        with suppress(BudgetSpentError):
            finished = self._search()
        try:
            result = self._decide()
        except BudgetSpentError as error:
            return self._result(False, f"No gain is confirmed: {error}. Run it again to go on.")
        if finished:
            return result
        made, wanted = len(self.journal.trials), self.bench.study.tune.trials
        cut = f"The budget ended the search after {made} of {wanted} trials. Run it again to go on."
        if made < 2:
            return self._result(False, cut)
        return replace(result, headline=f"{result.headline} {cut}")

    def _search(self) -> bool:
        """False if it stopped to keep the rest of the budget for the confirmation."""
        from inferdyno.tuning.search import next_choice

        trials, space, study = self.journal.trials, self.space, self.bench.study
        before = len(trials)
        while len(trials) < study.tune.trials:
            scores = {
                self._choices[t.settings]: t.score for t in trials if t.settings in self._choices
            }
            choice: Choice | None = None
            if trials:
                if trials[0].outcome != "failed":
                    self.candidates.start_came_up()
                first = self.candidates.promising
                choice = next((each for each in first if each not in scores), None) or next_choice(
                    space.sizes, space.ordered, scores, self.candidates.is_open, study.seed
                )
                if choice is None:
                    return True
            launched = len(trials) - before
            if (
                launched
                and self.bench.meter.share_spent() * (1 + _LAUNCHES_KEPT_BACK / launched) > 1
            ):
                return False
            candidate = space.deployment(choice) if choice else space.start
            best = self._to_beat(candidate)
            trials.append(self.bench.trial(f"trial-{len(trials)}", candidate, best))
            self.journal.save(self.bench.folder)
        return True

    def _to_beat(self, candidate: Deployment) -> Trial | None:
        """Not one that may fail the gate alone: it would end every trial that could replace it."""
        safe = [_numerics(each.settings) for each in (candidate, self.space.start)]
        gated = self.bench.study.quality
        return next(
            (t for t in self._contenders() if not gated or _numerics(t.settings) in safe), None
        )

    def _contenders(self) -> list[Trial]:
        """The space may have been narrowed since a trial was made."""
        start = self.space.start.settings
        return [
            t for t in self.journal.ranked() if t.settings in self._choices or t.settings == start
        ]

    def _decide(self) -> Tuned:
        """The next best gets its turn if one fails the gate, or misses the targets this time."""
        failed = all(each.outcome == "failed" for each in self.journal.trials)
        result = self._result(
            False, "Every trial failed." if failed else "Nothing that was tried meets the targets."
        )
        barred: list[list[object]] = []
        confirmations = 0
        if not self.journal.trials:
            self.bench.meter.check()
        for trial in self._contenders():
            numerics = _numerics(trial.settings)
            if trial.settings == self.space.start.settings:
                kept = self._result(True, f"Keep {self.name} as it is: nothing did better.")
                return result if confirmations else kept
            if numerics not in barred and confirmations < _MOST_CONFIRMATIONS:
                confirmations += 1
                result = self._confirm(self.space.deployment(self._choices[trial.settings]))
                if result.improved or result.gain:
                    return result
                # With the start's own numerics, another setting is to blame.
                lossy = numerics != _numerics(self.space.start.settings)
                barred += (
                    [numerics] if lossy and result.gate and result.gate.status == "fail" else []
                )
        return result

    def _confirm(self, winner: Deployment) -> Tuned:
        study, start, tuned = self.bench.study, self.space.start, f"{self.name}-tuned"
        judge = study.quality.baseline if study.quality else None
        entrants = {name: study.deployments[name] for name in (judge, self.name) if name}
        report = self.bench.confirm(entrants | {tuned: winner}, self.name)
        # It ran as a trial, so this may be a mishap. The same folder measures only what is missing.
        if self.journal.trials[0].outcome != "failed" and not was_measured(report, self.name):
            report = self.bench.confirm(entrants | {tuned: winner}, self.name)
        before = self.bench.score_in(report, self.name, start)
        after = self.bench.score_in(report, tuned, winner)
        excluded = report.recommendation.excluded if report.recommendation else {}
        gain, gate = ratio(after, before) if after and before else None, report.gates[tuned]
        unverified = f" Its quality is unverified: {gate.reason}." * (gate.status == "unverified")
        improved = bool(after) and (gain is None or gain.verdict == "higher")
        if not after:
            headline = f"Keep {self.name}. The best trial, measured afresh: {excluded[tuned]}."
        elif gain is None:
            fared = "was ruled out" if was_measured(report, self.name) else "could not be measured"
            headline = (
                f"Ship {tuned}: measured afresh, it qualifies. There is no figure for the gain,"
                f" since the starting point {fared}: {excluded[self.name]}.{unverified}"
            )
        elif improved:
            headline = f"Ship {tuned}: measured afresh, it gives {gain.value:.2f} times as much."
            headline += unverified
        else:
            headline = f"Keep {self.name}: measured afresh, no gain can be told from noise."
        result = self._result(bool(before or after), headline, winner if improved else None)
        return replace(result, gain=gain, gate=gate, confirmation=report.folders[0])

    def _result(self, ok: bool, headline: str, winner: Deployment | None = None) -> Tuned:
        start, entry = self.space.start, None
        if winner:
            own = {"extends": self.name, "settings": changes(start.settings, winner.settings)}
            for key in ("hardware", "price"):
                if getattr(winner, key) != getattr(start, key):
                    own[key] = msgspec.to_builtins(getattr(winner, key))
            entry = {f"{self.name}-tuned": own}
        shipped = winner or start
        counted = start.claimed_gpus or "tensor_parallel" in self.space.axes
        unpriced = "accelerator" if counted else "replica"
        return Tuned(
            ok=ok,
            headline=headline,
            improved=bool(winner),
            settings=shipped.settings,
            entry=entry,
            command=render(self.bench.alone(self.name, shipped))[self.name] if ok else None,
            per="dollar an hour" if start.price or start.hardware.instance else unpriced,
            trials=self.journal.trials,
            discarded=list(self.candidates.discarded.values()),
        )
