"""Lets one row be checked for staleness in place of many.

Two rows that were run alike, and whose items have not changed, are either both up to date or both stale, provided that
each one's expressions depend on nothing but its item and some values that all rows share. So a task in a row notes in
its fingerprint a hash of those shared values. It notes None if its inputs can change for one row alone, as when it
names a file, or gives its item to a function that could read one. Such rows are checked one by one.
"""

import dataclasses
import datetime
from collections.abc import Iterable
from enum import Enum
from functools import cache, cached_property
from types import FunctionType
from typing import Any

from pydantic import BaseModel

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.imports import if_imported
from orchestrate_kit.core.task import digest
from orchestrate_kit.engine.inputs.inputs import Inputs
from orchestrate_kit.fingerprint.reach import is_library
from orchestrate_kit.values import templates
from orchestrate_kit.values.row import Row

_SCALARS = {str, bytes, int, float, bool, type(None), range}


def shared_digest(inputs: Inputs) -> str | None:
    """It is empty for a task that has no expressions and no judge."""
    definition, spec, context = inputs.task.definition, inputs.spec, inputs.context
    try:
        if (key := definition.shared_id) not in context.expressions:
            context.expressions[key] = _names_in_expressions(inputs)
        if (expressions := context.expressions[key]) is None:
            return None
        parts: list[object] = [context.connections.is_real(context.state.model("judge"))] if spec.success else []
        for names, may_draw in expressions:
            is_the_rows = may_draw or any(_comes_from_row(name, inputs) for name in names)
            if is_the_rows and not all(_is_data(name, inputs) for name in names):
                return None
            parts += [context.state.settings.seed, context.state.settings.recorded] if may_draw else []
            parts += (_digest_of(name, inputs) for name in names if not _comes_from_row(name, inputs))
    except PlanError:  # such as a name that is missing, which a skipped task does not need
        return None
    return digest(parts) if parts or expressions else ""


def _names_in_expressions(inputs: Inputs) -> list[tuple[list[str], bool]] | None:
    """For each of the task's expressions: the names in it, and whether it may draw at random."""
    spec, definition = inputs.spec, inputs.scope.owner.definition
    if spec.files or spec.workspace or spec.produces or spec.templated_settings:
        return None
    written = [*templates.expressions_in(spec), *templates.expressions_in(definition.spec)]
    if any(map(templates.strata_in, written)):  # a row's turn is no part of its item
        return None
    if spec.work.calls_model and templates.may_draw(text := inputs.context.state.settings.context):
        written += templates.split(text)[1]
    tasks = definition.reads | definition.tests
    return [
        (list(templates.slot(one, tasks).variables), templates.may_draw(f"{{{{ {one} }}}}"))
        for one in dict.fromkeys(written)
        if one != templates.RESULT
    ]


def _task_named(name: str, inputs: Inputs) -> str | None:
    definition = inputs.scope.owner.definition
    return None if name in inputs.scope.row else definition.reads.get(name) or definition.tests.get(name)


def _comes_from_row(name: str, inputs: Inputs) -> bool:
    return name in inputs.scope.row or f"{_task_named(name, inputs)}/".startswith(f"{inputs.task.definition.row}/")


def _digest_of(name: str, inputs: Inputs) -> object:
    names = inputs.context.names
    if task := _task_named(name, inputs):
        return inputs.scope.result(name, task).parts
    return name if name in templates.BUILTINS and name not in names else names.variable_digest(name)


def _is_data(name: str, inputs: Inputs) -> bool:
    scope, context, task = inputs.scope, inputs.context, _task_named(name, inputs)
    if _comes_from_row(name, inputs):
        return _is_plain(scope.result(name, task).load() if task else scope.row[name])
    if not task and name in templates.BUILTINS and name not in context.names:
        return True
    if (key := (name, repr(_digest_of(name, inputs)))) not in context.plain_values:
        context.plain_values[key] = _is_plain(scope.result(name, task).load() if task else context.names[name])
    return context.plain_values[key]


def _is_plain(value: Any, depth: int = 0) -> bool:
    """Whether no expression over this value alone can run the user's code or reach a file."""
    kind: type = type(value)
    if kind in _SCALARS or isinstance(value, datetime.date | datetime.timedelta):
        return True
    parts = _parts_of(value) if depth < 20 and not _has_code(kind) else None
    return parts is not None and all(type(part) in _SCALARS or _is_plain(part, depth + 1) for part in parts)


def _parts_of(value: Any) -> Iterable[Any] | None:
    pandas, numpy = if_imported("pandas"), if_imported("numpy")
    if isinstance(value, dict):
        return [*dict.keys(value), *dict.values(value)]
    if isinstance(value, list | tuple | set | frozenset):
        return value
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(type(value)):
        return getattr(value, "__dict__", {"": object()}).values()
    if isinstance(value, Enum):
        return [value.value]
    if pandas and isinstance(value, pandas.DataFrame):
        return [value.index, *(column for _, column in value.items())]
    if pandas and (value is pandas.NA or isinstance(value, pandas.Series | pandas.Index)):
        return () if value is pandas.NA or value.dtype.kind != "O" else value.tolist()
    return () if numpy and isinstance(value, numpy.generic | numpy.ndarray) and value.dtype.kind != "O" else None


@cache
def _has_code(kind: type) -> bool:
    """Whether a class, or a base of it that is not a library's, has a method or a property that somebody wrote."""
    libraries = ("builtins", "enum", "numpy", "pandas", "pydantic")
    own = (base for base in kind.__mro__ if base is not Row and base.__module__.partition(".")[0] not in libraries)
    members = (member for base in own for member in vars(base).values())
    return any(
        isinstance(member, property | cached_property | classmethod | staticmethod)
        or (isinstance(member, FunctionType) and _is_written(member))
        for member in members
    )


def _is_written(method: FunctionType) -> bool:
    """A dataclass's methods are generated from text, and some of an enum's are the library's own."""
    return getattr(method, "__wrapped__", method).__code__.co_filename != "<string>" and not is_library(
        method.__module__
    )
