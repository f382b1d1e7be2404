"""Tries a task's templates on the notebook's variables as they are when it is defined, to catch mistakes early."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from orchestrate_kit.core.errors import Mistake, PlanError
from orchestrate_kit.core.key_traits import Is
from orchestrate_kit.core.spec import keys_with
from orchestrate_kit.core.task import Definition
from orchestrate_kit.engine.inputs.conditions import holds
from orchestrate_kit.engine.inputs.rows import ValueOf
from orchestrate_kit.values import templates
from orchestrate_kit.values.chance import Draws
from orchestrate_kit.values.names import Names


class _NotYet(Exception):
    """The value comes from a task or a row, so it is not known before the run."""


def known_values(definition: Definition, names: Names) -> Callable[[str], Any]:
    """Returns a lookup of the names that have values before the run. It raises `_NotYet` for any other name."""

    def value_of(name: str) -> Any:
        is_the_plans = not {name, f"/{name}"}.isdisjoint(definition.reads | definition.tests)
        if is_the_plans or (name not in names and name not in templates.BUILTINS):
            raise _NotYet
        return names[name] if name in names else templates.BUILTINS[name]

    return value_of


def values_in(rows: Sequence[dict[str, Any]], definition: Definition, names: Names) -> list[ValueOf]:
    """The same for each of these rows, which are given as the names that they define."""
    value_of, unknown = known_values(definition, names), definition.spec.inner_names

    def in_row(row: dict[str, Any], name: str) -> Any:
        if name in unknown and name not in row:
            raise _NotYet
        return row[name] if name in row else value_of(name)

    return [partial(in_row, row) for row in rows]


@contextmanager
def blaming(definition: Definition, key: str) -> Iterator[None]:
    """Turns an error into a Mistake in this key. A value that is not known yet just ends the block."""
    try:
        yield
    except _NotYet:
        pass
    except Mistake:
        raise
    except PlanError as error:
        raise Mistake(definition.id, key, str(error)) from None


def try_templates(definition: Definition, names: Names, rows: Sequence[dict[str, Any]] = ()) -> None:
    """Evaluates each `{{ }}` in a task's work, and its `when`, and raises Mistake if one fails.

    With example `rows`, a slot is a mistake only if it fails on all of them. If it fails on some, the fault is in those
    rows and not in the plan.
    """
    spec, scopes = definition.spec, values_in(rows or [{}], definition, names)

    for key in () if spec.literal else spec.pick(*keys_with(Is.TRIED)):
        for expression in (one for template in spec.templates(key) for one in templates.split(template)[1]):
            with blaming(definition, key):
                _on_any(templates.slot(expression, definition.reads).evaluate, scopes)
    if spec.when:
        with blaming(definition, "when"):
            _on_any(partial(holds, spec.when, definition.tests), scopes)


def _on_any(evaluate: Callable[[ValueOf], object], scopes: list[ValueOf]) -> None:
    errors = []
    for value_of in scopes:
        try:
            evaluate(templates.Lookup(value_of, Draws(steady=set())))
            return
        except PlanError as error:
            errors.append(error)
    raise errors[0]
