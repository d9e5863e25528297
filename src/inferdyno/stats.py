"""Statistics that know nothing of language models."""

import math
from typing import Literal, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
Number = TypeVar("Number", float, Values)

CONFIDENCE = 0.95
# Without an interval, a smaller difference than this counts as noise.
NOISE = 0.02
_GOLDEN_SECTION = (math.sqrt(5) - 1) / 2


class Distribution(msgspec.Struct, frozen=True):
    mean: float
    p50: float
    p90: float
    p95: float
    p99: float


class Estimate(msgspec.Struct, frozen=True):
    """A positive figure with, where the samples allow one, its relative standard error."""

    value: float
    relative_error: float | None = None
    degrees_of_freedom: int = 0


class Ratio(msgspec.Struct, frozen=True):
    value: float
    interval: tuple[float, float] | None

    @property
    def verdict(self) -> Literal["higher", "lower", "tie"]:
        low, high = self.interval or (self.value / (1 + NOISE), self.value * (1 + NOISE))
        return "higher" if low > 1 else "lower" if high < 1 else "tie"


def lot_of(number: Number) -> Number:
    """A fixed draw from [0, 1) for each whole number, even over any run or stride of them."""
    return number * _GOLDEN_SECTION % 1


def describe(values: NDArray[np.number]) -> Distribution | None:
    """Mean and linearly interpolated percentiles. NaN marks a value that is undefined."""
    if values.dtype.kind == "f":
        values = values[~np.isnan(values)]
    if not len(values):
        return None
    return Distribution(float(values.mean()), *np.percentile(values, (50, 90, 95, 99)).tolist())


def rate_from_batches(value: float, amounts: Values, seconds: Values) -> Estimate:
    """Attach the error of sum(amounts) / sum(seconds), treating the batches as independent.

    This is the ratio estimator's variance (Cochran, Sampling Techniques, section 6.4).
    """
    count = len(amounts)
    if count < 3 or not amounts.sum() or not seconds.sum():
        return Estimate(value)
    residuals = amounts - seconds * amounts.sum() / seconds.sum()
    error = float(residuals.std(ddof=1) / math.sqrt(count) / amounts.mean())
    return Estimate(value, error, count - 1)


def geometric_mean(estimates: list[Estimate]) -> Estimate:
    value = math.exp(sum(math.log(each.value) for each in estimates) / len(estimates))
    error, freedom = _combined_error(estimates)
    return Estimate(value, None if error is None else error / len(estimates), freedom)


def ratio(numerator: Estimate, denominator: Estimate) -> Ratio:
    value = numerator.value / denominator.value
    error, freedom = _combined_error([numerator, denominator])
    if error is None:
        return Ratio(value, None)
    from scipy.special import stdtrit  # Slow to import, and only comparisons need it.

    factor = math.exp(float(stdtrit(freedom, (1 + CONFIDENCE) / 2)) * error)
    return Ratio(value, (value / factor, value * factor))


def _combined_error(estimates: list[Estimate]) -> tuple[float | None, int]:
    """The relative error of a product, with Welch and Satterthwaite's degrees of freedom."""
    variance = spread = 0.0
    for each in estimates:
        if each.relative_error is None:
            return None, 0
        variance += each.relative_error**2
        spread += each.relative_error**4 / each.degrees_of_freedom
    return math.sqrt(variance), max(1, int(variance**2 / spread)) if spread else 1
