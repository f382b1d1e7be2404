"""Output schemas in the form that the API can enforce."""

import json
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

from orchestrate_kit.models.schemas import CHOICES, nodes_of, resolved

MAX_OPTIONAL = 24
MAX_UNIONS = 16


def output_format(schema: dict[str, Any] | None, may_reorder: bool) -> dict[str, Any] | None:
    """The API's structured-output setting, or None if it cannot express this schema.

    Then the prompt alone describes the output. Either way we validate the reply ourselves.
    """
    return _format_of(json.dumps(schema), may_reorder) if schema else None


@lru_cache(maxsize=64)  # every row of a fan-out has the same one
def _format_of(text: str, may_reorder: bool) -> dict[str, Any] | None:
    import anthropic

    if not _expressible(schema := json.loads(text)):
        return None
    if schema.keys() & {*CHOICES}:  # the API refuses a choice at the root beside `$defs` or `properties`
        if "properties" in schema:
            return None
        schema = _inlined(schema, schema)
    try:
        schema = anthropic.transform_schema(schema)
    except (ValueError, TypeError, KeyError, AssertionError):
        return None
    return {"type": "json_schema", "schema": _reordered(schema) if may_reorder else schema}


def _expressible(schema: dict[str, Any]) -> bool:
    nodes = list(nodes_of(schema))
    objects = [node for node in nodes if node.get("type") == "object"]
    optional = sum(len(node.get("properties", ())) - len(node.get("required", ())) for node in objects)
    unions = sum("anyOf" in node or "oneOf" in node or isinstance(node.get("type"), list) for node in nodes)
    # The SDK would turn a free-form mapping into an object that can only be empty.
    free_form = any(not node.get("properties") for node in objects)
    untyped_items = any(node.get("type") == "array" and not node.get("items") for node in nodes)
    return not (free_form or untyped_items or _recursive(schema)) and optional <= MAX_OPTIONAL and unions <= MAX_UNIONS


def _recursive(schema: dict[str, Any]) -> bool:
    """Whether a schema's references form a cycle, or point to anything but its root and its `$defs`."""
    parts = {"#": schema, **{f"#/$defs/{name}": part for name, part in schema.get("$defs", {}).items()}}
    uses = {name: {str(node["$ref"]) for node in nodes_of(part) if "$ref" in node} for name, part in parts.items()}
    try:
        return not parts.keys() >= set(TopologicalSorter(uses).static_order())
    except CycleError:
        return True


def _reordered(value: Any) -> Any:
    """Puts required properties first, since a model may skip an optional one that is listed before them."""
    if isinstance(value, list):
        return list(map(_reordered, value))
    if not isinstance(value, dict):
        return value
    node = {key: _reordered(item) for key, item in value.items()}
    if node.get("type") == "object" and isinstance(node.get("required"), list):
        node["properties"] = dict(sorted(node["properties"].items(), key=lambda pair: pair[0] not in node["required"]))
    return node


def _inlined(value: Any, root: dict[str, Any]) -> Any:
    """Replaces each `$ref` by what it refers to. The schema must not be recursive."""
    if isinstance(value, list):
        return [_inlined(item, root) for item in value]
    if not isinstance(value, dict):
        return value
    return {key: _inlined(item, root) for key, item in resolved(value, root).items() if key != "$defs"}
