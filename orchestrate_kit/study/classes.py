"""The distinct labels in a table's columns, and whether two columns spell them alike."""

import re
from collections.abc import Hashable, Iterable
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.labels import Label, normal_label
from orchestrate_kit.core.wording import listing
from orchestrate_kit.study import tables
from orchestrate_kit.study.tables import MISSING, Columns, Numbers

FEW_CLASSES = 20  # with more, as with free answers, it is usual for each column to have some that the other lacks
OneSided = bool | Label | Iterable[object]


class Classes:
    """Gives each distinct label in some columns a code, which is its place in `labels`."""

    def __init__(self, frame: pd.DataFrame, *names: Hashable) -> None:
        self._frame, self._names = frame, names
        self.labels: list[Label] = []
        self.spellings: list[object] = []  # each as it was first written
        self._codes: dict[Label | None, int] = {None: MISSING}
        columns = [tables.cells(frame, name) for name in names]
        self.is_ordered = any(map(is_ordered, columns))
        """Whether a column is an ordered categorical. The codes of its classes are then in its order."""
        for column in filter(is_ordered, columns):
            self._coded(column.drop_duplicates().sort_values())
        self.codes = [self._coded(column) for column in columns]

    def _coded(self, column: "pd.Series[Any]") -> Numbers:
        def code(cell: object) -> int:
            if (label := normal_label(cell)) not in self._codes and label is not None:
                self._codes[label] = len(self.labels)
                self.labels.append(label)
                self.spellings.append(cell)
            return self._codes[label]

        try:
            if column.dtype != object:  # cells of one type can be hashed, so each distinct one is read once
                places, distinct = pd.factorize(column)
                return np.array([*map(code, distinct.tolist()), MISSING], dtype=int)[places]
            pairs = zip(column.tolist(), column.isna().tolist(), strict=True)
            return np.array([MISSING if is_missing else code(cell) for cell, is_missing in pairs], dtype=int)
        except PlanError as error:
            raise PlanError(f"In `{column.name}`: {error}") from None

    @property
    def are_numbers(self) -> bool:
        return not any(isinstance(label, str) for label in self.labels)

    def warn_of_lookalikes(self) -> None:
        first_spellings: dict[str, object] = {}
        for label, spelling in zip(self.labels, self.spellings, strict=True):
            if (bare := _bare(label)) and (other := first_spellings.setdefault(bare, spelling)) is not spelling:
                tables.warn(
                    f"{other!r} and {spelling!r} count as different labels. If they are one, make them the same."
                )
                break

    def require_same_spelling(self, by: Columns, one_sided: OneSided) -> None:
        """Raises PlanError if the first column (gold) and the second (predictions) seem to spell a class differently.

        A class in one column alone is normal: a sample can miss a rare class, and a model may never give one. It is
        refused if it looks like another class, or if the other column also has a class of its own.
        """
        if one_sided is True:
            return
        truth, guess = self.codes
        named = one_sided if isinstance(one_sided, Iterable) and not isinstance(one_sided, str) else [one_sided]
        allowed = set() if one_sided is False else {self._codes.get(normal_label(name), MISSING) for name in named}
        in_gold = _present(truth)
        for _, rows in tables.groups(self._frame, tables.column_names(self._frame, by)):
            if not (predicted := _present(guess[rows])):
                continue
            only_predicted, only_gold = predicted - in_gold - allowed, _present(truth[rows]) - predicted - allowed
            is_telling = len(in_gold) > 1 and (len(in_gold) <= FEW_CLASSES or in_gold.isdisjoint(predicted))
            if only_predicted and only_gold and is_telling:
                raise self._mismatch(only_predicted, only_gold, only_predicted | only_gold)
        in_predicted = _present(guess)
        if pair := self._lookalike(in_predicted - in_gold - allowed, in_gold):
            raise self._mismatch({pair[0]}, {pair[1]}, {pair[0]})
        if pair := self._lookalike(in_gold - in_predicted - allowed, in_predicted):
            raise self._mismatch({pair[1]}, {pair[0]}, {pair[0]})
        if not allowed:
            self.warn_of_lookalikes()

    def _lookalike(self, suspects: set[int], others: set[int]) -> tuple[int, int] | None:
        """A suspect and one of the others that differ only in punctuation or, among few classes, by a typing error or
        an abbreviation."""
        texts = {_bare(self.labels[code]): code for code in sorted(others) if isinstance(self.labels[code], str)}
        words = [text for text in texts if text.isalpha()] if len(others) <= FEW_CLASSES else []
        for code in sorted(suspects):
            if not isinstance(self.labels[code], str) or not (bare := _bare(self.labels[code])):
                continue
            alike = [bare] if bare in texts else []
            if bare.isalpha():
                alike += [word for word in words if word.startswith(bare) or bare.startswith(word)]
                alike += get_close_matches(bare, [word for word in words if word[0] == bare[0]], cutoff=0.87)
            if alike:
                return code, texts[alike[0]]
        return None

    def _mismatch(self, predicted: set[int], gold: set[int], one_sided: set[int]) -> PlanError:
        has, wants = (listing((str(self.spellings[code]) for code in sorted(side)), 12) for side in (predicted, gold))
        names = [self.labels[code] for code in sorted(one_sided)]
        return PlanError(
            f"`{self._names[1]}` has {has}, but `{self._names[0]}` has {wants}. If they are the same classes, map one "
            "spelling to the other, with `.replace`. If a class really is in one column only, say so with "
            f"`one_sided={names if len(names) <= FEW_CLASSES else True}`."
        )


def is_ordered(column: "pd.Series[Any]") -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype) and bool(column.dtype.ordered)


def _present(codes: Numbers) -> set[int]:
    return set(np.unique(codes).tolist()) - {MISSING}


def _bare(label: Label) -> str:
    """The label without the punctuation around it, and without what joins its words."""
    return re.sub(r"^[\W_]+|[\s.!?*'\"`]+$|[\s_-]", "", label) if isinstance(label, str) else str(label)
