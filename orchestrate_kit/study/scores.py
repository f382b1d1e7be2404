"""How well predictions match gold labels."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from orchestrate_kit.core.columns import COST_COLUMN, GOLD_IS_RANDOM, GOLD_UNIT, STATE_COLUMN
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.study import intervals, provenance, tables
from orchestrate_kit.study.classes import Classes, OneSided
from orchestrate_kit.study.tables import MISSING, Columns, Numbers

METRICS = ("accuracy", "f1", "kappa")


class _Rows(NamedTuple):
    """Rows to score. Each array has an entry for each row."""

    truth: Numbers
    guess: Numbers
    weights: Numbers
    units: Numbers


def score(
    frame: pd.DataFrame,
    predicted: Hashable,
    gold: Hashable,
    unit: Columns = None,
    by: Columns = None,
    level: float = 0.95,
    seed: int = 0,
    one_sided: OneSided = (),
) -> pd.DataFrame:
    """Accuracy, macro F1 and Cohen's kappa, with intervals that take each unit as one observation.

    `n` counts the rows that are scored: those with a gold label, and only the random ones if there are any. Of those,
    `failed` have no prediction, and are scored as wrong: a model must not gain by giving no answer. `not_run` counts
    the labelled rows that are left out because they have not run. `cost_per_correct` is the scored rows' cost over the
    number right.

    If people skipped units of the sample or could not tell, the intervals allow for the model being wrong or right on
    all of those. `accuracy_low_known` and `accuracy_high_known` are what the interval would be without them.
    """
    tables.check_level(level)
    classes = Classes(frame, gold, predicted)
    classes.require_same_spelling(by, one_sided)
    only_random = GOLD_IS_RANDOM not in tables.column_names(frame, by)
    sample, guess = provenance.Sample(frame, gold, classes.codes[0], only_random), classes.codes[1]
    if not (has_gold := sample.truth != MISSING).any():
        raise PlanError(f"No row has a label in `{gold}`.")
    is_in, has_not_run = sample.is_in(), provenance.has_not_run(frame) & (guess == MISSING)
    provenance.refuse_overrides(frame, np.flatnonzero(has_gold))
    if only_random and sample.is_not_random.any() and not is_in.all():
        tables.warn("The gold labels are not from a random sample, so these scores hold only for the labelled rows.")
    if unit is None and GOLD_UNIT in frame.columns and frame[GOLD_UNIT][is_in].notna().all():
        unit = GOLD_UNIT
    units = np.zeros(len(frame), dtype=int)
    units[is_in] = tables.unit_codes(frame[is_in], unit)

    def rows_at(rows: Numbers) -> _Rows:
        return _Rows(sample.truth[rows], guess[rows], provenance.row_weights(frame, rows), units[rows])

    def measure(rows: Numbers) -> dict[str, Any]:
        not_run, rows = rows[has_gold[rows] & has_not_run[rows]], rows[is_in[rows] & ~has_not_run[rows]]
        if unit is None:
            tables.require_unit_if_repeated(frame, rows)
        scored, gaps = rows_at(rows[has_gold[rows]]), rows_at(rows[sample.gaps(rows, units[rows])])
        found: dict[str, Any] = {"n": round(scored.weights.sum())}
        found["failed"] = round(scored.weights[scored.guess == MISSING].sum())
        found |= {"not_run": round(rows_at(not_run).weights.sum())} if STATE_COLUMN in frame.columns else {}
        found |= sample.count_gaps(rows, units[rows]) if sample.has_gaps else {}
        found |= _figures(scored, gaps if sample.has_gaps else None, level, seed)
        if COST_COLUMN in frame.columns:
            cost = (frame[COST_COLUMN].iloc[rows[has_gold[rows]]] * scored.weights).sum()
            right = scored.weights[scored.truth == scored.guess].sum()
            found["cost_per_correct"] = cost / right if right else np.nan
        return found | ({"is_random": not sample.is_not_random[rows].any()} if GOLD_IS_RANDOM in frame.columns else {})

    return tables.for_each_group(frame, by, measure)


def _figures(scored: _Rows, gaps: _Rows | None, level: float, seed: int) -> dict[str, float]:
    """The columns of each metric's value and interval."""
    values = lows = highs = lows_known = highs_known = np.full(len(METRICS), np.nan)
    if len(scored.truth):
        with np.errstate(divide="ignore", invalid="ignore"):  # with one class, kappa is NaN, which says enough
            values = _from_totals(_sums(scored).sum(axis=0))
        lows = lows_known = np.fmin(values, _bound(scored, level, seed, is_upper=False))
        highs = highs_known = np.fmax(values, _bound(scored, level, seed, is_upper=True))
        if gaps is not None and len(gaps.truth):
            lows = np.fmin(lows, _bound(_with_gaps(scored, gaps, is_right=False), level, seed, is_upper=False))
            highs = np.fmax(highs, _bound(_with_gaps(scored, gaps, is_right=True), level, seed, is_upper=True))
    found = {
        f"{name}{ending}": figures[place]
        for place, name in enumerate(METRICS)
        for ending, figures in (("", values), ("_low", lows), ("_high", highs))
    }
    known = {"accuracy_low_known": lows_known[0], "accuracy_high_known": highs_known[0]}
    return found if gaps is None else found | known


def _with_gaps(scored: _Rows, gaps: _Rows, is_right: bool) -> _Rows:
    """Adds the gaps, with labels that make the model right on all of them, or wrong."""
    counts = np.bincount(scored.truth, minlength=2)
    commonest, second = np.argsort(-counts, kind="stable")[:2]
    wrong = np.where(gaps.guess == commonest, second, commonest)
    truth = np.where(is_right & (gaps.guess != MISSING), gaps.guess, wrong)
    return _Rows(*map(np.concatenate, zip(scored, gaps._replace(truth=truth), strict=True)))


def _bound(rows: _Rows, level: float, seed: int, is_upper: bool) -> Numbers:
    """One end of each metric's interval."""
    sums, units = _sums(rows), pd.factorize(rows.units)[0]
    unit_right = np.bincount(units, rows.weights * (rows.truth == rows.guess))
    unit_sizes = np.bincount(units, rows.weights)
    accuracy = unit_right.sum() / unit_sizes.sum()
    each_unit = accuracy + (unit_right - accuracy * unit_sizes) / unit_sizes.mean()  # a larger unit counts for more
    of_accuracy = np.clip(intervals.mean_interval(each_unit, (0, 1), level)[is_upper], 0, 1)

    # There is an imaginary unit for each class. The model gets it right, or mistakes it for the commonest other class.
    _, counts, guesses = np.split(sums.sum(axis=0), 3)
    codes = np.arange(len(counts))
    commonest, second = np.argsort(-(counts + guesses), kind="stable")[:2]
    given = codes if is_upper else np.where(codes == commonest, second, commonest)
    imaginary = _sums(_Rows(codes, given, np.full(len(codes), unit_sizes.mean()), codes))
    weights, quantile = intervals.class_weights(counts / unit_sizes.mean()), (1 + level if is_upper else 1 - level) / 2
    return np.append(of_accuracy, intervals.bootstrap_bound(sums, imaginary, weights, _from_totals, quantile, seed)[1:])


def _sums(rows: _Rows) -> Any:
    """A row for each unit, which counts for each class the right answers, then the gold labels, then the predictions.

    The classes are those in these rows. If there is only one, a second stands for those that the sample missed.
    """
    is_given, units = rows.guess != MISSING, pd.factorize(rows.units)[0]
    present = np.union1d(rows.truth, rows.guess[is_given])
    truth, guess = np.searchsorted(present, rows.truth), np.searchsorted(present, rows.guess)
    classes = max(2, len(present))
    places = np.concatenate([truth, classes + truth, 2 * classes + guess])
    amounts = np.concatenate([rows.weights * (rows.truth == rows.guess), rows.weights, rows.weights * is_given])
    return tables.counts_by_unit(np.tile(units, 3), places, 3 * classes, amounts)


def _from_totals(totals: Numbers) -> Numbers:
    """The metrics, from each class's counts. `totals` may have a column for each resample."""
    right, truths, guesses = np.split(totals, 3)
    rows = truths.sum(axis=0)
    accuracy, by_chance = right.sum(axis=0) / rows, (truths * guesses).sum(axis=0) / rows**2
    f1 = np.nanmean(2 * right / (truths + guesses), axis=0)
    return np.stack([accuracy, f1, (accuracy - by_chance) / (1 - by_chance)])
