"""Finds `{{ }}` under a key that would not fill it in. A key fills it in only if `core/spec.py` says so."""

from collections.abc import Mapping
from typing import Any

from orchestrate_kit.core.key_traits import Is
from orchestrate_kit.core.spec import ONE_OF, SOME_OF, TEMPLATED, keys_with, texts_in

_ALLOWED = {*TEMPLATED, *keys_with(Is.EXPRESSION), "context", "tasks", "defaults", "needs"}  # names may hold braces
_REMEDIES = {"output": "To take the allowed answers from a value, write `output: {one_of: labels}`."}


def unfilled(keys: Mapping[str, Any]) -> tuple[str, str] | None:
    """The key at fault and what is wrong, if there is one."""
    for key in (key for key in keys if key not in _ALLOWED):
        has_choices = key == "output" and isinstance(keys[key], Mapping) and [*keys[key]] in ([ONE_OF], [SOME_OF])
        if not has_choices and any("{{" in text for text in texts_in(keys[key])):
            remedy = _REMEDIES.get(key, "Write the value itself, or build the plan as a dict in Python.")
            return key, f"`{{{{ }}}}` is not filled in under `{key}`. {remedy}"
    return None
