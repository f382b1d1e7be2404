"""Finds `{{ }}` under a key that would not fill it in. A key fills it in only if `core/spec.py` says so."""

from collections.abc import Mapping
from typing import Any

from orchestrate_kit.core.spec import EXPRESSIONS, TEMPLATED, texts_in

_ALLOWED = {*TEMPLATED, *EXPRESSIONS, "context", "tasks", "defaults", "needs"}  # a task's name may hold braces
_REMEDIES = {
    "output": "Make a type in the notebook, such as `Label = Literal[tuple(labels)]`, and write `output: Label`."
}


def unfilled(keys: Mapping[str, Any]) -> tuple[str, str] | None:
    """The key at fault and what is wrong, if there is one."""
    for key in (key for key in keys if key not in _ALLOWED):
        if any("{{" in text for text in texts_in(keys[key])):
            remedy = _REMEDIES.get(key, "Write the value itself, or build the plan as a dict in Python.")
            return key, f"`{{{{ }}}}` is not filled in under `{key}`. {remedy}"
    return None
