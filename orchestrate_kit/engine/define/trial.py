"""Tries a task's templates and rows on the notebook's variables as they are now, to catch mistakes early."""

from collections.abc import Callable
from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.task import Definition
from orchestrate_kit.engine.define.counting import names_of_row, table_for, tasks_below
from orchestrate_kit.engine.define.linking import Mistake, factors
from orchestrate_kit.engine.values import rows, templates
from orchestrate_kit.engine.values.names import Names

ROWS_TRIED = 50


class _NotYet(Exception):
    """The value comes from a task, so it is not known before the run."""


def try_out(definition: Definition, names: Names, room: int) -> int:
    """Raises Mistake for a misspelt column or attribute, or for rows that cannot be named.

    Returns how many tasks its rows will make, as far as that is known. Over `room`, it looks no further.
    """
    spec, count = definition.spec, 0
    examples: list[dict[str, Any]] = []

    def value_of(name: str) -> Any:
        if name in definition.reads or f"/{name}" in definition.reads:
            raise _NotYet
        if name not in names and name not in templates.BUILTINS:
            raise _NotYet
        return names[name] if name in names else templates.BUILTINS[name]

    def outside_rows(name: str) -> Any:
        if spec.for_each is not None and name in (spec.each, *factors(spec)):
            raise _NotYet
        return value_of(name)

    for key in () if spec.done else spec.pick("for_each", "prompt", "shell"):
        try:
            if key == "for_each":
                table = table_for(spec, value_of, definition.reads, names.codec)
                if (count := tasks_below(spec, table, value_of, names.codec)) > room:
                    break
                rows.name_rows(table, spec.key, spec.each)
                examples = [names_of_row(spec, item) for item in table.items[:ROWS_TRIED]]
            elif not spec.literal:
                for expression in templates.split(getattr(spec, key))[1]:
                    _try_slot(templates.slot(expression, definition.reads), examples, outside_rows)
        except _NotYet:
            continue
        except PlanError as error:
            raise Mistake(definition.id, key, str(error)) from None
    return count


def _try_slot(slot: templates.Slot, examples: list[dict[str, Any]], value_of: Callable[[str], Any]) -> None:
    """A slot that fails on some rows is those rows' problem. One that fails on all is the plan's."""
    errors = []
    for row in examples or [{}]:
        try:
            slot.evaluate(lambda name, row=row: row[name] if name in row else value_of(name))  # type: ignore[misc]
        except _NotYet:
            return
        except PlanError as error:
            errors.append(error)
        else:
            return
    raise errors[0]
