import numpy as np
import pytest
from pytest import approx

from inferdyno.load.pacers import due_times, slot_openings
from inferdyno.spec import Load


def test_constant_arrivals_do_not_drift():
    due = due_times(Load(rate=3, arrivals="constant", requests=300_001), seed=0)
    assert due[:4].tolist() == [0, 333_333, 666_667, 1_000_000]
    assert due[-1] == 100_000 * 10**6


def test_a_duration_holds_rate_times_duration_requests():
    due = due_times(Load(rate=0.1, duration=70), seed=0)
    assert (len(due), due[-1]) == (7, 60 * 10**6)


@pytest.mark.parametrize(
    ("arrivals", "shape", "variation"), [("poisson", 1, 1), ("gamma", 0.25, 2), ("gamma", 4, 0.5)]
)
def test_random_arrivals_have_the_rate_and_the_spread_asked_for(arrivals, shape, variation):
    gaps = np.diff(
        due_times(Load(rate=50, arrivals=arrivals, burstiness=shape, requests=50_000), 1)
    )
    assert gaps.min() >= 0
    assert gaps.mean() == approx(20_000)
    assert gaps.std() / gaps.mean() == approx(variation, rel=0.03)


def test_the_seed_decides_the_schedule():
    first, again, other = (due_times(Load(rate=5, requests=9), seed).tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_a_ramp_rises_evenly_and_then_holds():
    due = due_times(Load(rate=100, arrivals="constant", ramp=4, duration=6), seed=0)
    assert np.bincount(due // 10**6).tolist() == approx([12.5, 37.5, 62.5, 87.5, 100, 100], abs=0.5)


def test_a_ramp_opens_slots_evenly():
    openings = slot_openings(Load(concurrency=4, ramp=2, duration=9))
    assert openings.tolist() == [0, 500_000, 1_000_000, 1_500_000]
