"""Evaluates the expression in a `when` or an `until`."""

from collections.abc import Callable, Container
from typing import Any

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.wording import shorten
from orchestrate_kit.values import templates
from orchestrate_kit.values.text import is_missing

_READ_AS_FALSE = ("no", "false", "none", "null", "0")


def holds(written: str, tasks: Container[str], value_of: Callable[[str], Any]) -> bool:
    """Raises PlanError for a value that Python would call true, although its author can hardly have meant that."""
    expression = templates.source_expression(written)
    value = templates.slot(expression, tasks).evaluate(value_of)
    if callable(value):
        raise PlanError(f"`{expression}` is a function, and not its answer. Call it, as in `{expression}(...)`.")
    if isinstance(value, str) and value.strip(" .\n").casefold() in _READ_AS_FALSE:
        raise PlanError(f"`{expression}` is the text {value!r}, and any text counts as true. Compare it with `==`.")
    try:
        return not is_missing(value) and bool(value)
    except (TypeError, ValueError):
        what = shorten(type(value).__name__, 40)
        raise PlanError(f"`{expression}` is a {what}, not true or false. Add `.any()` or `.all()`.") from None
