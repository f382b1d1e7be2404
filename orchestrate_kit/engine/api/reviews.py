"""The commands by which people label a fan-out's rows, and read those labels."""

import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from orchestrate_kit.core.columns import CANNOT_TELL
from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import Record
from orchestrate_kit.core.tree import Task
from orchestrate_kit.core.wording import listing, printable
from orchestrate_kit.engine.api.commands import Command, CommandContext
from orchestrate_kit.engine.kinds.frames import index_of, places_of
from orchestrate_kit.engine.read.labels import selection, unclaimed
from orchestrate_kit.engine.read.labels.questions import Question, Value, question_for, questions_of
from orchestrate_kit.engine.read.labels.stand_ins import read_anyway
from orchestrate_kit.engine.read.labels.stored import Labels, add_label, labelled_parts
from orchestrate_kit.engine.read.labels.units import Units
from orchestrate_kit.store.records import InputRow, LabelRecord
from orchestrate_kit.values.text import as_text

MOST_ROWS = 2000  # in one review


class SheetRow(Record, frozen=True):
    row: InputRow
    fields: dict[str, str]
    answers: dict[str, int]  # the model's, with how often each was given; empty in a blind review
    label: Value | None  # the text CANNOT_TELL if that was the answer


class Sheet(Record, frozen=True):
    """What one person is asked to label."""

    task: str
    stable_id: str
    question: Question
    by: str
    units: int  # in the whole table
    is_random: bool
    rows: list[SheetRow]
    hidden: list[str]  # columns
    warnings: list[str]


class OpenReview(Command[Sheet], frozen=True):
    reads_journal = True
    task: str
    by: str
    part: str | None = None
    sample: int | None = None
    disputed: int | None = None
    seed: int = 0
    show: tuple[str, ...] = ()  # columns that earlier tasks made, which are otherwise hidden
    hide: tuple[str, ...] = ()

    def carry_out(self, context: CommandContext) -> Sheet:
        task, tools, is_random = context.task(self.task), context.tools, self.sample is not None
        if is_random and self.disputed is not None:
            raise PlanError("Give `--sample` or `--disputed`, not both: disputed rows are no random sample.")
        if not all(1 <= count <= MOST_ROWS for count in (self.sample, self.disputed) if count is not None):
            raise PlanError(f"A review takes from 1 to {MOST_ROWS:,} rows.")
        units, question = Units(task, tools), question_for(task, self.part, tools)
        labels = Labels(context.state, task, question.part, units)
        answers = {} if is_random else read_anyway(tools, partial(selection.answers_by_unit, task, units, question))
        if not (chosen := self._chosen(units, labels, answers)):
            raise PlanError(f"`{task.id}` has no rows, apart from any that you have labelled in a random sample.")
        hidden = (units.derived - units.checked(self.show)) | units.checked(self.hide)
        if len(hidden) == len(units.columns):
            raise PlanError("That would hide every column.")
        wanted = set(chosen)
        found = {
            unit: row for unit, row in enumerate(islice(units.identities(hidden), max(chosen) + 1)) if unit in wanted
        }
        rows = [
            SheetRow(
                found[unit],
                units.texts(unit, hidden),
                dict(answers.get(unit, Counter()).most_common()),
                _as_label(labels.current.get((unit, self.by, is_random))),
            )
            for unit in chosen
        ]
        about = (task.id, task.definition.stable_id, question, self.by, units.count, is_random, rows)
        warnings = [*_warnings(context, labels, units), *_fields_gone(context, task)]
        return Sheet(*about, [name for name in units.columns if name in hidden], warnings)

    def _chosen(self, units: Units, labels: Labels, answers: dict[int, Counter[str]]) -> list[int]:
        done_blind = {unit for unit, by, was_random in labels.current if was_random and by == self.by}
        if self.sample:
            return selection.at_random(units, self.sample, self.seed)
        if self.disputed:
            return selection.most_disputed(answers, self.disputed, done_blind)
        return list(islice((unit for unit in range(units.count) if unit not in done_blind), MOST_ROWS))


def _as_label(answer: LabelRecord | None) -> Value | None:
    return None if answer is None else CANNOT_TELL if answer.cannot_tell else answer.value


def _warnings(context: CommandContext, labels: Labels, units: Units) -> list[str]:
    return [*labels.warnings, *unclaimed.offers(context.state, units, {unit for unit, _, _ in labels.current})]


def _fields_gone(context: CommandContext, task: Task) -> Iterator[str]:
    for part in labelled_parts(context.state, task):
        if part not in questions_of(task, context.tools):
            yield (
                f"`{task.id}` has labels for {f'the field `{part}`' if part else 'its whole output'}, which cannot be "
                f'labelled now. `plan.move_labels("{task.id}", "{task.id}", "{part}", FIELD)` moves them.'
            )


class SetLabel(Command[None], frozen=True):
    """From a review. It names the row by its content, so it is right even if the table has changed since."""

    writes = True
    stable_id: str
    row: InputRow
    part: str
    value: Value | None
    by: str
    drawn_from: int
    cannot_tell: bool = False
    skipped: list[InputRow] = []
    item: dict[str, str] = {}  # what the person saw

    def carry_out(self, context: CommandContext) -> None:
        tasks = context.state.machine.tasks.values()
        if not (task := next((one for one in tasks if one.definition.stable_id == self.stable_id), None)):
            raise PlanError("The task that is being reviewed is no longer in the plan.")
        about = (self.stable_id, self.row, self.part, self.value, printable(self.by), time.time())
        add_label(context.state, task, LabelRecord(*about, self.drawn_from, self.cannot_tell, self.skipped), self.item)


class AddLabels(Command[None], frozen=True):
    """`labels` is a Series, by the index of the fan-out's table. One that is there already is not stored again."""

    writes = True
    task: str
    labels: Any
    by: str
    is_random: bool
    part: str | None

    def carry_out(self, context: CommandContext) -> None:
        task, tools, by = context.task(self.task), context.tools, printable(self.by)
        units, question = Units(task, tools), question_for(task, self.part, tools)
        given, stored = self._given(task, units, question), Labels(context.state, task, question.part, units)
        skipped = self._listed_units(task, units) - given.keys() - stored.skipped.keys()
        for unit, row in enumerate(units.identities(units.unread)):
            before = stored.current.get((unit, by, self.is_random))
            if (unit in given and not (before and before.value == given[unit])) or (unit in skipped and not before):
                about = (task.definition.stable_id, row, question.part, given.get(unit), by, time.time())
                how = (units.count * self.is_random, given.get(unit, "") is None, [row] if unit in skipped else [])
                add_label(context.state, task, LabelRecord(*about, *how), units.texts(unit, units.unread))

    def _given(self, task: Task, units: Units, question: Question) -> dict[int, Value | None]:
        """The label of each unit that has one, or None for "cannot tell"."""
        given, labels = dict[int, Value | None](), self.labels.dropna()
        for label, places in zip(labels.tolist(), places_of(labels.index, task, units.table), strict=True):
            unit, value = units.of_row(places[0]), question.checked(label)
            if (value is not None or question.is_cannot_tell(label)) and given.setdefault(unit, value) != value:
                first, second = (as_text(one, missing=CANNOT_TELL) for one in (given[unit], value))
                raise PlanError(f"The input row `{units.name(unit)}` is given two labels: `{first}` and `{second}`.")
        return given

    def _listed_units(self, task: Task, units: Units) -> set[int]:
        """The units of the random sample, blank ones included. A column of the whole table does not say which those
        are, since it is also blank outside the sample."""
        if not self.is_random:
            return set()
        listed = {
            units.of_row(place) for place in index_of(task, units.table).isin(self.labels.index).nonzero()[0].tolist()
        }
        return listed if len(listed) < units.count else set()


class ReadLabels(Command[tuple[Any, list[str]]], frozen=True):
    """A DataFrame, and warnings."""

    reads_journal = True
    task: str
    part: str | None

    def carry_out(self, context: CommandContext) -> tuple[Any, list[str]]:
        task = context.task(self.task)
        units, parts = Units(task, context.tools), labelled_parts(context.state, task)
        if self.part is None and parts[1:]:
            raise PlanError(f"`{task.id}` has labels for {listing(parts)}. Choose one, with `field=`.")
        if self.part is not None and self.part not in parts:
            question_for(task, self.part, context.tools)  # so that a misspelt field does not pass for an unlabelled one
        labels = Labels(context.state, task, next(iter(parts), "") if self.part is None else self.part, units)
        return labels.as_frame(), _warnings(context, labels, units)


class ReadUnclaimed(Command[Any], frozen=True):
    """A DataFrame of the labels that are on no row."""

    reads_journal = True

    def carry_out(self, context: CommandContext) -> Any:
        return unclaimed.unclaimed_table(context.tools)


class FindLeftLabels(Command[list[str]], frozen=True):
    """Warnings about the labels that have been left with no task by an edit to these tasks."""

    reads_journal = True
    tasks: list[str]

    def carry_out(self, context: CommandContext) -> list[str]:
        left = unclaimed.without_task(context.state)
        return [one.advice for one in left if any(one.is_within(task) for task in self.tasks)]


class MoveLabels(Command[int], frozen=True):
    writes = True
    source: str
    task: str
    part: str | None
    to_part: str | None

    def carry_out(self, context: CommandContext) -> int:
        return unclaimed.move(self.source, context.task(self.task), self.part, self.to_part, context.tools)
