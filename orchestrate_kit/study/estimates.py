"""A mean or a share over all rows, with the model's bias taken out by a random sample of gold labels.

This is prediction-powered inference with power tuning (PPI++). The estimate is the mean of the gold labels, plus a
weight times the amount by which the predictions are higher in the rows that have none. That is unbiased however bad the
predictions are. The weight, from 0 to 1, is the one that makes its variance least. The interval is not the paper's,
which needs a large sample: see `intervals.py`.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from orchestrate_kit.core.columns import STATE_COLUMN
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.study import provenance, tables
from orchestrate_kit.study.classes import Classes, OneSided
from orchestrate_kit.study.intervals import mean_interval
from orchestrate_kit.study.tables import MISSING, Columns, Numbers

MOST_CLASSES = 1000


def estimate(
    frame: pd.DataFrame,
    predicted: Hashable,
    gold: Hashable,
    unit: Columns = None,
    by: Columns = None,
    level: float = 0.95,
    one_sided: OneSided = (),
) -> pd.DataFrame:
    """The mean of numbers or booleans, or for text a row with the share of each class.

    It holds only if the rows with a gold label were drawn at random. Those that `plan.labels` marks as drawn in another
    way count as having none. `naive` is the predictions' own mean. `n` counts the units, and `n_gold` those with a
    gold label. Rows with no prediction are counted as `failed` or `not_run`, and their units stay in the estimate.

    If people skipped units of the sample or could not tell, `low` and `high` allow for any label that those might have.
    `low_known` and `high_known` are what the interval would be without them.
    """
    tables.check_level(level)
    classes, all_units = Classes(frame, gold, predicted), tables.unit_codes(frame, unit)
    if not classes.are_numbers:
        if len(classes.labels) > MOST_CLASSES:
            raise PlanError(f"There are over {MOST_CLASSES:,} different labels, so these cannot be classes.")
        classes.require_same_spelling(by, one_sided)
    sample, guess = provenance.Sample(frame, gold, classes.codes[0]), classes.codes[1]
    if ((truth := np.where(sample.is_not_random, MISSING, sample.truth)) == MISSING).all():
        hint = " from a random sample. Draw one with `%plan review TASK --sample N`"
        raise PlanError(f"No row has a label in `{gold}`{hint if (classes.codes[0] != MISSING).any() else ''}.")
    provenance.refuse_overrides(frame, np.arange(len(frame)))
    has_not_run = provenance.has_not_run(frame)

    def measure(rows: Numbers) -> pd.DataFrame | dict[str, Any]:
        if unit is None:
            tables.require_unit_if_repeated(frame, rows)
        units = pd.factorize(all_units[rows])[0]
        blanks = provenance.row_weights(frame, rows) * (guess[rows] == MISSING)
        counts = {"failed": round(blanks[~has_not_run[rows]].sum())}
        counts |= {"not_run": round(blanks[has_not_run[rows]].sum())} if STATE_COLUMN in frame.columns else {}
        counts |= sample.count_gaps(rows, units) if sample.has_gaps else {}
        is_gap = np.bincount(units, sample.gaps(rows, units)) > 0 if sample.has_gaps else None

        def estimate_for(values: Numbers, is_share: bool) -> dict[str, Any]:
            """`values` has the number that each class stands for."""
            golds, guesses = (_unit_means(units, codes[rows], values) for codes in (truth, guess))
            return _figures(golds, guesses, is_gap, level, is_share) | counts

        if classes.are_numbers:
            values = np.array(classes.labels, dtype=float)
            return estimate_for(values, _is_share(values, truth))
        shares = [estimate_for(np.arange(len(classes.labels)) == code, True) for code in range(len(classes.labels))]
        return _adding_up(pd.DataFrame(shares, pd.Index(classes.spellings, name="class")))

    return tables.for_each_group(frame, by, measure)


def _is_share(values: Numbers, truth: Numbers) -> bool:
    """Whether the gold labels are 0 or 1, and the predictions are too, or are probabilities."""
    if not np.isfinite(values).all():
        raise PlanError("A label is infinite, so the labels have no mean.")
    return bool(np.isin(values[truth[truth != MISSING]], (0, 1)).all() and 0 <= values.min() <= values.max() <= 1)


def _unit_means(units: Numbers, codes: Numbers, values: Numbers) -> Numbers:
    """NaN for a unit that has no label."""
    is_given = codes != MISSING
    counts = np.bincount(units, is_given)
    return np.bincount(units, values[codes] * is_given) / np.where(counts, counts, np.nan)


def _figures(truth: Numbers, guess: Numbers, is_gap: Numbers | None, level: float, is_share: bool) -> dict[str, Any]:
    """The columns for one mean. Each array has an entry for each unit."""
    is_blank, n_gold = np.isnan(guess), int((~np.isnan(truth)).sum())
    naive = np.nan if is_blank.all() else guess[~is_blank].mean()
    guess = np.where(is_blank, np.nan_to_num(naive), guess)  # any stand-in keeps it unbiased, and dropping would not
    value, low, high = _corrected(truth, guess, level, is_share) if n_gold > 1 else (np.nan,) * 3
    found = {"estimate": value, "low": low, "high": high}
    if is_gap is not None:
        found |= {"low_known": low, "high_known": high}
        if n_gold > 1:
            least, most = (0, 1) if is_share else (np.nanmin(truth), np.nanmax(truth))
            found["low"] = min(low, _corrected(np.where(is_gap, least, truth), guess, level, is_share)[1])
            found["high"] = max(high, _corrected(np.where(is_gap, most, truth), guess, level, is_share)[2])
    return found | {"naive": naive, "n": len(truth), "n_gold": n_gold}


def _corrected(truth: Numbers, guess: Numbers, level: float, is_share: bool) -> tuple[float, float, float]:
    """The estimate and its interval."""
    has_gold = ~np.isnan(truth)
    gold, checked, unchecked = truth[has_gold], guess[has_gold], guess[~has_gold]
    weight = 0.0
    if len(unchecked) and np.ptp(guess):
        best = np.cov(gold, checked, ddof=0)[0, 1] / ((1 + len(gold) / len(unchecked)) * guess.var(ddof=1))
        weight = float(np.clip(best, 0, 1))
    errors, rest = gold - weight * checked, weight * unchecked if weight else None
    value = errors.mean() + (0 if rest is None else rest.mean())
    if is_share:
        extremes = (-weight * guess.max(), 1 - weight * guess.min())
    elif reach := np.ptp(gold) / 2:  # numbers have no known bounds, so we allow for an error of half their range
        extremes = (min(errors.min(), errors.mean() - reach), max(errors.max(), errors.mean() + reach))
    else:
        return value, np.nan, np.nan
    low, high = mean_interval(errors, extremes, level, rest)
    figures = np.clip([value, min(low, value), max(high, value)], *((0, 1) if is_share else (-np.inf, np.inf)))
    return figures[0], figures[1], figures[2]


def _adding_up(shares: pd.DataFrame) -> pd.DataFrame:
    """Each class has a weight of its own, so the shares miss 1 by a little. The least certain ones move the most."""
    variance = (shares.get("high_known", shares.high) - shares.get("low_known", shares.low)) ** 2
    moved = (shares.estimate + (1 - shares.estimate.sum()) * variance / variance.sum()).clip(lower=0)
    moved /= moved.sum()
    return shares.assign(estimate=moved, low=np.minimum(shares.low, moved), high=np.maximum(shares.high, moved))
