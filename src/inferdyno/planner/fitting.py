"""Fitting the constants to measurements, by Levenberg-Marquardt steps on their logarithms."""

import math
from collections.abc import Sequence
from statistics import fmean

import msgspec
import numpy as np

from inferdyno.planner.batching import speed_of
from inferdyno.planner.constants import Constants
from inferdyno.planner.setup import Setup, Traffic
from inferdyno.stats import Values

_SHARES = ("bandwidth", "compute", "spread")
# How far a prediction usually is from a measurement, as a logarithm. It sets each one's weight.
_USUAL_ERROR = {"tpot_s": 0.04, "e2e_s": 0.04, "ttft_s": 0.2}
_MOST_STEPS, _NUDGE, _SETTLED = 40, 1e-4, 1e-4


class Observation(msgspec.Struct, frozen=True):
    setup: Setup
    # Several, where the figures are means over prompt groups.
    traffic: tuple[Traffic, ...]
    # Means, by their names in Speed.
    figures: dict[str, float]
    weight: float = 1.0

    def errors(self, constants: Constants) -> dict[str, float]:
        """The logarithm of predicted over measured."""
        speeds = [speed_of(self.setup, each, constants) for each in self.traffic]
        return {
            name: math.log(fmean(getattr(each, name) for each in speeds) / measured)
            for name, measured in self.figures.items()
        }


def fit(
    observations: Sequence[Observation],
    prior: Constants,
    doubt: float,
    free: Sequence[str] = Constants.__struct_fields__,
    robust: bool = True,
) -> Constants:
    """`doubt` is how far a constant is expected to lie from `prior`, as a logarithm."""
    start = np.log([getattr(prior, name) for name in free])
    ceilings = np.array([0 if name.endswith(_SHARES) else np.inf for name in free])

    loss = _softened if robust else float

    def constants_at(logs: Values) -> Constants:
        return msgspec.structs.replace(prior, **dict(zip(free, np.exp(logs).tolist(), strict=True)))

    def residuals(logs: Values) -> Values:
        constants = constants_at(logs)
        errors = [
            loss(error / _USUAL_ERROR[name]) * math.sqrt(each.weight)
            for each in observations
            for name, error in each.errors(constants).items()
        ]
        return np.concatenate([errors, (logs - start) / doubt])

    logs, damping = start, 1.0
    now = residuals(logs)
    for _ in range(_MOST_STEPS):
        nudges = np.eye(len(logs)) * _NUDGE
        slopes = np.array([(now - residuals(logs - nudge)) / _NUDGE for nudge in nudges])
        while damping < 1e9:
            step = np.linalg.solve(slopes @ slopes.T + damping * np.eye(len(logs)), slopes @ now)
            tried = np.minimum(logs - step.clip(-1, 1), ceilings)
            if (then := residuals(tried)) @ then < now @ now:
                break
            damping *= 5
        else:
            break
        gain = 1 - (then @ then) / (now @ now)
        logs, now, damping = tried, then, damping / 3
        if gain < _SETTLED:
            break
    return constants_at(logs)


def _softened(error: float) -> float:
    """Cauchy's loss, under which an odd row cannot steer the fit."""
    return math.copysign(math.sqrt(math.log1p(error**2)), error)
