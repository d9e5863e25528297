"""Statistics that know nothing of language models."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from statistics import NormalDist
from typing import Any, Literal, final

import msgspec
import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

_SMALL_SAMPLE_T = (12.706, 4.303, 3.182)
# Without an interval, a smaller difference than this counts as noise.
NOISE = 0.02
PERCENTILES = ("p50", "p90", "p95", "p99")
PERCENTILE_SHARES = np.array([0.5, 0.9, 0.95, 0.99])
_GOLDEN_SECTION = (math.sqrt(5) - 1) / 2


class Percentiles(msgspec.Struct, frozen=True):
    """As far as they are known: a published table gives only some."""

    mean: float | None = None
    p50: float | None = None
    p90: float | None = None
    p95: float | None = None
    p99: float | None = None


class Distribution(Percentiles, frozen=True):
    mean: float
    p50: float
    p90: float
    p95: float
    p99: float


@final
class Estimate(msgspec.Struct, frozen=True):
    """A positive figure with, where the samples allow one, its error and 95% interval."""

    value: float
    relative_error: float | None = None
    degrees_of_freedom: int = 0
    interval: tuple[float, float] | None = None

    def with_value(self, value: float) -> Estimate:
        return estimate(value, self.relative_error, self.degrees_of_freedom)

    def inverse(self) -> Estimate:
        return self.with_value(1 / self.value)


@final
class Ratio(msgspec.Struct, frozen=True):
    value: float
    interval: tuple[float, float] | None
    # Without an interval: the usual share, or that of the one side that has an interval.
    noise: float = NOISE

    @property
    def verdict(self) -> Literal["higher", "lower", "tie"]:
        margin = 1 + self.noise
        low, high = self.interval or (self.value / margin, self.value * margin)
        return "higher" if low > 1 else "lower" if high < 1 else "tie"


def stands_out(ratio: Ratio, among: int) -> bool:
    """Of many ratios some exclude 1 by chance, so the interval widens (Bonferroni's correction)."""
    if ratio.interval is None:
        return ratio.verdict != "tie"
    widening = NormalDist().inv_cdf(1 - 0.025 / among) / NormalDist().inv_cdf(0.975)
    return abs(math.log(ratio.value)) > widening * math.log(ratio.interval[1] / ratio.value)


def quotient(amount: float | None, divisor: float | None) -> float | None:
    return amount / divisor if divisor and amount is not None else None


def lot_of[Number: (float, Values)](number: Number) -> Number:
    """A fixed draw from [0, 1) for each whole number, even over any run or stride of them."""
    return number * _GOLDEN_SECTION % 1


def in_order(values: NDArray[Any]) -> NDArray[Any]:
    """Sorted, without the NaNs that mark undefined values."""
    ordered = np.sort(values)
    return ordered[: ordered.searchsorted(np.nan)] if values.dtype.kind == "f" else ordered


def quantiles(ordered: NDArray[Any], shares: Values) -> Values:
    """Linearly interpolated, as by np.quantile, whose overhead is most of a small run's report."""
    return _interpolated(ordered.take, len(ordered), shares)


def _interpolated(at_rank: Callable[[Any], Any], count: int, shares: Values) -> Values:
    ranks = shares * (count - 1)
    below = ranks.astype(np.intp)
    low, high = at_rank(below), at_rank(np.minimum(below + 1, count - 1))
    between: Values = low + (high - low) * (ranks - below)
    return between


def describe(values: NDArray[Any]) -> Distribution | None:
    return describe_ordered(in_order(values))


def describe_whole_numbers(pieces: list[NDArray[np.uint32]]) -> Distribution | None:
    """Where there are more of them than their range holds, counting spares a sorted copy."""
    if not (count := sum(map(len, pieces))):
        return None
    if (highest := int(max(each.max(initial=0) for each in pieces))) >= count:
        return describe(np.concatenate(pieces))
    counts = np.zeros(highest + 1, np.int64)
    for each in pieces:
        np.add.at(counts, each, 1)
    mean = int(counts @ np.arange(highest + 1)) / count
    at_rank = partial(counts.cumsum().searchsorted, side="right")
    return Distribution(mean, *_interpolated(at_rank, count, PERCENTILE_SHARES).tolist())


def describe_ordered(ordered: NDArray[Any]) -> Distribution | None:
    if not len(ordered):
        return None
    mean = float(ordered.sum(dtype=np.float64)) / len(ordered)
    return Distribution(mean, *quantiles(ordered, PERCENTILE_SHARES).tolist())


def pooled_quantiles(groups: Sequence[Sequence[float]], shares: Values) -> list[float]:
    """Each group weighs the same. With groups of one size, these are the plain quantiles."""
    values = np.concatenate(groups)
    order = np.argsort(values)
    weights = np.concatenate([np.full(len(each), 1 / len(each)) for each in groups])[order]
    centres = weights.cumsum() - weights / 2
    wanted = centres[0] + shares * (centres[-1] - centres[0])
    return list(np.interp(wanted, centres, values[order]).tolist())


def percentile_errors(groups: Sequence[Sequence[float]], count: int) -> list[float]:
    """Relative, from the order statistics that hold each percentile 95 times in 100."""
    reach = 1.96 * np.sqrt(PERCENTILE_SHARES * (1 - PERCENTILE_SHARES) / count)
    ends = pooled_quantiles(groups, np.append(PERCENTILE_SHARES - reach, PERCENTILE_SHARES + reach))
    pairs = zip(ends[: len(reach)], ends[len(reach) :], strict=True)
    return [math.log(high / low) / (2 * 1.96) if low > 0 else 0.0 for low, high in pairs]


def t_95(degrees_of_freedom: int) -> float:
    """Student's two-sided 95% point, to within 0.1%. scipy takes too long to import."""
    if degrees_of_freedom <= len(_SMALL_SAMPLE_T):
        return _SMALL_SAMPLE_T[degrees_of_freedom - 1]
    # Fisher's expansion (Abramowitz and Stegun, 26.7.5).
    n = degrees_of_freedom
    return 1.959964 + 2.372272 / n + 2.822499 / n**2 + 2.555850 / n**3 + 1.589534 / n**4


def samples_for_percentile(name: str) -> int:
    """The fewest whose maximum lies above the true percentile 95 times in 100: 59 for p95."""
    return math.ceil(math.log(0.05) / math.log(int(name.removeprefix("p")) / 100))


def estimate(value: float, relative_error: float | None, degrees_of_freedom: int) -> Estimate:
    if relative_error is None:
        return Estimate(value)
    factor = math.exp(min(20, t_95(degrees_of_freedom) * relative_error))
    return Estimate(value, relative_error, degrees_of_freedom, (value / factor, value * factor))


def ratio_from_batches(value: float, amounts: Values, sizes: Values) -> Estimate:
    """Attach the error of sum(amounts) / sum(sizes), treating the batches as independent.

    This is the ratio estimator's variance (Cochran, Sampling Techniques, section 6.4).
    """
    count = int(np.count_nonzero((amounts > 0) | (sizes > 0)))
    amount, size = float(amounts.sum()), float(sizes.sum())
    if count < 2 or not amount or not size:
        return Estimate(value)
    residuals = amounts - sizes * amount / size
    error = math.sqrt((residuals**2).sum() * count / (count - 1)) / amount
    return estimate(value, error, count - 1)


def means_agree(first: Values, second: Values) -> bool:
    """A pooled t test with a wide margin, which still works when one side has two values."""
    freedom = len(first) + len(second) - 2
    if freedom < 1 or not (first > 0).all() or not (second > 0).all():
        return False
    a, b = np.log(first), np.log(second)
    variance = (a.var() * len(a) + b.var() * len(b)) / freedom
    error = math.sqrt(variance * (1 / len(a) + 1 / len(b)))
    return bool(abs(a.mean() - b.mean()) <= max(NOISE, 1.5 * t_95(freedom) * error))


def weighted_mean(weighted: list[tuple[float, Estimate]]) -> Estimate:
    total = sum(weight * each.value for weight, each in weighted)
    shares = [(weight * each.value / total, each) for weight, each in weighted]
    return estimate(total / sum(weight for weight, _ in weighted), *_combined_error(shares))


def geometric_mean(estimates: list[Estimate]) -> Estimate:
    value = math.exp(sum(math.log(each.value) for each in estimates) / len(estimates))
    return estimate(value, *_combined_error([(1 / len(estimates), each) for each in estimates]))


def ratio(numerator: Estimate, denominator: Estimate) -> Ratio:
    value = numerator.value / denominator.value
    both = (numerator, denominator)
    interval = estimate(value, *_combined_error([(1, each) for each in both])).interval
    known = [each.interval[1] / each.value - 1 for each in both if each.interval and not interval]
    return Ratio(value, interval, max([NOISE, *known]))


def _combined_error(weighted: list[tuple[float, Estimate]]) -> tuple[float | None, int]:
    """Independent relative errors, with Welch and Satterthwaite's degrees of freedom."""
    variance = spread = 0.0
    for weight, each in weighted:
        if each.relative_error is None:
            return None, 0
        own = (weight * each.relative_error) ** 2
        variance, spread = variance + own, spread + own**2 / each.degrees_of_freedom
    return math.sqrt(variance), max(1, round(variance**2 / spread)) if spread else 1
