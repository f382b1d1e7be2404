"""A mean or a share over all rows, with the model's bias taken out by a random sample of gold labels.

This is prediction-powered inference with power tuning (PPI++). The estimate is the mean of the gold labels, plus a
weight times the amount by which the predictions are higher in the rows that have none. That is unbiased however bad the
predictions are. The weight, from 0 to 1, is the one that makes its variance least.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.study import tables
from orchestrate_kit.study.tables import MISSING, Classes, Columns, Numbers

MOST_CLASSES = 1000


def estimate(
    frame: pd.DataFrame,
    predicted: Hashable,
    gold: Hashable,
    unit: Columns = None,
    by: Columns = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """The mean of numbers or booleans, or for text a row with the share of each class.

    It holds only if the rows with a gold label were drawn at random. Those that `plan.labels` marks as drawn in another
    way count as having none. `naive` is the predictions' own mean. `n` counts the units, and `n_gold` those with a
    gold label. `failed` counts the rows with no prediction, whose units stay in the estimate.
    """
    tables.check_level(level)
    classes, units = Classes(frame, gold, predicted), tables.unit_codes(frame, unit)
    truth, guess = classes.codes
    if not classes.are_numbers:
        classes.require_overlap(predicted, gold)
        if len(classes.labels) > MOST_CLASSES:
            raise PlanError(f"There are over {MOST_CLASSES:,} different labels, so these cannot be classes.")
    truth, weights = _only_random(frame, truth, gold), tables.row_weights(frame)
    tables.warn_of_overrides(frame, np.arange(len(frame)))

    def measure(rows: Numbers) -> pd.DataFrame | dict[str, Any]:
        if unit is None:
            tables.require_unit_if_repeated(frame, rows)
        own, failed = pd.factorize(units[rows])[0], round(weights[rows][guess[rows] == MISSING].sum())

        def of(values: Numbers) -> dict[str, Any]:
            """`values` has the number that each class stands for."""
            means = [_unit_means(own, codes[rows], values) for codes in (truth, guess)]
            return _corrected(means[0], means[1], level, is_share=set(values.tolist()) <= {0, 1}) | {"failed": failed}

        if classes.are_numbers:
            return of(np.array(classes.labels, dtype=float))
        shares = [of(np.arange(len(classes.labels)) == code) for code in range(len(classes.labels))]
        return pd.DataFrame(shares, pd.Index(classes.spellings, name="class"))

    return tables.for_each_group(frame, by, measure)


def _only_random(frame: pd.DataFrame, truth: Numbers, gold: Hashable) -> Numbers:
    is_other = tables.is_not_random(frame) & (truth != MISSING)
    if ((kept := np.where(is_other, MISSING, truth)) == MISSING).all():
        hint = " from a random sample. Draw one with `%plan review TASK --sample N`" if is_other.any() else ""
        raise PlanError(f"No row has a label in `{gold}`{hint}.")
    return kept


def _unit_means(units: Numbers, codes: Numbers, values: Numbers) -> Numbers:
    """NaN for a unit that has no label."""
    is_given = codes != MISSING
    counts = np.bincount(units, is_given)
    return np.bincount(units, values[codes] * is_given) / np.where(counts, counts, np.nan)


def _corrected(truth: Numbers, guess: Numbers, level: float, is_share: bool) -> dict[str, Any]:
    has_gold, has_failed = ~np.isnan(truth), np.isnan(guess)
    naive = np.nan if has_failed.all() else guess[~has_failed].mean()
    found = {"estimate": np.nan, "low": np.nan, "high": np.nan, "naive": naive}
    found |= {"n": len(truth), "n_gold": int(has_gold.sum())}
    if found["n_gold"] < 2:
        return found
    guess = np.where(has_failed, np.nan_to_num(naive), guess)  # any stand-in keeps it unbiased, and dropping would not
    gold, checked, unchecked = truth[has_gold], guess[has_gold], guess[~has_gold]
    weight = 0.0
    if len(unchecked) and guess.std():
        best = np.cov(gold, checked, ddof=0)[0, 1] / ((1 + len(gold) / len(unchecked)) * guess.var(ddof=1))
        weight = float(np.clip(best, 0, 1))
    parts = [gold - weight * checked, *([weight * unchecked] if weight else [])]
    value, error = sum(part.mean() for part in parts), np.sqrt(sum(part.var() / len(part) for part in parts))
    margin = error * stats.t.ppf((1 + level) / 2, len(gold) - 1)
    if not gold.std():  # a sample with no spread says nothing of the error, unless the labels can only be 0 or 1
        low, high = tables.wilson(value, len(gold), level) if is_share else (np.nan, np.nan)
    else:
        low, high = value - margin, value + margin
    figures = np.clip([value, low, high], 0, 1) if is_share else [value, low, high]
    return found | dict(zip(("estimate", "low", "high"), figures, strict=True))
