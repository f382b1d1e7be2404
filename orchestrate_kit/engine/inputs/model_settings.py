"""Fills in the `{{ }}` in a task's `model`, `calls`, `effort` and `temperature`."""

from collections.abc import Callable, Container
from typing import Any

from pydantic import ValidationError

from orchestrate_kit.core.errors import PlanError
from orchestrate_kit.core.spec import Spec
from orchestrate_kit.core.wording import shorten
from orchestrate_kit.values import templates
from orchestrate_kit.values.text import as_data, as_text


def with_settings_filled(spec: Spec, tasks: Container[str], value_of: Callable[[str], Any]) -> Spec:
    """A missing value leaves `effort` or `temperature` unset. Raises PlanError for one that the key cannot take."""

    def filled(template: str) -> Any:
        texts, expressions = templates.split(template)
        values = [templates.slot(one, tasks).evaluate(value_of) for one in expressions]
        is_one_value = len(values) == 1 and not "".join(texts).strip()
        return as_data(values[0]) if is_one_value else templates.join(texts, list(map(as_text, values)))

    for key in spec.templated_settings:
        values = list(map(filled, spec.templates(key)))
        value = values if values[1:] else values[0]
        try:
            checked = Spec.model_validate({key: value})
        except ValidationError as error:
            why = error.errors()[0]["msg"].replace("Input", "it", 1)
            raise PlanError(f"`{key}` cannot be {shorten(repr(value), 40)}: {why}.") from None
        names = checked.model or checked.calls
        if checked.templated_settings or (key in ("model", "calls") and not (names and all(names))):
            raise PlanError(f"`{key}` cannot be {shorten(repr(value), 40)}.")
        spec = spec.model_copy(update=checked.pick(key))
    return spec
