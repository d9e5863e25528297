"""What a reader should know before acting on a recommendation."""

from collections.abc import Callable, Iterable

from inferdyno.decision.gate import Gate
from inferdyno.decision.picks import Pick
from inferdyno.decision.standing import Contest
from inferdyno.results.cells import CellResult
from inferdyno.results.deployments import DeploymentResult
from inferdyno.stats import NOISE

OLD_PRICE_MONTHS = 6
_MOST_NAMED = 8
# Beyond this ratio, a tie says less of the deployments than of the measurement.
_FAR_APART = 1.2


def listed(names: Iterable[str]) -> str:
    unique = list(dict.fromkeys(names))
    if len(unique) > _MOST_NAMED:
        unique[_MOST_NAMED - 1 :] = [f"{len(unique) - _MOST_NAMED + 1:,} more"]
    return " and ".join(filter(None, (", ".join(unique[:-1]), *unique[-1:])))


def caveats_on_pick(deployment: DeploymentResult, gate: Gate, pick: Pick) -> list[str]:
    caveats = [f"Its quality is unverified: {gate.reason}."] if gate.status == "unverified" else []
    if loose := [
        n for n in pick.tied_with if not 1 / _FAR_APART < pick.margins[n].value < _FAR_APART
    ]:
        caveats.append(
            f"It ties with {listed(loose)} only because the intervals are wide. Measure more"
            " requests or repeats before choosing between them."
        )
    tariff = deployment.tariff
    if tariff and tariff.is_a_share and pick.role == "cheapest":
        instance = tariff.instance
        caveats.append(
            f"It pays for {tariff.accelerators}/{instance.accelerators} of {instance.name}. If the"
            f" rest stands idle, it costs {instance.usd_per_hour / tariff.usd_per_hour:.3g} times"
            " as much."
        )
    return caveats


def caveats_on_contest(
    contest: Contest, ranked: list[DeploymentResult], cells: list[CellResult]
) -> list[str]:
    names = {each.name for each in ranked}
    tests = {
        (point.deployment, point.test) for point in contest.points if point.deployment in names
    }
    compared = [each for each in cells if (each.deployment, each.cell.test) in tests]

    def named(some: Iterable[str]) -> str:
        unique = list(dict.fromkeys(some))
        return "all of them" if len(unique) == len(names) > 2 else listed(unique)

    def with_cell(applies: Callable[[CellResult], object]) -> str:
        return named(each.deployment for each in compared if applies(each))

    def warned(check: str) -> str:
        return with_cell(lambda c: any(k.name == check and k.verdict == "warn" for k in c.checks))

    def that(applies: Callable[[DeploymentResult], object]) -> str:
        return named(each.name for each in ranked if applies(each))

    priced = any(each.tariff for each in ranked)
    about_some = {
        "Not ranked by cost, for want of a price": priced and that(lambda d: not d.tariff),
        f"The price is over {OLD_PRICE_MONTHS} months old for": that(
            lambda d: d.tariff and (d.tariff.months_old or 0) > OLD_PRICE_MONTHS
        ),
        "Imported, so that none of the checks could be made": that(lambda d: d.origin),
        "Their own latencies allow less throughput than is stated for": warned("littles_law"),
        "TTFT was timed to a chunk with no token, and is too low, for": warned("first_token"),
        "Fewer requests were completed a second than were sent, for": warned("rate_reached"),
        "Latencies include the way through the API server, for": warned("client_near"),
        "The load is not known for": with_cell(lambda c: not c.cell.load.level),
        f"With no interval, a difference under {NOISE:.0%} counts as a tie for": named(
            each.deployment for each in contest.standings if not each.output_tokens_per_s.interval
        ),
        "Cells that failed a check were left out for": with_cell(lambda c: not c.eligible),
        "Token counts are the client's estimates for": with_cell(
            lambda c: "tokens_estimated" in c.warnings
        ),
        "Some targets were judged on too few requests for their percentile": with_cell(
            lambda c: any(t.target.partition("_")[2] in c.too_few_for for t in c.slo)
        ),
        "A forced length may flatter the speculation of": warned("natural_stop"),
        "The weights were random, so no answer is a real one": that(
            lambda d: d.spec.settings.random_weights
        ),
        "Measured side by side, sharing the machine's CPUs": with_cell(
            lambda c: any(check.name == "host_unshared" for check in c.checks)
        ),
    }
    about_all = {
        "Answer quality was not checked: there is no quality gate.": not any(
            each.quality_baseline for each in ranked
        ),
        "No deployment that qualifies has a price, so cost played no part.": not priced,
        "There are no latency targets (slo), so any latency was accepted.": not any(
            each.slo for each in compared
        ),
        f"Results left out, since not all of them ran the test: {contest.left_out_points:,}.": (
            contest.left_out_points
        ),
    }
    return [text for text, applies in about_all.items() if applies] + [
        f"{text}: {names}." for text, names in about_some.items() if names
    ]
