"""The named checks that make a cell eligible. Each is computed once, when the cell ends."""

from collections.abc import Callable

from inferdyno.checks import delivery, hardware, server, work
from inferdyno.checks.evidence import Evidence, Finding
from inferdyno.records import Check

CUT_SHORT = Check(
    name="complete",
    verdict="fail",
    reason="the cell was cut short, so its figures are partial",
    remedy="run it again",
)
_ALWAYS = (delivery.complete, delivery.no_failures, server.healthy, server.counts_agree)
_GIVEN_A_SUCCESS = (
    delivery.load_reached,
    delivery.client_kept_up,
    work.prompt_length,
    work.output_length,
    work.cache_state,
    work.priming_excluded,
    work.truncation,
    work.natural_stop,
    server.build_recorded,
    server.settings_applied,
    server.loopback_only,
    server.client_near,
    hardware.gpus_match,
    hardware.gpus_unshared,
    hardware.gpus_unthrottled,
    hardware.host_unshared,
)
_GRAVITY = ("pass", "unproved", "warn", "fail")


def run_checks(evidence: Evidence) -> list[Check]:
    applicable: list[Callable[[Evidence], Finding | None]] = [*_ALWAYS]
    applicable += _GIVEN_A_SUCCESS if evidence.summary.requests.ok else ()
    return [
        Check(name=check.__name__, verdict=found[0], reason=found[1], remedy=found[2])
        for check in applicable
        if (found := check(evidence))
    ]


def is_eligible(checks: list[Check]) -> bool:
    return all(check.verdict != "fail" for check in checks)


def worst_of_each(repeats: list[list[Check]]) -> list[Check]:
    worst: dict[str, Check] = {}
    for check in (check for checks in repeats for check in checks):
        rivals = worst.get(check.name, check), check
        worst[check.name] = max(rivals, key=lambda each: _GRAVITY.index(each.verdict))
    return list(worst.values())
