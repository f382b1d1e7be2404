"""What the statistics share: reading a table's labels, units and groups, and resampling its units."""

import re
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse, stats

from orchestrate_kit.core.columns import GOLD, GOLD_BY, GOLD_IS_RANDOM, GOLD_UNIT, OVERRIDE, SOURCE_COLUMN
from orchestrate_kit.core.errors import PlanError, PlanWarning
from orchestrate_kit.core.labels import Label, normal_label
from orchestrate_kit.core.spec import REPEAT
from orchestrate_kit.core.wording import counted, listing, printable, suggest

Columns = Hashable | Sequence[Hashable] | None
Numbers = NDArray[Any]
MISSING = -1  # the code of a cell that has no label
RESAMPLES = 2000
WEIGHTS_AT_ONCE = 5_000_000


def column_names(frame: pd.DataFrame, given: Columns) -> list[Hashable]:
    """Raises PlanError for one that is neither a column nor a level of the index."""
    names: list[Hashable] = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    known = [*frame.columns, *(name for name in frame.index.names if name is not None)]
    for name in names:
        if name not in known:
            hint = suggest(str(name), map(str, known)) or f" The columns are {listing(map(str, known), 12)}."
            raise PlanError(f"There is no column `{name}`.{hint}")
        if sum(column == name for column in frame.columns) > 1:
            raise PlanError(f"There is more than one column called `{name}`. Rename or drop one.")
    return names


def cells(frame: pd.DataFrame, name: Hashable) -> "pd.Series[Any]":
    """A column or a level of the index, indexed by position."""
    column_names(frame, [name])
    found: Any = frame[name] if name in frame.columns else frame.index.get_level_values(str(name))
    return pd.Series(found.array, name=name)


class Classes:
    """Gives each distinct label in some columns a code, which is its place in `labels`."""

    def __init__(self, frame: pd.DataFrame, *names: Hashable) -> None:
        self.labels: list[Label] = []
        self.spellings: list[object] = []  # each as it was first written
        self._codes: dict[Label | None, int] = {None: MISSING}
        self.codes = [self._coded(cells(frame, name)) for name in names]
        alike: dict[str, object] = {}
        for label, spelling in zip(self.labels, self.spellings, strict=True):
            bare = re.sub(r"^[\W_]+|[\s.!?*'\"`]+$|[\s_-]", "", label) if isinstance(label, str) else str(label)
            if bare and alike.setdefault(bare, spelling) is not spelling:
                warn(
                    f"{alike[bare]!r} and {spelling!r} count as different labels. If they are one, make them the same."
                )
                break

    def _coded(self, column: "pd.Series[Any]") -> Numbers:
        def code(cell: object) -> int:
            if (label := normal_label(cell)) not in self._codes and label is not None:
                self._codes[label] = len(self.labels)
                self.labels.append(label)
                self.spellings.append(cell)
            return self._codes[label]

        try:
            pairs = zip(column.tolist(), column.isna().tolist(), strict=True)
            return np.array([MISSING if is_missing else code(cell) for cell, is_missing in pairs], dtype=int)
        except PlanError as error:
            raise PlanError(f"In `{column.name}`: {error}") from None

    @property
    def are_numbers(self) -> bool:
        return not any(isinstance(label, str) for label in self.labels)

    def require_overlap(self, predicted: Hashable, gold: Hashable) -> None:
        """For classes that were made from the gold labels and then the predictions."""
        theirs, ours = (set(codes.tolist()) - {MISSING} for codes in self.codes)
        if len(theirs) > 1 and ours and theirs.isdisjoint(ours):
            has, wants = (listing(str(self.spellings[code]) for code in sorted(codes)) for codes in (ours, theirs))
            raise PlanError(f"`{predicted}` has {has}, but `{gold}` has {wants}. Map one to the other, with `.map`.")


def is_not_random(frame: pd.DataFrame) -> Numbers:
    """For each row, whether `plan.labels` says that its gold label is from outside the random sample."""
    if GOLD_IS_RANDOM not in frame.columns:
        require_with_labels(frame, GOLD_IS_RANDOM, "which rows were drawn at random")
        return np.zeros(len(frame), dtype=bool)
    return np.array([normal_label(cell) == 0 for cell in frame[GOLD_IS_RANDOM].tolist()], dtype=bool)


def require_with_labels(frame: pd.DataFrame, name: str, says: str) -> None:
    """For a table that has some of the columns of `plan.labels`."""
    if name not in frame.columns and (GOLD_UNIT in frame.columns or GOLD_BY in frame.columns):
        raise PlanError(f"Keep the column `{name}` of `plan.labels` in the table, since it says {says}.")


def row_weights(frame: pd.DataFrame) -> Numbers:
    """Joining `plan.labels` copies a row once for each person who labelled it. These weights make it count as one."""
    if not {GOLD_UNIT, GOLD_BY} <= set(frame.columns):
        return np.ones(len(frame))
    people = cells(frame, GOLD_BY).groupby(cells(frame, GOLD_UNIT)).transform("nunique")
    return 1 / people.astype(float).fillna(1).to_numpy()


def unit_codes(frame: pd.DataFrame, unit: Columns) -> Numbers:
    """A number for each row's unit. With no `unit`, each row is one."""
    if not (names := column_names(frame, unit)):
        return np.arange(len(frame))
    keys = pd.concat([cells(frame, name) for name in names], axis=1, keys=range(len(names)))
    if blank := int(keys.isna().any(axis=1).sum()):
        raise PlanError(f"The unit, {listing(map(str, names))}, is missing in {counted(blank, 'row')}.")
    return keys.groupby(list(keys.columns), sort=False, observed=True).ngroup().to_numpy()


def named_units(frame: pd.DataFrame, unit: Columns) -> Numbers:
    if not column_names(frame, unit):
        raise PlanError("Name the column that tells which rows are about the same text, as `unit`.")
    return unit_codes(frame, unit)


def each_label_once(frame: pd.DataFrame, column: Hashable, unit: Columns, by: Columns) -> pd.DataFrame:
    """Joining `plan.labels` to a grid copies a person's label to every variant, and a model's to every person. Such
    copies would agree with each other."""
    if GOLD_BY not in frame.columns:
        require_with_labels(frame, GOLD_BY, "which labels are copies of one person's")
        return frame
    people = cells(frame, GOLD_BY)
    if column == GOLD:
        names = [*column_names(frame, unit), *column_names(frame, by), GOLD_BY]
        is_kept = people.notna() & ~pd.concat([cells(frame, name) for name in names], axis=1).duplicated()
    else:
        rows = cells(frame, GOLD_UNIT) if GOLD_UNIT in frame.columns else named_units(frame, unit)
        is_kept = people.isna() | (people == people.groupby(rows).transform("first"))
    return frame[is_kept.to_numpy(dtype=bool)]


def require_unit_if_repeated(frame: pd.DataFrame, rows: Numbers) -> None:
    has_repeats = REPEAT in frame.columns and frame[REPEAT].iloc[rows].nunique() > 1
    if has_repeats or (GOLD_UNIT in frame.columns and frame[GOLD_UNIT].iloc[rows].dropna().duplicated().any()):
        raise PlanError(
            "Several rows are about the same text, which would make the interval too narrow. Name the column that "
            'identifies a text, as in `unit="id"`.'
        )


def for_each_group(
    frame: pd.DataFrame, by: Columns, measure: Callable[[Numbers], pd.DataFrame | dict[str, Any]]
) -> pd.DataFrame:
    """`measure` gets the positions of a group's rows. It gives one row, or a table whose index is then added."""
    if frame.empty:
        raise PlanError("The table has no rows.")
    names, keys, parts = column_names(frame, by), [], []
    for key, rows in _groups(frame, names):
        keys.append(key)
        parts.append(pd.DataFrame([found]) if isinstance(found := measure(rows), dict) else found)
    if not names:
        return parts[0]
    whole = pd.concat(parts)
    levels = pd.DataFrame(keys, columns=names).take(np.repeat(range(len(parts)), list(map(len, parts))))
    inner = [whole.index.get_level_values(place) for place, name in enumerate(whole.index.names) if name is not None]
    return whole.set_index([*(pd.Index(levels[name]) for name in names), *inner])


def _groups(frame: pd.DataFrame, names: list[Hashable]) -> Iterator[tuple[tuple[Any, ...], Numbers]]:
    if not names:
        yield (), np.arange(len(frame))
        return
    keys = [cells(frame, name) for name in names]
    for key, rows in pd.Series(np.arange(len(frame))).groupby(keys, sort=False, dropna=False, observed=True):
        yield key, rows.to_numpy()


def counts_by_unit(units: Numbers, codes: Numbers, classes: int, weights: Numbers) -> Any:
    """A sparse matrix with a row for each unit, numbered from 0, and a column for each class."""
    return sparse.csr_array((weights.astype(float), (units, codes)), shape=(units.max() + 1, classes))


def intervals(sums: Any, statistics: Callable[[Numbers], Numbers], level: float, seed: int) -> Numbers:
    """Percentile bootstrap intervals, as a row of lows and a row of highs.

    `sums` has a row of counts for each unit. `statistics` takes their totals, with a column for each resample.
    """
    units = sums.shape[0]

    def of_resamples(drawn: Numbers, axis: int) -> Numbers:
        weights = np.stack([np.bincount(one, minlength=units) for one in np.atleast_2d(drawn)])
        with np.errstate(divide="ignore", invalid="ignore"):
            return statistics(sums.T @ weights.T)

    with warnings.catch_warnings(action="ignore"):  # a statistic may be undefined in some resamples
        if units < 2:
            return np.full((2, len(of_resamples(np.arange(units), -1))), np.nan)
        batch, rng = max(1, WEIGHTS_AT_ONCE // max(sums.shape)), np.random.default_rng(seed)
        drawn = stats.bootstrap(
            [np.arange(units)],
            of_resamples,
            n_resamples=RESAMPLES,
            batch=batch,
            vectorized=True,
            method="percentile",
            rng=rng,
        )
        bounds = np.nanquantile(drawn.bootstrap_distribution, [(1 - level) / 2, (1 + level) / 2], axis=-1)
    return np.where(np.isclose(*bounds), np.nan, bounds)  # no spread in a sample is no sign of certainty


def wilson(share: float, count: int, level: float) -> tuple[float, float]:
    """The interval for a share that is the same in every unit, which resampling would give no width."""
    low, high = stats.binomtest(round(share * count), count).proportion_ci(level, method="wilson")
    return float(low), float(high)


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise PlanError(f"`level` is between 0 and 1, such as 0.95, and not {level}.")


def warn_of_overrides(frame: pd.DataFrame, rows: Numbers) -> None:
    sources = frame[SOURCE_COLUMN].iloc[rows] if SOURCE_COLUMN in frame.columns else [None] * len(rows)
    if count := round(row_weights(frame)[rows][[OVERRIDE in str(source) for source in sources]].sum()):
        warn(
            f"{counted(count, 'result')} in this table came from `override`. `plan.original(task)` has the model's own."
        )


def warn(message: str) -> None:
    warnings.warn(printable(message), PlanWarning, stacklevel=4)
