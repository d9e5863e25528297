"""Measuring one candidate, and the winner against the starting point."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from inferdyno.catalog.prices import price_list
from inferdyno.cost import tariff_of
from inferdyno.decision.curves import ranked_points
from inferdyno.digests import digest
from inferdyno.errors import DeploymentError
from inferdyno.metrics.summary import Summary
from inferdyno.reporting.export import save_report
from inferdyno.reporting.model import Report
from inferdyno.spec import Cell, Deployment, Study, Sweep
from inferdyno.stats import NOISE, Estimate
from inferdyno.store.folder import REPORT
from inferdyno.study.budget import Meter
from inferdyno.study.cells import DEFAULT_WORKLOADS, counts_waves, sweeps_of
from inferdyno.study.progress import OnProgress
from inferdyno.study.runner import Shared, run_study
from inferdyno.tuning.journal import DIGITS, Trial

# Of the best so far, at the same load.
_HOPELESS_SHARE = 0.7
# With fewer, an interval is too wide to show even a large gain.
_CONFIRMING_WAVES = 8


@dataclass
class _Referee:
    """Ends a trial that does badly where the best so far does best."""

    best: Trial
    # With one workload, a missed target there rules out every higher load.
    one_workload: bool
    reached: float | None = None

    def goes_first(self, cell: Cell) -> bool:
        return cell == self.best.best_cell

    def judge(self, cell: Cell, summary: Summary) -> None:
        if not self.goes_first(cell) or not self.best.best_cell_tokens_per_s:
            return
        share = (summary.output_tokens_per_s or 0) / self.best.best_cell_tokens_per_s
        late = self.one_workload and not all(target.met for target in summary.slo)
        if share < _HOPELESS_SHARE or (late and share < 1 + NOISE):
            self.reached = min(share, _HOPELESS_SHARE) * self.best.score
            missed = ", and missed the targets" * late
            raise DeploymentError(f"at {cell.label} it reached {share:.0%} of the best{missed}")


@dataclass
class Bench:
    study: Study
    folder: Path
    meter: Meter
    on_progress: OnProgress | None

    def __post_init__(self) -> None:
        self.shared, self._prices = Shared(self.meter), price_list(self.study.cost.prices)

    def outlay(self, deployment: Deployment) -> float:
        tariff = tariff_of(deployment, self._prices)
        return tariff.usd_per_hour if tariff else deployment.claimed_gpus or 1

    def alone(self, name: str, deployment: Deployment) -> Study:
        """Only what is ranked, and no quality tasks: those wait for the winner."""
        workloads = {name: each for name, each in self.study.workloads.items() if each.ranked}
        return replace(
            self.study, deployments={name: deployment}, workloads=workloads, quality=None,
            baseline=None, side_by_side=False,
        )  # fmt: skip

    def trial(self, name: str, deployment: Deployment, best: Trial | None) -> Trial:
        """Raises BudgetSpentError if it could not be finished."""
        study, outlay = self.alone(name, deployment), self.outlay(deployment)
        # On other hardware, the best load is another too.
        simple = best and best.best_cell and len(study.workloads) < 2 and not best.best_cell.group
        referee = _Referee(best, bool(simple)) if best and best.outlay == outlay else None
        folder = self.folder / "trials" / f"{name}-{digest(deployment.settings, DIGITS)}"
        report = self._run(study, folder, referee)
        trial = Trial(
            name=name, settings=deployment.settings, outcome="failed", score=0, outlay=outlay
        )
        if referee and referee.reached is not None:
            error = report.deployments[0].error
            return replace(trial, outcome="ended early", score=referee.reached, reason=error)
        if report.deployments[0].error:
            self.meter.check()
        assert report.recommendation
        if not (standings := report.recommendation.standings):
            reason = report.recommendation.excluded[name]
            missed = was_measured(report, name)
            return replace(
                trial, outcome="missed the targets" if missed else "failed", reason=reason
            )
        first = next(each for each in report.cells if each.cell.test == standings[0].best_cells[0])
        return replace(
            trial,
            outcome="measured",
            score=standings[0].output_tokens_per_s.value / outlay,
            best_cell=first.cell,
            best_cell_tokens_per_s=first.output_tokens_per_s,
        )

    def confirm(self, deployments: Mapping[str, Deployment], start: str) -> Report:
        """New launches and new prompts, with the quality gate."""
        study = replace(
            self.study,
            deployments=dict(deployments),
            workloads={
                name: replace(each, loads=_lengthened(sweeps_of(each, self.study)))
                for name, each in (self.study.workloads or DEFAULT_WORKLOADS).items()
                if each.ranked
            },
            loads=(),
            baseline=start,
            seed=(self.study.seed + 1) % 2**63,
            side_by_side=False,
        )
        entrants = [each.settings for each in deployments.values()]
        folder = self.folder / f"confirmation-{digest(entrants, DIGITS)}"
        report = self._run(study, folder)
        save_report(report, folder / REPORT)
        if any(each.error for each in report.deployments):
            self.meter.check()
        return report

    def score_in(self, report: Report, name: str, deployment: Deployment) -> Estimate | None:
        standings = report.recommendation.standings if report.recommendation else []
        rate = next((s.output_tokens_per_s for s in standings if s.deployment == name), None)
        return rate and rate.with_value(rate.value / self.outlay(deployment))

    def _run(self, study: Study, folder: Path, referee: _Referee | None = None) -> Report:
        return run_study(study, folder, "run", self.on_progress, None, self.shared, referee)


def _lengthened(sweeps: tuple[Sweep, ...]) -> tuple[Sweep, ...]:
    return tuple(
        replace(each, waves=max(each.waves or 0, _CONFIRMING_WAVES)) if counts_waves(each) else each
        for each in sweeps
    )


def was_measured(report: Report, name: str) -> bool:
    """It stayed up, and has an eligible load on each workload. Its speed alone can rule it out."""
    points = [each for each in ranked_points(report.curves) if each.deployment == name]
    eligible = {each.scenario for each in points if each.eligible}
    crashed = any(each.error for each in report.deployments if each.name == name)
    return bool(points) and not crashed and eligible == {each.scenario for each in points}
