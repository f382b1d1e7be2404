"""The labels in the store, matched to a fan-out's present rows."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from orchestrate_kit.core import columns
from orchestrate_kit.core.tree import Task
from orchestrate_kit.core.wording import counted, printable
from orchestrate_kit.engine.kinds.frames import index_of, typed_column
from orchestrate_kit.engine.labels.questions import Value
from orchestrate_kit.engine.labels.units import Units
from orchestrate_kit.engine.state.plan_state import PlanState
from orchestrate_kit.store.records import InputRow, LabelRecord, dump, parse

if TYPE_CHECKING:
    import pandas as pd


def all_labels(state: PlanState) -> Iterator[tuple[str, LabelRecord]]:
    """With the id that their fan-out had, oldest first."""
    return ((task, parse(LabelRecord, data)) for _, _, task, data in state.journal.records("label"))


def labelled_parts(state: PlanState, task: Task) -> list[str]:
    ours = (one for _, one in all_labels(state) if one.stable_id == task.definition.stable_id)
    return list(dict.fromkeys(one.part for one in ours if one.value is not None))


def add_label(
    state: PlanState, task: Task, row: InputRow, part: str, value: Value | None, by: str, drawn_from: int
) -> None:
    record = LabelRecord(task.definition.stable_id, row, part, value, printable(by), time.time(), drawn_from)
    state.journal.stage("label", task.id, dump(record))


class Labels:
    """Those for one part of a fan-out's output."""

    def __init__(self, state: PlanState, task: Task, part: str, units: Units) -> None:
        self._task, self._units = task, units
        records = [
            one for _, one in all_labels(state) if (one.stable_id, one.part) == (task.definition.stable_id, part)
        ]
        latest, lost = dict[tuple[int, str, bool], LabelRecord](), dict[tuple[str, str], LabelRecord]()
        for record, unit in zip(records, units.matching(one.row for one in records), strict=True):
            if unit is None:
                lost[dump(record.row), record.by] = record
            else:
                latest[unit, record.by, bool(record.drawn_from)] = record
        self.current = {key: one for key, one in latest.items() if one.value is not None}
        """By unit, person, and whether the unit was drawn at random."""
        redone = {(one.row.key, one.by) for one in self.current.values() if one.row.key}
        self._lost = [one for one in lost.values() if one.value is not None and (one.row.key, one.by) not in redone]

    @property
    def warnings(self) -> list[str]:
        found, sizes = [], [one.drawn_from for one in self.current.values() if one.drawn_from]
        if self._lost:
            found.append(
                f"{counted(len(self._lost), 'label')} of `{self._task.id}` left out, such as that of row "
                f"`{self._lost[0].row.name}`: the rows are gone, or one of their cells has changed. They stay stored."
            )
        if sizes and self._units.count > max(sizes):
            found.append(
                f"The random sample was drawn from {max(sizes):,} rows, and there are now {self._units.count:,}. "
                "Review the sample again before you estimate from it."
            )
        return found

    def as_frame(self) -> "pd.DataFrame":
        """Each person's label of each unit, under every label that the unit has in the index of the fan-out's table.

        If a person labelled a unit both blind and not, this has the blind one, so that a random sample stays whole.
        """
        import pandas as pd

        by_unit: dict[int, list[LabelRecord]] = {}
        for (unit, person, is_random), record in self.current.items():
            if is_random or (unit, person, True) not in self.current:
                by_unit.setdefault(unit, []).append(record)
        index, of_row = index_of(self._task, self._units.table), self._units.of_row
        places = [place for place in (~index.duplicated()).nonzero()[0].tolist() if of_row(place) in by_unit]
        rows = [(place, record) for place in places for record in by_unit[of_row(place)]]
        return pd.DataFrame(
            {
                columns.GOLD: typed_column([*(one.value for _, one in rows), None])[:-1],  # a type that allows for gaps
                columns.GOLD_UNIT: [self._units.name(of_row(place)) for place, _ in rows],
                columns.GOLD_BY: [one.by for _, one in rows],
                columns.GOLD_TIME: pd.to_datetime([one.time for _, one in rows], unit="s", utc=True).floor("s"),
                columns.GOLD_IS_RANDOM: pd.array([bool(one.drawn_from) for _, one in rows], dtype="boolean"),
            },
            index[[place for place, _ in rows]],
        )
