"""What most repeats, models or people say about each unit."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from orchestrate_kit.core.columns import COST_COLUMN, GOLD, GOLD_IS_RANDOM
from orchestrate_kit.study import tables
from orchestrate_kit.study.tables import MISSING, Classes, Columns, Numbers


def vote(frame: pd.DataFrame, column: Hashable, unit: Columns, by: Columns = None) -> pd.DataFrame:
    """A row for each unit, with its commonest label as `majority` (missing in a tie), that label's `share`, and `n`.

    So that the votes can be scored, it also has the unit's whole `task_cost`, and the people's majority as `gold`.
    """
    once = tables.each_label_once(frame, column, unit, by)
    votes = _votes(once, column, unit, by)
    if COST_COLUMN in frame.columns and column != GOLD:
        keys = [tables.cells(once, name) for name in votes.index.names]
        costs = tables.cells(once, COST_COLUMN).groupby(keys, sort=False, dropna=False, observed=True).sum()
        votes[COST_COLUMN] = costs.reindex(votes.index)
    if GOLD in frame.columns and column != GOLD:
        people = tables.each_label_once(frame, GOLD, unit, by)
        if GOLD_IS_RANDOM in frame.columns and len(people):  # a unit's blind labels come before any others
            is_random = pd.Series(~tables.is_not_random(people))
            people = people[
                (is_random == is_random.groupby(tables.named_units(people, unit)).transform("max")).to_numpy()
            ]
            flags = _votes(people, GOLD_IS_RANDOM, unit, by).majority
            votes[GOLD_IS_RANDOM] = flags.reindex(votes.index)
        votes[GOLD] = _votes(people, GOLD, unit, by).majority.reindex(votes.index) if len(people) else None
    return votes


def _votes(frame: pd.DataFrame, column: Hashable, unit: Columns, by: Columns) -> pd.DataFrame:
    classes, units, names = Classes(frame, column), tables.named_units(frame, unit), tables.column_names(frame, unit)
    [codes], keys = classes.codes, pd.concat([tables.cells(frame, name) for name in names], axis=1)

    def measure(rows: Numbers) -> pd.DataFrame:
        own, is_given = pd.factorize(units[rows])[0], codes[rows] != MISSING
        counts = tables.counts_by_unit(own, codes[rows] * is_given, len(classes.labels) or 1, is_given)
        most, total = counts.max(axis=1).toarray().ravel(), counts.sum(axis=1)
        each = counts.tocoo()
        winners = np.bincount(each.row[each.data == most[each.row]], minlength=len(most))
        best = zip(counts.argmax(axis=1), (winners == 1) & (most > 0), strict=True)
        majority = pd.Series([classes.spellings[code] if is_clear else None for code, is_clear in best], dtype=object)
        share = most / np.where(total, total, np.nan)
        found = pd.DataFrame({"majority": majority.convert_dtypes(), "share": share, "n": total.astype(int)})
        firsts = keys.iloc[rows[np.unique(own, return_index=True)[1]]]
        return found.set_axis(firsts.set_index(names).index)

    return tables.for_each_group(frame, by, measure)
