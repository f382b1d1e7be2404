"""How well predictions match gold labels."""

import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import metrics

from orchestrate_kit.core.columns import COST_COLUMN, GOLD_IS_RANDOM, GOLD_UNIT
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.study import tables
from orchestrate_kit.study.tables import MISSING, Classes, Columns, Numbers

METRICS = ("accuracy", "f1", "kappa")


def score(
    frame: pd.DataFrame,
    predicted: Hashable,
    gold: Hashable,
    unit: Columns = None,
    by: Columns = None,
    level: float = 0.95,
    seed: int = 0,
) -> pd.DataFrame:
    """Accuracy, macro F1 and Cohen's kappa, with bootstrap intervals that resample whole units.

    Rows with no gold label are left out, and `n` counts the others. Of those, `failed` have no prediction, and are
    scored as wrong: a model must not gain by giving no answer. `cost_per_correct` is their cost over the number right.
    """
    tables.check_level(level)
    classes = Classes(frame, gold, predicted)
    classes.require_overlap(predicted, gold)
    if not (has_gold := classes.codes[0] != MISSING).any():
        raise PlanError(f"No row has a label in `{gold}`.")
    tables.warn_of_overrides(frame, np.flatnonzero(has_gold))
    if GOLD_IS_RANDOM in frame.columns and not has_gold.all() and (has_gold & tables.is_not_random(frame)).any():
        tables.warn(
            f"Some gold labels are not from a random sample. Score `frame[frame.{GOLD_IS_RANDOM}]` for a paper."
        )
    if unit is None and GOLD_UNIT in frame.columns and frame[GOLD_UNIT][has_gold].notna().all():
        unit = GOLD_UNIT
    units, all_weights = np.zeros(len(frame), dtype=int), tables.row_weights(frame)
    units[has_gold] = tables.unit_codes(frame[has_gold], unit)

    def measure(rows: Numbers) -> dict[str, Any]:
        rows = rows[has_gold[rows]]
        if unit is None:
            tables.require_unit_if_repeated(frame, rows)
        (truth, guess), weights = (codes[rows] for codes in classes.codes), all_weights[rows]
        found: dict[str, Any] = {"n": round(weights.sum()), "failed": round(weights[guess == MISSING].sum())}
        for name, figures in zip(METRICS, _figures(truth, guess, weights, units[rows], level, seed), strict=True):
            found |= zip((name, f"{name}_low", f"{name}_high"), figures, strict=True)
        if COST_COLUMN in frame.columns:
            right, cost = weights[truth == guess].sum(), (frame[COST_COLUMN].iloc[rows] * weights).sum()
            found["cost_per_correct"] = cost / right if right else np.nan
        return found

    return tables.for_each_group(frame, by, measure)


def _figures(truth: Numbers, guess: Numbers, weights: Numbers, units: Numbers, level: float, seed: int) -> Numbers:
    """For each metric, its value and its interval."""
    if not len(truth):
        return np.full((len(METRICS), 3), np.nan)
    is_given = guess != MISSING
    with warnings.catch_warnings(action="ignore"):  # with one class, kappa is NaN, which says enough
        values = [
            metrics.accuracy_score(truth, guess, sample_weight=weights),
            metrics.f1_score(
                truth, guess, labels=np.union1d(truth, guess[is_given]), average="macro", sample_weight=weights
            ),
            metrics.cohen_kappa_score(truth, guess, sample_weight=weights),
        ]
    units, classes = pd.factorize(units)[0], int(max(truth.max(), guess.max())) + 1
    counted = ((truth, weights * (truth == guess)), (truth, weights), (guess * is_given, weights * is_given))
    sums = sparse.hstack([tables.counts_by_unit(units, codes, classes, amounts) for codes, amounts in counted])
    bounds = tables.intervals(sums, _from_totals, level, seed)
    if np.isnan(bounds[0, 0]):
        bounds[:, 0] = tables.wilson(values[0], units.max() + 1, level)
    return np.column_stack([values, *bounds])


def _from_totals(totals: Numbers) -> Numbers:
    """The same metrics from each class's counts, since calling scikit-learn for every resample takes many seconds."""
    right, truths, guesses = np.split(totals, 3)
    rows = truths.sum(axis=0)
    accuracy, by_chance = right.sum(axis=0) / rows, (truths * guesses).sum(axis=0) / rows**2
    f1 = np.nanmean(2 * right / (truths + guesses), axis=0)
    return np.stack([accuracy, f1, (accuracy - by_chance) / (1 - by_chance)])
