"""The paired comparison, on scores that a test makes up."""

from collections import Counter

import numpy as np
import pytest

from inferdyno.quality.tasks import TASKS
from inferdyno.quality.verdict import judge
from inferdyno.records import Score

WRONG, RIGHT = (Score("", "marked", value) for value in (0.0, 1.0))
LOST, REFUSED = (Score("", "failed", error=error) for error in ("timeout", "http_400"))


def verdict_on(pairs, kind="gsm8k", available=None):
    return judge(pairs, "base", TASKS[kind], 0.02, available)


def simulate(items, changed, drop, trials=300):
    """`changed` is the share of items that flip by chance, half each way."""
    rng = np.random.default_rng(7)
    pairs = [(WRONG, RIGHT), (RIGHT, WRONG), (WRONG, WRONG), (RIGHT, RIGHT)]
    chances = [changed / 2 + drop, changed / 2, 0.1, 0.9 - changed - drop]
    verdicts = Counter()
    for counts in rng.multinomial(items, chances, trials):
        drawn = [pair for pair, count in zip(pairs, counts, strict=True) for _ in range(count)]
        verdicts[verdict_on(drawn).verdict] += 1 / trials
    return verdicts


# 4% of the answers differ; or 4% of each side's flip, so that 7.7% differ.
@pytest.mark.parametrize("changed", [0.04, 2 * 0.04 * 0.96])
def test_equal_models_pass_and_twice_the_allowed_drop_does_not(changed):
    equal, worse = simulate(1319, changed, 0, 600), simulate(1319, changed, 0.04)
    assert equal["pass"] >= 0.8 and equal["fail"] <= 0.05
    assert worse["pass"] <= 0.05 and worse["fail"] > 0.6


@pytest.mark.parametrize(("items", "changed"), [(50, 0), (170, 0), (400, 0.01), (1319, 0.04)])
def test_a_drop_of_just_the_allowance_is_rarely_passed_or_failed(items, changed):
    verdicts = simulate(items, changed, 0.02)
    assert verdicts["pass"] <= 0.07 and verdicts["fail"] <= 0.07


def test_the_items_that_it_asks_for_do_settle_it():
    unsure = verdict_on([(RIGHT, RIGHT)] * 20, available=100)
    assert unsure.verdict == "inconclusive" and "has only 80 more" in unsure.reason
    assert verdict_on([(RIGHT, RIGHT)] * (20 + unsure.more_items)).verdict == "pass"
    assert verdict_on([(RIGHT, RIGHT)] * (19 + unsure.more_items)).verdict == "inconclusive"
    block = [(WRONG, RIGHT)] + [(RIGHT, RIGHT)] * 19
    assert verdict_on(block * (2 + verdict_on(block).more_items // 20)).verdict == "fail"
    assert verdict_on([(WRONG, RIGHT)] + [(RIGHT, RIGHT)] * 49).more_items is None


@pytest.mark.parametrize(("kind", "right"), [("gsm8k", 0), ("gsm8k", 60), ("classification", 1050)])
def test_a_baseline_near_zero_or_near_guessing_passes_no_one(kind, right):
    verdict = verdict_on([(RIGHT, RIGHT)] * right + [(WRONG, WRONG)] * (2000 - right), kind)
    assert (verdict.verdict, verdict.more_items) == ("inconclusive", None)
    assert "base scores" in verdict.reason


def test_failed_requests_help_no_one_to_pass():
    sound = [(RIGHT, RIGHT)] * 900
    assert verdict_on(sound + [(LOST, RIGHT)] * 100).verdict == "fail"
    for pair in ((WRONG, LOST), (LOST, LOST)):
        assert "100 of base's requests failed" in verdict_on(sound + [pair] * 100).reason
    assert verdict_on(sound + [(REFUSED, REFUSED)] * 100).verdict == "pass"
    # In agreement, an answer with no baseline's to compare it with has failed too.
    assert verdict_on(sound + [(LOST, LOST)] * 100, "agreement").verdict == "inconclusive"


def test_right_facts_that_break_the_schema_fail():
    valid, invalid = (Score("", "marked", 1.0, shares={"schema_valid": (n, 1)}) for n in (1, 0))
    verdict = verdict_on([(valid, valid)] * 800 + [(invalid, valid)] * 200, "extraction")
    assert (verdict.verdict, verdict.figure, verdict.difference) == ("fail", "schema_valid", -0.2)
    doubt = verdict_on([(valid, valid)] * 972 + [(invalid, valid)] * 28, "extraction")
    assert (doubt.verdict, doubt.figure) == ("inconclusive", "schema_valid")


def test_prompts_that_both_refused_prove_nothing():
    refused = [(REFUSED, REFUSED)] * 800
    assert verdict_on([(RIGHT, RIGHT)] * 20 + refused).verdict == "inconclusive"
    assert "answered any" in verdict_on(refused).reason
