"""Which choice to try next. It keeps no state, so a resumed search goes on as it would have."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from inferdyno.stats import Values
from inferdyno.tuning.space import Choice

_OPTUNA_EVERY = 4
_PROPOSALS = 30
# How far along an axis scores stay alike; how much of a score is its axes' sum; and its noise.
_REACH, _ADDITIVE, _NOISE = 0.4, 0.8, 0.02


def next_choice(
    sizes: Sequence[int],
    ordered: Sequence[bool],
    scores: Mapping[Choice, float],
    is_open: Callable[[Choice], bool],
    seed: int,
) -> Choice | None:
    """None when all that are open have been tried. A trial that failed scores 0."""
    for choice in _proposals(sizes, ordered, scores, seed):
        if choice not in scores and is_open(choice):
            return choice
    return None


def _proposals(
    sizes: Sequence[int], ordered: Sequence[bool], scores: Mapping[Choice, float], seed: int
) -> Iterator[Choice]:
    everything = list(product(*map(range, sizes)))
    random.Random(seed).shuffle(everything)

    # Optuna's TPE assumes no smoothness, but alone it needs more trials than a GPU budget has.
    if any(scores.values()) and len(scores) % _OPTUNA_EVERY == 0:
        yield from _by_optuna(sizes, ordered, scores, seed)
    hopes = (
        _hopes(np.array(everything), sizes, ordered, scores)
        if scores
        else np.zeros(len(everything))
    )
    yield from (everything[at] for at in np.argsort(-hopes, kind="stable"))


def _hopes(
    choices: Values, sizes: Sequence[int], ordered: Sequence[bool], scores: Mapping[Choice, float]
) -> Values:
    """A likely upper bound on each choice's score, from a Gaussian process."""

    def likeness(a: Values, b: Values) -> Values:
        gaps = [a[:, None, at] - b[None, :, at] for at in range(len(sizes))]
        each = np.array(
            [
                np.exp(-((gap / (size - 1 or 1) / _REACH) ** 2) / 2)
                if in_order
                else np.where(gap, 0.5, 1)
                for gap, size, in_order in zip(gaps, sizes, ordered, strict=True)
            ]
        )
        return np.asarray(_ADDITIVE * each.mean(0) + (1 - _ADDITIVE) * each.prod(0))

    tried, values = np.array(list(scores)), np.array(list(scores.values()))
    # A failure counts as the worst success: a zero would scare the search from the edge of a cliff.
    values = np.maximum(values, min(values[values > 0], default=0))
    values = (values - values.mean()) / (values.std() or 1)
    across = likeness(choices, tried)
    weights = np.linalg.solve(likeness(tried, tried) + _NOISE * np.eye(len(tried)), across.T).T
    doubt = np.sqrt((1 - (weights * across).sum(1)).clip(0))
    return np.asarray(weights @ values + doubt)


def _by_optuna(
    sizes: Sequence[int], ordered: Sequence[bool], scores: Mapping[Choice, float], seed: int
) -> Iterator[Choice]:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    axes: dict[str, BaseDistribution] = {
        str(at): IntDistribution(0, size - 1) if in_order else CategoricalDistribution(range(size))
        for at, (size, in_order) in enumerate(zip(sizes, ordered, strict=True))
    }
    sampler = optuna.samplers.TPESampler(
        seed=(seed + len(scores)) % 2**32, n_startup_trials=0, constant_liar=False
    )
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for choice, score in scores.items():
        params = dict(zip(axes, choice, strict=True))
        study.add_trial(optuna.trial.create_trial(params=params, distributions=axes, value=score))
    for _ in range(_PROPOSALS):
        proposed = study.ask(axes).params
        yield tuple(proposed[name] for name in axes)
