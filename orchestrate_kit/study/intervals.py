"""Confidence intervals that hold with few labels and rare classes.

A small sample often has no example of a rare class, or of a model's rare mistake. The normal approximation and the
ordinary bootstrap then take that for proof that there are none. So both methods here add an imaginary unit to the
sample: the worst one possible for the lower bound, and the best one for the upper bound. They then use the Bayesian
bootstrap, which gives each unit a random weight instead of drawing units. For a plain proportion this is the
Clopper-Pearson interval. `benchmarks/intervals.py` measures how often each interval covers the truth.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from orchestrate_kit.study.tables import Numbers

RESAMPLES = 2000
WEIGHTS_AT_ONCE = 5_000_000
# How much of a mean's imaginary unit lies at the unfavourable extreme. The rest lies at the other extreme. For a
# proportion, 1 gives the Clopper-Pearson interval, which is wider than it need be, and 0.5 gives Jeffreys's, whose
# coverage falls under 90% for rare classes.
CAUTION = 0.85


def mean_interval(
    values: Numbers, extremes: tuple[float, float], level: float, plus_mean_of: Numbers | None = None
) -> tuple[float, float]:
    """The interval for the mean of `values`, given the least and the most that an unseen value could be.

    With `plus_mean_of`, a second and independent sample, it is the interval for the sum of the two means. Nothing is
    drawn at random: the bootstrap's first three cumulants are known, and a Pearson type III curve is fitted to them.
    """
    other = 0 if plus_mean_of is None else _cumulants(plus_mean_of, np.ones(len(plus_mean_of)))

    def bound(quantile: float, weight_of_least: float) -> float:
        weights = np.append(np.ones(len(values)), [weight_of_least, 1 - weight_of_least])
        mean, variance, third = _cumulants(np.append(values, extremes), weights) + other
        return float(stats.pearson3.ppf(quantile, third / variance**1.5, mean, np.sqrt(variance)))

    return bound((1 - level) / 2, CAUTION), bound((1 + level) / 2, 1 - CAUTION)


def _cumulants(values: Numbers, weights: Numbers) -> Numbers:
    """The first three cumulants of the mean of `values`, under Dirichlet weights with these parameters."""
    total = weights.sum()
    mean = weights @ values / total
    squares = weights * (values - mean) ** 2 / total
    return np.array([mean, squares.sum() / (total + 1), 2 * squares @ (values - mean) / ((total + 1) * (total + 2))])


def bootstrap_bound(
    sums: Any, imaginary: Any, weights: Numbers, statistics: Callable[[Numbers], Numbers], quantile: float, seed: int
) -> Numbers:
    """One end of the interval of each of some statistics.

    `sums` has a row of counts for each unit, and `imaginary` one for each imaginary unit, which counts as much as its
    entry in `weights`. `statistics` takes the totals of the counts, with a column for each resample.
    """
    random, resamples = np.random.default_rng(seed), []
    # Most units have the same counts as many others. A random projection finds them, so that they can share one draw.
    _, firsts, copies = np.unique(sums @ random.random(sums.shape[1]), return_index=True, return_counts=True)
    parts = [(sums[firsts].T, copies[:, None]), (imaginary.T, weights[:, None])]
    batch = max(1, WEIGHTS_AT_ONCE // max(len(firsts), sums.shape[1]))
    for done in range(0, RESAMPLES, batch):
        count = min(batch, RESAMPLES - done)
        totals = np.add(*(counts @ random.gamma(shapes, size=(len(shapes), count)) for counts, shapes in parts))
        with np.errstate(divide="ignore", invalid="ignore"):
            resamples.append(statistics(totals))
    return np.asarray(np.nanquantile(np.hstack(resamples), quantile, axis=1))


def class_weights(counts: Numbers) -> Numbers:
    """How much each class's imaginary unit counts. Rare classes get the most, as they move a statistic furthest, and
    all together count as three units at most."""
    rarity = 1 / (counts + 1)
    return np.asarray(np.minimum(3 * rarity / rarity.sum(), 1))
