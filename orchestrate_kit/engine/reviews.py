"""The commands by which people label a fan-out's rows, and read those labels."""

from collections import Counter
from itertools import islice
from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.record import Record
from orchestrate_kit.core.wording import listing, printable
from orchestrate_kit.engine.commands import Command, CommandContext
from orchestrate_kit.engine.kinds.frames import places_of
from orchestrate_kit.engine.labels import choosing
from orchestrate_kit.engine.labels.questions import Question, Value, question_for
from orchestrate_kit.engine.labels.stored import Labels, add_label, labelled_parts
from orchestrate_kit.engine.labels.units import Units, latest_table
from orchestrate_kit.engine.values.text import as_any_data, as_text
from orchestrate_kit.store.records import InputRow

MOST_ROWS = 2000  # in one review


class SheetRow(Record, frozen=True):
    row: InputRow
    fields: dict[str, str]
    answers: dict[str, int]  # the model's, with how often each was given; empty in a blind review
    label: Value | None


class Sheet(Record, frozen=True):
    """What one person is asked to label."""

    task: str
    stable_id: str
    question: Question
    by: str
    units: int  # in the whole table
    is_random: bool
    rows: list[SheetRow]


class OpenReview(Command[Sheet], frozen=True):
    reads_journal = True
    task: str
    by: str
    part: str | None = None
    sample: int | None = None
    disputed: int | None = None
    seed: int = 0

    def carry_out(self, context: CommandContext) -> Sheet:
        task, tools, is_random = context.task(self.task), context.tools, self.sample is not None
        if is_random and self.disputed is not None:
            raise PlanError("Give `--sample` or `--disputed`, not both: disputed rows are no random sample.")
        if not all(1 <= count <= MOST_ROWS for count in (self.sample, self.disputed) if count is not None):
            raise PlanError(f"A review takes from 1 to {MOST_ROWS:,} rows.")
        units, question = Units(task, latest_table(task, tools)), question_for(task, self.part, tools)
        labels = Labels(context.state, task, question.part, units).current
        answers = {} if is_random else choosing.answers_by_unit(task, units, question, tools)
        done_blind = {unit for unit, by, was_random in labels if was_random and by == self.by}
        if self.sample:
            chosen = choosing.at_random(units, self.sample, self.seed)
        elif self.disputed:
            order = dict.fromkeys(choosing.most_disputed(answers, self.disputed, done_blind))
            found = {unit: row for unit, row in enumerate(units.identities()) if unit in order}
            chosen = {unit: found[unit] for unit in order}
        else:
            chosen = dict(
                islice((pair for pair in enumerate(units.identities()) if pair[0] not in done_blind), MOST_ROWS)
            )
        if not chosen:
            raise PlanError(f"`{task.id}` has no rows, apart from any that you have labelled in a random sample.")
        rows = [
            SheetRow(
                row,
                {name: as_text(as_any_data(cell)) for name, cell in units.fields(unit).items()},
                dict(answers.get(unit, Counter()).most_common()),
                given.value if (given := labels.get((unit, self.by, is_random))) else None,
            )
            for unit, row in chosen.items()
        ]
        return Sheet(task.id, task.definition.stable_id, question, self.by, units.count, is_random, rows)


class SetLabel(Command[None], frozen=True):
    """From a review. It names the row by its content, so it is right even if the table has changed since."""

    writes = True
    stable_id: str
    row: InputRow
    part: str
    value: Value | None
    by: str
    drawn_from: int

    def carry_out(self, context: CommandContext) -> None:
        tasks = context.state.machine.tasks.values()
        if not (task := next((one for one in tasks if one.definition.stable_id == self.stable_id), None)):
            raise PlanError("The task that is being reviewed is no longer in the plan.")
        add_label(context.state, task, self.row, self.part, self.value, self.by, self.drawn_from)


class AddLabels(Command[None], frozen=True):
    """`labels` is a Series, by the index of the fan-out's table. One that is there already is not stored again."""

    writes = True
    task: str
    labels: Any
    by: str
    is_random: bool
    part: str | None

    def carry_out(self, context: CommandContext) -> None:
        task, tools, given = context.task(self.task), context.tools, dict[int, Value]()
        units, question = Units(task, latest_table(task, tools)), question_for(task, self.part, tools)
        labels = self.labels.dropna()
        for label, places in zip(labels.tolist(), places_of(labels.index, task, units.table), strict=True):
            unit = units.of_row(places[0])
            if (value := question.checked(label)) is not None and given.setdefault(unit, value) != value:
                raise PlanError(
                    f"The input row `{units.name(unit)}` is given two labels: `{given[unit]}` and `{value}`."
                )
        current = Labels(context.state, task, question.part, units).current
        for unit, row in enumerate(units.identities()):
            before = current.get((unit, printable(self.by), self.is_random))
            if unit in given and not (before and before.value == given[unit]):
                add_label(context.state, task, row, question.part, given[unit], self.by, units.count * self.is_random)


class ReadLabels(Command[tuple[Any, list[str]]], frozen=True):
    """A DataFrame, and warnings."""

    reads_journal = True
    task: str
    part: str | None

    def carry_out(self, context: CommandContext) -> tuple[Any, list[str]]:
        task = context.task(self.task)
        units, parts = Units(task, latest_table(task, context.tools)), labelled_parts(context.state, task)
        if self.part is None and parts[1:]:
            raise PlanError(f"`{task.id}` has labels for {listing(parts)}. Choose one, with `field=`.")
        if self.part is not None and self.part not in parts:
            question_for(task, self.part, context.tools)  # so that a misspelt field does not pass for an unlabelled one
        labels = Labels(context.state, task, next(iter(parts), "") if self.part is None else self.part, units)
        return labels.as_frame(), labels.warnings
