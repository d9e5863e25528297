"""Kernel stamps are on the wall clock, which may be stepped at any moment."""

import struct

import pytest

from inferdyno.load import clock as clock_module
from inferdyno.load.clock import Clock


class Time:
    def __init__(self, monkeypatch):
        self.us, self.wall_offset_us = 5_000_000, 1_800_000_000 * 10**6
        monkeypatch.setattr(clock_module, "monotonic_ns", lambda: self.us * 1000)
        monkeypatch.setattr(clock_module, "time_ns", lambda: (self.us + self.wall_offset_us) * 1000)

    def stamp(self):
        return [(1, 29, struct.pack("@ll", *divmod(self.us + self.wall_offset_us, 10**6)))]


def test_the_stamp_counts_and_not_the_moment_of_reading(monkeypatch):
    time, clock = Time(monkeypatch), Clock()
    time.us += 700
    stamp = time.stamp()
    time.us += 5000
    assert (clock.arrival(stamp), clock.arrival([])) == (700, 5700)


@pytest.mark.parametrize("step_us", [-3600 * 10**6, -30_000, -2000, 2000, 30_000, 3600 * 10**6])
@pytest.mark.parametrize("order", ["step arrive", "arrive step"])
def test_a_step_costs_at_most_the_delay_in_reading(monkeypatch, step_us, order):
    time, clock = Time(monkeypatch), Clock()
    for moments in (order.split(), ["arrive"]):
        time.us += 100_000
        for moment in moments:
            time.us += 10
            if moment == "step":
                time.wall_offset_us += step_us
            else:
                stamp, truth = time.stamp(), clock.now()
        time.us += 10
        error = clock.arrival(stamp) - truth
        assert 0 <= error <= 20
    assert (error, clock.steps) == (0, 1)
